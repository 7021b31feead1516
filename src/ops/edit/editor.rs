//! One run of an edit in place: it takes up an unfinished edit, and sees a journaled one through or back.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checks::check_form;
use super::options::{EditOptions, EditReport};
use super::rewrite;
use super::room::{Cost, Room};
use super::shared::Shared;
use crate::engine::{EditJournal, Engine, Patch};
use crate::error::{IoContext, Result};
use crate::job::{self, Access, Claimant, Writable, file_with_journal, journal_path};
use crate::model::Model;
use crate::model::edits::{EditMethod, EditPaths};
use crate::ops::choose;
use crate::ops::report::{ModelSummary, Outcome, OutputFile, ReadBack};
use crate::ops::write::Reporter;
use crate::record::OwnFile;
use crate::remedy::{Flag, phrase, verb};
use crate::source::DirCache;
use crate::storage::{STOP_THAT_PROGRAM, folder_of};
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
}

impl<'a> Editor<'a> {
    /// Does `work`, and returns its outcome with the report.
    pub fn run<T>(
        engine: Engine<'a>,
        options: &'a EditOptions,
        work: impl FnOnce(&mut Self) -> T,
    ) -> (T, EditReport) {
        let (reporter, report) = (Reporter::new(engine.observer), EditReport::default());
        let (shared, links, room, cost) = Default::default();
        let mut editor = Self { engine, options, reporter, report, shared, links, room, cost };
        (work(&mut editor), EditReport { write: editor.reporter.report, ..editor.report })
    }

    /// The jobs near `file`, other than this edit and the update that it may be a step of.
    pub fn claimant(&self, file: &Path) -> Result<Claimant<'a>> {
        let EditPaths { journal, output, .. } = EditPaths::of(file);
        let mut own = vec![journal, journal_path(&output)];
        if self.options.new_original.is_some() {
            own.extend([OwnFile::RepairJournal.of(file), OwnFile::UndoJournal.of(file)]);
        }
        Claimant::near(self.engine.fs, &[file.into()], &own)
    }

    /// Locks the file if it may be edited. This process must not have the file open itself.
    pub fn claim(&self, file: &Path) -> Result<Writable<'a>> {
        let copy = || phrase!["write an edited copy with ", Flag::Output];
        let (claimant, folder) = (self.claimant(file)?, folder_of(file));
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

    /// `file` is the one that is edited, if it exists.
    pub fn finish(
        &mut self,
        journal: EditJournal<'_>,
        mut file: Option<Writable<'_>>,
    ) -> Result<()> {
        let record = &journal.record;
        let mut written = record.after.len();
        if record.method.makes_new_file() {
            // The job locks the file itself. The lock on the journal keeps other edits away.
            file = None;
            match rewrite::finish(&journal, self.options) {
                Ok(job) => {
                    if record.method != EditMethod::Clone {
                        written = record.file_len(&record.after);
                    }
                    if let Some(job) = job {
                        written = job.cloning.map_or(written, |cloning| cloning.copied);
                        let report = &mut self.reporter.report;
                        (report.checksums, report.scanned, report.read_back) =
                            (job.checksums, job.scanned, job.read_back);
                        report.warnings.extend(job.warnings);
                    }
                }
                Err(error) => return Err(give_up_rewrite(journal, error)),
            }
        } else {
            let file = file.as_ref().ok_or_else(|| journal.leave(missing(journal.patch())))?;
            if let Err(error) = journal.patch().patch_to(file, &record.after) {
                return Err(give_up_patch(journal, file, error));
            }
            let volume = self.engine.fs.volume(&journal.paths.file);
            let is_past_cache = volume.is_ok_and(|volume| volume.traits.reads_past_cache);
            self.reporter.report.read_back =
                Some(if is_past_cache { ReadBack::PastCache } else { ReadBack::MaybeCached });
        }

        let (paths, is_original) = (journal.paths.clone(), record.restores_original());
        let tensor_count =
            record.original_header().map_or(0, |header| header.tensors().len() as u64);
        let output = OutputFile::new(&paths.file, record.file_len(&record.after), tensor_count);
        let method = record.method;
        journal.commit()?;
        drop(file);
        self.reporter.report.outputs = vec![output];
        self.reporter.report.outcome = self.outcome(Outcome::Written, Outcome::Undone);
        self.report.method = Some(method);
        self.report.written_bytes += written;
        self.report.undo_file = (!is_original).then_some(paths.undo);
        self.report.changed = vec![paths.file];
        Ok(())
    }

    /// Gives the file the bytes that it had before this edit. It returns `false`, and changes
    /// nothing, if that takes a new edit.
    pub fn roll_back(
        &mut self,
        journal: &EditJournal<'_>,
        file: &mut Option<Writable<'_>>,
    ) -> Result<bool> {
        if journal.has_removed_undo_file()? {
            return Ok(false);
        }
        let outcome = if journal.record.method.makes_new_file() {
            *file = None;
            rewrite::roll_back(journal, self.options)
        } else if let Some(file) = file {
            journal.patch().patch_to(file, &journal.record.before).map(|()| true)
        } else {
            Err(missing(journal.patch()))
        };
        outcome.map_err(|error| journal.leave(error))
    }

    pub fn outcome(&self, of_edit: Outcome, of_undo: Outcome) -> Outcome {
        if self.options.undo || self.options.write.abort { of_undo } else { of_edit }
    }
}

fn missing(patch: Patch<'_>) -> Error {
    Finding::io("open", patch.file, &std::io::ErrorKind::NotFound.into()).into()
}

/// A patch that the file system refuses cannot be finished, so the model is made usable again.
fn give_up_patch(journal: EditJournal<'_>, file: &Writable<'_>, error: Error) -> Error {
    let is_refused = error.code() == Code::NoSpace || is_unsupported(&error);
    let has_only_original = journal.has_removed_undo_file().unwrap_or(true);
    if !is_refused || has_only_original {
        return journal.leave(error);
    }
    if journal.patch().patch_to(file, &journal.record.before).is_err() {
        return journal.leave(error);
    }
    discard(journal, error)
}

/// If the job has left nothing behind, the edit does not either.
fn give_up_rewrite(journal: EditJournal<'_>, error: Error) -> Error {
    let EditJournal { paths, record, .. } = &journal;
    let is_untouched = || -> Result<bool> {
        Ok(!journal.has_output()?
            && !rewrite::has_job(&journal)?
            && journal.patch().is_version(&paths.file, &record.before)?)
    };
    if is_untouched().unwrap_or(false) { discard(journal, error) } else { journal.leave(error) }
}

fn discard(journal: EditJournal<'_>, error: Error) -> Error {
    let unfinished = journal.explain().into_warning();
    match journal.discard() {
        Ok(()) => error.map(|problem| problem.detail("the model is as it was before this edit")),
        Err(_) => error.and([unfinished]),
    }
}

/// Whether the file system cannot shift this file, although it can shift others. ext4 has such files
/// if it was converted from ext3.
pub(super) fn is_unsupported(error: &Error) -> bool {
    let cause = error.principal().io_cause.as_ref();
    cause.is_some_and(|cause| cause.error().kind() == std::io::ErrorKind::Unsupported)
}

/// What became of an unfinished edit.
pub(super) enum Earlier {
    None,
    /// It had the changes of this command, and has been finished.
    Finished {
        /// Whether any files with values were given by the very same paths.
        has_same_sources: bool,
    },
    RolledBack,
    /// It was to be taken back, but first had to be finished. The file had this prefix before it.
    FinishedInstead(Arc<Vec<u8>>),
    /// This is a dry run, and the report says what would happen.
    Described,
}

/// Returns the file that the edit was of, too.
pub(super) fn take_up_edit(editor: &mut Editor<'_>) -> Result<(Earlier, Option<PathBuf>)> {
    let (engine, options) = (editor.engine, editor.options);
    let Some(file) = file_with_journal(engine.fs, &options.model, OwnFile::EditJournal, "edit")?
    else {
        return Ok((Earlier::None, None));
    };
    let paths = EditPaths::of(&file);
    let Some(journal) = EditJournal::open(engine, paths, options.write.dry_run)? else {
        return Ok((Earlier::None, None));
    };
    editor.report.file = Some(file.clone());
    Ok((settle(editor, journal)?, Some(file)))
}

fn settle(editor: &mut Editor<'_>, journal: EditJournal<'_>) -> Result<Earlier> {
    let (engine, options) = (editor.engine, editor.options);
    let (file, record) = (&journal.paths.file, &journal.record);
    // The edit may be a step of an update, which only the update can end.
    editor.claimant(file)?.check_no_job_needs(file)?;
    let is_asked_for = options.write.resume || record.flags.identity == options.flags().identity;
    let may_take_back = (options.undo || options.write.abort)
        && (options.new_original.is_none() || record.flags.are_of_update());
    if !is_asked_for && !may_take_back {
        let conflict = journal.explain().into_conflict();
        return Err(conflict.hint("finish or undo that edit first").into());
    }
    if is_asked_for {
        editor.reporter.report.changes = record.changes_since(&record.before);
        editor.reporter.report.resumed = Some(0);
    }
    if options.write.dry_run {
        if let Some(shared) = editor.shared {
            shared.note_removals(&options.write.changes);
            if engine.fs.exists(file)? {
                editor.claim(file).map_err(|error| journal.leave(error))?;
            }
        }
        editor.reporter.note([journal.explain().into_warning()]);
        editor.reporter.report.outcome = editor.outcome(Outcome::WouldWrite, Outcome::WouldUndo);
        return Ok(Earlier::Described);
    }
    let mut writable = None;
    if engine.fs.exists(file)? {
        let claimed = editor.claim(file).map_err(|error| journal.leave(error))?;
        editor.warn_if_it_may_be_in_use(&claimed);
        writable = Some(claimed);
    }
    // A user who does not trust a half-edited file may have downloaded it again.
    let original = record.original_prefix();
    let is_new_download = ![&record.before, &record.after].contains(&&original)
        && !rewrite::has_job(&journal)?
        && journal.patch().is_version(file, &original)?;
    if is_new_download {
        editor.reporter.report.changes.clear();
        if journal.has_output()? {
            let predicate = "has the model from an interrupted edit, and was kept";
            let warning = Finding::about(&journal.paths.output, Code::OutputExists, predicate);
            let hint = phrase!["delete it when ", verb("verify"), " has passed the new download"];
            editor.reporter.note([warning.hint(hint).into_warning()]);
        }
        return journal.discard().map(|()| Earlier::RolledBack);
    }
    if is_asked_for {
        let has_same_sources = options.write.resume || record.flags == options.flags();
        return editor.finish(journal, writable).map(|()| Earlier::Finished { has_same_sources });
    }
    if editor.roll_back(&journal, &mut writable)? {
        editor.report.changed = vec![file.clone()];
        return journal.discard().map(|()| Earlier::RolledBack);
    }
    let before = record.bytes_of(&record.before);
    editor.finish(journal, writable).map(|()| Earlier::FinishedInstead(before))
}

/// Fails unless the model is whole, and no other job counts on it.
pub(super) fn open_model(editor: &mut Editor<'_>, arguments: &[PathBuf]) -> Result<Model> {
    let fs = editor.engine.fs;
    let nearby = job::find(fs, arguments, ".".as_ref())?;
    let (candidate, warnings) = choose::one_model(fs, arguments, false, &nearby)?;
    let mut model = Model::open(&DirCache::new(fs), &candidate).look_past_bad_merge();
    editor.reporter.report.model = Some(ModelSummary::of(&model));
    editor.reporter.note(warnings);
    if editor.options.undo && !model.is_sound() && model.has_sound_edited_shard() {
        let first = model.files[0].path.clone();
        model = model.into_shard_named(&first);
    }
    if !model.is_sound() {
        nearby.explain_model(fs, &candidate.paths, &mut model.findings);
        Error::unless_empty(std::mem::take(&mut model.findings))?;
    }
    let claimant = editor.claimant(&model.files[0].path)?;
    model.files.iter().try_for_each(|file| claimant.check_no_job_needs(&file.path))?;
    check_form(&model)?;
    editor.report.file = Some(model.files[0].path.clone());
    Ok(model)
}
