//! Lists, shifts and clones a file's extents: the runs of disk blocks that hold its data.

use std::fs::File;
use std::io;
use std::io::ErrorKind::{InvalidInput, WouldBlock};
use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};

use crate::storage::push_joined;

/// Data that is only in the cache gets its blocks before the extents are listed.
const SYNC_FIRST: u32 = 1;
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
pub(super) struct Extent {
    offset: u64,
    on_disk: u64,
    len: u64,
    reserved: [u64; 2],
    flags: u32,
    more_reserved: [u32; 3],
}

impl Extent {
    pub(super) fn is_shared(&self) -> bool {
        self.flags & EXTENT_IS_SHARED != 0
    }
}

pub(super) fn for_each_extent(
    file: &File,
    flags: u32,
    mut visit: impl FnMut(&Extent),
) -> io::Result<()> {
    // The request's number counts the size of the map without its extents.
    let (request, mut start) = (libc::_IOWR::<[u64; 4]>(b'f'.into(), 11), 0);
    loop {
        let (room, extents) = (EXTENTS_AT_ONCE as u32, [Extent::default(); EXTENTS_AT_ONCE]);
        let len = u64::MAX - start;
        let mut map = ExtentMap { start, len, flags, found: 0, room, reserved: 0, extents };
        // SAFETY: `map` has the kernel's layout, and the kernel fills at most `room` extents.
        if unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut map) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let found = &map.extents[..map.found.min(room) as usize];
        found.iter().for_each(&mut visit);
        match found.last() {
            Some(last) if last.flags & EXTENT_IS_LAST == 0 && last.offset + last.len > start => {
                start = last.offset + last.len;
            }
            _ => return Ok(()),
        }
    }
}

/// `SEEK_HOLE` would not do: what it says of preallocated blocks depends on the page cache.
pub(crate) fn stored_ranges(file: &File) -> io::Result<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    for_each_extent(file, SYNC_FIRST, |extent| {
        push_joined(&mut ranges, extent.offset..extent.offset + extent.len);
    })?;
    Ok(ranges)
}

/// A call that a signal has interrupted is not repeated, because it may have done part of its work.
pub(crate) fn insert_range(file: &File, offset: u64, len: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::INSERT_RANGE, offset, len)?)
}

pub(crate) fn collapse_range(file: &File, offset: u64, len: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::COLLAPSE_RANGE, offset, len)?)
}

pub(crate) fn clone_range(
    file: &File,
    offset: u64,
    source: &File,
    range: Range<u64>,
) -> io::Result<()> {
    let request = libc::file_clone_range {
        src_fd: source.as_raw_fd().into(),
        src_offset: range.start,
        src_length: range.end - range.start,
        dest_offset: offset,
    };
    let clone = || {
        // SAFETY: `request` has the kernel's layout and is only read, and both files stay open.
        match unsafe { libc::ioctl(file.as_raw_fd(), libc::FICLONERANGE, &raw const request) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    match clone() {
        // OpenZFS cannot clone a block that was written in the last seconds, even after a sync. It gives
        // the second error if it got part of the way. A search for holes makes it store those blocks.
        Err(error) if matches!(error.kind(), WouldBlock | InvalidInput) => {
            seek(source, SeekFrom::Hole(range.start)).map_err(|_| error)?;
            clone()
        }
        done => done,
    }
}
