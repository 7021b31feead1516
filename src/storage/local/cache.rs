//! Going around the page cache, and keeping our data from filling it.

use std::fs::{File, OpenOptions};
use std::io;
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use crate::storage::Buffer;

/// The alignment of offsets, lengths and memory in direct I/O.
pub(super) const BLOCK: usize = 4096;

/// The page cache holds files in pieces of up to this size, and evicts only whole pieces.
const LARGEST_FOLIO: u64 = 2 << 20;

/// A second descriptor of `file` for direct I/O, if its file system has that.
pub(super) fn reopen_direct(file: &File, path: &Path, write: bool) -> Option<File> {
    let flags = libc::O_DIRECT | libc::O_NONBLOCK;
    let direct = OpenOptions::new().read(true).write(write).custom_flags(flags).open(path).ok()?;
    let identity = |file: &File| file.metadata().ok().map(|m| (m.dev(), m.ino()));
    (identity(&direct)? == identity(file)?).then_some(direct)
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
    let blocks = buffer.first((skew + len).next_multiple_of(BLOCK))?;
    let mut filled = 0;
    while filled < skew + len {
        match direct.read_at(&mut blocks[filled..], offset - skew as u64 + filled as u64) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Ok(false),
            Err(error) => return Err(error),
        }
    }
    if skew > 0 {
        blocks.copy_within(skew..skew + len, 0);
    }
    Ok(true)
}

/// Drops the clean, unmapped pages of a range. Only advice, so a failure does not matter.
pub(super) fn evict(file: &File, offset: u64, len: u64) {
    let start = offset - offset % LARGEST_FOLIO;
    let len = NonZeroU64::new((offset - start + len).next_multiple_of(BLOCK as u64));
    let _ = rustix::fs::fadvise(file, start, len, rustix::fs::Advice::DontNeed);
}

/// Starts writing a range's dirty pages, and with `wait` sees them written. That gives no
/// durability, but it may be the only call to hear of a write error.
pub(super) fn write_back(file: &File, offset: u64, len: u64, wait: bool) -> io::Result<()> {
    let waiting = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    let flags = libc::SYNC_FILE_RANGE_WRITE | if wait { waiting } else { 0 };
    // SAFETY: the call takes no pointers, and `file` keeps the descriptor open.
    if unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, len as _, flags) } == 0 {
        return Ok(());
    }
    match io::Error::last_os_error() {
        // Sandboxes and emulators may lack the call; the final sync then does all the work.
        error if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM | libc::EINTR)) => {
            Ok(())
        }
        error => Err(error),
    }
}
