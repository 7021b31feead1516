//! Hands the user's edits on from a job's input to its output. Without an undo file, `update` would
//! take them for the publisher's keys, and `repair` for another version.

use std::collections::HashSet;

use super::command::Reporter;
use crate::error::{IoContext, Result};
use crate::format::{Header, Key};
use crate::job::{Job, JobRequest, Metadata, Verb, own_file, set_aside_undo_file};
use crate::model::Model;
use crate::model::edits::{EditPaths, EditRecord, KeyChange, Prefix, StoredRecord, is_padding};
use crate::ops::edit::check_undo_file;
use crate::plan::{Plan, digest_of_header, header_with_keys};
use crate::record::{Decoder, Encoder, OwnFile};
use crate::storage::{FileSystem, if_exists};
use crate::{Code, Finding};

/// The header that the first output would have without `changes` and without the model's earlier
/// edits, as a job stores it.
pub(super) fn unedited_header(
    fs: &dyn FileSystem,
    model: &Model,
    plan: &Plan,
    JobRequest { changes, .. }: &JobRequest,
) -> Result<Vec<u8>> {
    let mut earlier = None;
    if let Some(record) = model.edits_of(0)
        && record.has_data_of(fs, &model.files[0].path, record.after.len())?
    {
        earlier = Some(record);
    }
    let earlier_changes = earlier.map_or(Vec::new(), |record| record.user_changes());
    let edited: HashSet<_> = earlier_changes.iter().chain(changes).map(KeyChange::name).collect();
    if edited.is_empty() {
        return Ok(Vec::new());
    }
    let output_bytes = &plan.files.output[0].header;
    let output = Header::parse_shared(output_bytes.clone()).expect("a plan has been proofread");
    let original = earlier.and_then(|record| record.original_header());
    let original = original.as_ref().unwrap_or(&model.shards[0].header);

    let unedited_key = |key| {
        if edited.contains(Key::name(&key)) {
            Some(key)
        } else {
            output.keys().find(|own| own.name() == key.name())
        }
    };
    let mut keys: Vec<_> = original.keys().filter_map(unedited_key).collect();
    let is_added_by_job =
        |key: &Key<'_>| !edited.contains(key.name()) && original.get(key.name()).is_none();
    keys.extend(output.keys().filter(is_added_by_job));
    keys.retain(|key| !is_padding(key.name()));

    let mut stored = Encoder::default();
    Prefix::of(&header_with_keys(&output, &keys).finish().into(), output_bytes).encode(&mut stored);
    Ok(stored.0)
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

/// Gives the first output, which has its name, the undo file that describes it, or none.
pub(super) fn write_undo_file(
    fs: &dyn FileSystem,
    reporter: &mut Reporter<'_>,
    job: &Job,
) -> Result<()> {
    if job.request.verb == Verb::Rewrite {
        return Ok(());
    }
    let EditPaths { file, undo, .. } = EditPaths::of(&job.outputs()[0].path);
    let new = new_record(fs, job)?;
    reporter.report.undo_file = new.is_some().then(|| undo.clone());
    if let Some(old) = EditRecord::read(fs, &undo)? {
        let is_about_output = old.is_on_disk(fs, &file, &old.after).or_cannot("read", &file)?
            && old.has_data_of(fs, &file, old.after.len())?;
        if is_about_output {
            // The run that wrote it may have been killed before it synced the name.
            return fs.sync_folder(job.folder()).or_cannot("sync", job.folder());
        }
        reporter.note([set_aside_undo_file(fs, &file)?]);
    }
    let Some(record) = new else { return Ok(()) };
    check_name_of_undo_file(fs, job)?;
    own_file(fs, &undo).replace_with(&record.encode(), &Metadata::of_replaced(fs, &file)?)
}

fn new_record(fs: &dyn FileSystem, job: &Job) -> Result<Option<EditRecord>> {
    let (output, stored) = (&job.outputs()[0], &job.request.unedited_header);
    if stored.is_empty() {
        return Ok(None);
    }
    let unfit = || {
        Finding::about(&job.journal, Code::BadJournal, "has a header that does not fit the output")
    };
    let header = fs.start_of(&output.path, output.header_len)?;
    let edited = Header::parse_shared(header.into()).map_err(|_| unfit())?;
    let unedited = Prefix::decode(&mut Decoder(stored), edited.as_bytes()).ok_or_else(unfit)?;
    let mut original = unedited.to_vec(edited.as_bytes());
    original.resize(original.len().next_multiple_of(edited.alignment() as usize), 0);
    let data_start = edited.data_start();
    // The prefix has the header again, and a header can be long.
    drop(edited);
    let record = EditRecord::of_new_file(
        fs,
        &output.path,
        &fs.start_of(&output.path, data_start)?.into(),
        original.into(),
    )?;
    // Later changes may have taken the earlier ones back.
    let has_edits = !record.user_changes().is_empty();
    Ok(has_edits.then_some(record))
}

/// Removes the undo file of a first input that has been deleted, if the output has taken its edits.
pub(super) fn remove_undo_file_of_input(fs: &dyn FileSystem, job: &Job) -> Result<()> {
    let input = &job.inputs()[0];
    let undo = &EditPaths::of(&input.path).undo;
    if job.request.verb == Verb::Rewrite {
        return Ok(());
    }
    let Some(record) = EditRecord::read(fs, undo)? else { return Ok(()) };
    let edits = record.user_changes();

    let is_handed_on = match EditRecord::read(fs, &EditPaths::of(&job.outputs()[0].path).undo)? {
        Some(new) => new.original_header().is_some_and(|original| {
            edits.iter().all(|edit| original.get(edit.name()) == edit.old_value())
        }),
        None => edits.is_empty(),
    };
    if is_about_input(&record, job, 0) && is_handed_on {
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
