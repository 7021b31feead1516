//! A local output file.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::cache::{self, BLOCK};
use super::volume;
use crate::storage::{Buffer, IoMode, Open, Sink, Traits};

/// How far behind a write its pages are waited for and evicted. It bounds our share of the page
/// cache while leaving the device a deep queue.
const WRITE_BEHIND: u64 = 32 << 20;

pub(super) struct FileSink {
    file: File,
    direct: Option<File>,
    writes_direct: bool,
    traits: Traits,
}

impl FileSink {
    pub fn open(path: &Path, how: Open, mode: IoMode) -> io::Result<Self> {
        let write = how != Open::ReadOnly;
        let file = OpenOptions::new()
            .read(true)
            .write(write)
            .create_new(how == Open::Create)
            .custom_flags(libc::O_NONBLOCK | if write { libc::O_NOFOLLOW } else { 0 })
            .open(path)?;
        let direct = cache::reopen_direct(&file, path, write);
        let traits = volume::traits(&file)?;
        Ok(Self { file, direct, writes_direct: mode == IoMode::Direct, traits })
    }

    /// Writes as many whole blocks as direct I/O will take, and returns how many bytes that was.
    fn write_direct(&self, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        let aligned =
            offset.is_multiple_of(BLOCK as u64) && bytes.as_ptr().align_offset(BLOCK) == 0;
        let Some(direct) = self.direct.as_ref().filter(|_| self.writes_direct && aligned) else {
            return Ok(0);
        };
        let blocks = &bytes[..bytes.len() - bytes.len() % BLOCK];
        match direct.write_all_at(blocks, offset) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(0),
            done => done.map(|()| blocks.len()),
        }
    }

    fn write_cached(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)?;
        let len = bytes.len() as u64;
        cache::write_back(&self.file, offset, len, false)?;
        if let Some(earlier) = offset.checked_sub(WRITE_BEHIND) {
            cache::write_back(&self.file, earlier, len, true)?;
            cache::evict(&self.file, earlier, len);
        }
        Ok(())
    }
}

impl Sink for FileSink {
    fn reserve(&self, len: u64) -> io::Result<()> {
        if !self.traits.preallocates || len == 0 {
            return Ok(());
        }
        let allocate = || rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, len);
        match rustix::io::retry_on_intr(allocate) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
            done => Ok(done?),
        }
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let written = self.write_direct(offset, bytes)?;
        if written < bytes.len() {
            self.write_cached(offset + written as u64, &bytes[written..])?;
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        self.file.set_modified(time)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn read_back<'a>(&self, offset: u64, len: usize, into: &'a mut Buffer) -> io::Result<&'a [u8]> {
        // Even a direct read may quietly use the cache: compressed btrfs, ext4 with data=journal.
        cache::evict(&self.file, offset, len as u64);
        let filled = match &self.direct {
            Some(direct) => cache::read_direct(direct, offset, len, into)?,
            None => false,
        };
        let bytes = into.first(len)?;
        if !filled {
            self.file.read_exact_at(bytes, offset)?;
            cache::evict(&self.file, offset, len as u64);
        }
        Ok(bytes)
    }
}
