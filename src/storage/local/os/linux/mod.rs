//! Linux: direct I/O, mappings, and control of the page cache.

mod attributes;
mod backing;
mod block_device;
mod durability;
mod extents;
mod fat;
mod mapping;
mod mounts;
mod sharing;
mod usage;
mod volume;
mod watch;

use std::fs::{File, OpenOptions};
use std::io;
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{CWD, FallocateFlags, RenameFlags};
use rustix::io::Errno;

pub(crate) use super::fallback::prepare_to_grow;
pub(crate) use super::unix::*;
use super::{fallback, unix};
pub(crate) use attributes::{attributes, is_immutable, remove_access_list, set_attributes};
pub(crate) use durability::false_sync;
pub(crate) use extents::{clone_range, collapse_range, insert_range, stored_ranges};
pub(crate) use fat::{complete_rename, sync, sync_folder};
pub(crate) use mapping::Mapping;
pub(crate) use sharing::{is_in_lower_layer, shares_blocks};
pub(crate) use usage::usage;
pub(crate) use volume::{traits, volume};
pub(crate) use watch::watch;

const PAGE: u64 = 4096;
/// The page cache holds files in pieces of up to this size, and evicts only whole pieces.
const LARGEST_FOLIO: u64 = 2 << 20;

pub(crate) fn reopen_direct(path: &Path, write: bool) -> Option<File> {
    let flags = libc::O_DIRECT | libc::O_NONBLOCK;
    OpenOptions::new().read(true).write(write).custom_flags(flags).open(path).ok()
}

pub(crate) fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS and many FUSE drivers lack the flag.
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => fallback::rename_new(from, to),
        done => Ok(done?),
    }
}

pub(crate) fn allocate(file: &File, len: u64) -> io::Result<()> {
    match rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, len))
    {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
        done => Ok(done?),
    }
}

pub(crate) fn sync_volume(folder: &Path) -> io::Result<()> {
    // An error here may be about any file on the disk. Ours each get a sync of their own.
    let _ = rustix::fs::syncfs(File::open(folder)?);
    Ok(())
}

/// Drops the clean, unmapped pages of a range. Only advice, so a failure does not matter.
pub(crate) fn evict(file: &File, offset: u64, len: u64) {
    let start = offset - offset % LARGEST_FOLIO;
    let len = NonZeroU64::new((offset - start + len).next_multiple_of(PAGE));
    let _ = rustix::fs::fadvise(file, start, len, rustix::fs::Advice::DontNeed);
}

/// Starts writing a range's dirty pages, and with `wait` sees them written. That gives no
/// durability, but it may be the only call to hear of a write error.
pub(crate) fn write_back(file: &File, offset: u64, len: u64, wait: bool) -> io::Result<()> {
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
