//! The end of a run that writes: the checksum list, the deleting, and the report of both.

use super::writing::Run;
use super::{Outcome, OutputFile, ReadBack};
use crate::error::Result;
use crate::job::Job;
use crate::plan::Plan;
use crate::storage::leads_to;
use crate::transfer::{Delivery, Passed};
use crate::{Code, Error, Finding};

impl Run<'_> {
    /// All that follows the commit. `objections` are the reasons not to release the inputs.
    pub fn conclude(
        &mut self,
        mut delivery: Delivery<'_>,
        releases: bool,
        objections: Vec<Finding>,
    ) -> Result<()> {
        let outcome = if delivery.was_present { Outcome::AlreadyThere } else { Outcome::Written };
        self.list_outputs(&delivery.job, outcome);
        self.record(&delivery.passed);
        let past_cache = self.report.space.as_ref().is_some_and(|space| space.reads_past_cache);
        let how = if past_cache { ReadBack::PastCache } else { ReadBack::MaybeCached };
        self.report.read_back = delivery.verified.then_some(how);

        let outcome = self.write_checksums(&mut delivery).and_then(|()| match releases {
            true => Error::unless_empty(objections)
                .and_then(|()| delivery.release_inputs(&mut self.report.deleted)),
            false => Ok(()),
        });
        let folder = delivery.job.folder().to_owned();
        let outcome = delivery.end(outcome);
        // Only for the report, so a failure here changes nothing.
        let volume = self.engine.fs.volume(&folder);
        self.report.free_afterwards = volume.ok().and_then(|volume| volume.available);
        outcome
    }

    fn write_checksums(&mut self, delivery: &mut Delivery<'_>) -> Result<()> {
        let (fs, list) = (self.engine.fs, delivery.job.journal.with_extension("sha256"));
        let origins = &self.report.checksums.origins;
        let is_stale = |old| !origins.iter().any(|origin| leads_to(fs, origin, &old));
        if self.options.write_checksum {
            // Only a job that began with both flags has checked that the list is not the inputs'.
            let replace = self.options.force && delivery.job.request.write_checksum;
            let written = delivery.write_checksums(&list, replace);
            for (output, sha256) in self.report.outputs.iter_mut().zip(&delivery.passed.sha256) {
                output.sha256 = Some(*sha256);
            }
            self.report.checksum_file = written.map(|()| Some(list))?;
        } else if !delivery.was_present && fs.stat(&list).is_ok_and(is_stale) {
            let predicate = "is from before this run, and may not match the output";
            let warning = Finding::about(&list, Code::OutputExists, predicate);
            self.note([warning.hint("--write-checksum with --force renews it").into_warning()]);
        }
        Ok(())
    }

    pub fn record(&mut self, passed: &Passed) {
        self.report.checksums.matched = passed.inputs_matched;
        self.report.resumed = self.report.resumed.or(Some(passed.kept_bytes).filter(|&n| n > 0));
        self.note(passed.changes.iter().chain(&passed.omissions).cloned());
    }

    pub fn list_planned(&mut self, plan: &Plan<'_>, outcome: Outcome) {
        let outputs =
            plan.outputs.iter().map(|o| OutputFile::new(&o.path, o.len, o.tensors.len() as u64));
        (self.report.outcome, self.report.outputs) = (outcome, outputs.collect());
    }

    pub fn list_outputs(&mut self, job: &Job, outcome: Outcome) {
        let outputs =
            job.files.output.iter().map(|o| OutputFile::new(&o.path, o.len, o.tensor_count));
        (self.report.outcome, self.report.outputs) = (outcome, outputs.collect());
    }
}
