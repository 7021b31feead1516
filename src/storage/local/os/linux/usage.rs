//! Whether another program has a file open or mapped. Cutting the file short would crash it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::makedev;

use super::{open, volume};
use crate::storage::Usage;
use crate::storage::local::os::OpenFor;

const F_SETSIG: libc::c_int = 10;
/// The kernel gives the namespace that holds every process this fixed inode number.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub(crate) fn usage(path: &Path) -> io::Result<Usage> {
    // Indexers and virus scanners look at a file for a moment only.
    for wait in [0, 10, 50] {
        std::thread::sleep(Duration::from_millis(wait));
        match look_once(path)? {
            Usage::InUse => {}
            other => return Ok(other),
        }
    }
    Ok(Usage::InUse)
}

fn look_once(path: &Path) -> io::Result<Usage> {
    let file = open(path, OpenFor::Read)?;
    let traits = volume::traits(&file)?;
    // A network file system refuses every lease that its server has not granted already.
    let by_lease = if traits.is_networked { Usage::Unknown } else { ask_for_lease(&file) };
    // Other machines, or other paths that this file system does not know of, may lead to the file.
    let has_other_paths = traits.is_networked || volume::is_fuse(&file);
    // On an overlay, a mapping holds the file underneath, which the lease is not about.
    let is_lease_enough = !has_other_paths && !volume::is_overlay(&file);
    if by_lease == Usage::InUse || by_lease == Usage::Unused && is_lease_enough {
        return Ok(by_lease);
    }
    let wanted = Wanted { metadata: file.metadata()?, path, is_on_fuse: volume::is_fuse(&file) };
    drop(file);
    Ok(match search_processes(&wanted) {
        Usage::Unused if has_other_paths => Usage::Unknown,
        found => found,
    })
}

/// Linux grants a write lease only on a file that nobody else has open or mapped. Only the file's
/// owner may ask, or root with CAP_LEASE, which Docker drops.
fn ask_for_lease(file: &File) -> Usage {
    // SAFETY: these commands take an integer and no pointer, and `file` keeps the descriptor open.
    let control =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // An open during the lease would send SIGIO, which kills. SIGURG is ignored unless handled.
    if control(F_SETSIG, libc::SIGURG) != 0 {
        return Usage::Unknown;
    }
    if control(libc::F_SETLEASE, libc::F_WRLCK) == 0 {
        // Closing would not give it up while a child that has just forked shares the file.
        control(libc::F_SETLEASE, libc::F_UNLCK);
        return Usage::Unused;
    }
    match io::Error::last_os_error().kind() {
        ErrorKind::WouldBlock => Usage::InUse,
        _ => Usage::Unknown,
    }
}

struct Wanted<'a> {
    metadata: fs::Metadata,
    path: &'a Path,
    is_on_fuse: bool,
}

impl Wanted<'_> {
    fn is_used_by(&self, process: &Path) -> io::Result<bool> {
        let maps = fs::read(process.join("maps"))?;
        if String::from_utf8_lossy(&maps).lines().any(|line| self.is_mapped_by(line)) {
            return Ok(true);
        }
        for descriptor in fs::read_dir(process.join("fd"))? {
            let link = descriptor?.path();
            // The name comes first, because looking at a file on a dead server would hang.
            let has_name =
                fs::read_link(&link).is_ok_and(|to| to.file_name() == self.path.file_name());
            if has_name && fs::metadata(&link).is_ok_and(|open| self.is(open.dev(), open.ino())) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A line has the addresses, the rights, the offset, the device, the inode and the path.
    fn is_mapped_by(&self, line: &str) -> bool {
        let identity = || {
            let mut fields = line.split_whitespace().skip(3);
            let (major, minor) = fields.next()?.split_once(':')?;
            let number = |digits| u32::from_str_radix(digits, 16).ok();
            Some((makedev(number(major)?, number(minor)?), fields.next()?.parse().ok()?))
        };
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        line.ends_with(&*name) && identity().is_some_and(|(device, inode)| self.is(device, inode))
    }

    /// btrfs and overlays show one file with different devices, so the device is usually ignored.
    /// On FUSE it is needed, because every mount there counts its inodes from 1.
    fn is(&self, device: u64, inode: u64) -> bool {
        if self.is_on_fuse && device != self.metadata.dev() {
            return false;
        }
        // An overlay may put the number of the layer in the high bits.
        inode as u32 == self.metadata.ino() as u32
    }
}

fn search_processes(wanted: &Wanted<'_>) -> Usage {
    let Ok(entries) = fs::read_dir("/proc") else { return Usage::Unknown };
    // A container hides the processes outside it, and `hidepid` those of other users.
    let mut sees_all = fs::metadata("/proc/self/ns/pid")
        .is_ok_and(|ns| ns.ino() == FIRST_PID_NAMESPACE)
        && Path::new("/proc/1").exists();
    for entry in entries.flatten() {
        if !entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            continue;
        }
        match wanted.is_used_by(&entry.path()) {
            Ok(true) => return Usage::InUse,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => sees_all = false,
            // Any other error is from a process that has just ended.
            _ => {}
        }
    }
    if sees_all { Usage::Unused } else { Usage::Unknown }
}
