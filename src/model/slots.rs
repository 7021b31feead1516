//! Works out each tensor's slot, and checks that the slots tile their shard.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::{Model, ModelKind, Shard, Slot, SlotEntry};
use crate::discover::DOWNLOAD_AGAIN;
use crate::display::{Count, Escaped, Size};
use crate::format::{Tensor, TensorType, pad};
use crate::{Code, Finding};

/// A damaged header can give each tensor a type of its own, and real models have only a few.
const MOST_TYPES_NAMED: usize = 32;

pub(super) fn find_slots(model: &mut Model) {
    for shard in &mut model.shards {
        shard.order = data_order(shard);
    }
    let sizes = Sizes::learn(&model.shards);
    for index in 0..model.shards.len() {
        let shard = &model.shards[index];
        let mut finder = SlotFinder { model, shard, sizes: &sizes, findings: Repeats::new() };
        let layout = finder.run();
        model.findings.extend(finder.findings.into_findings("tensor"));
        let shard = &mut model.shards[index];
        (shard.order, shard.last_slot_len, shard.least_len, shard.full_len) = layout;
    }
    model.findings.extend(unusual_types(model, &sizes));
}

/// So far only the empty tensors have a size.
fn data_order(shard: &Shard) -> Vec<SlotEntry> {
    let entry = |(index, tensor): (usize, Tensor)| {
        SlotEntry::new(index, (tensor.element_count() == 0).then_some(0))
    };
    let mut order: Vec<_> = shard.header.tensors().enumerate().map(entry).collect();
    order.sort_by_key(|&entry| (shard.offset_of(entry), entry.has_data()));
    order
}

/// The first tensor among these that is not empty.
fn first_with_data<'a>(
    shard: &'a Shard,
    entries: impl IntoIterator<Item = &'a SlotEntry>,
) -> Option<Tensor<'a>> {
    let first = entries.into_iter().find(|entry| entry.has_data())?;
    Some(shard.header.tensor(first.tensor as usize))
}

/// What the offsets alone say of a tensor.
struct TensorPlace<'a> {
    /// In the shard's table.
    index: usize,
    tensor: Tensor<'a>,
    start: u64,
    /// The distance to the next tensor that has data; `None` for the last.
    room: Option<u64>,
}

/// In the order of the data.
fn places(shard: &Shard) -> impl Iterator<Item = TensorPlace<'_>> {
    shard.order.iter().enumerate().map(|(position, &entry)| TensorPlace {
        index: entry.tensor as usize,
        tensor: shard.header.tensor(entry.tensor as usize),
        start: shard.start_of(entry),
        room: shard.room_of(position),
    })
}

/// Forks reuse type ids, so for some ids the offsets in the set outrank our table.
#[derive(Default)]
struct Sizes {
    /// By type: how many more slots agree with the table than contradict it.
    support: HashMap<TensorType, i64>,
    /// By type and row length: the most rows seen in one tensor, and its slot. Only the tensor that
    /// ends a shard needs a sample, since the offsets give the room of every other.
    samples: HashMap<(TensorType, u64), (u64, u64)>,
}

impl Sizes {
    fn learn(shards: &[Shard]) -> Self {
        let wanted_samples: HashSet<_> = (shards.iter())
            .filter_map(|shard| first_with_data(shard, shard.order.iter().rev()))
            .map(|last| (last.tensor_type(), rows_of(&last).0))
            .collect();
        let mut sizes = Self::default();
        for shard in shards {
            for TensorPlace { tensor, room, .. } in places(shard) {
                let kind = tensor.tensor_type();
                let Some(room @ 1..) = room.filter(|_| !kind.has_settled_size()) else {
                    continue;
                };
                let (row_length, rows) = rows_of(&tensor);
                if wanted_samples.contains(&(kind, row_length)) {
                    let sample = sizes.samples.entry((kind, row_length)).or_default();
                    *sample = (rows, room).max(*sample);
                }
                if let Some(size) = tensor.byte_size() {
                    let agrees = (size..=pad(size, shard.alignment)).contains(&room);
                    *sizes.support.entry(kind).or_default() += if agrees { 1 } else { -1 };
                }
            }
        }
        sizes
    }

    fn support_for(&self, kind: TensorType) -> i64 {
        if kind.has_settled_size() { 1 } else { self.support.get(&kind).copied().unwrap_or(0) }
    }

    fn data_len(&self, tensor: &Tensor) -> Option<u64> {
        tensor.byte_size().filter(|&size| size == 0 || self.support_for(tensor.tensor_type()) >= 0)
    }

    /// Whether another tensor of the same type, with as many rows of the same length, fits in
    /// `room` bytes. Then this one does too, whatever the type is.
    fn is_known_to_fit(&self, tensor: &Tensor, room: u64) -> bool {
        let (row_length, rows) = rows_of(tensor);
        let sample = self.samples.get(&(tensor.tensor_type(), row_length));
        sample.is_some_and(|&(sample_rows, slot)| rows == sample_rows && slot <= room)
    }

    /// The fewest bytes that a tensor of unknown size can have, going by others of its type.
    fn lower_bound(&self, tensor: &Tensor, alignment: u64) -> u64 {
        let (row_length, rows) = rows_of(tensor);
        let Some(&(sample_rows, slot)) = self.samples.get(&(tensor.tensor_type(), row_length))
        else {
            return 1;
        };
        // Some fork types add a few bytes to each tensor, whatever its size.
        let slack = alignment - 1 + if rows == sample_rows { 0 } else { 64 };
        let scaled =
            u128::from(slot.saturating_sub(slack)) * u128::from(rows) / u128::from(sample_rows);
        u64::try_from(scaled).unwrap_or(u64::MAX).max(1)
    }
}

/// The row length and the number of rows, of a tensor that is not empty.
fn rows_of(tensor: &Tensor) -> (u64, u64) {
    let row_length = tensor.dims().next().unwrap_or(1);
    (row_length, tensor.element_count() / row_length)
}

/// Such a file is merged, but it is not deleted unless a checksum vouches for it.
pub(super) fn unconfirmed_length(file: &Path, predicate: &str) -> Finding {
    Finding::about(file, Code::LengthUnconfirmed, predicate)
        .detail("only its published checksum can show that the download is whole")
        .into_warning()
}

/// Says how much is missing. The details of a finding have the exact lengths.
pub(super) fn missing_bytes(bytes: u64) -> String {
    match bytes {
        1 => "1 byte is missing".into(),
        ..1_000_000 => format!("{} bytes are missing", Count(bytes)),
        _ => format!("{} is missing", Size(bytes)),
    }
}

/// Goes through one shard.
struct SlotFinder<'a> {
    model: &'a Model,
    shard: &'a Shard,
    sizes: &'a Sizes,
    findings: Repeats<Code>,
}

impl SlotFinder<'_> {
    /// What is kept of the slots, the length of the last one, and the shard's length without and
    /// with its final padding.
    fn run(&mut self) -> (Vec<SlotEntry>, u64, u64, u64) {
        let shard = self.shard;
        let (mut order, mut last_with_data, mut last_slot_len) = (shard.order.clone(), None, 0);
        let mut expected_start = shard.data_start();
        let (mut least_len, mut full_len) = (shard.header_len(), shard.data_start());
        let (mut first_cut, mut cut_count) = (None, 0);
        for (position, place) in places(shard).enumerate() {
            let (slot, least, full) = self.measure(&place);
            self.check_place(&place, place.index == position, expected_start);
            if place.room.is_some_and(|room| room < least) {
                self.report_overlap(&place.tensor, &shard.order[position + 1..], least);
            }
            if least > 0 && place.start.saturating_add(least) > shard.len {
                first_cut.get_or_insert(slot);
                cut_count += 1;
            }
            expected_start = place.start.saturating_add(full);
            if least > 0 {
                least_len = least_len.max(place.start.saturating_add(least));
                full_len = full_len.max(expected_start);
            }
            order[position] = SlotEntry::new(slot.tensor, slot.data_len);
            if slot.len > 0 {
                last_with_data = Some(slot);
            }
            if place.room.is_none() {
                last_slot_len = slot.len;
            }
        }
        let ends_in_unknown_size = last_with_data.is_some_and(|slot| {
            let tensor = shard.header.tensor(slot.tensor);
            slot.data_len.is_none() && !self.sizes.is_known_to_fit(&tensor, slot.len)
        });
        if let Some(first) = &first_cut {
            self.report_truncation(first, cut_count, full_len);
        } else if shard.len > full_len {
            let extra = Count(shard.len - full_len).of("byte");
            let predicate = format!("has {extra} after the end of its tensors");
            let problem = self.model.fault_at(shard, full_len, Code::TrailingBytes, predicate);
            self.note(problem.into_warning());
        } else if ends_in_unknown_size {
            // An aligned length is no evidence, because downloads usually stop at aligned lengths.
            let last = &self.model.files[shard.files.end - 1].path;
            self.note(unconfirmed_length(last, "ends in a tensor of unknown size"));
        }
        (order, last_slot_len, least_len, full_len)
    }

    /// The slot, the least bytes that the tensor needs, and the room that a writer would give it.
    fn measure(&self, place: &TensorPlace) -> (Slot, u64, u64) {
        let (tensor, alignment) = (&place.tensor, self.shard.alignment);
        let to_end = self.shard.len.saturating_sub(place.start);
        // At the end of a file, bytes beyond a size that nothing confirms may be the tensor's own.
        let confirmed = self.sizes.support_for(tensor.tensor_type()) > 0;
        let data_len = (self.sizes.data_len(tensor))
            .filter(|&size| place.room.is_some() || confirmed || to_end <= pad(size, alignment));
        let (least, full) = match (data_len, place.room) {
            (Some(size), _) => (size, pad(size, alignment)),
            (None, Some(room)) => (room.saturating_sub(alignment - 1).max(1), room),
            (None, None) => {
                let least = self.sizes.lower_bound(tensor, alignment);
                (least, if to_end < least { pad(least, alignment) } else { to_end })
            }
        };
        let len = place.room.unwrap_or(full.min(to_end));
        (Slot { tensor: place.index, start: place.start, len, data_len }, least, full)
    }

    fn check_place(&mut self, place: &TensorPlace, in_order: bool, expected_start: u64) {
        let (tensor, alignment) = (&place.tensor, self.shard.alignment);
        let (kind, row) = (tensor.tensor_type(), tensor.dims().next().unwrap_or(1));
        let mut warn = |code, problem: String| {
            let name = Escaped::name(tensor.name());
            let predicate = format!("has tensor '{name}' {problem}; llama.cpp refuses that");
            let warning = self.model.fault_at(self.shard, place.start, code, predicate);
            self.note(warning.in_tensor(tensor.name()).into_warning().refused_by_llama_cpp());
        };
        if let Some(block) = kind.block_length().filter(|&block| !row.is_multiple_of(block)) {
            warn(Code::BadRowLength, format!("with rows of {row}, in {kind} blocks of {block}"));
        }
        if !tensor.offset().is_multiple_of(alignment) {
            let problem = format!("at an offset that is not a multiple of {alignment}");
            warn(Code::TensorMisaligned, problem);
        } else if place.start > expected_start {
            let gap = Count(place.start - expected_start).of("byte");
            warn(Code::TensorGap, format!("after a gap of {gap}"));
        } else if !in_order {
            warn(Code::TensorGap, "in a different order from its table".into());
        }
    }

    /// `later` are the tensors that follow it in the data.
    fn report_overlap(&mut self, tensor: &Tensor, later: &[SlotEntry], needs: u64) {
        let Some(next) = first_with_data(self.shard, later) else { return };
        let predicate = format!(
            "has tensors that overlap: '{}' needs {}, and '{}' starts {} after it",
            Escaped::name(tensor.name()),
            Count(needs).of("byte"),
            Escaped::name(next.name()),
            Count(next.offset() - tensor.offset()),
        );
        let next_start = self.shard.data_start() + next.offset();
        let problem = self.model.fault_at(self.shard, next_start, Code::TensorOverlap, predicate);
        let hint = "download it again; if it matches its checksum, tell the publisher";
        self.note(problem.in_tensor(tensor.name()).hint(hint));
    }

    fn report_truncation(&mut self, first_cut: &Slot, cut: usize, full_len: u64) {
        let (model, shard) = (self.model, self.shard);
        if model.kind == ModelKind::Parts && shard.files.len() < model.expected_files {
            return;
        }
        let name = shard.header.tensor(first_cut.tensor).name();
        let short = full_len - shard.len;
        let predicate = format!("is incomplete: {}", missing_bytes(short));
        let subject = match model.has_joined_shards() {
            true => format!("shard {} in it", shard.number),
            false => "it".into(),
        };
        let detail = format!(
            "{subject} has {} of {} bytes; data is missing from {} of {}, starting with {}",
            Count(shard.len),
            Count(full_len),
            Count::from(cut),
            Count::from(shard.header.tensors().len()).of("tensor"),
            Escaped::name(name),
        );
        let problem = model.fault_at(shard, shard.len, Code::Truncated, predicate);
        self.note(problem.detail(detail).in_tensor(name).hint(DOWNLOAD_AGAIN));
    }

    fn note(&mut self, finding: Finding) {
        self.findings.note(finding.code, || finding);
    }
}

/// One warning for each type that llama.cpp does not read, or reads as another.
fn unusual_types(model: &Model, sizes: &Sizes) -> Vec<Finding> {
    let mut named_types = BTreeSet::new();
    let mut repeats = Repeats::new();
    for shard in &model.shards {
        for tensor in shard.header.tensors() {
            let kind = tensor.tensor_type();
            if kind.is_mainline() && sizes.support_for(kind) >= 0 {
                continue;
            }
            if named_types.len() < MOST_TYPES_NAMED {
                named_types.insert(kind);
            }
            // All further types count as one kind, `None`.
            let group = named_types.get(&kind).copied();
            repeats.note(group, || unusual_type(model.path_of(shard), &tensor, sizes));
        }
    }
    repeats.into_findings("tensor")
}

fn unusual_type(file: &Path, tensor: &Tensor, sizes: &Sizes) -> Finding {
    let kind = tensor.tensor_type();
    let what = match kind.name() {
        None => format!("unknown type {}, which llama.cpp does not read", kind.0),
        Some(name) if sizes.support_for(kind) < 0 => {
            format!("type {} of a fork, which llama.cpp reads as {name}", kind.0)
        }
        Some(name) => format!("{name}, a type that llama.cpp does not read"),
    };
    let predicate = format!("has tensor '{}' in {what}", Escaped::name(tensor.name()));
    let mut warning = Finding::about(file, Code::UnknownType, predicate);
    if sizes.data_len(tensor).is_none() {
        let caveat = "its size is taken from the offsets; if a file ends in such a tensor, \
                      only a checksum can show that the file is whole";
        warning = warning.detail(caveat);
    }
    warning.in_tensor(tensor.name()).into_warning().refused_by_llama_cpp()
}

/// The first finding of each kind, and how many more there were, so that memory does not grow with
/// findings that repeat for each key or tensor. There must be only a few kinds.
pub(super) struct Repeats<Kind>(Vec<(Kind, Finding, u64)>);

impl<Kind: PartialEq> Repeats<Kind> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Calls `describe` only for the first finding of a kind.
    pub fn note(&mut self, kind: Kind, describe: impl FnOnce() -> Finding) {
        match self.0.iter_mut().find(|(known, ..)| *known == kind) {
            Some((.., more)) => *more += 1,
            None => self.0.push((kind, describe(), 0)),
        }
    }

    /// `noun` is what was counted, such as `key`.
    pub fn into_findings(self, noun: &str) -> Vec<Finding> {
        let with_count = |(_, first, more): (Kind, Finding, u64)| match more {
            0 => first,
            _ => first.detail(format!("and {} like it", Count(more).of(&format!("more {noun}")))),
        };
        self.0.into_iter().map(with_count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Encoding, Header, HeaderWriter};

    #[test]
    fn slots_of_any_size_come_back_in_the_order_of_the_data() {
        const LARGE: u64 = 8 << 30;
        let mut writer = HeaderWriter::new(Encoding::default());
        writer.add_tensor(b"unknown", &[7], TensorType(9999), LARGE + 32).unwrap();
        writer.add_tensor(b"large", &[LARGE / 4], TensorType::F32, 0).unwrap();
        writer.add_tensor(b"empty", &[0], TensorType::F32, 64).unwrap();
        writer.add_tensor(b"small", &[3], TensorType::F32, LARGE).unwrap();
        let header = Header::parse_shared(writer.finish().into()).unwrap();
        let (start, path) = (header.data_start(), Path::new("Cargo.toml"));
        let stat =
            crate::storage::FileSystem::stat(&crate::storage::LocalFileSystem, path).unwrap();
        let file = crate::discover::InputFile { path: path.into(), stat, is_link: false };
        let mut model = Model::of_files(ModelKind::Single, path.into(), "m".into(), vec![file]);
        model.shards.push(Shard::new(1, 0..1, start + LARGE + 50, header));
        find_slots(&mut model);

        let shard = &model.shards[0];
        let slots: Vec<_> =
            shard.slots().map(|s| (s.tensor, s.start - start, s.len, s.data_len)).collect();
        let expected = [
            (1, 0, LARGE, Some(LARGE)),
            (2, 64, 0, Some(0)),
            (3, LARGE, 32, Some(12)),
            (0, LARGE + 32, 18, None),
        ];
        assert_eq!(slots, expected);
        assert_eq!(shard.slots_from(start + 100).next().map(|slot| slot.tensor), Some(1));
    }
}
