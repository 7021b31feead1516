//! The records of all the edited files of a model. They are stored together, beside the first file,
//! so that one rename commits an edit of several shards, and no shard can lose its record alone.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

use super::record::EditRecord;

/// The record of each edited file, by the file's place in the model, from 0.
pub(crate) type Edits = BTreeMap<usize, EditRecord>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SetRecord {
    /// This is there even if the first file has never changed. Its flags are those of the edit.
    pub first: EditRecord,
    /// The other shards that this edit or an earlier one has changed, in their order.
    pub later: Vec<LaterShard>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LaterShard {
    /// Its place in the set, from 0.
    pub index: usize,
    /// An unfinished edit finds the file by this name, because its header may not be readable.
    /// Afterwards only the index counts, so that the user can rename the files.
    pub name: OsString,
    pub record: EditRecord,
}

impl From<EditRecord> for SetRecord {
    fn from(first: EditRecord) -> Self {
        Self { first, later: Vec::new() }
    }
}

impl SetRecord {
    /// Each record, with the place of its file.
    pub fn records(&self) -> impl Iterator<Item = (usize, &EditRecord)> {
        let later = self.later.iter().map(|shard| (shard.index, &shard.record));
        [(0, &self.first)].into_iter().chain(later)
    }

    /// The records that `is_wanted` accepts, given the place of their file.
    pub fn into_edits(
        self,
        is_wanted: impl Fn(usize, &EditRecord) -> io::Result<bool>,
    ) -> io::Result<Edits> {
        let (later, mut edits) = (self.later.into_iter(), Edits::new());
        for (index, record) in
            [(0, self.first)].into_iter().chain(later.map(|s| (s.index, s.record)))
        {
            if is_wanted(index, &record)? {
                edits.insert(index, record);
            }
        }
        Ok(edits)
    }
}
