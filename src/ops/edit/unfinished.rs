//! Before a model is opened: is this command about an edit that has not finished?

use std::path::{Path, PathBuf};

use super::job::Editor;
use super::rewrite;
use crate::error::{IoContext, Result};
use crate::model::MemberName;
use crate::model::edits::EditPaths;
use crate::ops::report::Outcome;
use crate::storage::{FileKind, FileSystem, folder_of, if_exists};
use crate::transfer::{EditJournal, check_editable};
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
    let Some(paths) = find_edit(engine.fs, &options.model)? else {
        return Ok((Earlier::None, None));
    };
    let file = paths.file.clone();
    let Some(journal) = EditJournal::open(engine, paths, options.write.dry_run)? else {
        return Ok((Earlier::None, None));
    };
    editor.report.file = Some(file.clone());
    Ok((settle(editor, journal)?, Some(file)))
}

fn settle(editor: &mut Editor<'_>, journal: EditJournal<'_>) -> Result<Earlier> {
    let (engine, options) = (editor.engine, editor.options);
    let (file, record) = (&journal.paths.file, &journal.record);
    let is_asked_for = record.flags.identity == options.flags().identity;
    if !is_asked_for && !options.undo && !options.write.abort {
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
        (lock, warning) = check_editable(engine, file).map_err(|error| journal.leave(error))?;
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
        let has_same_sources = record.flags == options.flags();
        return editor.finish(journal, lock).map(|()| Earlier::Finished { has_same_sources });
    }
    if editor.roll_back(&journal, &mut lock)? {
        editor.report.changed = vec![file.clone()];
        return journal.discard().map(|()| Earlier::RolledBack);
    }
    let before = record.bytes_of(&record.before);
    editor.finish(journal, lock).map(|()| Earlier::FinishedInstead(before))
}

/// The file of an unfinished edit may not open, and may even be absent, so this goes by names alone.
fn find_edit(fs: &dyn FileSystem, arguments: &[PathBuf]) -> Result<Option<EditPaths>> {
    let mut found: Vec<EditPaths> = Vec::new();
    let mut listed = (PathBuf::new(), Vec::new());
    for argument in arguments {
        let is_folder = fs.stat(argument).is_ok_and(|stat| stat.kind == FileKind::Folder);
        let folder = if is_folder { argument } else { folder_of(argument) };
        if listed.0 != folder {
            listed = (
                folder.to_owned(),
                if_exists(fs.list(folder)).or_cannot("read", folder)?.unwrap_or_default(),
            );
        }
        for name in &listed.1 {
            let path = if is_folder { argument.join(name) } else { argument.with_file_name(name) };
            let Some(paths) = EditPaths::of_journal(&path) else { continue };
            let is_meant = is_folder || is_of_same_model(argument, &paths.file);
            if is_meant && !found.iter().any(|other| other.file == paths.file) {
                found.push(paths);
            }
        }
    }
    if found.len() > 1 {
        let message = "the arguments fit more than one unfinished edit, so nothing was changed";
        return Err(Finding::error(Code::AmbiguousModel, message).hint("give one file").into());
    }
    Ok(found.pop())
}

fn is_of_same_model(one: &Path, other: &Path) -> bool {
    let family = |path| MemberName::of(path).map(|name| name.family);
    one.file_name() == other.file_name() || family(one).is_some() && family(one) == family(other)
}
