//! Which tensor of the outputs is which tensor of the inputs.

use std::collections::BTreeMap;

use crate::model::{Model, TensorRef};

#[derive(Clone)]
pub(crate) struct TensorMap<'m> {
    /// The first is the model that is consumed. Any others are donors, which are only read.
    pub models: Vec<&'m Model>,
    /// The tensors of the outputs, in the order of their tables.
    pub tensors: Vec<TensorOrigin>,
    /// The new names, by the index into `tensors`. The other tensors keep theirs.
    pub new_names: BTreeMap<usize, Vec<u8>>,
    /// The tensors of the first model that the user has chosen to give up.
    pub dropped: Vec<TensorOrigin>,
}

/// Indexes into the map's models, their shards and their slots, so this sorts in the order of the data.
/// It is small, because a model can have a million tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TensorOrigin {
    pub model: u16,
    pub shard: u16,
    pub slot: u32,
}

impl<'m> TensorMap<'m> {
    /// Every tensor of the model, as it is.
    pub fn whole(model: &'m Model) -> Self {
        let mut tensors = Vec::with_capacity(model.tensor_count() as usize);
        for (index, shard) in (0..=u16::MAX).zip(&model.shards) {
            tensors.extend(shard.table_order().map(|slot| TensorOrigin {
                model: 0,
                shard: index,
                slot,
            }));
        }
        Self { models: vec![model], tensors, new_names: BTreeMap::new(), dropped: Vec::new() }
    }

    pub fn get(&self, origin: TensorOrigin) -> TensorRef<'m> {
        let shard = &self.models[usize::from(origin.model)].shards[usize::from(origin.shard)];
        TensorRef::new(shard, shard.slot(origin.slot as usize))
    }

    /// The name that the outputs have for the tensor at this index of `tensors`.
    pub fn name_of(&self, index: usize) -> &[u8] {
        self.new_names.get(&index).map_or(self.get(self.tensors[index]).entry.name(), |name| name)
    }

    /// The index of a model's first file among the inputs of the plan.
    pub fn first_input_of(&self, model: u16) -> usize {
        self.models[..usize::from(model)].iter().map(|earlier| earlier.files.len()).sum()
    }
}
