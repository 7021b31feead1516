//! What the comparison of one companion with one model gives.

use std::fmt::Display;

use crate::check::metadata::ModelFacts;
use crate::display::Escaped;
use crate::{Code, Finding};

#[derive(Default)]
pub(super) struct Outcome {
    pub findings: Vec<Finding>,
    /// What follows the companion's name in the report, if no finding is an error.
    pub passed: String,
}

impl Outcome {
    pub fn fits(passed: String) -> Self {
        Self { findings: Vec::new(), passed }
    }

    pub fn misfit(finding: Finding) -> Self {
        Self { findings: vec![finding], passed: String::new() }
    }

    /// Puts first, as errors, those of the companion's own faults for which llama.cpp refuses it.
    /// They get this code, so that no one takes them for faults of the model.
    pub fn add_refusals(&mut self, faults: Vec<Finding>, code: Code) {
        let refusals = faults.into_iter().filter(Finding::prevents_loading);
        self.findings.splice(..0, refusals.map(|fault| Finding { code, ..fault.into_error() }));
    }
}

/// An error that reads "COMPANION `has`, but MODEL `model_has`".
pub(super) fn differs(
    companion: &ModelFacts<'_>,
    has: impl Display,
    model: &ModelFacts<'_>,
    model_has: impl Display,
) -> Finding {
    let predicate = format!("{has}, but {} {model_has}", Escaped::path(&model.model.label));
    Finding::about(&companion.model.label, Code::CompanionMismatch, predicate)
}

/// The number of a model's blocks, without those for multi-token prediction.
pub(super) fn trunk_length(model: &ModelFacts<'_>) -> Option<u64> {
    let mtp_blocks = model.number(".nextn_predict_layers").unwrap_or(0);
    Some(model.number(".block_count")?.saturating_sub(mtp_blocks))
}
