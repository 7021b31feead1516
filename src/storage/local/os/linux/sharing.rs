//! Who else has a claim on a file that is about to be cut short.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use super::{open, volume};
use crate::storage::local::os::Access;

const F_SETSIG: libc::c_int = 10;

/// Linux grants a write lease only on a file that nobody else has open or mapped.
pub(crate) fn is_in_use(path: &Path) -> io::Result<bool> {
    let file = open(path, Access::Read)?;
    // A network file system refuses every lease that its server has not granted already.
    if volume::traits(&file)?.is_remote {
        return Ok(false);
    }
    // SAFETY: these commands take an integer and no pointer, and `file` keeps the descriptor open.
    let control =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // An open during the lease would send SIGIO, which kills. SIGURG is ignored unless handled.
    if control(F_SETSIG, libc::SIGURG) != 0 {
        return Ok(false);
    }
    // Indexers and virus scanners look at a file for a moment only.
    for wait in [0, 10, 50] {
        std::thread::sleep(Duration::from_millis(wait));
        if control(libc::F_SETLEASE, libc::F_WRLCK) == 0 {
            // Closing would not give it up while a child that has just forked shares the file.
            control(libc::F_SETLEASE, libc::F_UNLCK);
            return Ok(false);
        } else if io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock {
            return Ok(false);
        }
    }
    Ok(true)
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
