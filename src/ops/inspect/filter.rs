//! Narrows keys and tensors by name.

use globset::{Glob, GlobMatcher};

use crate::format::{Tensor, TensorType};
use crate::storage::name_from_bytes;

/// Accepts a name that any of its patterns matches, or every name if it has none.
#[derive(Clone, Debug, Default)]
pub struct NameFilter {
    globs: Vec<GlobMatcher>,
    substrings: Vec<String>,
    is_exact: bool,
    types: Vec<TensorType>,
}

impl NameFilter {
    /// Each pattern may be a glob for the whole name (`*`, `?`, `[kv]`, `{up,down}`), or any part
    /// of the name, taken literally.
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let substrings: Vec<String> = patterns.into_iter().map(Into::into).collect();
        let wild = substrings.iter().filter(|pattern| pattern.contains(['*', '?', '[', '{']));
        let globs = wild.filter_map(|pattern| Some(Glob::new(pattern).ok()?.compile_matcher()));
        Self { globs: globs.collect(), substrings, ..Self::default() }
    }

    /// Accepts only these whole names, taken literally.
    pub fn exact(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { globs: Vec::new(), is_exact: true, ..Self::new(names) }
    }

    /// Of tensors, accepts only those of these types. An empty list accepts every type.
    pub fn with_types(self, types: impl IntoIterator<Item = TensorType>) -> Self {
        Self { types: types.into_iter().collect(), ..self }
    }

    /// Whether it has no patterns and no types.
    pub fn accepts_all(&self) -> bool {
        self.substrings.is_empty() && self.types.is_empty()
    }

    /// Whether the tensor is wanted, by its name and its type.
    pub fn matches_tensor(&self, tensor: &Tensor<'_>) -> bool {
        (self.types.is_empty() || self.types.contains(&tensor.tensor_type()))
            && self.matches(tensor.name())
    }

    /// Whether the name is wanted.
    pub fn matches(&self, name: &[u8]) -> bool {
        let text = String::from_utf8_lossy(name);
        self.substrings.is_empty()
            || self
                .substrings
                .iter()
                .any(|part| if self.is_exact { text == **part } else { text.contains(part) })
            || self.globs.iter().any(|glob| glob.is_match(name_from_bytes(name)))
    }
}
