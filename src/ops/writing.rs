//! What every verb that writes has in common: the options, and the way from plan to report.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::{IoMode, ModelSummary, Outcome, OutputFile, ReadBack, WriteReport, choose};
use crate::error::Result;
use crate::model::checksums::{Checksums, GivenList};
use crate::model::{Model, Surroundings, cached_repo, leftovers};
use crate::plan::Plan;
use crate::progress::{Event, Observer};
use crate::storage::{FileKind, FileSystem, folder_of, leads_to};
use crate::transfer::{
    Clearance, Intent, Passed, Preflight, Transfer, Tuning, reasons_to_keep_inputs,
};
use crate::{Code, Error, Failure, Finding};

/// The options of every verb that writes. The default is a verified copy that deletes nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WriteOptions {
    /// Run the pre-flight only: read headers, and write or delete nothing.
    pub dry_run: bool,
    /// Replace outputs that exist. They survive until the new ones are complete.
    pub force: bool,
    /// Delete the inputs once the outputs are synced and verified.
    pub delete_inputs: bool,
    /// Skip the read-back. Published checksums are still checked, and the outputs still synced.
    pub no_verify: bool,
    /// Write the outputs' SHA-256 to a list beside them.
    pub write_checksum: bool,
    /// A list of the inputs' checksums. It outranks those that are found unasked.
    pub checksums: Option<PathBuf>,
    /// Refuse unless every input has a published checksum.
    pub require_checksums: bool,
    /// How to read and write.
    pub io: IoMode,
    /// How many threads to use, instead of the default.
    pub threads: Option<NonZeroUsize>,
}

/// Where the outputs of a run go.
pub(super) enum Destination {
    Files {
        /// The output to check in the pre-flight, even if the model is too damaged to plan for.
        first: PathBuf,
        is_one_file: bool,
        checksum_file: PathBuf,
        may_create_folder: bool,
    },
    Stdout,
}

/// Whether `-o` names a folder: one that exists, or by how it is written.
pub(super) fn is_folder(fs: &dyn FileSystem, path: &Path) -> bool {
    let written = path.as_os_str().as_encoded_bytes();
    written.ends_with(b"/")
        || written.ends_with(b"/.")
        || path.file_name().is_none()
        || fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::Folder)
}

pub(super) struct Run<'a> {
    fs: &'a dyn FileSystem,
    observer: &'a dyn Observer,
    options: &'a WriteOptions,
    tuning: Tuning,
    report: WriteReport,
    problems: Vec<Finding>,
}

impl<'a> Run<'a> {
    pub fn new(
        fs: &'a dyn FileSystem,
        observer: &'a dyn Observer,
        options: &'a WriteOptions,
        defaults: Tuning,
    ) -> Self {
        let threads = options.threads.map_or(defaults.threads, NonZeroUsize::get);
        let tuning = Tuning { io: options.io, threads, ..defaults };
        Self { fs, observer, options, tuning, report: WriteReport::default(), problems: Vec::new() }
    }

    /// Runs `verb`, and returns the report with or without its error.
    pub fn complete(
        mut self,
        verb: impl FnOnce(&mut Self) -> Result<()>,
    ) -> std::result::Result<WriteReport, Failure<WriteReport>> {
        match verb(&mut self) {
            Ok(()) => Ok(self.report),
            Err(error) => Err(Failure { error, report: Box::new(self.report) }),
        }
    }

    /// Warnings go out at once. Errors wait until all are known.
    pub fn note(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if finding.is_error() {
                self.problems.push(finding);
            } else {
                self.observer.on_event(Event::Warning(&finding));
                self.report.warnings.push(finding);
            }
        }
    }

    pub fn check_usage(&self, to_stdout: bool) -> Result<()> {
        let options = self.options;
        let (message, hint) = if options.delete_inputs && options.no_verify {
            ("inputs cannot be deleted with --no-verify", "they are only deleted after a read-back")
        } else if options.delete_inputs && to_stdout {
            ("inputs cannot be deleted with -o -", "a stream cannot be read back; write to a file")
        } else if options.write_checksum && to_stdout {
            ("--write-checksum cannot be used with -o -", "pipe the stream through sha256sum")
        } else {
            return Ok(());
        };
        Err(Finding::error(Code::Usage, message).hint(hint).into())
    }

    pub fn open(&mut self, arguments: &[PathBuf], sets_only: bool) -> Result<(Model, Checksums)> {
        let (candidate, warnings) = choose::one_model(self.fs, arguments, sets_only)?;
        let around = Surroundings::new(self.fs);
        let model = Model::open(&around, &candidate);
        self.report.model = Some(ModelSummary::of(&model));
        self.report.leftovers = leftovers(&around, &model);
        let first_hops = model.files.iter().take(1).flat_map(|file| around.hops(&file.path));
        self.report.cached_repo = first_hops.into_iter().find_map(|hop| cached_repo(&hop));

        let list = self.options.checksums.as_deref().and_then(|path| self.read_list(path));
        let checksums = Checksums::find(&around, &model, list.as_ref());
        self.report.checksums.origins =
            checksums.origins().into_iter().map(Path::to_owned).collect();
        self.report.checksums.known = checksums.covered();

        self.note(warnings);
        self.note(model.findings.clone());
        self.note(checksums.findings.clone());
        if self.options.require_checksums {
            self.note(checksums.require_all(&model));
        }
        Ok((model, checksums))
    }

    fn read_list(&mut self, path: &Path) -> Option<GivenList> {
        let list = GivenList::read(self.fs, path).map_err(|problem| self.note([problem])).ok()?;
        if !list.is_about_files() {
            let problem =
                Finding::about(path, Code::BadChecksumList, "lists tensors' checksums, not files'");
            self.note([problem.hint("check it with `gguf verify --checksums`, before or after")]);
        }
        Some(list)
    }

    /// Refuses with every problem so far, or carries the plan out. A damaged model has no plan.
    pub fn execute(
        &mut self,
        model: &Model,
        plan: Option<&Plan<'_>>,
        to: &Destination,
    ) -> Result<()> {
        let mut clearance = self.preflight(model, plan, to);
        self.note(std::mem::take(&mut clearance.findings));
        if let Some(plan) = plan.filter(|_| self.options.delete_inputs) {
            self.note(reasons_to_keep_inputs(plan, &self.report.warnings));
        }
        self.report.space = clearance.space.clone();
        if let Some(plan) = plan.filter(|_| self.options.dry_run) {
            let compares = clearance.outputs_look_finished;
            let outcome = if compares { Outcome::WouldCompare } else { Outcome::WouldWrite };
            self.list_outputs(plan, outcome, &[]);
        }
        Error::unless_empty(std::mem::take(&mut self.problems))?;
        let plan = plan.expect("a model without problems has a plan");
        if self.options.dry_run {
            return Ok(());
        }
        let transfer = Transfer {
            fs: self.fs,
            observer: self.observer,
            plan,
            tuning: self.tuning,
            verify: !self.options.no_verify,
            hash_outputs: self.options.write_checksum,
        };
        match to {
            Destination::Stdout => {
                transfer.stream().map(|p| self.record(plan, Outcome::Streamed, &p))
            }
            Destination::Files { first, checksum_file, .. } => {
                let outcome = self.write_files(&transfer, &clearance, checksum_file);
                // Only for the report, so a failure here changes nothing.
                let volume = self.fs.volume(folder_of(first));
                self.report.free_afterwards = volume.ok().and_then(|volume| volume.available);
                outcome
            }
        }
    }

    fn preflight(&self, model: &Model, plan: Option<&Plan<'_>>, to: &Destination) -> Clearance {
        let mut preflight = Preflight {
            fs: self.fs,
            inputs: &model.files,
            outputs: &[],
            checksum_file: None,
            checksum_file_is_checked: false,
            checksum_sources: &[],
            may_create_folder: false,
            may_replace: self.options.force,
            releases_inputs: self.options.delete_inputs,
        };
        let Destination::Files { first, is_one_file, checksum_file, may_create_folder } = to else {
            return preflight.run();
        };
        let planned = plan.map_or(&[][..], |plan| &plan.outputs);
        let mut outputs: Vec<_> = (planned.iter())
            .map(|output| Intent {
                path: &output.path,
                len: output.len,
                header: Some(&output.header),
            })
            .collect();
        if plan.is_none() {
            // Only bytes that are there: the sizes in a damaged header mean nothing.
            let data = model.shards.iter().map(|s| s.len.min(s.least_len) - s.header_len());
            outputs.push(Intent {
                path: first,
                len: if *is_one_file { data.sum() } else { 0 },
                header: None,
            });
        }
        if self.options.write_checksum {
            let list = Transfer::checksum_list(outputs.iter().map(|output| (output.path, [0; 32])));
            preflight.checksum_file = Some((checksum_file, list.len() as u64));
            preflight.checksum_file_is_checked =
                *is_one_file && plan.is_some_and(|plan| plan.checksums.joined.is_some());
        }
        let published = plan.iter().flat_map(|plan| &plan.checksums.per_file).flatten();
        let joined = plan.and_then(|plan| plan.checksums.joined.as_ref()).filter(|_| !is_one_file);
        let sources: Vec<_> = published.chain(joined).map(|published| &*published.origin).collect();
        Preflight {
            outputs: &outputs,
            checksum_sources: &sources,
            may_create_folder: *may_create_folder,
            ..preflight
        }
        .run()
    }

    fn write_files(
        &mut self,
        transfer: &Transfer<'_>,
        clearance: &Clearance,
        list: &Path,
    ) -> Result<()> {
        let origins = &self.report.checksums.origins;
        let had_list = (self.fs.stat(list))
            .is_ok_and(|old| !origins.iter().any(|origin| leads_to(self.fs, origin, &old)));
        let delivery = transfer.deliver(clearance)?;
        let outcome = if delivery.was_present { Outcome::AlreadyThere } else { Outcome::Written };
        self.record(transfer.plan, outcome, &delivery.passed);
        let how =
            if clearance.reads_past_cache { ReadBack::PastCache } else { ReadBack::MaybeCached };
        self.report.read_back = delivery.verified.then_some(how);

        if self.options.write_checksum {
            transfer.write_checksums(list, &delivery, self.options.force)?;
            self.report.checksum_file = Some(list.to_owned());
        } else if had_list && !delivery.was_present {
            let warning = Finding::about(
                list,
                Code::OutputExists,
                "is from before this run, and may not match the output",
            );
            self.note([warning.hint("--write-checksum with --force renews it").into_warning()]);
        }
        if self.options.delete_inputs {
            transfer.release_inputs(&delivery, &self.report.warnings, &mut self.report.deleted)?;
        }
        Ok(())
    }

    fn record(&mut self, plan: &Plan<'_>, outcome: Outcome, passed: &Passed) {
        self.list_outputs(plan, outcome, &passed.sha256);
        self.report.checksums.matched = passed.inputs_matched;
        self.note(passed.omissions.clone());
    }

    fn list_outputs(&mut self, plan: &Plan<'_>, outcome: Outcome, sha256: &[[u8; 32]]) {
        self.report.outcome = outcome;
        self.report.outputs = (plan.outputs.iter().enumerate())
            .map(|(index, output)| OutputFile {
                path: output.path.clone(),
                bytes: output.len,
                tensor_count: output.tensors.len() as u64,
                sha256: sha256.get(index).copied(),
            })
            .collect();
    }
}
