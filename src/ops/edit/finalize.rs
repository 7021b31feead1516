//! Makes the edits of a model final, so that the file as it is becomes the original.
//!
//! ```text
//! read the model, and hold it against its checksums -> renew the lists
//!   -> withdraw the record of `hf download` -> remove the origin record -> remove the undo file
//! ```
//!
//! While the undo file is there, the model passes with its old checksum and with its new one. That
//! file goes last, so the model passes after a crash at any step, and a rerun takes the steps again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::checksum_lists::{
    NamedFile, check_can_renew, check_can_write_checksum, check_other_checksums, checksums_of,
    has_outdated_checksum, is_given, names_of, outdated_lists, put_into_lists,
};
use super::editor::Editor;
use super::undo_file::check_undo_file;
use crate::check::data::{DataReport, Reader, Vouchers, WantedStages};
use crate::checksums::{HeaderState, Origin, Sha256};
use crate::discover::{InputFile, check_unchanged};
use crate::engine::{Engine, check_lists_renewable, renew_text};
use crate::error::{IoContext, Result};
use crate::job::{self, Access, Claimant, Evidence, Verified, create_folders, nearest_folder};
use crate::model::edits::{EditPaths, EditRecord, PADDING_KEY};
use crate::model::{Model, Shard};
use crate::ops::changes::{brings_chat_finding, would_rename_again};
use crate::remedy::{Flag, phrase};
use crate::source::{DirCache, WITHDRAWN_RECORD, download_records_against, is_in_store};
use crate::storage::{FileSystem, Lock, LockKind, folder_of, leads_to};
use crate::{Code, Error, Finding};

/// What has to change beside a model.
#[derive(Default)]
struct SideFiles {
    /// They are in the order of their removal.
    to_remove: Vec<PathBuf>,
    /// `hf download` has recorded a checksum, and these files can take that back.
    download_records: BTreeSet<PathBuf>,
    kept_origin: Option<PathBuf>,
    /// This keeps other runs away from the model.
    _lock: Option<Lock>,
}

/// A model whose data has passed in this run.
pub(super) struct Checked {
    verified: Verified,
    /// The files as they were when they were read.
    files: Vec<InputFile>,
    /// The first file and the edited ones, with the names whose checksums they have matched.
    named: Vec<NamedFile>,
    /// Their checksums in the user's own list, by the indexes of the files.
    given: BTreeMap<usize, Sha256>,
    /// Their hashes. One is computed only if a list or a record has a use for it.
    sha256: BTreeMap<usize, Sha256>,
}

/// The errors that reading a model has found.
struct Faults(Vec<Finding>);

impl Evidence for Faults {
    fn allows_commit(&self) -> bool {
        self.0.is_empty()
    }
}

/// Makes every check that needs no data, and reports what would be done. It returns whether there is
/// anything to do. `will_change` says that the model is still to be edited.
pub(super) fn rehearse(editor: &mut Editor<'_>, model: &Model, will_change: bool) -> Result<bool> {
    check_still_works(editor, model)?;
    let named = &NamedFile::all(editor, model);
    let files = side_files(editor, model, named, will_change, &BTreeMap::new())?;
    let is_edited = will_change || model.is_edited() || editor.surgery.is_some();
    if is_edited || editor.options.write.write_checksum {
        checksums_of(editor, model, named)?;
        editor.report.renewed_lists = outdated_lists(editor.engine.fs, &names_of(named));
    }
    editor.report.removed_files = files.to_remove;
    editor.report.withdrawn_records = Vec::from_iter(files.download_records);
    editor.report.kept_origin = files.kept_origin;
    Ok(!editor.report.removed_files.is_empty() || editor.options.write.write_checksum)
}

/// The user would read the warning only when it is too late to undo the edit.
fn check_still_works(editor: &Editor<'_>, model: &Model) -> Result<(), Finding> {
    let report = &editor.reporter.report;
    let harm = if report.warnings.iter().any(|warning| warning.stops_llama_cpp) {
        "would no longer work in llama.cpp"
    } else if brings_chat_finding(model, &report.changes)? {
        "may no longer work in a chat"
    } else if would_rename_again(&editor.options.write.changes, &report.changes, &report.tensors) {
        // Only the undo file shows that such a rename has been made, and this run removes that file.
        let predicate = "would be renamed a second time if this command had to be run again";
        let hint = phrase!["make the edit without ", Flag::Finalize, " first"];
        return Err(Finding::about(&model.label, Code::Usage, predicate).hint(hint));
    } else {
        return Ok(());
    };
    let predicate = format!("{harm}, and the edit could not be undone");
    let hint = phrase!["if you want this edit, make it without ", Flag::Finalize, " first"];
    Err(Finding::about(&model.label, Code::WouldNotLoad, predicate).hint(hint))
}

/// Finds the files that have to change, and fails unless each of them may. `sha256` has the hashes
/// of the `named` files, once they have been read.
fn side_files(
    editor: &Editor<'_>,
    model: &Model,
    named: &[NamedFile],
    will_change: bool,
    sha256: &BTreeMap<usize, Sha256>,
) -> Result<SideFiles> {
    let (engine, first) = (editor.engine, &model.files[0]);
    let (fs, dirs, undo) = (engine.fs, &DirCache::new(engine.fs), EditPaths::of(&first.path).undo);
    let is_edited = will_change || model.is_edited() || editor.surgery.is_some();
    if is_edited {
        named.iter().try_for_each(|file| check_is_own_file(fs, &model.files[file.index]))?;
    }
    if editor.options.write.write_checksum {
        check_can_write_checksum(editor, model)?;
    }
    let is_unused = check_undo_file(fs, model)?.is_some() && is_about_data(fs, &undo, &first.path)?;
    if !is_edited && !is_unused {
        return Ok(SideFiles::default());
    }

    let _lock = job::lock(fs, &first.path, LockKind::Exclusive)?;
    let mut files = SideFiles { _lock, ..SideFiles::default() };
    if is_edited {
        check_can_renew(engine, &names_of(named))?;
        if let Some(origin) = outdated_origin(dirs, model, will_change)? {
            // A record under another name may have the only checksums of another copy.
            let of_first = Origin::named_after(dirs, &first.path);
            if matches!(of_first, Ok(Some((own, _))) if own == origin) {
                files.to_remove.push(origin);
            } else {
                files.kept_origin = Some(origin);
            }
        }
        let has_edits =
            |index| has_changed(editor, model, index) || editor.to_change.contains(&index);
        for NamedFile { index, names } in named.iter().filter(|file| has_edits(file.index)) {
            let (stat, sha256) = (&model.files[*index].stat, sha256.get(index).copied());
            for hop in names.iter().flat_map(|name| dirs.hops(name)) {
                files.download_records.extend(download_records_against(dirs, &hop, stat, sha256));
            }
        }
        // A record that could not be read would stay, and would later call the model damaged.
        Error::unless_harmless(&dirs.take_problems())?;
    }
    if will_change || model.is_edited() || is_unused {
        files.to_remove.push(undo);
    }

    let claimant = Claimant::near(fs, std::slice::from_ref(&first.path), &[])?;
    claimant.check_no_job_needs(&first.path)?;
    let removals = files.to_remove.iter().map(|path| (path, Access::Delete));
    for (path, access) in removals.chain(files.download_records.iter().map(|p| (p, Access::Renew)))
    {
        claimant.claim(path, access)?;
        let folder = nearest_folder(fs, path)?;
        fs.check_writable(folder).or_cannot("write to", folder)?;
    }
    check_lists_renewable(engine, &files.to_remove)?;
    Ok(files)
}

/// Whether an edit or a surgery has made the checksums of the file with this index outdated.
fn has_changed(editor: &Editor<'_>, model: &Model, index: usize) -> bool {
    model.edits_of(index).is_some() || has_outdated_checksum(editor, &model.files[index])
}

/// The undo file and the lists of a link's target lie elsewhere, and a store's checksum is its name.
fn check_is_own_file(fs: &dyn FileSystem, file: &InputFile) -> Result<()> {
    let real = fs.canonical(&file.path).or_cannot("check", &file.path)?;
    let (reason, hint) = if is_in_store(&real) {
        ("it is in the cache of Hugging Face or Ollama", "copy the model to another folder")
    } else if file.is_link {
        ("it is a symbolic link", "use the path of the link's target")
    } else {
        return Ok(());
    };
    let predicate = format!("cannot have its edits made final: {reason}");
    Err(Finding::about(&file.path, Code::NotEditable, predicate).hint(hint).into())
}

/// Two fine-tuned models can have the same header, so the samples must show whose undo file it is.
fn is_about_data(fs: &dyn FileSystem, undo: &Path, file: &Path) -> Result<bool> {
    let Some(record) = EditRecord::read(fs, undo)? else { return Ok(false) };
    record.has_data_of(fs, file, record.original_prefix().len())
}

/// The origin record of an edited model is about the old header. Without the undo file it would make
/// the model look damaged, and `update` would take the user's keys for outdated ones.
fn outdated_origin(
    dirs: &DirCache<'_>,
    model: &Model,
    will_change: bool,
) -> Result<Option<PathBuf>> {
    let origin = match Origin::find(dirs, model) {
        Err(problem) if problem.is_error() => return Err(problem.into()),
        found => found.ok().flatten(),
    };
    let is_outdated = |origin: &Origin| match origin.headers {
        HeaderState::Edited => true,
        HeaderState::Same => will_change || origin.record.is_after_surgery(),
        HeaderState::Changed(_) => false,
    };
    Ok(origin.filter(is_outdated).map(|origin| origin.path))
}

/// Reads these shards. It fails unless they match the `wanted` checksums, which must be given, and pass
/// any scan for damage.
pub(super) fn read_soundly<'m>(
    editor: &Editor<'m>,
    model: &'m Model,
    shards: &[&'m Shard],
    wanted: &WantedStages<'m>,
) -> Result<(DataReport<'m>, Verified)> {
    let Engine { fs, observer, .. } = editor.engine;
    let mut read = Reader { fs, observer, model }.examine(shards, wanted)?;
    let checksums = wanted.checksums.expect("the caller gives the checksums");
    let vouchers = Vouchers::new(model, checksums, &read.matched_files, false)
        .with_rebuilt(wanted.rebuilt, read.matched_rebuilt);
    let damage =
        std::mem::take(&mut read.damage).into_iter().map(|finding| vouchers.judge(finding));
    let mut faults = Faults([&read.unread[..], &read.checksum_mismatches].concat());
    faults.0.extend(damage.filter(Finding::is_error));
    Error::unless_empty(faults.0.clone())?;
    Ok((read, Verified::by(&faults)?))
}

/// Reads the model. It fails unless each file matches its checksum, with any edits taken back, and
/// passes the scan for damage. If `earlier` is from before an edit, only the edited files are read again.
pub(super) fn check_data(
    editor: &mut Editor<'_>,
    model: &Model,
    earlier: Option<&Checked>,
) -> Result<Checked> {
    let (fs, options) = (editor.engine.fs, &editor.options.write);
    let named = earlier.map_or_else(|| NamedFile::all(editor, model), |it| it.named.clone());
    let indexes = Vec::from_iter(named.iter().map(|file| file.index));
    let checksums = checksums_of(editor, model, &named)?;
    let mut shards: Vec<_> = model.shards.iter().collect();
    if let Some(earlier) = earlier {
        let others = earlier.files.iter().enumerate().filter(|(index, _)| !indexes.contains(index));
        check_unchanged(fs, others.map(|(_, file)| file))?;
        shards.retain(|shard| indexes.contains(&shard.files.start));
    }
    let is_of_use = |&index: &usize| {
        checksums.per_file[index].is_some()
            || options.write_checksum
            || has_outdated_checksum(editor, &model.files[index])
    };
    let wanted = WantedStages {
        scan: !options.no_scan && earlier.is_none(),
        checksums: Some(&checksums),
        rebuilt: checksums.rebuilt.as_ref().filter(|_| shards.len() == model.shards.len()),
        file_sha256: indexes.iter().copied().filter(is_of_use).collect(),
        ..WantedStages::default()
    };
    let (read, verified) = read_soundly(editor, model, &shards, &wanted)?;
    let sha256 = read.file_sha256;

    if earlier.is_none() {
        for file in &named {
            if let Some(&computed) = sha256.get(&file.index) {
                check_other_checksums(editor, model, file, &checksums, computed)?;
            }
        }
        let report = &mut editor.reporter.report;
        let matched = model.files.len() - checksums.files_not_covered(model).len();
        (report.checksums.known, report.checksums.matched) = (matched, matched);
        report.scanned = wanted.scan;
        editor.report.was_checked = true;
    }
    let given = indexes.into_iter().filter(|&index| is_given(editor, &checksums, index));
    let given =
        given.filter_map(|it| Some((it, checksums.per_file[it].as_ref()?.sha256))).collect();
    Ok(Checked { verified, files: model.files.clone(), named, given, sha256 })
}

pub(super) fn finalize(editor: &mut Editor<'_>, model: &Model, checked: &Checked) -> Result<()> {
    let (engine, fs, options) = (editor.engine, editor.engine.fs, &editor.options.write);
    let files = side_files(editor, model, &checked.named, false, &checked.sha256)?;
    check_unchanged(fs, &checked.files)?;

    let needs_hash =
        |file: &&NamedFile| has_changed(editor, model, file.index) || options.write_checksum;
    let to_renew = checked.named.iter().filter(needs_hash);
    let hashes =
        Vec::from_iter(to_renew.filter_map(|it| Some((it, *checked.sha256.get(&it.index)?))));
    put_into_lists(editor, &hashes, &files.to_remove)?;
    // gguf does not change a list that it was only given, since that may be about another copy.
    let renewed = editor.report.renewed_lists.iter().filter_map(|list| fs.stat(list).ok());
    let renewed = Vec::from_iter(renewed);
    let differs_from_given = |(file, new): &(&NamedFile, Sha256)| {
        checked.given.get(&file.index).is_some_and(|old| old != new)
    };
    let is_outdated = |given: &&PathBuf| {
        hashes.iter().any(differs_from_given)
            && !renewed.iter().any(|list| leads_to(fs, given, list))
    };
    editor.report.outdated_lists = options.checksums.iter().filter(is_outdated).cloned().collect();

    for record in &files.download_records {
        create_folders(fs, folder_of(record))?;
        renew_text(engine, record, WITHDRAWN_RECORD)?;
        editor.report.withdrawn_records.push(record.clone());
    }
    for path in &files.to_remove {
        job::release(&checked.verified, &job::claim(fs, path, Access::Delete)?, path)?;
        editor.report.removed_files.push(path.clone());
        fs.sync_folder_of(path)?;
    }
    editor.report.undo_file = None;
    editor.report.has_padding = model.shards.iter().any(|it| it.header.get(PADDING_KEY).is_some());
    Ok(())
}
