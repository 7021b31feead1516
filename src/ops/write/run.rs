//! The steps of a command that writes, in their order.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::command::{Command, OutputRequest, Reporter, Start};
use super::donor::{open_donor, with_job_that_needs_donor};
use super::download::{is_bad_fetch, mount, warn_of_unknown_versions};
use super::earlier_outputs::{find_old_sets, mention_finished_output};
use super::execute::{Planned, execute};
use super::open::{Opened, open};
use super::origin::history_for;
use super::staying::narrow;
use super::unfinished::take_up_job;
use crate::engine::{Destination, Engine, Tuning, clone_block};
use crate::error::Result;
use crate::job::{Job, Mode, Verb};
use crate::model::Model;
use crate::ops::changes::{Resolved, Resolver, Sources};
use crate::ops::report::WriteReport;
use crate::ops::write_options::WriteOptions;
use crate::plan::{PlanOptions, TensorMap};
use crate::progress::Observer;
use crate::record::OwnFile;
use crate::remedy::{Flag, phrase};
use crate::source::{DirCache, Overlay, adapt_to_stored_copy};
use crate::storage::FileSystem;
use crate::{Code, Error, Failure, Finding};

/// This is all that differs between the verbs. It is given damaged models too, for their destination.
pub(crate) type Planner<'a> =
    &'a dyn Fn(&Command<'_>, &mut Reporter<'_>, &Model, PlanOptions<'_>) -> Result<Planned>;

/// Sees an unfinished job through, or else plans and writes the model that `arguments` mean.
pub(crate) fn run(
    (fs, observer, defaults): (&dyn FileSystem, &dyn Observer, Tuning),
    arguments: &[PathBuf],
    options: &WriteOptions,
    output: OutputRequest<'_>,
    planner: Planner<'_>,
) -> Result<WriteReport, Failure<WriteReport>> {
    let (overlay, mut reporter) = (Overlay::new(fs, observer), Reporter::new(observer));
    let threads = options.threads.map_or(defaults.threads, NonZeroUsize::get);
    let engine =
        Engine { fs: &overlay, observer, tuning: Tuning { io: options.io, threads, ..defaults } };
    let command = Command { engine, options, output };
    let outcome = run_steps(command, &overlay, &mut reporter, arguments, planner);
    if outcome.is_ok() && output.verb == Verb::Split {
        // The split is finished, so a failure to look around is no failure of the command.
        let found = find_old_sets(&overlay, &reporter.report).unwrap_or_else(Error::into_problems);
        reporter.note(found.into_iter().map(Finding::into_warning));
    }
    match outcome {
        Ok(()) => Ok(reporter.report),
        Err(error) => {
            let mut error = error.map(|problem| adapt_to_stored_copy(&overlay, problem));
            if reporter.report.model.is_none() {
                error = mention_finished_output(&command, arguments, error);
            }
            Err(Failure { error, report: Box::new(reporter.report) })
        }
    }
}

fn run_steps(
    mut command: Command<'_>,
    overlay: &Overlay<'_>,
    reporter: &mut Reporter<'_>,
    arguments: &[PathBuf],
    planner: Planner<'_>,
) -> Result<()> {
    command.options.check_usage(command.output.destination.is_none())?;
    let arguments = mount(&mut command, overlay, reporter, arguments)?;
    let Some(start) = take_up_job(&command, reporter, &arguments)? else { return Ok(()) };
    let Err(error) = write_model(&command, overlay, reporter, &start, planner) else {
        return Ok(());
    };

    // Files from a server that fail their checksums get one more try. The journal has kept the
    // other files, so only these are fetched.
    let mut errors = error.problems().iter().filter(|problem| problem.is_error());
    if command.output.destination.is_none() || !errors.all(is_bad_fetch) {
        return Err(error);
    }
    let mut warnings = Vec::new();
    for problem in error.problems().iter().filter(|problem| is_bad_fetch(problem)) {
        let warning = adapt_to_stored_copy(overlay, problem.clone());
        if !problem.file.as_deref().is_some_and(|file| overlay.turn_to_server(file)) {
            return Err(error);
        }
        warnings.push(warning.hint("gguf is downloading it once more").into_warning());
    }
    reporter.note(warnings);
    overlay.forget_headers();
    let outcome = write_model(&command, overlay, reporter, &start, planner);
    reporter.report.resumed = None;
    let hint = phrase![
        "it was downloaded twice; try again later, or use ",
        Flag::Abort,
        " and start again with the newest commit"
    ];
    outcome.map_err(|error| error.map(|p| if is_bad_fetch(&p) { p.hint(hint.clone()) } else { p }))
}

fn write_model(
    command: &Command<'_>,
    overlay: &Overlay<'_>,
    reporter: &mut Reporter<'_>,
    start: &Start,
    planner: Planner<'_>,
) -> Result<()> {
    let mut opened = open(command, reporter, start)?;
    reporter.note(warn_of_unknown_versions(overlay, &opened.model, &opened.checksums));
    let (mut changes, mut clone_block) = (Resolved::default(), None);
    if opened.model.is_sound() {
        changes = find_changes(command, overlay, reporter, start, &mut opened)
            .map_err(|error| error.and(std::mem::take(&mut reporter.problems)))?;
        match required_clone_block(command, &opened.model) {
            Ok(block) => clone_block = block,
            Err(problem) => reporter.note([problem]),
        }
    }
    // The plan has a donor only if the result has some of its tensors.
    opened.donor.take_if(|_| changes.tensors.iter().all(|change| change.donor_name.is_none()));
    let tensor_map = map_tensors(&opened, &changes)?;
    let options = PlanOptions {
        changes: &changes.keys,
        tensor_map: tensor_map.as_ref(),
        clone_block,
        piece_len: command.engine.tuning.chunk as u64,
    };
    let mut planned = planner(command, reporter, &opened.model, options)?;
    drop(tensor_map);
    let earlier = start.cleared.as_ref().or(opened.resumed.as_ref());
    if earlier.zip(planned.plan.as_ref()).is_some_and(|(job, new)| !job.plan.has_donor_of(new)) {
        return Err(differs_from_job("the donor has other headers than when the job began"));
    }
    (reporter.report.changes, reporter.report.tensors) = (changes.keys, changes.tensors);
    if let Planned { plan: Some(plan), destination: Some(_) } = &planned {
        opened.history = history_for(command, &opened, plan, &reporter.report.tensors)?;
    }
    if let Planned { plan: Some(plan), destination: Some(destination) } = &mut planned
        && command.options.in_place
    {
        if command.output.verb == Verb::Surgery {
            opened = narrow(command, opened, plan)?;
        }
        plan.keep_discarded_in(OwnFile::Dropped.of(&destination.name));
    }
    let Err(error) = execute(command, reporter, &opened, planned) else {
        return Ok(());
    };
    let mut problems = error.into_problems();
    opened.model.point_at_copies(&DirCache::new(command.engine.fs), &mut problems);
    Error::unless_empty(problems)
}

/// `None` if every tensor stays as it is.
fn map_tensors<'m>(opened: &'m Opened, changes: &Resolved) -> Result<Option<TensorMap<'m>>> {
    if changes.tensors.is_empty() {
        return Ok(None);
    }
    let map = TensorMap::with_changes(&opened.model, opened.donor.as_ref(), &changes.tensors);
    let message = "the model or its donor has other tensors than when the job began";
    map.map(Some).ok_or_else(|| differs_from_job(message))
}

/// The changes of a job were judged for the files that it began with.
fn differs_from_job(message: &str) -> Error {
    let hint = phrase!["undo the job with ", Flag::Abort, ", and give the changes again"];
    Finding::error(Code::InputChanged, message).hint(hint).into()
}

/// A job that starts over keeps its changes, because the files that they came from may be gone. This
/// also opens any donor.
fn find_changes(
    command: &Command<'_>,
    overlay: &Overlay<'_>,
    reporter: &mut Reporter<'_>,
    start: &Start,
    opened: &mut Opened,
) -> Result<Resolved> {
    let Command { engine, options, .. } = command;
    let (model, earlier) = (&opened.model, start.cleared.as_ref().or(opened.resumed.as_ref()));
    if earlier.is_none() && options.resume {
        let problem =
            Finding::about(&model.label, Code::Usage, "has no unfinished job with this output");
        return Err(problem
            .hint(phrase!["leave out ", Flag::Resume, ", and give the changes again"])
            .into());
    }
    if earlier.is_none() && (options.abort || options.changes.is_empty()) {
        return Ok(Resolved::default());
    }
    opened.donor = open_donor(command, overlay, reporter, model, earlier)
        .map_err(|error| with_job_that_needs_donor(engine.fs, earlier, error))?;
    if let Some(Job { request, .. }) = earlier {
        let (keys, tensors) = (request.changes.clone(), request.tensors.clone());
        return Ok(Resolved { keys, tensors, warnings: Vec::new() });
    }
    let resolver = Resolver {
        fs: engine.fs,
        observer: engine.observer,
        model,
        donor: opened.donor.as_ref(),
        sources: &Sources::default(),
        allows_unloadable: options.allow_unloadable,
    };
    let mut changes = resolver.resolve(&options.changes)?;
    let must_load = options.mode() != Mode::Keep && !options.allow_unloadable;
    for warning in std::mem::take(&mut changes.warnings) {
        if must_load && warning.stops_llama_cpp {
            let problem = Finding { code: Code::WouldNotLoad, ..warning.into_error() }
                .detail("llama.cpp would refuse the output, and the inputs would be gone");
            reporter.note([problem
                .hint(phrase!["leave out the change, or the flag that deletes the inputs. If you want this model anyway, add ", Flag::AllowUnloadable])]);
        } else {
            reporter.note([warning]);
        }
    }
    Ok(changes)
}

/// The length of a block, if the command asks for `--reflink`.
pub(super) fn required_clone_block(
    command: &Command<'_>,
    model: &Model,
) -> Result<Option<u64>, Finding> {
    let asks_for_it = command.options.reflink && !command.options.abort;
    let Some(destination) = command.output.destination.filter(|_| asks_for_it) else {
        return Ok(None);
    };
    let Destination { name, .. } = destination(&model.merged_name);
    clone_block(command.engine.fs, &model.files, &name).map(Some)
}
