//! Narrows keys and tensors by name.

use globset::{Glob, GlobMatcher};

use crate::storage::name_from_bytes;

/// Accepts a name that any of its patterns matches, or every name if it has none.
#[derive(Clone, Debug, Default)]
pub struct NameFilter {
    globs: Vec<GlobMatcher>,
    substrings: Vec<String>,
}

impl NameFilter {
    /// Each pattern may be a glob for the whole name (`*`, `?`, `[kv]`, `{up,down}`), or any part
    /// of the name, taken literally.
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let substrings: Vec<String> = patterns.into_iter().map(Into::into).collect();
        let wild = substrings.iter().filter(|pattern| pattern.contains(['*', '?', '[', '{']));
        let globs = wild.filter_map(|pattern| Some(Glob::new(pattern).ok()?.compile_matcher()));
        Self { globs: globs.collect(), substrings }
    }

    /// Whether the name is wanted.
    pub fn matches(&self, name: &[u8]) -> bool {
        let text = String::from_utf8_lossy(name);
        self.substrings.is_empty()
            || self.substrings.iter().any(|part| text.contains(part))
            || self.globs.iter().any(|glob| glob.is_match(name_from_bytes(name)))
    }
}
