//! The options of `verify`.

use std::path::PathBuf;

use crate::check::runtime::Runtime;
use crate::remedy::{Flag, phrase};
use crate::{Code, Finding};

/// What to verify, and how far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// Files, shards, raw parts and folders. Each model among them is verified in turn.
    pub models: Vec<PathBuf>,
    /// Take the models in all subfolders too, except hidden ones. This is also done without it
    /// if one of the folders has models only in its subfolders.
    pub recursive: bool,
    /// How much to check.
    pub depth: Depth,
    /// Warnings fail a model too.
    pub strict: bool,
    /// A model that must hold the same keys and tensors.
    pub against: Option<PathBuf>,
    /// Projectors, adapters and draft models that must fit each model.
    pub companions: Vec<PathBuf>,
    /// Fail a model that this runtime would refuse. Of a model on a server, only the headers are
    /// then read, unless another option needs the data.
    pub runtime: Option<Runtime>,
    /// The number of tensors that each model must have.
    pub expect_tensors: Option<u64>,
    /// Keys, and the values that they must have.
    pub expect: Vec<(String, String)>,
    /// Keys, and the files with the values that they must have.
    pub expect_from_files: Vec<(String, PathBuf)>,
    /// A list of SHA-256 checksums, or a llama-gguf-hash manifest.
    pub checksums: Option<PathBuf>,
    /// In a recursive run, a file that the list names may be missing.
    pub ignore_missing: bool,
    /// Fail a model unless checksums cover all of it.
    pub require_checksums: bool,
}

impl VerifyOptions {
    /// A full verification of the models that these paths point at.
    pub fn new(models: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { models: models.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Whether an option asks a question that only the data can answer.
    pub(super) fn needs_data(&self) -> bool {
        self.against.is_some() || self.wants_checksums()
    }

    fn wants_checksums(&self) -> bool {
        self.checksums.is_some() || self.require_checksums
    }

    pub(super) fn check_usage(&self) -> Result<(), Finding> {
        let message = if self.depth != Depth::Full && self.against.is_some() {
            let why = ", because it has to read the data";
            phrase![Flag::Against, " cannot be used with ", Flag::Quick, why]
        } else if self.depth == Depth::Quick && self.wants_checksums() {
            let why = ", because that does not read the data";
            phrase!["checksums cannot be checked with ", Flag::Quick, why]
        } else if self.depth == Depth::ChecksumsOnly && self.runtime.is_some() {
            phrase![Flag::For, " cannot be used in a run that checks only checksums"]
        } else {
            return Ok(());
        };
        Err(Finding::error(Code::Usage, message))
    }
}

/// How much `verify` checks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depth {
    /// Headers, sizes, all the data, and checksums.
    #[default]
    Full,
    /// Headers and sizes.
    Quick,
    /// That the files are there and match their checksums, whatever they hold.
    ChecksumsOnly,
}
