//! The record of an edit as a file.
//! docs/contributing/formats.md gives the layout.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::path::Path;

use twox_hash::XxHash3_128;

use super::key_change::changes_between;
use super::prefix::Prefix;
use super::record::{ChangeFlags, EditMethod, EditPaths, EditRecord, Sample};
use super::set_record::{Edits, LaterShard, SetRecord};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::format::{Header, MAGIC, MAX_SHARDS};
use crate::record::log::{SIGNATURE_LEN, start_of_log};
use crate::record::{Decoder, Encoder, is_remnant_of, signature};
use crate::remedy::{phrase, verb};
use crate::storage::{Capabilities, FileKind, FileSystem, if_exists};
use crate::{Code, Finding};

/// A signature, and then the version of the format. This is for the record of one file.
const RECORD_START: &[u8; 16] = &start_of_log(signature::EDIT, 1);
/// This is for the records of several shards.
const SET_START: &[u8; 16] = &start_of_log(signature::EDIT, 2);
/// A journal starts like this until all of it is on the disk. So a record with the real start that
/// cannot be read has been damaged, and was not merely cut off by a crash.
pub(crate) const DRAFT_START: &[u8; 16] = &start_of_log(signature::EDIT, 0);

const LONGEST_RECORD: u64 = 4 << 30;
const LARGEST_BLOCK: u64 = 64 << 20;

const METHODS: [EditMethod; 5] = [
    EditMethod::Overwrite,
    EditMethod::Shift,
    EditMethod::Clone,
    EditMethod::Copy,
    EditMethod::Move,
];

/// What a file with the name of a record holds.
pub(crate) enum StoredRecord {
    Whole(Box<SetRecord>),
    /// It was not written to its end, so its edit has not touched the model.
    Draft,
    Broken,
    FromLaterVersion,
    Foreign,
}

impl StoredRecord {
    /// `None` if there is no such file.
    pub fn read(fs: &dyn FileSystem, path: &Path) -> io::Result<Option<Self>> {
        let stat = match if_exists(fs.stat_link(path)) {
            // The model's own name may leave no room for a suffix.
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => None,
            other => other?,
        };
        let Some(stat) = stat else { return Ok(None) };
        if stat.kind != FileKind::File {
            return Ok(Some(Self::Foreign));
        }
        let start = fs.read_start(path, RECORD_START.len() as u64 + 1)?;
        if !start.starts_with(&RECORD_START[..SIGNATURE_LEN]) {
            return Ok(Some(Self::from_bytes(start)));
        }
        Ok(Some(Self::from_bytes(fs.read_start(path, LONGEST_RECORD)?)))
    }

    pub fn from_bytes<'b>(bytes: impl Into<Cow<'b, [u8]>>) -> Self {
        let bytes = bytes.into();
        if is_remnant_of(&bytes, DRAFT_START) || *bytes == *RECORD_START || *bytes == *SET_START {
            Self::Draft
        } else if !bytes.starts_with(&RECORD_START[..SIGNATURE_LEN]) {
            Self::Foreign
        } else if let Some((record, place)) = decode(&bytes) {
            // Nearly all of the file is the original, so it is cut down to that and not copied.
            let mut original = bytes.into_owned();
            original.truncate(place.end);
            original.drain(..place.start);
            Self::Whole(Box::new(EditRecord { original: original.into(), ..record }.into()))
        } else if let Some(set) = decode_set(&bytes) {
            Self::Whole(Box::new(set))
        } else if bytes.starts_with(DRAFT_START) {
            Self::Draft
        } else if bytes.starts_with(RECORD_START) || bytes.starts_with(SET_START) {
            Self::Broken
        } else {
            Self::FromLaterVersion
        }
    }

    /// The error for a journal that cannot be used, although its edit may have begun.
    pub fn fault_of_journal(&self, EditPaths { file, journal, .. }: &EditPaths) -> Option<Finding> {
        let (predicate, hint) = match self {
            Self::Broken => (
                format!(
                    "is damaged, so the edit of {} cannot be finished or undone",
                    Escaped::path(file)
                ),
                phrase![
                    "restore the journal from a backup; or move it away, and check the model with ",
                    verb("verify")
                ],
            ),
            Self::FromLaterVersion => (
                "was written by a later version of gguf".into(),
                "update gguf, and run the command again".into(),
            ),
            Self::Whole(_) | Self::Draft | Self::Foreign => return None,
        };
        Some(Finding::about(journal, Code::BadJournal, predicate).hint(hint))
    }

    fn why_unusable(&self, undo: &Path) -> Option<Finding> {
        let (predicate, hint) = match self {
            Self::Draft | Self::Broken => {
                ("is damaged", "if you have another copy of this file, put it here")
            }
            Self::FromLaterVersion => ("was written by a later version of gguf", "update gguf"),
            Self::Whole(_) | Self::Foreign => return None,
        };
        let finding = Finding::about(undo, Code::BadJournal, predicate)
            .detail("without it, the edited model does not match its publisher's checksum");
        Some(finding.hint(hint).into_warning())
    }
}

/// The records beside a model's `first` file that `is_current` accepts, given the place of their file.
/// An unfinished edit may have changed a file already, so its journal counts too.
///
/// An undo file that cannot be used is a warning in `findings`. Without that, the user would not
/// know why the model no longer matches its checksums.
pub(crate) fn current_edits(
    fs: &dyn FileSystem,
    first: &Path,
    mut is_current: impl FnMut(usize, &EditRecord) -> io::Result<bool>,
    findings: &mut Vec<Finding>,
) -> Result<Edits> {
    let mut edits = Edits::new();
    if !Capabilities::of(first).has_neighbours {
        return Ok(edits);
    }
    let EditPaths { journal, undo, .. } = EditPaths::of(first);
    // Where both describe a file, the undo file has the last word.
    for path in [&journal, &undo] {
        match StoredRecord::read(fs, path).or_cannot("read", path)? {
            Some(StoredRecord::Whole(set)) => {
                edits.extend(set.into_edits(&mut is_current).or_cannot("read", first)?);
            }
            Some(stored) if *path == undo => findings.extend(stored.why_unusable(path)),
            _ => {}
        }
    }
    Ok(edits)
}

impl SetRecord {
    /// `None` unless the file at `path` is a whole record.
    pub fn read(fs: &dyn FileSystem, path: &Path) -> Result<Option<Self>> {
        match StoredRecord::read(fs, path).or_cannot("read", path)? {
            Some(StoredRecord::Whole(set)) => Ok(Some(*set)),
            _ => Ok(None),
        }
    }

    /// The signature and the version. Earlier releases can read the record of one file.
    pub fn start(&self) -> &'static [u8; 16] {
        if self.later.is_empty() { RECORD_START } else { SET_START }
    }

    pub fn encode(&self) -> Vec<u8> {
        if self.later.is_empty() {
            return self.first.encode();
        }
        let mut out = Encoder(SET_START.to_vec());
        out.bytes(&self.first.encode());
        out.list(&self.later, |out, LaterShard { index, name, record }| {
            out.number(*index as u64);
            out.name(name);
            out.bytes(&record.encode());
        });
        sealed(out)
    }
}

impl EditRecord {
    /// The record of the first file. It is `None` unless the file at `path` is a whole record.
    pub fn read(fs: &dyn FileSystem, path: &Path) -> Result<Option<Self>> {
        Ok(SetRecord::read(fs, path)?.map(|set| set.first))
    }

    /// The undo file beside a file that has the keys and the data of its last edit, but other padding.
    /// A split and a merge back to the same name give such a file. `header` is the file's.
    pub fn beside_rewritten(
        fs: &dyn FileSystem,
        file: &Path,
        header: &Header,
    ) -> Result<Option<Self>> {
        let Some(record) = Self::read(fs, &EditPaths::of(file).undo)? else { return Ok(None) };
        let is_alike = record.header_of(&record.after).is_some_and(|edited| {
            changes_between(&edited, header).is_empty() && edited.has_table_of(header)
        });
        if !is_alike || !record.has_data_of(fs, file, header.data_start())? {
            return Ok(None);
        }
        let prefix = fs.start_of(file, header.data_start())?.into();
        Ok(Some(Self { after: Prefix::of(&prefix, &record.original), ..record }))
    }

    /// Whether the file is now the version with this prefix.
    pub fn is_on_disk(
        &self,
        fs: &dyn FileSystem,
        file: &Path,
        prefix: &Prefix,
    ) -> io::Result<bool> {
        let Some(stat) = if_exists(fs.stat(file))? else { return Ok(false) };
        let start = fs.read_start(file, prefix.len())?;
        Ok(stat.len == self.file_len(prefix) && prefix.is_start_of(&start, &self.original))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Encoder(RECORD_START.to_vec());
        out.0.reserve(self.original.len() + (64 << 10));
        let method = METHODS.iter().position(|&method| method == self.method);
        out.number(method.expect("every method is listed") as u64);
        out.number(self.data_len);
        out.number(self.block);
        out.bytes(self.flags.for_a_shell.as_bytes());
        out.bytes(self.flags.identity.as_bytes());
        out.bytes(&self.original);
        self.before.encode(&mut out);
        self.after.encode(&mut out);
        out.list(&self.samples, |out, Sample { range, digest }| {
            out.range(range);
            out.bytes(&digest.to_le_bytes());
        });
        out.list(&self.stored_ranges, Encoder::range);
        out.list(&self.checksums, |out, (sha256, prefix)| {
            out.bytes(sha256);
            prefix.encode(out);
        });
        sealed(out)
    }

    /// `None` unless the bytes are what [`encode`](Self::encode) gives.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (record, place) = decode(bytes).filter(|_| bytes.starts_with(RECORD_START))?;
        Some(Self { original: bytes[place].to_vec().into(), ..record })
    }
}

fn sealed(Encoder(mut bytes): Encoder) -> Vec<u8> {
    let digest = XxHash3_128::oneshot(&bytes);
    bytes.extend(digest.to_le_bytes());
    bytes
}

/// The fields of a file that was sealed with this start. The digest covers the version, so it also
/// vouches for a record whose version was being written.
fn unsealed<'b>(bytes: &'b [u8], start: &[u8]) -> Option<&'b [u8]> {
    let (content, digest) = bytes.split_last_chunk()?;
    let (mut hasher, fields) = (XxHash3_128::new(), content.get(start.len()..)?);
    hasher.write(start);
    hasher.write(fields);
    (hasher.finish_128().to_le_bytes() == *digest).then_some(fields)
}

fn decode_set(bytes: &[u8]) -> Option<SetRecord> {
    let from = &mut Decoder(unsealed(bytes, SET_START)?);
    let first = EditRecord::decode(from.bytes()?)?;
    let later = from.list(|from| {
        let (index, name) = (from.up_to(MAX_SHARDS)? as usize, from.plain_name()?);
        Some(LaterShard { index, name, record: EditRecord::decode(from.bytes()?)? })
    })?;
    let set = SetRecord { first, later };
    let is_in_order = set.records().is_sorted_by(|(one, _), (next, _)| one < next);
    (from.0.is_empty() && !set.later.is_empty() && is_in_order).then_some(set)
}

/// Returns the record without its original, and where that lies in `bytes`.
fn decode(bytes: &[u8]) -> Option<(EditRecord, Range<usize>)> {
    let fields = unsealed(bytes, RECORD_START)?;
    let from = &mut Decoder(fields);
    let method = *METHODS.get(from.number()? as usize)?;
    let (data_len, block) = (from.number()?, from.number()?);
    let flags = ChangeFlags { for_a_shell: from.text()?, identity: from.text()? };
    let original = from.bytes()?;
    let end = RECORD_START.len() + fields.len() - from.0.len();
    let (before, after) = (Prefix::decode(from, original)?, Prefix::decode(from, original)?);
    let samples = from.list(|from| {
        let range = from.range()?;
        Some(Sample { range, digest: u128::from_le_bytes(from.array()?) })
    })?;
    let stored_ranges = from.list(Decoder::range)?;
    let checksums = from.list(|from| Some((from.array()?, Prefix::decode(from, original)?)))?;
    let record = EditRecord {
        original: Default::default(),
        data_len,
        before,
        after,
        method,
        flags,
        block,
        samples,
        stored_ranges,
        checksums,
    };
    (from.0.is_empty() && is_consistent(&record)).then_some((record, end - original.len()..end))
}

/// A record may have come with a download, so nothing is taken on trust that could cause a panic.
fn is_consistent(record: &EditRecord) -> bool {
    let EditRecord { before, after, data_len, block, .. } = record;
    let distance = before.len().abs_diff(after.len());
    let suits_method = match record.method {
        EditMethod::Overwrite => distance == 0 || *data_len == 0,
        EditMethod::Shift => distance > 0 && distance.is_multiple_of(*block),
        _ => true,
    };
    let is_in_data =
        |Sample { range, .. }: &Sample| range.end <= *data_len && range.end - range.start <= *block;
    suits_method
        && (1..=LARGEST_BLOCK).contains(block)
        && before.len().min(after.len()) >= MAGIC.len() as u64
        && record.samples.is_empty() == (*data_len == 0)
        && record.samples.iter().all(is_in_data)
}
