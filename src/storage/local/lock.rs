//! Keeps other runs away from a file.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::lock_file::LockFiles;
use super::os::{self, OpenFor};
use crate::storage::{Lock, LockKind, if_exists};

struct LockedFile(File);

impl Drop for LockedFile {
    /// Closing is not enough: a child process that another thread is starting shares the lock.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub(super) fn take(path: &Path, kind: LockKind) -> io::Result<Lock> {
    let is_shared = kind == LockKind::Shared;
    let file = match kind {
        LockKind::Creating => os::options(OpenFor::Write).create(true).open(path),
        _ => os::open(path, OpenFor::Read),
    }?;
    let (file, is_locked) = ask_system(file, path, is_shared)?;
    let (stat, traits) = (os::stat_of(&file.0)?, os::traits(&file.0)?);
    let mut lock_file = None;
    // Another machine may have the same network drive without its locks.
    if !is_locked || traits.is_networked {
        let real = if_exists(os::canonical(path))?.ok_or(ErrorKind::WouldBlock)?;
        let lock_files = LockFiles::of(&real, traits.stable_inodes.then_some(stat.inode));
        if !is_locked {
            lock_file = lock_files.add(is_shared)?;
        }
        lock_files.check_for_others(is_shared, lock_file.as_ref())?;
    }
    // The last holder may have renamed or removed the file between our open and our lock.
    match if_exists(os::stat(path, true))? {
        Some(named) if named.is_same_file(&stat) => Ok(Box::new((file, lock_file))),
        _ => Err(ErrorKind::WouldBlock.into()),
    }
}

/// Also returns whether the system has given the lock. Some have no locks: NFS without its lock
/// service, Lustre without `flock`, and some FUSE drivers.
fn ask_system(mut file: File, path: &Path, is_shared: bool) -> io::Result<(LockedFile, bool)> {
    let mut answer = os::try_lock(&file, is_shared);
    if answer.as_ref().is_err_and(os::lock_needs_writing) {
        if let Ok(writable) = os::canonical(path).and_then(|real| os::open(&real, OpenFor::Write)) {
            file = writable;
            answer = os::try_lock(&file, is_shared);
        } else {
            // A shared lock still finds a run that has the exclusive one.
            answer = os::try_lock(&file, true).and(answer);
        }
    }
    match answer {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(error),
        answer => Ok((LockedFile(file), answer.is_ok())),
    }
}
