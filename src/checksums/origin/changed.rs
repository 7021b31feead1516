//! Recognises a model whose tensors the user has changed, and the model that it was before.

use std::path::Path;

use twox_hash::XxHash3_128;

use super::find::Origin;
use super::tables::shapes_digest;
use crate::discover::{Discovery, joined};
use crate::error::{IoContext, Result};
use crate::model::{Model, TensorRef};
use crate::record::{ChangedTensors, Mark};
use crate::source::DirCache;
use crate::storage::{FileSystem, Source};

/// The bytes of a tensor that a mark is about. A shorter tensor gives fewer.
pub(crate) fn marked_bytes(
    fs: &dyn FileSystem,
    model: &Model,
    TensorRef { shard, slot, .. }: TensorRef<'_>,
    mark: &Mark,
) -> Result<Vec<u8>> {
    let mut bytes = vec![0; mark.len.min(slot.bytes().saturating_sub(mark.start)) as usize];
    let source = joined(fs, &model.files[shard.files.clone()]);
    let offset = shard.start + slot.start + mark.start.min(slot.bytes());
    source.read_at(offset, &mut bytes).or_cannot("read", model.path_of(shard))?;
    Ok(bytes)
}

impl ChangedTensors {
    /// What the origin record of a model says of its tensors. It reads no data if that is nothing.
    pub fn of(dirs: &DirCache<'_>, model: &Model) -> Option<Self> {
        Origin::named_after(dirs, &model.files.first()?.path).ok()??.1.changed_tensors?;
        Origin::find(dirs, model).ok()??.record.changed_tensors
    }

    /// The same for the model that this file is a part of.
    pub fn of_file(dirs: &DirCache<'_>, file: &Path) -> Option<(Self, Model)> {
        Origin::named_after(dirs, file).ok()??.1.changed_tensors?;
        let candidate = Discovery::of(dirs.fs, &[file.into()]).candidates.pop()?;
        let model = Model::open(dirs, &candidate);
        Some((Self::of(dirs, &model)?, model))
    }

    /// Each mark with its tensor in a model that has these shapes.
    pub fn marks_in<'m>(&self, model: &'m Model) -> impl Iterator<Item = (&Mark, TensorRef<'m>)> {
        (0..).zip(model.placed_tensors()).flat_map(|(index, tensor)| {
            let later = &self.marks[self.marks.partition_point(|mark| mark.tensor < index)..];
            later.iter().take_while(move |mark| mark.tensor == index).map(move |m| (m, tensor))
        })
    }

    /// Whether a sound model has the tensors that the changes have left, under whatever names.
    pub fn are_in(&self, fs: &dyn FileSystem, model: &Model) -> Result<bool> {
        if shapes_digest(model) != self.shapes {
            return Ok(false);
        }
        for (mark, tensor) in self.marks_in(model) {
            if XxHash3_128::oneshot(&marked_bytes(fs, model, tensor, mark)?) != mark.digest {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A tensor that the changes have replaced, and that a model still has. The model may be damaged.
    pub fn replaced_tensor_in<'m>(
        &self,
        fs: &dyn FileSystem,
        model: &'m Model,
    ) -> Option<TensorRef<'m>> {
        self.marks_in(model).find_map(|(mark, tensor)| {
            let former = mark.former?;
            let bytes = marked_bytes(fs, model, tensor, mark).ok()?;
            (XxHash3_128::oneshot(&bytes) == former).then_some(tensor)
        })
    }
}
