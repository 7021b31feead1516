//! The names of models whose paths are made of hashes, in Hugging Face's cache and Ollama's store.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::hub_files::repo_folder;
use crate::storage::{FileSystem, OllamaStore, folder_of};

pub(crate) struct StoreNames<'a> {
    fs: &'a dyn FileSystem,
    /// For each `blobs` folder that has been looked at, the name of each blob by its file name.
    in_ollama: HashMap<PathBuf, HashMap<OsString, String>>,
}

impl<'a> StoreNames<'a> {
    pub fn new(fs: &'a dyn FileSystem) -> Self {
        Self { fs, in_ollama: HashMap::new() }
    }

    /// A name only helps the reader, so a record that cannot be read just gives none.
    pub fn of(&mut self, path: &Path) -> Option<String> {
        let (folder, file_name) = (folder_of(path), path.file_name()?);
        if !file_name.as_encoded_bytes().starts_with(b"sha256-") {
            return self.in_hub_cache(path);
        }
        let names = self.in_ollama.entry(folder.to_owned());
        names.or_insert_with(|| blob_names(self.fs, folder)).get(file_name).cloned()
    }

    fn in_hub_cache(&self, path: &Path) -> Option<String> {
        let is_snapshot = |above: &&Path| repo_folder(above, "snapshots").is_some();
        let snapshot = path.ancestors().find(is_snapshot)?;
        let repo = repo_folder(snapshot, "snapshots")?;
        let id = repo.file_name()?.to_str()?.replace("--", "/");
        let mut name = format!("hf://{}", id.strip_prefix("models/").unwrap_or(&id));
        let commit = snapshot.file_name()?.to_str()?;
        // Without its commit, an older version would have the same name as the current one.
        let main = self.fs.read_start(&repo.join("refs/main"), 128);
        if main.is_ok_and(|main| main.trim_ascii() != commit.as_bytes()) {
            name += &format!("@{commit}");
        }
        for part in path.strip_prefix(snapshot).ok()? {
            name += &format!("/{}", part.to_str()?);
        }
        Some(name)
    }
}

/// A blob that several models share gets the name of the first.
fn blob_names(fs: &dyn FileSystem, blobs: &Path) -> HashMap<OsString, String> {
    let (store, mut names) = (OllamaStore::at(fs, &blobs.join("..")), HashMap::new());
    for name in store.names().unwrap_or_default() {
        for blob in store.blobs_of(&name).unwrap_or_default() {
            let mut shown = name.address().display().to_string();
            if !blob.is_weights() {
                shown += &format!(" ({})", blob.role);
            }
            names.entry(blob.path.file_name().unwrap_or_default().to_owned()).or_insert(shown);
        }
    }
    names
}
