//! The models in Ollama's local store, by their names. The store is only read.

use std::fmt::{self, Display, Formatter};
use std::io;
use std::path::{Path, PathBuf};

use hex::FromHex;
use serde::Deserialize;

use super::settings::env_path;
use crate::display::Escaped;
use crate::json::{JsonError, read_json};
use crate::storage::{FileKind, FileSystem, OLLAMA_SCHEME, if_exists};
use crate::{Code, Finding};

const DEFAULT_PARTS: [&str; 2] = ["registry.ollama.ai", "library"];
const SERVICE_STORE: &str = "/usr/share/ollama/.ollama/models";
const LONGEST_MANIFEST: u64 = 16 << 20;
const MOST_NAMES_SHOWN: usize = 20;

/// The host, the namespace, the model and the tag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OllamaName([String; 4]);

impl OllamaName {
    /// `[[HOST/]NAMESPACE/]MODEL[:TAG]`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts: Vec<_> = text.split('/').collect();
        let last = parts.pop()?;
        let (model, tag) = last.rsplit_once(':').unwrap_or((last, "latest"));
        let [host, namespace] = match parts[..] {
            [] => DEFAULT_PARTS,
            [namespace] => [DEFAULT_PARTS[0], namespace],
            [host, namespace] => [host, namespace],
            _ => return None,
        };
        let parts = [host, namespace, model, tag];
        parts.iter().all(|part| !part.is_empty()).then(|| Self(parts.map(String::from)))
    }

    pub fn address(&self) -> PathBuf {
        format!("{OLLAMA_SCHEME}{self}").into()
    }

    /// Ollama compares names without regard to letter case.
    fn matches(&self, other: &Self, parts: usize) -> bool {
        self.0.iter().zip(&other.0).take(parts).all(|(a, b)| a.eq_ignore_ascii_case(b))
    }
}

/// The name as `ollama list` shows it.
impl Display for OllamaName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [host, namespace, model, tag] = &self.0;
        if host != DEFAULT_PARTS[0] {
            write!(f, "{host}/{namespace}/")?;
        } else if namespace != DEFAULT_PARTS[1] {
            write!(f, "{namespace}/")?;
        }
        write!(f, "{model}:{tag}")
    }
}

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
struct Layer {
    #[serde(rename = "mediaType")]
    media_type: String,
    digest: String,
}

/// A file of the store that a manifest names.
pub(crate) struct Blob {
    pub path: PathBuf,
    pub sha256: [u8; 32],
    /// What it is to the model, such as `model` or `projector`.
    pub role: String,
}

impl Blob {
    pub fn is_weights(&self) -> bool {
        self.role == "model"
    }
}

pub(crate) struct OllamaStore<'a> {
    fs: &'a dyn FileSystem,
    root: PathBuf,
}

impl<'a> OllamaStore<'a> {
    pub fn at(fs: &'a dyn FileSystem, root: &Path) -> Self {
        Self { fs, root: root.to_owned() }
    }

    /// The user's own store comes before that of the Linux service.
    fn all(fs: &'a dyn FileSystem) -> Vec<Self> {
        let roots = match env_path("OLLAMA_MODELS") {
            Some(root) => vec![root],
            None => {
                let own = std::env::home_dir().map(|home| home.join(".ollama/models"));
                own.into_iter()
                    .chain(cfg!(target_os = "linux").then(|| SERVICE_STORE.into()))
                    .collect()
            }
        };
        roots.into_iter().map(|root| Self { fs, root }).collect()
    }

    /// Every model's name, in order. Each part of a name is a level of folders.
    pub fn names(&self) -> Result<Vec<OllamaName>, Finding> {
        let mut ways = vec![Vec::new()];
        for _ in 0..4 {
            let mut longer = Vec::new();
            for way in &ways {
                let folder = self.manifest_path(way);
                let unreadable = |error| Finding::io("list", &folder, &error);
                let stat = if_exists(self.fs.stat(&folder)).map_err(unreadable)?;
                if stat.is_none_or(|stat| stat.kind != FileKind::Folder) {
                    continue;
                }
                let names = self.fs.list(&folder).map_err(unreadable)?;
                let names = names.into_iter().filter_map(|name| name.into_string().ok());
                let visible = names.filter(|name| !name.starts_with('.'));
                longer.extend(visible.map(|name| [&way[..], &[name]].concat()));
            }
            ways = longer;
        }
        let names = ways.into_iter().filter_map(|way| Some(OllamaName(way.try_into().ok()?)));
        let mut names: Vec<_> = names.collect();
        names.sort();
        Ok(names)
    }

    fn manifest_path(&self, parts: &[String]) -> PathBuf {
        self.root.join("manifests").join(PathBuf::from_iter(parts))
    }

    pub fn blobs_of(&self, name: &OllamaName) -> Result<Vec<Blob>, Finding> {
        let path = self.manifest_path(&name.0);
        let unreadable = |error: io::Error| Finding::io("read", &path, &error);
        let damaged = || {
            Finding::about(&path, Code::NoModel, "is not a valid Ollama manifest").hint(pull(name))
        };
        let source = self.fs.open_stream(&path).map_err(unreadable)?;
        let manifest: Manifest = match read_json(source, LONGEST_MANIFEST) {
            Ok(manifest) => manifest,
            Err(JsonError::Io(error)) => return Err(unreadable(error)),
            Err(_) => return Err(damaged()),
        };
        let blob = |Layer { media_type, digest }| {
            let sha256: [u8; 32] = FromHex::from_hex(digest.strip_prefix("sha256:")?).ok()?;
            let path = self.root.join("blobs").join(format!("sha256-{}", hex::encode(sha256)));
            Some(Blob { path, sha256, role: media_type.rsplit('.').next()?.to_owned() })
        };
        manifest.layers.into_iter().map(blob).collect::<Option<_>>().ok_or_else(damaged)
    }

    fn weights_of(&self, name: &OllamaName) -> Result<Blob, Finding> {
        let mut blobs = self.blobs_of(name)?;
        blobs.retain(Blob::is_weights);
        let address = name.address();
        if blobs.len() > 1 {
            let mut problem = Finding::about(&address, Code::AmbiguousModel, "has several files");
            problem.details = blobs.iter().map(|b| Escaped::path(&b.path).to_string()).collect();
            return Err(problem.hint("give the paths of these files"));
        }
        blobs.pop().ok_or_else(|| {
            Finding::about(&address, Code::NoModel, "has no GGUF file")
                .detail("it runs in Ollama's cloud, or its weights are in another format")
                .hint("give another model; `ollama list` shows them")
        })
    }
}

/// The names of the models in Ollama's stores that have GGUF weights, or may have.
pub(crate) fn ollama_names(fs: &dyn FileSystem) -> Result<Vec<OllamaName>, Finding> {
    let mut all = Vec::new();
    for store in OllamaStore::all(fs) {
        let may_have_weights = |name: &OllamaName| match store.blobs_of(name) {
            Ok(blobs) => blobs.iter().any(Blob::is_weights),
            Err(_) => true,
        };
        all.extend(store.names()?.into_iter().filter(may_have_weights));
    }
    Ok(all)
}

/// The GGUF files that a model in Ollama's store has besides its weights, such as a projector.
/// It is empty for any other address or path.
pub(crate) fn ollama_side_files(fs: &dyn FileSystem, address: &Path) -> Vec<PathBuf> {
    let name = address.to_str().and_then(|text| text.strip_prefix(OLLAMA_SCHEME));
    let Some(name) = name.and_then(OllamaName::parse) else { return Vec::new() };
    let blobs = OllamaStore::all(fs).iter().find_map(|store| store.blobs_of(&name).ok());
    let is_gguf = |blob: &Blob| ["projector", "adapter", "draft"].contains(&&*blob.role);
    blobs.into_iter().flatten().filter(is_gguf).map(|blob| blob.path).collect()
}

fn pull(name: &OllamaName) -> String {
    format!("run `ollama pull {}`", Escaped::new(name.to_string().as_bytes()))
}

/// The name as the store spells it, the blob with the weights, and its length.
pub(super) fn find(
    fs: &dyn FileSystem,
    wanted: &OllamaName,
) -> Result<(OllamaName, Blob, u64), Finding> {
    let (stores, mut known) = (OllamaStore::all(fs), Vec::new());
    for store in &stores {
        let names = store.names()?;
        let exact = names.iter().find(|name| *name == wanted);
        if let Some(name) = exact.or_else(|| names.iter().find(|name| name.matches(wanted, 4))) {
            let blob = store.weights_of(name)?;
            let stat = if_exists(fs.stat(&blob.path));
            let Some(stat) = stat.map_err(|error| Finding::io("open", &blob.path, &error))? else {
                let predicate = "is in Ollama's list, but its file is missing";
                return Err(Finding::about(&name.address(), Code::ShardMissing, predicate)
                    .detail(format!("it should be {}", Escaped::path(&blob.path)))
                    .hint(pull(name)));
            };
            return Ok((name.clone(), blob, stat.len));
        }
        known.extend(names);
    }
    let mut problem =
        Finding::about(&wanted.address(), Code::NoSuchPath, "is not in Ollama's store");
    for store in &stores {
        problem = problem.detail(format!("gguf looked in {}", Escaped::path(&store.root)));
    }
    for name in known.iter().filter(|name| name.matches(wanted, 3)).take(MOST_NAMES_SHOWN) {
        problem = problem.detail(format!("did you mean {}?", Escaped::path(&name.address())));
    }
    Err(problem.hint("`ollama list` shows the names. If the store is elsewhere, set OLLAMA_MODELS"))
}
