//! The part of a model that `inspect` shows.

use crate::check::memory::MemoryNeeds;
use crate::format::{Key, Value};
use crate::ops::{Inspection, NameFilter, PlacedTensor};

/// The keys and tensors that were asked for.
pub struct Selection<'a> {
    pub model: &'a Inspection,
    pub keys: Vec<Key<'a>>,
    /// `None` with `--get`, which selects no tensors.
    pub tensor_filter: Option<NameFilter>,
    pub full: bool,
    /// What `--get` has found.
    pub value: Option<Value<'a>>,
    pub has_stats: bool,
    pub memory: Option<&'a MemoryNeeds>,
}

#[derive(Default, serde::Serialize)]
pub struct Totals {
    pub tensors: u64,
    pub parameters: u64,
    pub bytes: u64,
}

impl<'a> Selection<'a> {
    /// They are found again on each call, because a list of them would be larger than the header.
    pub fn tensors(&self) -> impl Iterator<Item = PlacedTensor<'a>> {
        self.tensor_filter.iter().flat_map(|filter| {
            self.model.tensors().filter(|tensor| filter.matches_tensor(&tensor.entry))
        })
    }

    /// How many tensors there are, and their parameters and bytes together.
    pub fn totals(&self) -> Totals {
        self.tensors().fold(Totals::default(), |sum, tensor| Totals {
            tensors: sum.tensors + 1,
            parameters: sum.parameters.saturating_add(tensor.entry.element_count()),
            bytes: sum.bytes.saturating_add(tensor.bytes),
        })
    }

    pub fn has_tensors(&self) -> bool {
        self.tensors().next().is_some()
    }
}
