//! Models that are made from another one in memory: some of its shards, or its headers as they would
//! be after a change.

use super::entries::index_tensors;
use super::slots::find_slots;
use super::{Model, ModelKind, Shard, TensorRef};
use crate::format::{Header, HeaderWriter, Key, is_split_key, pad};
use crate::{Code, Finding};

impl Model {
    /// These shards as if they were the whole model, for a job that writes only them. The indexes
    /// are in order, and each shard is one file.
    pub fn into_shards(mut self, indexes: &[usize]) -> Self {
        let new_index = |old: usize| indexes.binary_search(&old).ok();
        self.files = indexes.iter().map(|&index| self.files[index].clone()).collect();
        self.shards.retain_mut(|shard| {
            new_index(shard.files.start).map(|index| shard.files = index..index + 1).is_some()
        });
        let edits = std::mem::take(&mut self.edits).into_iter();
        self.edits = edits.filter_map(|(file, record)| Some((new_index(file)?, record))).collect();
        self.expected_files = self.files.len();
        (self.declared_tensors, self.findings) = (None, Vec::new());
        index_tensors(&mut self);
        self
    }

    /// One header with these keys and these tensors under these names, for the checks of headers. No
    /// data can be read through it.
    pub fn outline<'t>(
        &self,
        keys: &[Key<'_>],
        tensors: impl Iterator<Item = (&'t [u8], TensorRef<'t>)>,
    ) -> Result<Self, Finding> {
        let too_large = |cause: &dyn std::fmt::Display| {
            let predicate = format!("cannot take these changes: {cause}");
            Finding::about(&self.label, Code::Usage, predicate).hint("leave that change out")
        };
        let mut writer = HeaderWriter::new(self.shards[0].header.encoding());
        for &key in keys.iter().filter(|key| !is_split_key(key.name())) {
            writer.copy_key(key).map_err(|error| too_large(&error))?;
        }
        let mut data_len = 0;
        for (name, TensorRef { entry, slot, .. }) in tensors {
            let dims = Vec::from_iter(entry.dims());
            let added = writer.add_tensor(name, &dims, entry.tensor_type(), data_len);
            added.map_err(|error| too_large(&error))?;
            data_len += pad(slot.bytes(), self.alignment());
        }
        let header = Header::parse_shared(writer.finish().into()).map_err(|e| too_large(&e))?;

        let mut file = self.files[0].clone();
        file.stat.len = header.data_start() + data_len;
        let shard = Shard::new(1, 0..1, file.stat.len, header);
        let (label, name) = (self.label.clone(), self.merged_name.clone());
        let mut outline = Self::of_files(ModelKind::Single, label, name, vec![file]);
        outline.shards.push(shard);
        find_slots(&mut outline);
        index_tensors(&mut outline);
        outline.findings.clear();
        Ok(outline)
    }
}
