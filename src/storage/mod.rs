//! Every system call and request of the library, behind a few traits, so that tests can make any one fail.

#![allow(unsafe_code, reason = "the library's only unsafe code is in this module")]

mod buffer;
mod capabilities;
pub(crate) mod identity;
mod joined;
mod local;
mod metadata;
mod paths;
mod permissions;
pub(crate) mod remote;
#[cfg(test)]
pub(crate) mod simulated;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::Finding;
use crate::error::{IoContext, Result};
pub(crate) use buffer::{Buffer, Window};
pub(crate) use capabilities::{
    Capabilities, OLLAMA_SCHEME, env_path, env_var, has_scheme, holds_addresses, is_address,
};
pub(crate) use joined::Joined;
pub(crate) use local::{LocalFileSystem, name_from_bytes};
pub(crate) use metadata::{
    Backing, FalseSync, FileKind, STOP_THAT_PROGRAM, SizeLimit, Stat, Traits, Usage, Volume,
    WriteWatch,
};
pub(crate) use paths::{folder_of, if_exists, with_forward_slashes, with_suffix};
pub(crate) use permissions::{Attributes, Permissions};

/// The name by which a user means standard input, where a text is read.
pub(crate) const STANDARD_INPUT: &str = "-";

/// How bytes move between the disk and the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoMode {
    /// The fastest way that is safe on each file's file system.
    #[default]
    Auto,
    /// Inputs are mapped a window at a time; writes go through the page cache.
    Mmap,
    /// Reads and writes bypass the page cache, where the file system allows.
    Direct,
    /// Plain positioned reads and writes.
    Buffered,
}

impl IoMode {
    /// A file that is being cut short is never mapped.
    pub(crate) fn for_moving(self, traits: &Traits) -> Self {
        match self {
            Self::Auto if traits.reads_past_cache => Self::Direct,
            Self::Auto | Self::Mmap => Self::Buffered,
            chosen => chosen,
        }
    }
}

pub(crate) type OnPart<'f> = &'f mut dyn FnMut(&[u8]);

/// Bytes that can be read at any offset, from any thread.
pub(crate) trait Source: Send + Sync {
    fn len(&self) -> u64;

    /// Fills `into`, or fails with `UnexpectedEof`.
    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;

    /// Like `read_at`, and shows `on_part` the bytes as they arrive, in order. So a caller can keep
    /// what a server has sent, even if the line fails or the process is killed before the end.
    fn read_in_parts(&self, offset: u64, into: &mut [u8], on_part: OnPart<'_>) -> io::Result<()> {
        self.read_at(offset, into).map(|()| on_part(into))
    }

    /// Lends `len` bytes, without a copy if the source can. A thread holds one window at a time.
    fn window<'a>(&self, offset: u64, len: usize, spare: &'a mut Buffer) -> io::Result<Window<'a>> {
        let into = spare.first(len)?;
        self.read_at(offset, into)?;
        Ok(Window::from(&*into))
    }

    /// Says that this range will not be read again, so it need not stay cached.
    fn forget(&self, _offset: u64, _len: u64) {}
}

/// A synced file as its device has it. After a sync that failed, the cache may show more.
pub(crate) struct OnDevice<'a> {
    pub sink: &'a dyn Sink,
    pub len: u64,
}

impl Source for OnDevice<'_> {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        into.copy_from_slice(self.sink.read_back(offset, into.len(), &mut Buffer::default())?);
        Ok(())
    }
}

pub(crate) struct InMemory<'a>(pub &'a [u8]);

impl Source for InMemory<'_> {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.0.get(offset as usize..).unwrap_or_default().read_exact(into)
    }
}

/// Reads a source from its start.
pub(crate) struct SourceReader<'a> {
    source: &'a dyn Source,
    at: u64,
}

impl<'a> SourceReader<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self::starting_at(source, 0)
    }

    /// `at` must not be beyond the end of the source.
    pub fn starting_at(source: &'a dyn Source, at: u64) -> Self {
        Self { source, at }
    }
}

impl Read for SourceReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = (into.len() as u64).min(self.source.len() - self.at) as usize;
        self.source.read_at(self.at, &mut into[..len])?;
        self.at += len as u64;
        Ok(len)
    }
}

/// An output file.
pub(crate) trait Sink: Send + Sync {
    /// Claims space for `len` bytes, on file systems where that is real. Elsewhere does nothing.
    fn reserve(&self, len: u64) -> io::Result<()>;

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// The same for many short writes that a sync will follow soon. It leaves all the work to that.
    fn write_to_cache(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_at(offset, bytes)
    }

    /// Cuts the file short, or extends it with zeros.
    fn set_len(&self, len: u64) -> io::Result<()>;

    /// Opens a hole of `len` bytes at `offset`, and moves no data on the disk. Both numbers must be
    /// multiples of the block. A power cut may leave the hole at any later block instead.
    fn insert_range(&self, offset: u64, len: u64) -> io::Result<()>;

    /// The reverse of `insert_range`. A power cut may leave the old length, with a hole of `len`
    /// bytes at any later block.
    fn collapse_range(&self, offset: u64, len: u64) -> io::Result<()>;

    /// Makes the bytes from `offset` on share the disk blocks of `range` in `source`. All offsets
    /// must be multiples of the block.
    fn clone_range(&self, offset: u64, source: &Path, range: Range<u64>) -> io::Result<()>;

    fn set_modified(&self, time: SystemTime) -> io::Result<()>;

    /// Sets as much as this user and this file system can. If the group cannot be set, the
    /// file's own group gets only what everyone would have had.
    fn set_permissions(&self, permissions: Permissions) -> io::Result<()>;

    /// Sets as many as this user and this file system can. Returns `false` if the access list was
    /// not among them.
    fn set_attributes(&self, attributes: &Attributes) -> io::Result<bool>;

    /// Removes the access list that a new file may have got from its folder.
    fn remove_access_list(&self) -> io::Result<()>;

    /// Makes the data and the length durable. After a failure nothing about the file is certain,
    /// and a second call may falsely succeed.
    fn sync(&self) -> io::Result<()>;

    /// Reads synced bytes from the device if the system allows.
    fn read_back<'a>(&self, offset: u64, len: usize, into: &'a mut Buffer) -> io::Result<&'a [u8]>;
}

/// How to open a [`Sink`]. Writing never follows a symbolic link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Open {
    /// The path must not exist.
    Create,
    /// Like `Create`, but only this user may open the new file.
    CreatePrivate,
    /// The file must exist.
    Update,
    /// Like `Update`, but it also opens a read-only file that belongs to this user.
    UpdateReadOnly,
    /// Only to sync and read back.
    ReadOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockKind {
    Shared,
    Exclusive,
    /// Exclusive, on a file that is created if need be.
    Creating,
}

/// Held until dropped, or until the process ends in any way.
pub(crate) type Lock = Box<dyn Send + Sync>;

/// The half of a file system that changes no file.
pub(crate) trait FileSystem: Sync {
    /// Follows symbolic links.
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// Does not follow a final symbolic link.
    fn stat_link(&self, path: &Path) -> io::Result<Stat>;
    fn read_link(&self, path: &Path) -> io::Result<PathBuf>;
    fn canonical(&self, path: &Path) -> io::Result<PathBuf>;
    /// The names in a folder, sorted.
    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>>;
    /// Up to `limit` bytes of a file or pipe.
    fn read_start(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>>;
    /// A local file, a pipe or [`STANDARD_INPUT`], to be read once from its start.
    fn open_stream(&self, path: &Path) -> io::Result<Box<dyn Read + '_>>;
    fn volume(&self, path: &Path) -> io::Result<Volume>;
    /// What the server that has this file says that it hashes to.
    fn published_sha256(&self, _path: &Path) -> Option<[u8; 32]> {
        None
    }
    /// The file in a local store that is read in place of this address.
    fn stored_copy(&self, _path: &Path) -> Option<PathBuf> {
        None
    }
    /// Makes later reads of this address go to its server, and not to a stored copy. Returns `false` if
    /// it has no server.
    fn turn_to_server(&self, _path: &Path) -> bool {
        false
    }
    /// Fails unless this user may write to the file, or add and remove names in the folder.
    fn check_writable(&self, path: &Path) -> io::Result<()>;
    fn usage(&self, path: &Path) -> io::Result<Usage>;
    /// Whether the file is in a read-only layer of an overlay, such as a container's image. Writing
    /// to it or renaming it copies it whole, and deleting it frees nothing. `false` if unknown.
    fn is_in_lower_layer(&self, _path: &Path) -> bool {
        false
    }
    /// Whether the file has a flag that stops even root from changing, renaming or deleting it. `false` if
    /// unknown.
    fn is_immutable(&self, _path: &Path) -> bool {
        false
    }
    /// `None` if this system could not report every write to these files.
    fn watch(&self, _paths: &[PathBuf]) -> Option<Box<dyn WriteWatch>> {
        None
    }
    /// Whether a clone or a snapshot holds some of the file's blocks too. `false` if unknown.
    fn shares_blocks(&self, path: &Path) -> io::Result<bool>;

    /// Whether files in this folder take `insert_range` and `collapse_range` in such blocks, and
    /// report their `stored_ranges`.
    fn can_shift(&self, folder: &Path, block: u64) -> bool;
    /// Whether a new file in this folder can share the blocks of `source`.
    fn can_clone(&self, source: &Path, folder: &Path, block: u64) -> bool;
    /// The parts of the file that are not holes, in order. No two of them touch.
    fn stored_ranges(&self, path: &Path) -> io::Result<Vec<Range<u64>>>;

    fn attributes(&self, path: &Path) -> io::Result<Attributes>;

    fn open(&self, path: &Path, mode: IoMode) -> io::Result<Box<dyn Source + '_>>;
    /// Opens a file only to sync it, and to read it back from its device. Writing to it fails.
    fn open_read_only(&self, path: &Path, mode: IoMode) -> io::Result<Box<dyn Sink>>;
    /// Standard output, unbuffered, and what it is connected to.
    fn stdout(&self) -> io::Result<(Box<dyn Write + Send>, Stat)>;
    /// Fails with `WouldBlock` if another process holds a conflicting lock.
    fn lock(&self, path: &Path, kind: LockKind) -> io::Result<Lock>;

    /// The half that writes, for this path. Only `job` can make the key.
    fn writer(&self, path: &Path, key: WriterKey) -> io::Result<&dyn Writer>;
    /// Makes the folder's names durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Waits, then asks the folder's file system to hand out the space that it has freed.
    fn reclaim_space(&self, folder: &Path, wait: Duration) -> io::Result<()>;

    /// What has this name, if anything. A link is not followed.
    fn entry(&self, path: &Path) -> Result<Option<Stat>> {
        if_exists(self.stat_link(path)).or_cannot("check", path)
    }

    /// What this name leads to, if anything.
    fn target(&self, path: &Path) -> Result<Option<Stat>> {
        if_exists(self.stat(path)).or_cannot("check", path)
    }

    fn exists(&self, path: &Path) -> Result<bool> {
        Ok(self.entry(path)?.is_some())
    }

    /// Up to `limit` bytes of a file that must exist.
    fn start_of(&self, path: &Path, limit: u64) -> Result<Vec<u8>> {
        self.read_start(path, limit).or_cannot("read", path)
    }

    fn volume_at(&self, path: &Path) -> Result<Volume> {
        self.volume(path).or_cannot("measure", path)
    }

    /// Makes the name of a file durable, or its absence.
    fn sync_folder_of(&self, path: &Path) -> Result<()> {
        self.sync_folder(folder_of(path)).or_cannot("sync the folder of", path)
    }

    /// Syncs a file, to read it back. An interrupted run may have left some of it in the cache.
    fn open_synced(&self, path: &Path) -> Result<Box<dyn Sink>> {
        let sink = self.open_read_only(path, IoMode::Buffered).or_cannot("open", path)?;
        sink.sync().or_cannot("sync", path).map(|()| sink)
    }
}

/// Every call that can change a file or its name.
pub(crate) trait Writer {
    fn open_sink(&self, path: &Path, how: Open, mode: IoMode) -> io::Result<Box<dyn Sink>>;
    /// Unless `replace` is set, fails with `AlreadyExists` if `to` exists.
    fn rename(&self, from: &Path, to: &Path, replace: bool) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// Fails unless the folder is empty.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;
}

/// `job` lies above this module, so it names the type of its key through this trait. The compiler
/// allows only one implementation for `dyn Writer`.
pub(crate) trait HasKey {
    type Key;
}

pub(crate) type WriterKey = <dyn Writer as HasKey>::Key;

/// Whether `path` is a name of this file, directly or through links.
pub(crate) fn leads_to(fs: &dyn FileSystem, path: &Path, file: &Stat) -> bool {
    fs.stat(path).is_ok_and(|stat| stat.is_same_file(file))
}

/// A read-back takes this much at a time. It is enough to keep a disk busy, and little memory.
pub(crate) const READ_BACK_LEN: usize = 2 << 20;

/// Writes, syncs, and reads back.
pub(crate) fn write_verified(
    sink: &dyn Sink,
    path: &Path,
    offset: u64,
    bytes: &[u8],
) -> Result<()> {
    sink.write_at(offset, bytes).or_cannot("write", path)?;
    sink.sync().or_cannot("sync", path)?;
    let mut buffer = Buffer::default();
    // A header can be long, so it is not held a second time as a whole.
    for (at, part) in (offset..).step_by(READ_BACK_LEN).zip(bytes.chunks(READ_BACK_LEN)) {
        if sink.read_back(at, part.len(), &mut buffer).or_cannot("read back", path)? != part {
            return Err(Finding::read_back_mismatch(path).into());
        }
    }
    Ok(())
}

/// Whether a synced file starts with these bytes on its device.
pub(crate) fn is_on_device(sink: &dyn Sink, start: &[u8]) -> bool {
    let mut buffer = Buffer::default();
    let mut parts = (0..).step_by(READ_BACK_LEN).zip(start.chunks(READ_BACK_LEN));
    parts.all(|(at, part)| {
        sink.read_back(at, part.len(), &mut buffer).is_ok_and(|read| read == part)
    })
}

/// Adds a range after the others, and joins it to the last one if they touch.
pub(crate) fn push_joined(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    match ranges.last_mut() {
        _ if range.is_empty() => {}
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

/// The offset of the first byte in `range` that is not zero.
pub(crate) fn first_nonzero(source: &dyn Source, range: Range<u64>) -> io::Result<Option<u64>> {
    let mut block = vec![0; range.end.saturating_sub(range.start).min(1 << 16) as usize];
    for at in range.clone().step_by(1 << 16) {
        let block = &mut block[..(range.end - at).min(1 << 16) as usize];
        source.read_at(at, block)?;
        if let Some(index) = block.iter().position(|&byte| byte != 0) {
            return Ok(Some(at + index as u64));
        }
    }
    Ok(None)
}
