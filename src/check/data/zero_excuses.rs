//! Tells the zeros that real models have from those that a failed download leaves.

use std::ops::Range;

use crate::check::purpose::Purpose;
use crate::model::TensorRef;

/// Weights beside a row of zeros may start or end with a few zero bytes by chance.
pub(super) const CHANCE_ZEROS: u64 = 16;
/// File systems and downloaders leave their gaps at multiples of this.
const PAGE: u64 = 4096;

/// Rows of these are zero for tokens and positions that are never used, or for unused experts.
const MAY_HAVE_UNUSED_ROWS: [&str; 8] =
    ["embd", "embed", "lm_head", "shared_head", "cls.output", "wte.", "ffn_gate_inp.", "lora"];

/// What a run of zeros most likely is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Zeros {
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
pub(super) fn classify(
    parts: &[(TensorRef<'_>, Range<u64>)],
    purpose: Purpose,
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
    let needs_its_weights = matches!(purpose, Purpose::LanguageModel | Purpose::Projector);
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
