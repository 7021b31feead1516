//! One run of an edit in place: its report, its claims, and its model.

use std::path::{Path, PathBuf};

use super::checks::check_form;
use super::options::{EditOptions, EditReport};
use super::room::{Cost, Room};
use super::shared::Shared;
use crate::engine::Engine;
use crate::error::{IoContext, Result};
use crate::job::{self, Access, Claimant, Writable, journal_path};
use crate::model::Model;
use crate::model::edits::{EditPaths, SetRecord};
use crate::ops::choose;
use crate::ops::report::{ModelSummary, Outcome};
use crate::ops::write::Reporter;
use crate::record::{ChangedTensors, OwnFile};
use crate::remedy::{Flag, phrase};
use crate::source::DirCache;
use crate::storage::{FileSystem, STOP_THAT_PROGRAM, folder_of};
use crate::{Code, Error, Finding};

/// One run of an edit in place.
pub(super) struct Editor<'a> {
    pub engine: Engine<'a>,
    pub options: &'a EditOptions,
    /// This has the part of the report that every verb which writes has.
    pub reporter: Reporter<'a>,
    pub report: EditReport,
    /// This is set if the edit is a part of a run that checks everything first.
    pub shared: Option<&'a Shared>,
    /// The other paths by which such a run has come to the first file.
    pub links: Vec<PathBuf>,
    /// In the rehearsal of such a run: what the edits before this one take, and what this one does.
    pub room: Option<&'a Room>,
    pub cost: Option<Cost>,
    /// The indexes of the files that this edit changes, once that is known.
    pub to_change: Vec<usize>,
    /// This is set if tensors of the model were dropped or taken.
    pub surgery: Option<ChangedTensors>,
}

impl<'a> Editor<'a> {
    /// Does `work`, and returns its outcome with the report.
    pub fn run<T>(
        engine: Engine<'a>,
        options: &'a EditOptions,
        work: impl FnOnce(&mut Self) -> T,
    ) -> (T, EditReport) {
        let (reporter, report) = (Reporter::new(engine.observer), EditReport::default());
        let (shared, links, room, cost, to_change, surgery) = Default::default();
        let mut editor = Self {
            engine,
            options,
            reporter,
            report,
            shared,
            links,
            room,
            cost,
            to_change,
            surgery,
        };
        (work(&mut editor), EditReport { write: editor.reporter.report, ..editor.report })
    }

    /// The jobs near `file`, other than this edit and the update that it may be a step of. `first` is
    /// the first file of the model, and may be the same.
    pub fn claimant(&self, first: &Path, file: &Path) -> Result<Claimant<'a>> {
        let mut own = vec![EditPaths::of(first).journal, journal_path(&EditPaths::of(file).output)];
        if self.options.new_original.is_some() {
            own.extend([OwnFile::RepairJournal.of(first), OwnFile::UndoJournal.of(first)]);
        }
        own.extend(self.options.part_of.clone());
        Claimant::near(self.engine.fs, &[file.into()], &own)
    }

    /// Locks the file if it may be edited. This process must not have the file open itself.
    pub fn claim(&self, first: &Path, file: &Path) -> Result<Writable<'a>> {
        let copy = || phrase!["write an edited copy with ", Flag::Output];
        let (claimant, folder) = (self.claimant(first, file)?, folder_of(file));
        let claimed = claimant.claim(file, Access::Overwrite).and_then(|writable| {
            self.engine.fs.check_writable(folder).or_cannot("write to", folder).map(|()| writable)
        });
        let is_update = self.options.new_original.is_some();
        let advise = |problem: Finding| match problem.code {
            // An update has no flag that writes a copy.
            Code::NotEditable if is_update => problem.hint("update a plain copy of the model"),
            Code::PermissionDenied if is_update => problem.hint("make it writable"),
            _ if is_update => problem,
            Code::NotEditable => problem.hint(copy()),
            Code::PermissionDenied => problem.hint(phrase!["make it writable, or ", copy()]),
            Code::InUse => problem.hint(phrase![STOP_THAT_PROGRAM, ", or ", copy()]),
            _ => problem,
        };
        claimed.map_err(|error| error.map(advise))
    }

    pub fn warn_if_it_may_be_in_use(&mut self, file: &Writable<'_>) {
        if file.may_be_in_use {
            let predicate = "may be open in a program that gguf cannot see";
            let warning = Finding::about(file.path(), Code::UseUnknown, predicate)
                .hint("if a server has this model loaded, restart it after the edit");
            self.reporter.note([warning.into_warning()]);
        }
    }

    /// Edits that become final have their lists renewed in a later step.
    pub fn writes_checksum(&self) -> bool {
        self.options.write.write_checksum && !self.options.finalize && !self.report.is_passed_over
    }

    pub fn outcome(&self, of_edit: Outcome, of_undo: Outcome) -> Outcome {
        if self.options.undo || self.options.write.abort { of_undo } else { of_edit }
    }
}

/// Fails unless the model is whole, and no other job counts on it.
pub(super) fn open_model(editor: &mut Editor<'_>, arguments: &[PathBuf]) -> Result<Model> {
    let fs = editor.engine.fs;
    let nearby = job::find(fs, arguments, ".".as_ref())?;
    let (candidate, warnings) = choose::one_model(fs, arguments, false, &nearby)?;
    let mut model = Model::open(&DirCache::new(fs), &candidate).look_past_bad_merge();
    editor.reporter.report.model = Some(ModelSummary::of(&model));
    editor.reporter.note(warnings);
    if editor.options.undo {
        // An undo is the cure for this.
        model.findings.retain(|finding| finding.code != Code::MixedNames);
    }
    if editor.options.undo && !model.is_sound() && has_edits_only_in_first_shard(fs, &model)? {
        let first = model.files[0].path.clone();
        model = model.into_shard_named(&first);
    }
    if !model.is_sound() {
        nearby.explain_model(fs, &candidate.paths, &mut model.findings);
        Error::unless_empty(std::mem::take(&mut model.findings))?;
    }
    let claimant = editor.claimant(&model.files[0].path, &model.files[0].path)?;
    model.files.iter().try_for_each(|file| claimant.check_no_job_needs(&file.path))?;
    check_form(&model)?;
    editor.report.file = Some(model.files[0].path.clone());
    editor.surgery = ChangedTensors::of(&DirCache::new(fs), &model);
    Ok(model)
}

/// Such edits can be undone whatever is wrong with the other shards.
fn has_edits_only_in_first_shard(fs: &dyn FileSystem, model: &Model) -> Result<bool> {
    if !model.has_sound_edited_shard() {
        return Ok(false);
    }
    let stored = SetRecord::read(fs, &EditPaths::of(&model.files[0].path).undo)?;
    Ok(stored.is_none_or(|set| set.later.iter().all(|shard| shard.record.restores_original())))
}
