//! Before a model is opened: finishes or undoes the edit that an earlier run has left.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::carry_out::is_new_download;
use super::editor::Editor;
use crate::engine::{EditJournal, Patch};
use crate::error::Result;
use crate::job::file_with_journal;
use crate::model::edits::EditPaths;
use crate::ops::report::Outcome;
use crate::record::OwnFile;
use crate::remedy::{Flag, Invocation, phrase, verb};
use crate::{Code, Finding};

/// A prefix for some of a model's files, by their indexes.
pub(super) type Prefixes = BTreeMap<usize, Arc<Vec<u8>>>;

/// What became of an unfinished edit.
pub(super) enum Earlier {
    None,
    /// It had the changes of this command, and has been finished.
    Finished {
        /// Whether any files with values were given by the very same paths.
        has_same_sources: bool,
    },
    RolledBack,
    /// It was to be taken back, but first had to be finished. The files had these prefixes before it.
    FinishedInstead(Prefixes),
    /// This is a dry run, and the report says what would happen.
    Described,
}

/// Returns the first file of the model that the edit was of, too.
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
    let (options, file, flags) = (editor.options, &journal.paths.file, &journal.record.first.flags);
    // The edit may be a step of an update, which only the update can end.
    editor.claimant(file, file)?.check_no_job_needs(file)?;
    let is_asked_for = options.write.resume || flags.identity == options.flags().identity;
    let may_take_back = (options.undo || options.write.abort)
        && (options.new_original.is_none() || flags.are_of_update());
    if !is_asked_for && !may_take_back {
        let conflict = journal.explain().into_conflict();
        return Err(conflict.hint("finish or undo that edit first").into());
    }
    if is_asked_for {
        let report = &mut editor.reporter.report;
        (report.changes, report.tensors) =
            (journal.record.last_changes(), journal.record.last_renames());
        report.resumed = Some(0);
    }
    let patches = [vec![journal.first()], journal.later()].concat();
    let claim = |editor: &Editor<'_>, patch| {
        editor.claim_if_there(&journal, patch).map(drop).map_err(|error| journal.leave(error))
    };
    if options.write.dry_run {
        if let Some(shared) = editor.shared {
            shared.note_matches(&options.write.changes);
            patches.iter().try_for_each(|&patch| claim(editor, patch))?;
        }
        editor.reporter.note([journal.explain().into_warning()]);
        editor.reporter.report.outcome = editor.outcome(Outcome::WouldWrite, Outcome::WouldUndo);
        return Ok(Earlier::Described);
    }
    let claimed = editor.claim_if_there(&journal, journal.first());
    let mut first = claimed.map_err(|error| journal.leave(error))?;
    first.iter().for_each(|first| editor.warn_if_it_may_be_in_use(first));
    patches[1..].iter().try_for_each(|&patch| claim(editor, patch))?;

    let new_downloads = new_downloads(editor, &patches)?;
    if new_downloads.len() == patches.len() {
        editor.reporter.report.changes.clear();
        editor.reporter.report.tensors.clear();
        return journal.discard().map(|()| Earlier::RolledBack);
    }
    if let Some(new) = new_downloads.first().filter(|_| !options.undo) {
        let predicate = "was downloaded again while the edit of its set was unfinished";
        let undo = Invocation::new("edit", [&**file]).flag(Flag::Undo);
        return Err(Finding::about(new, Code::MixedNames, predicate)
            .hint("undo all edits of the other shards too, and then make them again")
            .command("to undo them:", undo)
            .into());
    }
    if is_asked_for {
        let has_same_sources = options.write.resume || *flags == options.flags();
        return editor.finish(journal, first).map(|()| Earlier::Finished { has_same_sources });
    }
    if editor.roll_back(&journal, &mut first).map_err(|error| journal.leave(error))? {
        let changed = patches.iter().filter(|patch| patch.record.changes_file());
        editor.report.changed = changed.map(|patch| patch.file.to_owned()).collect();
        return journal.discard().map(|()| Earlier::RolledBack);
    }
    let changed = journal.record.records().filter(|(_, record)| record.changes_file());
    let before = changed.map(|(index, record)| (index, record.bytes_of(&record.before))).collect();
    editor.finish(journal, first).map(|()| Earlier::FinishedInstead(before))
}

/// The files that the user has downloaded again. A new file that the edit had made for one is kept.
fn new_downloads(editor: &mut Editor<'_>, patches: &[Patch<'_>]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for &patch in patches {
        if !is_new_download(patch)? {
            continue;
        }
        files.push(patch.file.to_owned());
        if patch.has_output()? {
            let predicate = "has the model from an interrupted edit, and was kept";
            let warning = Finding::about(&patch.paths().output, Code::OutputExists, predicate);
            let hint = phrase!["delete it when ", verb("verify"), " has passed the new download"];
            editor.reporter.note([warning.hint(hint).into_warning()]);
        }
    }
    Ok(files)
}
