//! Makes the edits of a model final, so that the file as it is becomes the original.
//!
//! ```text
//! read the model, and hold it against its checksums -> renew the lists
//!   -> withdraw the record of `hf download` -> remove the origin record -> remove the undo file
//! ```
//!
//! While the undo file is there, the model passes with its old checksum and with its new one. That
//! file goes last, so the model passes after a crash at any step, and a rerun takes the steps again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::checks::check_undo_file;
use super::checksum_lists::{
    check_can_renew, check_can_write_checksum, check_other_checksums, checksums_of, is_given,
    names_of, outdated_lists, put_into_lists,
};
use super::editor::Editor;
use crate::check::data::{Reader, Vouchers, WantedStages};
use crate::checksums::{HeaderState, Origin, Sha256};
use crate::discover::{InputFile, check_unchanged};
use crate::engine::{Engine, check_lists_renewable, renew_text};
use crate::error::{IoContext, Result};
use crate::job::{self, Access, Claimant, Evidence, Verified, create_folders, nearest_folder};
use crate::model::Model;
use crate::model::edits::{EditPaths, EditRecord, PADDING_KEY};
use crate::ops::changes::brings_chat_finding;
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
    /// The names of the first file, whose checksums it has matched.
    names: Vec<PathBuf>,
    /// Its checksum in the user's own list.
    given: Option<Sha256>,
    /// Of the first file. It is computed only if a list or a record has a use for it.
    sha256: Option<Sha256>,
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
    let names = &names_of(editor, model);
    let files = side_files(editor, model, names, will_change, None)?;
    let is_edited = will_change || model.is_edited();
    if is_edited || editor.options.write.write_checksum {
        checksums_of(editor, model, names)?;
        editor.report.renewed_lists = outdated_lists(editor.engine.fs, names);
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
    } else {
        return Ok(());
    };
    let predicate = format!("{harm}, and the edit could not be undone");
    let hint = phrase!["if you want this edit, make it without ", Flag::Finalize, " first"];
    Err(Finding::about(&model.label, Code::WouldNotLoad, predicate).hint(hint))
}

/// Finds the files that have to change, and fails unless each of them may. `sha256` is that of the
/// first file, once it has been read.
fn side_files(
    editor: &Editor<'_>,
    model: &Model,
    names: &[PathBuf],
    will_change: bool,
    sha256: Option<Sha256>,
) -> Result<SideFiles> {
    let (engine, first) = (editor.engine, &model.files[0]);
    let (fs, dirs, undo) = (engine.fs, &DirCache::new(engine.fs), EditPaths::of(&first.path).undo);
    let is_edited = will_change || model.is_edited();
    if is_edited {
        check_is_own_file(fs, first)?;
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
        check_can_renew(engine, names)?;
        if let Some(origin) = outdated_origin(dirs, model, will_change)? {
            // A record under another name may have the only checksums of another copy.
            let named = Origin::named_after(dirs, &first.path);
            if matches!(named, Ok(Some((own, _))) if own == origin) {
                files.to_remove.push(origin);
            } else {
                files.kept_origin = Some(origin);
            }
        }
        for hop in names.iter().flat_map(|name| dirs.hops(name)) {
            let records = download_records_against(dirs, &hop, &first.stat, sha256);
            files.download_records.extend(records);
        }
        // A record that could not be read would stay, and would later call the model damaged.
        Error::unless_harmless(&dirs.take_problems())?;
    }
    files.to_remove.push(undo);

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
        HeaderState::Same => will_change,
        HeaderState::Changed(_) => false,
    };
    Ok(origin.filter(is_outdated).map(|origin| origin.path))
}

/// Reads the model. It fails unless each file matches its checksum, with any edits taken back, and
/// passes the scan for damage. If `earlier` is from before an edit, only the first file is read again.
pub(super) fn check_data(
    editor: &mut Editor<'_>,
    model: &Model,
    earlier: Option<&Checked>,
) -> Result<Checked> {
    let (Engine { fs, observer, .. }, options) = (editor.engine, &editor.options.write);
    let names = earlier.map_or_else(|| names_of(editor, model), |earlier| earlier.names.clone());
    let checksums = checksums_of(editor, model, &names)?;
    let mut shards: Vec<_> = model.shards.iter().collect();
    if let Some(earlier) = earlier {
        check_unchanged(fs, &earlier.files[1..])?;
        shards.truncate(1);
    }
    let rebuilt = checksums.rebuilt.as_ref().filter(|_| shards.len() == model.shards.len());
    let wanted = WantedStages {
        scan: !options.no_scan && earlier.is_none(),
        checksums: Some(&checksums),
        rebuilt,
        file_sha256: Vec::from_iter(
            (checksums.per_file[0].is_some() || options.write_checksum).then_some(0),
        ),
        ..WantedStages::default()
    };
    let read = Reader { fs, observer, model }.examine(&shards, &wanted)?;
    let vouchers = Vouchers::new(model, &checksums, &read.matched_files, false)
        .with_rebuilt(rebuilt, read.matched_rebuilt);
    let damage = read.damage.into_iter().map(|finding| vouchers.judge(finding));
    let mut faults = Faults([read.unread, read.checksum_mismatches].concat());
    faults.0.extend(damage.filter(Finding::is_error));
    Error::unless_empty(faults.0.clone())?;

    if earlier.is_none() {
        if let Some(sha256) = read.file_sha256.get(&0).copied() {
            check_other_checksums(editor, model, &names, &checksums, sha256)?;
        }
        let report = &mut editor.reporter.report;
        let matched = model.files.len() - checksums.files_not_covered(model).len();
        (report.checksums.known, report.checksums.matched) = (matched, matched);
        report.scanned = wanted.scan;
        editor.report.was_checked = true;
    }
    let (verified, files) = (Verified::by(&faults)?, model.files.clone());
    let given = checksums.per_file[0].as_ref().filter(|_| is_given(editor, &checksums));
    let given = given.map(|published| published.sha256);
    Ok(Checked { verified, files, names, given, sha256: read.file_sha256.get(&0).copied() })
}

pub(super) fn finalize(editor: &mut Editor<'_>, model: &Model, checked: &Checked) -> Result<()> {
    let (engine, fs, options) = (editor.engine, editor.engine.fs, &editor.options.write);
    let files = side_files(editor, model, &checked.names, false, checked.sha256)?;
    check_unchanged(fs, &checked.files)?;

    let sha256 = checked.sha256.filter(|_| model.is_edited() || options.write_checksum);
    put_into_lists(editor, &checked.names, sha256, &files.to_remove)?;
    // gguf does not change a list that it was only given, since that may be about another copy.
    let renewed = editor.report.renewed_lists.iter().filter_map(|list| fs.stat(list).ok());
    let renewed = Vec::from_iter(renewed);
    let is_outdated = |given: &&PathBuf| {
        checked.given.zip(sha256).is_some_and(|(old, new)| old != new)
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
    editor.report.has_padding = model.shards[0].header.get(PADDING_KEY).is_some();
    Ok(())
}
