//! Which tensor of the outputs is which tensor of the inputs.

use std::collections::{BTreeMap, HashMap};

use crate::model::edits::TensorChange;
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
    /// For each shard of the first model, where its tensors end in `tensors`.
    pub shard_ends: Vec<usize>,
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
        let mut shard_ends = Vec::new();
        for (index, shard) in (0..=u16::MAX).zip(&model.shards) {
            tensors.extend(shard.table_order().map(|slot| TensorOrigin {
                model: 0,
                shard: index,
                slot,
            }));
            shard_ends.push(tensors.len());
        }
        let (new_names, dropped) = Default::default();
        Self { models: vec![model], tensors, new_names, dropped, shard_ends }
    }

    /// A tensor that is replaced keeps its place, and those that are added come last. This is `None`
    /// if a change names a tensor that is not there.
    pub fn with_changes(
        model: &'m Model,
        donor: Option<&'m Model>,
        changes: &[TensorChange],
    ) -> Option<Self> {
        let own = Self::whole(model);
        let mut in_donor = HashMap::new();
        if let Some(whole) = donor.map(Self::whole) {
            for &origin in &whole.tensors {
                in_donor
                    .insert(whole.get(origin).entry.name(), TensorOrigin { model: 1, ..origin });
            }
        }
        let mut by_old_name: HashMap<_, _> =
            changes.iter().filter_map(|change| Some((change.old_name()?, change))).collect();
        let mut map = Self { tensors: Vec::new(), shard_ends: Vec::new(), ..own.clone() };
        map.models.extend(donor);
        let add = |map: &mut Self, change: &TensorChange, own: Option<TensorOrigin>| {
            map.dropped.extend(own.filter(|_| change.moves_data()));
            let Some(name) = change.new_name() else { return Some(()) };
            map.new_names.insert(map.tensors.len(), name.into());
            map.tensors.push(match &change.donor_name {
                Some(name) => *in_donor.get(&name[..])?,
                None => own?,
            });
            Some(())
        };

        let mut start = 0;
        for &end in &own.shard_ends {
            for &origin in &own.tensors[start..end] {
                match by_old_name.remove(own.get(origin).entry.name()) {
                    Some(change) => add(&mut map, change, Some(origin))?,
                    None => map.tensors.push(origin),
                }
            }
            map.shard_ends.push(map.tensors.len());
            start = end;
        }
        for added in changes.iter().filter(|change| change.old_name().is_none()) {
            add(&mut map, added, None)?;
        }
        *map.shard_ends.last_mut()? = map.tensors.len();
        by_old_name.is_empty().then_some(map)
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
