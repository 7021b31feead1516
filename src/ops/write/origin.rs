//! Gives the outputs of a job their origin record, and removes that of inputs which it has deleted.

use super::undo_files::is_about_input;
use crate::Code;
use crate::engine::{FinishedJob, JobOrigin};
use crate::error::Result;
use crate::model::Model;
use crate::model::edits::{EditPaths, EditRecord};
use crate::storage::FileSystem;

/// What a job's plan does not say of its inputs.
pub(super) struct InputFacts {
    edits: Option<EditRecord>,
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
            return Ok(Self { edits: model.edits_of(0).cloned(), can_be_rebuilt });
        }
        let undo = EditPaths::of(&finished.job.inputs()[0].path).undo;
        Ok(match EditRecord::read(fs, &undo)?.filter(|record| !record.restores_original()) {
            Some(record) if is_about_input(&record, &finished.job, 0) => {
                Self { edits: Some(record), can_be_rebuilt: true }
            }
            // The first input may have matched its checksum with another header than it had.
            Some(_) => Self {
                edits: None,
                can_be_rebuilt: finished.job.request.unedited_header.is_empty(),
            },
            None => Self { edits: None, can_be_rebuilt: true },
        })
    }

    pub fn origin<'a>(
        &'a self,
        fs: &'a dyn FileSystem,
        finished: &'a FinishedJob<'_>,
    ) -> JobOrigin<'a> {
        JobOrigin {
            fs,
            job: &finished.job,
            edits: self.edits.as_ref(),
            can_be_rebuilt: self.can_be_rebuilt,
            were_present: finished.summary.was_present,
        }
    }
}
