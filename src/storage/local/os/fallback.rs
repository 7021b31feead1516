//! The way that works anywhere: slower, or less sure, and never wrong.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::storage::{Attributes, FalseSync, Traits, Usage, Volume, WriteWatch, if_exists};

/// Nothing is mapped where a file that shrinks cannot be survived, or a mapped one not deleted.
pub(crate) enum Mapping {}

impl Mapping {
    pub fn new(_file: &File, _offset: u64, _len: usize) -> Option<Self> {
        None
    }

    pub fn bytes(&self) -> &[u8] {
        match *self {}
    }

    pub fn check(&self) -> io::Result<()> {
        match *self {}
    }
}

pub(crate) fn traits(_file: &File) -> io::Result<Traits> {
    Ok(Traits::UNKNOWN)
}

/// Looks first, as late as possible.
pub(crate) fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match if_exists(fs::symlink_metadata(to))? {
        Some(_) => Err(io::ErrorKind::AlreadyExists.into()),
        None => fs::rename(from, to),
    }
}

pub(crate) fn complete_rename(_new_name: &Path) -> io::Result<()> {
    Ok(())
}

pub(crate) fn sync(file: &File) -> io::Result<()> {
    file.sync_data()
}

pub(crate) fn false_sync(_volume: &Volume) -> Option<FalseSync> {
    None
}

pub(crate) fn sync_volume(_folder: &Path) -> io::Result<()> {
    Ok(())
}

pub(crate) fn allocate(_file: &File, _len: u64) -> io::Result<()> {
    Ok(())
}

pub(crate) fn prepare_to_grow(_file: &File) -> io::Result<()> {
    Ok(())
}

pub(crate) fn reopen_direct(_path: &Path, _write: bool) -> Option<File> {
    None
}

pub(crate) fn evict(_file: &File, _offset: u64, _len: u64) {}

pub(crate) fn write_back(_file: &File, _offset: u64, _len: u64, _wait: bool) -> io::Result<()> {
    Ok(())
}

pub(crate) fn usage(_path: &Path) -> io::Result<Usage> {
    Ok(Usage::Unknown)
}

pub(crate) fn attributes(_path: &Path) -> io::Result<Attributes> {
    Ok(Attributes::default())
}

pub(crate) fn set_attributes(_file: &File, attributes: &Attributes) -> io::Result<bool> {
    Ok(attributes.access_list.is_empty())
}

pub(crate) fn remove_access_list(_file: &File) -> io::Result<()> {
    Ok(())
}

pub(crate) fn is_in_lower_layer(_path: &Path) -> bool {
    false
}

pub(crate) fn watch(_paths: &[PathBuf]) -> Option<Box<dyn WriteWatch>> {
    None
}

pub(crate) fn shares_blocks(_path: &Path) -> io::Result<bool> {
    Ok(false)
}

pub(crate) fn stored_ranges(_file: &File) -> io::Result<Vec<Range<u64>>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn insert_range(_file: &File, _offset: u64, _len: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn collapse_range(_file: &File, _offset: u64, _len: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn clone_range(
    _file: &File,
    _offset: u64,
    _source: &File,
    _range: Range<u64>,
) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn is_immutable(_path: &Path) -> bool {
    false
}
