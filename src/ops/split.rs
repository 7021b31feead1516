//! `split`: any model to a set of shards.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::changes::spell;
use super::repair::suggest_repair;
use super::write::{self, OutputRequest, Planned, is_folder};
use super::write_options::conflict;
use super::{WriteOptions, WriteReport};
use crate::display::{Count, Escaped, Size};
use crate::engine::{Destination, Tuning};
use crate::format::{MAX_SHARDS, TensorType, Value};
use crate::job::{Layout, Verb};
use crate::model::Model;
use crate::plan::{self, PlanOptions, Rule, TensorMap, Unmet};
use crate::progress::Observer;
use crate::remedy::{Flag, phrase};
use crate::source::without_gguf_extension;
use crate::storage::{FileSystem, LocalFileSystem};
use crate::{Code, Failure, Finding};

/// As in llama.cpp.
const DEFAULT_TENSORS: usize = 128;

/// What to split, and how. With no limit at all, a shard gets 128 tensors.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SplitOptions {
    /// A file, any one shard or raw part, their folder, or all of them in any order.
    pub model: Vec<PathBuf>,
    /// A folder, which is created if the path ends in `/`, or the prefix of the shards' names. The
    /// default is the model's own name, in the current folder.
    pub output: Option<PathBuf>,
    /// The most bytes in one file, header included.
    pub max_size: Option<NonZeroU64>,
    /// The most tensors in one file.
    pub max_tensors: Option<NonZeroUsize>,
    /// Instead of limits: exactly this many files, as even as the order of the tensors allows.
    pub shards: Option<NonZeroU16>,
    /// Put only metadata in the first shard.
    pub no_tensor_first_split: bool,
    /// Checking, replacing and deleting.
    pub write: WriteOptions,
}

impl SplitOptions {
    /// A verified split into the current folder that deletes nothing.
    pub fn new(model: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { model: model.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    fn layout(&self) -> Layout {
        Layout {
            keep_split_keys: false,
            max_size: self.max_size.map(NonZeroU64::get),
            max_tensors: self.max_tensors.map(|count| count.get() as u64),
            shards: self.shards.map(|count| count.get().into()),
            no_tensor_first_split: self.no_tensor_first_split,
            reflink: self.write.reflink,
        }
    }

    fn rule(&self) -> crate::error::Result<Rule> {
        Ok(match (self.shards, self.max_size, self.max_tensors) {
            (Some(count), None, None) => Rule::Shards(count.get().into()),
            (Some(_), ..) => {
                let limits = phrase![Flag::MaxSize, " or ", Flag::MaxTensors];
                return conflict(Flag::Shards, limits, "give a number of shards, or limits");
            }
            (None, None, None) => Rule::Limits { bytes: u64::MAX, tensors: DEFAULT_TENSORS },
            (None, bytes, tensors) => Rule::Limits {
                bytes: bytes.map_or(u64::MAX, NonZeroU64::get),
                tensors: tensors.map_or(usize::MAX, NonZeroUsize::get),
            },
        })
    }
}

/// Splits a model into shards. A set is resharded directly, with no merged file in between.
///
/// No shard gets its name until all are complete, synced and verified.
///
/// ```
/// use gguf_toolkit::ops::{SplitOptions, split};
///
/// let folder = tempfile::tempdir()?;
/// let mut options = SplitOptions::new(["fixtures/whole/tiny.gguf"]);
/// options.output = Some(folder.path().into());
/// options.max_size = std::num::NonZeroU64::new(10_000);
///
/// let report = split(&options, &())?;
/// assert!(report.outputs.iter().all(|shard| shard.bytes <= 10_000));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn split(
    options: &SplitOptions,
    observer: &dyn Observer,
) -> Result<WriteReport, Failure<WriteReport>> {
    split_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(super) fn split_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &SplitOptions,
    observer: &dyn Observer,
) -> Result<WriteReport, Failure<WriteReport>> {
    let destination = |name: &OsStr| destination(fs, name, options.output.as_deref());
    let output = OutputRequest {
        verb: Verb::Split,
        layout: options.layout(),
        change_flags: &spell(&options.write.changes),
        destination: Some(&destination),
        names_output: options.output.is_some(),
        expect_tensors: None,
        last_step: None,
    };
    let rule = options.rule().map_err(|error| Failure { error, report: Box::default() })?;
    write::run(
        (fs, observer, tuning),
        &options.model,
        &options.write,
        output,
        &|_, reporter, model, plan_options| {
            reporter.note(loader_takes_no_shards(model));
            let (destination, mut plan) = (destination(&model.merged_name), None);
            if model.is_sound() {
                plan = cut(model, rule, options.no_tensor_first_split, plan_options)
                    .inspect(|shards| {
                        let warning = needs_no_split(model, rule, shards.len());
                        reporter.note(warning.filter(|_| !options.write.abort));
                    })
                    .and_then(|shards| plan::split(model, &destination.name, &shards, plan_options))
                    .map_err(|problem| reporter.note([problem]))
                    .ok();
            }
            Ok(Planned { plan, destination: Some(destination) })
        },
    )
    .map_err(|failure| suggest_repair(fs, failure))
}

fn destination(fs: &dyn FileSystem, merged_name: &OsStr, output: Option<&Path>) -> Destination {
    let (path, may_create_folder) = match output {
        None => (merged_name.into(), false),
        Some(folder) if is_folder(fs, folder) => (folder.join(merged_name), true),
        Some(prefix) => (prefix.to_owned(), false),
    };
    Destination { name: without_gguf_extension(&path), may_create_folder }
}

fn cut(
    model: &Model,
    rule: Rule,
    bare_first: bool,
    options: PlanOptions<'_>,
) -> Result<Vec<Range<usize>>, Finding> {
    let refusal = |predicate: String| Finding::about(&model.label, Code::CannotSplit, predicate);
    let map = options.map_of(model);
    match plan::cut(model, rule, bare_first, options) {
        Ok(shards) if shards.len() as u64 <= MAX_SHARDS => {
            match type_without_witness(&map, &shards) {
                None => Ok(shards),
                Some(kind) => {
                    let predicate = format!(
                        "uses the id of {kind} for a smaller type from a fork of llama.cpp"
                    );
                    Err(refusal(predicate)
                        .detail("each such tensor would be the last in its shard, so the shard would look incomplete")
                        .hint("allow more tensors in a shard"))
                }
            }
        }
        Ok(shards) => {
            let predicate =
                format!("would need {} shards; the limit is 65,535", Count::from(shards.len()));
            Err(refusal(predicate).hint("allow larger shards"))
        }
        Err(Unmet::TooSmall { least, tensor }) => {
            let name = tensor.map(|index| map.name_of(index));
            let what = name
                .map_or("its metadata".into(), |name| format!("tensor {}", Escaped::name(name)));
            let problem = refusal(format!(
                "cannot be split that small: {what} alone needs a file of {}",
                Size(least)
            ));
            let hint = phrase!["the smallest limit that works is ", Flag::MaxSize, " ", least];
            Err(Finding { tensor: name.map(Vec::from), ..problem.hint(hint) })
        }
        Err(Unmet::ShardCount { least, most }) => {
            let predicate = format!(
                "has {}, and a tensor is never divided between shards",
                Count::from(map.tensors.len()).of("tensor")
            );
            Err(refusal(predicate)
                .hint(phrase![Flag::Shards, format!(" can be from {least} to {most}")]))
        }
    }
}

/// Only a tensor that another follows can show that its type is not the size that its id says.
fn type_without_witness(map: &TensorMap<'_>, shards: &[Range<usize>]) -> Option<TensorType> {
    let mut witnessed = BTreeMap::new();
    for shard in shards {
        let tensors = map.tensors[shard.clone()].iter().map(|&origin| map.get(origin));
        let last_first = tensors.rev().filter(|tensor| tensor.slot.len > 0);
        for (followers, tensor) in last_first.enumerate() {
            if tensor.entry.byte_size() > Some(tensor.slot.len) {
                *witnessed.entry(tensor.entry.tensor_type()).or_default() |= followers > 0;
            }
        }
    }
    witnessed
        .into_iter()
        .find_map(|(kind, is_witnessed): (_, bool)| (!is_witnessed).then_some(kind))
}

/// The split goes on all the same, because a script that splits every model expects shards.
fn needs_no_split(model: &Model, rule: Rule, shards: usize) -> Option<Finding> {
    let predicate = match rule {
        Rule::Limits { .. } if shards > 1 => return None,
        Rule::Shards(_) => return None,
        Rule::Limits { bytes: u64::MAX, tensors } => {
            let limit = Count::from(tensors).of("tensor");
            format!("is within the limit of {limit}, so the output is only one shard")
        }
        Rule::Limits { .. } => "is within the limits, so the output is only one shard".into(),
    };
    let warning = Finding::about(&model.label, Code::OneShard, predicate).into_warning();
    Some(warning.hint(phrase![
        "to get several shards, use ",
        Flag::Shards,
        ", or a smaller limit with ",
        Flag::MaxSize,
        " or ",
        Flag::MaxTensors
    ]))
}

fn loader_takes_no_shards(model: &Model) -> Option<Finding> {
    let is = |key: &str, text: &[u8]| model.get(key) == Some(Value::String(text));
    let predicate = "is a projector or an adapter, which llama.cpp loads only as one file";
    (is("general.architecture", b"clip") || is("general.type", b"adapter"))
        .then(|| Finding::about(&model.label, Code::LlamaIncompatible, predicate).into_warning())
}
