//! Cuts a plan into pieces of work.

use std::ops::Range;

use super::{Extent, Plan, Step};

/// A stretch of one output, with the steps that make it.
pub(crate) struct Chunk<'p> {
    pub output: usize,
    /// A multiple of the chunk size, so that writes and read-backs cover whole pages.
    pub offset: u64,
    pub len: usize,
    pub steps: Vec<Step<'p>>,
    pub ends_output: bool,
    /// How many `Copy` steps earlier chunks have. A journal calls those pieces.
    pub first_piece: usize,
}

impl Chunk<'_> {
    pub fn pieces(&self) -> Range<usize> {
        let copies = self.steps.iter().filter(|step| matches!(step, Step::Copy(_)));
        self.first_piece..self.first_piece + copies.count()
    }

    /// Each step with its share of `bytes`, which are as long as the chunk.
    pub fn zip<'b>(&self, mut bytes: &'b [u8]) -> impl Iterator<Item = (Step<'_>, &'b [u8])> {
        self.steps.iter().map(move |step| {
            let share;
            (share, bytes) = bytes.split_at(step.output_len() as usize);
            (*step, share)
        })
    }
}

/// Yields chunks in order, as they are asked for.
pub(crate) struct Chunks<'p> {
    plan: &'p Plan<'p>,
    size: u64,
    output: usize,
    offset: u64,
    pieces: usize,
    /// What is left of a step that the last chunk cut.
    carried: Option<Step<'p>>,
    rest: &'p [Step<'p>],
}

impl<'p> Chunks<'p> {
    pub fn new(plan: &'p Plan<'p>, size: usize) -> Self {
        Self { plan, size: size as u64, output: 0, offset: 0, pieces: 0, carried: None, rest: &[] }
    }
}

impl<'p> Iterator for Chunks<'p> {
    type Item = Chunk<'p>;

    fn next(&mut self) -> Option<Chunk<'p>> {
        let (index, offset) = (self.output, self.offset);
        let output = self.plan.outputs.get(index)?;
        if offset == 0 {
            (self.carried, self.rest) = (Some(Step::Literal(&output.header)), &output.steps);
        }
        let len = self.size.min(output.len - offset);
        let (mut steps, mut room) = (Vec::new(), len);
        while let Some(step) = self.carried.take().or_else(|| self.rest.split_off_first().copied())
        {
            if step.output_len() > room {
                let (now, later) = cut(step, room);
                steps.extend((room > 0).then_some(now));
                self.carried = Some(later);
                break;
            }
            room -= step.output_len();
            steps.push(step);
        }
        let ends_output = offset + len == output.len;
        (self.output, self.offset) =
            if ends_output { (index + 1, 0) } else { (index, offset + len) };
        let (len, first_piece) = (len as usize, self.pieces);
        let chunk = Chunk { output: index, offset, len, steps, ends_output, first_piece };
        self.pieces = chunk.pieces().end;
        Some(chunk)
    }
}

fn cut(step: Step<'_>, at: u64) -> (Step<'_>, Step<'_>) {
    match step {
        Step::Literal(bytes) => {
            let (now, later) = bytes.split_at(at as usize);
            (Step::Literal(now), Step::Literal(later))
        }
        Step::Zeros(len) => (Step::Zeros(at), Step::Zeros(len - at)),
        Step::Copy(extent) => {
            let later = Extent { offset: extent.offset + at, len: extent.len - at, ..extent };
            (Step::Copy(Extent { len: at, ..extent }), Step::Copy(later))
        }
        Step::Saved(..) | Step::ExpectZeros(_) => unreachable!("these take no room in a chunk"),
    }
}
