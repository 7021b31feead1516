//! All that is needed to finish an edit, to undo it, and to check the file against the checksum of
//! its original.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::key_change::{KeyChange, changes_between};
use super::prefix::Prefix;
use super::tensor_change::{TensorChange, TensorChangeKind};
use crate::format::{Header, Tensor};
use crate::record::OwnFile;

/// How an edit gets the new header into the file. They are listed from the cheapest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum EditMethod {
    /// The new header is written over the old one.
    Overwrite,
    /// The file system inserts or removes whole blocks at the start of the file.
    Shift,
    /// A new file shares the disk blocks of the old one, and takes its name.
    Clone,
    /// A verified copy takes the name of the old file.
    Copy,
    /// The data is moved into a new file a little at a time, because there is no room for a copy.
    Move,
}

impl EditMethod {
    /// The name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Overwrite => "overwrite",
            Self::Shift => "shift",
            Self::Clone => "clone",
            Self::Copy => "copy",
            Self::Move => "move",
        }
    }

    /// Whether the tensor data is written to the disk again.
    pub fn moves_data(self) -> bool {
        matches!(self, Self::Copy | Self::Move)
    }

    pub(crate) fn makes_new_file(self) -> bool {
        !matches!(self, Self::Overwrite | Self::Shift)
    }
}

/// The flags that asked for some changes, by which a later run knows the same command. Each text is
/// empty, or starts with a space. A record can come from anyone, so they are compared and never shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ChangeFlags {
    /// Files have their whole paths here.
    pub for_a_shell: String,
    /// Files have only their names here, so that a command is the same after its folder has moved.
    pub identity: String,
}

// These words are part of the stored formats, so they stay even if a flag gets another name.
impl ChangeFlags {
    const OF_UPDATE: &str = " --from";
    const NO_PADDING: &str = " --no-padding";

    pub fn of_undo() -> Self {
        Self::default().and(" --undo")
    }

    pub fn of_abort() -> Self {
        Self::default().and(" --abort")
    }

    /// For the edit by which an update gives a file the header of its source.
    pub fn of_update() -> Self {
        Self::default().and(Self::OF_UPDATE)
    }

    pub fn without_padding(self) -> Self {
        self.and(Self::NO_PADDING)
    }

    fn and(self, word: &str) -> Self {
        Self { for_a_shell: self.for_a_shell + word, identity: self.identity + word }
    }

    /// Whether the edit was to leave the padding key out.
    pub fn drop_padding(&self) -> bool {
        self.identity.ends_with(Self::NO_PADDING)
    }

    pub fn are_of_update(&self) -> bool {
        self.identity == Self::OF_UPDATE
    }
}

/// The digest of a few bytes of the data. Samples show that a file is the one that the record is
/// about, and that its data is where the header says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sample {
    /// This counts from the start of the data.
    pub range: Range<u64>,
    pub digest: u128,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EditRecord {
    /// The prefix that the file had before its first edit.
    pub original: Arc<Vec<u8>>,
    /// The length of all that follows the prefix.
    pub data_len: u64,
    pub before: Prefix,
    pub after: Prefix,
    pub method: EditMethod,
    pub flags: ChangeFlags,
    /// The file system's block.
    pub block: u64,
    pub samples: Vec<Sample>,
    /// For a shift: where the file had no holes before it.
    pub stored_ranges: Vec<Range<u64>>,
    /// Each checksum that an edit has found for the file, with the prefix that the file had when
    /// that checksum was first seen. It is the checksum of that version, or of the original.
    pub checksums: Vec<([u8; 32], Prefix)>,
}

impl EditRecord {
    pub fn bytes_of(&self, prefix: &Prefix) -> Arc<Vec<u8>> {
        if *prefix == self.original_prefix() {
            return self.original.clone();
        }
        prefix.to_vec(&self.original).into()
    }

    pub fn file_len(&self, prefix: &Prefix) -> u64 {
        prefix.len() + self.data_len
    }

    pub fn original_prefix(&self) -> Prefix {
        Prefix::original(&self.original)
    }

    pub fn restores_original(&self) -> bool {
        self.after == self.original_prefix()
    }

    /// An edit of a set also keeps the records of the shards that it does not change.
    pub fn changes_file(&self) -> bool {
        self.before != self.after
    }

    /// The record of a file that has this prefix, and keeps it.
    pub fn staying_at(&self, prefix: &Prefix) -> Self {
        let (before, after, method) = (prefix.clone(), prefix.clone(), EditMethod::Overwrite);
        Self { before, after, method, stored_ranges: Vec::new(), ..self.clone() }
    }

    /// The prefix that the file had when this checksum was first seen.
    pub fn first_seen(&self, sha256: &[u8; 32]) -> &Prefix {
        let known = self.checksums.iter().find(|(known, _)| known == sha256);
        known.map_or(&self.after, |(_, prefix)| prefix)
    }

    /// The versions that a checksum may have been made from. The original is the first.
    pub fn versions_for(&self, sha256: &[u8; 32]) -> Vec<Prefix> {
        let mut versions = vec![self.original_prefix(), self.first_seen(sha256).clone()];
        versions.dedup();
        versions
    }

    /// An edit changes only keys and the names of tensors. A record that came with a download must not
    /// excuse other types, shapes or offsets.
    pub fn changes_only_keys_and_names(&self, edited: &Header) -> bool {
        let is_same = |(old, new): (Tensor<'_>, Tensor<'_>)| {
            (old.tensor_type(), old.offset()) == (new.tensor_type(), new.offset())
                && old.dims().eq(new.dims())
        };
        self.original_header().is_some_and(|original| {
            (original.encoding(), original.alignment()) == (edited.encoding(), edited.alignment())
                && original.tensors().len() == edited.tensors().len()
                && original.tensors().zip(edited.tensors()).all(is_same)
        }) && (edited.data_start() == self.after.len() || self.data_len == 0)
    }

    pub fn header_of(&self, prefix: &Prefix) -> Option<Header> {
        Header::parse_shared(self.bytes_of(prefix)).ok()
    }

    pub fn original_header(&self) -> Option<Header> {
        self.header_of(&self.original_prefix())
    }

    /// What all the user's edits together have changed.
    pub fn user_changes(&self) -> Vec<KeyChange> {
        self.changes_since(&self.original_prefix())
    }

    /// What differs between an earlier version and the one after this edit.
    pub fn changes_since(&self, earlier: &Prefix) -> Vec<KeyChange> {
        match (self.header_of(earlier), self.header_of(&self.after)) {
            (Some(old), Some(new)) => changes_between(&old, &new),
            _ => Vec::new(),
        }
    }

    /// The tensors that all the user's edits together have renamed.
    pub fn user_renames(&self) -> Vec<TensorChange> {
        self.renames_since(&self.original_prefix())
    }

    pub fn renames_tensors(&self) -> bool {
        !self.user_renames().is_empty()
    }

    /// The tensors that have other names after this edit than in an earlier version.
    pub fn renames_since(&self, earlier: &Prefix) -> Vec<TensorChange> {
        match (self.header_of(earlier), self.header_of(&self.after)) {
            (Some(old), Some(new)) => renames_between(&old, &new),
            _ => Vec::new(),
        }
    }
}

/// An edit leaves each tensor in its place in the table, so that place shows which is which.
pub(crate) fn renames_between(old: &Header, new: &Header) -> Vec<TensorChange> {
    let renamed = old.tensors().zip(new.tensors()).filter(|(old, new)| old.name() != new.name());
    let change = |(old, new): (Tensor<'_>, Tensor<'_>)| TensorChange {
        types: [None; 2],
        kind: TensorChangeKind::Renamed,
        old: Some(old.name().into()),
        new: Some(new.name().into()),
        donor_name: None,
        bytes: new.byte_size().unwrap_or(0),
    };
    renamed.map(change).collect()
}

/// The names of the files that an edit makes beside the file that it changes.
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
            journal: OwnFile::EditJournal.of(file),
            undo: OwnFile::EditUndo.of(file),
            output: OwnFile::EditOutput.of(file),
        }
    }

    /// `None` unless the path is named like the journal of an edit.
    pub fn of_journal(path: &Path) -> Option<Self> {
        (OwnFile::named(path) == Some(OwnFile::EditJournal))
            .then(|| Self::of(&path.with_extension("")))
    }
}
