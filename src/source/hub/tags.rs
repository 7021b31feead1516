//! Tells whether the `:QUANT` of an address fits a file, by the rule of llama.cpp's `-hf`.

use std::path::Path;

use crate::source::member_names::stem_of_model;
use crate::source::store::text_of;

const BEFORE_A_TAG: [char; 3] = ['-', '.', '/'];

/// Publishers put these before the name of a quantization to mark their own variant of it.
const VARIANT_WORDS: [&str; 2] = ["ud", "i1"];

/// How well a tag fits a model. The best comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TagMatch {
    /// The tag ends the name of a folder, or the whole path. llama.cpp would not find the model.
    Folder,
    /// The path has the tag with more around it, as `UD-Q4_K_M` and `Q4_K_M-imat` have `Q4_K_M`.
    Word,
    /// The tag is all of the quantization that the model's name ends with.
    Exact,
}

impl TagMatch {
    /// `file` is a path in a repository. Letter case does not count.
    pub fn of(file: &Path, tag: &str) -> Option<Self> {
        let (path, tag) = (text_of(file)?.to_lowercase(), tag.to_lowercase());
        let starts_a_word = |before: &str| before.is_empty() || before.ends_with(BEFORE_A_TAG);

        let stem = String::from_utf8_lossy(&stem_of_model(file)).to_lowercase();
        if let Some(before) = stem.strip_suffix(&tag).filter(|before| starts_a_word(before)) {
            let word = before.rsplit(BEFORE_A_TAG).nth(1).unwrap_or_default();
            return Some(if VARIANT_WORDS.contains(&word) { Self::Word } else { Self::Exact });
        }
        let starts = path.char_indices().map(|(at, _)| at).filter(|&at| starts_a_word(&path[..at]));
        let match_at = |at: usize| match path[at..].strip_prefix(&tag)?.chars().next() {
            Some('-' | '.') => Some(Self::Word),
            Some('/') | None => Some(Self::Folder),
            Some(_) => None,
        };
        starts.filter_map(match_at).max()
    }
}
