//! The records of all the edited files of a model. They are stored together, beside the first file,
//! so that one rename commits an edit of several shards, and no shard can lose its record alone.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

use super::key_change::KeyChange;
use super::record::EditRecord;
use super::tensor_change::TensorChange;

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
        mut is_wanted: impl FnMut(usize, &EditRecord) -> io::Result<bool>,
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

    pub fn records_mut(&mut self) -> impl Iterator<Item = (usize, &mut EditRecord)> {
        let later = self.later.iter_mut().map(|shard| (shard.index, &mut shard.record));
        [(0, &mut self.first)].into_iter().chain(later)
    }

    pub fn record_of(&self, index: usize) -> Option<&EditRecord> {
        self.records().find(|(own, _)| *own == index).map(|(_, record)| record)
    }

    pub fn restores_original(&self) -> bool {
        self.records().all(|(_, record)| record.restores_original())
    }

    /// The keys that this very edit changes.
    pub fn last_changes(&self) -> Vec<KeyChange> {
        self.first.changes_since(&self.first.before)
    }

    /// The tensors that this very edit renames.
    pub fn last_renames(&self) -> Vec<TensorChange> {
        self.records().flat_map(|(_, it)| it.renames_since(&it.before)).collect()
    }
}
