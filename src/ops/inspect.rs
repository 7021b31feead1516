//! `inspect`: what a model's headers say, as far as they exist.

mod projector;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobMatcher};

use super::{ModelSummary, choose};
use crate::check::chat::{self, Preview};
use crate::check::data::Reader;
use crate::check::memory::{CacheSettings, MemoryNeeds};
use crate::check::values::{TensorStats, tensor_stats};
use crate::check::{ContentErrors, key_called, missing_key};
use crate::display::{Count, Escaped};
use crate::format::{Key, Tensor, TensorType, Value};
use crate::model::{Model, ModelKind, TensorRef};
use crate::progress::Observer;
use crate::source::Overlay;
use crate::storage::{LocalFileSystem, name_from_bytes};
use crate::{Code, Error, Finding};

/// What to inspect.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InspectOptions {
    /// A file, any one shard or raw part, their folder, or all of them in any order.
    pub model: Vec<PathBuf>,
    /// Read the data of the tensors that this accepts, for [`Inspection::stats`].
    pub stats: Option<NameFilter>,
    /// Open the model's projector too, to count its weights.
    pub(crate) finds_projector: bool,
    /// Add the findings of the `chat` check to the warnings.
    pub(crate) checks_chat: bool,
}

impl InspectOptions {
    /// Inspects the model that these paths point at.
    pub fn new(model: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { model: model.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// The headers of a model, seen as one. At least one of them could be read.
pub struct Inspection {
    pub(crate) model: Model,
    projector: Option<Model>,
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

impl<'a> PlacedTensor<'a> {
    pub(super) fn of(model: &'a Model, TensorRef { entry, shard, slot }: TensorRef<'a>) -> Self {
        let (index, offset) = model.locate(shard, slot.start);
        let file_number =
            if model.kind == ModelKind::Parts { index as u64 + 1 } else { shard.number };
        Self { entry, bytes: slot.bytes(), file_number, file: &model.files[index].path, offset }
    }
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
/// assert_eq!(model.look_up("block_count")?.1.as_integer(), Some(2));
/// assert_eq!(model.tensors().count(), 21);
/// # Ok::<(), gguf_toolkit::Error>(())
/// ```
pub fn inspect(options: &InspectOptions, observer: &dyn Observer) -> Result<Inspection, Error> {
    let fs = &Overlay::new(&LocalFileSystem, observer);
    let (model, projector, mut warnings) = if options.finds_projector {
        projector::open_with_projector(fs, &options.model)?
    } else {
        let (model, warnings) = choose::open_one(fs, &options.model)?;
        (model, None, warnings)
    };
    let model = model.look_past_bad_merge();
    let is_fatal = |finding: &Finding| {
        finding.is_error() && (model.shards.is_empty() || is_unreadable_header(&model, finding))
    };
    let (problems, oddities): (Vec<_>, Vec<_>) = model.findings.iter().cloned().partition(is_fatal);
    warnings.extend(oddities.into_iter().map(Finding::into_warning));
    if options.checks_chat {
        warnings.extend(chat::check(&model).findings);
    }
    let unreadable = match Error::unless_empty(problems) {
        Err(error) if model.shards.is_empty() => return Err(error),
        outcome => outcome.err(),
    };
    let stats = match &options.stats {
        Some(filter) => read_stats(Reader { fs, observer, model: &model }, filter)?,
        None => HashMap::new(),
    };
    Ok(Inspection { model, projector, warnings, unreadable, stats })
}

fn read_stats(
    reader: Reader<'_>,
    filter: &NameFilter,
) -> Result<HashMap<Vec<u8>, TensorStats>, Error> {
    let (model, errors) = (reader.model, ContentErrors::of(reader.model));
    let tensors: Vec<_> =
        model.placed_tensors().filter(|t| filter.matches_tensor(&t.entry)).collect();
    tensors.iter().try_for_each(|&tensor| errors.check_readable(model, tensor))?;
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

    /// Whether every file of the model is there, at its full length.
    pub fn is_complete(&self) -> bool {
        let lacks_nothing = [Code::DuplicateTensor, Code::TensorOverlap, Code::ShardSwapped];
        self.model.findings.iter().all(|f| !f.is_error() || lacks_nothing.contains(&f.code))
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

    /// Finds a value as `gguf inspect --get` does, and gives its key too. The end of a name is
    /// enough if only one key ends that way, and `name[2]` is an item of an array.
    pub fn look_up(&self, name: impl AsRef<[u8]>) -> Result<(Key<'_>, Value<'_>), Error> {
        Ok(look_up(&self.model, name.as_ref())?)
    }

    /// The statistics of a tensor, if they were asked for and its type can be decoded.
    pub fn stats(&self, tensor: impl AsRef<[u8]>) -> Option<&TensorStats> {
        self.stats.get(tensor.as_ref())
    }

    /// The memory that llama.cpp needs with these settings. It is an error if a header is missing,
    /// because the weights would then be too low.
    pub(crate) fn memory(&self, settings: CacheSettings) -> Result<MemoryNeeds, Error> {
        if !self.model.has_every_header() {
            let predicate = "lacks a shard, so its memory needs are not known";
            let problem = Finding::about(&self.model.label, Code::ShardMissing, predicate);
            return Err(problem
                .hint("give the model's address instead: only its headers are fetched")
                .into());
        }
        Ok(MemoryNeeds::of(&self.model, self.projector.as_ref(), settings))
    }

    /// Some conversations as the model would see them. It is an error if there is none to show.
    pub(crate) fn chat(&self) -> Result<Preview<'_>, Error> {
        Ok(chat::preview(&self.model)?)
    }

    /// Every tensor, in the order of the shards and their tables.
    pub fn tensors(&self) -> impl Iterator<Item = PlacedTensor<'_>> {
        self.model.placed_tensors().map(|tensor| PlacedTensor::of(&self.model, tensor))
    }
}

/// Accepts a name that any of its patterns matches, or every name if it has none.
#[derive(Clone, Debug, Default)]
pub struct NameFilter {
    globs: Vec<GlobMatcher>,
    substrings: Vec<String>,
    is_exact: bool,
    types: Vec<TensorType>,
}

impl NameFilter {
    pub(crate) fn has_wildcards(pattern: &str) -> bool {
        pattern.contains(['*', '?', '[', '{'])
    }

    /// Each pattern may be a glob for the whole name (`*`, `?`, `[kv]`, `{up,down}`), or any part
    /// of the name, taken literally.
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let substrings: Vec<String> = patterns.into_iter().map(Into::into).collect();
        let wild = substrings.iter().filter(|pattern| Self::has_wildcards(pattern));
        let globs = wild.filter_map(|pattern| Some(Glob::new(pattern).ok()?.compile_matcher()));
        Self { globs: globs.collect(), substrings, ..Self::default() }
    }

    /// Accepts only these whole names, taken literally.
    pub fn exact(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { globs: Vec::new(), is_exact: true, ..Self::new(names) }
    }

    /// Of tensors, accepts only those of these types. An empty list accepts every type.
    pub fn with_types(self, types: impl IntoIterator<Item = TensorType>) -> Self {
        Self { types: types.into_iter().collect(), ..self }
    }

    /// Whether it has no patterns and no types.
    pub fn accepts_all(&self) -> bool {
        self.substrings.is_empty() && self.types.is_empty()
    }

    /// Whether the tensor is wanted, by its name and its type.
    pub fn matches_tensor(&self, tensor: &Tensor<'_>) -> bool {
        (self.types.is_empty() || self.types.contains(&tensor.tensor_type()))
            && self.matches(tensor.name())
    }

    /// Whether the name is wanted.
    pub fn matches(&self, name: &[u8]) -> bool {
        let text = String::from_utf8_lossy(name);
        self.substrings.is_empty()
            || self
                .substrings
                .iter()
                .any(|part| if self.is_exact { text == **part } else { text.contains(part) })
            || self.globs.iter().any(|glob| glob.is_match(name_from_bytes(name)))
    }
}

fn look_up<'m>(model: &'m Model, name: &[u8]) -> Result<(Key<'m>, Value<'m>), Finding> {
    // A key may have brackets in its own name.
    if let Some(key) = key_called(model, name) {
        return Ok((key, key.value()));
    }
    let Some((array_name, index)) = split_index(name) else { return Err(missing_key(model, name)) };
    let (key, value) = look_up(model, array_name)?;
    let no_item = |reason: String| {
        let message = format!("no item {index} in '{}': {reason}", Escaped::name(key.name()));
        Finding::error(Code::KeyMissing, message).in_file(&model.label)
    };
    let Some(array) = value.as_array() else {
        let reason = format!("it is a {}, and not an array", value.value_type().name());
        return Err(no_item(reason).hint("leave the index out"));
    };
    match array.item_at(index) {
        Some((_, item)) => Ok((key, item)),
        None => Err(no_item(format!("it has {}", Count::from(array.len()).of("item")))
            .hint("the first item has the index 0, and the last has -1")),
    }
}

fn split_index(name: &[u8]) -> Option<(&[u8], isize)> {
    // Arrays nest only 8 deep, so this also bounds the recursion.
    if memchr::memchr_iter(b'[', name).count() > 16 {
        return None;
    }
    let inside = name.strip_suffix(b"]")?;
    let open = memchr::memrchr(b'[', inside)?;
    Some((&inside[..open], str::from_utf8(&inside[open + 1..]).ok()?.parse().ok()?))
}
