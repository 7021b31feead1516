//! A file system in memory that can fail any call, spoil any write, and lose power at any moment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use super::{
    Buffer, FileKind, FileSystem, IoMode, Lock, LockKind, Open, Sink, Source, Stat, Traits, Volume,
};

/// What goes wrong. Calls and writes are counted from 0.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Fault {
    #[default]
    None,
    FailCall(usize, ErrorKind),
    /// This call and all later ones fail: a dead disk, or a power cut.
    FailFrom(usize),
    /// One byte of this write is stored wrongly, at this fraction of 255 along it.
    SpoilWrite(usize, u8),
    /// Another program acts just before this call.
    Meddle(usize, fn(&mut Disk)),
}

/// Which changes that were never synced are on the disk after a power cut.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Survivors {
    pub data: bool,
    /// How many, in the order of the alphabet and not of time.
    pub new_names: usize,
    pub removals: bool,
}

#[derive(Clone, Default)]
struct Inode {
    is_folder: bool,
    data: Vec<u8>,
    synced: Vec<u8>,
    /// Stands in for the modification time.
    version: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Disk {
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    pub fault: Fault,
    pub capacity: Option<u64>,
    pub longest_file: Option<(u64, &'static str)>,
    /// The name of every call so far.
    pub calls: Vec<&'static str>,
    writes: usize,
}

impl Disk {
    /// Adds or replaces a file and the folders above it, durably.
    pub fn put(&mut self, path: impl AsRef<Path>, data: &[u8]) {
        for (depth, path) in path.as_ref().ancestors().enumerate() {
            if depth == 0 || !self.names.contains_key(path) {
                let data = if depth == 0 { data.to_vec() } else { Vec::new() };
                let inode = Inode { is_folder: depth > 0, synced: data.clone(), data, version: 0 };
                let inode = self.add(path, inode);
                self.synced_names.insert(path.to_owned(), inode);
            }
        }
    }

    /// Changes a file where it is, if it exists.
    pub fn edit(&mut self, path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
        if let Ok(inode) = self.find(path.as_ref()) {
            change(&mut self.inodes[inode].data);
            self.inodes[inode].version += 1;
        }
    }

    /// As after a plain `cp`: the file is there, but neither its name nor its data is on the disk.
    pub fn put_unsynced(&mut self, path: impl AsRef<Path>, data: &[u8]) {
        self.add(path.as_ref(), Inode { data: data.to_vec(), ..Inode::default() });
    }

    pub fn get(&self, path: impl AsRef<Path>) -> Option<&[u8]> {
        Some(&self.inodes[self.find(path.as_ref()).ok()?].data)
    }

    pub fn files(&self) -> Vec<&Path> {
        let files = self.names.iter().filter(|(_, inode)| !self.inodes[**inode].is_folder);
        files.map(|(path, _)| &**path).collect()
    }

    pub fn after_power_cut(&self, survivors: Survivors) -> Self {
        let mut names = self.synced_names.clone();
        names.retain(|path, _| !survivors.removals || self.names.contains_key(path));
        let unsynced =
            self.names.iter().filter(|(path, inode)| self.synced_names.get(*path) != Some(inode));
        names
            .extend(unsynced.take(survivors.new_names).map(|(path, inode)| (path.clone(), *inode)));
        let mut inodes = self.inodes.clone();
        for inode in &mut inodes {
            let kept = if survivors.data { inode.data.clone() } else { inode.synced.clone() };
            (inode.data, inode.synced) = (kept.clone(), kept);
        }
        Self { inodes, synced_names: names.clone(), names, ..Self::default() }
    }

    fn add(&mut self, path: &Path, inode: Inode) -> usize {
        self.inodes.push(inode);
        self.names.insert(path.to_owned(), self.inodes.len() - 1);
        self.inodes.len() - 1
    }

    fn create(&mut self, path: &Path, is_folder: bool) -> io::Result<usize> {
        self.find(path.parent().ok_or(ErrorKind::NotFound)?)?;
        match self.find(path) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => Ok(self.add(path, Inode { is_folder, ..Inode::default() })),
        }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        let reachable = path.ancestors().all(|above| self.names.contains_key(above));
        reachable.then(|| self.names[path]).ok_or(ErrorKind::NotFound.into())
    }

    fn available(&self) -> u64 {
        let used: usize = self.names.values().map(|&inode| self.inodes[inode].data.len()).sum();
        self.capacity.unwrap_or(1 << 40).saturating_sub(used as u64)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let number = self.find(path)?;
        let inode = &self.inodes[number];
        Ok(Stat {
            kind: if inode.is_folder { FileKind::Folder } else { FileKind::File },
            len: inode.data.len() as u64,
            allocated: inode.data.len() as u64,
            device: 1,
            inode: number as u64,
            links: 1,
            modified: SystemTime::UNIX_EPOCH + Duration::from_secs(inode.version),
            changed: inode.version.into(),
        })
    }
}

/// Paths must be absolute. There are no links, and one process, so locks always succeed.
#[derive(Clone)]
pub(crate) struct SimulatedFileSystem(Arc<Mutex<Disk>>);

impl SimulatedFileSystem {
    pub fn new(disk: Disk) -> Self {
        Self(Arc::new(Mutex::new(disk)))
    }

    pub fn disk(&self) -> Disk {
        self.0.lock().unwrap().clone()
    }

    fn call(&self, name: &'static str) -> io::Result<MutexGuard<'_, Disk>> {
        let mut disk = self.0.lock().unwrap();
        let number = disk.calls.len();
        disk.calls.push(name);
        match disk.fault {
            Fault::FailCall(at, kind) if at == number => return Err(kind.into()),
            Fault::FailFrom(at) if at <= number => {
                return Err(io::Error::other("the disk is gone"));
            }
            Fault::Meddle(at, act) if at == number => act(&mut disk),
            _ => {}
        }
        Ok(disk)
    }

    fn handle(&self, disk: &Disk, inode: usize) -> Box<Handle> {
        Box::new(Handle { fs: self.clone(), inode, len: disk.inodes[inode].data.len() as u64 })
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
        disk.find(folder)?;
        let inside = disk.names.keys().filter(|path| path.parent() == Some(folder));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_owned())).collect())
    }

    fn read_start(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let disk = self.call("read_start")?;
        Ok(disk.inodes[disk.find(path)?].data.iter().take(limit as usize).copied().collect())
    }

    fn volume(&self, _path: &Path) -> io::Result<Volume> {
        let disk = self.call("volume")?;
        let traits = Traits {
            name: "simulated",
            maps_well: false,
            preallocates: false,
            reads_past_cache: true,
            stable_inodes: true,
            frees_late: false,
        };
        let (available, longest_file) = (Some(disk.available()), disk.longest_file);
        Ok(Volume { mount_point: "/".into(), device: 1, traits, available, longest_file })
    }

    fn check_writable(&self, folder: &Path) -> io::Result<()> {
        self.call("check_writable")?.find(folder).map(drop)
    }

    fn open(&self, path: &Path, _mode: IoMode) -> io::Result<Box<dyn Source>> {
        let disk = self.call("open")?;
        Ok(self.handle(&disk, disk.find(path)?))
    }

    fn open_sink(&self, path: &Path, how: Open, _mode: IoMode) -> io::Result<Box<dyn Sink>> {
        let mut disk = self.call("open_sink")?;
        let inode = if how == Open::Create { disk.create(path, false) } else { disk.find(path) }?;
        Ok(self.handle(&disk, inode))
    }

    fn stdout(&self) -> io::Result<(Box<dyn Write + Send>, Stat)> {
        Err(ErrorKind::Unsupported.into())
    }

    fn lock(&self, path: &Path, kind: LockKind) -> io::Result<Lock> {
        let mut disk = self.call("lock")?;
        match disk.find(path) {
            Err(_) if kind == LockKind::Creating => disk.create(path, false),
            found => found,
        }?;
        Ok(Box::new(()))
    }

    fn rename(&self, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
        let mut disk = self.call("rename")?;
        let inode = disk.find(from)?;
        if !replace && disk.find(to).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        disk.names.remove(from);
        disk.names.insert(to.to_owned(), inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call("remove")?.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.call("create_folder")?.create(path, true).map(drop)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let disk = &mut *self.call("sync_folder")?;
        let is_inside = |path: &Path| path.parent() == Some(folder);
        disk.synced_names.retain(|path, _| !is_inside(path));
        let inside = disk.names.iter().filter(|(path, _)| is_inside(path));
        disk.synced_names.extend(inside.map(|(path, inode)| (path.clone(), *inode)));
        Ok(())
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
        copy_out(&self.fs.call("read")?.inodes[self.inode].data, offset, into)
    }
}

impl Sink for Handle {
    fn reserve(&self, _len: u64) -> io::Result<()> {
        self.fs.call("reserve").map(drop)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let disk = &mut *self.fs.call("write")?;
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        if end.saturating_sub(disk.inodes[self.inode].data.len()) as u64 > disk.available() {
            return Err(ErrorKind::StorageFull.into());
        }
        let inode = &mut disk.inodes[self.inode];
        inode.data.resize(end.max(inode.data.len()), 0);
        inode.data[start..end].copy_from_slice(bytes);
        inode.version += 1;
        if let Fault::SpoilWrite(at, along) = disk.fault
            && at == disk.writes
        {
            inode.data[start + (bytes.len() - 1) * usize::from(along) / 255] ^= 0x10;
        }
        disk.writes += 1;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let inode = &mut self.fs.call("sync")?.inodes[self.inode];
        inode.synced = inode.data.clone();
        Ok(())
    }

    /// Sees only what was synced, as a read past the cache would.
    fn read_back<'a>(&self, offset: u64, len: usize, into: &'a mut Buffer) -> io::Result<&'a [u8]> {
        let bytes = into.first(len)?;
        copy_out(&self.fs.call("read_back")?.inodes[self.inode].synced, offset, bytes)?;
        Ok(bytes)
    }
}
