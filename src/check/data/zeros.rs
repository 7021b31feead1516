//! Runs of zeros, as a downloader leaves where it has made room and never filled it.

use std::ops::Range;

use super::zero_excuses::{CHANCE_ZEROS, Zeros, classify};
use crate::check::purpose::Purpose;
use crate::check::shortlist::{MOST_FINDINGS, Shortlist};
use crate::display::{Count, Escaped, Size};
use crate::model::{Model, Shard, TensorRef};
use crate::pass::{Chunk, tensors_in};
use crate::{Code, Finding};

const SHORTEST: u64 = 64 << 10;

pub(super) struct ZeroScan<'m> {
    model: &'m Model,
    /// Where in the shard the run starts that reaches the end of the last chunk.
    open_run_start: Option<u64>,
    pub reports_unused_rows: bool,
    /// This is worked out for the first run that is found.
    purpose: Option<Purpose>,
    errors: Shortlist<MOST_FINDINGS>,
    warnings: Shortlist<MOST_FINDINGS>,
}

impl<'m> ZeroScan<'m> {
    pub fn new(model: &'m Model) -> Self {
        let (errors, warnings) = Default::default();
        Self {
            model,
            open_run_start: None,
            reports_unused_rows: true,
            purpose: None,
            errors,
            warnings,
        }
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
        if touched().map(|tensor| zeros_in(&tensor)).sum::<u64>() < SHORTEST {
            return;
        }
        // The few zeros at the edge of a neighbour are chance. Tiny tensors are left out with them.
        let parts: Vec<_> = (touched().filter(|tensor| zeros_in(tensor) > CHANCE_ZEROS))
            .map(|tensor| (tensor, overlap(&tensor)))
            .collect();
        let Some(named) = parts.first().map(|part| part.0).or_else(|| touched().next()) else {
            return;
        };
        let (start, end) = (overlap(&named).start, parts.last().map_or(run.end, |part| part.1.end));
        let (size, name) = (Size(end - start), Escaped::name(named.entry.name()));
        let in_file = |offset: u64| self.model.locate(shard, offset).1;
        let predicate =
            format!("has {size} of zeros from byte {}, starting in {name}", Count(in_file(start)));
        let finding = named.fault(self.model, start, Code::ZeroRun, predicate);

        let purpose = *self.purpose.get_or_insert_with(|| Purpose::of(self.model));
        let (is_damage, remark) = match classify(&parts, purpose, in_file) {
            Zeros::Gap => (true, "this looks like an incomplete download"),
            Zeros::InNeededRows => {
                (true, "a model needs these weights, so this looks like an incomplete download")
            }
            Zeros::InUnknownType => {
                (false, "the type is unknown, so we cannot tell whether they are damage")
            }
            Zeros::InUnusedRows if self.reports_unused_rows => (
                false,
                "good models can have these, for unused tokens or experts, or in a new adapter",
            ),
            Zeros::InUnusedRows | Zeros::InBias => return,
        };
        if is_damage {
            self.errors.add_in_shard(finding.detail(remark), self.model, shard);
        } else {
            self.warnings.add_in_shard(finding.detail(remark).into_warning(), self.model, shard);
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
