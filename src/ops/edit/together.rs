//! Takes several models through an edit, one step at a time for all of them.
//!
//! ```text
//! rehearse each edit -> read the models that are to become final -> edit each
//!   -> read again what has changed -> make each final
//! ```
//!
//! Nothing is written in the first two steps. The run keeps no journal of its own: each model shows
//! how far it has got, so the same command finishes the rest.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use super::alike;
use super::editor::{Editor, open_model};
use super::finalize::{self, Checked};
use super::in_place::edit_in_place;
use super::models::{FoundModels, Target};
use super::options::{EditAllReport, EditOptions, EditReport, ModelEdit};
use super::room::Room;
use super::shared::Shared;
use crate::engine::Engine;
use crate::error::Result;
use crate::ops::other_files::is_own_file;
use crate::ops::report::Outcome;
use crate::progress::{Event, Observer, Phase, stop_if_cancelled};
use crate::remedy::{Flag, Term};
use crate::source::without_secrets;
use crate::storage::{FileSystem, folder_of};
use crate::{Code, Error, Finding};

struct Member {
    target: Target,
    edit: ModelEdit,
    /// What the rehearsal has found.
    will_change: bool,
    to_change: Vec<usize>,
    is_unfinished: bool,
    needs_finalizing: bool,
    checked: Option<Checked>,
    /// The warnings that the user has been told.
    announced: Vec<Finding>,
}

struct Together<'a> {
    engine: Engine<'a>,
    options: &'a EditOptions,
    shared: &'a Shared,
    members: Vec<Member>,
    warnings: Vec<Finding>,
    has_begun: bool,
}

/// Fills in the report, also if it fails.
pub(super) fn edit_together(
    engine: Engine<'_>,
    options: &EditOptions,
    found: FoundModels,
    report: &mut EditAllReport,
) -> Result<()> {
    let shared = Shared::new(engine.fs, options, &found.candidates, !report.is_one_model)?;
    let member = |target: Target| Member {
        edit: ModelEdit { path: without_secrets(&target.paths[0]), ..ModelEdit::default() },
        target,
        will_change: false,
        to_change: Vec::new(),
        is_unfinished: false,
        needs_finalizing: false,
        checked: None,
        announced: Vec::new(),
    };
    let members = found.targets.into_iter().map(member).collect();
    let mut run = Together {
        engine,
        options,
        shared: &shared,
        members,
        warnings: Vec::new(),
        has_begun: false,
    };
    let outcome = run.take_steps(found.failures);
    (report.warnings, report.has_begun) = (run.warnings, run.has_begun);
    report.models = run.members.into_iter().map(|member| member.edit).collect();
    if options.finalize && outcome.is_ok() {
        report.other_own_files = other_own_files(engine.fs, &found.folders, &report.models);
    }
    outcome
}

impl Together<'_> {
    fn take_steps(&mut self, failures: Vec<Finding>) -> Result<()> {
        let problems = [failures, self.rehearse()].concat();
        if self.options.write.dry_run {
            return self.end_step(problems);
        }
        for member in &mut self.members {
            forget_intentions(&mut member.edit.report);
        }
        self.end_step(problems)?;

        let are_readable = |member: &Member| member.needs_finalizing && !member.is_unfinished;
        self.for_each(are_readable, check_data)?;
        self.has_begun = true;
        self.for_each(|_| true, edit)?;
        let have_changed = |member: &Member| member.needs_finalizing && member.will_change;
        self.for_each(have_changed, check_data)?;
        self.for_each(|_| true, make_final)
    }

    /// Returns the problems that are not those of any one model.
    fn rehearse(&mut self) -> Vec<Finding> {
        let (mut room, observer) = (Room::default(), Muted(self.engine.observer));
        let engine = Engine { observer: &observer, ..self.engine };
        for member in &mut self.members {
            if let Err(error) = stop_if_cancelled(engine.observer) {
                return error.into_problems();
            }
            let mut options = options_for(self.options, member);
            options.write.dry_run = true;
            let ((outcome, cost), report) = Editor::run(engine, &options, |editor| {
                (editor.shared, editor.room) = (Some(self.shared), Some(&room));
                editor.links = member.target.links.clone();
                (rehearse(editor, member), editor.cost.take())
            });
            (member.edit.error, member.edit.report) = (outcome.err(), report);
            cost.into_iter().for_each(|cost| room.add(cost));
        }

        let mut problems = Vec::new();
        if self.shared.has_several_models {
            problems = room.shortages();
        }
        for edit in self.members.iter_mut().map(|member| &mut member.edit) {
            // The total says how much to free, which the figures of single models would not.
            edit.error.take_if(|error| error.code() == Code::NoSpace && !problems.is_empty());
        }
        if self.members.iter().all(|member| member.edit.error.is_none()) && !self.members.is_empty()
        {
            for unused in self.shared.unmatched(self.options) {
                // Only an undo file shows that a pattern once did fit, and an interrupted run may have
                // removed that file. The same command must still finish the rest.
                if self.options.finalize {
                    self.warn(unused.into_warning());
                } else {
                    problems.push(unused);
                }
            }
            let is_passed_over = |member: &Member| member.edit.report.is_passed_over;
            if self.members.iter().all(is_passed_over) {
                let message = "the changes apply to none of these files: none is a language model";
                let hint = "to change such a file anyway, give that file alone";
                problems.push(Finding::error(Code::Usage, message).hint(hint));
            }
        }
        problems
    }

    /// Bad data in one model says nothing about the others. Any other failure stops the step.
    fn for_each(
        &mut self,
        is_wanted: impl Fn(&Member) -> bool,
        step: fn(&mut Editor<'_>, &mut Member) -> Result<()>,
    ) -> Result<()> {
        let observer = Muted(self.engine.observer);
        let engine = Engine { observer: &observer, ..self.engine };
        let mut problems = Vec::new();
        for member in self.members.iter_mut().filter(|member| is_wanted(member)) {
            if let Err(error) = stop_if_cancelled(engine.observer) {
                problems = error.into_problems();
                break;
            }
            let options = options_for(self.options, member);
            let (outcome, report) = Editor::run(engine, &options, |editor| {
                (editor.shared, editor.links) = (Some(self.shared), member.target.links.clone());
                editor.to_change = member.to_change.clone();
                editor.report = std::mem::take(&mut member.edit.report);
                editor.reporter.report = std::mem::take(&mut editor.report.write);
                step(editor, member)
            });
            (member.edit.error, member.edit.report) = (outcome.err(), report);
            if member.edit.error.as_ref().is_some_and(|error| error.code().exit_status() != 1) {
                break;
            }
        }
        self.end_step(problems)
    }

    /// Tells the user the new warnings, and fails if there is any problem. Each is said only once.
    fn end_step(&mut self, mut problems: Vec<Finding>) -> Result<()> {
        let mut arguments =
            Vec::from_iter(self.options.recursive.then_some(Flag::Recursive.into()));
        arguments.extend(self.options.model.iter().cloned().map(Term::Path));
        let edited = self.members.iter().filter(|member| member.edit.report.other_kind.is_none());
        let everything = (&arguments[..], edited.count());

        let new_warnings = self.members.iter().flat_map(|member| {
            let all = member.edit.report.write.warnings.iter();
            all.filter(|warning| !member.announced.contains(warning))
                .map(|w| (first_file(member), w))
        });
        for warning in alike::fold(new_warnings, everything) {
            self.warn(warning);
        }
        let errors = self.members.iter().flat_map(|member| {
            let all = member.edit.error.iter().flat_map(Error::problems);
            all.map(|problem| (first_file(member), problem))
        });
        problems.splice(..0, alike::fold(errors, everything));
        for member in &mut self.members {
            member.announced = member.edit.report.write.warnings.clone();
        }
        Error::unless_empty(problems)
    }

    fn warn(&mut self, warning: Finding) {
        self.engine.observer.on_event(Event::Warning(&warning));
        self.warnings.push(warning);
    }
}

fn first_file(member: &Member) -> &Path {
    member.edit.report.file.as_ref().unwrap_or(&member.edit.path)
}

fn options_for(options: &EditOptions, member: &Member) -> EditOptions {
    EditOptions { model: member.target.paths.clone(), ..options.clone() }
}

/// The report of a rehearsal says what would be done. A run that stops early must not claim that.
fn forget_intentions(report: &mut EditReport) {
    if matches!(report.write.outcome, Outcome::WouldWrite | Outcome::WouldUndo) {
        report.write.outcome = Outcome::Unfinished;
    }
    report.write.warnings.retain(|warning| warning.code != Code::UnfinishedJob);
    report.method = None;
    (report.renewed_lists, report.removed_files, report.withdrawn_records) = Default::default();
}

fn rehearse(editor: &mut Editor<'_>, member: &mut Member) -> Result<()> {
    edit_in_place(editor)?;
    let report = &editor.reporter.report;
    member.will_change = matches!(report.outcome, Outcome::WouldWrite | Outcome::WouldUndo);
    member.is_unfinished = report.resumed.is_some();
    member.to_change = editor.to_change.clone();
    if editor.options.finalize {
        // A model that is half edited cannot be opened yet.
        member.needs_finalizing = member.is_unfinished || {
            let model = open_model(editor, &member.target.paths)?;
            finalize::rehearse(editor, &model, member.will_change)?
        };
    }
    Ok(())
}

fn check_data(editor: &mut Editor<'_>, member: &mut Member) -> Result<()> {
    let model = open_model(editor, &paths_now(editor, member))?;
    member.checked = Some(finalize::check_data(editor, &model, member.checked.as_ref())?);
    Ok(())
}

fn edit(editor: &mut Editor<'_>, member: &mut Member) -> Result<()> {
    let report = &mut editor.reporter.report;
    (report.outcome, report.resumed) = (Outcome::Unfinished, None);
    report.changes.clear();
    report.tensors.clear();
    report.warnings.clear();
    let outcome = edit_in_place(editor);
    member.will_change = !editor.report.changed.is_empty();
    outcome
}

fn make_final(editor: &mut Editor<'_>, member: &mut Member) -> Result<()> {
    let Some(checked) = &member.checked else { return Ok(()) };
    let model = open_model(editor, &paths_now(editor, member))?;
    finalize::finalize(editor, &model, checked)
}

/// The first file of an unfinished edit may have been absent when the models were found.
fn paths_now(editor: &Editor<'_>, member: &Member) -> Vec<PathBuf> {
    match &editor.report.file {
        Some(file) if member.is_unfinished => vec![file.clone()],
        _ => member.target.paths.clone(),
    }
}

/// The files of gguf that stay in these folders or beside these models, and that an upload would take.
fn other_own_files(fs: &dyn FileSystem, folders: &[PathBuf], models: &[ModelEdit]) -> Vec<PathBuf> {
    // The run has listed each of these folders, and it is no failure if it cannot do so again.
    let in_folder = |folder: &Path| fs.list(folder).unwrap_or_default();
    let mut paths = Vec::from_iter(models.iter().flat_map(|m| m.report.kept_origin.clone()));
    for folder in folders {
        paths.extend(in_folder(folder).iter().map(|name| folder.join(name)));
    }
    for summary in models.iter().filter_map(|model| model.report.write.model.as_ref()) {
        let Some((first, _)) = summary.files.first() else { continue };
        let own_names: Vec<_> =
            summary.files.iter().filter_map(|(file, _)| file.file_name()).collect();
        for name in in_folder(folder_of(first)) {
            let visible = name.as_encoded_bytes();
            let visible = visible.strip_prefix(b".").unwrap_or(visible);
            if own_names.iter().any(|own| visible.starts_with(own.as_encoded_bytes())) {
                paths.push(first.with_file_name(name));
            }
        }
    }
    let is_removed = |path: &PathBuf| models.iter().any(|m| m.report.removed_files.contains(path));
    paths.retain(|path| is_own_file(fs, path) && !is_removed(path));
    paths.sort();
    paths.dedup();
    paths
}

/// Holds back the warnings about one model, so that those of all can be folded first.
struct Muted<'a>(&'a dyn Observer);

impl Observer for Muted<'_> {
    fn on_event(&self, event: Event<'_>) {
        match event {
            // A wait for a server is in no report.
            Event::Warning(warning) if warning.code != Code::Network => {}
            Event::Started { phase: Phase::Reading, bytes } => {
                self.0.on_event(Event::Started { phase: Phase::Checking, bytes });
            }
            _ => self.0.on_event(event),
        }
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    fn rate_limit(&self) -> Option<NonZeroU64> {
        self.0.rate_limit()
    }
}
