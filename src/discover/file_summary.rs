//! Enough about one file to choose between copies of a shard, without keeping its header.
//!
//! Nothing in a shard names its model. These tests can show that two files do not belong together,
//! but never that they do.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::name_additions::aria2_control_of;
use super::probe::Probe;
use crate::format::{DataEnd, Encoding, Header, HeaderBudget, SplitKeys};
use crate::storage::{FileSystem, IoMode, Source};

/// To see whether two files hold the same weights, this much of the start of each tensor is compared.
const SAMPLE_LEN: u64 = 1024;
/// In a shard with more tensors, the samples are spread over them.
const MOST_SAMPLES: usize = 4096;

pub(crate) struct FileSummary {
    pub path: PathBuf,
    pub len: u64,
    pub has_magic: bool,
    /// Whether the file could not be read at all, as opposed to holding the wrong bytes.
    pub is_unreadable: bool,
    /// aria2 gives a file its full length long before it has all the data.
    is_being_downloaded: bool,
    header: Option<HeaderSummary>,
}

struct HeaderSummary {
    digest: u64,
    /// Where the samples start in the file, in order.
    sample_starts: Vec<u64>,
    extent: DataEnd,
    number: Option<u64>,
    traits: SetTraits,
}

impl FileSummary {
    pub fn read(fs: &dyn FileSystem, path: &Path) -> Self {
        let probe = Probe::new(fs, path, &mut HeaderBudget::default());
        let header = probe.header.as_ref().ok().map(|header| HeaderSummary {
            digest: hash_of(header.as_bytes()),
            sample_starts: sample_starts(header),
            extent: DataEnd::of(header, header.alignment()),
            number: SplitKeys::of(header).ok().and_then(|keys| keys.number),
            traits: SetTraits::of([header]),
        });
        Self {
            path: path.to_owned(),
            len: probe.file.as_ref().map_or(0, |file| file.stat.len),
            has_magic: probe.has_magic(),
            is_unreadable: probe.header.as_ref().is_err_and(|e| e.code.exit_status() != 1),
            is_being_downloaded: fs.stat(&aria2_control_of(path)).is_ok(),
            header,
        }
    }

    /// The number of the shard that its keys say it is.
    pub fn shard_number(&self) -> Option<u64> {
        self.header.as_ref()?.number
    }

    pub fn traits(&self) -> Option<&SetTraits> {
        Some(&self.header.as_ref()?.traits)
    }

    /// Whether it is at least as long as its header says.
    pub fn is_whole(&self) -> bool {
        let is_long_enough = |header: &HeaderSummary| self.len >= header.extent.least_len;
        !self.is_being_downloaded && self.header.as_ref().is_some_and(is_long_enough)
    }

    /// Whether its header gives its exact length.
    pub fn has_known_length(&self) -> bool {
        self.header.as_ref().is_some_and(|header| header.extent.is_certain)
    }

    pub fn is_too_long(&self) -> bool {
        let is_beyond = |extent: DataEnd| extent.is_certain && self.len > extent.full_len;
        self.header.as_ref().is_some_and(|header| is_beyond(header.extent))
    }

    /// Whether both could be downloads of one file, of which either may be short or damaged.
    pub fn could_be_copy_of(&self, other: &Self, fs: &dyn FileSystem) -> bool {
        let len = self.len.min(other.len);
        let starts = match (&self.header, &other.header) {
            (Some(ours), Some(theirs)) if ours.digest != theirs.digest => return false,
            // A download that was resumed from the start is right only up to some unknown point.
            (Some(ours), Some(_)) if self.is_too_long() || other.is_too_long() => {
                ours.sample_starts.iter().copied().take(1).collect()
            }
            // A fine-tune may change only a few tensors, so every one is sampled. The end is too,
            // because a longer file is taken for the more complete one.
            (Some(ours), Some(_)) if self.len != other.len => {
                [&ours.sample_starts[..], &[len.saturating_sub(SAMPLE_LEN)]].concat()
            }
            (Some(ours), Some(_)) => ours.sample_starts.clone(),
            _ if self.has_magic && other.has_magic => vec![0, len.saturating_sub(SAMPLE_LEN)],
            // One is empty or an error page, and holds nothing of any model.
            _ => return true,
        };
        let open = |file: &Self| fs.open(&file.path, IoMode::Buffered).ok();
        let (Some(ours), Some(theirs)) = (open(self), open(other)) else { return false };
        let mut ends = starts.iter().skip(1).copied();
        starts.iter().all(|&start| {
            // A sample stops at the next one, so that a small tensor is judged by itself.
            let next = ends.next().filter(|&next| next > start).unwrap_or(len);
            let end = start.saturating_add(SAMPLE_LEN).min(next).min(len);
            start >= end || hold_the_same_weights(&*ours, &*theirs, start..end)
        })
    }
}

fn sample_starts(header: &Header) -> Vec<u64> {
    let step = header.tensors().len().div_ceil(MOST_SAMPLES).max(1);
    let offsets = header.tensors().step_by(step).map(|tensor| tensor.offset());
    let mut starts: Vec<_> = offsets.map(|at| header.data_start().saturating_add(at)).collect();
    starts.sort_unstable();
    starts
}

fn hold_the_same_weights(ours: &dyn Source, theirs: &dyn Source, range: Range<u64>) -> bool {
    let read = |source: &dyn Source| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        source.read_at(range.start, &mut bytes).ok().map(|()| bytes)
    };
    let (Some(ours), Some(theirs)) = (read(ours), read(theirs)) else { return false };
    // Damage changes a few bytes or leaves zeros. Other weights differ nearly everywhere.
    let pairs = || ours.iter().zip(&theirs).filter(|&(&a, &b)| a != 0 && b != 0);
    pairs().filter(|(a, b)| a != b).count() <= (pairs().count() / 8).max(4)
}

/// What the shards of one set have in common.
#[derive(Default)]
pub(crate) struct SetTraits {
    encoding: Option<Encoding>,
    shard_count: Option<u64>,
    tensor_count: Option<u64>,
    /// Each role that a tensor has, with a hash of each type and shape that it comes in.
    forms: HashSet<(TensorRole, u64)>,
    roles: HashSet<TensorRole>,
}

/// Tensors have the same role if their names differ only in numbers, as `blk.3.attn_q.weight` and
/// `blk.40.attn_q.weight` do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TensorRole {
    name_hash: u64,
    is_matrix: bool,
}

impl SetTraits {
    pub fn of<'h>(headers: impl IntoIterator<Item = &'h Header>) -> Self {
        let mut traits = Self::default();
        for header in headers {
            let keys = SplitKeys::of(header).ok();
            traits.encoding = traits.encoding.or(Some(header.encoding()));
            traits.shard_count = traits.shard_count.or(keys.and_then(|keys| keys.count));
            traits.tensor_count = traits.tensor_count.or(keys.and_then(|keys| keys.tensors));
            for tensor in header.tensors() {
                let letters: Vec<_> =
                    tensor.name().iter().filter(|c| !c.is_ascii_digit()).collect();
                let role =
                    TensorRole { name_hash: hash_of(letters), is_matrix: tensor.dims().len() > 1 };
                let shape: Vec<_> = if role.is_matrix { tensor.dims().collect() } else { vec![] };
                traits.forms.insert((role, hash_of((tensor.tensor_type(), shape))));
                traits.roles.insert(role);
            }
        }
        traits
    }

    pub fn add(&mut self, other: &Self) {
        self.encoding = self.encoding.or(other.encoding);
        self.shard_count = self.shard_count.or(other.shard_count);
        self.tensor_count = self.tensor_count.or(other.tensor_count);
        self.forms.extend(&other.forms);
        self.roles.extend(&other.roles);
    }

    /// Whether a shard with the traits `shard` could belong to this set.
    pub fn admit(&self, shard: &Self) -> bool {
        agree(self.encoding, shard.encoding)
            && agree(self.shard_count, shard.shard_count)
            && agree(self.tensor_count, shard.tensor_count)
            && self.has_quantization_of(shard)
    }

    /// Quantizations mix types, and change them from block to block. So it is enough if half of the
    /// shard's roles come in a form that the set has too.
    fn has_quantization_of(&self, shard: &Self) -> bool {
        let mut shared: HashSet<_> = shard.roles.intersection(&self.roles).collect();
        // Norms and biases are floats in every quantization, so matrices say more.
        if shared.iter().any(|role| role.is_matrix) {
            shared.retain(|role| role.is_matrix);
        }
        let common_forms = shard.forms.intersection(&self.forms);
        let alike: HashSet<_> =
            common_forms.map(|(role, _)| role).filter(|role| shared.contains(role)).collect();
        2 * alike.len() >= shared.len()
    }
}

fn agree<T: PartialEq>(ours: Option<T>, theirs: Option<T>) -> bool {
    ours.is_none() || theirs.is_none() || ours == theirs
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
