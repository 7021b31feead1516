//! Finds the alignment that a set was really written with.
//!
//! Given a `general.alignment` other than 32, both common writers put the key in shard 1 alone,
//! and neither lays the set out as the keys then say. A wrong guess would shift every tensor by a
//! few bytes, so a reading is taken only if the files rule out each reading that differs from it.

use std::io;

use super::{Model, ModelKind, Shard};
use crate::discover::joined;
use crate::display::Escaped;
use crate::format::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, pad};
use crate::storage::{FileSystem, first_nonzero};
use crate::{Code, Finding};

/// One account of how the set came to be.
#[derive(Clone, Copy)]
struct Reading {
    first: u64,
    later: u64,
    /// Who writes this, unless it is what the keys say.
    writer: Option<&'static str>,
}

impl Reading {
    fn alignment_of(self, shard: &Shard) -> u64 {
        if shard.number == 1 { self.first } else { self.later }
    }

    /// Whether the tensors start at the same bytes in both readings.
    fn agrees_with(self, other: Reading, shard: &Shard) -> bool {
        let start = |reading: Reading| pad(shard.header_len(), reading.alignment_of(shard));
        shard.header.tensors().len() == 0 || start(self) == start(other)
    }
}

pub(super) fn resolve_alignment(fs: &dyn FileSystem, model: &mut Model) {
    let [first, later @ ..] = &model.shards[..] else { return };
    let declared = first.header.alignment();
    if model.kind != ModelKind::Shards
        || first.number != 1
        || declared == DEFAULT_ALIGNMENT
        || later.iter().any(|shard| shard.header.get(ALIGNMENT_KEY).is_some())
    {
        return;
    }
    let usual = DEFAULT_ALIGNMENT;
    let readings = [
        Reading { first: declared, later: usual, writer: None },
        Reading { first: declared, later: declared, writer: Some("gguf-py") },
        Reading { first: usual, later: usual, writer: Some("llama-gguf-split") },
    ];
    // Forks give some type ids other sizes, which would make every reading fail.
    let mut possible = Vec::new();
    for trusts_every_size in [true, false] {
        match fitting(fs, model, readings, trusts_every_size) {
            Ok(fits) if fits.iter().any(|fit| fit.0 == Fit::Exact) => {
                possible = fits;
                break;
            }
            Ok(fits) if trusts_every_size => possible = fits,
            Ok(_) => {}
            Err(problem) => return model.findings.push(problem),
        }
    }

    // A set of one that is complete by its own header is just a valid file.
    let is_as_declared =
        matches!(possible.first(), Some((Fit::Exact, Reading { writer: None, .. })));
    if is_as_declared && model.expected_files == 1 && first.len.is_multiple_of(declared) {
        return;
    }
    let chosen = possible.first().map_or(readings[0], |best| best.1);
    let rivals: Vec<_> = match possible.first() {
        None => readings.to_vec(),
        // Cut short on any reading: that is the fault to report.
        Some((Fit::Short, _)) => Vec::new(),
        Some(_) => possible.iter().map(|rival| rival.1).collect(),
    };
    let in_doubt = |shard: &&Shard| rivals.iter().any(|rival| !chosen.agrees_with(*rival, shard));
    let doubts: Vec<_> =
        model.shards.iter().filter(in_doubt).map(|s| ambiguous(model, s, declared)).collect();
    if let (Some(writer), []) = (chosen.writer, &doubts[..]) {
        let predicate = format!(
            "declares an alignment of {declared} in shard 1 alone, and is laid out at {} \
             throughout, as {writer} does it; it is read that way",
            chosen.later
        );
        let warning = Finding::about(&model.label, Code::AlignmentMismatch, predicate);
        model.findings.push(warning.into_warning());
    }
    model.findings.extend(doubts);
    for shard in &mut model.shards {
        shard.alignment = chosen.alignment_of(shard);
    }
}

fn ambiguous(model: &Model, shard: &Shard, declared: u64) -> Finding {
    let first = Escaped::path(model.path_of(&model.shards[0]));
    let predicate = format!(
        "may be aligned to {declared} or to 32 bytes, so the position of its tensors is not known"
    );
    Finding::about(model.path_of(shard), Code::AlignmentAmbiguous, predicate)
        .detail(format!(
            "only {first} has {ALIGNMENT_KEY}, and programs disagree on what that means"
        ))
        .detail("the offsets, padding and lengths of the files do not show which is right")
        .hint("check that the download is whole; if it is, ask the publisher for the unsplit file")
}

/// Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    /// It would fit if the file were longer.
    Short,
    Impossible,
}

/// The readings that are not impossible, the best first.
fn fitting(
    fs: &dyn FileSystem,
    model: &Model,
    readings: [Reading; 3],
    trusts_every_size: bool,
) -> Result<Vec<(Fit, Reading)>, Finding> {
    let mut possible = Vec::new();
    for reading in readings {
        let mut worst = Fit::Exact;
        for shard in &model.shards {
            let fit =
                fit_of_shard(fs, model, shard, reading.alignment_of(shard), trusts_every_size);
            worst =
                worst.max(fit.map_err(|error| Finding::io("read", model.path_of(shard), &error))?);
        }
        possible.extend((worst != Fit::Impossible).then_some((worst, reading)));
    }
    possible.sort_by_key(|(fit, _)| *fit);
    Ok(possible)
}

/// Both writers place tensors back to back and pad with zeros.
fn fit_of_shard(
    fs: &dyn FileSystem,
    model: &Model,
    shard: &Shard,
    alignment: u64,
    trusts_every_size: bool,
) -> io::Result<Fit> {
    let start = pad(shard.header_len(), alignment);
    // The least and the greatest length of the file, as far as the tensors so far say.
    let (mut least, mut greatest) = (shard.header_len(), Some(start));
    for tensor in shard.header.tensors() {
        let at = start.saturating_add(tensor.offset());
        if !tensor.offset().is_multiple_of(alignment) || greatest.is_some_and(|end| end != at) {
            return Ok(Fit::Impossible);
        }
        let is_trusted = trusts_every_size || tensor.tensor_type().has_settled_size();
        let size = tensor.byte_size().filter(|&size| is_trusted || size == 0);
        if size != Some(0) {
            least = at.saturating_add(size.unwrap_or(1));
        }
        greatest = size.map(|size| at.saturating_add(pad(size, alignment)));
    }
    let source = joined(fs, &model.files[shard.files.clone()]);
    let padding = shard.start + shard.header_len()..shard.start + start.min(shard.len);
    if greatest.is_some_and(|end| shard.len > end) || first_nonzero(&source, padding)?.is_some() {
        return Ok(Fit::Impossible);
    }
    Ok(if shard.len < least { Fit::Short } else { Fit::Exact })
}
