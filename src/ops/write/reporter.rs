//! Collects the report and the problems of a command that writes.

use std::collections::HashSet;

use crate::engine::Summary;
use crate::error::Result;
use crate::ops::report::{Outcome, OutputFile, WriteReport};
use crate::plan::Plan;
use crate::progress::{Event, Observer};
use crate::{Error, Finding};

pub(crate) struct Reporter<'a> {
    observer: &'a dyn Observer,
    pub report: WriteReport,
    /// These errors wait until all are known.
    pub problems: Vec<Finding>,
    /// The messages of the warnings so far. A run that starts over finds the same ones again.
    warned: HashSet<String>,
}

impl<'a> Reporter<'a> {
    pub fn new(observer: &'a dyn Observer) -> Self {
        Self {
            observer,
            report: WriteReport::default(),
            problems: Vec::new(),
            warned: HashSet::new(),
        }
    }

    /// Warnings go out at once. Errors wait for `refuse_if_problems`.
    pub fn note(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if finding.is_error() {
                self.problems.push(finding);
            } else if self.warned.insert(finding.message.clone()) {
                self.observer.on_event(Event::Warning(&finding));
                self.report.warnings.push(finding);
            }
        }
    }

    pub fn refuse_if_problems(&mut self) -> Result<()> {
        Error::unless_empty(std::mem::take(&mut self.problems))
    }

    pub fn list_outputs(&mut self, plan: &Plan, outcome: Outcome) {
        let outputs =
            plan.files.output.iter().map(|o| OutputFile::new(&o.path, o.len, o.tensor_count));
        (self.report.outcome, self.report.outputs) = (outcome, outputs.collect());
    }

    pub fn record(&mut self, summary: &Summary) {
        self.report.checksums.matched = summary.inputs_matched;
        self.report.checksums.known = self.report.checksums.known.max(summary.inputs_matched);
        self.report.cloning = summary.cloning;
        self.report.scanned = summary.was_scanned;
        self.report.resumed = Some(summary.kept_bytes).filter(|&bytes| bytes > 0);
        self.note(summary.warnings.iter().cloned());
    }
}
