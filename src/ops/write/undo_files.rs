//! Hands the user's edits on from a job's inputs to its outputs. Without an undo file, `update` would
//! take them for the publisher's keys, and `repair` for another version.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::command::Reporter;
use crate::error::{IoContext, Result};
use crate::format::{Header, Key};
use crate::job::{Job, JobRequest, Metadata, Verb, own_file, set_aside_undo_file};
use crate::model::Model;
use crate::model::edits::{
    EditPaths, EditRecord, KeyChange, LaterShard, Prefix, SetRecord, StoredRecord, TensorChange,
    is_padding,
};
use crate::ops::edit::check_undo_file;
use crate::plan::{Plan, PlanFile, digest_of_header, header_with_names};
use crate::record::{Decoder, Encoder, OwnFile};
use crate::storage::{FileSystem, if_exists};
use crate::{Code, Finding};

/// The headers that the outputs would have without the job's changes and without the model's earlier
/// edits, as a job stores them: that of the first output, and then those of the others that differ.
pub(super) fn unedited_header(
    fs: &dyn FileSystem,
    model: &Model,
    plan: &Plan,
    request: &JobRequest,
) -> Result<Vec<u8>> {
    let mut earlier = HashMap::new();
    for (&index, record) in &model.edits {
        if record.has_data_of(fs, &model.files[index].path, record.after.len())? {
            earlier.insert(index, record);
        }
    }
    let earlier_changes = Vec::from_iter(earlier.values().flat_map(|record| record.user_changes()));
    let edited: HashSet<_> =
        earlier_changes.iter().chain(&request.changes).map(KeyChange::name).collect();
    let earlier_renames = Vec::from_iter(earlier.values().flat_map(|record| record.user_renames()));
    let names = original_names(&earlier_renames, &request.tensors);
    if edited.is_empty() && names.is_empty() {
        return Ok(Vec::new());
    }
    let originals: HashMap<_, _> =
        earlier.iter().filter_map(|(&index, it)| Some((index, it.original_header()?))).collect();
    let original_of = |index: usize| originals.get(&index).unwrap_or(&model.shards[index].header);
    let unedited_inputs = Vec::from_iter((0..model.shards.len()).map(original_of));

    let mut unedited = Vec::new();
    for (index, file) in plan.files.output.iter().enumerate() {
        let output = Header::parse_shared(file.header.clone()).expect("a plan has been proofread");
        // An edited copy keeps each key in its shard. Other jobs gather all keys in the first output.
        let keys = match request.verb {
            Verb::Edit => unedited_keys(&output, &unedited_inputs[index..=index], &edited),
            _ if index == 0 => unedited_keys(&output, &unedited_inputs, &edited),
            _ => output.keys().filter(|key| !is_padding(key.name())).collect(),
        };
        let is_renamed = output.tensors().any(|tensor| names.contains_key(tensor.name()));
        let has_its_keys =
            output.keys().filter(|key| !is_padding(key.name())).eq(keys.iter().copied());
        if index == 0 || is_renamed || !has_its_keys {
            let header = header_with_names(&output, &keys, &names).finish();
            unedited.push((index, Prefix::of(&header.into(), &file.header)));
        }
    }
    let mut stored = Encoder::default();
    unedited[0].1.encode(&mut stored);
    if unedited.len() > 1 {
        stored.list(&unedited[1..], |stored, (index, header)| {
            stored.number(*index as u64);
            header.encode(stored);
        });
    }
    Ok(stored.0)
}

/// For each tensor that has another name after both steps, the name that it had before them.
fn original_names<'c>(
    earlier: &'c [TensorChange],
    later: &'c [TensorChange],
) -> HashMap<&'c [u8], &'c [u8]> {
    let pair = |change: &'c TensorChange| change.new_name().zip(change.old_name());
    let mut names: HashMap<_, _> = earlier.iter().filter_map(pair).collect();
    let through_both = |(new, old)| (new, names.remove(old).unwrap_or(old));
    let renamed_now = Vec::from_iter(later.iter().filter_map(pair).map(through_both));
    names.extend(renamed_now);
    names.retain(|new, old| new != old);
    names
}

/// The keys of the output, with the `edited` ones as the original headers have them.
fn unedited_keys<'h>(
    output: &'h Header,
    originals: &[&'h Header],
    edited: &HashSet<&[u8]>,
) -> Vec<Key<'h>> {
    let (mut keys, mut seen) = (Vec::new(), HashSet::new());
    for key in originals.iter().flat_map(|header| header.keys()) {
        if !seen.insert(key.name()) {
            continue;
        }
        if edited.contains(key.name()) {
            keys.push(key);
        } else {
            keys.extend(output.keys().find(|own| own.name() == key.name()));
        }
    }
    let is_added_by_job =
        |key: &Key<'_>| !edited.contains(key.name()) && !seen.contains(key.name());
    keys.extend(output.keys().filter(is_added_by_job));
    keys.retain(|key| !is_padding(key.name()));
    keys
}

/// The undo files of the input that the output can make no use of.
pub(super) fn doubts_about_undo_files(
    fs: &dyn FileSystem,
    model: &Model,
    releases_inputs: bool,
) -> Result<Vec<Finding>> {
    let (first, mut doubts) = (&model.files[0].path, Vec::new());
    if model.is_edited()
        && let Err(error) = check_undo_file(fs, model)
    {
        if error.code() != Code::ModelsDiffer {
            return Err(error);
        }
        // The output would have keys that may be the user's, and nothing to show that.
        let doubt = error.principal().clone();
        doubts.push(if releases_inputs { doubt } else { doubt.into_warning() });
    }
    for kind in [OwnFile::RepairUndo, OwnFile::UpdateUndo].into_iter().filter(|_| releases_inputs) {
        let undo = kind.of(first);
        if fs.stat(&undo).is_ok() {
            let predicate = "works only with the files that this run deletes";
            let warning = Finding::about(&undo, Code::UndoLost, predicate).into_warning();
            doubts
                .push(warning.hint("if you are sure of the model as it is, delete that file too"));
        }
    }
    Ok(doubts)
}

/// Fails if the first output will need an undo file, and some other file has that name.
pub(super) fn check_name_of_undo_file(fs: &dyn FileSystem, job: &Job) -> Result<()> {
    let undo = &EditPaths::of(&job.outputs()[0].path).undo;
    if job.request.unedited_header.is_empty() {
        return Ok(());
    }
    let partial = &OwnFile::Partial.of(undo);
    // This also finds a name that is too long.
    if_exists(fs.stat_link(partial)).or_cannot("create", partial)?;
    match StoredRecord::read(fs, undo).or_cannot("read", undo)? {
        None | Some(StoredRecord::Whole(_)) => Ok(()),
        Some(_) => Err(Finding::in_the_way(undo).into()),
    }
}

/// Gives the outputs, which have their names, the undo file that describes them, or none.
pub(super) fn write_undo_file(
    fs: &dyn FileSystem,
    reporter: &mut Reporter<'_>,
    job: &Job,
) -> Result<()> {
    if job.request.verb == Verb::Rewrite {
        return Ok(());
    }
    let EditPaths { file, undo, .. } = EditPaths::of(&job.outputs()[0].path);
    let new = new_records(fs, job)?;
    reporter.report.undo_file = new.is_some().then(|| undo.clone());
    if let Some(old) = SetRecord::read(fs, &undo)? {
        let mut needed = new.iter().flat_map(SetRecord::records);
        if needed.all(|(index, _)| old.record_of(index).is_some())
            && is_about_outputs(fs, &old, job)?
        {
            // The run that wrote it may have been killed before it synced the name.
            return fs.sync_folder(job.folder()).or_cannot("sync", job.folder());
        }
        reporter.note([set_aside_undo_file(fs, &file)?]);
    }
    let Some(records) = new else { return Ok(()) };
    check_name_of_undo_file(fs, job)?;
    own_file(fs, &undo).replace_with(&records.encode(), &Metadata::of_replaced(fs, &file)?)
}

fn is_about_outputs(fs: &dyn FileSystem, set: &SetRecord, job: &Job) -> Result<bool> {
    for (index, record) in set.records() {
        let Some(PlanFile { path, .. }) = job.outputs().get(index) else { return Ok(false) };
        if !record.is_on_disk(fs, path, &record.after).or_cannot("read", path)?
            || !record.has_data_of(fs, path, record.after.len())?
        {
            return Ok(false);
        }
    }
    Ok(true)
}

fn new_records(fs: &dyn FileSystem, job: &Job) -> Result<Option<SetRecord>> {
    let stored = &mut Decoder(&job.request.unedited_header);
    if stored.0.is_empty() {
        return Ok(None);
    }
    let mut set = SetRecord::from(new_record(fs, &job.journal, &job.outputs()[0], stored)?);
    let count = if stored.0.is_empty() { Some(0) } else { stored.number() };
    for _ in 0..count.ok_or_else(|| unfit(&job.journal))? {
        let earlier = set.later.last().map_or(0, |shard| shard.index);
        let index = stored.up_to(job.outputs().len() as u64 - 1).map(|index| index as usize);
        let index = index.filter(|&index| index > earlier).ok_or_else(|| unfit(&job.journal))?;
        let output = &job.outputs()[index];
        let name = output.path.file_name().unwrap_or_default().to_owned();
        set.later.push(LaterShard {
            index,
            name,
            record: new_record(fs, &job.journal, output, stored)?,
        });
    }
    // Later changes may have taken the earlier ones back.
    let has_edits =
        set.records().any(|(_, it)| !it.user_changes().is_empty() || it.renames_tensors());
    Ok(has_edits.then_some(set))
}

/// Takes the unedited header of this output from `stored`.
fn new_record(
    fs: &dyn FileSystem,
    journal: &Path,
    output: &PlanFile,
    stored: &mut Decoder<'_>,
) -> Result<EditRecord> {
    let header = fs.start_of(&output.path, output.header_len)?;
    let edited = Header::parse_shared(header.into()).map_err(|_| unfit(journal))?;
    let unedited = Prefix::decode(stored, edited.as_bytes()).ok_or_else(|| unfit(journal))?;
    let mut original = unedited.to_vec(edited.as_bytes());
    let is_unedited = original == edited.as_bytes();
    original.resize(original.len().next_multiple_of(edited.alignment() as usize), 0);
    let data_start = edited.data_start();
    // The prefix has the header again, and a header can be long.
    drop(edited);
    let prefix = Arc::new(fs.start_of(&output.path, data_start)?);
    let original = if is_unedited { prefix.clone() } else { original.into() };
    EditRecord::of_new_file(fs, &output.path, &prefix, original)
}

fn unfit(journal: &Path) -> Finding {
    Finding::about(journal, Code::BadJournal, "has a header that does not fit the output")
}

/// Removes the undo file of inputs that have been deleted, if the outputs have taken their edits.
pub(super) fn remove_undo_file_of_input(fs: &dyn FileSystem, job: &Job) -> Result<()> {
    let undo = &EditPaths::of(&job.inputs()[0].path).undo;
    if job.request.verb == Verb::Rewrite {
        return Ok(());
    }
    let Some(old) = SetRecord::read(fs, undo)? else { return Ok(()) };
    let new = SetRecord::read(fs, &EditPaths::of(&job.outputs()[0].path).undo)?;
    let edits = old.first.user_changes();
    let has_keys = match &new {
        Some(new) => new.first.original_header().is_some_and(|original| {
            edits.iter().all(|edit| original.get(edit.name()) == edit.old_value())
        }),
        None => edits.is_empty(),
    };

    let renames =
        |set: &SetRecord| Vec::from_iter(set.records().flat_map(|(_, it)| it.user_renames()));
    let (of_inputs, of_outputs) = (renames(&old), new.as_ref().map_or(Vec::new(), renames));
    let has_names = of_inputs.is_empty()
        || original_names(&of_inputs, &job.request.tensors) == original_names(&of_outputs, &[]);

    let are_about_inputs = old.records().all(|(index, record)| is_about_input(record, job, index));
    if are_about_inputs && has_keys && has_names {
        own_file(fs, undo).remove_durably()?;
    }
    Ok(())
}

/// Whether the job's input with this index was as this edit had left it. The input itself may be gone.
pub(super) fn is_about_input(record: &EditRecord, job: &Job, index: usize) -> bool {
    let Some(input) = job.inputs().get(index) else { return false };
    let prefix = record.bytes_of(&record.after);
    let header = prefix.get(..input.header_len as usize);
    record.file_len(&record.after) == input.len
        && header.map(digest_of_header) == Some(input.header_digest)
}
