//! The names of the files that an edit makes beside the file that it changes.

use std::path::{Path, PathBuf};

use crate::storage::with_suffix;

pub(crate) const EDIT_JOURNAL_SUFFIX: &str = ".edit-journal";
const OUTPUT_SUFFIX: &str = ".edit-output";
const UNDO_SUFFIX: &str = ".undo";

#[derive(Clone, Debug)]
pub(crate) struct EditPaths {
    pub file: PathBuf,
    /// The record has this name while its edit is unfinished.
    pub journal: PathBuf,
    /// The record has this name afterwards.
    pub undo: PathBuf,
    /// An edit that needs a new file writes it here, and then gives it the name of the old one.
    pub output: PathBuf,
}

impl EditPaths {
    pub fn of(file: &Path) -> Self {
        Self {
            file: file.to_owned(),
            journal: with_suffix(file, EDIT_JOURNAL_SUFFIX),
            undo: with_suffix(file, UNDO_SUFFIX),
            output: with_suffix(file, OUTPUT_SUFFIX),
        }
    }

    /// `None` unless the path is named like the journal of an edit.
    pub fn of_journal(path: &Path) -> Option<Self> {
        ends_with(path, EDIT_JOURNAL_SUFFIX).then(|| Self::of(&path.with_extension("")))
    }
}

pub(crate) fn is_file_of_edit(path: &Path) -> bool {
    [EDIT_JOURNAL_SUFFIX, OUTPUT_SUFFIX, UNDO_SUFFIX].iter().any(|suffix| ends_with(path, suffix))
}

fn ends_with(path: &Path, suffix: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes())
}
