//! Where each program keeps its models, by its settings and its defaults.

use std::collections::HashSet;
use std::env::home_dir;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::Finding;
use crate::json::{JsonError, read_json};
use crate::source::hub::cache::cache_roots;
use crate::source::ollama::folder::OllamaFolder;
use crate::storage::{FileSystem, env_path, if_exists};

const LONGEST_POINTER: u64 = 16 << 10;
const LONGEST_SETTINGS: u64 = 16 << 20;

/// A place on this machine that holds models.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Location {
    /// The folder that the program runs in.
    CurrentFolder,
    /// The cache of Hugging Face's client.
    HubCache,
    /// Ollama's store.
    Ollama,
    /// The folder that llama.cpp downloads into.
    LlamaCpp,
    /// LM Studio's folder of models.
    LmStudio,
}

impl Location {
    /// The name used in JSON, such as `hub-cache`.
    pub fn name(self) -> &'static str {
        match self {
            Self::CurrentFolder => "current-folder",
            Self::HubCache => "hub-cache",
            Self::Ollama => "ollama",
            Self::LlamaCpp => "llama.cpp",
            Self::LmStudio => "lm-studio",
        }
    }
}

/// Every folder that may hold a program's models, whether it exists or not, and a warning for each
/// file of settings that cannot be read. A folder that two programs share is given once.
pub(crate) fn model_folders(fs: &dyn FileSystem) -> (Vec<(Location, PathBuf)>, Vec<Finding>) {
    let (mut folders, mut warnings, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for (location, paths) in [
        (Location::HubCache, cache_roots().into_iter().take(1).collect()),
        (Location::Ollama, OllamaFolder::all(fs).into_iter().map(|store| store.root).collect()),
        (Location::LlamaCpp, llama_cpp_folders()),
        (Location::LmStudio, lm_studio_folders(fs, &mut warnings)),
    ] {
        for path in paths {
            if seen.insert(fs.canonical(&path).unwrap_or_else(|_| path.clone())) {
                folders.push((location, path));
            }
        }
    }
    (folders, warnings)
}

fn in_home(path: &str) -> Option<PathBuf> {
    Some(home_dir()?.join(PathBuf::from_iter(path.split('/'))))
}

/// Current versions of llama.cpp keep a cache of the Hub's kind in `LLAMA_CACHE`, or else in the Hub's
/// own. Older ones put plain files there, or into the system's folder for caches.
fn llama_cpp_folders() -> Vec<PathBuf> {
    let caches = if cfg!(windows) {
        env_path("LOCALAPPDATA")
    } else if cfg!(target_os = "macos") {
        in_home("Library/Caches")
    } else {
        env_path("XDG_CACHE_HOME").or_else(|| in_home(".cache"))
    };
    let default = caches.map(|caches| caches.join("llama.cpp"));
    env_path("LLAMA_CACHE").into_iter().chain(default).collect()
}

#[derive(Deserialize)]
struct LmStudioSettings {
    #[serde(rename = "downloadsFolder")]
    downloads_folder: Option<PathBuf>,
}

/// Models stay in the usual folder when the user chooses another, so both count.
fn lm_studio_folders(fs: &dyn FileSystem, warnings: &mut Vec<Finding>) -> Vec<PathBuf> {
    let mut read =
        |file: &Path, parse: fn(&dyn FileSystem, &Path) -> io::Result<Option<PathBuf>>| {
            match if_exists(parse(fs, file)) {
                Ok(folder) => folder.flatten().filter(|folder| folder.is_absolute()),
                Err(error) => {
                    let warning = Finding::io("read LM Studio's settings in", file, &error);
                    warnings.push(warning.hint("list its folder of models by name").into_warning());
                    None
                }
            }
        };
    let moved = in_home(".lmstudio-home-pointer").and_then(|file| read(&file, pointed_at));
    let mut folders = Vec::new();
    for home in [moved, in_home(".lmstudio"), in_home(".cache/lm-studio")].into_iter().flatten() {
        folders.extend(read(&home.join("settings.json"), chosen_in_settings));
        folders.push(home.join("models"));
    }
    folders
}

/// The file holds a path, as plain text or as a string of JSON.
fn pointed_at(fs: &dyn FileSystem, file: &Path) -> io::Result<Option<PathBuf>> {
    let bytes = fs.read_start(file, LONGEST_POINTER)?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{FEFF}').trim();
    Ok(Some(serde_json::from_str(text).unwrap_or_else(|_| text.into())))
}

fn chosen_in_settings(fs: &dyn FileSystem, file: &Path) -> io::Result<Option<PathBuf>> {
    match read_json::<LmStudioSettings>(fs.open_stream(file)?, LONGEST_SETTINGS) {
        Ok(settings) => Ok(settings.downloads_folder),
        Err(JsonError::Io(error)) => Err(error),
        Err(JsonError::TooLong | JsonError::StringTooLong) => {
            Err(io::Error::other("it is too long"))
        }
        Err(JsonError::Incomplete | JsonError::Invalid) => {
            Err(io::Error::other("it is not valid JSON"))
        }
    }
}
