//! Has the kernel report writes by other processes, which file times cannot show while we write too.

use std::ffi::CString;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use byteorder::{ByteOrder, NativeEndian};

use crate::storage::WriteWatch;

// Where `struct fanotify_event_metadata` has its length and its process.
const LENGTH_AT: usize = 0;
const PROCESS_AT: usize = 20;

struct Fanotify(File);

/// The files are all in one folder.
pub(crate) fn watch(paths: &[PathBuf]) -> Option<Box<dyn WriteWatch>> {
    // Writes from another machine, or from behind a FUSE driver, do not pass this kernel's watch.
    let first = File::open(paths.first()?).ok()?;
    if super::traits(&first).ok()?.is_networked || super::volume::is_fuse(&first) {
        return None;
    }
    // With FAN_REPORT_FID, Linux 5.13 and later let any user do this. Docker lets none.
    let flags = libc::FAN_CLOEXEC | libc::FAN_NONBLOCK | libc::FAN_REPORT_FID;
    // SAFETY: the call takes no pointers. A result that is not negative is a new descriptor that
    // nothing else owns.
    let group = unsafe {
        let descriptor = libc::fanotify_init(flags, 0);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?
    };
    for path in paths {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // A write through a mapping is reported only when the writer closes the file.
        let events = libc::FAN_MODIFY | libc::FAN_CLOSE_WRITE;
        let (group, add) = (group.as_raw_fd(), libc::FAN_MARK_ADD);
        // SAFETY: `path` ends in a NUL and outlives the call, and `group` is open.
        if unsafe { libc::fanotify_mark(group, add, events, libc::AT_FDCWD, path.as_ptr()) } != 0 {
            return None;
        }
    }
    Some(Box::new(Fanotify(group)))
}

impl WriteWatch for Fanotify {
    fn saw_another_writer(&self) -> bool {
        let (mut buffer, mut saw_another) = ([0; 16 << 10], false);
        loop {
            let mut events = match (&self.0).read(&mut buffer) {
                Ok(len @ 1..) => &buffer[..len],
                Err(error) if error.kind() == ErrorKind::WouldBlock => return saw_another,
                _ => return true,
            };
            while !events.is_empty() {
                // The event that says that others were dropped has process 0, so it counts too.
                saw_another |= NativeEndian::read_u32(&events[PROCESS_AT..]) != std::process::id();
                events = &events[NativeEndian::read_u32(&events[LENGTH_AT..]) as usize..];
            }
        }
    }
}
