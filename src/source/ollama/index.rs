//! What the manifests of a store say about the blobs in one folder, for blobs that are given by
//! their paths.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use super::folder::OllamaFolder;
use crate::Finding;
use crate::source::dir_cache::DirCache;

#[derive(Default)]
pub(crate) struct BlobIndex {
    /// The file names of each GGUF model whose blobs are all there. Shards are in order.
    pub models: Vec<Vec<OsString>>,
    /// The manifests that cannot be read, and the blobs that are missing.
    pub problems: Vec<Finding>,
    /// For each blob, the indexes of the `models` that have it.
    users: HashMap<OsString, Vec<usize>>,
    /// A blob that several models share gets the name of the first.
    names: HashMap<OsString, String>,
}

impl BlobIndex {
    /// It is empty if the folder is not in a store.
    pub fn of(dirs: &DirCache<'_>, blobs: &Path) -> Arc<Self> {
        dirs.remember(blobs, || Self::read(dirs, blobs))
    }

    fn read(dirs: &DirCache<'_>, blobs: &Path) -> Self {
        let store = OllamaFolder::around(dirs.fs, blobs);
        let resolved = |folder: &Path| dirs.fs.canonical(folder).ok();
        if resolved(&store.root.join("blobs")) != resolved(blobs) {
            return Self::default();
        }
        let contents = store.contents();
        let mut index = Self { problems: contents.unreadable, ..Self::default() };
        let mut seen = HashSet::new();
        for model in &contents.models {
            index.problems.extend(model.problems().cloned());
            for component in model.components() {
                let mut shown = model.name.address().display().to_string();
                if !component.is_main() {
                    shown += &format!(" ({})", component.role.name());
                }
                let names = component.blobs.iter().filter_map(|blob| blob.path.file_name());
                let files: Vec<_> = names.map(OsString::from).collect();
                for file in &files {
                    index.names.entry(file.clone()).or_insert_with(|| shown.clone());
                }
                let mut lens = component.blobs.iter().map(|blob| model.len_of(dirs.fs, blob));
                if let Some(missing) = lens.find_map(Result::err) {
                    index.problems.push(missing);
                } else if seen.insert(files.clone()) {
                    index.add(files);
                }
            }
        }
        index
    }

    fn add(&mut self, files: Vec<OsString>) {
        for file in &files {
            self.users.entry(file.clone()).or_default().push(self.models.len());
        }
        self.models.push(files);
    }

    /// The [`models`](Self::models) that have this blob, each with its index.
    pub fn models_with(&self, blob: &OsStr) -> impl Iterator<Item = (usize, &[OsString])> {
        self.users.get(blob).into_iter().flatten().map(|&index| (index, &self.models[index][..]))
    }

    /// Whether a manifest names the blob as a GGUF file.
    pub fn has(&self, blob: &OsStr) -> bool {
        self.names.contains_key(blob)
    }

    pub(super) fn name_of(&self, blob: &OsStr) -> Option<String> {
        self.names.get(blob).cloned()
    }
}
