//! Before a model is opened: is this command about an edit that has not finished?

use std::path::PathBuf;

use super::job::Editor;
use super::rewrite;
use crate::engine::EditJournal;
use crate::error::{IoContext, Result};
use crate::model::edits::EditPaths;
use crate::ops::journal_names::file_with_journal;
use crate::ops::report::Outcome;
use crate::record::OwnFile;
use crate::storage::if_exists;
use crate::{Code, Finding};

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
    FinishedInstead(Vec<u8>),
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
        return Err(journal
            .explain()
            .into_conflict()
            .hint("finish or undo that edit first")
            .into());
    }
    if is_asked_for {
        editor.reporter.report.changes = record.changes_since(&record.before);
        editor.reporter.report.resumed = Some(0);
    }
    if options.write.dry_run {
        editor.reporter.note([journal.explain().into_warning()]);
        editor.reporter.report.outcome = editor.outcome(Outcome::WouldWrite, Outcome::WouldUndo);
        return Ok(Earlier::Described);
    }
    let mut lock = None;
    if if_exists(engine.fs.stat_link(file)).or_cannot("check", file)?.is_some() {
        let warning;
        (lock, warning) = editor.claim(file).map_err(|error| journal.leave(error))?;
        editor.reporter.note(warning);
    }

    // A user who does not trust a half-edited file may have downloaded it again.
    let original = record.original_prefix();
    let is_new_download = ![&record.before, &record.after].contains(&&original)
        && !rewrite::has_job(&journal)?
        && journal.is_version(file, &original)?;
    if is_new_download {
        editor.reporter.report.changes.clear();
        if journal.has_output()? {
            let predicate = "has the model from an interrupted edit, and was kept";
            let warning = Finding::about(&journal.paths.output, Code::OutputExists, predicate);
            let hint = "delete it when `gguf verify` has passed the new download";
            editor.reporter.note([warning.hint(hint).into_warning()]);
        }
        return journal.discard().map(|()| Earlier::RolledBack);
    }
    if is_asked_for {
        let has_same_sources = options.write.resume || record.flags == options.flags();
        return editor.finish(journal, lock).map(|()| Earlier::Finished { has_same_sources });
    }
    if editor.roll_back(&journal, &mut lock)? {
        editor.report.changed = vec![file.clone()];
        return journal.discard().map(|()| Earlier::RolledBack);
    }
    let before = record.bytes_of(&record.before);
    editor.finish(journal, lock).map(|()| Earlier::FinishedInstead(before))
}
