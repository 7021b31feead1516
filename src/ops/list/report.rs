//! What `list` has found.

use std::path::PathBuf;

use crate::Finding;
use crate::remedy::Phrase;
use crate::source::machine::Location;

/// The models at a place, or on this machine.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListReport {
    /// The smallest comes first.
    pub models: Vec<ListedModel>,
    /// The GGUF files that are not models, such as projectors.
    pub companions: Vec<ListedModel>,
    /// The local files that a downloader or a job has begun and not finished.
    pub unfinished: Vec<UnfinishedFile>,
    /// What this machine holds more than once.
    pub duplicates: Vec<Duplicate>,
    /// The size of all models and companions. A file with several names counts once.
    pub total_bytes: u64,
    /// Without a place: the folders that were looked for.
    pub searched: Vec<(Location, PathBuf)>,
    /// What could not be read, with each model's [`problem`](ListedModel::problem).
    pub warnings: Vec<Finding>,
}

/// One model, or one companion.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListedModel {
    /// In a repository, this is the tag that means only this model, or else its path.
    pub name: String,
    /// The path or address by which the other verbs take it.
    pub address: PathBuf,
    /// What it is.
    pub kind: ListedKind,
    /// Whether it is on a server.
    pub is_remote: bool,
    /// Without a place: the store that it is in.
    pub location: Option<Location>,
    /// How many of its files are there.
    pub files: usize,
    /// How many files a whole set has.
    pub expected_files: usize,
    /// The size of the files that are there.
    pub bytes: u64,
    /// Its `general.architecture`.
    pub architecture: Option<String>,
    /// The number of values in all its tensors.
    pub parameters: Option<u64>,
    /// Whether the parameters were counted in another quantization of the same model.
    pub is_derived: bool,
    /// The bits of tensor data for each parameter.
    pub bits_per_weight: Option<f64>,
    /// The number of tokens that the cache is for.
    pub context: Option<u64>,
    /// The bytes of llama.cpp's cache in F16, if they are known.
    pub cache: Option<u64>,
    /// For a model on a server: what this machine has of it.
    pub copies: Vec<LocalCopy>,
    /// The name of an earlier model in the list that consists of the very same files.
    pub same_files_as: Option<String>,
    /// Why it is incomplete, or cannot be read.
    pub problem: Option<Finding>,
    pub(crate) why_no_cache: Option<Phrase>,
}

/// What a listed file is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ListedKind {
    /// It can be run by itself, or its header cannot be read.
    #[default]
    Model,
    /// It lets a model take images or sound.
    Projector,
    /// It guesses a model's next tokens.
    Draft,
    /// It was used to quantize a model.
    ImportanceMatrix,
    /// A LoRA adapter or a control vector.
    Adapter,
    /// It has tokens and no weights.
    Vocabulary,
}

impl ListedKind {
    /// The name used in JSON, such as `projector`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Projector => "projector",
            Self::Draft => "draft",
            Self::ImportanceMatrix => "imatrix",
            Self::Adapter => "adapter",
            Self::Vocabulary => "vocabulary",
        }
    }
}

/// What one location has of a model that is on a server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalCopy {
    /// Where it is.
    pub location: Location,
    /// How many of the model's files are there, at their full length.
    pub files: usize,
    /// How much has been downloaded of the others.
    pub unfinished_bytes: u64,
}

/// A file that has been begun.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnfinishedFile {
    /// The file.
    pub path: PathBuf,
    /// How much has been written.
    pub bytes: u64,
}

/// Models that hold the same bytes in different files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Duplicate {
    /// The address of each model.
    pub models: Vec<PathBuf>,
    /// How many files each of them has in common with the others.
    pub files: usize,
    /// The bytes that would be freed if only one copy of each file were kept.
    pub spare_bytes: u64,
    /// Whether the stores give every copy the same SHA-256. Otherwise only the lengths and the
    /// headers are known to be equal.
    pub has_same_sha256: bool,
}
