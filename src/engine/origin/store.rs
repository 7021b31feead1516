//! Puts an origin record on the disk, or removes it. A file that is not ours is never touched.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::checksums::{Likeness, Outline, origin_path, read_origin};
use crate::discover::{Candidate, Discovery, member_name};
use crate::display::Size;
use crate::error::{IoContext, Result};
use crate::job::{Metadata, own_file};
use crate::model::Model;
use crate::record::{LONGEST_ORIGIN, OriginFault, OriginRecord, OwnFile, signature};
use crate::source::{DirCache, is_in_store};
use crate::storage::{FileSystem, folder_of, if_exists};
use crate::{Code, Error, Finding};

/// The model that these files are, in their order. It is `None` unless it is whole.
pub(super) fn open_model(fs: &dyn FileSystem, files: &[PathBuf]) -> Result<Option<Model>> {
    let is_set = files.len() > 1;
    let candidate = Candidate {
        paths: files.into(),
        label: files[0].clone(),
        naming: member_name(&files[0]).filter(|_| is_set),
        is_set,
        from_folder: false,
        is_stray: false,
        from_manifest: false,
        listed: true,
        unused: Vec::new(),
        guessed: Vec::new(),
    };
    let dirs = &DirCache::new(fs);
    let model = Model::open(dirs, &candidate);
    let mut failures = [dirs.take_problems(), model.findings.clone()].concat();
    failures.retain(|finding| finding.io_cause.is_some() && finding.code != Code::NoSuchPath);
    Error::unless_empty(failures)?;
    let is_whole = model.shards.iter().all(|shard| shard.len >= shard.least_len);
    Ok((is_whole && model.has_every_header() && model.files.len() == files.len()).then_some(model))
}

/// Whether the headers and the samples show that the record was written for this very model.
pub(super) fn fits(fs: &dyn FileSystem, record: &OriginRecord, model: &Model) -> bool {
    Outline::of(model).likeness_on_disk(fs, model, record) == Likeness::Same
}

/// Whatever has the name of the record of the model with this first file.
pub(super) fn stored(
    fs: &dyn FileSystem,
    first: &Path,
) -> Result<Option<Result<OriginRecord, OriginFault>>> {
    let path = &origin_path(first);
    read_origin(fs, path).or_cannot("read", path)
}

pub(super) fn stored_record(fs: &dyn FileSystem, first: &Path) -> Result<Option<OriginRecord>> {
    Ok(stored(fs, first)?.and_then(Result::ok))
}

/// Gives the model with this first file the record, or none.
pub(super) fn store(
    fs: &dyn FileSystem,
    first: &Path,
    record: Option<&OriginRecord>,
) -> Result<()> {
    let new_changes = record.and_then(|new| new.changed_tensors.as_ref()).map(|new| &new.marks);
    if let Some(old) = stored_record(fs, first)?
        && old.changed_tensors.as_ref().is_some_and(|old| new_changes != Some(&old.marks))
    {
        give_to_renamed_model(fs, first, &old)?;
    }
    store_over_own_record(fs, first, record)
}

/// The same, where any old record is that of the model which has just been changed in place.
pub(super) fn store_over_own_record(
    fs: &dyn FileSystem,
    first: &Path,
    record: Option<&OriginRecord>,
) -> Result<()> {
    let path = &origin_path(first);
    // A store knows where its own files came from, and its folders are not ours to add to.
    let Some(record) = record.filter(|record| !record.is_blank() && !is_in_store(first)) else {
        return remove(fs, path);
    };
    match stored(fs, first)? {
        // The run that wrote it may have been killed before it synced the name.
        Some(Ok(old)) if old == *record => return fs.sync_folder_of(path),
        Some(Err(OriginFault::Foreign)) => {
            return Err(Finding::in_the_way(path).hint("move it away").into());
        }
        _ => {}
    }
    let written = write(fs, first, &record.encode());
    if written.is_err() && stored_record(fs, first)?.is_some_and(|old| old != *record) {
        // The old record would make the new model look damaged.
        remove(fs, path)?;
    }
    written
}

/// A user who wants both a changed model and its original renames the first, and not its record. That
/// record is all that keeps an update from taking the changes back, so it must outlive its old name.
fn give_to_renamed_model(
    fs: &dyn FileSystem,
    old_first: &Path,
    record: &OriginRecord,
) -> Result<()> {
    for candidate in Discovery::of(fs, &[folder_of(old_first).into()]).candidates {
        let model = &Model::open(&DirCache::new(fs), &candidate);
        let Some(first) = model.files.first().map(|file| &file.path) else { continue };
        if stored(fs, first)?.is_none() && !model.shards.is_empty() && fits(fs, record, model) {
            write(fs, first, &record.encode())?;
        }
    }
    Ok(())
}

fn write(fs: &dyn FileSystem, first: &Path, bytes: &[u8]) -> Result<()> {
    let path = &origin_path(first);
    if bytes.len() as u64 > LONGEST_ORIGIN {
        let predicate = format!("would have over {}", Size(LONGEST_ORIGIN));
        return Err(Finding::about(path, Code::LimitExceeded, predicate).into());
    }
    remove_partial(fs, path)?;
    own_file(fs, path).replace_with(bytes, &Metadata::of_replaced(fs, first)?)
}

pub(super) fn remove(fs: &dyn FileSystem, path: &Path) -> Result<()> {
    match read_origin(fs, path).or_cannot("read", path)? {
        None | Some(Err(OriginFault::Foreign)) => Ok(()),
        Some(_) => own_file(fs, path).remove_durably(),
    }
}

/// A run that was killed may have been writing another record than this one.
fn remove_partial(fs: &dyn FileSystem, record: &Path) -> Result<()> {
    let partial = &OwnFile::Partial.of(record);
    let start = if_exists(fs.read_start(partial, signature::ORIGIN.len() as u64));
    if start.or_cannot("create", record)?.is_some_and(|start| start == signature::ORIGIN) {
        own_file(fs, partial).remove()?;
    }
    Ok(())
}

/// Whether the error puts the disk itself in doubt, and with it any model that has been written there.
pub(crate) fn is_of_failing_disk(error: &Error) -> bool {
    let kind = error.principal().io_cause.as_ref().map(|cause| cause.error().kind());
    matches!(error.code(), Code::Io | Code::ReadBackMismatch)
        && kind != Some(ErrorKind::InvalidFilename)
}

/// The warning, if a record could not be written.
pub(crate) fn warn_of_origin(outcome: Result<()>) -> Option<Finding> {
    let warning = outcome.err()?.principal().clone().into_warning();
    Some(warning.detail("the model is complete, but gguf cannot remember where it came from"))
}
