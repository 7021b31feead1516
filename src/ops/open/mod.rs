//! A model that a program opens to read its keys and tensors.

mod tensor;

use std::fmt::{self, Debug, Formatter};
use std::path::Path;

use tensor::ModelSource;

use crate::check::{missing_key, missing_tensor};
use crate::format::{Key, Value};
use crate::ops::choose;
use crate::remedy::{phrase, verb};
use crate::source::Overlay;
use crate::storage::LocalFileSystem;
use crate::{Code, Error, Finding};
pub use tensor::{ModelTensor, TensorReader};

/// A model whose keys and tensors can be read, whether it is one file, shards or raw parts, and
/// whether it is on disk or on a server.
///
/// It holds the headers in memory and keeps no file open. Threads may share it.
///
/// ```
/// let model = gguf_toolkit::Model::open("fixtures/tiny")?;
/// assert_eq!(model.get("llama.block_count")?.as_integer(), Some(2));
///
/// let tensor = model.tensor("output_norm.weight")?;
/// assert_eq!(tensor.read_all()?.len() as u64, tensor.size());
/// # Ok::<(), gguf_toolkit::Error>(())
/// ```
pub struct OpenModel {
    source: ModelSource,
    findings: Vec<Finding>,
}

impl OpenModel {
    /// Reads the headers of the model at `location`, and no tensor data.
    ///
    /// The location is anything that the `gguf` command takes as a MODEL: a file, any one shard or
    /// raw part, their folder, an `hf://` address or a URL.
    ///
    /// It fails if the location does not mean exactly one model, or if no header can be read. An
    /// incomplete or damaged model opens as far as it exists; see [`findings`](Self::findings).
    pub fn open(location: impl AsRef<Path>) -> Result<Self, Error> {
        let fs = Overlay::new(&LocalFileSystem, &());
        let (model, mut findings) = choose::open_one(&fs, &[location.as_ref().to_owned()])?;
        if model.shards.is_empty() {
            Error::unless_harmless(&model.findings)?;
            let problem =
                Finding::about(&model.label, Code::NoModel, "has no header that can be read");
            return Err(problem.hint(phrase!["run ", verb("verify"), " on it"]).into());
        }
        // The model has its own copy of the headers that were fetched.
        fs.forget_headers();
        findings.extend(model.findings.iter().cloned());
        Ok(Self { source: ModelSource::new(model, fs), findings })
    }

    /// What the headers and the sizes of the files show to be missing, damaged or odd.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The first shard's keys in order, then any that only a later shard has.
    pub fn keys(&self) -> Vec<Key<'_>> {
        self.source.model.keys()
    }

    /// The value of the first key with this name, if there is one.
    pub fn find(&self, name: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.source.model.get(name)
    }

    /// Like [`find`](Self::find), with an error that suggests what may have been meant.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Result<Value<'_>, Error> {
        self.find(&name).ok_or_else(|| missing_key(&self.source.model, name.as_ref()).into())
    }

    /// Every tensor of the shards that are there, in the order of the shards and their tables.
    pub fn tensors(&self) -> impl Iterator<Item = ModelTensor<'_>> {
        self.source.model.placed_tensors().map(|tensor| ModelTensor::new(&self.source, tensor))
    }

    /// The tensor with this name, if there is one.
    pub fn find_tensor(&self, name: impl AsRef<[u8]>) -> Option<ModelTensor<'_>> {
        Some(ModelTensor::new(&self.source, self.source.model.tensor(name.as_ref())?))
    }

    /// Like [`find_tensor`](Self::find_tensor), with an error that says whether a shard is missing,
    /// or suggests what may have been meant.
    pub fn tensor(&self, name: impl AsRef<[u8]>) -> Result<ModelTensor<'_>, Error> {
        self.find_tensor(&name)
            .ok_or_else(|| missing_tensor(&self.source.model, name.as_ref()).into())
    }
}

impl Debug for OpenModel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("label", &self.source.model.label).finish_non_exhaustive()
    }
}
