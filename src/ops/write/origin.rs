//! Gives the outputs of a job their origin record, and removes that of inputs which it has deleted.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::command::Command;
use super::open::Opened;
use super::undo_files::is_about_input;
use crate::checksums::Checksums;
use crate::engine::{BeforeSurgery, FinishedJob, JobOrigin, history_before_surgery};
use crate::error::Result;
use crate::job::Verb;
use crate::model::Model;
use crate::model::edits::{EditPaths, Edits, SetRecord, TensorChange};
use crate::plan::Plan;
use crate::remedy::{Flag, Invocation};
use crate::source::DirCache;
use crate::storage::FileSystem;
use crate::{Code, Finding};

/// What the record of the outputs has to know from before a surgery. The plan still has every shard.
pub(super) fn history_for(
    command: &Command<'_>,
    Opened { model, checksums, donor, .. }: &Opened,
    plan: &Plan,
    changes: &[TensorChange],
) -> Result<Vec<u8>> {
    if command.options.abort || !changes.iter().any(TensorChange::moves_data) {
        return Ok(Vec::new());
    }
    let staying = (command.output.verb == Verb::Surgery).then(|| plan.staying_shards());
    let (donor, staying_shards) = (donor.as_ref(), staying.as_deref());
    let is_dry_run = command.options.dry_run;
    let before = BeforeSurgery { model, checksums, donor, changes, staying_shards, is_dry_run };
    history_before_surgery(command.engine, before)
}

/// The lists that know the outputs of a surgery by their names. The job's own list is seen to elsewhere.
pub(super) fn warn_of_outdated_lists(
    fs: &dyn FileSystem,
    FinishedJob { job, summary, .. }: &FinishedJob<'_>,
) -> Vec<Finding> {
    let (dirs, own) = (&DirCache::new(fs), job.checksum_list_path());
    let outputs = job.outputs().iter().filter(|_| !summary.was_present);
    let lines = outputs.flat_map(|output| Checksums::listed_for(dirs, &output.path));
    let mut lists = BTreeSet::from_iter(lines.map(|line| line.origin));
    lists.retain(|list| dirs.absolute(list) != dirs.absolute(&own));
    let renew = Invocation::new("edit", [&*job.outputs()[0].path]).flag(Flag::WriteChecksum);
    let warn = |list: &PathBuf| {
        Finding::about(
            list,
            Code::BadChecksumList,
            "has the checksum of an earlier file of this name",
        )
        .command("to renew the list:", renew.clone())
        .into_warning()
    };
    lists.iter().map(warn).collect()
}

/// What a job's plan does not say of its inputs.
pub(super) struct InputFacts {
    edits: Edits,
    can_be_rebuilt: bool,
}

impl InputFacts {
    /// Without the `model`, the job has been taken up from its journal.
    pub fn of(
        fs: &dyn FileSystem,
        finished: &FinishedJob<'_>,
        model: Option<&Model>,
    ) -> Result<Self> {
        if let Some(model) = model {
            let warnings = &finished.summary.warnings;
            let has_bytes_left_out = warnings.iter().any(|w| w.code == Code::BytesOmitted);
            let can_be_rebuilt = !has_bytes_left_out && !model.has_joined_shards();
            return Ok(Self { edits: model.edits.clone(), can_be_rebuilt });
        }
        let (job, mut facts) = (&finished.job, Self { edits: Edits::new(), can_be_rebuilt: true });
        let stored = SetRecord::read(fs, &EditPaths::of(&job.inputs()[0].path).undo)?;
        for (index, record) in stored.iter().flat_map(SetRecord::records) {
            if record.restores_original() {
                continue;
            } else if is_about_input(record, job, index) {
                facts.edits.insert(index, record.clone());
            } else {
                // The input may have matched its checksum with another header than it had.
                facts.can_be_rebuilt &= job.request.unedited_header.is_empty();
            }
        }
        Ok(facts)
    }

    pub fn origin<'a>(
        &'a self,
        fs: &'a dyn FileSystem,
        finished: &'a FinishedJob<'_>,
    ) -> JobOrigin<'a> {
        JobOrigin {
            fs,
            job: &finished.job,
            edits: &self.edits,
            can_be_rebuilt: self.can_be_rebuilt,
            were_present: finished.summary.was_present,
        }
    }
}
