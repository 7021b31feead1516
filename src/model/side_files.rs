//! Tells a model from the files that come with it in a repository, by their names.

use std::path::Path;

/// llama.cpp passes over a name that has one of these words anywhere.
const SIDE_FILE_WORDS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Model,
    /// Some models have such a word in their names too, so this counts if nothing else fits.
    ProbablySideFile,
    SideFile,
}

impl Role {
    /// A word that the user has asked for in `quant`, which is in lower case, marks no side file.
    pub fn of(path: &Path, quant: Option<&str>) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut role = Self::Model;
        for word in SIDE_FILE_WORDS {
            let is_asked_for = quant.is_some_and(|q| q.contains(word.trim_end_matches('-')));
            if is_asked_for || !name.contains(word) {
                continue;
            }
            if name.starts_with(word) || word == "mmproj" {
                return Self::SideFile;
            }
            // Publishers add "imatrix" to the name of a model that was quantized with one.
            if word != "imatrix" || !names_a_quantization(&name) {
                role = Self::ProbablySideFile;
            }
        }
        role
    }
}

fn names_a_quantization(name: &str) -> bool {
    name.split(['-', '_', '.']).any(|word| {
        let bits = word.trim_start_matches('i').strip_prefix('q');
        bits.is_some_and(|bits| bits.parse::<u8>().is_ok())
    })
}
