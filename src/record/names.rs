//! The one table of the suffixes that gguf gives to its own files, and how to tell what a crash has
//! left of such a file from a user's file with the same name.

use std::path::{Path, PathBuf};

use crate::storage::with_suffix;

/// A kind of file that gguf makes beside a model. Any of them may hold the only copy of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OwnFile {
    /// An output of a merge or split, or a small file, while it is being written.
    Partial,
    Journal,
    Reserve,
    /// This lies beside the inputs of a job, and leads to its journal.
    Pointer,
    /// An input, in the moment before it is deleted. A number follows the suffix.
    Aside,
    /// The tensors that an in-place job drops, until the job ends.
    Dropped,
    EditJournal,
    EditOutput,
    EditUndo,
    /// The journal of a repair or an update.
    RepairJournal,
    RepairOutput,
    RepairUndo,
    /// The journal of a download, which has the format of a repair's, and each of its unfinished files.
    DownloadJournal,
    DownloadOutput,
    UpdateUndo,
    /// One of the two above, while it is being undone.
    UndoJournal,
    /// A file of the old version, which an update has kept.
    BeforeUpdate,
    /// A file of the new version, which the undoing of an update has kept.
    AfterUpdate,
    /// Where a model came from. It is named after the first file.
    Origin,
    /// This stands in for a lock, on a file system that has none.
    Lock,
    /// This empty file is locked in the place of a checksum list, because Windows cannot replace a
    /// file that is open.
    ListLock,
}

const SUFFIXES: [(OwnFile, &str); 21] = [
    (OwnFile::Partial, ".partial"),
    (OwnFile::Journal, ".journal"),
    (OwnFile::Reserve, ".reserve"),
    (OwnFile::Pointer, ".gguf-job"),
    (OwnFile::Aside, ".aside-"),
    (OwnFile::Dropped, ".dropped-tensors"),
    (OwnFile::EditJournal, ".edit-journal"),
    (OwnFile::EditOutput, ".edit-output"),
    (OwnFile::EditUndo, ".undo"),
    (OwnFile::RepairJournal, ".repair-journal"),
    (OwnFile::RepairOutput, ".repair-output"),
    (OwnFile::RepairUndo, ".repair-undo"),
    (OwnFile::DownloadJournal, ".download-journal"),
    (OwnFile::DownloadOutput, ".download-part"),
    (OwnFile::UpdateUndo, ".update-undo"),
    (OwnFile::UndoJournal, ".undo-journal"),
    (OwnFile::BeforeUpdate, ".before-update"),
    (OwnFile::AfterUpdate, ".after-update"),
    (OwnFile::Origin, ".origin"),
    (OwnFile::Lock, ".gguf-lock"),
    (OwnFile::ListLock, ".renewal-lock"),
];

/// The first bytes of those of our files that have a signature. A log has its version after them.
pub(crate) mod signature {
    pub const JOURNAL: &[u8; 12] = b"gguf journal";
    /// The journal of an edit, and its undo file.
    pub const EDIT: &[u8; 12] = b"gguf-edit\0\0\0";
    pub const REPAIR_JOURNAL: &[u8; 12] = b"gguf-repair\0";
    /// The undo file of a repair or an update.
    pub const KEPT: &[u8; 12] = b"gguf-kept\0\0\0";
    pub const ORIGIN: &[u8; 12] = b"gguf-origin\0";
    pub const RESERVE: &[u8] = b"gguf reserve\n";
}

impl OwnFile {
    /// The kind that a file with this name would be. Some file systems ignore letter case, so this
    /// does too.
    pub fn named(path: &Path) -> Option<Self> {
        let name = path.file_name()?.as_encoded_bytes();
        let suffix = name[name.iter().rposition(|&byte| byte == b'.')?..].to_ascii_lowercase();
        let fits = |(kind, ours): &&(Self, &str)| match suffix.strip_prefix(ours.as_bytes()) {
            Some(rest) if *kind == Self::Aside => rest.iter().all(u8::is_ascii_digit),
            Some(rest) => rest.is_empty(),
            None => false,
        };
        SUFFIXES.iter().find(fits).map(|&(kind, _)| kind)
    }

    /// Like [`named`](Self::named), but only if the rest of the name is that of a model or a list.
    /// So a user's `train.journal` is not taken for ours.
    pub fn beside_a_model(path: &Path) -> Option<Self> {
        let kind = Self::named(path)?;
        let stem = path.file_stem()?.to_string_lossy().to_ascii_lowercase();
        let has_common_suffix = matches!(
            kind,
            Self::Partial | Self::Journal | Self::Reserve | Self::EditUndo | Self::Origin
        );
        (!has_common_suffix || stem.contains(".gguf") || stem.contains("sha256")).then_some(kind)
    }

    pub fn suffix(self) -> &'static str {
        SUFFIXES.iter().find(|(kind, _)| *kind == self).expect("every kind is in the table").1
    }

    /// The file of this kind that belongs to `file`.
    pub fn of(self, file: &Path) -> PathBuf {
        with_suffix(file, self.suffix())
    }

    /// The names for several files of this kind, in order: `X.undo`, `X.2.undo`, `X.3.undo`...
    pub fn series(self, file: &Path) -> impl Iterator<Item = PathBuf> {
        let later = (2..).map(move |number| self.of(&with_suffix(file, &format!(".{number}"))));
        std::iter::once(self.of(file)).chain(later)
    }

    /// The place of `path` in the [`series`](Self::series) of `file`, counted from 1.
    pub fn number_in_series(self, file: &Path, path: &Path) -> Option<u16> {
        let name = path.file_name()?.as_encoded_bytes();
        let rest = name.strip_prefix(file.file_name()?.as_encoded_bytes())?;
        match rest.strip_suffix(self.suffix().as_bytes())? {
            [] => Some(1),
            [b'.', digits @ ..] => str::from_utf8(digits).ok()?.parse().ok(),
            _ => None,
        }
    }
}

/// Whether `found` can be what is left of a write of `written` to a new file. A kill leaves the
/// start of it. A power cut may also leave the right length, with zeros or garbage in it.
pub(crate) fn is_remnant_of(found: &[u8], written: &[u8]) -> bool {
    written.starts_with(found) || found.len() == written.len() && !is_text(found)
}

/// The bytes may be only the start of a file, so their last character may be cut.
pub(crate) fn is_text(bytes: &[u8]) -> bool {
    let is_utf8 = str::from_utf8(bytes).err().is_none_or(|error| error.error_len().is_none());
    is_utf8 && !bytes.is_empty() && !bytes.contains(&0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_that_is_made_is_known_again() {
        let file = Path::new("a/m.gguf");
        for (kind, _) in SUFFIXES {
            for (number, path) in (1..12).zip(kind.series(file)) {
                assert_eq!(OwnFile::named(&path), Some(kind));
                assert_eq!(kind.number_in_series(file, &path), Some(number));
            }
        }
        assert_eq!(OwnFile::named("M.ASIDE-12".as_ref()), Some(OwnFile::Aside));
        for name in ["m.gguf", "m.undo.gguf", "m.undone", "undo", "m.aside-x"] {
            assert_eq!(OwnFile::named(name.as_ref()), None);
        }
    }
}
