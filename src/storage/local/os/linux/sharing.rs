//! Whether something else holds a file's blocks, so that cutting the file would free nothing.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::{open, volume};
use crate::storage::local::os::Access;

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
    let Ok(file) = open(path, Access::Read) else { return false };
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

const EXTENTS_AT_ONCE: usize = 64;
const EXTENT_IS_LAST: u32 = 1;
const EXTENT_IS_SHARED: u32 = 0x2000;

/// `struct fiemap` of linux/fiemap.h, with room for its extents.
#[repr(C)]
struct ExtentMap {
    start: u64,
    len: u64,
    flags: u32,
    found: u32,
    room: u32,
    reserved: u32,
    extents: [Extent; EXTENTS_AT_ONCE],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Extent {
    offset: u64,
    on_disk: u64,
    len: u64,
    reserved: [u64; 2],
    flags: u32,
    more_reserved: [u32; 3],
}

pub(crate) fn shares_blocks(path: &Path) -> io::Result<bool> {
    let (file, mut start) = (open(path, Access::Read)?, 0);
    // The request's number counts the size of the map without its extents.
    let request = libc::_IOWR::<[u64; 4]>(b'f'.into(), 11);
    loop {
        let (room, extents) = (EXTENTS_AT_ONCE as u32, [Extent::default(); EXTENTS_AT_ONCE]);
        let len = u64::MAX - start;
        let mut map = ExtentMap { start, len, flags: 0, found: 0, room, reserved: 0, extents };
        // SAFETY: `map` has the kernel's layout, and the kernel fills at most `room` extents.
        if unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut map) } != 0 {
            return Ok(false);
        }
        let found = &map.extents[..map.found.min(room) as usize];
        if found.iter().any(|extent| extent.flags & EXTENT_IS_SHARED != 0) {
            return Ok(true);
        }
        match found.last() {
            Some(last) if last.flags & EXTENT_IS_LAST == 0 && last.offset + last.len > start => {
                start = last.offset + last.len;
            }
            _ => return Ok(false),
        }
    }
}
