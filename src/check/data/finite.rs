//! One read of every scale, which finds NaN and Inf, and the largest weights of each tensor.

use std::collections::HashSet;
use std::ops::Range;

use super::largest::Largest;
use super::outliers::{Peak, Standing, has_enough_values};
use super::scales::Scales;
use crate::check::result::Shortlist;
use crate::display::{Count, Escaped};
use crate::model::{Model, TensorRef};
use crate::pass::{Chunk, TensorPart};
use crate::{Code, Finding};

/// What the scales of one tensor have shown so far.
#[derive(Default)]
struct TensorScan {
    /// How many blocks have NaN or Inf, and where in the shard the first one is.
    bad: Option<(usize, u64)>,
    /// `None` if they are not wanted.
    largest: Option<Largest>,
}

impl TensorScan {
    fn new(tensor: &TensorRef<'_>) -> Self {
        Self { bad: None, largest: has_enough_values(tensor).then(Largest::default) }
    }

    /// `blocks` are whole, and start at `start` in the shard.
    fn feed(&mut self, scales: Scales, start: u64, blocks: &[u8]) {
        let finite = scales.highest_finite();
        let mut floors = self.largest.as_ref().map_or(finite, Largest::floors);
        scales.visit_above(blocks, floors, &mut |at, levels| {
            if levels[0] > finite[0] || levels[1] > finite[1] {
                self.bad.get_or_insert((0, start + at as u64)).0 += 1;
            } else if let Some(largest) = &mut self.largest {
                largest.add(levels, start + at as u64, &blocks[at..][..scales.block_len]);
                floors = largest.floors();
            }
            floors
        });
    }
}

/// The stretches of a part that have NaN or Inf, or a weight that stands out in the part, to within a
/// few KiB. They are offsets in its bytes.
pub(crate) fn suspect_areas(part: &TensorPart<'_, '_>) -> Vec<Range<usize>> {
    let Some(scales) = Scales::of(&part.tensor) else { return Vec::new() };
    let block = scales.block_len;
    let into_block = ((part.start - part.tensor.slot.start) % block as u64) as usize;
    let skipped = ((block - into_block) % block).min(part.bytes.len());
    let blocks = &part.bytes[skipped..];
    let blocks = &blocks[..blocks.len() - blocks.len() % block];
    let mut whole = TensorScan::new(&part.tensor);
    whole.feed(scales, 0, blocks);
    let suspects =
        whole.largest.map_or(Vec::new(), |largest| Standing::of(&largest, scales).suspects);
    if whole.bad.is_none() && suspects.is_empty() {
        return Vec::new();
    }
    let step = 2048_usize.next_multiple_of(block);
    let is_suspect = |&(index, area): &(usize, &[u8])| {
        let mut scan = TensorScan::default();
        scan.feed(scales, 0, area);
        scan.bad.is_some() || suspects.iter().any(|weight| weight.offset as usize / step == index)
    };
    let areas = blocks.chunks(step).enumerate().filter(is_suspect);
    areas.map(|(index, area)| skipped + index * step..skipped + index * step + area.len()).collect()
}

#[derive(Default)]
pub(super) struct ScaleScan<'m> {
    /// The start of a block that the last chunk ended in.
    partial_block: Vec<u8>,
    /// The tensor that the last chunk ended in.
    current: Option<TensorScan>,
    found: Shortlist,
    /// The names of the tensors that are not scanned.
    pub ignored: HashSet<&'m [u8]>,
    /// One for each tensor that has ended, unless it is tiny or has NaN or Inf.
    pub peaks: Vec<Peak<'m>>,
}

impl<'m> ScaleScan<'m> {
    pub fn feed(&mut self, model: &Model, chunk: &Chunk<'m>, bytes: &[u8]) {
        for part in chunk.tensor_parts(bytes) {
            if self.ignored.contains(part.tensor.entry.name()) {
                continue;
            }
            let Some(scales) = Scales::of(&part.tensor) else { continue };
            let mut scan = self.current.take().unwrap_or_else(|| TensorScan::new(&part.tensor));
            self.scan_part(&mut scan, scales, &part);
            if part.ends_tensor {
                self.end_tensor(model, part.tensor, scales, scan);
            } else {
                self.current = Some(scan);
            }
        }
    }

    /// Ends a shard.
    pub fn take(&mut self) -> Vec<Finding> {
        self.found.take("more tensor")
    }

    fn scan_part(&mut self, scan: &mut TensorScan, scales: Scales, part: &TensorPart<'_, '_>) {
        let (block, block_len) = (&mut self.partial_block, scales.block_len);
        let block_start = part.start - block.len() as u64;
        let missing = if block.is_empty() { 0 } else { block_len - block.len() };
        let (rest_of_block, later) = part.bytes.split_at(missing.min(part.bytes.len()));
        block.extend_from_slice(rest_of_block);
        if block.len() == block_len {
            scan.feed(scales, block_start, block);
            block.clear();
        }
        let (whole_blocks, remainder) = later.split_at(later.len() - later.len() % block_len);
        scan.feed(scales, part.start + rest_of_block.len() as u64, whole_blocks);
        block.extend_from_slice(remainder);
    }

    fn end_tensor(
        &mut self,
        model: &Model,
        tensor: TensorRef<'m>,
        scales: Scales,
        scan: TensorScan,
    ) {
        self.partial_block.clear();
        let Some((count, first)) = scan.bad else {
            self.peaks.extend(scan.largest.map(|largest| Peak::new(tensor, &largest, scales)));
            return;
        };
        let (name, kind) = (Escaped::name(tensor.entry.name()), tensor.entry.tensor_type());
        let what = if kind.block_length() == Some(1) { "value" } else { "block scale" };
        let count = Count::from(count).of(what);
        let at = Count(model.locate(tensor.shard, first).1);
        let predicate = format!("has NaN or Inf in {count} of {name} ({kind}), from byte {at}");
        let problem = tensor.fault(model, first, Code::NotFinite, predicate);
        self.found.add_in_shard(problem, model, tensor.shard);
    }
}
