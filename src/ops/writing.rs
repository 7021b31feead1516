//! What every verb that writes has in common: the way from the arguments to a finished job.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::resuming::Wish;
use super::{ModelSummary, Outcome, WriteOptions, WriteReport, choose};
use crate::check::expect;
use crate::error::Result;
use crate::job::{Checks, Job, Mode, Nearby, Request, Verb, journal_path};
use crate::model::checksums::{Checksums, GivenList};
use crate::model::{DirCache, Model, cached_repo, leftovers};
use crate::plan::Plan;
use crate::progress::{Event, Observer};
use crate::storage::{FileKind, FileSystem, Overlay, with_suffix};
use crate::transfer::{Clearance, Engine, Intent, Preflight, Transfer, Tuning};
use crate::transfer::{check_namesakes, checksum_list, reasons_to_keep_inputs};
use crate::{Code, Error, Failure, Finding};

/// Where the outputs of a run go.
pub(super) struct Destination {
    /// The merged file, or the prefix of the shards.
    pub name: PathBuf,
    pub may_create_folder: bool,
}

/// Whether `-o` names a folder: one that exists, or by how it is written.
pub(super) fn is_folder(fs: &dyn FileSystem, path: &Path) -> bool {
    let written = path.as_os_str().as_encoded_bytes();
    written.last().is_some_and(|&last| std::path::is_separator(last.into()))
        || written.ends_with(b"/.")
        || path.file_name().is_none()
        || fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::Folder)
}

pub(super) struct Run<'a> {
    pub overlay: &'a Overlay<'a>,
    pub engine: Engine<'a>,
    pub options: &'a WriteOptions,
    pub wish: Wish<'a>,
    pub report: WriteReport,
    pub nearby: Nearby,
    /// A job that this run has cleared away, in order to do it again from the start.
    pub restarted: Option<Job>,
    checks: Checks,
    problems: Vec<Finding>,
}

impl<'a> Run<'a> {
    pub fn new(
        fs: &'a Overlay<'a>,
        observer: &'a dyn Observer,
        options: &'a WriteOptions,
        defaults: Tuning,
        wish: Wish<'a>,
    ) -> Self {
        let threads = options.threads.map_or(defaults.threads, NonZeroUsize::get);
        let engine =
            Engine { fs, observer, tuning: Tuning { io: options.io, threads, ..defaults } };
        let (report, nearby, restarted, checks, problems) = Default::default();
        Self { overlay: fs, engine, options, wish, report, nearby, restarted, checks, problems }
    }

    /// Sees an unfinished job through, or else runs `verb` on the model that it is given. Returns
    /// the report with or without an error.
    pub fn complete(
        mut self,
        arguments: &[PathBuf],
        verb: impl Fn(&mut Self, &[PathBuf]) -> Result<()>,
    ) -> std::result::Result<WriteReport, Failure<WriteReport>> {
        let outcome = (self.options.check_usage(self.wish.place.is_none()))
            .and_then(|()| self.mount(arguments))
            .and_then(|arguments| self.take_up_job(&arguments))
            .and_then(|model| {
                model.map_or(Ok(()), |model| self.with_a_second_fetch(|run| verb(run, &model)))
            });
        match outcome {
            Ok(()) => Ok(self.report),
            Err(error) => {
                let error = self.mention_finished_output(arguments, error);
                Err(Failure { error, report: Box::new(self.report) })
            }
        }
    }

    /// Warnings go out at once. Errors wait until all are known.
    pub fn note(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if finding.is_error() {
                self.problems.push(finding);
            } else if !self.report.warnings.contains(&finding) {
                self.engine.observer.on_event(Event::Warning(&finding));
                self.report.warnings.push(finding);
            }
        }
    }

    pub fn open(&mut self, arguments: &[PathBuf], sets_only: bool) -> Result<(Model, Checksums)> {
        let fs = self.engine.fs;
        let (candidate, warnings) = choose::one_model(fs, arguments, sets_only, &self.nearby)?;
        let around = DirCache::new(fs);
        let mut model = Model::open(&around, &candidate);
        if !model.is_sound() {
            self.nearby.explain_model(fs, &candidate.paths, &mut model.findings);
        } else if self.options.mode() != Mode::Keep {
            self.check_no_job_needs(&candidate.paths)?;
        }
        self.report.model = Some(ModelSummary::of(&model));
        self.report.leftovers = leftovers(&around, &model);
        let first_hops = model.files.iter().take(1).flat_map(|file| around.hops(&file.path));
        self.report.cached_repo = first_hops.into_iter().find_map(|hop| cached_repo(&hop));

        let list = self.options.checksums.as_deref().and_then(|path| self.read_list(path));
        let mut checksums = Checksums::find(&around, &model, list.as_ref());
        self.checks = self.gather_checks(&model, &mut checksums)?;
        self.report.checksums.origins =
            checksums.origins().into_iter().map(Path::to_owned).collect();
        self.report.checksums.known = checksums.covered();

        self.note(warnings);
        self.note(model.findings.clone());
        self.note(checksums.findings.clone());
        self.warn_of_unknown_versions(&model, &checksums);
        if self.checks.require_checksums {
            self.note(checksums.require_all(&model));
        }
        self.note(self.checks.expect_tensors.and_then(|count| expect::tensor_count(&model, count)));
        Ok((model, checksums))
    }

    fn read_list(&mut self, path: &Path) -> Option<GivenList> {
        let list =
            GivenList::read(self.engine.fs, path).map_err(|problem| self.note([problem])).ok()?;
        if !list.is_about_files() {
            let problem =
                Finding::about(path, Code::BadChecksumList, "lists tensors' checksums, not files'");
            self.note([problem.hint("check it with `gguf verify --checksums`, before or after")]);
        }
        Some(list)
    }

    /// Refuses with every problem so far, or carries the plan out. A damaged model has no plan,
    /// and a stream no destination.
    pub fn execute(
        &mut self,
        model: &Model,
        plan: Option<&Plan<'_>>,
        to: Option<&Destination>,
    ) -> Result<()> {
        let WriteOptions { dry_run, force, write_checksum, .. } = *self.options;
        let (verb, layout, mode) = (self.wish.verb, self.wish.layout, self.options.mode());
        let commit = self.report.commit.clone().unwrap_or_default();
        let checks = self.checks.clone();
        let request = Request { verb, mode, layout, checks, force, write_checksum, commit };
        let piece_len = self.engine.tuning.chunk as u64;
        let job =
            plan.zip(to).map(|(p, to)| Job::new(p, request, journal_path(&to.name), piece_len));
        if self.options.abort {
            Error::unless_empty(std::mem::take(&mut self.problems))?;
            return self.undo_copy_of(&job.expect("a model without problems has a plan"));
        }
        let outputs = job.iter().flat_map(|job| &job.files.output).map(|file| file.path.clone());
        self.check_no_job_needs(&outputs.collect::<Vec<_>>())?;
        let mut clearance = self.preflight(model, plan, job.as_ref(), to);
        self.note(std::mem::take(&mut clearance.findings));
        if let Some(job) = &job {
            // A run that is refused anyway writes nothing to find this out.
            let may_not_write =
                dry_run || self.problems.iter().any(|p| p.code != Code::OutputExists);
            let checked = check_namesakes(self.engine.fs, &model.files, job, may_not_write);
            self.note(checked.map_or_else(Error::into_problems, Vec::from_iter));
        }
        if let Some(plan) = plan.filter(|_| mode != Mode::Keep) {
            self.note(reasons_to_keep_inputs(plan, &self.report.warnings));
        }
        self.report.space = clearance.space.clone();
        if let Some(plan) = plan.filter(|_| dry_run) {
            let compares = clearance.outputs_look_finished;
            self.list_planned(
                plan,
                if compares { Outcome::WouldCompare } else { Outcome::WouldWrite },
            );
        }
        Error::unless_empty(std::mem::take(&mut self.problems))?;
        let plan = plan.expect("a model without problems has a plan");
        if dry_run {
            return Ok(());
        }
        let verify = !self.checks.skips_read_back;
        let transfer = Transfer { engine: self.engine, plan, verify, hash_outputs: write_checksum };
        let Some(job) = job else {
            let passed = transfer.stream()?;
            self.list_planned(plan, Outcome::Streamed);
            self.record(&passed);
            return Ok(());
        };
        let delivery = transfer.deliver(job, &mut clearance)?;
        let keep_inputs = reasons_to_keep_inputs(plan, &delivery.passed.omissions);
        self.conclude(delivery, mode != Mode::Keep, keep_inputs)
    }

    fn preflight(
        &self,
        model: &Model,
        plan: Option<&Plan<'_>>,
        job: Option<&Job>,
        to: Option<&Destination>,
    ) -> Clearance {
        let mut preflight = Preflight {
            fs: self.engine.fs,
            tuning: self.engine.tuning,
            inputs: &model.files,
            job,
            outputs: &[],
            checksum_file: None,
            checksum_file_is_checked: false,
            checksum_sources: &[],
            may_create_folder: false,
            may_replace: self.options.force,
            releases_inputs: self.options.mode() != Mode::Keep,
            in_place: self.options.in_place,
        };
        let Some(Destination { name, may_create_folder }) = to else { return preflight.run() };
        let is_one_file = self.wish.verb == Verb::Merge;
        let first = with_suffix(name, if is_one_file { "" } else { "-00001-of-NNNNN.gguf" });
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
            let len = if is_one_file { data.sum() } else { 0 };
            outputs.push(Intent { path: &first, len, header: None });
        }
        let checksum_file = with_suffix(name, ".sha256");
        if self.options.write_checksum {
            let list = checksum_list(outputs.iter().map(|output| (output.path, [0; 32])));
            preflight.checksum_file = Some((&checksum_file, list.len() as u64));
            preflight.checksum_file_is_checked =
                is_one_file && plan.is_some_and(|plan| plan.checksums.joined.is_some());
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
}
