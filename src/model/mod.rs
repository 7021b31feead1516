//! The headers of a set as one [`Model`], and where each tensor's bytes lie.
//!
//! Opening never fails. A damaged set opens as far as it exists and carries its findings; the
//! command decides what to refuse.

mod alignment;
mod bad_merges;
mod copies;
pub(crate) mod edits;
mod entries;
mod expected_names;
mod open;
mod parts;
mod shards;
mod slots;
mod unfinished_downloads;
mod views;

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use edits::{EditRecord, Edits, KeyChange, TensorChange};

use crate::discover::InputFile;
use crate::format::{Header, Tensor, Value};
use crate::storage::Capabilities;
use crate::{Code, Finding};

pub(crate) use bad_merges::is_about_bad_merge;
pub use unfinished_downloads::Leftover;
pub(crate) use unfinished_downloads::{leftovers, unfinished_download_of};

/// How a model is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelKind {
    /// One GGUF file.
    Single,
    /// Several GGUF files, each with its own header and some of the tensors.
    Shards,
    /// One GGUF file, cut into slices of bytes.
    Parts,
}

impl ModelKind {
    /// What one of its files is called: `file`, `shard` or `part`.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Single => "file",
            Self::Shards => "shard",
            Self::Parts => "part",
        }
    }
}

pub(crate) struct Model {
    pub kind: ModelKind,
    /// The folder or file that stands for the model in messages.
    pub label: PathBuf,
    /// The name that it would have as one file.
    pub merged_name: OsString,
    /// The files that exist, readable or not. In a sound model they are in order.
    pub files: Vec<InputFile>,
    /// How many files a whole set has.
    pub expected_files: usize,
    /// The readable containers, in order. A single file, or all the raw parts, make one.
    pub shards: Vec<Shard>,
    /// What `split.tensors.count` says.
    pub declared_tensors: Option<u64>,
    pub findings: Vec<Finding>,
    /// The files that were taken for shards although their names could be another model's.
    pub guessed: Vec<PathBuf>,
    /// The record of each file that differs from its original, and is still as its last edit left it.
    pub edits: Edits,
    /// Whether giving its shards their proper names would replace other files.
    has_taken_names: bool,
    /// If its one file is a whole set that was joined with `cat`, this is that set.
    inner: Option<Box<Model>>,
    /// Every tensor, sorted by name. This takes a tenth of the memory of a hash map.
    by_name: Vec<TensorId>,
}

/// One GGUF container.
#[derive(Clone)]
pub(crate) struct Shard {
    /// Its place in the set, from 1.
    pub number: u64,
    /// Which of [`Model::files`] hold it, end to end.
    pub files: Range<usize>,
    /// Where it starts in the first of those. That is 0, except in shards joined with `cat`.
    pub start: u64,
    pub len: u64,
    /// Where its data ends, by its header.
    pub least_len: u64,
    /// Where the padding after that ends.
    pub full_len: u64,
    pub header: Header,
    /// The alignment that it was really written with, which its header may get wrong.
    pub alignment: u64,
    /// In the order of the data, which need not be the table's.
    order: Vec<SlotEntry>,
    /// The length of the last slot that has data. The offsets give that of every other.
    last_slot_len: u64,
}

/// What is kept of a slot. The rest is read from the header when it is needed, because whole slots
/// would take as much memory as the header does.
#[derive(Clone, Copy)]
struct SlotEntry {
    tensor: u32,
    /// The slot's `data_len`, or one of the two marks below.
    data_len: u32,
}

impl SlotEntry {
    const UNKNOWN: u32 = u32::MAX;
    /// The size is known but does not fit here, so it is worked out from the header again.
    const LARGE: u32 = u32::MAX - 1;

    fn new(tensor: usize, data_len: Option<u64>) -> Self {
        let data_len = data_len.map_or(Self::UNKNOWN, |len| len.min(Self::LARGE.into()) as u32);
        Self { tensor: tensor as u32, data_len }
    }

    fn has_data(&self) -> bool {
        self.data_len != 0
    }
}

/// The stretch of a shard that belongs to one tensor: its data, and all up to the next tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    /// Its index in the shard's table.
    pub tensor: usize,
    /// From the start of the shard.
    pub start: u64,
    pub len: u64,
    /// How much of it is data, if the type's size can be trusted.
    pub data_len: Option<u64>,
}

/// Indexes into [`Model::shards`] and [`Shard::order`]. The limits on a model keep both small.
#[derive(Clone, Copy)]
pub(crate) struct TensorId {
    shard: u32,
    slot: u32,
}

/// A tensor, and where it lies.
#[derive(Clone, Copy)]
pub(crate) struct TensorRef<'m> {
    pub entry: Tensor<'m>,
    pub shard: &'m Shard,
    pub slot: Slot,
}

impl<'m> TensorRef<'m> {
    pub fn new(shard: &'m Shard, slot: Slot) -> Self {
        Self { entry: shard.header.tensor(slot.tensor), shard, slot }
    }

    /// An error at `offset` in the shard.
    pub fn fault(&self, model: &Model, offset: u64, code: Code, predicate: String) -> Finding {
        model.fault_at(self.shard, offset, code, predicate).in_tensor(self.entry.name())
    }
}

impl Slot {
    /// The tensor's size, or where that is not known, the slot's.
    pub fn bytes(&self) -> u64 {
        self.data_len.unwrap_or(self.len)
    }

    /// Where those bytes are in the shard.
    pub fn data(&self) -> Range<u64> {
        self.start..self.start + self.bytes()
    }
}

impl Shard {
    fn new(number: u64, files: Range<usize>, len: u64, header: Header) -> Self {
        let (start, alignment) = (0, header.alignment());
        // `find_slots` fills these in.
        let (least_len, full_len, order, last_slot_len) = Default::default();
        Self {
            number,
            files,
            start,
            len,
            least_len,
            full_len,
            alignment,
            header,
            order,
            last_slot_len,
        }
    }

    /// In the order of the data, which need not be the table's.
    pub fn slots(&self) -> impl DoubleEndedIterator<Item = Slot> + ExactSizeIterator {
        (0..self.order.len()).map(|position| self.slot(position))
    }

    /// The slots from the last one with data that starts at or before `offset`. An empty tensor may
    /// point into another's data, so only the starts are known to be sorted.
    pub fn slots_from(&self, offset: u64) -> impl Iterator<Item = Slot> + use<'_> {
        let earlier = self.order.partition_point(|&entry| self.start_of(entry) <= offset);
        let first = self.order[..earlier].iter().rposition(SlotEntry::has_data).unwrap_or(earlier);
        (first..self.order.len()).map(|position| self.slot(position))
    }

    /// The slot that ends its data. Empty tensors take no room, wherever they point.
    pub fn last_slot_with_data(&self) -> Option<Slot> {
        self.slots().rfind(|slot| slot.len > 0)
    }

    pub fn has_data_in_table_order(&self) -> bool {
        self.order.is_sorted_by_key(|entry| entry.tensor)
    }

    /// The position of each tensor's slot, in the order of the table.
    pub fn table_order(&self) -> impl Iterator<Item = u32> {
        let mut positions: Vec<_> = (0..self.order.len() as u32).collect();
        positions.sort_unstable_by_key(|&position| self.order[position as usize].tensor);
        positions.into_iter()
    }

    pub fn slot(&self, position: usize) -> Slot {
        let entry = self.order[position];
        let (tensor, start) = (entry.tensor as usize, self.start_of(entry));
        let len = self.room_of(position).unwrap_or(self.last_slot_len);
        let data_len = match entry.data_len {
            SlotEntry::UNKNOWN => None,
            SlotEntry::LARGE => self.header.tensor(tensor).byte_size(),
            len => Some(len.into()),
        };
        Slot { tensor, start, len, data_len }
    }

    fn start_of(&self, entry: SlotEntry) -> u64 {
        self.data_start() + self.offset_of(entry)
    }

    fn offset_of(&self, entry: SlotEntry) -> u64 {
        self.header.tensor(entry.tensor as usize).offset()
    }

    /// The distance to the next tensor that has data; `None` for the last. An empty tensor takes no
    /// room, wherever it points.
    fn room_of(&self, position: usize) -> Option<u64> {
        let entry = self.order[position];
        if !entry.has_data() {
            return Some(0);
        }
        let next = self.order[position + 1..].iter().find(|next| next.has_data())?;
        Some(self.offset_of(*next) - self.offset_of(entry))
    }

    pub fn header_len(&self) -> u64 {
        self.header.as_bytes().len() as u64
    }

    pub fn data_start(&self) -> u64 {
        crate::format::pad(self.header_len(), self.alignment)
    }
}

impl Model {
    /// A model of which no header has been read yet.
    pub fn of_files(
        kind: ModelKind,
        label: PathBuf,
        merged_name: OsString,
        files: Vec<InputFile>,
    ) -> Self {
        Self {
            kind,
            label,
            merged_name,
            expected_files: files.len().max(1),
            files,
            shards: Vec::new(),
            declared_tensors: None,
            findings: Vec::new(),
            guessed: Vec::new(),
            edits: Edits::new(),
            has_taken_names: false,
            inner: None,
            by_name: Vec::new(),
        }
    }

    /// Whether the first shard has been edited, and is whole whatever is wrong with the others.
    pub fn has_sound_edited_shard(&self) -> bool {
        let is_about_another_file =
            |error: &Finding| error.file.as_ref().is_some_and(|file| *file != self.files[0].path);
        self.edits_of(0).is_some()
            && (self.shards[0].number, self.shards[0].files.start) == (1, 0)
            && self.findings.iter().filter(|f| f.is_error()).all(is_about_another_file)
    }

    /// The shard in a file of this name as if that were a whole model, for a job that rewrites only
    /// that file. The other shards may be half edited. Without such a shard, the model stays as it is.
    pub fn into_shard_named(mut self, path: &Path) -> Self {
        let is_named = |shard: &Shard| self.path_of(shard).file_name() == path.file_name();
        let Some(index) = self.shards.iter().position(is_named) else { return self };
        let shard = self.shards.swap_remove(index);
        let file = self.files.swap_remove(shard.files.start);
        self.edits = self.edits.remove(&shard.files.start).map(|r| (0, r)).into_iter().collect();
        self.findings.retain(|it| it.is_error() && it.file.as_ref() == Some(&file.path));
        self.by_name.retain(|tensor| tensor.shard as usize == index);
        self.by_name.iter_mut().for_each(|tensor| tensor.shard = 0);
        let (files, shards) = (vec![file], vec![Shard { files: 0..1, ..shard }]);
        let (kind, guessed) = (ModelKind::Single, Vec::new());
        Self { kind, files, shards, expected_files: 1, declared_tensors: None, guessed, ..self }
    }

    /// The model as it would be with other keys in its first shard, for the checks of its headers.
    pub fn with_first_header(&self, header: Header) -> Self {
        let (label, name) = (self.label.clone(), self.merged_name.clone());
        let mut model = Self::of_files(self.kind, label, name, self.files.clone());
        (model.shards, model.by_name) = (self.shards.clone(), self.by_name.clone());
        model.shards[0].header = header;
        model
    }

    /// The record of the edits of the file with this index, if it has any.
    pub fn edits_of(&self, file: usize) -> Option<&EditRecord> {
        self.edits.get(&file)
    }

    /// Whether any of its files has edits.
    pub fn is_edited(&self) -> bool {
        !self.edits.is_empty()
    }

    /// The keys that the user's edits have changed. One that several shards repeat is here once.
    pub fn edited_keys(&self) -> Vec<KeyChange> {
        let mut changes = Vec::from_iter(self.edits.values().flat_map(EditRecord::user_changes));
        changes.sort_by(|one, other| one.name().cmp(other.name()));
        changes.dedup_by(|one, other| one.name() == other.name());
        changes
    }

    /// The tensors that the user's edits have renamed.
    pub fn renamed_tensors(&self) -> Vec<TensorChange> {
        self.edits.values().flat_map(EditRecord::user_renames).collect()
    }

    pub fn has_file(&self, path: &Path) -> bool {
        self.files.iter().any(|file| file.path == path)
    }

    /// Whether reading its data means downloading it.
    pub fn has_costly_reads(&self) -> bool {
        self.files.iter().any(|file| Capabilities::of(&file.path).has_costly_reads)
    }

    pub fn is_sound(&self) -> bool {
        !self.findings.iter().any(Finding::is_error)
    }

    /// Raw parts have one header, whatever becomes of the later ones.
    pub fn has_every_header(&self) -> bool {
        let expected = if self.kind == ModelKind::Parts { 1 } else { self.expected_files };
        self.shards.len() == expected || self.has_joined_shards()
    }

    /// Whether its shards lie end to end in one file.
    pub fn has_joined_shards(&self) -> bool {
        self.shards.iter().any(|shard| shard.start > 0)
    }

    pub fn tensors(&self) -> impl Iterator<Item = Tensor<'_>> {
        self.shards.iter().flat_map(|shard| shard.header.tensors())
    }

    /// In the same order as `tensors`: that of the shards and their tables.
    pub fn placed_tensors(&self) -> impl Iterator<Item = TensorRef<'_>> {
        self.tensor_ids().map(|id| self.tensor_at(id))
    }

    /// The same tensors, for a caller that has to keep them all.
    pub fn tensor_ids(&self) -> impl Iterator<Item = TensorId> {
        (0..).zip(&self.shards).flat_map(|(index, shard)| {
            shard.table_order().map(move |slot| TensorId { shard: index, slot })
        })
    }

    /// The first tensor with this name.
    pub fn tensor(&self, name: &[u8]) -> Option<TensorRef<'_>> {
        let first = self.by_name.partition_point(|&id| self.name_at(id) < name);
        Some(self.tensor_at(*self.by_name.get(first)?)).filter(|found| found.entry.name() == name)
    }

    pub fn tensor_at(&self, id: TensorId) -> TensorRef<'_> {
        let shard = &self.shards[id.shard as usize];
        TensorRef::new(shard, shard.slot(id.slot as usize))
    }

    fn name_at(&self, id: TensorId) -> &[u8] {
        let shard = &self.shards[id.shard as usize];
        shard.header.tensor(shard.order[id.slot as usize].tensor as usize).name()
    }

    /// What the model's keys declare, and so what any output of it is laid out at.
    pub fn alignment(&self) -> u64 {
        self.shards[0].header.alignment()
    }

    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.shards.iter().find_map(|shard| shard.header.get(&key))
    }

    pub fn tensor_count(&self) -> u64 {
        self.shards.iter().map(|shard| shard.header.tensors().len() as u64).sum()
    }

    /// The path that names a shard in messages.
    pub fn path_of(&self, shard: &Shard) -> &Path {
        &self.files[shard.files.start].path
    }

    /// An error at `offset` in the shard.
    fn fault_at(&self, shard: &Shard, offset: u64, code: Code, predicate: String) -> Finding {
        let (file, offset) = self.locate(shard, offset);
        Finding::about(&self.files[file].path, code, predicate).at(offset)
    }

    /// The file, and the offset in it, of a byte of a shard. Past the end counts as the last file.
    pub fn locate(&self, shard: &Shard, offset: u64) -> (usize, u64) {
        let (mut file, mut offset) = (shard.files.start, offset.saturating_add(shard.start));
        while file + 1 < shard.files.end && offset >= self.files[file].stat.len {
            offset -= self.files[file].stat.len;
            file += 1;
        }
        (file, offset)
    }
}
