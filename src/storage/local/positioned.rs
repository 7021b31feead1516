//! Whole reads and writes at an offset, through the cache or past it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::os;
use crate::storage::Buffer;

/// The alignment of offsets, lengths and memory in direct I/O.
pub(super) const BLOCK: usize = 4096;

/// Repeats `step`, which is given how much is done, until that is at least `len`.
fn until(
    len: usize,
    stuck: ErrorKind,
    mut step: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match step(done) {
            Ok(0) => return Err(stuck.into()),
            Ok(more) => done += more,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(super) fn read_exact(file: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
    until(into.len(), ErrorKind::UnexpectedEof, |done| {
        os::read_at(file, &mut into[done..], offset + done as u64)
    })
}

pub(super) fn write_all(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    until(bytes.len(), ErrorKind::WriteZero, |done| {
        os::write_at(file, &bytes[done..], offset + done as u64)
    })
}

/// A second descriptor of `file` for direct I/O, if its file system has that.
pub(super) fn reopen_direct(file: &File, path: &Path, write: bool) -> Option<File> {
    let direct = os::reopen_direct(path, write)?;
    os::stat_of(&direct).ok()?.is_same_file(&os::stat_of(file).ok()?).then_some(direct)
}

/// Reads `len` bytes to the start of `buffer` by direct I/O. `false` if the request's alignment
/// does not suit this file system, which can happen even though the open succeeded.
pub(super) fn read_direct(
    direct: &File,
    offset: u64,
    len: usize,
    buffer: &mut Buffer,
) -> io::Result<bool> {
    let skew = (offset % BLOCK as u64) as usize;
    let (blocks, start) =
        (buffer.first((skew + len).next_multiple_of(BLOCK))?, offset - skew as u64);
    let step = |done: usize| os::read_at(direct, &mut blocks[done..], start + done as u64);
    match until(skew + len, ErrorKind::UnexpectedEof, step) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => return Ok(false),
        read => read?,
    }
    if skew > 0 {
        blocks.copy_within(skew..skew + len, 0);
    }
    Ok(true)
}
