//! Cuts a plan's spans into pieces, the units in which data is hashed, copied and journaled.

use std::ops::{Index, Range};

use super::ranges::Ranges;
use super::types::{Discard, Plan, PlanFile, Role, Side, Sides, Span};

pub(crate) struct Pieces {
    /// These are in the order of the outputs. A journal refers to a piece by its index here.
    all: Vec<Span>,
    /// For each file, this lists its pieces from its start to its end.
    in_file: Sides<Vec<Vec<usize>>>,
    /// For each input, the bytes that the plan leaves out on purpose.
    left_out: Vec<Ranges>,
}

impl Pieces {
    pub fn of(plan: &Plan) -> Self {
        let mut all = Vec::new();
        for span in &plan.spans {
            let mut done = 0;
            while done < span.len {
                let offset = span.at.output.offset + done;
                let len = (plan.piece_len - offset % plan.piece_len).min(span.len - done);
                all.push(span.part(done..done + len));
                done += len;
            }
        }
        let in_file = Sides::each(|side| {
            let mut files = vec![Vec::new(); plan.files[side].len()];
            for (index, piece) in all.iter().enumerate() {
                files[piece.at[side].file].push(index);
            }
            files.iter_mut().for_each(|file| file.sort_by_key(|&index| all[index].at[side]));
            files
        });
        let mut left_out = Vec::from_iter(plan.files.input.iter().map(|file| match file.role {
            Role::Consumed | Role::Dropped => Vec::new(),
            Role::ReadOnly => Vec::from_iter(Some(0..file.len)),
        }));
        for Discard { at, len, .. } in &plan.discarded {
            left_out[at.file].push(at.offset..at.offset + len);
        }
        Self { all, in_file, left_out: left_out.into_iter().map(Ranges::from_iter).collect() }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn all(&self) -> Range<usize> {
        0..self.all.len()
    }

    pub fn in_file(&self, side: Side, file: usize) -> &[usize] {
        &self.in_file[side][file]
    }

    /// The pieces that overlap a range of a file.
    pub fn in_range(&self, side: Side, file: usize, range: Range<u64>) -> &[usize] {
        let all = self.in_file(side, file);
        let later = &all[all.partition_point(|&piece| self[piece].end(side) <= range.start)..];
        &later[..later.partition_point(|&piece| self[piece].at[side].offset < range.end)]
    }

    pub fn bytes(&self, pieces: impl IntoIterator<Item = usize>) -> u64 {
        pieces.into_iter().map(|piece| self[piece].len).sum()
    }

    /// How much of the outputs these pieces account for. Each counts the header or padding before it.
    pub fn output_bytes(&self, pieces: impl IntoIterator<Item = usize>) -> u64 {
        let since_previous = |index: usize| {
            let piece = self[index];
            let previous =
                self.all[..index].last().filter(|p| p.at.output.file == piece.at.output.file);
            piece.end(Side::Output) - previous.map_or(0, |previous| previous.end(Side::Output))
        };
        pieces.into_iter().map(since_previous).sum()
    }

    /// The parts of `range` that should hold zeros, because they are neither header nor piece, and
    /// are not left out on purpose.
    pub fn gaps(
        &self,
        side: Side,
        index: usize,
        file: &PlanFile,
        range: Range<u64>,
    ) -> Vec<Range<u64>> {
        let (mut gaps, mut start) = (Vec::new(), range.start.max(file.header_len));
        for &piece in self.in_range(side, index, range.clone()) {
            gaps.push(start..self[piece].at[side].offset);
            start = self[piece].end(side);
        }
        gaps.push(start..range.end);
        gaps.retain(|gap| !gap.is_empty());
        if side == Side::Input && !self.left_out[index].is_empty() {
            return Ranges::from_iter(gaps).without(&self.left_out[index]).into_iter().collect();
        }
        gaps
    }
}

impl Index<usize> for Pieces {
    type Output = Span;

    fn index(&self, piece: usize) -> &Span {
        &self.all[piece]
    }
}
