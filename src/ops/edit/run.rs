//! The entries to `edit`, and the edit that writes a copy: an ordinary job, which clones where it can.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::checks::{check_form, check_set_stays_one};
use super::editor::{Editor, open_model};
use super::in_place::edit_in_place;
use super::models::{FoundModels, Target};
use super::options::{EditAllReport, EditOptions, EditReport, ModelEdit, ONE_COPY_AT_A_TIME};
use super::surgery::{has_empty_journal, is_surgery, operate};
use super::together::edit_together;
use crate::display::Count;
use crate::engine::{Engine, Tuning, clone_block};
use crate::error::Result;
use crate::job::{Layout, Verb};
use crate::model::{Model, ModelKind};
use crate::ops::report::{Outcome, WriteReport};
use crate::ops::write::{self, Destination, OutputRequest, Planned, is_folder};
use crate::ops::write_options::misuse;
use crate::plan::{self, Padding, PlanOptions};
use crate::progress::Observer;
use crate::remedy::{Flag, phrase, verb};
use crate::storage::{FileSystem, LocalFileSystem};
use crate::{Code, Failure, Finding};

/// Changes the keys or the tensors of a model.
///
/// For keys and names, no tensor data is moved or read wherever the file system allows that, and the
/// original headers are kept in a file beside the model. To drop or take tensors, set `output` or
/// `write.in_place`.
///
/// ```
/// use gguf_toolkit::ops::{Change, EditOptions, edit};
///
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("tiny.gguf");
/// std::fs::copy("fixtures/whole/tiny.gguf", &path)?;
///
/// let mut options = EditOptions::new([&path]);
/// options.write.changes.push(Change::parse_set("general.name=mine").unwrap());
/// assert_eq!(edit(&options, &())?.changed, [path.clone()]);
/// assert_eq!(gguf_toolkit::Model::open(&path)?.get("general.name")?.as_str(), Some("mine"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn edit(
    options: &EditOptions,
    observer: &dyn Observer,
) -> Result<EditReport, Failure<EditReport>> {
    edit_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(crate) fn edit_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &EditOptions,
    observer: &dyn Observer,
) -> Result<EditReport, Failure<EditReport>> {
    let mut usage = options.check_usage();
    if options.recursive {
        usage = misuse("`edit` takes one model, and no tree of folders", "use `edit_all`");
    }
    usage.map_err(|error| Failure { error, report: Box::default() })?;
    let mut all = EditAllReport::default();
    let outcome =
        edit_one(engine_for(fs, tuning, options, observer), options, Vec::new(), &mut all);
    with_report(outcome, all.models.pop().unwrap_or_default().report)
}

/// Makes the same changes to every model that the arguments mean, and checks all before it changes any.
///
/// A projector, an adapter or an importance matrix among several models gets no template or token.
///
/// ```
/// use gguf_toolkit::ops::{Change, EditOptions, edit_all};
///
/// let folder = tempfile::tempdir()?;
/// for name in ["a.gguf", "b.gguf"] {
///     std::fs::copy("fixtures/whole/tiny.gguf", folder.path().join(name))?;
/// }
/// let mut options = EditOptions::new([folder.path()]);
/// options.write.changes.push(Change::parse_set("general.name=mine").unwrap());
/// options.finalize = true;
/// assert_eq!(edit_all(&options, &())?.models.len(), 2);
/// assert_eq!(std::fs::read_dir(folder.path())?.count(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn edit_all(
    options: &EditOptions,
    observer: &dyn Observer,
) -> Result<EditAllReport, Failure<EditAllReport>> {
    edit_all_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(crate) fn edit_all_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &EditOptions,
    observer: &dyn Observer,
) -> Result<EditAllReport, Failure<EditAllReport>> {
    let mut report = EditAllReport { is_one_model: !options.recursive, ..EditAllReport::default() };
    let outcome = options.check_usage().and_then(|()| {
        let engine = engine_for(fs, tuning, options, observer);
        // The files of such a job may not open as a model, and it is about only one.
        if is_surgery(fs, options)? {
            return edit_one(engine, options, Vec::new(), &mut report);
        }
        let mut found = FoundModels::of(engine, options);
        report.unchecked = std::mem::take(&mut found.unchecked);
        // Several addresses may be the shards of one model, which only a copy can be made of.
        let in_place = if options.output.is_some() { 0 } else { found.targets.len() };
        let count = found.candidates.len().max(in_place);
        if count <= 1 && !options.recursive {
            return edit_one(engine, options, found.folders, &mut report);
        }
        report.is_one_model = false;
        if options.output.is_some() {
            let models = Count::from(count).of("model");
            let message =
                phrase![Flag::Output, " takes one model, but the arguments hold ", models];
            return Err(Finding::error(Code::AmbiguousModel, message)
                .hint(ONE_COPY_AT_A_TIME)
                .into());
        }
        edit_together(engine, options, found, &mut report)
    });
    with_report(outcome, report)
}

fn engine_for<'a>(
    fs: &'a dyn FileSystem,
    tuning: Tuning,
    options: &EditOptions,
    observer: &'a dyn Observer,
) -> Engine<'a> {
    let threads = options.write.threads.map_or(tuning.threads, NonZeroUsize::get);
    Engine { fs, observer, tuning: Tuning { threads, ..tuning } }
}

fn with_report<Report>(outcome: Result<()>, report: Report) -> Result<Report, Failure<Report>> {
    match outcome {
        Ok(()) => Ok(report),
        Err(error) => Err(Failure { error, report: Box::new(report) }),
    }
}

/// `folders` are those among the arguments.
fn edit_one(
    engine: Engine<'_>,
    options: &EditOptions,
    folders: Vec<PathBuf>,
    all: &mut EditAllReport,
) -> Result<()> {
    all.is_one_model = true;
    if options.finalize && !options.model.is_empty() {
        let targets = vec![Target { paths: options.model.clone(), links: Vec::new() }];
        let found = FoundModels { targets, folders, ..FoundModels::default() };
        return edit_together(engine, options, found, all);
    }
    let (outcome, report) = match &options.output {
        Some(output) => match edit_copy(engine, options, output) {
            Ok(report) => (Ok(()), report),
            Err(Failure { error, report }) => (Err(error), *report),
        },
        None if is_surgery(engine.fs, options)? => operate(engine, options),
        None => edit_headers(engine, options),
    };
    let path = report.file.clone().unwrap_or_default();
    all.warnings = report.write.warnings.clone();
    all.models.push(ModelEdit { path, report, error: outcome.clone().err() });
    outcome
}

fn edit_headers(engine: Engine<'_>, options: &EditOptions) -> (Result<()>, EditReport) {
    let (outcome, report) = Editor::run(engine, options, |editor| {
        edit_in_place(editor)?;
        let has_found_no_job = match editor.reporter.report.outcome {
            Outcome::NothingToUndo => options.write.abort,
            Outcome::AlreadyThere => options.write.resume,
            _ => false,
        };
        Ok(has_found_no_job
            && has_empty_journal(engine.fs, &open_model(editor, &options.model)?)?
            && options.write.abort)
    });
    match outcome {
        Ok(true) => operate(engine, options),
        outcome => (outcome.map(drop), report),
    }
}

fn edit_copy(
    Engine { fs, observer, tuning }: Engine<'_>,
    options: &EditOptions,
    output: &Path,
) -> Result<EditReport, Failure<EditReport>> {
    let may_create_folder = is_folder(fs, output);
    let destination = |merged_name: &OsStr| {
        let name = if may_create_folder { output.join(merged_name) } else { output.to_owned() };
        Destination { name, may_create_folder }
    };
    let request = OutputRequest {
        verb: Verb::Edit,
        layout: Layout::default(),
        change_flags: &options.flags(),
        destination: Some(&destination),
        names_output: true,
        expect_tensors: None,
        last_step: None,
    };
    let plan_copy = |model: &Model, given: PlanOptions<'_>, may_clone: bool| -> Result<Planned> {
        let destination = destination(&model.merged_name);
        if !model.is_sound() {
            return Ok(Planned { plan: None, destination: Some(destination) });
        }
        check_form(model)?;
        if !given.changes_later_shards() {
            check_set_stays_one(model, given.changes)?;
        }
        let paths = if model.kind == ModelKind::Single {
            vec![destination.name.clone()]
        } else if may_create_folder {
            let names = model.files.iter().map(|file| file.path.file_name().unwrap_or_default());
            names.map(|name| output.join(name)).collect()
        } else {
            let predicate = phrase!["is a set of shards, so ", Flag::Output, " must be a folder"];
            let hint = phrase![
                "end the path with a /; or, to get one file, give the same changes to ",
                verb("merge")
            ];
            return Err(Finding::about(&model.label, Code::Usage, predicate).hint(hint).into());
        };
        let clone_block =
            if may_clone { clone_block(fs, &model.files, &destination.name).ok() } else { None };
        let plan_options = PlanOptions { clone_block, ..given };
        let padding = if options.no_padding { Padding::Never } else { Padding::ToClone };
        let plan = plan::edited_copy(model, paths, padding, plan_options)?;
        Ok(Planned { plan: Some(plan), destination: Some(destination) })
    };
    let run = |may_clone: bool| {
        let planner: write::Planner<'_> =
            &|_, _, model, plan_options| plan_copy(model, plan_options, may_clone);
        write::run((fs, observer, tuning), &options.model, &options.write, request, planner)
    };
    let outcome = match run(true) {
        // The real clone can be refused although the trial has passed.
        Err(failure) if failure.error.code() == Code::CannotClone => run(false),
        outcome => outcome,
    };
    match outcome {
        Ok(report) => Ok(report_of_copy(report)),
        Err(Failure { error, report }) => {
            Err(Failure { error, report: Box::new(report_of_copy(*report)) })
        }
    }
}

fn report_of_copy(write: WriteReport) -> EditReport {
    let mut report = EditReport::default();
    if write.outcome == Outcome::Written {
        report.changed = write.outputs.iter().map(|output| output.path.clone()).collect();
        let all = write.outputs.iter().map(|output| output.bytes).sum();
        report.written_bytes = write.cloning.map_or(all, |cloning| cloning.copied);
    }
    EditReport { undo_file: write.undo_file.clone(), write, ..report }
}
