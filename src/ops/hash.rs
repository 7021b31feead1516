//! `hash`: digests of files, or of tensors.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::vec;

use super::batch::NearbyJobs;
use super::other_files::find_with_other_files;
use super::targets::{Targets, needs_subfolders};
use super::{Algorithm, Unchecked};
use crate::check::data::{self, Reader, WantedStages};
use crate::checksums::Checksums;
use crate::discover::{Candidate, InputFile};
use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::pass::Pass;
use crate::progress::Observer;
use crate::source::{DirCache, DirMemory, Overlay, adapt_to_stored_copy};
use crate::storage::{FileSystem, LocalFileSystem};
use crate::{Code, Finding};

/// What to hash, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HashOptions {
    /// Files, shards, raw parts and folders. Each model among them is hashed in turn.
    pub models: Vec<PathBuf>,
    /// Take the models in all subfolders too, except hidden ones.
    pub recursive: bool,
    /// Hash each tensor and all of them together, instead of each file.
    pub tensors: bool,
    /// Also hash the files of the folders that belong to no model. This leaves out gguf's own files,
    /// the `SHA256SUMS` of a folder that was given, and the file that standard output goes to.
    pub all_files: bool,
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
pub struct ModelHashes {
    /// The model's folder or first file, or the argument that led to no model.
    pub path: PathBuf,
    /// Each file that could be read, even in a damaged set.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Each tensor's name and the digest of its bytes, without padding, in table order.
    pub tensors: TensorHashes,
    /// Of all those bytes end to end. It does not depend on headers or on how the model is split.
    pub model: Option<Vec<u8>>,
    /// What is wrong with the model, or kept it from being read.
    pub findings: Vec<Finding>,
    /// This is not a model, but one of the files that [`HashOptions::all_files`] adds.
    pub is_other_file: bool,
}

/// The names and digests of tensors. They are stored end to end, because there may be a million.
#[derive(Clone, Debug, Default)]
pub struct TensorHashes {
    names: Vec<u8>,
    name_lens: Vec<u32>,
    digests: Vec<u8>,
}

impl TensorHashes {
    /// Each name with its digest.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let digest_len = self.digests.len().checked_div(self.name_lens.len()).unwrap_or(1);
        let mut rest = &self.names[..];
        let names = self.name_lens.iter().map_while(move |&len| rest.split_off(..len as usize));
        names.zip(self.digests.chunks(digest_len))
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
pub fn hash<'a>(options: &'a HashOptions, observer: &'a dyn Observer) -> Hashing<'a> {
    let fs = Overlay::new(&LocalFileSystem, observer);
    let recursive =
        options.recursive || !options.all_files && needs_subfolders(&fs, &options.models);
    let (Targets { models, failures, unchecked, paths, .. }, others) = if options.all_files {
        find_with_other_files(&fs, observer, &options.models, recursive)
    } else {
        (Targets::find(&fs, observer, &options.models, recursive), Vec::new())
    };
    let (failures, models, others) = (failures.into_iter(), models.into_iter(), others.into_iter());
    let memory = Arc::default();
    let jobs = NearbyJobs::find(&fs, &paths, recursive);
    Hashing { fs, options, observer, jobs, memory, failures, models, others, unchecked }
}

/// The results of [`hash`]. Those for paths that lead to no model come first, and
/// those for other files last.
pub struct Hashing<'a> {
    fs: Overlay<'a>,
    options: &'a HashOptions,
    observer: &'a dyn Observer,
    jobs: NearbyJobs,
    memory: Arc<DirMemory>,
    failures: vec::IntoIter<Finding>,
    models: vec::IntoIter<Candidate>,
    others: vec::IntoIter<PathBuf>,
    unchecked: Vec<Unchecked>,
}

impl Hashing<'_> {
    /// What is not hashed, such as a subfolder with models in a run that is not recursive.
    pub fn unchecked(&self) -> &[Unchecked] {
        &self.unchecked
    }

    fn next_other_file(&mut self) -> Option<ModelHashes> {
        let path = self.others.next()?;
        let digest = self.fs.stat(&path).or_cannot("read", &path).and_then(|stat| {
            let files = [InputFile { path: path.clone(), stat, is_link: false }];
            let pass = Pass::reading(&self.fs, self.observer, &files);
            data::hash_files(pass, self.options.algorithm)?.swap_remove(0)
        });
        let mut hashes = ModelHashes { path, is_other_file: true, ..ModelHashes::default() };
        match digest {
            Ok(digest) => hashes.files.push((hashes.path.clone(), digest)),
            Err(error) => {
                if error.code() == Code::Interrupted {
                    self.others = Vec::new().into_iter();
                }
                hashes.findings = error.into_problems();
            }
        }
        Some(hashes)
    }
}

impl Iterator for Hashing<'_> {
    type Item = ModelHashes;

    fn next(&mut self) -> Option<ModelHashes> {
        let HashOptions { algorithm, tensors, .. } = *self.options;
        let blank = |path, findings| ModelHashes { path, findings, ..ModelHashes::default() };
        if let Some(failure) = self.failures.next() {
            let path = failure.file.clone().unwrap_or_default();
            let mut findings = vec![failure];
            self.jobs.explain_failure(&self.fs, &path, &mut findings);
            return Some(blank(path, findings));
        }
        let Some(candidate) = self.models.next() else { return self.next_other_file() };
        let dirs = DirCache::sharing(&self.fs, &self.memory);
        let mut model = Model::open(&dirs, &candidate);
        // The digests of tensors must not take in a shard of another model, or a damaged copy that
        // is read in the place of the server's file.
        let has_stored_copy =
            model.files.iter().any(|file| self.fs.stored_copy(&file.path).is_some());
        let checksums = (has_stored_copy || !model.guessed.is_empty())
            .then(|| Checksums::find(&dirs, &model, None));
        if let Some(checksums) = &checksums {
            model.findings.extend(model.check_guessed_files(checksums));
        }
        self.jobs.explain_model(&self.fs, &candidate, &mut model.findings);
        let matters = |f: &&Finding| f.is_error() || tensors && f.code == Code::UnknownType;
        let mut hashes =
            blank(model.label.clone(), model.findings.iter().filter(matters).cloned().collect());
        let reader = Reader { fs: &self.fs, observer: self.observer, model: &model };
        let outcome = if tensors {
            hash_tensors(reader, algorithm, checksums.as_ref(), &mut hashes)
        } else {
            hash_files(reader, algorithm, &mut hashes)
        };
        // A pass fails as a whole only if it is cancelled.
        if let Err(error) = outcome {
            hashes.findings.extend(error.into_problems());
            (self.models, self.others) = Default::default();
        }
        let adapt = |finding| adapt_to_stored_copy(&self.fs, finding);
        hashes.findings = hashes.findings.into_iter().map(adapt).collect();
        Some(hashes)
    }
}

fn hash_files(
    Reader { fs, observer, model }: Reader<'_>,
    algorithm: Algorithm,
    hashes: &mut ModelHashes,
) -> Result<()> {
    let pass = Pass::reading(fs, observer, &model.files).with_threads_for_download();
    let digests = data::hash_files(pass, algorithm)?;
    // A file that may not be opened has been reported already.
    let reported: HashSet<_> = hashes.findings.iter().map(|f| (f.code, f.file.clone())).collect();
    let is_new = |problem: &Finding| !reported.contains(&(problem.code, problem.file.clone()));
    for (file, digest) in model.files.iter().zip(digests) {
        let checked = digest.and_then(|digest| {
            check_stored_copy(fs, observer, file, algorithm, &digest).map(|()| digest)
        });
        match checked {
            Ok(digest) => hashes.files.push((file.path.clone(), digest)),
            Err(error) if error.code() == Code::Interrupted => return Err(error),
            Err(error) => hashes.findings.extend(error.into_problems().into_iter().filter(is_new)),
        }
    }
    Ok(())
}

/// The digest of a damaged copy in a store would pass for that of the published file.
fn check_stored_copy(
    fs: &dyn FileSystem,
    observer: &dyn Observer,
    file: &InputFile,
    algorithm: Algorithm,
    digest: &[u8],
) -> Result<()> {
    let published = fs.stored_copy(&file.path).and_then(|_| fs.published_sha256(&file.path));
    let Some(published) = published else { return Ok(()) };
    let sha256 = if algorithm == Algorithm::Sha256 {
        digest.to_vec()
    } else {
        let pass = Pass::reading(fs, observer, std::slice::from_ref(file));
        data::sha256_of_file(pass)?.to_vec()
    };
    if sha256 != published {
        let problem =
            Finding::about(&file.path, Code::ChecksumMismatch, "does not match its SHA-256");
        return Err(problem.into());
    }
    Ok(())
}

/// Digests of part of a model would pass for those of the whole, so a damaged one gets none.
fn hash_tensors<'m>(
    reader: Reader<'m>,
    algorithm: Algorithm,
    checksums: Option<&'m Checksums>,
    hashes: &mut ModelHashes,
) -> Result<()> {
    let model = reader.model;
    if !model.is_sound() {
        return Ok(());
    }
    let wanted = WantedStages {
        checksums,
        tensor_digests: Some(algorithm),
        model_digest: Some(algorithm),
        ..WantedStages::default()
    };
    let read = reader.examine(&model.shards.iter().collect::<Vec<_>>(), &wanted)?;
    if read.unread.is_empty() && read.checksum_mismatches.is_empty() {
        let of_nothing = algorithm.digest_of_nothing();
        let TensorHashes { names, name_lens, digests } = &mut hashes.tensors;
        for tensor in model.placed_tensors() {
            let name = tensor.entry.name();
            names.extend(name);
            name_lens.push(name.len() as u32);
            digests.extend(read.tensor_digests.get(tensor).unwrap_or(&of_nothing));
        }
        hashes.model = read.model_digest;
    }
    hashes.findings.extend(read.unread);
    hashes.findings.extend(read.checksum_mismatches);
    Ok(())
}
