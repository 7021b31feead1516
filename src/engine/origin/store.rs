//! Puts an origin record on the disk, or removes it. A file that is not ours is never touched.

use std::path::{Path, PathBuf};

use crate::checksums::read_origin;
use crate::discover::Discovery;
use crate::display::Size;
use crate::error::{IoContext, Result};
use crate::job::{Metadata, own_file};
use crate::model::Model;
use crate::record::{LONGEST_ORIGIN, OriginFault, OriginRecord, OwnFile, signature};
use crate::source::{DirCache, is_in_store};
use crate::storage::{FileSystem, if_exists};
use crate::{Code, Finding};

/// The model that these files are, in order. It is `None` unless they are a whole one.
pub(super) fn open_model(fs: &dyn FileSystem, files: &[PathBuf]) -> Option<Model> {
    let candidate = Discovery::of(fs, files).candidates.pop()?;
    let model = Model::open(&DirCache::new(fs), &candidate);
    let has_all = model.has_every_header() && model.files.len() == files.len();
    let is_whole = model.shards.iter().all(|shard| shard.len >= shard.least_len);
    (has_all && is_whole).then_some(model)
}

/// The record that is named after this file, if there is one that can be read.
pub(super) fn stored_record(fs: &dyn FileSystem, first: &Path) -> Option<OriginRecord> {
    read_origin(fs, &OwnFile::Origin.of(first)).ok()??.ok()
}

/// Gives the model with this first file the record, or none.
pub(super) fn store(
    fs: &dyn FileSystem,
    first: &Path,
    record: Option<&OriginRecord>,
) -> Result<()> {
    let path = &OwnFile::Origin.of(first);
    // A store knows where its own files came from, and its folders are not ours to add to.
    let Some(record) = record.filter(|_| !is_in_store(first)) else { return remove(fs, path) };
    match read_origin(fs, path).or_cannot("read", path)? {
        Some(Ok(old)) if old == *record => {
            // The run that wrote it may have been killed before it synced the name.
            return fs.sync_folder_of(path);
        }
        Some(Err(OriginFault::Foreign)) => {
            return Err(Finding::in_the_way(path).hint("move it away").into());
        }
        _ => {}
    }
    let written = write(fs, first, &record.encode());
    if written.is_err() && stored_record(fs, first).is_some_and(|old| old != *record) {
        // The old record would make the new model look damaged.
        remove(fs, path)?;
    }
    written
}

fn write(fs: &dyn FileSystem, first: &Path, bytes: &[u8]) -> Result<()> {
    let path = &OwnFile::Origin.of(first);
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

pub(super) fn as_warning<T>(outcome: Result<T>) -> Option<Finding> {
    let warning = outcome.err()?.principal().clone().into_warning();
    Some(warning.detail("the model is complete, but gguf cannot remember where it came from"))
}
