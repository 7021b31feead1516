//! What the simulated disk holds, and what of it a power cut leaves.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Fault, SECOND_PATH, first_path};
use crate::storage::{FileKind, SizeLimit, Stat, push_joined};

/// A torn write is kept, lost or spoiled in runs of this many bytes.
const SECTOR: usize = 32;
pub(super) const BLOCK: usize = 16;

/// Which of one kind of unsynced change are on the disk after a power cut.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kept {
    All,
    None,
    /// Each by a throw of dice with this seed. Parts of a write may also turn to garbage.
    Some(u64),
}

impl Kept {
    /// 0 keeps the change, and 1 loses it.
    fn throw(&mut self, sides: u64) -> u64 {
        match self {
            Self::All => 0,
            Self::None => 1,
            Self::Some(state) => {
                *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_041);
                (*state >> 33) % sides
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Survivors {
    pub writes: Kept,
    pub lengths: Kept,
    pub names: Kept,
}

#[derive(Clone)]
enum DiskChange {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

#[derive(Clone, Default)]
pub(super) struct Inode {
    pub is_folder: bool,
    pub data: Vec<u8>,
    /// For each byte, whether it takes space.
    is_stored: Vec<bool>,
    stored: u64,
    pub synced: Vec<u8>,
    unsynced: Vec<DiskChange>,
    /// The file before a shift that is not synced yet, where that shift was, and how far it went.
    unsynced_shift: Option<(Box<Inode>, usize, isize)>,
    /// Stands in for the time of the last change.
    version: u64,
}

impl Inode {
    fn holding(data: &[u8]) -> Self {
        let mut inode = Self::default();
        inode.write(0, data, false);
        inode
    }

    /// The space that a write up to `end` would add.
    pub fn growth(&self, start: usize, end: usize, has_holes: bool) -> u64 {
        let start = if has_holes { start } else { start.min(self.data.len()) };
        (start..end).filter(|&at| self.is_stored.get(at) != Some(&true)).count() as u64
    }

    pub fn write(&mut self, start: usize, bytes: &[u8], has_holes: bool) {
        let end = start + bytes.len();
        self.resize(end.max(self.data.len()), has_holes);
        self.stored += self.growth(start, end, has_holes);
        self.is_stored[start..end].fill(true);
        self.data[start..end].copy_from_slice(bytes);
        self.unsynced.push(DiskChange::Write(start, bytes.into()));
    }

    pub fn set_len(&mut self, len: usize, has_holes: bool) {
        self.resize(len, has_holes);
        self.unsynced.push(DiskChange::SetLen(len));
    }

    fn resize(&mut self, len: usize, has_holes: bool) {
        self.stored -= self.is_stored.iter().skip(len).filter(|&&stored| stored).count() as u64;
        self.stored += if has_holes { 0 } else { len.saturating_sub(self.data.len()) as u64 };
        self.data.resize(len, 0);
        self.is_stored.resize(len, !has_holes);
        self.version += 1;
    }

    pub fn sync(&mut self) {
        self.synced = self.durable(&mut Kept::All, &mut Kept::All);
        self.unsynced.clear();
        self.unsynced_shift = None;
    }

    pub fn stored_ranges(&self) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for (start, block) in (0..).step_by(BLOCK).zip(self.is_stored.chunks(BLOCK)) {
            if block.contains(&true) {
                push_joined(&mut ranges, start..start + BLOCK as u64);
            }
        }
        ranges
    }

    /// Inserts a range, or collapses one if `by` is negative. Linux writes the cache out first.
    pub fn shift(&mut self, offset: usize, by: isize) -> io::Result<()> {
        let end = offset + by.min(0).unsigned_abs();
        if !offset.is_multiple_of(BLOCK) || by % BLOCK as isize != 0 || end >= self.data.len() {
            return Err(ErrorKind::InvalidInput.into());
        }
        self.sync();
        self.unsynced_shift = Some((Box::new(self.clone()), offset, by));
        self.splice(offset, by);
        Ok(())
    }

    fn splice(&mut self, offset: usize, by: isize) {
        let (removed, added) = (offset..offset + by.min(0).unsigned_abs(), by.max(0) as usize);
        self.data.splice(removed.clone(), vec![0; added]);
        self.is_stored.splice(removed, vec![false; added]);
        self.stored = self.is_stored.iter().filter(|&&stored| stored).count() as u64;
        self.synced = self.data.clone();
        self.version += 1;
    }

    /// A power cut leaves a shift done, lost, or half done: at the longer length, with a gap at any
    /// later block.
    fn settle_shift(&mut self, fate: &mut Kept) {
        let Some((mut settled, offset, by)) = self.unsynced_shift.take() else { return };
        match fate.throw(4) {
            0 => return,
            1 => {}
            _ => {
                if by < 0 {
                    settled.splice(offset, by);
                }
                let blocks = (settled.data.len() - offset).div_ceil(BLOCK);
                let gap = offset + BLOCK * fate.throw(blocks as u64 + 1) as usize;
                settled.splice(gap.min(settled.data.len()), by.abs());
            }
        }
        *self = Self { unsynced: std::mem::take(&mut self.unsynced), ..*settled };
    }

    /// As Linux does when a sync fails: the data stays in the cache, and is never written.
    pub fn drop_unsynced_writes(&mut self) {
        self.unsynced.retain(|change| matches!(change, DiskChange::SetLen(_)));
    }

    fn durable(&self, writes: &mut Kept, lengths: &mut Kept) -> Vec<u8> {
        let mut data = self.synced.clone();
        if self.unsynced.is_empty() && data.len() == self.data.len() {
            return data;
        }
        let keeps_length = lengths.throw(2) == 0;
        for change in &self.unsynced {
            match change {
                DiskChange::SetLen(len) if keeps_length => data.resize(*len, 0),
                DiskChange::SetLen(_) => {}
                DiskChange::Write(start, bytes) => {
                    data.resize(data.len().max(start + bytes.len()), 0);
                    for (old, new) in data[*start..].chunks_mut(SECTOR).zip(bytes.chunks(SECTOR)) {
                        match writes.throw(3) {
                            0 => old[..new.len()].copy_from_slice(new),
                            1 => {}
                            _ => old[..new.len()].fill(0xA5),
                        }
                    }
                }
            }
        }
        data.resize(if keeps_length { self.data.len() } else { self.synced.len() }, 0);
        data
    }
}

/// Names that change together, as those of a rename do. `None` removes one.
type Naming = Vec<(PathBuf, Option<usize>)>;

#[derive(Clone, Default)]
pub(crate) struct Disk {
    pub(super) inodes: Vec<Inode>,
    pub(super) names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    unsynced_names: Vec<Naming>,
    pub fault: Fault,
    pub capacity: Option<u64>,
    pub lacks_holes: bool,
    pub shifts: bool,
    pub clones: bool,
    pub held_past_end: u64,
    pub longest_file: Option<(u64, SizeLimit)>,
    /// The name of every call so far.
    pub calls: Vec<&'static str>,
    pub(super) writes: usize,
}

impl Disk {
    /// Adds or replaces a file and the folders above it, durably.
    pub fn put(&mut self, path: impl AsRef<Path>, data: &[u8]) {
        let path = path.as_ref();
        for folder in path.ancestors().skip(1) {
            if !self.names.contains_key(folder) {
                self.add(folder, Inode { is_folder: true, ..Inode::default() });
                self.sync_names(|name| name == folder);
            }
        }
        // A new file is never mistaken for the one that it replaces.
        let version = self.inodes.len() as u64 * 1000;
        let inode = self.add(path, Inode { version, ..Inode::holding(data) });
        self.inodes[inode].sync();
        self.sync_names(|name| name == path);
    }

    /// Makes holes of the file's blocks that hold only zeros.
    pub fn make_sparse(&mut self, path: impl AsRef<Path>) {
        let number = self.find(path.as_ref()).unwrap();
        let inode = &mut self.inodes[number];
        for (block, is_stored) in inode.data.chunks(BLOCK).zip(inode.is_stored.chunks_mut(BLOCK)) {
            is_stored.fill(block.iter().any(|&byte| byte != 0));
        }
        inode.splice(0, 0);
    }

    /// As after a plain `cp`: the file is there, but neither its name nor its data is on the disk.
    pub fn put_unsynced(&mut self, path: impl AsRef<Path>, data: &[u8]) {
        self.add(path.as_ref(), Inode::holding(data));
    }

    /// Changes a file where it is, durably, if it exists.
    pub fn edit(&mut self, path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
        if let Ok(number) = self.find(path.as_ref()) {
            let inode = &mut self.inodes[number];
            change(&mut inode.data);
            *inode = Inode { version: inode.version + 1, ..Inode::holding(&inode.data) };
            inode.sync();
        }
    }

    /// Changes a file as `edit` does, and leaves its times as they were.
    pub fn edit_unnoticed(&mut self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        if let Ok(number) = self.find(path) {
            let version = self.inodes[number].version;
            self.edit(path, change);
            self.inodes[number].version = version;
        }
    }

    pub fn get(&self, path: impl AsRef<Path>) -> Option<&[u8]> {
        Some(&self.inodes[self.find(path.as_ref()).ok()?].data)
    }

    pub fn files(&self) -> Vec<&Path> {
        let is_file = |path: &&Path| self.find(path).is_ok_and(|at| !self.inodes[at].is_folder);
        self.names.keys().map(PathBuf::as_path).filter(is_file).collect()
    }

    /// Equal for disks that hold the same files.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.files().into_iter().for_each(|path| (path, self.get(path)).hash(&mut hasher));
        hasher.finish()
    }

    pub fn used(&self) -> u64 {
        self.names.values().map(|&inode| self.inodes[inode].stored).sum()
    }

    /// As the next process finds it, with the cache intact.
    pub fn after_kill(&self) -> Self {
        Self { fault: Fault::None, calls: Vec::new(), writes: 0, ..self.clone() }
    }

    pub fn after_power_cut(&self, mut survivors: Survivors) -> Self {
        let mut disk = self.after_kill();
        for naming in std::mem::take(&mut disk.unsynced_names) {
            if survivors.names.throw(2) == 0 {
                apply(&mut disk.synced_names, &naming);
            }
        }
        let named = disk.synced_names.clone();
        disk.synced_names.retain(|path, _| path.ancestors().all(|above| named.contains_key(above)));
        disk.names = disk.synced_names.clone();
        for inode in &mut disk.inodes {
            inode.settle_shift(&mut survivors.lengths);
            let data = inode.durable(&mut survivors.writes, &mut survivors.lengths);
            // What a truncation had freed is in use again if it is lost.
            let was_cut = inode.is_stored.len();
            inode.resize(data.len(), was_cut > data.len());
            inode.version -= u64::from(data == inode.synced && data == inode.data);
            (inode.data, inode.synced, inode.unsynced) = (data.clone(), data, Vec::new());
        }
        disk
    }

    fn add(&mut self, path: &Path, inode: Inode) -> usize {
        self.inodes.push(inode);
        self.name(vec![(path.into(), Some(self.inodes.len() - 1))]);
        self.inodes.len() - 1
    }

    pub(super) fn name(&mut self, naming: Naming) {
        let naming = naming.into_iter().map(|(path, inode)| (first_path(&path), inode)).collect();
        apply(&mut self.names, &naming);
        self.unsynced_names.push(naming);
    }

    pub(super) fn sync_names(&mut self, is_synced: impl Fn(&Path) -> bool) {
        let is_due = |naming: &mut Naming| naming.iter().any(|(path, _)| is_synced(path));
        for naming in self.unsynced_names.extract_if(.., is_due) {
            apply(&mut self.synced_names, &naming);
        }
    }

    pub(super) fn create(&mut self, path: &Path, is_folder: bool) -> io::Result<usize> {
        self.find(path.parent().ok_or(ErrorKind::NotFound)?)?;
        match self.find(path) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => Ok(self.add(path, Inode { is_folder, ..Inode::default() })),
        }
    }

    pub(super) fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(&first_path(path)).copied().ok_or(ErrorKind::NotFound.into())
    }

    pub(super) fn available(&self) -> u64 {
        self.capacity.map_or(1 << 40, |capacity| capacity.saturating_sub(self.used()))
    }

    pub(super) fn stat(&self, path: &Path) -> io::Result<Stat> {
        let number = self.find(path)?;
        let inode = &self.inodes[number];
        let is_second = path.starts_with(SECOND_PATH);
        let time = if is_second { 0 } else { inode.version };
        Ok(Stat {
            kind: if inode.is_folder { FileKind::Folder } else { FileKind::File },
            len: inode.data.len() as u64,
            allocated: inode.stored,
            device: 1 + u64::from(is_second),
            inode: number as u128,
            links: 1,
            modified: SystemTime::UNIX_EPOCH + Duration::from_secs(time),
            changed: time.into(),
            permissions: None,
        })
    }
}

fn apply(names: &mut BTreeMap<PathBuf, usize>, naming: &Naming) {
    for (path, inode) in naming {
        match inode {
            Some(inode) => names.insert(path.clone(), *inode),
            None => names.remove(path),
        };
    }
}
