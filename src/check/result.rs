//! What a check gives back: how it went, and a list of findings that stays short.

use crate::Finding;
use crate::display::Count;
use crate::model::{Model, Shard};
use crate::remedy::Phrase;

/// One of the things that `verify` looks at, and how it went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// Which one.
    pub kind: CheckKind,
    /// How it went.
    pub status: CheckStatus,
    /// What it covered, or why it was skipped.
    pub(crate) detail: Phrase,
    /// A verdict takes these into its own list.
    pub(crate) findings: Vec<Finding>,
}

/// What a check looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CheckKind {
    /// Whether every file is there, at its full length.
    Files,
    /// Which keys the user has changed.
    Edits,
    /// The tables of tensors.
    Tensors,
    /// Whether the tensors are those that the keys call for.
    Layers,
    /// Whether llama.cpp would load the model.
    Loader,
    /// What the caller says that the model should be.
    Expected,
    /// NaN, Inf and runs of zeros.
    Data,
    /// Published or listed checksums.
    Checksums,
    /// The comparison with another model.
    Against,
    /// Whether the chat template and the tokenizer work together.
    Chat,
    /// Whether the projectors, adapters and draft models that the caller names fit the model.
    Companions,
    /// Whether the runtime that the caller names would take the model.
    Runtime,
}

/// How a check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CheckStatus {
    /// It found nothing.
    Ok,
    /// It found warnings only.
    Warning,
    /// It found no error, but could cover only some of the model.
    Partial,
    /// It found an error.
    Failed,
    /// It was not made.
    Skipped,
}

impl Check {
    /// A check that was made. `passed` describes it if it found no error.
    pub(crate) fn made(kind: CheckKind, findings: Vec<Finding>, passed: impl Into<Phrase>) -> Self {
        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        let (status, detail) = match (errors, findings.len()) {
            (0, 0) => (CheckStatus::Ok, passed.into()),
            (0, _) => (CheckStatus::Warning, passed.into()),
            _ => (CheckStatus::Failed, Count::from(errors).of("error").into()),
        };
        Self { kind, status, detail, findings }
    }

    pub(crate) fn skipped(kind: CheckKind, reason: impl Into<Phrase>) -> Self {
        Self { kind, status: CheckStatus::Skipped, detail: reason.into(), findings: Vec::new() }
    }

    pub(crate) fn partial_unless(mut self, covered_all: bool) -> Self {
        if !covered_all && self.status != CheckStatus::Failed {
            self.status = CheckStatus::Partial;
        }
        self
    }
}

/// The limit for a list that has at most one finding for each tensor or key. The largest real models
/// have a few thousand tensors, and this many findings take about 5 MB.
const MOST_FINDINGS: usize = 10_000;

/// Keeps the first [`MOST_FINDINGS`] findings, and counts the rest.
#[derive(Default)]
pub(crate) struct Shortlist {
    listed: Vec<Finding>,
    more: u64,
    /// The number of the last shard that had a finding, and how many more it may add.
    room_in_shard: Option<(u64, u64)>,
}

impl Shortlist {
    pub fn add(&mut self, finding: Finding) {
        if self.listed.len() < MOST_FINDINGS {
            self.listed.push(finding);
        } else {
            self.more += 1;
        }
    }

    /// For when each shard has a list of its own. A shard gets a share of the limit by its number of
    /// tensors, so that the lists together stay short, however many shards there are.
    pub fn add_in_shard(&mut self, finding: Finding, model: &Model, shard: &Shard) {
        let room = match self.room_in_shard {
            Some((number, room)) if number == shard.number => room,
            _ => (MOST_FINDINGS as u64 * shard.slots().len() as u64)
                .div_ceil(model.tensor_count().max(1)),
        };
        self.room_in_shard = Some((shard.number, room.saturating_sub(1)));
        if room > 0 {
            self.add(finding);
        } else {
            self.more += 1;
        }
    }

    /// Empties the list. The last finding says how many were left out, counted with this noun.
    pub fn take(&mut self, noun: &str) -> Vec<Finding> {
        let Self { mut listed, more, .. } = std::mem::take(self);
        if let Some(last) = listed.pop_if(|_| more > 0) {
            listed.push(last.and_others(more, noun).detail("the list has reached its limit"));
        }
        listed
    }
}
