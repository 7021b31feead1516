//! The real file system.

#[cfg(not(target_os = "linux"))]
compile_error!("gguf-toolkit has a storage back end for Linux only");

mod cache;
mod mapping;
mod sharing;
mod sink;
mod source;
mod volume;

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, AtFlags, CWD, RenameFlags};
use rustix::io::Errno;

use super::{
    FileKind, FileSystem, IoMode, Lock, LockKind, Open, Sink, Source, Stat, Volume, if_exists,
};
pub(crate) use mapping::Mapping;

pub(crate) struct LocalFileSystem;

impl FileSystem for LocalFileSystem {
    fn stat(&self, path: &Path) -> io::Result<Stat> {
        to_stat(&fs::metadata(path)?)
    }

    fn stat_link(&self, path: &Path) -> io::Result<Stat> {
        to_stat(&fs::symlink_metadata(path)?)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        fs::read_link(path)
    }

    fn canonical(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
        let mut names = entries.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn read_start(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn volume(&self, path: &Path) -> io::Result<Volume> {
        volume::describe(path)
    }

    fn check_writable(&self, path: &Path) -> io::Result<()> {
        let search = if path.is_dir() { Access::EXEC_OK } else { Access::empty() };
        Ok(rustix::fs::accessat(CWD, path, Access::WRITE_OK | search, AtFlags::EACCESS)?)
    }

    fn is_in_use(&self, path: &Path) -> io::Result<bool> {
        sharing::is_in_use(path)
    }

    fn shares_blocks(&self, path: &Path) -> io::Result<bool> {
        sharing::shares_blocks(path)
    }

    fn open(&self, path: &Path, mode: IoMode) -> io::Result<Box<dyn Source + '_>> {
        Ok(Box::new(source::FileSource::open(path, mode)?))
    }

    fn open_sink(&self, path: &Path, how: Open, mode: IoMode) -> io::Result<Box<dyn Sink>> {
        Ok(Box::new(sink::FileSink::open(path, how, mode)?))
    }

    fn stdout(&self) -> io::Result<(Box<dyn Write + Send>, Stat)> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let stat = to_stat(&file.metadata()?)?;
        Ok((Box::new(file), stat))
    }

    fn lock(&self, path: &Path, kind: LockKind) -> io::Result<Lock> {
        let creating = kind == LockKind::Creating;
        let file = OpenOptions::new()
            .read(true)
            .write(creating)
            .create(creating)
            .custom_flags(libc::O_NONBLOCK | if creating { libc::O_NOFOLLOW } else { 0 })
            .open(path)?;
        let attempt =
            if kind == LockKind::Shared { file.try_lock_shared() } else { file.try_lock() };
        // Any other failure means that there are no locks here (NFS without lockd, some FUSE
        // drivers). Refusing would make those disks unusable.
        if matches!(attempt, Err(TryLockError::WouldBlock)) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        // The last holder may have renamed or removed the file between our open and our lock.
        let locked = to_stat(&file.metadata()?)?;
        match if_exists(self.stat(path))? {
            Some(named) if named.is_same_file(&locked) => Ok(Box::new(file)),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn rename(&self, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
        if !replace {
            match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
                // NFS and many FUSE drivers lack the flag: look first, as late as possible.
                Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => {}
                done => return Ok(done?),
            }
            if if_exists(self.stat_link(to))?.is_some() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
        }
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn reclaim_space(&self, folder: &Path, wait: Duration) -> io::Result<()> {
        std::thread::sleep(wait);
        // An error here may be about any file on the disk. Ours each get a sync of their own.
        let _ = rustix::fs::syncfs(File::open(folder)?);
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        match rustix::fs::fsync(File::open(folder)?) {
            // These say that the file system has no such operation, not that it failed.
            Err(Errno::INVAL | Errno::BADF) => Ok(()),
            done => Ok(done?),
        }
    }
}

fn to_stat(metadata: &Metadata) -> io::Result<Stat> {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Folder,
        kind if kind.is_symlink() => FileKind::Symlink,
        _ => FileKind::Other,
    };
    Ok(Stat {
        kind,
        len: metadata.len(),
        allocated: metadata.blocks().saturating_mul(512),
        device: metadata.dev(),
        inode: metadata.ino(),
        links: metadata.nlink(),
        modified: metadata.modified()?,
        changed: i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec()),
    })
}
