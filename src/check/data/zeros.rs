//! Runs of zeros, as a downloader leaves where it has made room and never filled it, and how to tell
//! them from the zeros that real models have.

use std::collections::HashSet;
use std::ops::Range;

use crate::check::purpose::FilePurpose;
use crate::check::result::Shortlist;
use crate::display::{Count, Escaped, Size};
use crate::model::{Model, Shard, TensorRef};
use crate::pass::{Chunk, tensors_in};
use crate::{Code, Finding};

const SHORTEST: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct ZeroScan<'m> {
    /// The run that reaches the end of the last chunk, as a range of its shard.
    open_run: Option<Range<u64>>,
    pub ignores_unused_rows: bool,
    /// The names of the tensors whose zeros do not matter.
    pub ignored: HashSet<&'m [u8]>,
    /// This is worked out for the first run that is found.
    purpose: Option<FilePurpose>,
    errors: Shortlist,
    warnings: Shortlist,
}

impl ZeroScan<'_> {
    pub fn feed(&mut self, model: &Model, chunk: &Chunk<'_>, bytes: &[u8]) {
        let (Some(shard), base) = (chunk.shard, chunk.shard_offset) else { return };
        for run in candidate_runs(bytes) {
            // The first candidate is at the start of the chunk, so it goes on from the open run.
            let start = self.open_run.take().map_or(base + run.start as u64, |open| open.start);
            let end = base + run.end as u64;
            if run.end == bytes.len() && !chunk.ends_shard() {
                self.open_run = Some(start..end);
            } else if end - start >= SHORTEST {
                self.judge(model, shard, start..end);
            }
        }
    }

    /// The next chunk does not go on from the last one, which was of this shard.
    pub fn end_run(&mut self, model: &Model, shard: &Shard) {
        if let Some(run) = self.open_run.take() {
            self.judge(model, shard, run);
        }
    }

    /// Ends a shard.
    pub fn take(&mut self) -> Vec<Finding> {
        [self.errors.take("more run"), self.warnings.take("more run")].concat()
    }

    fn judge(&mut self, model: &Model, shard: &Shard, run: Range<u64>) {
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
        let mut parts: Vec<_> = (touched().filter(|tensor| zeros_in(tensor) > CHANCE_ZEROS))
            .map(|tensor| (tensor, overlap(&tensor)))
            .collect();
        let is_ignored = |tensor: &TensorRef<'_>| self.ignored.contains(tensor.entry.name());
        parts.retain(|(tensor, _)| !is_ignored(tensor));
        if parts.is_empty() && touched().any(|tensor| is_ignored(&tensor)) {
            return;
        }
        let Some(named) = parts.first().map(|part| part.0).or_else(|| touched().next()) else {
            return;
        };
        let (start, end) = (overlap(&named).start, parts.last().map_or(run.end, |part| part.1.end));
        let (size, name) = (Size(end - start), Escaped::name(named.entry.name()));
        let in_file = |offset: u64| model.locate(shard, offset).1;
        let predicate =
            format!("has {size} of zeros from byte {}, starting in {name}", Count(in_file(start)));
        let finding = named.fault(model, start, Code::ZeroRun, predicate);

        let purpose = *self.purpose.get_or_insert_with(|| FilePurpose::of(model));
        let (is_damage, remark) = match classify(&parts, purpose, in_file) {
            Zeros::Gap => (true, "this looks like an incomplete download"),
            Zeros::InNeededRows => {
                (true, "a model needs these weights, so this looks like an incomplete download")
            }
            Zeros::InUnknownType => {
                (false, "the type is unknown, so we cannot tell whether they are damage")
            }
            Zeros::InUnusedRows if !self.ignores_unused_rows => (
                false,
                "good models can have these, for unused tokens or experts, or in a new adapter",
            ),
            Zeros::InUnusedRows | Zeros::InBias => return,
        };
        if is_damage {
            self.errors.add_in_shard(finding.detail(remark), model, shard);
        } else {
            self.warnings.add_in_shard(finding.detail(remark).into_warning(), model, shard);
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

/// Weights beside a row of zeros may start or end with a few zero bytes by chance.
const CHANCE_ZEROS: u64 = 16;
/// File systems and downloaders leave their gaps at multiples of this.
const PAGE: u64 = 4096;

/// Rows of these are zero for tokens and positions that are never used, or for unused experts.
const MAY_HAVE_UNUSED_ROWS: [&str; 8] =
    ["embd", "embed", "lm_head", "shared_head", "cls.output", "wte.", "ffn_gate_inp.", "lora"];

/// What a run of zeros most likely is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Zeros {
    /// It starts or ends inside a row, or lies where a downloader would leave it.
    Gap,
    /// It covers whole rows of a tensor that needs all its rows.
    InNeededRows,
    /// It is in a tensor whose rows cannot be found.
    InUnknownType,
    /// It covers rows that good models may leave unused.
    InUnusedRows,
    /// Biases start as zeros, and many stay so.
    InBias,
}

/// `parts` are the tensors that the run covers more than a few bytes of, each with its share of it.
/// `offset_in_file` turns an offset in the shard into one in the file that holds it.
fn classify(
    parts: &[(TensorRef<'_>, Range<u64>)],
    purpose: FilePurpose,
    offset_in_file: impl Fn(u64) -> u64,
) -> Zeros {
    let (Some((first, start)), Some((last, end))) = (parts.first(), parts.last()) else {
        return Zeros::Gap;
    };
    let (start, end) = (start.start, end.end);
    let before = row_bytes(first).map(|row| stray_before(first, start, row));
    let after = row_bytes(last).map(|row| stray_after(last, end, row));
    if [before, after].into_iter().flatten().any(|stray| stray > CHANCE_ZEROS) {
        return Zeros::Gap;
    }
    let (Some(before), Some(after)) = (before, after) else { return Zeros::InUnknownType };
    // Short rows put a row's edge near any offset. Then the nearer kind of edge decides.
    let beside_pages = (PAGE - offset_in_file(start) % PAGE) % PAGE + offset_in_file(end) % PAGE;
    if beside_pages < before + after {
        return Zeros::Gap;
    }
    if parts.iter().all(|(tensor, _)| is_bias(tensor)) {
        return Zeros::InBias;
    }
    let needs_its_weights = matches!(purpose, FilePurpose::LanguageModel | FilePurpose::Projector);
    if needs_its_weights && !parts.iter().all(|(tensor, zeros)| may_be_unused(tensor, zeros)) {
        return Zeros::InNeededRows;
    }
    Zeros::InUnusedRows
}

fn row_bytes(tensor: &TensorRef<'_>) -> Option<u64> {
    let row_length = tensor.entry.dims().next().unwrap_or(1);
    tensor.slot.data_len.and(tensor.entry.tensor_type().row_bytes(row_length))
}

/// How many zeros lie before the first whole `unit` of the tensor that the run covers.
fn stray_before(tensor: &TensorRef<'_>, start: u64, unit: u64) -> u64 {
    excusing_a_bias(tensor, (unit - (start - tensor.slot.start) % unit) % unit)
}

/// How many zeros lie after the last whole `unit` of the tensor that the run covers.
fn stray_after(tensor: &TensorRef<'_>, end: u64, unit: u64) -> u64 {
    excusing_a_bias(tensor, (end - tensor.slot.start) % unit)
}

/// A bias is one long row, and any stretch of it may be zero.
fn excusing_a_bias(tensor: &TensorRef<'_>, stray: u64) -> u64 {
    if is_bias(tensor) { stray.min(CHANCE_ZEROS) } else { stray }
}

fn is_bias(tensor: &TensorRef<'_>) -> bool {
    tensor.entry.name().ends_with(b"bias")
}

fn may_be_unused(tensor: &TensorRef<'_>, zeros: &Range<u64>) -> bool {
    let name = String::from_utf8_lossy(tensor.entry.name());
    let has_unused_rows =
        name.starts_with("output.") || MAY_HAVE_UNUSED_ROWS.iter().any(|part| name.contains(part));
    // Without one of llama.cpp's names, nothing is known of what the tensor is for.
    let has_known_role = name.contains("blk.") || name.ends_with(".weight");
    if has_unused_rows || is_bias(tensor) || !has_known_role {
        return true;
    }
    let Some((row, rows)) = row_bytes(tensor).zip(tensor.entry.dims().nth(1)) else { return false };
    let expert = row * rows;
    name.contains("exps.")
        && stray_before(tensor, zeros.start, expert) <= CHANCE_ZEROS
        && stray_after(tensor, zeros.end, expert) <= CHANCE_ZEROS
}
