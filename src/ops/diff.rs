//! `diff`: what differs between two models?

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{NameFilter, choose};
use crate::check::data::Reader;
use crate::check::diff::{Differences, TensorDifference, is_about_model, same_to_ggml};
use crate::check::values::{compare_values, is_decodable};
use crate::checksums::Checksums;
use crate::error::Result;
use crate::format::Encoding;
use crate::model::{Model, TensorRef};
use crate::progress::Observer;
use crate::source::{DirCache, Overlay, adapt_to_stored_copy};
use crate::storage::LocalFileSystem;
use crate::{Error, Finding};

/// What to compare, and how far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DiffOptions {
    /// The first model: a file, any one shard or raw part, their folder, or an address.
    pub a: PathBuf,
    /// The second model.
    pub b: PathBuf,
    /// Read the tensors' data too.
    pub data: bool,
    /// Compare only the tensors, so that keys do not count.
    pub tensors_only: bool,
    /// Only the keys and tensors that this accepts are compared.
    pub filter: NameFilter,
}

impl DiffOptions {
    /// A comparison of the headers of two models.
    pub fn new(a: impl Into<PathBuf>, b: impl Into<PathBuf>) -> Self {
        Self { a: a.into(), b: b.into(), ..Self::default() }
    }
}

/// What [`diff`] has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DiffReport {
    /// The folder or first file of each model.
    pub models: [PathBuf; 2],
    /// The version and byte order of each.
    pub encodings: [Encoding; 2],
    /// If the data was compared, the tensors whose values are furthest apart come first.
    pub differences: Differences,
    /// How many names of keys were compared.
    pub key_count: u64,
    /// How many names of tensors were compared.
    pub tensor_count: u64,
    /// Whether the data was read.
    pub data_compared: bool,
    /// What the checksums show, if every file of both models has one and the data was not read.
    pub checksums: Option<ChecksumVerdict>,
    /// Everything worth knowing about the two models.
    pub warnings: Vec<Finding>,
}

/// What the published checksums of two models say about their data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChecksumVerdict {
    /// Every file has the same checksum on both sides.
    Same,
    /// This many files have the same header on both sides, and yet another checksum.
    DataDiffers(usize),
    /// The files that have other checksums also have other headers. This many files have the same.
    Inconclusive(usize),
}

impl DiffReport {
    /// Whether nothing that was compared differs. The version of the format does not count.
    pub fn is_same(&self) -> bool {
        self.differences.is_empty()
            && self.encodings[0].endian() == self.encodings[1].endian()
            && !matches!(self.checksums, Some(ChecksumVerdict::DataDiffers(_)))
    }
}

/// Compares two models. How they are sharded, and the order of their keys and tensors, do not count.
///
/// It is an error if either is incomplete, but not if they differ.
///
/// ```
/// use gguf_toolkit::ops::{DiffOptions, diff};
///
/// let mut options = DiffOptions::new("fixtures/tiny", "fixtures/whole/tiny.gguf");
/// options.data = true;
/// assert!(diff(&options, &())?.is_same());
/// # Ok::<(), gguf_toolkit::Error>(())
/// ```
pub fn diff(options: &DiffOptions, observer: &dyn Observer) -> Result<DiffReport> {
    // Each model has its own mounts, because two URLs may differ only in their queries.
    let fs_a = &Overlay::new(&LocalFileSystem, observer);
    let fs_b = &fs_a.sibling();
    let mut warnings = Vec::new();
    let (a, b) = (&open(fs_a, &options.a, &mut warnings)?, &open(fs_b, &options.b, &mut warnings)?);
    let filter = &options.filter;
    let mut differences = Differences::between(a, b);
    let compares_key = |name: &[u8]| !options.tensors_only && filter.matches(name);
    differences.keys.retain(|key| compares_key(key.name()));
    differences.tensors.retain(|tensor| filter.matches(&tensor.name));
    let mut checksums = None;
    if options.data {
        let readers = [(fs_a, a), (fs_b, b)].map(|(fs, model)| Reader { fs, observer, model });
        let adapt = |problem| adapt_to_stored_copy(fs_b, adapt_to_stored_copy(fs_a, problem));
        compare_data(readers, filter, &mut differences).map_err(|error| error.map(adapt))?;
    } else if filter.accepts_all() {
        checksums = compare_checksums([(fs_a, a), (fs_b, b)]);
    }
    let keys_of_a = a.keys().into_iter().filter(is_about_model);
    let added_keys = differences.keys.iter().filter(|key| key.old_value().is_none()).count();
    let added_tensors = differences.tensors.iter().filter(|tensor| tensor.a.is_none()).count();
    Ok(DiffReport {
        models: [a, b].map(|model| model.label.clone()),
        encodings: [a, b].map(|model| model.shards[0].header.encoding()),
        key_count: (keys_of_a.filter(|key| compares_key(key.name())).count() + added_keys) as u64,
        tensor_count: (a.tensors().filter(|t| filter.matches(t.name())).count() + added_tensors)
            as u64,
        differences,
        data_compared: options.data,
        checksums,
        warnings,
    })
}

fn open(fs: &Overlay<'_>, path: &Path, warnings: &mut Vec<Finding>) -> Result<Model> {
    let (model, more) = choose::open_one(fs, &[path.to_owned()])?;
    let model = model.look_past_bad_merge();
    Error::unless_harmless(&model.findings)?;
    warnings.extend(more);
    Ok(model)
}

fn can_compare(a: TensorRef<'_>, b: TensorRef<'_>) -> bool {
    let dims = |tensor: TensorRef<'_>| Vec::from_iter(tensor.entry.dims());
    let has_same_type = a.entry.tensor_type() == b.entry.tensor_type();
    same_to_ggml(&dims(a), &dims(b)) && (has_same_type || is_decodable(a) && is_decodable(b))
}

fn compare_data(
    [a, b]: [Reader<'_>; 2],
    filter: &NameFilter,
    differences: &mut Differences,
) -> Result<()> {
    let wanted = a.model.placed_tensors().filter(|tensor| filter.matches(tensor.entry.name()));
    let namesakes = wanted.filter_map(|ours| Some((ours, b.model.tensor(ours.entry.name())?)));
    let pairs: Vec<_> = namesakes.filter(|&(ours, theirs)| can_compare(ours, theirs)).collect();
    let results = compare_values(a, b, &pairs)?;
    let listed: HashMap<_, usize> =
        differences.tensors.iter().map(|t| t.name.clone()).zip(0..).collect();
    for ((ours, theirs), result) in pairs.into_iter().zip(results) {
        let name = ours.entry.name();
        // Only the size can differ here for a type that is unknown, and only beyond its padding.
        let is_longer = ours.slot.bytes().abs_diff(theirs.slot.bytes())
            >= ours.shard.alignment.max(theirs.shard.alignment);
        if let Some(&index) = listed.get(name) {
            differences.tensors[index].distance = result.distance;
        } else if result.differs || is_longer {
            let tensor = TensorDifference::between(name, Some(ours), Some(theirs));
            differences.tensors.push(TensorDifference { distance: result.distance, ..tensor });
        }
    }
    differences.tensors.sort_by(|one, other| other.badness().total_cmp(&one.badness()));
    Ok(())
}

fn compare_checksums(models: [(&Overlay<'_>, &Model); 2]) -> Option<ChecksumVerdict> {
    let [a, b] = models.map(|(fs, model)| {
        let checksums = Checksums::find(&DirCache::new(fs), model, None);
        // The checksum of an edited file is not about the file as it is now.
        let is_current = !model.is_edited() && !checksums.findings.iter().any(Finding::is_error);
        let all: Option<Vec<_>> =
            checksums.per_file.iter().map(|own| Some(own.as_ref()?.sha256)).collect();
        all.filter(|_| is_current)
    });
    let (a, b, [(_, model_a), (_, model_b)]) = (a?, b?, models);
    let header_of = |model: &'_ Model, file: usize| {
        // Raw parts have no headers of their own.
        let shard = model.shards.get(file).filter(|shard| shard.files == (file..file + 1));
        shard.map(|shard| shard.header.raw.clone())
    };
    let (mut same, mut different) = (0, 0);
    for (file, (ours, theirs)) in a.iter().zip(&b).enumerate() {
        let (our_header, their_header) = (header_of(model_a, file), header_of(model_b, file));
        let has_same_form = our_header == their_header
            && model_a.files[file].stat.len == model_b.files[file].stat.len;
        same += usize::from(ours == theirs && has_same_form);
        different += usize::from(ours != theirs && has_same_form && our_header.is_some());
    }
    Some(match (same, different) {
        (_, 1..) => ChecksumVerdict::DataDiffers(different),
        _ if same == a.len() && same == b.len() => ChecksumVerdict::Same,
        _ => ChecksumVerdict::Inconclusive(same),
    })
}
