//! Whether something else holds a file's blocks, so that cutting the file would free nothing.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::extents::for_each_extent;
use super::{open, volume};
use crate::storage::local::os::OpenFor;

/// `struct file_dedupe_range` of linux/fs.h, with one `struct file_dedupe_range_info`.
#[repr(C)]
#[derive(Default)]
struct DedupeRequest {
    offset: u64,
    len: u64,
    targets: u16,
    reserved: [u16; 3],
    target_fd: i64,
    target_offset: u64,
    bytes_done: u64,
    status: i32,
    more_reserved: u32,
}

/// An overlay does not say which layer a file is in, but it refuses to deduplicate a lower one
/// before it looks at the request. This request is of one byte with itself, so it changes nothing.
pub(crate) fn is_in_lower_layer(path: &Path) -> bool {
    let Ok(file) = open(path, OpenFor::Read) else { return false };
    // A user who may not write to the file is refused in any layer.
    if !volume::is_overlay(&file) || super::check_writable(path).is_err() {
        return false;
    }
    let target_fd = file.as_raw_fd().into();
    let mut request = DedupeRequest { len: 1, targets: 1, target_fd, ..DedupeRequest::default() };
    // The request's number counts the size of the structure without its targets.
    let number = libc::_IOWR::<[u64; 3]>(0x94, 54);
    // SAFETY: `request` has the kernel's layout and the one target that it declares.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), number, &raw mut request) };
    // With `metacopy`, a file whose data is still in a lower layer gives EROFS.
    result == 0 && [-libc::EPERM, -libc::EROFS].contains(&request.status)
}

pub(crate) fn shares_blocks(path: &Path) -> io::Result<bool> {
    let mut is_shared = false;
    // A file system that does not list its extents does not share them either.
    let _ =
        for_each_extent(&open(path, OpenFor::Read)?, 0, |extent| is_shared |= extent.is_shared());
    Ok(is_shared)
}
