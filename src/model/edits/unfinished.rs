//! Says that an edit is unfinished, and gives the commands that finish and undo it.

use std::path::{Path, PathBuf};

use super::key_change::KeyChange;
use super::record::{ChangeFlags, EditPaths};
use super::set_record::SetRecord;
use crate::display::{Count, Escaped};
use crate::error::{IoContext, Result};
use crate::record::OwnFile;
use crate::remedy::{Flag, Invocation, Remedy};
use crate::source::MemberName;
use crate::storage::{Capabilities, FileKind, FileSystem};
use crate::{Code, Finding};

/// `state` says how far the edit got, if more is known of that.
pub(crate) fn explain_edit(
    fs: &dyn FileSystem,
    file: &Path,
    flags: &ChangeFlags,
    changes: &[KeyChange],
    state: Option<String>,
) -> Finding {
    let file = &*file_with_the_journal(fs, file);
    let journal = EditPaths::of(file).journal;
    let verb = if flags.are_of_update() { "update" } else { "edit" };
    let message = format!("the {verb} of {} is unfinished", Escaped::path(file));
    let mut finding = Finding::error(Code::UnfinishedJob, message).in_file(&journal);
    finding.details.extend(state.into_iter().chain(name_changes(changes)));
    let invocation = Invocation::new(verb, [file]);
    let keep_journal = format!("do not delete {}: it is needed to finish", Escaped::path(&journal));
    if flags.are_of_update() {
        // Only the update's own journal shows whether it can still be given up.
        let is_undoing = fs.stat_link(&OwnFile::UndoJournal.of(file)).is_ok();
        let finish = invocation.flag_if(Flag::Undo, is_undoing);
        return finding.detail(keep_journal).remedy(Remedy::Finish(finish));
    }
    finding
        .detail(format!("{keep_journal} or undo the edit"))
        .remedy(Remedy::Finish(invocation.clone().flag(Flag::Resume)))
        .remedy(Remedy::Undo(invocation))
}

/// The job that rewrites a later shard knows only that file, but the journal of its edit is the set's.
fn file_with_the_journal(fs: &dyn FileSystem, file: &Path) -> PathBuf {
    let has_journal = |file: &Path| fs.stat_link(&EditPaths::of(file).journal).is_ok();
    match MemberName::of(file).map(|name| file.with_file_name(name.sibling(1))) {
        Some(first) if !has_journal(file) && has_journal(&first) => first,
        _ => file.to_owned(),
    }
}

impl SetRecord {
    /// The finding for this record as the journal beside `first`.
    pub fn explain(&self, fs: &dyn FileSystem, first: &Path) -> Finding {
        let later = self.later.iter().map(|shard| first.with_file_name(&shard.name));
        let mut all_paths =
            [first.to_owned()].into_iter().chain(later).map(|it| EditPaths::of(&it));
        let is_replacing =
            |paths: &EditPaths| fs.stat(&paths.file).is_err() && fs.stat(&paths.output).is_ok();
        let state = all_paths.find(is_replacing).map(|paths| {
            format!(
                "do not delete {}: it is the only copy of the file",
                Escaped::path(&paths.output)
            )
        });
        let mut finding = explain_edit(fs, first, &self.first.flags, &self.last_changes(), state);
        if let count @ 1.. = self.last_renames().len() {
            finding.details.insert(0, format!("it renames {}", Count::from(count).of("tensor")));
        }
        finding
    }
}

/// The command that finishes a job does not show its changes, so this line names them.
pub(crate) fn name_changes(changes: &[KeyChange]) -> Option<String> {
    const MOST_NAMES: usize = 5;
    let names =
        changes.iter().take(MOST_NAMES).map(|change| Escaped::name(change.name()).to_string());
    let more = if changes.len() > MOST_NAMES { ", and more" } else { "" };
    (!changes.is_empty()).then(|| format!("it changes {}{more}", Vec::from_iter(names).join(", ")))
}

/// Adds the unfinished edit of `first`, or of a file with an error, to the findings. Such an edit
/// takes the place of the errors, because their advice to download again would be wrong.
pub(crate) fn explain_unfinished_edits(
    fs: &dyn FileSystem,
    first: Option<&Path>,
    findings: &mut Vec<Finding>,
) {
    let is_symptom = |finding: &Finding| {
        finding.is_error() && (finding.code.exit_status() == 1 || finding.code == Code::NoSuchPath)
    };
    // An edit that has begun hides the first file, and the errors about that file come early.
    let symptoms = findings.iter().filter(|finding| is_symptom(finding)).take(3);
    let mut at_fault = symptoms.filter_map(|finding| finding.file.as_deref());
    // The errors stand as they are if a journal cannot be read.
    let explain = |file| unfinished_edit_of(fs, &behind_link(fs, file)).ok().flatten();
    if let Some(explanation) = at_fault.find_map(explain) {
        *findings = vec![explanation];
    } else if let Some(file) = first {
        match unfinished_edit_of(fs, file) {
            Ok(explanation) => findings.extend(explanation.map(Finding::into_warning)),
            Err(error) => findings.extend(error.into_problems()),
        }
    }
}

/// The journal of an edit lies beside the file itself, and not beside a link to it.
pub(crate) fn behind_link(fs: &dyn FileSystem, file: &Path) -> PathBuf {
    let is_link = Capabilities::of(file).has_neighbours
        && fs.stat_link(file).is_ok_and(|stat| stat.kind == FileKind::Symlink);
    if is_link && let Ok(target) = fs.canonical(file) {
        return target;
    }
    file.to_owned()
}

/// `file` may also be a folder that seems to hold no model.
fn unfinished_edit_of(fs: &dyn FileSystem, file: &Path) -> Result<Option<Finding>> {
    if !Capabilities::of(file).has_neighbours {
        return Ok(None);
    }
    let mut paths = EditPaths::of(file);
    if fs.stat(file).is_ok_and(|stat| stat.kind == FileKind::Folder) {
        let names = fs.list(file).or_cannot("list", file)?;
        match names.iter().find_map(|name| EditPaths::of_journal(&file.join(name))) {
            Some(found) => paths = found,
            None => return Ok(None),
        }
    }
    Ok(SetRecord::read(fs, &paths.journal)?.map(|record| record.explain(fs, &paths.file)))
}
