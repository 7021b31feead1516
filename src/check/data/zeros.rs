//! Runs of zeros, as a downloader leaves where it has made room and never filled it.

use std::ops::Range;

use super::chunks::{Chunk, Region, data_of};
use super::{Outcome, Stage, TensorRef};
use crate::display::{Count, Escaped, Size};
use crate::error::Result;
use crate::model::Model;
use crate::{Code, Finding};

const SHORTEST: u64 = 64 << 10;
/// Weights beside a row of zeros may start or end with a few zero bytes by chance.
const CHANCE_ZEROS: u64 = 64;
/// Of each severity, in one shard. A badly broken download has thousands.
const MOST_LISTED: usize = 10;

pub(super) struct ZeroScan<'m> {
    model: &'m Model,
    /// The run that reaches the end of the last chunk.
    open: Option<Range<u64>>,
    /// Warnings, then errors: those listed, and how many more there are.
    found: [(Vec<Finding>, u64); 2],
}

impl<'m> ZeroScan<'m> {
    pub fn new(model: &'m Model) -> Self {
        Self { model, open: None, found: Default::default() }
    }

    fn judge(&mut self, region: &Region<'m>, run: Range<u64>) {
        let overlap = |tensor: &TensorRef<'_>| {
            let data = data_of(tensor);
            data.start.max(run.start)..data.end.min(run.end)
        };
        let touched = region.tensors_in(&run);
        if touched.iter().map(overlap).map(|part| part.end - part.start).sum::<u64>() < SHORTEST {
            return;
        }
        let (first, last) = (&touched[0], &touched[touched.len() - 1]);
        let cuts_rows = is_inside_row(first, overlap(first).start, Edge::Start)
            || is_inside_row(last, overlap(last).end, Edge::End);

        let named = touched
            .iter()
            .find(|t| overlap(t).end - overlap(t).start > CHANCE_ZEROS)
            .unwrap_or(first);
        let start = overlap(named).start;
        let (size, name) = (Size(overlap(last).end - start), Escaped::name(named.entry.name()));
        let at = Count(self.model.locate(named.shard, start).1);
        let predicate = format!("has {size} of zeros from byte {at}, starting in {name}");
        let finding = named.fault(self.model, start, Code::ZeroRun, predicate);
        let (listed, more) = &mut self.found[usize::from(cuts_rows)];
        match (listed.len(), cuts_rows) {
            (MOST_LISTED.., _) => *more += 1,
            (_, true) => {
                listed.push(finding.detail("they cut across rows, as a gap in a download does"))
            }
            (_, false) => {
                let remark = match [first, last].iter().all(|tensor| tensor.slot.data_len.is_some())
                {
                    true => "they cover whole rows, which padding or a fresh LoRA can explain",
                    false => "the type is unknown, so there is no telling whether they are damage",
                };
                listed.push(finding.detail(remark).into_warning());
            }
        }
    }
}

enum Edge {
    Start,
    End,
}

/// Whether a run's edge leaves a row partly zero. Rows of an unknown type cannot be judged.
fn is_inside_row(tensor: &TensorRef<'_>, offset: u64, edge: Edge) -> bool {
    let row_length = tensor.entry.dims().next().unwrap_or(1);
    let row = tensor.slot.data_len.and(tensor.entry.tensor_type().row_bytes(row_length));
    let Some(row) = row else { return false };
    let into_row = (offset - tensor.slot.start) % row;
    let stray_zeros = match edge {
        Edge::Start => (row - into_row) % row,
        Edge::End => into_row,
    };
    stray_zeros > CHANCE_ZEROS.min(row / 2)
}

impl<'m> Stage<'m> for ZeroScan<'m> {
    fn feed(&mut self, chunk: &Chunk<'_, 'm>, bytes: &[u8]) -> Result<()> {
        let base = chunk.range.start;
        let is_last = chunk.range.end == chunk.region.range.end;
        let mut carried = self.open.take();
        for run in candidate_runs(bytes) {
            // The first candidate starts the chunk, even if it is empty.
            let start = carried.take().map_or(base + run.start as u64, |earlier| earlier.start);
            let whole = start..base + run.end as u64;
            if run.end == bytes.len() && !is_last {
                self.open = Some(whole);
            } else if whole.end - whole.start >= SHORTEST {
                self.judge(chunk.region, whole);
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: &mut Outcome<'m>) {
        for (mut listed, more) in self.found.into_iter().rev() {
            if let Some(last) = listed.last_mut().filter(|_| more > 0) {
                last.details.push(format!("and {} like it", Count(more).of("more run")));
            }
            outcome.damage.extend(listed);
        }
    }
}

/// The zeros at each end of `bytes`, and every run between that could be long enough. Such a run
/// must cover one of the probed bytes, so most of the data is never touched.
fn candidate_runs(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut runs = vec![0..leading_zeros(bytes); 1];
    for probe in (0..bytes.len()).step_by(SHORTEST as usize / 2).chain([bytes.len() - 1]) {
        if probe >= runs[runs.len() - 1].end && bytes[probe] == 0 {
            let before = bytes[..probe].iter().rev().take_while(|&&byte| byte == 0).count();
            runs.push(probe - before..probe + leading_zeros(&bytes[probe..]));
        }
    }
    runs
}

fn leading_zeros(bytes: &[u8]) -> usize {
    const STRIDE: usize = 512;
    let whole =
        STRIDE * bytes.chunks_exact(STRIDE).take_while(|block| **block == [0; STRIDE]).count();
    whole + bytes[whole..].iter().take_while(|&&byte| byte == 0).count()
}
