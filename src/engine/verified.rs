//! The proof without which no input is deleted.

use super::input_pass::InputReport;
use super::stages::CopyReport;
use super::survey::Survey;
use crate::job::journal::Job;

/// Shows that this run has read every piece of the outputs from the disk, and that each matched the
/// digest of an input that had passed its checks. Only a pass or a survey can give one.
pub(super) struct Verified(());

impl Verified {
    pub fn by_pass(job: &Job, inputs: &InputReport, copy: &CopyReport) -> Option<Self> {
        let has_every_piece = copy.pieces_read_back() as u64 == job.plan.piece_count();
        (has_every_piece && inputs.allows_release(job)).then_some(Self(()))
    }

    /// A journal has every digest, and moved data, only after the inputs have passed their checks.
    pub fn by_survey(survey: &Survey) -> Option<Self> {
        (survey.has_read_the_data() && survey.outputs_are_whole()).then_some(Self(()))
    }
}
