//! What an edit says of the checksum lists that still have the old SHA-256.

use crate::cli::page::Page;
use crate::cli::wording;
use crate::display::Escaped;
use crate::ops::EditReport;
use crate::remedy::{Flag, Invocation};

/// The note and the cure, for the edit of one model. Dropped or taken tensors leave no `.undo`
/// file, and only that lets gguf check a file against an old list.
pub fn show(page: &mut Page<'_>, report: &EditReport) {
    for list in &report.outdated_lists {
        note(page, &Escaped::path(list).to_string(), report.undo_file.is_some());
    }
    if let Some(file) = report.file.as_deref().filter(|_| !report.outdated_lists.is_empty()) {
        let renew = Invocation::new("edit", [file]).flag(Flag::WriteChecksum);
        page.command("to renew the checksums: ", &wording::invocation(&renew));
    }
}

pub fn note(page: &mut Page<'_>, lists: &str, can_be_verified: bool) {
    let mut text = format!("`sha256sum -c` will now fail with {lists}");
    if can_be_verified {
        text += ", but `gguf verify` can still use that list (without --checksums)";
    }
    page.note(&text);
}
