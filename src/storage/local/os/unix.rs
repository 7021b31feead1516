//! What every Unix does alike.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::io::ErrorKind::{PermissionDenied, Unsupported};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::OpenFor;
use crate::storage::permissions::{OWNER_ONLY, STICKY};
use crate::storage::{Backing, FileKind, Permissions, SizeLimit, Stat, Traits, Volume};

pub(crate) fn name_from_bytes(bytes: &[u8]) -> OsString {
    OsString::from_vec(bytes.into())
}

pub(crate) fn canonical(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path)
}

pub(crate) fn options(access: OpenFor) -> OpenOptions {
    let (mut options, writes) = (OpenOptions::new(), access == OpenFor::Write);
    let flags = libc::O_NONBLOCK | if writes { libc::O_NOFOLLOW } else { 0 };
    options.read(true).write(writes).custom_flags(flags);
    options
}

pub(crate) fn private(mut options: OpenOptions) -> OpenOptions {
    options.mode(OWNER_ONLY);
    options
}

pub(crate) fn set_permissions(file: &File, wanted: Permissions) -> io::Result<()> {
    let has_group = wanted.group.is_some()
        && (Some(file.metadata()?.gid()) == wanted.group
            || fchown(file, None, wanted.group).is_ok());
    let for_anyone = wanted.mode & (wanted.mode >> 3) & 0o007;
    let mode =
        if has_group { wanted.mode } else { wanted.mode & 0o700 | for_anyone << 3 | for_anyone };
    match file.set_permissions(fs::Permissions::from_mode(mode)) {
        // FAT and many network drives have no modes, and only a file's owner may change one.
        Err(error) if matches!(error.kind(), PermissionDenied | Unsupported) => {}
        result => result?,
    }
    // Only root may give a file away. For anyone else it stays their own.
    let _ = fchown(file, wanted.user, None);
    Ok(())
}

pub(crate) fn open(path: &Path, access: OpenFor) -> io::Result<File> {
    match options(access).open(path) {
        // A file server or another run holds a lease on it, and has now been asked to let go.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock && path.is_file() => {
            let flags = if access == OpenFor::Write { libc::O_NOFOLLOW } else { 0 };
            options(access).custom_flags(flags).open(path)
        }
        opened => opened,
    }
}

pub(crate) fn read_at(file: &File, into: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(into, offset)
}

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    file.write_at(bytes, offset)
}

pub(crate) fn stat(path: &Path, follows_link: bool) -> io::Result<Stat> {
    to_stat(&if follows_link { fs::metadata(path) } else { fs::symlink_metadata(path) }?)
}

pub(crate) fn stat_of(file: &File) -> io::Result<Stat> {
    to_stat(&file.metadata()?)
}

fn to_stat(metadata: &Metadata) -> io::Result<Stat> {
    Ok(Stat {
        kind: FileKind::of(metadata),
        len: metadata.len(),
        allocated: metadata.blocks().saturating_mul(512),
        device: metadata.dev(),
        inode: metadata.ino().into(),
        links: metadata.nlink(),
        modified: metadata.modified()?,
        changed: i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec()),
        permissions: Some(Permissions {
            user: Some(metadata.uid()),
            group: Some(metadata.gid()),
            mode: metadata.mode() & (STICKY | 0o777),
        }),
    })
}

pub(crate) fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

pub(crate) fn check_writable(path: &Path) -> io::Result<()> {
    use rustix::fs::Access as May;
    let search = if path.is_dir() { May::EXEC_OK } else { May::empty() };
    Ok(rustix::fs::accessat(CWD, path, May::WRITE_OK | search, AtFlags::EACCESS)?)
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    match rustix::fs::fsync(File::open(folder)?) {
        // These say that the file system has no such operation, not that it failed.
        Err(Errno::INVAL | Errno::BADF | Errno::NOTSUP) => Ok(()),
        done => Ok(done?),
    }
}

pub(crate) fn posix_volume(path: &Path) -> io::Result<Volume> {
    let path = fs::canonicalize(path)?;
    let device = fs::metadata(&path)?.dev();
    let on_device = |folder: &&Path| fs::metadata(folder).is_ok_and(|m| m.dev() == device);
    let counts = rustix::fs::statvfs(&path)?;
    Ok(Volume {
        mount_point: path.ancestors().take_while(on_device).last().unwrap_or(&path).to_owned(),
        device,
        traits: Traits::UNKNOWN,
        // Blocks reserved for root are left out, as `df` does: they are not there to be filled.
        available: (counts.f_blocks > 0).then(|| counts.f_bavail.saturating_mul(counts.f_frsize)),
        block: counts.f_frsize,
        longest_file: getrlimit(Resource::Fsize).current.map(|limit| (limit, SizeLimit::Ulimit)),
        backing: Backing::Disk,
    })
}
