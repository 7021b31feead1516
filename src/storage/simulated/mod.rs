//! A file system in memory that can fail any call, spoil any write, and lose power at any moment.

mod disk;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use disk::BLOCK;

use super::{
    Attributes, Backing, Buffer, FileSystem, IoMode, Lock, LockKind, Open, Permissions, Sink,
    Source, Stat, Traits, Usage, Volume, Writer, WriterKey,
};

pub(crate) use disk::{Disk, Kept, Survivors};

/// What goes wrong. Calls and writes are counted from 0, and a read by its call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Fault {
    #[default]
    None,
    FailCall(usize, ErrorKind),
    /// One byte of this write is stored wrongly, at this fraction of 255 along it.
    SpoilWrite(usize, u8),
    /// One bit of this read is returned wrongly.
    SpoilRead(usize),
    /// Another program acts just before this call.
    Meddle(usize, fn(&mut Disk)),
}

/// The calls that change what a kill or a power cut can leave.
const CHANGING: [&str; 13] = [
    "insert_range",
    "collapse_range",
    "clone_range",
    "open_sink",
    "lock",
    "write",
    "set_len",
    "sync",
    "rename",
    "remove",
    "create_folder",
    "remove_folder",
    "sync_folder",
];

/// Every file is under this folder too, as on a second mount of a share. There it has another device
/// and inode number, its times never change, and locks have no effect.
pub(crate) const SECOND_PATH: &str = "/share";

fn first_path(path: &Path) -> PathBuf {
    path.strip_prefix(SECOND_PATH).map_or(path.into(), |inside| Path::new("/").join(inside))
}

/// Called before each call, with the number of calls that this process has made.
pub(crate) type BeforeCall = Arc<dyn Fn(usize) + Send + Sync>;

/// The disk as one process sees it. Paths must be absolute, and there are no links.
#[derive(Clone)]
pub(crate) struct SimulatedFileSystem {
    disk: Arc<Mutex<Disk>>,
    history: Option<Arc<Mutex<Vec<Disk>>>>,
    /// The inodes that are locked, each with whether that is exclusive.
    locks: Arc<Mutex<Vec<(usize, bool)>>>,
    before_call: Option<(BeforeCall, Arc<AtomicUsize>)>,
}

struct HeldLock(Arc<Mutex<Vec<(usize, bool)>>>, (usize, bool));

impl Drop for HeldLock {
    fn drop(&mut self) {
        let mut locks = self.0.lock().unwrap();
        let index = locks.iter().position(|lock| *lock == self.1).unwrap();
        locks.remove(index);
    }
}

impl SimulatedFileSystem {
    pub fn new(disk: Disk) -> Self {
        Self {
            disk: Arc::new(Mutex::new(disk)),
            history: None,
            locks: Arc::default(),
            before_call: None,
        }
    }

    /// The same disk, for another process, which `before_call` can hold up.
    pub fn for_process(&self, before_call: BeforeCall) -> Self {
        Self { before_call: Some((before_call, Arc::default())), ..self.clone() }
    }

    /// Keeps a copy of the disk after each call that may have changed it.
    pub fn with_history(disk: Disk) -> Self {
        Self { history: Some(Arc::default()), ..Self::new(disk) }
    }

    pub fn disk(&self) -> Disk {
        self.disk.lock().unwrap().clone()
    }

    /// Every state that the disk has been in.
    pub fn history(&self) -> Vec<Disk> {
        let earlier = std::mem::take(&mut *self.history.as_ref().unwrap().lock().unwrap());
        earlier.into_iter().chain([self.disk()]).collect()
    }

    fn call(&self, name: &'static str) -> io::Result<MutexGuard<'_, Disk>> {
        if let Some((before_call, count)) = &self.before_call {
            before_call(count.fetch_add(1, Ordering::SeqCst));
        }
        let mut disk = self.disk.lock().unwrap();
        if let Some(history) = &self.history
            && disk.calls.last().is_some_and(|last| CHANGING.contains(last))
        {
            history.lock().unwrap().push(disk.after_kill());
        }
        let number = disk.calls.len();
        disk.calls.push(name);
        match disk.fault {
            Fault::FailCall(at, kind) if at == number => return Err(kind.into()),
            Fault::Meddle(at, act) if at == number => act(&mut disk),
            _ => {}
        }
        Ok(disk)
    }

    fn handle(&self, disk: &Disk, inode: usize) -> Box<Handle> {
        Box::new(Handle { fs: self.clone(), inode, len: disk.inodes[inode].data.len() as u64 })
    }
}

impl Writer for SimulatedFileSystem {
    fn open_sink(&self, path: &Path, how: Open, _mode: IoMode) -> io::Result<Box<dyn Sink>> {
        let mut disk = self.call("open_sink")?;
        let inode = if matches!(how, Open::Create | Open::CreatePrivate) {
            disk.create(path, false)
        } else {
            disk.find(path)
        }?;
        Ok(self.handle(&disk, inode))
    }

    fn rename(&self, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
        let mut disk = self.call("rename")?;
        let inode = disk.find(from)?;
        if !replace && disk.find(to).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        disk.name(vec![(from.into(), None), (to.into(), Some(inode))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.call("remove")?;
        disk.find(path).map(|_| disk.name(vec![(path.into(), None)]))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.call("create_folder")?.create(path, true).map(drop)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.call("remove_folder")?;
        if !disk.inodes[disk.find(path)?].is_folder {
            return Err(ErrorKind::NotADirectory.into());
        }
        if disk.names.keys().any(|name| name.parent() == Some(&first_path(path))) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        disk.find(path).map(|_| disk.name(vec![(path.into(), None)]))
    }
}

impl FileSystem for SimulatedFileSystem {
    fn stat(&self, path: &Path) -> io::Result<Stat> {
        self.call("stat")?.stat(path)
    }

    fn stat_link(&self, path: &Path) -> io::Result<Stat> {
        self.call("stat_link")?.stat(path)
    }

    fn read_link(&self, _path: &Path) -> io::Result<PathBuf> {
        self.call("read_link").and(Err(ErrorKind::InvalidInput.into()))
    }

    fn canonical(&self, path: &Path) -> io::Result<PathBuf> {
        self.call("canonical")?.find(path).map(|_| path.to_owned())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let disk = self.call("list")?;
        let folder = &*first_path(folder);
        disk.find(folder)?;
        let inside = disk.names.keys().filter(|path| path.parent() == Some(folder));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_owned())).collect())
    }

    fn read_start(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let disk = self.call("read_start")?;
        Ok(disk.inodes[disk.find(path)?].data.iter().take(limit as usize).copied().collect())
    }

    fn open_stream(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(io::Cursor::new(self.read_start(path, u64::MAX)?)))
    }

    fn volume(&self, path: &Path) -> io::Result<Volume> {
        let disk = self.call("volume")?;
        let traits = Traits {
            name: "simulated",
            maps_well: false,
            preallocates: false,
            reads_past_cache: true,
            stable_inodes: !path.starts_with(SECOND_PATH),
            frees_late: false,
            has_holes: !disk.lacks_holes,
            held_past_end: disk.held_past_end,
            ..Traits::UNKNOWN
        };
        let (available, longest_file) = (Some(disk.available()), disk.longest_file);
        Ok(Volume {
            mount_point: "/".into(),
            device: 1 + u64::from(path.starts_with(SECOND_PATH)),
            traits,
            available,
            block: BLOCK as u64,
            longest_file,
            backing: Backing::Disk,
        })
    }

    fn check_writable(&self, path: &Path) -> io::Result<()> {
        self.call("check_writable")?.find(path).map(drop)
    }

    fn usage(&self, path: &Path) -> io::Result<Usage> {
        self.call("usage")?.find(path).map(|_| Usage::Unused)
    }

    fn shares_blocks(&self, path: &Path) -> io::Result<bool> {
        self.call("shares_blocks")?.find(path).map(|_| false)
    }

    fn can_shift(&self, _folder: &Path, _block: u64) -> bool {
        self.disk.lock().unwrap().shifts
    }

    fn can_clone(&self, _source: &Path, _folder: &Path, _block: u64) -> bool {
        self.disk.lock().unwrap().clones
    }

    fn stored_ranges(&self, path: &Path) -> io::Result<Vec<Range<u64>>> {
        let disk = self.call("stored_ranges")?;
        Ok(disk.inodes[disk.find(path)?].stored_ranges())
    }

    fn attributes(&self, _path: &Path) -> io::Result<Attributes> {
        Ok(Attributes::default())
    }

    fn open(&self, path: &Path, _mode: IoMode) -> io::Result<Box<dyn Source + '_>> {
        let disk = self.call("open")?;
        Ok(self.handle(&disk, disk.find(path)?))
    }

    fn open_read_only(&self, path: &Path, mode: IoMode) -> io::Result<Box<dyn Sink>> {
        self.open_sink(path, Open::ReadOnly, mode)
    }

    fn writer(&self, _: &Path, _: WriterKey) -> io::Result<&dyn Writer> {
        Ok(self)
    }

    fn stdout(&self) -> io::Result<(Box<dyn Write + Send>, Stat)> {
        Err(ErrorKind::Unsupported.into())
    }

    fn lock(&self, path: &Path, kind: LockKind) -> io::Result<Lock> {
        let mut disk = self.call("lock")?;
        let inode = match disk.find(path) {
            Err(_) if kind == LockKind::Creating => disk.create(path, false),
            found => found,
        }?;
        if path.starts_with(SECOND_PATH) {
            return Ok(Box::new(()));
        }
        let (mut locks, is_exclusive) = (self.locks.lock().unwrap(), kind != LockKind::Shared);
        if locks.iter().any(|&(held, exclusively)| held == inode && (exclusively || is_exclusive)) {
            return Err(ErrorKind::WouldBlock.into());
        }
        locks.push((inode, is_exclusive));
        Ok(Box::new(HeldLock(self.locks.clone(), (inode, is_exclusive))))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let mut disk = self.call("sync_folder")?;
        disk.find(folder)
            .map(|_| disk.sync_names(|name| name.parent() == Some(&first_path(folder))))
    }

    fn reclaim_space(&self, _folder: &Path, _wait: Duration) -> io::Result<()> {
        self.call("reclaim_space").map(drop)
    }
}

struct Handle {
    fs: SimulatedFileSystem,
    inode: usize,
    len: u64,
}

fn copy_out(data: &[u8], offset: u64, into: &mut [u8]) -> io::Result<()> {
    let range = offset as usize..offset as usize + into.len();
    into.copy_from_slice(data.get(range).ok_or(ErrorKind::UnexpectedEof)?);
    Ok(())
}

impl Source for Handle {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let disk = self.fs.call("read")?;
        copy_out(&disk.inodes[self.inode].data, offset, into)?;
        if matches!(disk.fault, Fault::SpoilRead(at) if at + 1 == disk.calls.len()) {
            into.last_mut().into_iter().for_each(|byte| *byte ^= 1);
        }
        Ok(())
    }
}

impl Sink for Handle {
    fn reserve(&self, _len: u64) -> io::Result<()> {
        self.fs.call("reserve").map(drop)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let disk = &mut *self.fs.call("write")?;
        let (start, has_holes, mut bytes) = (offset as usize, !disk.lacks_holes, bytes.to_vec());
        if disk.inodes[self.inode].growth(start, start + bytes.len(), has_holes) > disk.available()
        {
            return Err(ErrorKind::StorageFull.into());
        }
        if let Fault::SpoilWrite(at, along) = disk.fault
            && at == disk.writes
        {
            let spoiled = (bytes.len() - 1) * usize::from(along) / 255;
            bytes[spoiled] ^= 0x10;
        }
        disk.writes += 1;
        disk.inodes[self.inode].write(start, &bytes, has_holes);
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let disk = &mut *self.fs.call("set_len")?;
        let (len, has_holes) = (len as usize, !disk.lacks_holes);
        if disk.inodes[self.inode].growth(len, len, has_holes) > disk.available() {
            return Err(ErrorKind::StorageFull.into());
        }
        disk.inodes[self.inode].set_len(len, has_holes);
        Ok(())
    }

    fn insert_range(&self, offset: u64, len: u64) -> io::Result<()> {
        self.fs.call("insert_range")?.inodes[self.inode].shift(offset as usize, len as isize)
    }

    fn collapse_range(&self, offset: u64, len: u64) -> io::Result<()> {
        self.fs.call("collapse_range")?.inodes[self.inode].shift(offset as usize, -(len as isize))
    }

    /// A clone is only a write here, and takes space as one.
    fn clone_range(&self, offset: u64, source: &Path, range: Range<u64>) -> io::Result<()> {
        let disk = &mut *self.fs.call("clone_range")?;
        if [offset, range.start, range.end].iter().any(|at| at % BLOCK as u64 != 0) {
            return Err(ErrorKind::InvalidInput.into());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        copy_out(&disk.inodes[disk.find(source)?].data, range.start, &mut bytes)?;
        disk.inodes[self.inode].write(offset as usize, &bytes, true);
        Ok(())
    }

    fn set_modified(&self, _time: SystemTime) -> io::Result<()> {
        self.fs.call("set_modified").map(drop)
    }

    fn set_attributes(&self, _attributes: &Attributes) -> io::Result<bool> {
        Ok(true)
    }

    fn remove_access_list(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_permissions(&self, _permissions: Permissions) -> io::Result<()> {
        self.fs.call("set_permissions").map(drop)
    }

    fn sync(&self) -> io::Result<()> {
        let outcome = self.fs.call("sync").map(|mut disk| disk.inodes[self.inode].sync());
        outcome
            .inspect_err(|_| self.fs.disk.lock().unwrap().inodes[self.inode].drop_unsynced_writes())
    }

    /// Sees only what was synced, as a read past the cache would.
    fn read_back<'a>(&self, offset: u64, len: usize, into: &'a mut Buffer) -> io::Result<&'a [u8]> {
        let bytes = into.first(len)?;
        copy_out(&self.fs.call("read_back")?.inodes[self.inode].synced, offset, bytes)?;
        Ok(bytes)
    }
}
