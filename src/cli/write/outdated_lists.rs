//! What an edit says of the checksum lists that still have the old SHA-256.

use crate::cli::page::Page;
use crate::cli::wording;
use crate::display::Escaped;
use crate::ops::EditReport;
use crate::remedy::{Flag, Invocation};

/// The note and the cure, for the edit of one model.
pub fn show(page: &mut Page<'_>, report: &EditReport) {
    for list in &report.outdated_lists {
        note(page, &Escaped::path(list).to_string());
    }
    if let Some(file) = report.file.as_deref().filter(|_| !report.outdated_lists.is_empty()) {
        let renew = Invocation::new("edit", [file]).flag(Flag::WriteChecksum);
        page.command("to renew the checksums: ", &wording::invocation(&renew));
    }
}

pub fn note(page: &mut Page<'_>, lists: &str) {
    page.note(&format!("`sha256sum -c` will now fail with {lists}"));
}
