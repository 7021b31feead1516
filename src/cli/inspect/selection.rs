//! The part of a model that `inspect` shows.

use gguf_toolkit::format::Key;
use gguf_toolkit::ops::{Inspection, NameFilter, PlacedTensor};

/// The keys and tensors that were asked for.
pub struct Selection<'a> {
    pub model: &'a Inspection,
    pub keys: Vec<Key<'a>>,
    /// `None` with `--get`, which selects no tensors.
    pub tensor_filter: Option<NameFilter>,
    pub full: bool,
}

impl<'a> Selection<'a> {
    /// They are found again on each call, because a list of them would be larger than the header.
    pub fn tensors(&self) -> impl Iterator<Item = PlacedTensor<'a>> {
        self.tensor_filter.iter().flat_map(|filter| {
            self.model.tensors().filter(|tensor| filter.matches(tensor.entry.name()))
        })
    }

    pub fn has_tensors(&self) -> bool {
        self.tensors().next().is_some()
    }
}
