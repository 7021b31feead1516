//! Refuses with every problem that is known, or carries a plan out.

use std::collections::HashSet;
use std::sync::Arc;

use super::claims::claim_files;
use super::command::{Command, Destination};
use super::finish::finish;
use super::open::Opened;
use super::reporter::Reporter;
use super::undo_files::unedited_header;
use crate::engine::{self, Cloning, Inputs, IntendedOutput, Intent, PreflightReport, Transfer};
use crate::error::Result;
use crate::job::journal::{Job, JobRequest, Mode, Verb, journal_path};
use crate::ops::report::{Outcome, WriteReport};
use crate::plan::Plan;
use crate::storage::with_suffix;
use crate::{Code, Error};

pub(crate) struct Planned {
    /// This is `None` if the model is damaged, or cannot be written as asked.
    pub plan: Option<Plan>,
    /// This is `None` for a stream.
    pub destination: Option<Destination>,
}

pub(super) fn execute(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,

    opened: &Opened,
    Planned { plan, destination }: Planned,
) -> Result<()> {
    let (Command { engine, options, .. }, Opened { model, checksums, .. }) = (*command, opened);
    let (plan, will_be_released) = (plan.map(Arc::new), options.mode() != Mode::Keep);
    let inputs = Inputs { model, checksums, scan: !opened.checks.skips_scan };
    let mut job = None;
    if let (Some(plan), Some(destination)) = (&plan, &destination) {
        let mut request = job_request(command, opened, &reporter.report);
        if request.verb != Verb::Rewrite {
            request.unedited_header = unedited_header(engine.fs, model, plan, &request.changes)?;
        }
        job = Some(Job::new(
            model,
            checksums,
            plan.clone(),
            request,
            journal_path(&destination.name),
        ));
    }
    if options.abort {
        reporter.refuse_if_problems()?;
        let job = job.expect("a model without problems has a plan");
        reporter.report.outcome =
            match engine::undo_copy_of(engine, &model.files, &job, options.dry_run)? {
                false => Outcome::NothingToUndo,
                true if options.dry_run => Outcome::WouldUndo,
                true => Outcome::Undone,
            };
        return Ok(());
    }

    let refused_claims = job.as_ref().map(|job| claim_files(command, job)).transpose()?;
    let mut preflight = preflight(command, opened, job.as_ref(), destination.as_ref());
    reporter.note(std::mem::take(&mut preflight.findings));
    // The pre-flight has better words for a file that both refuse, such as an output that is an input.
    let refused: HashSet<_> = reporter
        .problems
        .iter()
        .filter(|problem| problem.code != Code::OutputExists)
        .map(|problem| problem.file.clone())
        .collect();
    reporter.note(
        refused_claims.into_iter().flatten().filter(|problem| !refused.contains(&problem.file)),
    );
    reporter.report.space = preflight.space.clone();
    if let Some(job) = &job {
        // A run that is refused anyway writes nothing to find this out.
        let is_refused = reporter.problems.iter().any(|problem| problem.code != Code::OutputExists);
        let checked =
            engine::check_namesakes(engine, &model.files, job, options.dry_run || is_refused);
        reporter.note(checked.map_or_else(Error::into_problems, Vec::from_iter));
    }
    if plan.is_some() && will_be_released {
        reporter.note(engine::reasons_to_keep_inputs(inputs, &reporter.report.warnings));
    }
    if let Some(plan) = plan.as_ref().filter(|_| options.dry_run) {
        let compares = preflight.outputs_look_finished;
        reporter.report.cloning = job.as_ref().filter(|_| !compares).and_then(Cloning::of);
        reporter
            .list_outputs(plan, if compares { Outcome::WouldCompare } else { Outcome::WouldWrite });
    }
    reporter.refuse_if_problems()?;
    if options.dry_run {
        return Ok(());
    }

    let Some(job) = job else {
        let plan = plan.expect("a model without problems has a plan");
        reporter.record(&engine::stream(engine, inputs, &plan)?);
        reporter.list_outputs(&plan, Outcome::Streamed);
        return Ok(());
    };
    let transfer = Transfer { engine, inputs, has_inherited_checks: opened.has_inherited_checks };
    let delivery = transfer.deliver(job, &mut preflight)?;
    let objections = engine::reasons_to_keep_inputs(inputs, &delivery.summary.warnings);
    finish(command, reporter, delivery, objections)
}

fn job_request(
    Command { options, output, .. }: &Command<'_>,
    opened: &Opened,
    report: &WriteReport,
) -> JobRequest {
    JobRequest {
        verb: output.verb,
        mode: options.mode(),
        layout: output.layout,
        changes: report.changes.clone(),
        change_flags: opened
            .resumed
            .as_ref()
            .map_or(output.change_flags, |job| &job.change_flags)
            .clone(),
        unedited_header: Vec::new(),
        checks: opened.checks.clone(),
        force: options.force,
        write_checksum: options.write_checksum,
        commit: report.commit.clone().unwrap_or_default(),
    }
}

fn preflight(
    command: &Command<'_>,
    Opened { model, checksums, .. }: &Opened,
    job: Option<&Job>,
    destination: Option<&Destination>,
) -> PreflightReport {
    let mut intent = Intent {
        engine: command.engine,
        inputs: &model.files,
        job,
        outputs: &[],
        mode: command.options.mode(),
        checksum_list: None,
        checksum_list_is_checked: false,
        checksum_sources: &[],
        may_create_folder: false,
        may_replace: command.options.force,
    };
    let Some(Destination { name, may_create_folder }) = destination else {
        return engine::preflight(intent);
    };
    let is_one_file =
        command.output.verb != Verb::Split && job.is_none_or(|job| job.outputs().len() == 1);
    let first = with_suffix(name, if is_one_file { "" } else { "-00001-of-NNNNN.gguf" });
    let (mut outputs, mut sources) = (Vec::new(), Vec::new());
    if let Some(job) = job {
        outputs.extend(job.outputs().iter().map(|o| IntendedOutput { path: &o.path, len: o.len }));
        let joined =
            checksums.joined.iter().filter(|_| !is_one_file || !job.request.changes.is_empty());
        sources
            .extend(checksums.per_file.iter().flatten().chain(joined).map(|known| &*known.origin));
        sources.dedup();
    } else {
        // Only the bytes that are there count, because the sizes in a damaged header mean nothing.
        let data =
            model.shards.iter().map(|shard| shard.len.min(shard.least_len) - shard.header_len());
        outputs
            .push(IntendedOutput { path: &first, len: if is_one_file { data.sum() } else { 0 } });
    }
    let list_path = with_suffix(name, ".sha256");
    if command.options.write_checksum {
        let list = engine::checksum_list(outputs.iter().map(|output| (output.path, [0; 32])));
        intent.checksum_list = Some((&list_path, list.len() as u64));
        intent.checksum_list_is_checked = is_one_file
            && checksums.joined.is_some()
            && job.is_some_and(|job| job.request.changes.is_empty());
    }
    let may_create_folder = *may_create_folder;
    engine::preflight(Intent {
        outputs: &outputs,
        checksum_sources: &sources,
        may_create_folder,
        ..intent
    })
}
