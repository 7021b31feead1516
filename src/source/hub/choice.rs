//! Chooses the one model that an address means among a repository's files, by their names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::address::HubAddress;
use super::tags::TagMatch;
use crate::display::{Count, Escaped, Size};
use crate::error::Result;
use crate::remedy::{phrase, verb};
use crate::source::member_names::{group_by_name, has_model_name, set_of_file};
use crate::source::overlay::Overlay;
use crate::source::plain_path::unsafe_path;
use crate::storage::FileSystem;
use crate::{Code, Error, Finding};

/// The most models that an error lists by name.
const MOST_MODELS_SHOWN: usize = 200;

/// A folder of a repository, with all that is below it.
pub(super) struct MountedFolder {
    pub commit: String,
    pub listed: Vec<Arc<Path>>,
    /// The listed paths that could lead outside the repository. They are not mounted.
    pub unsafe_paths: Vec<String>,
}

/// The files of the one model that the address means, in order.
pub(super) fn choose_model(
    fs: &Overlay<'_>,
    address: &HubAddress,
    folder: &MountedFolder,
) -> Result<Vec<PathBuf>> {
    let root = address.repo.root();
    let mut unsafe_models = folder.unsafe_paths.iter().filter(|path| has_model_name(path.as_ref()));
    let files = choose_among(fs, address, &folder.listed).map_err(|error| {
        let has_tag = |path: &&String| {
            address.quant.as_ref().is_none_or(|tag| TagMatch::of(last_name(path), tag).is_some())
        };
        match unsafe_models.clone().find(has_tag) {
            Some(path) if error.code() != Code::AmbiguousModel => unsafe_path(&root, path).into(),
            _ => error,
        }
    })?;
    let first_name = Path::new(files[0].file_name().unwrap_or_default());
    let is_of_model = |path: &&String| set_of_file(last_name(path)) == set_of_file(first_name);
    if let Some(path) = unsafe_models.clone().find(is_of_model) {
        return Err(unsafe_path(&root, path).into());
    }
    if let Some(path) = unsafe_models.next() {
        let warning = unsafe_path(&root, path).in_file(&files[0]);
        fs.warn(warning.hint("that file is not part of this model, and gguf leaves it out"));
    }
    Ok(files)
}

/// The file's own name in a path that may be written for any system.
fn last_name(path: &str) -> &Path {
    Path::new(path.rsplit(['/', '\\', ':']).next().unwrap_or(path))
}

pub(super) fn choose_among(
    fs: &Overlay<'_>,
    address: &HubAddress,
    listed: &[Arc<Path>],
) -> Result<Vec<PathBuf>> {
    let (root, named) = (&address.repo.root(), &address.named());
    let owned = |files: &[&Path]| files.iter().map(|&path| path.to_owned()).collect();
    let paths = || listed.iter().map(|path| &**path);
    if paths().any(|path| path == named) {
        let set = set_of_file(named);
        return Ok(owned(&group_by_name(paths().filter(|path| set_of_file(path) == set)).concat()));
    }
    if named != root && !paths().any(|path| path.starts_with(named)) {
        let problem = Finding::about(named, Code::NoSuchPath, "does not exist");
        let list = verb("list").flag(Escaped::path(root));
        return Err(problem.hint(phrase![list, " shows the models in the repository"]).into());
    }
    let models =
        group_by_name(paths().filter(|path| path.starts_with(named) && has_model_name(path)));
    if models.is_empty() {
        return Err(no_gguf_files(named, listed));
    }
    let quant = address.quant.as_deref().map(str::to_lowercase);
    let tag_match = |files: &[&Path]| match &quant {
        Some(tag) => TagMatch::of(files[0].strip_prefix(root).unwrap_or(files[0]), tag),
        None => Some(TagMatch::Exact),
    };
    let role = |files: &[&Path]| FileRole::of(files[0], quant.as_deref());
    let has_main_model = models.iter().any(|files| role(files) != FileRole::SideFile);
    let mut fitting: Vec<_> = (models.iter())
        .filter(|files| !(has_main_model && role(files) == FileRole::SideFile))
        .filter(|files| tag_match(files).is_some())
        .collect();
    if fitting.iter().any(|files| role(files) == FileRole::Model) {
        fitting.retain(|files| role(files) == FileRole::Model);
    }
    let best = fitting.iter().filter_map(|files| tag_match(files)).max();
    fitting.retain(|files| tag_match(files) == best);
    let (code, predicate, shown) = match &fitting[..] {
        [only] => return Ok(owned(only)),
        [] => (Code::NoSuchPath, "has no model of that quantization", models.iter().collect()),
        _ => (Code::AmbiguousModel, "holds more than one model", fitting),
    };
    let mut problem = Finding::about(named, code, predicate);
    problem.details =
        shown.iter().take(MOST_MODELS_SHOWN).map(|files| describe(fs, files)).collect();
    if shown.len() > MOST_MODELS_SHOWN {
        let more = Count::from(shown.len() - MOST_MODELS_SHOWN);
        problem = problem.detail(format!("and {}", more.of("more model")));
    }
    let list = verb("list").flag(Escaped::path(root));
    let hint = "give one of them, its folder, or the repository with :QUANT; ";
    Err(problem.hint(phrase![hint, list, " shows each QUANT"]).into())
}

fn describe(fs: &Overlay<'_>, files: &[&Path]) -> String {
    let lens = files.iter().filter_map(|path| Some(fs.stat(path).ok()?.len));
    let (size, count) =
        (Size(lens.fold(0, u64::saturating_add)), Count::from(files.len()).of("file"));
    format!("{}: {size} in {count}", Escaped::path(files[0]))
}

fn no_gguf_files(named: &Path, listed: &[Arc<Path>]) -> Error {
    let mut problem = Finding::about(named, Code::NoModel, "has no GGUF files")
        .hint("look for a GGUF version of it: the names of such repositories usually end in -GGUF");
    if listed.iter().any(|path| path.extension().is_some_and(|e| e == "safetensors")) {
        problem = problem.detail("its weights are safetensors files");
    }
    problem.into()
}

/// llama.cpp passes over a name that has one of these words anywhere.
const SIDE_FILE_WORDS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"];

/// Tells a model from the files that come with it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FileRole {
    Model,
    /// Some models have such a word in their names too, so this counts if nothing else fits.
    ProbablySideFile,
    SideFile,
}

impl FileRole {
    /// A word that the user has asked for in `quant`, which is in lower case, marks no side file.
    fn of(path: &Path, quant: Option<&str>) -> Self {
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
