//! `hash`: digests of files, or of tensors.

use std::collections::HashSet;
use std::path::PathBuf;

use super::Algorithm;
use crate::check::data::{self, Reader, Wanted};
use crate::error::Result;
use crate::model::checksums::format_line;
use crate::model::{DirCache, Discovery, Model};
use crate::pass::Pass;
use crate::progress::Observer;
use crate::storage::{LocalFileSystem, Overlay};
use crate::{Code, Finding};

/// What to hash, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HashOptions {
    /// Files, shards, raw parts and folders. Each model among them is hashed in turn.
    pub models: Vec<PathBuf>,
    /// Hash each tensor and all of them together, instead of each file.
    pub tensors: bool,
    /// The hash function.
    pub algorithm: Algorithm,
}

impl HashOptions {
    /// The SHA-256 of every file of the models that these paths point at.
    pub fn new(models: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { models: models.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// The digests of one model.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Hashes {
    /// The model's folder or first file, or the argument that led to no model.
    pub path: PathBuf,
    /// The function that made the digests.
    pub algorithm: Algorithm,
    /// Each file that could be read, even in a damaged set.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Each tensor's name and the digest of its bytes, without padding, in table order.
    pub tensors: Vec<(Vec<u8>, Vec<u8>)>,
    /// Of all those bytes end to end. It does not depend on headers or on how the model is split.
    pub model: Option<Vec<u8>>,
    /// What is wrong with the model, or kept it from being read.
    pub findings: Vec<Finding>,
}

impl Hashes {
    /// Lines as `sha256sum` prints them for files, and as llama-gguf-hash does for tensors.
    pub fn to_lines(&self) -> Vec<u8> {
        let line = |digest: &[u8], label: &[&[u8]]| {
            let start = format!("{:<8}  {}  ", self.algorithm.name(), hex::encode(digest));
            [start.as_bytes(), &label.join(&b':'), b"\n"].concat()
        };
        let path = self.path.as_os_str().as_encoded_bytes();
        let files = self.files.iter().map(|(file, digest)| format_line(digest, file.as_os_str()));
        let tensors = self.tensors.iter().map(|(name, digest)| line(digest, &[path, name]));
        files
            .chain(tensors)
            .chain(self.model.iter().map(|digest| line(digest, &[path])))
            .flatten()
            .collect()
    }
}

/// Hashes each model as the iterator reaches it.
///
/// ```
/// use gguf_toolkit::ops::{HashOptions, hash};
///
/// let mut options = HashOptions::new(["fixtures/tiny", "fixtures/whole/tiny.gguf"]);
/// options.tensors = true;
/// let digests: Vec<_> = hash(&options, &()).map(|hashes| hashes.model.unwrap()).collect();
/// assert_eq!(digests[0], digests[1]);
/// ```
pub fn hash<'a>(
    options: &'a HashOptions,
    observer: &'a dyn Observer,
) -> impl Iterator<Item = Hashes> + 'a {
    let overlay = Overlay::new(&LocalFileSystem, observer);
    let (models, unmounted) = super::choose::mount_each(&overlay, &options.models);
    let Discovery { candidates, findings, bystanders } = Discovery::of(&overlay, &models);
    let blank = |path, findings| Hashes {
        path,
        algorithm: options.algorithm,
        findings,
        ..Hashes::default()
    };
    let no_models = unmounted
        .into_iter()
        .chain(findings)
        .chain(bystanders)
        .map(move |finding| blank(finding.file.clone().unwrap_or_default(), vec![finding]));
    let mut stopped = false;
    let models = candidates.into_iter().map_while(move |candidate| {
        let fs = &overlay;
        let model = (!stopped).then(|| Model::open(&DirCache::new(fs), &candidate))?;
        let matters = |f: &&Finding| f.is_error() || options.tensors && f.code == Code::UnknownType;
        let mut hashes =
            blank(model.label.clone(), model.findings.iter().filter(matters).cloned().collect());
        let reader = Reader { fs, observer, model: &model };
        let outcome = if options.tensors {
            hash_tensors(reader, &mut hashes)
        } else {
            hash_files(reader, &mut hashes)
        };
        stopped = outcome.map_err(|error| hashes.findings.extend(error.into_problems())).is_err();
        Some(hashes)
    });
    no_models.chain(models)
}

fn hash_files(Reader { fs, observer, model }: Reader<'_>, hashes: &mut Hashes) -> Result<()> {
    let digests = data::hash_files(Pass::reading(fs, observer, &model.files), hashes.algorithm)?;
    // A file that may not be opened has been reported already.
    let reported: HashSet<_> = hashes.findings.iter().map(|f| (f.code, f.file.clone())).collect();
    let is_new = |problem: &Finding| !reported.contains(&(problem.code, problem.file.clone()));
    for (file, digest) in model.files.iter().zip(digests) {
        match digest {
            Ok(digest) => hashes.files.push((file.path.clone(), digest)),
            Err(error) => hashes.findings.extend(error.into_problems().into_iter().filter(is_new)),
        }
    }
    Ok(())
}

/// Digests of part of a model would pass for those of the whole, so a damaged one gets none.
fn hash_tensors(reader: Reader<'_>, hashes: &mut Hashes) -> Result<()> {
    let (model, algorithm) = (reader.model, Some(hashes.algorithm));
    if !model.is_sound() {
        return Ok(());
    }
    let wanted = Wanted { tensor_digests: algorithm, model_digest: algorithm, ..Wanted::default() };
    let mut read = reader.examine(&model.shards.iter().collect::<Vec<_>>(), &wanted)?;
    if read.unread.is_empty() {
        let mut digest = |name| {
            read.tensor_digests.remove(name).unwrap_or_else(|| hashes.algorithm.digest_of_nothing())
        };
        hashes.tensors = model
            .placed_tensors()
            .map(|t| (t.entry.name().to_vec(), digest(t.entry.name())))
            .collect();
        hashes.model = read.model_digest;
    }
    hashes.findings.extend(read.unread);
    Ok(())
}
