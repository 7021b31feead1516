//! The table of recovery: from how far a job got and what is on the disk, to what is done next.

use crate::engine::workspace::Purpose;
use crate::job::{Job, JobProgress, JobStage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Finish,
    Undo,
}

/// How far a job got, according to its journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Milestone {
    /// No input can have been touched: this is a copy, or an in-place job without its digests.
    Begun,
    /// An in-place job has its digests. The record of its first cut may have been torn off.
    Hashed,
    Moving,
    Undoing,
    /// A copy is committed, and all its inputs are still there.
    Copied,
    /// The job is committed, and its inputs have been cut or partly deleted.
    Committed,
}

impl Milestone {
    pub fn of(job: &Job, progress: &JobProgress, has_every_input: bool) -> Self {
        // The donor may be gone, so the digests must be the proof for deleting, and no new comparison.
        let can_be_compared = has_every_input && !(job.has_donor() && job.releases_inputs());
        match progress.stage {
            JobStage::Committed if !job.is_in_place() && can_be_compared => Self::Copied,
            JobStage::Committed => Self::Committed,
            _ if !job.is_in_place() || !progress.has_every_digest(job) => Self::Begun,
            JobStage::Undoing => Self::Undoing,
            JobStage::Writing if progress.moved_from.is_empty() => Self::Hashed,
            JobStage::Writing => Self::Moving,
        }
    }
}

/// What the survey found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OnDisk {
    /// The outputs hold every piece.
    WholeOutputs,
    /// The inputs of this in-place job hold what the outputs lack.
    FillableOutputs,
    /// An output is gone or spoiled, but the inputs are whole or can be made so.
    UnusableOutputs,
    /// Some data is on neither side, or an input is not the job's own.
    Loss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Touch nothing, because a committed job cannot be undone.
    Refuse,
    /// Touch nothing, and name the inputs that have to be downloaded again.
    ReportLoss,
    /// Remove the job's files. To finish, an ordinary run follows.
    Discard,
    /// Give the inputs their data back and remove the job's files. To finish, an ordinary run follows.
    MoveBack,
    /// Move the rest of the data, commit, and release the inputs.
    MoveForward,
    /// Give the outputs their names. Unless the job has a donor, an ordinary run follows, and compares
    /// them with the inputs.
    Name,
    /// Give the outputs their names, and release what is left of the inputs.
    Release,
}

/// What the survey has to find out.
pub(super) fn purpose(goal: Goal, milestone: Milestone) -> Purpose {
    match (goal, milestone) {
        (_, Milestone::Begun) => Purpose::Discard,
        (_, Milestone::Hashed | Milestone::Undoing) | (Goal::Undo, Milestone::Moving) => {
            Purpose::Undo
        }
        (_, Milestone::Copied) => Purpose::Name,
        (_, Milestone::Moving | Milestone::Committed) => Purpose::Finish,
    }
}

pub(super) fn next_step(goal: Goal, milestone: Milestone, on_disk: OnDisk) -> Step {
    use Milestone::{Begun, Committed, Copied, Hashed, Moving, Undoing};
    use OnDisk::{FillableOutputs, Loss, UnusableOutputs, WholeOutputs};
    match (goal, milestone, on_disk) {
        (Goal::Undo, Copied | Committed, _) => Step::Refuse,
        (_, _, Loss) => Step::ReportLoss,
        (_, Begun, _) => Step::Discard,
        (_, Hashed | Undoing, _) | (Goal::Undo, Moving, _) => Step::MoveBack,
        (Goal::Finish, Moving, WholeOutputs | FillableOutputs) => Step::MoveForward,
        (Goal::Finish, Moving, UnusableOutputs) => Step::MoveBack,
        (Goal::Finish, Copied, WholeOutputs) => Step::Name,
        (Goal::Finish, Committed, WholeOutputs) => Step::Release,
        (Goal::Finish, Committed, FillableOutputs) => Step::MoveForward,
        (Goal::Finish, Copied, FillableOutputs) => Step::Discard,
        (Goal::Finish, Copied | Committed, UnusableOutputs) => Step::Discard,
    }
}

#[cfg(test)]
mod tests {
    use super::Milestone::*;
    use super::Step::*;
    use super::*;

    const COLUMNS: [OnDisk; 4] =
        [OnDisk::WholeOutputs, OnDisk::FillableOutputs, OnDisk::UnusableOutputs, OnDisk::Loss];

    #[rustfmt::skip]
    const TABLE: [(Goal, Milestone, [Step; 4]); 12] = [
        (Goal::Finish, Begun,     [Discard,     Discard,     Discard,  ReportLoss]),
        (Goal::Finish, Hashed,    [MoveBack,    MoveBack,    MoveBack, ReportLoss]),
        (Goal::Finish, Moving,    [MoveForward, MoveForward, MoveBack, ReportLoss]),
        (Goal::Finish, Undoing,   [MoveBack,    MoveBack,    MoveBack, ReportLoss]),
        (Goal::Finish, Copied,    [Name,        Discard,     Discard,  ReportLoss]),
        (Goal::Finish, Committed, [Release,     MoveForward, Discard,  ReportLoss]),
        (Goal::Undo,   Begun,     [Discard,     Discard,     Discard,  ReportLoss]),
        (Goal::Undo,   Hashed,    [MoveBack,    MoveBack,    MoveBack, ReportLoss]),
        (Goal::Undo,   Moving,    [MoveBack,    MoveBack,    MoveBack, ReportLoss]),
        (Goal::Undo,   Undoing,   [MoveBack,    MoveBack,    MoveBack, ReportLoss]),
        (Goal::Undo,   Copied,    [Refuse,      Refuse,      Refuse,   Refuse]),
        (Goal::Undo,   Committed, [Refuse,      Refuse,      Refuse,   Refuse]),
    ];

    #[test]
    fn every_situation_has_its_step() {
        for (goal, milestone, steps) in TABLE {
            let found = COLUMNS.map(|on_disk| next_step(goal, milestone, on_disk));
            assert_eq!(found, steps, "{goal:?} {milestone:?}");
        }
    }

    #[test]
    fn a_step_that_moves_or_releases_data_follows_a_survey_of_both_sides() {
        for (goal, milestone, steps) in TABLE {
            let has_read_both = matches!(purpose(goal, milestone), Purpose::Finish | Purpose::Undo);
            let needs_both =
                steps.iter().any(|step| matches!(step, MoveBack | MoveForward | Release));
            assert!(has_read_both || !needs_both, "{goal:?} {milestone:?}");
        }
    }
}
