//! Finds out what a file system can do by trying it on a file that has no name.
//!
//! The kind of the file system does not tell: XFS clones only if it was made that way, and an
//! overlay can do what the disk beneath it can.

use std::io;
use std::path::Path;

use super::os::{self, OpenFor};

pub(super) fn shift(folder: &Path, block: u64) -> io::Result<()> {
    if !os::volume(folder)?.traits.may_shift {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let file = tempfile::tempfile_in(folder)?;
    file.set_len(2 * block)?;
    os::insert_range(&file, 0, block)?;
    os::collapse_range(&file, 0, block)?;
    os::stored_ranges(&file).map(drop)
}

pub(super) fn clone(source: &Path, folder: &Path, block: u64) -> io::Result<()> {
    let source = os::open(source, OpenFor::Read)?;
    // The last block of a file may be cloned although it is not full.
    let len = block.min(source.metadata()?.len());
    // A real output has its length before anything is cloned into it. On OpenZFS, that fixes the size
    // of its blocks, while an empty file would take the size from the source.
    let file = tempfile::tempfile_in(folder)?;
    file.set_len(block + len)?;
    os::clone_range(&file, block, &source, 0..len)
}
