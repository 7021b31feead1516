//! Reads Ollama's manifests, which say what blobs a model consists of.

use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::blob::{Blob, sha256_in_name};
use super::name::OllamaName;
use crate::display::{Escaped, Size};
use crate::format::{Header, SplitKeys};
use crate::hashing::{Algorithm, Hasher};
use crate::json::read_json;
use crate::source::member_names::usual_shard_name;
use crate::source::store::{Sha256, parse_sha256};
use crate::storage::{FileKind, FileSystem, IoMode, SourceReader, if_exists};
use crate::{Code, Finding};

// docs/hub.md states these limits. A list has one manifest for each runner.
const LONGEST_MANIFEST: u64 = 16 << 20;
const MOST_IN_A_LIST: usize = 64;

/// The runners that read GGUF, in the order in which Ollama prefers them.
const RUNNERS: [&str; 2] = ["llamacpp", "ggml"];

/// A manifest, a list of manifests, or an entry of such a list.
#[derive(Deserialize)]
struct Manifest {
    config: Option<IgnoredAny>,
    layers: Option<Vec<Layer>>,
    manifests: Option<Vec<Manifest>>,
    /// An entry without layers of its own names the blob that has its manifest.
    digest: Option<String>,
    runner: Option<String>,
    format: Option<String>,
}

#[derive(Deserialize)]
struct Layer {
    #[serde(rename = "mediaType")]
    media_type: String,
    digest: String,
}

impl Manifest {
    /// A model in Ollama's cloud has a configuration and no layers.
    fn describes_a_model(&self) -> bool {
        self.layers.is_some() || self.config.is_some()
    }

    fn is_gguf(&self) -> bool {
        match self.format.as_deref() {
            None | Some("") => self.runner.as_deref() != Some("mlx"),
            Some(format) => format == "gguf",
        }
    }

    fn rank(&self) -> (bool, usize) {
        let place = RUNNERS.iter().position(|runner| Some(*runner) == self.runner.as_deref());
        (!self.is_gguf(), place.unwrap_or(RUNNERS.len()))
    }

    fn layers_of_kind<'m>(&'m self, kind: &'m str) -> impl Iterator<Item = &'m Layer> {
        self.layers.iter().flatten().filter(move |layer| {
            layer.media_type.strip_prefix("application/vnd.ollama.image.") == Some(kind)
        })
    }
}

/// What a GGUF file is to its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Weights,
    Projector,
    Adapter,
    Draft,
}

impl Role {
    const ALL: [Self; 4] = [Self::Weights, Self::Projector, Self::Adapter, Self::Draft];

    /// The last word of the layer's media type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Weights => "model",
            Self::Projector => "projector",
            Self::Adapter => "adapter",
            Self::Draft => "draft",
        }
    }
}

/// One GGUF model that a manifest names: a single file, or a set of shards in order.
#[derive(Clone, Debug)]
pub(crate) struct Component {
    pub role: Role,
    /// Its place among the manifest's components of that role, from 0.
    position: usize,
    pub blobs: Vec<Blob>,
}

impl Component {
    /// Whether these are the weights that the model's name stands for.
    pub fn is_main(&self) -> bool {
        self.role == Role::Weights && self.position == 0
    }

    /// The names that its files have outside the store, under which llama.cpp finds them.
    pub(super) fn file_names(&self, name: &OllamaName) -> Vec<PathBuf> {
        let label = if self.role == Role::Projector { "mmproj" } else { self.role.name() };
        let stem = match self.position {
            _ if self.is_main() => name.stem(),
            0 => format!("{label}-{}", name.stem()),
            position => format!("{label}-{}-{}", position + 1, name.stem()),
        };
        let total = self.blobs.len() as u64;
        if total == 1 {
            return vec![format!("{stem}.gguf").into()];
        }
        (1..=total).map(|number| usual_shard_name(stem.as_bytes(), number, total).into()).collect()
    }
}

/// The GGUF files of one manifest with the weights first, or why they are not known.
pub(crate) type Variant = Result<Vec<Component>, Finding>;

/// Reads the manifests of one name.
pub(super) struct ManifestReader<'a> {
    pub fs: &'a dyn FileSystem,
    /// The store's folder.
    pub root: &'a Path,
    pub name: &'a OllamaName,
}

impl ManifestReader<'_> {
    /// One variant for each manifest behind this entry that has been pulled and has GGUF files.
    /// The one that Ollama would run comes first.
    pub fn variants(&self, entry: &Path) -> Vec<Variant> {
        let link = self.fs.read_link(entry).ok();
        let mut variants = match self.read(entry, link.as_deref().and_then(sha256_in_name)) {
            Ok(Manifest { manifests: Some(list), .. }) => self.variants_in_list(entry, list),
            Ok(manifest) => vec![self.components(entry, &manifest)],
            Err(problem) => vec![Err(problem)],
        };
        variants.retain(|variant| !variant.as_ref().is_ok_and(Vec::is_empty));
        variants
    }

    fn variants_in_list(&self, path: &Path, mut list: Vec<Manifest>) -> Vec<Variant> {
        if list.len() > MOST_IN_A_LIST {
            return vec![Err(self.too_large(path, &format!("{MOST_IN_A_LIST} manifests")))];
        }
        list.sort_by_key(Manifest::rank);
        let pulled: Vec<_> = list.iter().filter_map(|entry| self.if_pulled(path, entry)).collect();
        if pulled.is_empty() {
            let predicate = "is in Ollama's list, but none of its files is in the store";
            let problem = Finding::about(&self.name.address(), Code::ShardMissing, predicate);
            return vec![Err(problem.instead_of_download(self.name.advice_to_pull()))];
        }
        pulled
    }

    /// Ollama pulls only the entry of a list that suits the machine.
    fn if_pulled(&self, list: &Path, entry: &Manifest) -> Option<Variant> {
        let is_absent = |blob: &Blob| matches!(if_exists(self.fs.stat(&blob.path)), Ok(None));
        let has_own_layers = entry.layers.as_ref().is_some_and(|layers| !layers.is_empty());
        if has_own_layers || entry.digest.is_none() {
            let weights = entry.layers_of_kind("model").chain(entry.layers_of_kind("tensor"));
            let blobs: Vec<_> = weights.filter_map(|layer| self.blob(&layer.digest)).collect();
            let lacks_weights = !blobs.is_empty() && blobs.iter().all(is_absent);
            return (!lacks_weights).then(|| self.components(list, entry));
        }
        let Some(blob) = entry.digest.as_deref().and_then(|digest| self.blob(digest)) else {
            return Some(Err(self.damaged(list)));
        };
        if is_absent(&blob) {
            return None;
        }
        Some(self.read(&blob.path, Some(blob.sha256)).and_then(|manifest| {
            if entry.is_gguf() { self.components(&blob.path, &manifest) } else { Ok(Vec::new()) }
        }))
    }

    /// Damage may leave valid JSON that only lacks a layer, so the checksum is tested if it is known.
    fn read(&self, path: &Path, sha256: Option<Sha256>) -> Result<Manifest, Finding> {
        let unreadable = |error: io::Error| Finding::io("read", path, &error);
        let Some(stat) = if_exists(self.fs.stat(path)).map_err(unreadable)? else {
            let predicate = "is in Ollama's list, but its manifest is missing";
            return Err(Finding::about(&self.name.address(), Code::ShardMissing, predicate)
                .detail(format!("the link {} leads nowhere", Escaped::path(path)))
                .instead_of_download(self.name.advice_to_pull()));
        };
        // Opening a pipe would wait for a writer.
        if stat.kind != FileKind::File {
            return Err(self.damaged(path));
        }
        if stat.len > LONGEST_MANIFEST {
            return Err(self.too_large(path, &Size(LONGEST_MANIFEST).to_string()));
        }
        let text = self.fs.read_start(path, LONGEST_MANIFEST).map_err(unreadable)?;
        let mut hasher = Hasher::new(Algorithm::Sha256);
        hasher.update(&text);
        if sha256.is_some_and(|expected| hasher.finish() != expected) {
            return Err(self.damaged(path));
        }
        read_json(&text[..], LONGEST_MANIFEST).map_err(|_| self.damaged(path))
    }

    /// Layers of other kinds are left out, such as templates, and the manifests that a newer Ollama
    /// lists there to keep an older one from deleting them.
    fn components(&self, path: &Path, manifest: &Manifest) -> Variant {
        if !manifest.describes_a_model() {
            return Err(self.damaged(path));
        }
        let mut components = Vec::new();
        for role in Role::ALL.into_iter().filter(|_| manifest.is_gguf()) {
            let blobs = manifest.layers_of_kind(role.name()).map(|layer| self.blob(&layer.digest));
            let blobs: Vec<_> = blobs.collect::<Option<_>>().ok_or_else(|| self.damaged(path))?;
            let are_shards = matches!(role, Role::Weights | Role::Draft)
                && blobs.len() > 1
                && !self.is_whole_model(&blobs[0]);
            let sets = blobs.chunks(if are_shards { blobs.len() } else { 1 }).enumerate();
            components.extend(sets.map(|(position, set)| Component {
                role,
                position,
                blobs: set.into(),
            }));
        }
        Ok(components)
    }

    /// Before Ollama knew of shards, several layers of one kind were separate models.
    fn is_whole_model(&self, blob: &Blob) -> bool {
        let Ok(source) = self.fs.open(&blob.path, IoMode::Buffered) else { return false };
        let header = Header::read(SourceReader::new(&*source), source.len());
        header.is_ok_and(|header| !SplitKeys::mark_a_shard(&header))
    }

    fn blob(&self, digest: &str) -> Option<Blob> {
        let digits = digest.strip_prefix("sha256:").or(digest.strip_prefix("sha256-"))?;
        Some(Blob::in_store(self.root, parse_sha256(digits.as_bytes())?))
    }

    fn damaged(&self, path: &Path) -> Finding {
        let predicate = "has a file that is not a valid Ollama manifest";
        Finding::about(&self.name.address(), Code::NoModel, predicate)
            .detail(format!("that file is {}", Escaped::path(path)))
            .instead_of_download(self.name.advice_to_pull())
    }

    fn too_large(&self, path: &Path, limit: &str) -> Finding {
        let predicate = format!("is too large for an Ollama manifest: it has over {limit}");
        Finding::about(path, Code::LimitExceeded, predicate)
            .instead_of_download(self.name.advice_to_pull())
    }
}

/// The blob that a manifest names as its model, in the store that the manifest is in.
pub(crate) fn model_blob(manifest: &Path, text: &str) -> Option<PathBuf> {
    let layer = text.split('{').find(|layer| layer.contains("vnd.ollama.image.model\""))?;
    let sha256 = parse_sha256(layer.split_once("sha256:")?.1.get(..64)?.as_bytes())?;
    let is_in_root = |folder: &&Path| {
        ["manifests", "manifests-v2", "blobs"].iter().any(|name| folder.ends_with(name))
    };
    let root = manifest.ancestors().find(is_in_root).and_then(Path::parent);
    Some(Blob::in_store(root.unwrap_or(Path::new("")), sha256).path)
}
