//! Says that an edit is unfinished, and gives the commands that finish and undo it.

use std::path::Path;

use super::paths::EditPaths;
use super::record::ChangeFlags;
use super::record_file::StoredRecord;
use crate::display::Escaped;
use crate::storage::{Capabilities, FileSystem, for_a_shell};
use crate::{Code, Finding};

/// `state` says how far the edit got, if more is known of that.
pub(crate) fn explain_edit(file: &Path, flags: &ChangeFlags, state: Option<String>) -> Finding {
    let journal = EditPaths::of(file).journal;
    let message = format!("the edit of {} is unfinished", Escaped::path(file));
    let mut finding = Finding::error(Code::UnfinishedJob, message).in_file(&journal);
    finding.details.extend(state);
    let start = format!("gguf edit {}", for_a_shell(file));
    // The record may have come with a download, so its text is not trusted.
    let flags = Escaped::new(flags.for_a_shell.as_bytes());
    finding
        .detail(format!(
            "do not delete {}: it is needed to finish or undo the edit",
            Escaped::path(&journal)
        ))
        .command("to finish:", &format!("{start}{flags}"))
        .command("to undo:  ", &format!("{start} --abort"))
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
    // An edit changes one file, and the errors about that file come early.
    let symptoms = findings.iter().filter(|finding| is_symptom(finding)).take(3);
    let at_fault = symptoms.filter_map(|finding| finding.file.as_deref());
    if let Some(explanation) = at_fault.into_iter().find_map(|file| unfinished_edit_of(fs, file)) {
        *findings = vec![explanation];
    } else if let Some(explanation) = first.and_then(|file| unfinished_edit_of(fs, file)) {
        findings.push(explanation.into_warning());
    }
}

fn unfinished_edit_of(fs: &dyn FileSystem, file: &Path) -> Option<Finding> {
    if !Capabilities::of(file).has_neighbours {
        return None;
    }
    match StoredRecord::read(fs, &EditPaths::of(file).journal) {
        Ok(Some(StoredRecord::Whole(record))) => Some(explain_edit(file, &record.flags, None)),
        _ => None,
    }
}
