//! What a command that writes has found and done.

use std::path::{Path, PathBuf};

use super::{Cloning, Deletion, KeyChange, Leftover, ModelKind, Space, TensorChange};
use crate::Finding;
use crate::job::Job;
use crate::model::Model;
use crate::storage::FileSystem;

/// The report of a merge or a split. After a failure it holds as much as was known by then.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WriteReport {
    /// The input.
    pub model: Option<ModelSummary>,
    /// How far the outputs got.
    pub outcome: Outcome,
    /// The files that are complete, or that a dry run would write.
    pub outputs: Vec<OutputFile>,
    /// The keys that differ from the input's.
    pub changes: Vec<KeyChange>,
    /// The tensors that are renamed, dropped or taken from another model.
    pub tensors: Vec<TensorChange>,
    /// The shards of which an edit of tensors in place writes only the header, with its length.
    pub new_headers: Vec<(PathBuf, u64)>,
    /// How much was cloned, or would be, if the run clones.
    pub cloning: Option<Cloning>,
    /// What is known of the inputs' published checksums.
    pub checksums: ChecksumSummary,
    /// Whether the inputs were scanned for gaps and NaNs.
    pub scanned: bool,
    /// Whether, and how, the outputs were read back and compared.
    pub read_back: Option<ReadBack>,
    /// The list of the outputs' checksums, if one was asked for and is there.
    pub checksum_file: Option<PathBuf>,
    /// The undo file of the first output, if that has keys which the user has changed.
    pub undo_file: Option<PathBuf>,
    /// The inputs that were deleted.
    pub deleted: Vec<Deletion>,
    /// If an interrupted job was taken up: how many bytes of the outputs it had written already.
    pub resumed: Option<u64>,
    /// The commit that a model on the Hub was fetched at.
    pub commit: Option<String>,
    /// The inputs that undoing a job gave their data back.
    pub restored: Vec<PathBuf>,
    /// The Hugging Face repository, such as `model/user/name`, whose cache the inputs are in.
    pub cached_repo: Option<String>,
    /// The disk arithmetic from before the run. A stream has none.
    pub space: Option<Space>,
    /// Free space on the same file system, measured after the run.
    pub free_afterwards: Option<u64>,
    /// Unfinished downloads that take up space near the inputs.
    pub leftovers: Vec<Leftover>,
    /// Everything worth knowing that did not stop the run.
    pub warnings: Vec<Finding>,
}

/// How far the outputs got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// No output was completed.
    #[default]
    Unfinished,
    /// A dry run: the outputs would be written.
    WouldWrite,
    /// A dry run: the outputs exist with the planned length and header, and would be compared.
    WouldCompare,
    /// They were written, and are durable under their final names.
    Written,
    /// They were there already, with exactly the planned bytes.
    AlreadyThere,
    /// The output went to standard output.
    Streamed,
    /// A dry run: an unfinished job would be undone.
    WouldUndo,
    /// An unfinished job was undone.
    Undone,
    /// There was no job to undo.
    NothingToUndo,
}

/// How an output was read back. Either way, every byte matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadBack {
    /// From the device.
    PastCache,
    /// From a file system that may answer from memory.
    MaybeCached,
}

/// A model as it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelSummary {
    /// Its folder, if that was given, or else its first file.
    pub path: PathBuf,
    /// How it is stored.
    pub kind: ModelKind,
    /// The files that exist, with their lengths.
    pub files: Vec<(PathBuf, u64)>,
    /// How many files a whole set has.
    pub expected_files: usize,
    /// The tensors in the headers that could be read.
    pub tensor_count: u64,
}

impl ModelSummary {
    /// As it was when the job began.
    pub(super) fn of_job(fs: &dyn FileSystem, job: &Job) -> Self {
        let inputs = job.inputs().iter().map(|file| (file.path.clone(), file.len));
        let files = job.with_staying(inputs, |file| {
            let path = job.path_of_staying(file);
            let len = fs.stat(&path).map_or(0, |stat| stat.len);
            (path, len)
        });
        Self {
            path: files[0].0.clone(),
            kind: job.plan.kind,
            expected_files: files.len(),
            files,
            tensor_count: job.outputs().iter().map(|file| file.tensor_count).sum(),
        }
    }

    pub(super) fn of(model: &Model) -> Self {
        Self {
            path: model.label.clone(),
            kind: model.kind,
            files: model.files.iter().map(|file| (file.path.clone(), file.stat.len)).collect(),
            expected_files: model.expected_files,
            tensor_count: model.tensor_count(),
        }
    }
}

/// One output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputFile {
    /// Its path, or `-` for standard output.
    pub path: PathBuf,
    /// Its length.
    pub bytes: u64,
    /// The tensors that it holds.
    pub tensor_count: u64,
    /// Its SHA-256, if that was computed.
    pub sha256: Option<[u8; 32]>,
}

impl OutputFile {
    pub(super) fn new(path: &Path, bytes: u64, tensor_count: u64) -> Self {
        Self { path: path.to_owned(), bytes, tensor_count, sha256: None }
    }
}

/// The inputs' published checksums.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChecksumSummary {
    /// How many input files a checksum covers.
    pub known: usize,
    /// How many were hashed and matched.
    pub matched: usize,
    /// The files that the checksums were found in, or were the names of.
    pub origins: Vec<PathBuf>,
}
