//! Gives each model a short name that the other verbs accept.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::report::{ListedKind, ListedModel};
use crate::discover::Candidate;
use crate::display::path_text;
use crate::source::machine::repository_of;
use crate::source::{MemberName, Overlay, store_of, without_gguf_extension};
use crate::storage::folder_of;

/// Publishers put these before the name of a quantization to mark their own variant of it.
const VARIANT_WORDS: [&str; 2] = ["ud", "i1"];

/// Names the model by its shortest tag that means no other, or else by its path. `all` has the first
/// file of every model in the repository.
pub(super) fn name_in_repository(
    fs: &Overlay<'_>,
    model: &mut ListedModel,
    repository: &Path,
    all: &[Arc<Path>],
) {
    let first = model.address.clone();
    let in_repo = first.strip_prefix(repository).unwrap_or(&first);
    model.name = in_repo.to_string_lossy().replace('\\', "/");
    if model.kind != ListedKind::Model {
        return;
    }
    for tag in possible_tags(in_repo) {
        let address = PathBuf::from(format!("{}:{tag}", path_text(repository)));
        if store_of(&address).choose(fs, &address, all).as_ref() == Some(&first) {
            (model.name, model.address) = (tag, address);
            return;
        }
    }
}

/// The ends of the model's name, from its quantization on and then ever longer, and its folder's name.
fn possible_tags(file: &Path) -> Vec<String> {
    let whole = MemberName::of(file).map(|name| PathBuf::from(name.family.merged_name()));
    let stem = without_gguf_extension(whole.as_deref().unwrap_or(file));
    let stem = stem.file_name().unwrap_or_default().to_string_lossy();
    let starts = word_starts(&stem);
    let word = |number: usize| {
        stem[starts[number]..].split(['-', '.']).next().unwrap_or_default().to_lowercase()
    };
    let quantization = (0..starts.len()).rfind(|&number| is_quantization(&word(number)));
    let mut first = quantization.unwrap_or(0);
    if first > 0 && VARIANT_WORDS.contains(&&*word(first - 1)) {
        first -= 1;
    }
    let ends = starts[..=first].iter().rev().map(|&start| stem[start..].to_owned());
    let folder = file.parent().and_then(Path::file_name).map(|name| name.to_string_lossy().into());
    let is_tag = |name: &String| name.to_lowercase().split(['-', '.']).any(is_quantization);
    // Some publishers write the quantization only into the name of the folder.
    if quantization.is_none() && folder.as_ref().is_some_and(is_tag) {
        return folder.into_iter().chain(ends).collect();
    }
    ends.chain(folder).collect()
}

/// The dot in a number such as `1.5B` starts no word.
fn word_starts(name: &str) -> Vec<usize> {
    let is_boundary = |&(at, mark): &(usize, &str)| {
        mark == "-" || !name[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    let later = name.match_indices(['-', '.']).filter(is_boundary).map(|(at, _)| at + 1);
    std::iter::once(0).chain(later).collect()
}

/// Whether the word, which is in lower case, starts as `q4_k_m` or `bf16` does.
fn is_quantization(word: &str) -> bool {
    const KINDS: [&str; 8] = ["q", "iq", "tq", "f", "fp", "bf", "mxfp", "nvfp"];
    word.find(|c: char| c.is_ascii_digit()).is_some_and(|digit| KINDS.contains(&&word[..digit]))
}

pub(super) fn file_name(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into()
}

/// `first` is the path or the address of the model's first file. A set that has a folder to itself
/// goes by that, if the names of its files show that the folder is named after it.
pub(super) fn short_name(first: &Path, model: &Candidate, is_alone: bool) -> String {
    let folder_name = file_name(folder_of(first)).to_lowercase();
    let is_named_after =
        !folder_name.is_empty() && file_name(first).to_lowercase().contains(&folder_name);
    // The folder of a whole repository stands for its other models too.
    let is_repository = repository_of(first).as_deref() == Some(folder_of(first));
    if model.is_set && is_alone && is_named_after && !is_repository {
        path_text(&folder_of(first).join("")).into()
    } else {
        path_text(first).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_starts_at_the_quantization_and_grows_by_words() {
        for (file, expected) in [
            ("Qwen3-0.6B-Q4_K_M.gguf", "Q4_K_M 0.6B-Q4_K_M Qwen3-0.6B-Q4_K_M"),
            ("big/m-UD-IQ2_M-00001-of-00006.gguf", "UD-IQ2_M m-UD-IQ2_M big"),
            ("m.i1-Q6_K.gguf.part1of2", "i1-Q6_K m.i1-Q6_K"),
            ("m-f16-imat.gguf", "f16-imat m-f16-imat"),
            ("UD-Q4_K_XL/GLM-5-00001-of-00010.gguf", "UD-Q4_K_XL GLM-5"),
            ("my-model.gguf", "my-model"),
            ("é-.gguf", "é-"),
        ] {
            assert_eq!(possible_tags(Path::new(file)).join(" "), expected);
        }
    }
}
