//! The origin record: where a model came from, and how to hold it against the published checksums.
//! docs/contributing/formats.md gives the layout.

use std::ops::Range;
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_128;

use super::changed_tensors::{ChangedTensors, Mark};
use super::codec::{Decoder, Encoder};
use super::log::{START_LEN, start_of_log};
use super::names::signature;
use crate::format::MAX_SHARDS;
use crate::storage::name_from_bytes;

const START: [u8; START_LEN as usize] = start_of_log(signature::ORIGIN, 1);
/// A release that knows only version 1 must not use the record of a model with changed tensors.
const START_IF_CHANGED: [u8; START_LEN as usize] = start_of_log(signature::ORIGIN, 2);

/// The tables of a million tensors fit into this.
pub(crate) const LONGEST_ORIGIN: u64 = 256 << 20;
pub(crate) const MOST_SAMPLES: usize = 32;
pub(crate) const LONGEST_SAMPLE: u64 = 64;
/// Published files have more data than the local ones only by their padding.
const MOST_EXTRA_DATA: u64 = 64 << 20;
/// A set has at most 1 GiB of headers, and the first may be here twice.
const MOST_PREFIX_BYTES: u64 = 2 << 30;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct OriginRecord {
    /// This is `None` if the model came from files on this machine.
    pub address: Option<PathBuf>,
    pub commit: Option<String>,
    pub files: Vec<OriginFile>,
    /// One for each of `files`, or none if the local files are the published files themselves.
    pub recipes: Vec<Recipe>,
    pub shards: Vec<RecordedShard>,
    /// The digests of first headers that have keys of the user's.
    pub edited_headers: Vec<u128>,
    pub samples: Vec<TensorSample>,
    /// After an update, this is the stored record of the old version.
    pub before_update: Option<Vec<u8>>,
    pub changed_tensors: Option<ChangedTensors>,
}

/// A published file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OriginFile {
    /// Its address, or else only its name.
    pub path: PathBuf,
    pub len: u64,
    pub checksum: Option<RecordedChecksum>,
}

/// A SHA-256 that one of our files has stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordedChecksum {
    pub sha256: [u8; 32],
    pub may_be_git_id: bool,
    pub is_from_publisher: bool,
}

/// How to put a published file together again: its prefix, and then runs with zeros between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Recipe<P = Vec<PrefixPart>> {
    /// There are two if a listed checksum may be from before an edit or from after it.
    pub prefixes: Vec<P>,
    /// The length of all that follows the prefix.
    pub data_len: u64,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PrefixPart {
    Bytes(Vec<u8>),
    /// A long key that the local model has too. A digest finds it wherever an edit has moved it.
    Key {
        len: u64,
        digest: u128,
    },
}

/// Bytes of a published file that a local shard has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    /// This counts from the end of the published prefix.
    pub start: u64,
    pub shard: usize,
    /// Where the bytes are in that shard.
    pub offset: u64,
    pub len: u64,
}

impl Run {
    pub fn local_range(&self) -> Range<u64> {
        self.offset..self.offset + self.len
    }
}

/// A local shard as it was when the record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordedShard {
    pub len: u64,
    /// An edit moves the data, and with it every offset that the record has for this shard.
    pub data_start: u64,
    /// The digest of its header without the user's edits, or 0 if that header is not known.
    pub header: u128,
}

/// Two short ranges of one tensor. One flipped bit cannot change both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TensorSample {
    pub shard: usize,
    pub len: u64,
    /// The offset in the shard, and the digest.
    pub places: [(u64, u128); 2],
}

/// Why a file with the name of an origin record cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OriginFault {
    Foreign,
    Damaged,
    TooLong,
    FromLaterVersion,
}

impl OriginRecord {
    pub fn has_checksums(&self) -> bool {
        self.files.iter().any(|file| file.checksum.is_some())
    }

    /// Whether both have the same SHA-256 for each file, or none.
    pub fn has_checksums_of(&self, other: &Self) -> bool {
        let sha256 = |file: &OriginFile| file.checksum.map(|checksum| checksum.sha256);
        self.files.iter().map(sha256).eq(other.files.iter().map(sha256))
    }

    /// Whether it has nothing that is worth a file.
    pub fn is_blank(&self) -> bool {
        let has_history = self.before_update.is_some() || self.changed_tensors.is_some();
        self.address.is_none() && !self.has_checksums() && !has_history
    }

    /// Whether tensors were dropped or taken, so that the published files cannot be put together again.
    pub fn is_after_surgery(&self) -> bool {
        self.changed_tensors.is_some()
    }

    pub fn marks(&self) -> &[Mark] {
        self.changed_tensors.as_ref().map_or(&[], |changed| &changed.marks)
    }

    pub fn encode(&self) -> Vec<u8> {
        let start = if self.changed_tensors.is_some() { START_IF_CHANGED } else { START };
        let mut out = Encoder(start.to_vec());
        out.name(self.address.as_deref().unwrap_or(Path::new("")).as_os_str());
        out.bytes(self.commit.as_deref().unwrap_or_default().as_bytes());
        out.list(&self.files, |out, file| {
            out.name(file.path.as_os_str());
            out.number(file.len);
            out.list(file.checksum.as_slice(), |out, checksum| {
                out.raw(&checksum.sha256);
                out.number(checksum.may_be_git_id.into());
                out.number(checksum.is_from_publisher.into());
            });
        });
        out.list(&self.recipes, put_recipe);
        out.list(&self.shards, |out, shard| {
            out.number(shard.len);
            out.number(shard.data_start);
            out.digest(shard.header);
        });
        out.list(&self.edited_headers, |out, digest| out.digest(*digest));
        out.list(&self.samples, |out, sample| {
            out.number(sample.shard as u64);
            out.number(sample.len);
            for (offset, digest) in sample.places {
                out.number(offset);
                out.digest(digest);
            }
        });
        out.list(self.before_update.as_slice(), |out, stored| out.bytes(stored));
        self.changed_tensors.iter().for_each(|changed| changed.encode(&mut out));
        out.digest(XxHash3_128::oneshot(&out.0));
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, OriginFault> {
        if !bytes.starts_with(signature::ORIGIN) {
            return Err(OriginFault::Foreign);
        }
        // Every version ends in this digest, so damage to the version's number is seen as damage.
        let (content, digest) = bytes.split_last_chunk().ok_or(OriginFault::Damaged)?;
        if XxHash3_128::oneshot(content).to_le_bytes() != *digest {
            return Err(OriginFault::Damaged);
        }
        let fields = content.strip_prefix(&START).or(content.strip_prefix(&START_IF_CHANGED));
        let from = &mut Decoder(fields.ok_or(OriginFault::FromLaterVersion)?);
        let record = take_record(from, content.starts_with(&START_IF_CHANGED));
        record.filter(Self::is_consistent).ok_or(OriginFault::Damaged)
    }

    /// A record may have come with someone's folder, so it must cause no panic and no endless work.
    pub fn is_consistent(&self) -> bool {
        let is_in_shard = |shard: usize, offset: u64, len: u64| {
            self.shards.get(shard).is_some_and(|shard| len > 0 && offset + len <= shard.len)
        };
        let is_sound_sample = |sample: &TensorSample| {
            sample.places.iter().all(|&(offset, _)| is_in_shard(sample.shard, offset, sample.len))
        };
        let is_sound_recipe = |recipe: &Recipe| {
            let mut reached = 0;
            for run in &recipe.runs {
                if run.start < reached || !is_in_shard(run.shard, run.offset, run.len) {
                    return false;
                }
                reached = run.start + run.len;
            }
            !recipe.prefixes.is_empty() && reached <= recipe.data_len
        };
        let local_len = self.shards.iter().map(|shard| shard.len).fold(0, u64::saturating_add);
        let data_len =
            self.recipes.iter().map(|recipe| recipe.data_len).fold(0, u64::saturating_add);
        let parts = self.recipes.iter().flat_map(|recipe| recipe.prefixes.iter().flatten());
        !self.files.is_empty()
            && !self.shards.is_empty()
            && (self.recipes.is_empty() || self.recipes.len() == self.files.len())
            && self.samples.iter().all(is_sound_sample)
            && self.marks().iter().all(|mark| is_in_shard(mark.shard, mark.offset, mark.len))
            && self.marks().is_sorted_by_key(|mark| mark.tensor)
            && self.recipes.iter().all(is_sound_recipe)
            && data_len <= local_len.saturating_mul(2).saturating_add(MOST_EXTRA_DATA)
            && parts.map(PrefixPart::len).fold(0, u64::saturating_add) <= MOST_PREFIX_BYTES
    }
}

impl PrefixPart {
    fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Key { len, .. } => *len,
        }
    }
}

fn put_recipe(out: &mut Encoder, recipe: &Recipe) {
    out.list(&recipe.prefixes, |out, prefix| {
        out.list(prefix, |out, part| match part {
            PrefixPart::Key { len, digest } => {
                out.number(0);
                out.number(*len);
                out.digest(*digest);
            }
            PrefixPart::Bytes(bytes) => {
                out.number(1);
                out.bytes(bytes);
            }
        });
    });
    out.number(recipe.data_len);
    out.list(&recipe.runs, |out, run| {
        [run.start, run.shard as u64, run.offset, run.len].into_iter().for_each(|n| out.number(n));
    });
}

fn take_record(from: &mut Decoder<'_>, has_changed_tensors: bool) -> Option<OriginRecord> {
    let (address, commit) = (from.text()?, from.text()?);
    let record = OriginRecord {
        address: (!address.is_empty()).then(|| address.into()),
        commit: (!commit.is_empty()).then_some(commit),
        files: from.list_of_at_most(MAX_SHARDS, take_file)?,
        recipes: from.list_of_at_most(MAX_SHARDS, take_recipe)?,
        shards: from.list_of_at_most(MAX_SHARDS, |from| {
            let (len, data_start) = (from.number()?, from.number()?);
            Some(RecordedShard { len, data_start, header: from.digest()? })
        })?,
        edited_headers: from.list_of_at_most(2, Decoder::digest)?,
        samples: from.list_of_at_most(MOST_SAMPLES as u64, |from| {
            let (shard, len) = (from.up_to(MAX_SHARDS)? as usize, from.up_to(LONGEST_SAMPLE)?);
            let mut place = || Some((from.number()?, from.digest()?));
            Some(TensorSample { shard, len, places: [place()?, place()?] })
        })?,
        before_update: from.list_of_at_most(1, |from| Some(from.bytes()?.to_vec()))?.pop(),
        changed_tensors: if has_changed_tensors {
            Some(ChangedTensors::decode(from)?)
        } else {
            None
        },
    };
    from.0.is_empty().then_some(record)
}

fn take_file(from: &mut Decoder<'_>) -> Option<OriginFile> {
    let (path, len) = (name_from_bytes(from.bytes()?).into(), from.number()?);
    let mut checksums = from.list_of_at_most(1, |from| {
        Some(RecordedChecksum {
            sha256: from.raw()?,
            may_be_git_id: from.up_to(1)? == 1,
            is_from_publisher: from.up_to(1)? == 1,
        })
    })?;
    Some(OriginFile { path, len, checksum: checksums.pop() })
}

fn take_recipe(from: &mut Decoder<'_>) -> Option<Recipe> {
    let take_part = |from: &mut Decoder<'_>| match from.up_to(1)? {
        0 => Some(PrefixPart::Key { len: from.number()?, digest: from.digest()? }),
        _ => Some(PrefixPart::Bytes(from.bytes()?.to_vec())),
    };
    Some(Recipe {
        prefixes: from.list_of_at_most(2, |from| from.list(take_part))?,
        data_len: from.number()?,
        runs: from.list(|from| {
            let (start, shard) = (from.number()?, from.up_to(MAX_SHARDS)? as usize);
            Some(Run { start, shard, offset: from.number()?, len: from.number()? })
        })?,
    })
}
