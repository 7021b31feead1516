//! A local output file.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use super::os::{self, OpenFor};
use super::positioned::{self, BLOCK};
use crate::storage::{Attributes, Buffer, IoMode, Open, Permissions, Sink, Traits};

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
        let file = match how {
            Open::Create => os::options(OpenFor::Write).create_new(true).open(path),
            Open::CreatePrivate => {
                os::private(os::options(OpenFor::Write)).create_new(true).open(path)
            }
            Open::Update => os::open(path, OpenFor::Write),
            Open::UpdateReadOnly => open_despite_mode(path),
            Open::ReadOnly => os::open(path, OpenFor::Sync),
        }?;
        let direct = positioned::reopen_direct(&file, path, how != Open::ReadOnly);
        let traits = os::traits(&file)?;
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
        match positioned::write_all(direct, offset, blocks) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(0),
            done => done.map(|()| blocks.len()),
        }
    }

    fn write_cached(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        positioned::write_all(&self.file, offset, bytes)?;
        let len = bytes.len() as u64;
        os::write_back(&self.file, offset, len, false)?;
        if let Some(earlier) = offset.checked_sub(WRITE_BEHIND) {
            os::write_back(&self.file, earlier, len, true)?;
            os::evict(&self.file, earlier, len);
        }
        Ok(())
    }
}

/// A mode counts only while a file is being opened, so the file has its old mode back at once.
fn open_despite_mode(path: &Path) -> io::Result<File> {
    let refusal = match os::open(path, OpenFor::Write) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => error,
        opened => return opened,
    };
    let read_only = fs::metadata(path)?.permissions();
    let mut writable = read_only.clone();
    #[cfg(unix)]
    writable.set_mode(writable.mode() | 0o200);
    #[cfg(not(unix))]
    #[allow(clippy::permissions_set_readonly_false, reason = "only Unix has modes to widen")]
    writable.set_readonly(false);
    fs::set_permissions(path, writable).map_err(|_| refusal)?;
    let opened = os::open(path, OpenFor::Write);
    fs::set_permissions(path, read_only)?;
    opened
}

impl Sink for FileSink {
    fn reserve(&self, len: u64) -> io::Result<()> {
        if self.traits.preallocates && len > 0 { os::allocate(&self.file, len) } else { Ok(()) }
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let written = self.write_direct(offset, bytes)?;
        if written < bytes.len() {
            self.write_cached(offset + written as u64, &bytes[written..])?;
        }
        Ok(())
    }

    fn write_to_cache(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        positioned::write_all(&self.file, offset, bytes)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        if self.traits.has_holes && len > self.file.metadata()?.len() {
            os::prepare_to_grow(&self.file)?;
        }
        self.file.set_len(len)
    }

    fn insert_range(&self, offset: u64, len: u64) -> io::Result<()> {
        os::insert_range(&self.file, offset, len)
    }

    fn collapse_range(&self, offset: u64, len: u64) -> io::Result<()> {
        os::collapse_range(&self.file, offset, len)
    }

    fn clone_range(&self, offset: u64, source: &Path, range: Range<u64>) -> io::Result<()> {
        os::clone_range(&self.file, offset, &os::open(source, OpenFor::Read)?, range)
    }

    fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        self.file.set_modified(time)
    }

    fn set_permissions(&self, permissions: Permissions) -> io::Result<()> {
        os::set_permissions(&self.file, permissions)
    }

    fn set_attributes(&self, attributes: &Attributes) -> io::Result<bool> {
        os::set_attributes(&self.file, attributes)
    }

    fn remove_access_list(&self) -> io::Result<()> {
        os::remove_access_list(&self.file)
    }

    fn sync(&self) -> io::Result<()> {
        os::sync(&self.file)
    }

    fn read_back<'a>(&self, offset: u64, len: usize, into: &'a mut Buffer) -> io::Result<&'a [u8]> {
        // Even a direct read may quietly use the cache: compressed btrfs, ext4 with data=journal.
        os::evict(&self.file, offset, len as u64);
        let filled = match &self.direct {
            Some(direct) => positioned::read_direct(direct, offset, len, into)?,
            None => false,
        };
        let bytes = into.first(len)?;
        if !filled {
            positioned::read_exact(&self.file, offset, bytes)?;
            os::evict(&self.file, offset, len as u64);
        }
        Ok(bytes)
    }
}
