//! Tells a tensor that has other weights from one that is damaged.
//!
//! Training and quantizing change a tensor from its first byte to its last, and stop there. Damage
//! knows nothing of tensors: it starts in the middle of one, or it consists of zeros.

use std::ops::Range;

use crate::pass::TensorPart;

/// A shorter tensor could differ at both ends by chance.
const SHORTEST: u64 = 64;
const PAGE: u64 = 4096;
/// Damage may cover some small tensors whole, but not this many tensors with this many bytes.
const LONGEST_RUN: (u64, u64) = (3, 64 << 10);

#[derive(Default)]
pub(super) struct OtherWeights {
    /// Whether differences that began in the middle of something reach the current tensor.
    follows_damage: bool,
    /// How many whole tensors those differences have covered, and how many bytes these have.
    run: (u64, u64),
    /// These count only the current tensor.
    compared: u64,
    different: u64,
    different_pages: u64,
    /// From its first different byte to its last.
    extent: Option<Range<u64>>,
}

impl OtherWeights {
    pub fn new(follows_damage: bool) -> Self {
        Self { follows_damage, ..Self::default() }
    }

    /// Returns `true` at the end of a tensor that has other weights. `ours` are the local bytes.
    pub fn feed(&mut self, theirs: &TensorPart<'_, '_>, ours: &[u8]) -> bool {
        let start = theirs.start - theirs.tensor.slot.start;
        if start != self.compared {
            // What has been skipped was mostly fetched before, because it looked damaged.
            *self = Self::new(true);
        }
        self.compared = start + ours.len() as u64;
        if ours != theirs.bytes {
            let pairs = (start..).zip(ours.iter().zip(theirs.bytes));
            // Disks and downloaders leave bytes with all bits clear, or all bits set.
            pairs
                .filter(|&(_, (a, b))| a != b && ![0, 0xFF].contains(a))
                .for_each(|(at, _)| self.note(at));
        }
        if !theirs.ends_tensor {
            return false;
        }
        let ended = std::mem::take(self);
        let len = ended.compared;
        let Some(extent) = ended.extent else { return false };
        let is_dense = ended.different >= len / 16;
        let edge = if is_dense { SHORTEST.max(len / 64) } else { PAGE };
        let reaches_end = len - extent.end < edge;
        let is_throughout = is_dense || ended.different_pages >= (len / PAGE / 2).max(8);
        let is_whole = extent.start < edge && reaches_end && is_throughout && ended.different >= 16;
        if len < SHORTEST {
            (self.follows_damage, self.run) = (ended.follows_damage, ended.run);
            return false;
        }
        self.follows_damage = reaches_end && ended.different >= 16;
        if !is_whole {
            return false;
        }
        self.run = (ended.run.0 + 1, ended.run.1 + len);
        !ended.follows_damage || self.run.0 >= LONGEST_RUN.0 && self.run.1 >= LONGEST_RUN.1
    }

    fn note(&mut self, at: u64) {
        let last_page = self.extent.as_ref().map(|extent| (extent.end - 1) / PAGE);
        self.different_pages += u64::from(last_page != Some(at / PAGE));
        self.different += 1;
        self.extent.get_or_insert(at..at).end = at + 1;
    }
}
