//! The models in Ollama's local store, by their names. The store is only read.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::{self, Display, Formatter};
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::dir_cache::DirCache;
use super::overlay::Overlay;
use super::store::{
    Attempt, Listing, Mounted, Pin, Sha256, Store, StoreChecksum, malformed, parse_sha256, text_of,
};
use crate::display::Escaped;
use crate::json::{JsonError, read_json};
use crate::remedy::{Flag, Phrase, phrase, verb};
use crate::storage::remote::RemoteFile;
use crate::storage::{FileKind, FileSystem, OLLAMA_SCHEME, Stat, env_path, folder_of, if_exists};
use crate::{Code, Error, Finding};

const DEFAULT_PARTS: [&str; 2] = ["registry.ollama.ai", "library"];
const SERVICE_STORE: &str = "/usr/share/ollama/.ollama/models";
const LONGEST_MANIFEST: u64 = 16 << 20;
const MOST_NAMES_SHOWN: usize = 20;

pub(super) struct OllamaStore;

impl Store for OllamaStore {
    /// Mounts the weights at the model's address.
    fn resolve(&self, fs: &Overlay<'_>, address: &Path, _: &[Pin]) -> Result<Mounted, Error> {
        let forms = phrase![
            "write ollama://NAME[:TAG], with a name that `ollama list` shows; ",
            verb("verify").flag(Flag::Recursive).flag(OLLAMA_SCHEME),
            " checks every model"
        ];
        let wanted = OllamaName::in_address(address).ok_or_else(|| malformed(address, forms))?;
        let (name, blob, len) = find(fs, &wanted)?;
        fs.mount(RemoteFile::in_store(name.address(), blob.path, len, blob.sha256));
        Ok(Mounted { paths: vec![name.address()], commit: None })
    }

    /// Leaves out the models that are known to have no GGUF weights.
    fn list(&self, fs: &Overlay<'_>, address: &Path) -> Result<Listing, Error> {
        if address.as_os_str() != OLLAMA_SCHEME {
            return Ok(Listing::OneAtMost);
        }
        let mut addresses = Vec::new();
        for folder in OllamaFolder::all(fs) {
            let may_have_weights = |name: &&OllamaName| match folder.blobs_of(name) {
                Ok(blobs) => blobs.iter().any(Blob::is_weights),
                Err(_) => true,
            };
            addresses
                .extend(folder.names()?.iter().filter(may_have_weights).map(OllamaName::address));
        }
        if addresses.is_empty() {
            let problem = Finding::about(address, Code::NoModel, "holds no GGUF model");
            return Err(problem
                .hint("if Ollama's store is in an unusual place, set OLLAMA_MODELS")
                .into());
        }
        Ok(Listing::Addresses(addresses))
    }

    fn can_mean(&self, address: &Path, mounted: &Path) -> bool {
        let name = OllamaName::in_address(address);
        name.is_some_and(|name| name.address().as_os_str().eq_ignore_ascii_case(mounted))
    }

    fn side_files(&self, fs: &dyn FileSystem, address: &Path) -> Vec<PathBuf> {
        let Some(name) = OllamaName::in_address(address) else { return Vec::new() };
        let blobs = OllamaFolder::all(fs).iter().find_map(|folder| folder.blobs_of(&name).ok());
        let is_gguf = |blob: &Blob| ["projector", "adapter", "draft"].contains(&&*blob.role);
        blobs.into_iter().flatten().filter(is_gguf).map(|blob| blob.path).collect()
    }

    fn name_of_copy(&self, name: OsString) -> OsString {
        format!("{}.gguf", name.to_string_lossy().replace(':', "-")).into()
    }

    fn origin_of_checksum<'p>(&self, address: &'p Path) -> &'p Path {
        address
    }

    fn refusal(&self, address: &Path, attempt: Attempt) -> Option<Finding> {
        let about = |predicate| Finding::about(address, Code::NotEditable, predicate);
        Some(match attempt {
            Attempt::Edit => {
                about("cannot be edited in place: Ollama knows the file by its checksum")
                    .hint(phrase!["write an edited copy with ", Flag::Output])
            }
            Attempt::Repair => about("is in Ollama's store, which gguf only reads")
                .hint("run `ollama pull` for the model"),
            Attempt::Release => Finding::error(
                Code::Usage,
                "gguf does not delete or move a model in Ollama's store",
            )
            .hint("leave that flag out; `ollama rm` deletes a model"),
        })
    }

    fn advice_if_damaged(&self, _: &Path) -> Option<Phrase> {
        Some("delete that file, and run `ollama pull` for the model again".into())
    }

    fn checksums(&self, _: &DirCache<'_>, file: &Path, _: &Stat) -> Vec<StoreChecksum> {
        Vec::from_iter(sha256_in_name(file).map(|sha256| StoreChecksum::new(sha256, file)))
    }

    fn display_name(&self, dirs: &DirCache<'_>, file: &Path) -> Option<String> {
        let (blobs, name) = (folder_of(file), file.file_name().filter(|_| is_named_as_blob(file))?);
        dirs.remember(blobs, || blob_names(dirs.fs, blobs)).get(name).cloned()
    }
}

/// Whether this is the name of one of Ollama's blobs, finished or not.
pub(crate) fn is_named_as_blob(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"sha256-"))
}

/// The checksum that a finished blob is named by.
pub(crate) fn sha256_in_name(blob: &Path) -> Option<Sha256> {
    parse_sha256(blob.file_name()?.as_encoded_bytes().strip_prefix(b"sha256-")?)
}

/// The name of each model's blob, by its file name. A blob that several models share
/// gets the name of the first.
fn blob_names(fs: &dyn FileSystem, blobs: &Path) -> HashMap<OsString, String> {
    let (store, mut names) = (OllamaFolder::at(fs, &blobs.join("..")), HashMap::new());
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

    fn in_address(address: &Path) -> Option<Self> {
        Self::parse(text_of(address)?.strip_prefix(OLLAMA_SCHEME)?)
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
struct OllamaManifest {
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
    sha256: Sha256,
    /// What it is to the model, such as `model` or `projector`.
    role: String,
}

impl Blob {
    fn is_weights(&self) -> bool {
        self.role == "model"
    }
}

/// A folder that Ollama keeps its manifests and blobs in.
pub(crate) struct OllamaFolder<'a> {
    fs: &'a dyn FileSystem,
    root: PathBuf,
}

impl<'a> OllamaFolder<'a> {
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
    fn names(&self) -> Result<Vec<OllamaName>, Finding> {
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
        let manifest: OllamaManifest = match read_json(source, LONGEST_MANIFEST) {
            Ok(manifest) => manifest,
            Err(JsonError::Io(error)) => return Err(unreadable(error)),
            Err(_) => return Err(damaged()),
        };
        let blob = |Layer { media_type, digest }| {
            let sha256 = parse_sha256(digest.strip_prefix("sha256:")?.as_bytes())?;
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

fn pull(name: &OllamaName) -> String {
    format!("run `ollama pull {}`", Escaped::new(name.to_string().as_bytes()))
}

/// The name as the store spells it, the blob with the weights, and its length.
fn find(fs: &dyn FileSystem, wanted: &OllamaName) -> Result<(OllamaName, Blob, u64), Finding> {
    let (stores, mut known) = (OllamaFolder::all(fs), Vec::new());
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

/// The blob that a manifest names as its model, in the store that the manifest is in.
pub(crate) fn model_blob(manifest: &Path, text: &str) -> Option<PathBuf> {
    let layer = text.split('{').find(|layer| layer.contains("vnd.ollama.image.model\""))?;
    let digest = layer.split_once("sha256:")?.1.get(..64)?;
    if !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let manifests = manifest.ancestors().find(|folder| folder.ends_with("manifests"));
    let store = manifests.and_then(Path::parent).unwrap_or(Path::new(""));
    Some(store.join("blobs").join(format!("sha256-{digest}")))
}
