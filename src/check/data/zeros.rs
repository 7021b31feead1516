//! Runs of zeros, as a downloader leaves where it has made room and never filled it.

use std::ops::Range;

use crate::check::shortlist::Shortlist;
use crate::display::{Count, Escaped, Size};
use crate::model::{Model, Shard, TensorRef};
use crate::pass::{Chunk, tensors_in};
use crate::{Code, Finding};

const SHORTEST: u64 = 64 << 10;
/// Weights beside a row of zeros may start or end with a few zero bytes by chance.
const CHANCE_ZEROS: u64 = 64;
/// This many errors are listed for a shard, and this many warnings. A bad download has thousands.
const MOST_LISTED: usize = 10;

pub(super) struct ZeroScan<'m> {
    model: &'m Model,
    /// Where in the shard the run starts that reaches the end of the last chunk.
    open_run_start: Option<u64>,
    pub reports_whole_rows: bool,
    errors: Shortlist<MOST_LISTED>,
    warnings: Shortlist<MOST_LISTED>,
}

impl<'m> ZeroScan<'m> {
    pub fn new(model: &'m Model) -> Self {
        let (errors, warnings) = Default::default();
        Self { model, open_run_start: None, reports_whole_rows: true, errors, warnings }
    }

    pub fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) {
        let (Some(shard), base) = (chunk.shard, chunk.shard_offset) else { return };
        for run in candidate_runs(bytes) {
            // The first candidate is at the start of the chunk, so it goes on from the open run.
            let start = self.open_run_start.take().unwrap_or(base + run.start as u64);
            let end = base + run.end as u64;
            if run.end == bytes.len() && !chunk.ends_shard() {
                self.open_run_start = Some(start);
            } else if end - start >= SHORTEST {
                self.judge(shard, start..end);
            }
        }
    }

    /// Ends a shard.
    pub fn take(&mut self) -> Vec<Finding> {
        [self.errors.take("more run"), self.warnings.take("more run")].concat()
    }

    fn judge(&mut self, shard: &'m Shard, run: Range<u64>) {
        let overlap = |tensor: &TensorRef<'_>| {
            let data = tensor.slot.data();
            data.start.max(run.start)..data.end.min(run.end)
        };
        let zeros_in = |tensor: &TensorRef<'_>| overlap(tensor).end - overlap(tensor).start;
        let touched = || tensors_in(shard, run.clone());
        let (Some(first), Some(last)) = (touched().next(), touched().last()) else { return };
        if touched().map(|tensor| zeros_in(&tensor)).sum::<u64>() < SHORTEST {
            return;
        }
        let named = touched().find(|tensor| zeros_in(tensor) > CHANCE_ZEROS).unwrap_or(first);
        let start = overlap(&named).start;
        let (size, name) = (Size(overlap(&last).end - start), Escaped::name(named.entry.name()));
        let at = Count(self.model.locate(shard, start).1);
        let predicate = format!("has {size} of zeros from byte {at}, starting in {name}");
        let finding = named.fault(self.model, start, Code::ZeroRun, predicate);

        let cuts_rows = is_inside_row(&first, overlap(&first).start, Edge::Start)
            || is_inside_row(&last, overlap(&last).end, Edge::End);
        if cuts_rows {
            let remark = "they cut across rows, so this looks like an incomplete download";
            self.errors.add(finding.detail(remark));
        } else if first.slot.data_len.is_none() || last.slot.data_len.is_none() {
            let remark = "the type is unknown, so we cannot tell whether they are damage";
            self.warnings.add(finding.detail(remark).into_warning());
        } else if self.reports_whole_rows {
            let remark = "they cover whole rows, which padding or a fresh LoRA can explain";
            self.warnings.add(finding.detail(remark).into_warning());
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
