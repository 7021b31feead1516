//! macOS.

use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, StatFs};
use rustix::io::Errno;

pub(crate) use super::fallback::{
    Mapping, allocate, attributes, clone_range, collapse_range, complete_rename, evict, false_sync,
    insert_range, is_in_lower_layer, prepare_to_grow, remove_access_list, set_attributes,
    stored_ranges, sync_volume, watch, write_back,
};
pub(crate) use super::unix::*;
use super::{OpenFor, fallback};
use crate::storage::{Traits, Usage, Volume};

/// F_NOCACHE keeps pages out of the cache, but does not go past one that is there already. So no
/// read-back here is known to reach the device.
const KINDS: [Traits; 6] = [
    Traits {
        name: "apfs",
        has_snapshots: true,
        has_holes: true,
        frees_late: true,
        ..Traits::UNKNOWN
    },
    Traits { name: "hfs", ..Traits::UNKNOWN },
    Traits { name: "exfat", stable_inodes: false, ..Traits::UNKNOWN },
    Traits { name: "msdos", stable_inodes: false, ..Traits::UNKNOWN },
    Traits {
        name: "nfs",
        has_snapshots: true,
        has_holes: true,
        frees_late: true,
        is_networked: true,
        ..Traits::UNKNOWN
    },
    Traits { name: "smbfs", stable_inodes: false, is_networked: true, ..Traits::UNKNOWN },
];

fn traits_in(about: &StatFs) -> Traits {
    let name = about.f_fstypename.iter().take_while(|&&c| c != 0).map(|&c| c as u8);
    KINDS.into_iter().find(|kind| kind.name.bytes().eq(name.clone())).unwrap_or(Traits::UNKNOWN)
}

pub(crate) fn traits(file: &File) -> io::Result<Traits> {
    Ok(traits_in(&rustix::fs::fstatfs(file)?))
}

pub(crate) fn volume(path: &Path) -> io::Result<Volume> {
    // `statvfs` counts blocks in 32 bits here. `f_bavail` leaves out purgeable space, and so do we.
    let (about, volume) = (rustix::fs::statfs(path)?, posix_volume(path)?);
    let (traits, block) = (traits_in(&about), u64::from(about.f_bsize));
    let available = (about.f_blocks > 0).then(|| about.f_bavail.saturating_mul(block));
    Ok(Volume { traits, available, block, ..volume }.with_fat32_limit(traits.name == "msdos"))
}

/// Plain `fsync` stops at the drive's own cache.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    match rustix::fs::fcntl_fullfsync(file) {
        // The file system has no such call, so nothing has failed yet.
        Err(Errno::NOTSUP | Errno::OPNOTSUPP | Errno::INVAL | Errno::NOTTY) => {
            Ok(rustix::fs::fsync(file)?)
        }
        done => Ok(done?),
    }
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    super::unix::sync_folder(folder)?;
    match rustix::fs::fcntl_fullfsync(File::open(folder)?) {
        Err(Errno::NOTSUP | Errno::OPNOTSUPP | Errno::INVAL | Errno::NOTTY | Errno::BADF) => Ok(()),
        done => Ok(done?),
    }
}

pub(crate) fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::OPNOTSUPP) => {
            fallback::rename_new(from, to)
        }
        done => Ok(done?),
    }
}

pub(crate) fn reopen_direct(path: &Path, write: bool) -> Option<File> {
    let direct = open(path, if write { OpenFor::Write } else { OpenFor::Read }).ok()?;
    rustix::fs::fcntl_nocache(&direct, true).ok().map(|()| direct)
}

/// Whether a clone or a snapshot holds most of the file's blocks. On APFS, a copy that Finder makes
/// is a clone, and Time Machine takes a snapshot every hour.
pub(crate) fn shares_blocks(path: &Path) -> io::Result<bool> {
    let allocated = stat(path, true)?.allocated;
    // The manual does not say that the two sizes are counted alike, so a small difference is no proof.
    Ok(private_size(path)?.is_some_and(|private| private < allocated / 2))
}

/// How many bytes would be freed at once if the file were deleted. Only APFS answers this.
fn private_size(path: &Path) -> io::Result<Option<u64>> {
    /// What `getattrlist` writes for the request below.
    #[repr(C)]
    #[derive(Default)]
    struct Answer {
        len: u32,
        /// Which attributes follow, in the five groups of the request.
        returned: [libc::attrgroup_t; 5],
        private_size: libc::off_t,
    }

    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut request = libc::attrlist {
        bitmapcount: libc::ATTR_BIT_MAP_COUNT,
        reserved: 0,
        commonattr: libc::ATTR_CMN_RETURNED_ATTRS,
        volattr: 0,
        dirattr: 0,
        fileattr: 0,
        // With the option below, this group holds the extended attributes.
        forkattr: libc::ATTR_CMNEXT_PRIVATESIZE,
    };
    let mut answer = Answer::default();
    // SAFETY: `path` ends in a NUL, `request` is an `attrlist`, and `answer` has the stated size.
    let status = unsafe {
        libc::getattrlist(
            path.as_ptr(),
            (&raw mut request).cast(),
            (&raw mut answer).cast(),
            size_of::<Answer>(),
            libc::FSOPT_ATTR_CMN_EXTENDED,
        )
    };
    let is_answered = status == 0 && answer.returned[4] & libc::ATTR_CMNEXT_PRIVATESIZE != 0;
    Ok(u64::try_from(answer.private_size).ok().filter(|_| is_answered))
}

unsafe extern "C" {
    /// From libproc.h. Returns how many bytes of process ids it has written.
    fn proc_listpidspath(
        kind: u32,
        of: u32,
        path: *const c_char,
        flags: u32,
        ids: *mut c_int,
        len: c_int,
    ) -> c_int;
}

pub(crate) fn usage(path: &Path) -> io::Result<Usage> {
    const ALL_PROCESSES: u32 = 1;
    const NOT_MERE_WATCHERS: u32 = 2;
    let is_networked = volume(path)?.traits.is_networked;
    let (path, mut ids) = (CString::new(path.as_os_str().as_bytes())?, [0; 16]);
    let len = size_of_val(&ids) as c_int;
    // SAFETY: `path` ends in a NUL, and `ids` has `len` bytes.
    let found = unsafe {
        proc_listpidspath(ALL_PROCESSES, 0, path.as_ptr(), NOT_MERE_WATCHERS, ids.as_mut_ptr(), len)
    };
    Ok(match found {
        1.. => Usage::InUse,
        0 if !is_networked => Usage::Unused,
        _ => Usage::Unknown,
    })
}

/// Finder sets the first of these flags for a file that is "Locked".
pub(crate) fn is_immutable(path: &Path) -> bool {
    use std::os::macos::fs::MetadataExt;
    let flags = libc::UF_IMMUTABLE | libc::UF_APPEND | libc::SF_IMMUTABLE | libc::SF_APPEND;
    path.symlink_metadata().is_ok_and(|metadata| metadata.st_flags() & flags != 0)
}
