//! `inspect`: what a model's headers say, as far as they exist.

mod filter;
mod look_up;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::doubts::Doubts;
use super::{ModelSummary, choose};
use crate::check::data::Reader;
use crate::check::memory::MemoryNeeds;
use crate::check::values::{TensorStats, tensor_stats};
use crate::check::{missing_key, names_for_hugging_face};
use crate::format::{Encoding, Key, Tensor, TensorType, Value};
use crate::model::TensorRef;
use crate::model::{Model, ModelKind};
use crate::progress::Observer;
use crate::storage::{LocalFileSystem, Overlay};
use crate::{Code, Error, Finding};

pub use filter::NameFilter;

/// What to inspect.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InspectOptions {
    /// A file, any one shard or raw part, their folder, or all of them in any order.
    pub model: Vec<PathBuf>,
    /// Read the data of the tensors that this accepts, for [`Inspection::stats`].
    pub stats: Option<NameFilter>,
}

impl InspectOptions {
    /// Inspects the model that these paths point at.
    pub fn new(model: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { model: model.into_iter().map(Into::into).collect(), stats: None }
    }
}

/// The headers of a model, seen as one. At least one of them could be read.
pub struct Inspection {
    model: Model,
    warnings: Vec<Finding>,
    unreadable: Option<Error>,
    stats: HashMap<Vec<u8>, TensorStats>,
}

/// A tensor, and where it lies.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PlacedTensor<'a> {
    /// Its name, shape and type.
    pub entry: Tensor<'a>,
    /// Its size. For a type of unknown size, the distance to the next tensor, padding included.
    pub bytes: u64,
    /// The number, from 1, of the shard or raw part in which its data starts.
    pub file_number: u64,
    /// That file.
    pub file: &'a Path,
    /// Where its data starts in that file.
    pub offset: u64,
}

/// Reads a model's headers, and no tensor data unless statistics are asked for.
///
/// A set that is incomplete or odd opens with warnings. It is an error only if no header at all can
/// be read; see also [`Inspection::unreadable`].
///
/// ```
/// use gguf_toolkit::ops::{InspectOptions, inspect};
///
/// let model = inspect(&InspectOptions::new(["fixtures/tiny"]), &())?;
/// assert_eq!(model.get("llama.block_count")?.as_integer(), Some(2));
/// assert_eq!(model.tensors().count(), 21);
/// # Ok::<(), gguf_toolkit::Error>(())
/// ```
pub fn inspect(options: &InspectOptions, observer: &dyn Observer) -> Result<Inspection, Error> {
    let fs = &Overlay::new(&LocalFileSystem, observer);
    let (model, mut warnings) = choose::open_one(fs, &options.model)?;
    let model = model.look_past_bad_merge();
    let is_fatal = |finding: &Finding| {
        finding.is_error() && (model.shards.is_empty() || is_unreadable_header(&model, finding))
    };
    let (problems, oddities): (Vec<_>, Vec<_>) = model.findings.iter().cloned().partition(is_fatal);
    warnings.extend(oddities.into_iter().map(Finding::into_warning));
    let unreadable = match Error::unless_empty(problems) {
        Err(error) if model.shards.is_empty() => return Err(error),
        outcome => outcome.err(),
    };
    let stats = match &options.stats {
        Some(filter) => read_stats(Reader { fs, observer, model: &model }, filter)?,
        None => HashMap::new(),
    };
    Ok(Inspection { model, warnings, unreadable, stats })
}

fn read_stats(
    reader: Reader<'_>,
    filter: &NameFilter,
) -> Result<HashMap<Vec<u8>, TensorStats>, Error> {
    let (model, doubts) = (reader.model, Doubts::about(reader.model));
    let tensors: Vec<_> =
        model.placed_tensors().filter(|t| filter.matches_tensor(&t.entry)).collect();
    tensors.iter().try_for_each(|&tensor| doubts.check(model, tensor))?;
    let all = tensors.iter().zip(tensor_stats(reader, &tensors)?);
    Ok(all.filter_map(|(tensor, stats)| Some((tensor.entry.name().to_vec(), stats?))).collect())
}

/// A shard that has not arrived yet, in whole or in part, is not unreadable.
fn is_unreadable_header(model: &Model, finding: &Finding) -> bool {
    let is_empty = |path: &Path| model.files.iter().any(|f| f.path == path && f.stat.len == 0);
    let is_arriving = || {
        let unfinished =
            |other: &Finding| other.code == Code::DownloadUnfinished && other.file == finding.file;
        finding.file.as_deref().is_some_and(is_empty) || model.findings.iter().any(unfinished)
    };
    match finding.code {
        Code::NotGguf | Code::BadHeader | Code::UnsupportedVersion | Code::LimitExceeded => {
            !is_arriving()
        }
        code => code.exit_status() > 1,
    }
}

impl Inspection {
    /// The files, and how many a whole set has.
    pub fn summary(&self) -> ModelSummary {
        ModelSummary::of(&self.model)
    }

    /// The version and byte order.
    pub fn encoding(&self) -> Encoding {
        self.model.shards[0].header.encoding()
    }

    /// Whether every file of the model is there, at its full length.
    pub fn is_complete(&self) -> bool {
        let lacks_nothing = [Code::DuplicateTensor, Code::TensorOverlap, Code::ShardSwapped];
        self.model.findings.iter().all(|f| !f.is_error() || lacks_nothing.contains(&f.code))
    }

    /// How many tensors the shards say that the whole set has.
    pub fn declared_tensor_count(&self) -> Option<u64> {
        self.model.declared_tensors
    }

    /// What is missing or odd.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }

    /// The files of the set that are there, but whose headers cannot be read.
    pub fn unreadable(&self) -> Option<&Error> {
        self.unreadable.as_ref()
    }

    /// The first shard's keys in order, then any that only a later shard has.
    pub fn keys(&self) -> Vec<Key<'_>> {
        self.model.keys()
    }

    /// The value of the first key with this name, if there is one.
    pub fn find(&self, name: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.model.get(name)
    }

    /// Like [`find`](Self::find), with an error that suggests what may have been meant.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Result<Value<'_>, Error> {
        self.find(&name).ok_or_else(|| missing_key(&self.model, name.as_ref()).into())
    }

    /// Finds a value as `gguf inspect --get` does, and gives its key too. The end of a name is
    /// enough if only one key ends that way, and `name[2]` is an item of an array.
    pub fn look_up(&self, name: impl AsRef<[u8]>) -> Result<(Key<'_>, Value<'_>), Error> {
        Ok(look_up::look_up(&self.model, name.as_ref())?)
    }

    /// The statistics of a tensor, if they were asked for and its type can be decoded.
    pub fn stats(&self, tensor: impl AsRef<[u8]>) -> Option<&TensorStats> {
        self.stats.get(tensor.as_ref())
    }

    /// The memory that llama.cpp needs for this many tokens, or else for the model's own context
    /// length. It is an error if a header is missing, because the weights would then be too low.
    pub(crate) fn memory(
        &self,
        context: Option<u64>,
        cache_type: TensorType,
    ) -> Result<MemoryNeeds, Error> {
        if !self.model.has_every_header() {
            let predicate = "lacks a shard, so its memory needs are not known";
            let problem = Finding::about(&self.model.label, Code::ShardMissing, predicate);
            return Err(problem
                .hint("give the model's address instead: only its headers are fetched")
                .into());
        }
        Ok(MemoryNeeds::of(&self.model, context, cache_type))
    }

    /// The words in this model's tensor names that stand for a name from Hugging Face, such as
    /// `attn_k_b` and `attn_v_b` for `kv_b_proj`.
    pub fn names_for_hugging_face(&self, pattern: &str) -> Vec<&'static str> {
        names_for_hugging_face(&self.model, pattern)
    }

    /// Every tensor, in the order of the shards and their tables.
    pub fn tensors(&self) -> impl Iterator<Item = PlacedTensor<'_>> {
        self.model.placed_tensors().map(|TensorRef { entry, shard, slot }| {
            let (file, offset) = self.model.locate(shard, slot.start);
            PlacedTensor {
                entry,
                bytes: slot.bytes(),
                file_number: if self.model.kind == ModelKind::Parts {
                    file as u64 + 1
                } else {
                    shard.number
                },
                file: &self.model.files[file].path,
                offset,
            }
        })
    }

    /// The number of elements in all tensors.
    pub fn parameter_count(&self) -> u64 {
        self.model.tensors().map(|tensor| tensor.element_count()).fold(0, u64::saturating_add)
    }
}
