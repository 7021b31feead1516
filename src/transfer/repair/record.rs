//! The journal of a repair or an update as bytes.
//! docs/contributing/formats.md gives the layout.

use std::ffi::OsString;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::model::edits::{Decoder, Encoder};
use crate::plan::{Digest, digest};
use crate::storage::{Stat, name_from_bytes};

/// A signature, and then the version of the format.
pub(super) const JOURNAL_START: &[u8; 16] = b"gguf-repair\0\x01\0\0\0";
pub(super) const SIGNATURE_LEN: usize = 12;

/// Each record starts with its length, and ends with its digest.
const LENGTH_LEN: usize = 8;
const DIGEST_LEN: usize = 16;
/// The bytes of a piece come after the record's length, its kind, its offset and their own length.
pub(super) const BEFORE_PIECE: u64 = 32;

/// What the journal is for. It is the first record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RepairRequest {
    /// The source as the user gave it, without any login or query.
    pub source: PathBuf,
    /// The first file of the source.
    pub first_file: PathBuf,
    /// The commit of a source on the Hub, and otherwise empty.
    pub commit: String,
    /// This is equal in two runs only if the source has the same content.
    pub identity: Digest,
    /// Only an update has this.
    pub replacement: Option<Replacement>,
}

/// The files that an update makes. This is stored because it cannot be worked out again once the
/// first of the old files is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Replacement {
    pub old_files: Vec<OldFile>,
    pub new_names: Vec<OsString>,
    /// Whether a merged file keeps the split keys, as llama-gguf-split leaves them.
    pub keeps_split_keys: bool,
    /// The prefix of the first new file with the user's edits, or empty if there are none.
    pub edited_prefix: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OldFile {
    pub name: OsString,
    len: u64,
    modified_nanos: u128,
}

impl OldFile {
    pub fn new(path: &Path, stat: &Stat) -> Self {
        let since_epoch = stat.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let name = path.file_name().unwrap_or_default().to_owned();
        Self { name, len: stat.len, modified_nanos: since_epoch.as_nanos() }
    }
}

pub(crate) enum Record<'a> {
    Request(RepairRequest),
    /// These are the source's bytes from this offset on.
    Piece(u64, &'a [u8]),
    /// The source's bytes in this range have this digest.
    Seen(Range<u64>, Digest),
    /// The earlier records about this range are wrong, because they did not match the checksum.
    Forget(Range<u64>),
    /// The user's files may be changed from now on.
    Commit,
}

impl Record<'_> {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Encoder(vec![0; LENGTH_LEN]);
        match self {
            Self::Request(request) => {
                out.number(0);
                encode_request(request, &mut out);
            }
            Self::Piece(offset, bytes) => {
                [1, *offset].into_iter().for_each(|number| out.number(number));
                out.bytes(bytes);
            }
            Self::Seen(range, digest) => {
                [2, range.start, range.end].into_iter().for_each(|number| out.number(number));
                out.bytes(&digest.to_le_bytes());
            }
            Self::Forget(range) => {
                [3, range.start, range.end].into_iter().for_each(|number| out.number(number));
            }
            Self::Commit => out.number(4),
        }
        let len = (out.0.len() - LENGTH_LEN) as u64;
        out.0[..LENGTH_LEN].copy_from_slice(&len.to_le_bytes());
        let digest = digest(&out.0[LENGTH_LEN..]);
        out.0.extend(digest.to_le_bytes());
        out.0
    }
}

/// Shows `visit` each record with its offset, up to the first one that is torn. `source` must stand
/// after the start of the journal. Returns the offset at which the whole records end.
pub(crate) fn read_records(
    mut source: impl Read,
    len: u64,
    mut visit: impl FnMut(u64, Record<'_>),
) -> io::Result<u64> {
    /// The longest record has a whole header in it.
    const LONGEST: u64 = 2 << 30;
    let (mut at, mut bytes) = (JOURNAL_START.len() as u64, Vec::new());
    while let Some(room) = len.checked_sub(at + (LENGTH_LEN + DIGEST_LEN) as u64) {
        let mut length = [0; LENGTH_LEN];
        source.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        if length > room.min(LONGEST) {
            break;
        }
        bytes.resize(length as usize + DIGEST_LEN, 0);
        source.read_exact(&mut bytes)?;
        let (content, stored) = bytes.split_at(length as usize);
        if digest(content).to_le_bytes() != stored {
            break;
        }
        let Some(record) = decode(&mut Decoder(content)) else { break };
        visit(at, record);
        at += (LENGTH_LEN + bytes.len()) as u64;
    }
    Ok(at)
}

fn decode<'a>(from: &mut Decoder<'a>) -> Option<Record<'a>> {
    let range =
        |from: &mut Decoder<'_>| Some(from.number()?..from.number()?).filter(|r| !r.is_empty());
    Some(match from.number()? {
        0 => Record::Request(decode_request(from)?),
        1 => Record::Piece(from.number()?, from.bytes()?),
        2 => Record::Seen(range(from)?, u128::from_le_bytes(from.array()?)),
        3 => Record::Forget(range(from)?),
        4 => Record::Commit,
        _ => return None,
    })
}

fn encode_request(request: &RepairRequest, out: &mut Encoder) {
    out.bytes(request.source.as_os_str().as_encoded_bytes());
    out.bytes(request.first_file.as_os_str().as_encoded_bytes());
    out.bytes(request.commit.as_bytes());
    out.bytes(&request.identity.to_le_bytes());
    out.list(request.replacement.as_slice(), |out, replacement| {
        out.list(&replacement.old_files, |out, file| {
            out.bytes(file.name.as_encoded_bytes());
            out.number(file.len);
            out.bytes(&file.modified_nanos.to_le_bytes());
        });
        out.list(&replacement.new_names, |out, name| out.bytes(name.as_encoded_bytes()));
        out.number(replacement.keeps_split_keys.into());
        out.bytes(&replacement.edited_prefix);
    });
}

fn decode_request(from: &mut Decoder<'_>) -> Option<RepairRequest> {
    let source = name_from_bytes(from.bytes()?).into();
    let first_file = name_from_bytes(from.bytes()?).into();
    let (commit, identity) = (from.text()?, u128::from_le_bytes(from.array()?));
    let mut replacements = from.list(|from| {
        let old_files = from.list(|from| {
            let (name, len) = (plain_name(from)?, from.number()?);
            Some(OldFile { name, len, modified_nanos: u128::from_le_bytes(from.array()?) })
        })?;
        let new_names = from.list(plain_name).filter(|names| !names.is_empty())?;
        let (keeps_split_keys, edited_prefix) = (from.number()? == 1, from.bytes()?.to_vec());
        Some(Replacement { old_files, new_names, keeps_split_keys, edited_prefix })
    })?;
    Some(RepairRequest { source, first_file, commit, identity, replacement: replacements.pop() })
}

/// A journal may have come with a download, so it must not lead out of its folder.
fn plain_name(from: &mut Decoder<'_>) -> Option<OsString> {
    let name = name_from_bytes(from.bytes()?);
    (Path::new(&name).file_name() == Some(&name)).then_some(name)
}
