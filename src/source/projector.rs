//! Picks the projector that goes with a model, by the rule of llama.cpp's `-hf`.

use std::cmp::Reverse;
use std::path::Path;

use super::member_names::{EXTENSION, split_tail, stem_of_model};

/// The projector among `files` that llama.cpp would load with the model whose first file is `model`.
///
/// It is in the model's folder or in one above it. The nearest folder wins, then the nearest number
/// of bits, then the first in `files`. A projector has no projector.
pub(crate) fn choose_projector<'a>(
    model: &Path,
    files: impl IntoIterator<Item = &'a Path>,
) -> Option<&'a Path> {
    if is_projector(model) {
        return None;
    }
    let is_near = |file: &Path| file.parent().is_some_and(|folder| model.starts_with(folder));
    let projectors = files.into_iter().filter(|file| is_projector(file) && is_near(file));
    let model_bits = bits_in_name(model);
    projectors
        .min_by_key(|file| (Reverse(file.iter().count()), bits_in_name(file).abs_diff(model_bits)))
}

fn is_projector(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    name.ends_with(EXTENSION) && memchr::memmem::find(name, b"mmproj").is_some()
}

/// The first number in the last word of the name, such as 4 for `Q4_K_M`. It is 0 if there is none.
fn bits_in_name(file: &Path) -> u64 {
    let stem = stem_of_model(file);
    let (before, word) = split_tail(&stem, |&c| c.is_ascii_alphanumeric() || c == b'_');
    if !matches!(before.last(), Some(b'-' | b'.')) {
        return 0;
    }
    let word = String::from_utf8_lossy(word);
    let number = word.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    number.and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_folder_wins_then_the_nearest_bits_then_the_first() {
        let files = [
            "Q2/mmproj-F32.gguf",
            "mmproj-BF16.gguf",
            "mmproj-F16.gguf",
            "mmproj-F32.gguf",
            "mmproj-Q4_0.txt",
            "mmproj-m-3B-Q8_0.gguf",
            "other/mmproj-Q4_0.gguf",
        ];
        for (model, expected) in [
            ("m-Q4_K_M.gguf", Some("mmproj-m-3B-Q8_0.gguf")),
            ("m.f16.gguf", Some("mmproj-BF16.gguf")),
            ("F32/m-F32-00001-of-00002.gguf", Some("mmproj-F32.gguf")),
            ("Q2/deeper/m-Q2_K.gguf", Some("Q2/mmproj-F32.gguf")),
            ("mmproj-F16.gguf", None),
        ] {
            let chosen = choose_projector(Path::new(model), files.map(Path::new));
            assert_eq!(chosen, expected.map(Path::new), "{model}");
        }
        assert_eq!(choose_projector(Path::new("m.gguf"), [Path::new(files[0])]), None);
    }
}
