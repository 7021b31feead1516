//! What a repair or an update has kept of the bytes that it replaced, as bytes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::codec::{Decoder, Encoder};
use super::log::{Frame, LogReader, SIGNATURE_LEN, START_LEN, start_of_log};
use super::names::{OwnFile, is_remnant_of};
use super::signature;
use crate::error::{IoContext, Result};
use crate::storage::{FileKind, FileSystem, IoMode, Source};
use crate::{Code, Finding};

/// A signature, and then the version of the format.
pub(crate) const START: &[u8; 16] = &start_of_log(signature::KEPT, 1);

/// Each name is that of a file of the model, without its folder.
pub(crate) enum KeptRecord<'a> {
    /// The file had these bytes from this offset on.
    Bytes(OsString, u64, &'a [u8]),
    Zeros(OsString, Range<u64>),
    /// The file had this length, and was cut short.
    Length(OsString, u64),
    /// The file of the old version has the second name now.
    Renamed(OsString, OsString),
    /// No file of the old version had this name.
    Added(OsString),
    /// The first file had this prefix, without the user's edits.
    Prefix(&'a [u8]),
    /// A list had this checksum for the file of the old version.
    Listed(OsString, [u8; 32]),
    /// `hf download` had this record of it.
    Download(OsString, &'a [u8]),
    /// This many records of the kinds above are on the disk, so what they hold may be replaced.
    Seal(u64),
    /// The job has finished with that many records, and has left the files like this.
    End(u64, Vec<Fingerprint>),
}

/// Enough of a file to know it again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub name: OsString,
    /// The digest is of samples from this many bytes at the end of the file, and of the ranges whose
    /// old bytes are kept.
    pub len: u64,
    pub digest: u128,
}

impl<'a> KeptRecord<'a> {
    /// Returns the kind and the content.
    pub fn encode(&self) -> (u8, Vec<u8>) {
        let mut out = Encoder::default();
        let kind = match self {
            Self::Bytes(name, offset, bytes) => {
                out.name(name);
                out.number(*offset);
                out.bytes(bytes);
                b'B'
            }
            Self::Zeros(name, range) => {
                out.name(name);
                out.range(range);
                b'Z'
            }
            Self::Length(name, len) => {
                out.name(name);
                out.number(*len);
                b'L'
            }
            Self::Renamed(name, kept_name) => {
                out.name(name);
                out.name(kept_name);
                b'R'
            }
            Self::Added(name) => {
                out.name(name);
                b'A'
            }
            Self::Prefix(bytes) => {
                out.bytes(bytes);
                b'P'
            }
            Self::Listed(name, sha256) => {
                out.name(name);
                out.bytes(sha256);
                b'C'
            }
            Self::Download(name, text) => {
                out.name(name);
                out.bytes(text);
                b'D'
            }
            Self::Seal(count) => {
                out.number(*count);
                b'S'
            }
            Self::End(count, files) => {
                out.number(*count);
                out.list(files, |out, file| {
                    out.name(&file.name);
                    out.number(file.len);
                    out.bytes(&file.digest.to_le_bytes());
                });
                b'E'
            }
        };
        (kind, out.0)
    }

    pub fn decode(kind: u8, content: &'a [u8]) -> Option<Self> {
        let from = &mut Decoder(content);
        Some(match kind {
            b'B' => Self::Bytes(from.plain_name()?, from.number()?, from.bytes()?),
            b'Z' => Self::Zeros(from.plain_name()?, from.range()?),
            b'L' => Self::Length(from.plain_name()?, from.number()?),
            b'R' => {
                // The user is told to delete the kept file, so it must have one of our names.
                let is_ours =
                    |name: &OsString| OwnFile::named(name.as_ref()) == Some(OwnFile::BeforeUpdate);
                Self::Renamed(from.plain_name()?, from.plain_name().filter(is_ours)?)
            }
            b'A' => Self::Added(from.plain_name()?),
            b'P' => Self::Prefix(from.bytes()?),
            b'C' => Self::Listed(from.plain_name()?, from.array()?),
            b'D' => Self::Download(from.plain_name()?, from.bytes()?),
            b'S' => Self::Seal(from.number()?),
            b'E' => Self::End(
                from.number()?,
                from.list(|from| {
                    let (name, len) = (from.plain_name()?, from.number()?);
                    Some(Fingerprint { name, len, digest: u128::from_le_bytes(from.array()?) })
                })?,
            ),
            _ => return None,
        })
    }
}

/// A range of a file that was overwritten.
pub(crate) struct OldRange {
    pub range: Range<u64>,
    /// Where its bytes are in the log. It is `None` if they were zeros.
    pub stored_at: Option<u64>,
}

/// What the records of one log add up to.
#[derive(Default)]
pub(crate) struct KeptContents {
    /// No two ranges of one file overlap.
    pub ranges: BTreeMap<OsString, Vec<OldRange>>,
    pub lengths: BTreeMap<OsString, u64>,
    pub renamed: BTreeMap<OsString, OsString>,
    pub added: Vec<OsString>,
    pub prefix: Option<Arc<Vec<u8>>>,
    pub listed: BTreeMap<OsString, [u8; 32]>,
    pub download_records: BTreeMap<OsString, Vec<u8>>,
    /// How many records there are, other than seals and ends.
    pub count: u64,
    /// This is `None` until the job has finished.
    pub fingerprints: Option<Vec<Fingerprint>>,
    /// Where the last seal ends. What follows it was never relied on.
    pub len: u64,
    /// Whether a record that a seal counts is damaged.
    pub is_damaged: bool,
}

impl KeptContents {
    /// `None` if there is no such file, or if it is some other program's.
    pub fn read(fs: &dyn FileSystem, path: &Path) -> Result<Option<Self>> {
        let stat = fs.entry(path)?;
        if stat.is_none_or(|stat| stat.kind != FileKind::File) {
            return Ok(None);
        }
        let start = fs.start_of(path, START_LEN + 1)?;
        if is_remnant_of(&start, START) {
            return Ok(Some(Self::default()));
        }
        if !start.starts_with(&START[..SIGNATURE_LEN]) {
            return Ok(None);
        }
        if !start.starts_with(START) {
            let predicate = "was written by a later version of gguf, or is damaged";
            let problem = Finding::about(path, Code::BadJournal, predicate);
            return Err(problem.hint("update gguf, and run the command again").into());
        }
        Self::replay(&*fs.open(path, IoMode::Buffered).or_cannot("read", path)?, path).map(Some)
    }

    /// `source` has the bytes of the undo file at `path`.
    pub fn replay(source: &dyn Source, path: &Path) -> Result<Self> {
        let mut log = LogReader::new(source);
        let (mut kept, mut unsealed) = (Self::default(), Vec::new());
        while let Some(frame) = log.next_frame().or_cannot("read", path)? {
            let is_seal = matches!(frame.kind, b'S' | b'E');
            unsealed.push(frame);
            if !is_seal {
                continue;
            }
            for frame in unsealed.drain(..) {
                let content = log.content_of(&frame).or_cannot("read", path)?;
                if let Some(record) = KeptRecord::decode(frame.kind, &content) {
                    kept.add(&frame, &record);
                }
            }
        }
        Ok(kept)
    }

    pub fn add(&mut self, frame: &Frame, record: &KeptRecord<'_>) {
        let mut add_range = |name: &OsString, range, stored_at| {
            self.ranges.entry(name.clone()).or_default().push(OldRange { range, stored_at });
        };
        match record {
            KeptRecord::Bytes(name, offset, bytes) => {
                let len = bytes.len() as u64;
                add_range(name, *offset..offset + len, Some(frame.content.end - len));
            }
            KeptRecord::Zeros(name, range) => add_range(name, range.clone(), None),
            KeptRecord::Length(name, len) => drop(self.lengths.entry(name.clone()).or_insert(*len)),
            KeptRecord::Renamed(name, kept) => {
                drop(self.renamed.insert(name.clone(), kept.clone()))
            }
            KeptRecord::Added(name) => self.added.push(name.clone()),
            KeptRecord::Prefix(bytes) => {
                self.prefix.get_or_insert_with(|| bytes.to_vec().into());
            }
            KeptRecord::Listed(name, sha256) => drop(self.listed.insert(name.clone(), *sha256)),
            KeptRecord::Download(name, text) => {
                drop(self.download_records.insert(name.clone(), text.to_vec()))
            }
            KeptRecord::Seal(count) => self.is_damaged |= *count != self.count,
            KeptRecord::End(count, files) => {
                self.is_damaged |= *count != self.count;
                self.fingerprints = Some(files.clone());
            }
        }
        self.count += u64::from(!matches!(record, KeptRecord::Seal(_) | KeptRecord::End(..)));
        self.len = frame.end();
    }

    /// Only an update renames files or keeps a prefix.
    pub fn verb(&self) -> &'static str {
        if self.ranges.is_empty() { "update" } else { "repair" }
    }
}
