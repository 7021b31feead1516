//! A folder that Ollama keeps its manifests and blobs in, and the names that it holds.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::blob::Blob;
use super::manifest::{Component, ManifestReader, Variant};
use super::name::{OllamaName, PUBLIC_HOSTS};
use crate::display::Escaped;
use crate::source::plain_path::is_plain_name;
use crate::source::store::Sha256;
use crate::storage::{FileKind, FileSystem, env_path, if_exists};
use crate::{Code, Finding};

const SERVICE_STORE: &str = "/usr/share/ollama/.ollama/models";

/// The folders of manifests, in the order in which Ollama looks for a name.
const TREES: [&str; 2] = ["manifests-v2", "manifests"];

pub(crate) struct OllamaFolder<'a> {
    fs: &'a dyn FileSystem,
    pub root: PathBuf,
}

/// A name in the store, and its files.
pub(crate) struct OllamaModel {
    pub name: OllamaName,
    /// The first is the one that Ollama runs. A model without GGUF files has none.
    pub variants: Vec<Variant>,
}

impl OllamaModel {
    /// The files of every variant that can be read.
    pub fn components(&self) -> impl Iterator<Item = &Component> {
        self.variants.iter().flatten().flatten()
    }

    /// Why the other variants cannot be read.
    pub fn problems(&self) -> impl Iterator<Item = &Finding> {
        self.variants.iter().filter_map(|variant| variant.as_ref().err())
    }

    /// The length of one of its blobs.
    pub(super) fn len_of(&self, fs: &dyn FileSystem, blob: &Blob) -> Result<u64, Finding> {
        let stat = if_exists(fs.stat(&blob.path));
        if let Some(stat) = stat.map_err(|error| Finding::io("open", &blob.path, &error))? {
            return Ok(stat.len);
        }
        let predicate = "is in Ollama's list, but one of its files is missing";
        Err(Finding::about(&self.name.address(), Code::ShardMissing, predicate)
            .detail(format!("it should be {}", Escaped::path(&blob.path)))
            .instead_of_download(self.name.advice_to_pull()))
    }
}

/// All that a store holds.
#[derive(Default)]
pub(crate) struct OllamaContents {
    /// In the order of their names.
    pub models: Vec<OllamaModel>,
    /// One error for each folder of manifests that cannot be read.
    pub unreadable: Vec<Finding>,
}

impl<'a> OllamaFolder<'a> {
    pub fn at(fs: &'a dyn FileSystem, root: &Path) -> Self {
        Self { fs, root: root.to_owned() }
    }

    /// The store that this folder would be the `blobs` of.
    pub(super) fn around(fs: &'a dyn FileSystem, blobs: &Path) -> Self {
        match blobs.parent().filter(|_| blobs.ends_with("blobs")) {
            Some(root) => Self::at(fs, root),
            None => Self::at(fs, &blobs.join("..")),
        }
    }

    /// The user's own store comes before that of the Linux service.
    pub fn all(fs: &'a dyn FileSystem) -> Vec<Self> {
        if let Some(root) = env_path("OLLAMA_MODELS") {
            // As Ollama does, because Windows keeps the quotes of `set NAME="VALUE"`.
            let bare = root.to_str().map(|text| text.trim().trim_matches(['"', '\'']).into());
            return vec![Self { fs, root: bare.unwrap_or(root) }];
        }
        let own = std::env::home_dir().map(|home| home.join(".ollama/models"));
        let of_service = cfg!(target_os = "linux").then(|| PathBuf::from(SERVICE_STORE));
        let mut roots: Vec<_> = own.into_iter().chain(of_service).collect();
        roots.dedup_by_key(|root| fs.canonical(root).unwrap_or_else(|_| root.clone()));
        roots.into_iter().map(|root| Self { fs, root }).collect()
    }

    pub fn blob(&self, sha256: Sha256) -> Blob {
        Blob::in_store(&self.root, sha256)
    }

    /// Reads every manifest once.
    pub fn contents(&self) -> OllamaContents {
        let (entries, unreadable) = self.entries();
        let models = entries.into_iter().map(|(name, path)| self.read(name, &path)).collect();
        OllamaContents { models, unreadable }
    }

    /// The model whose name is spelled in exactly this way. No folder is listed to find it.
    pub fn model(&self, name: &OllamaName) -> Option<OllamaModel> {
        let [host, rest @ ..] = &name.0;
        let mut hosts = vec![host.replace(':', "%3A"), host.clone()];
        if host == PUBLIC_HOSTS[0] {
            hosts.push(PUBLIC_HOSTS[1].into());
        }
        if !is_plain_name(&hosts[0]) || !rest.iter().all(|part| is_plain_name(part)) {
            return None;
        }
        let in_tree = |tree| {
            let (tree, rest) = (self.root.join(tree), PathBuf::from_iter(rest));
            hosts.iter().map(move |host| tree.join(host).join(&rest))
        };
        // Windows takes the colon before a port for a fault in the name, so that is no error here.
        let path = TREES.into_iter().flat_map(in_tree).find(|path| self.fs.stat(path).is_ok())?;
        Some(self.read(name.clone(), &path))
    }

    pub(super) fn read(&self, name: OllamaName, entry: &Path) -> OllamaModel {
        let variants =
            ManifestReader { fs: self.fs, root: &self.root, name: &name }.variants(entry);
        OllamaModel { name, variants }
    }

    /// Each name once and in order, with the path of its manifest. Then the errors of the folders
    /// that cannot be read.
    pub(super) fn entries(&self) -> (Vec<(OllamaName, PathBuf)>, Vec<Finding>) {
        let mut unreadable = Vec::new();
        let mut entries: Vec<_> =
            TREES.iter().flat_map(|tree| self.entries_in(tree, &mut unreadable)).collect();
        // A link that leads nowhere counts only if the name has no other manifest.
        entries.sort_by_cached_key(|(_, path)| matches!(if_exists(self.fs.stat(path)), Ok(None)));
        let mut trees_by_name = HashMap::new();
        let mut seen = HashSet::new();
        entries.retain(|(name, path)| {
            // Only within one tree can two spellings of a name be two models.
            let is_new_tree = path.starts_with(self.root.join(TREES[0]));
            let first = *trees_by_name.entry(name.in_lower_case().0).or_insert(is_new_tree);
            first == is_new_tree && seen.insert(name.0.clone())
        });
        entries.sort();
        (entries, unreadable)
    }

    /// Each part of a name is a level of folders.
    fn entries_in(&self, tree: &str, unreadable: &mut Vec<Finding>) -> Vec<(OllamaName, PathBuf)> {
        let mut paths = vec![self.root.join(tree)];
        for _ in 0..4 {
            let mut deeper = Vec::new();
            for folder in &paths {
                match self.visible_in(folder) {
                    Ok(inside) => deeper.extend(inside),
                    Err(error) => unreadable.push(Finding::io("list", folder, &error)),
                }
            }
            paths = deeper;
        }
        let with_name = |path: PathBuf| {
            let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
            let name = OllamaName::new(parts.last_chunk()?.each_ref().map(|part| &**part));
            Some((name, path))
        };
        paths.into_iter().filter_map(with_name).collect()
    }

    fn visible_in(&self, folder: &Path) -> std::io::Result<Vec<PathBuf>> {
        // A link that leads nowhere is an error: it may have led to a disk with more models.
        if if_exists(self.fs.stat_link(folder))?.is_none()
            || self.fs.stat(folder)?.kind != FileKind::Folder
        {
            return Ok(Vec::new());
        }
        let names = self.fs.list(folder)?.into_iter();
        let visible = names.filter(|name| !name.as_encoded_bytes().starts_with(b"."));
        Ok(visible.map(|name| folder.join(name)).collect())
    }
}

/// Whether this is the folder of a store's blobs. Ollama deletes every other file in it when it starts.
pub(crate) fn holds_blobs(fs: &dyn FileSystem, folder: &Path) -> bool {
    folder.ends_with("blobs")
        && TREES.iter().any(|name| fs.stat(&folder.with_file_name(name)).is_ok())
}

/// Whether this folder holds the manifests of one model. They are named by their tags, and a tag
/// may end in `.gguf`.
pub(crate) fn holds_manifests(fs: &dyn FileSystem, folder: &Path) -> bool {
    let Some(tree) = folder.ancestors().nth(3) else { return false };
    TREES.iter().any(|name| tree.ends_with(name)) && fs.stat(&tree.with_file_name("blobs")).is_ok()
}
