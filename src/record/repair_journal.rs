//! The journal of a download, a repair or an update as bytes.

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::codec::{Decoder, Encoder};
use super::log::{HEAD_LEN, LogReader, SIGNATURE_LEN, START_LEN, frame, start_of_log};
use super::names::{OwnFile, is_remnant_of};
use super::{old, signature};
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::storage::{
    FileKind, FileSystem, IoMode, Source, Stat, folder_of, if_exists, name_from_bytes,
};
use crate::{Code, Finding};

const START: &[u8; 16] = &start_of_log(signature::REPAIR_JOURNAL, 2);
const REQUEST: u8 = 0;
const PIECE: u8 = 1;
const SEEN: u8 = 2;
const FORGET: u8 = 3;
const COMMIT: u8 = 4;
/// In the content of a piece, the bytes come after their offset and their length.
const BEFORE_PIECE: u64 = 16;

/// What the journal is for. It is the first record, and is written again if the source changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RepairRequest {
    /// The source as the user gave it, without any login or query.
    pub source: PathBuf,
    /// The first file of the source.
    pub first_file: PathBuf,
    /// The commit of a source on the Hub, and otherwise empty.
    pub commit: String,
    /// This is equal in two runs only if the source has the same content.
    pub identity: u128,
    /// Only an update has this.
    pub replacement: Option<Replacement>,
    /// Only a download has this.
    pub download: Option<Box<Download>>,
    pub choices: Choices,
}

/// The files that a download makes. They are stored so that it can be given up without its server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Download {
    pub names: Vec<OsString>,
    /// How many folders lie between the folder that the user gave and the journal.
    pub depth: usize,
    /// How many of the folders above the journal the job has made.
    pub new_folders: usize,
    pub no_projector: bool,
}

/// What the user has asked for beyond the source. Version 1 has none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Choices {
    /// If the user gave a list: the checksum of each file of the source, and then that of its joined
    /// raw parts. The job keeps them, whichever command continues it.
    pub checksums: Vec<Option<[u8; 32]>>,
    pub keep_keys: bool,
    pub no_undo: bool,
    pub force: bool,
    pub pad: bool,
    pub in_place: bool,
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

impl RepairRequest {
    pub fn verb(&self) -> &'static str {
        match (&self.download, &self.replacement) {
            (Some(_), _) => "download",
            (None, Some(_)) => "update",
            (None, None) => "repair",
        }
    }

    pub fn journal_kind(&self) -> OwnFile {
        if self.download.is_some() { OwnFile::DownloadJournal } else { OwnFile::RepairJournal }
    }

    /// The kind that a new file is until it has been verified.
    pub fn output_kind(&self) -> OwnFile {
        if self.download.is_some() { OwnFile::DownloadOutput } else { OwnFile::RepairOutput }
    }
}

impl Replacement {
    /// Whether the files show that the update has begun to replace them, although its journal has no
    /// record of that. Damage can take that record away, and the new files must not go with it.
    fn looks_begun(
        &self,
        fs: &dyn FileSystem,
        journal: &Path,
        is_any_output_enough: bool,
    ) -> Result<bool> {
        let mut is_old_version_whole = true;
        for old in &self.old_files {
            is_old_version_whole &= old.find_beside(fs, journal)?.is_some();
        }
        if is_old_version_whole {
            return Ok(false);
        }
        // A new file gets its magic only when it has been verified.
        for name in &self.new_names {
            let output = &OwnFile::RepairOutput.of(&journal.with_file_name(name));
            let start = if_exists(fs.read_start(output, MAGIC.len() as u64));
            if start
                .or_cannot("read", output)?
                .is_some_and(|start| start == MAGIC || is_any_output_enough)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl OldFile {
    /// The file in the folder of `beside`, if it is still as it was when the update began.
    pub fn find_beside(&self, fs: &dyn FileSystem, beside: &Path) -> Result<Option<Stat>> {
        let path = beside.with_file_name(&self.name);
        let stat = fs.entry(&path)?;
        Ok(stat.filter(|stat| stat.kind == FileKind::File && Self::new(&path, stat) == *self))
    }

    pub fn new(path: &Path, stat: &Stat) -> Self {
        let since_epoch = stat.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let name = path.file_name().unwrap_or_default().to_owned();
        Self { name, len: stat.len, modified_nanos: since_epoch.as_nanos() }
    }
}

pub(crate) enum RepairRecord<'a> {
    Request(RepairRequest),
    /// These are the source's bytes from this offset on.
    Piece(u64, &'a [u8]),
    /// The source's bytes in this range have this digest.
    Seen(Range<u64>, u128),
    /// The earlier records about this range are from a source that has been rejected.
    Forget(Range<u64>),
    /// The user's files may be changed from now on.
    Commit,
}

impl<'a> RepairRecord<'a> {
    /// Returns the kind and the content.
    fn encode(&self) -> (u8, Vec<u8>) {
        let mut out = Encoder::default();
        let kind = match self {
            Self::Request(request) => {
                encode_request(request, &mut out);
                REQUEST
            }
            Self::Piece(offset, bytes) => {
                out.number(*offset);
                out.bytes(bytes);
                PIECE
            }
            Self::Seen(range, digest) => {
                out.range(range);
                out.bytes(&digest.to_le_bytes());
                SEEN
            }
            Self::Forget(range) => {
                out.range(range);
                FORGET
            }
            Self::Commit => COMMIT,
        };
        (kind, out.0)
    }

    fn decode(kind: u8, content: &'a [u8]) -> Option<Self> {
        let from = &mut Decoder(content);
        Some(match kind {
            REQUEST => Self::Request(decode_request(from)?),
            PIECE => Self::Piece(from.number()?, from.bytes()?),
            SEEN => Self::Seen(from.range()?, u128::from_le_bytes(from.array()?)),
            FORGET => Self::Forget(from.range()?),
            COMMIT => Self::Commit,
            _ => return None,
        })
    }
}

/// How one journal stores its records. The default is that of a new journal.
#[derive(Clone, Copy, Default)]
pub(crate) struct JournalFormat {
    is_version_1: bool,
}

impl JournalFormat {
    /// The bytes that the journal starts with. Version 1 has its request only once.
    pub fn opening(self, request: &RepairRequest) -> Vec<u8> {
        let request = RepairRecord::Request(request.clone());
        if self.is_version_1 {
            let (kind, content) = request.encode();
            return [&old::REPAIR_START[..], &old::frame(kind, &content)].concat();
        }
        [&START[..], &self.bytes_of(&request, START_LEN)].concat()
    }

    /// The bytes of a record that is to be written at the offset `at`. One whose loss costs more than
    /// a download is written twice.
    pub fn bytes_of(self, record: &RepairRecord<'_>, at: u64) -> Vec<u8> {
        let (kind, content) = record.encode();
        let framed = |at| match self.is_version_1 {
            true => old::frame(kind, &content),
            false => frame(kind, &content[..], at),
        };
        let mut bytes = framed(at);
        if !matches!(record, RepairRecord::Piece(..) | RepairRecord::Seen(..)) {
            bytes.extend(framed(at + bytes.len() as u64));
        }
        bytes
    }

    /// How far the bytes of a piece are from the start of its record.
    pub fn before_piece(self) -> u64 {
        BEFORE_PIECE + if self.is_version_1 { old::HEAD_LEN } else { HEAD_LEN }
    }

    /// Whether the release that began the journal kept the bytes that it overwrote.
    pub fn is_from_release_with_undo(self) -> bool {
        !self.is_version_1
    }
}

/// What a file at a journal's path holds.
pub(crate) enum Stored {
    Absent,
    /// Not even a request: its run was cut off before it made any other file.
    Remnant,
    /// Some other program's file.
    Foreign,
    Job(Box<StoredJob>),
}

pub(crate) struct StoredJob {
    /// The request that the job began with, and the last one.
    pub first_request: RepairRequest,
    pub request: RepairRequest,
    /// Whether the user's files may have been changed.
    pub is_committed: bool,
    pub format: JournalFormat,
    /// Where the last intact record ends.
    pub len: u64,
}

/// Sees each record about fetched bytes, with its offset in the journal.
pub(crate) type RecordVisitor<'v> = &'v mut dyn FnMut(u64, RepairRecord<'_>);

/// Without a visitor, the fetched bytes are not read. It fails if the journal is too damaged to say
/// what its job is.
pub(crate) fn read(
    fs: &dyn FileSystem,
    path: &Path,
    visit: Option<RecordVisitor<'_>>,
) -> Result<Stored> {
    let Some(stat) = fs.entry(path)? else {
        return Ok(Stored::Absent);
    };
    if stat.kind != FileKind::File {
        return Ok(Stored::Foreign);
    }
    let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
    let start = fs.start_of(path, START_LEN + 1)?;
    if is_remnant_of(&start, START) {
        return Ok(Stored::Remnant);
    }
    let is_version_1 = start.starts_with(old::REPAIR_START);
    let has_signature = start.starts_with(&START[..SIGNATURE_LEN]);
    if has_signature && !is_version_1 && !start.starts_with(START) {
        let predicate = "was written by a later version of gguf, or is damaged";
        let problem = Finding::about(path, Code::BadJournal, predicate);
        return Err(problem.hint("update gguf, and run the command again").into());
    }

    let (job, has_any_record, has_bad_record) =
        replay(&*source, is_version_1, visit).or_cannot("read", path)?;
    let Some(mut job) = job else {
        if !has_signature && !has_any_record {
            return Ok(Stored::Foreign);
        }
        // In version 1, a damaged first record hides all that follows it.
        let may_have_begun = has_any_record || is_version_1 && has_bad_record;
        if may_have_begun || has_outputs(fs, path)? {
            return Err(damaged(path).into());
        }
        return Ok(Stored::Remnant);
    };
    if let (Some(replacement), false) = (&job.request.replacement, job.is_committed) {
        // In place, any of the new files may be the only copy that is left, whatever it starts with.
        let is_any_output_enough = has_bad_record || job.request.choices.in_place;
        job.is_committed = replacement.looks_begun(fs, path, is_any_output_enough)?;
    }
    Ok(Stored::Job(Box::new(job)))
}

/// Also returns whether any record is intact, and whether any is not.
pub(crate) fn replay(
    source: &dyn Source,
    is_version_1: bool,
    mut visit: Option<RecordVisitor<'_>>,
) -> io::Result<(Option<StoredJob>, bool, bool)> {
    let mut log = LogReader::new(source);
    log.ignored_kind = visit.is_none().then_some(PIECE);
    let (mut first_request, mut last_request, mut is_committed) = (None, None, false);
    loop {
        let next = if is_version_1 {
            old::frame_at(source, log.end, log.ignored_kind)
        } else {
            log.next_frame()
        };
        let Some(frame) = next? else { break };
        log.end = frame.end();
        if visit.is_none() && ![REQUEST, COMMIT].contains(&frame.kind) {
            continue;
        }
        match (RepairRecord::decode(frame.kind, &log.content_of(&frame)?), &mut visit) {
            (Some(RepairRecord::Request(request)), _) => {
                first_request.get_or_insert_with(|| request.clone());
                last_request = Some(request);
            }
            (Some(RepairRecord::Commit), _) => is_committed = true,
            (Some(record), Some(visit)) => visit(frame.at, record),
            _ => {}
        }
    }
    let job = first_request.zip(last_request).map(|(first_request, request)| StoredJob {
        first_request,
        request,
        is_committed,
        format: JournalFormat { is_version_1 },
        len: log.end,
    });
    Ok((job, log.end > START_LEN, log.damage.is_some() || log.end < source.len()))
}

fn has_outputs(fs: &dyn FileSystem, journal: &Path) -> Result<bool> {
    let names = fs.list(folder_of(journal)).or_cannot("list", folder_of(journal))?;
    // Other downloads may be going on in the same folder, so only the first file of this one counts.
    if OwnFile::named(journal) == Some(OwnFile::DownloadJournal) {
        return fs.exists(&OwnFile::DownloadOutput.of(&journal.with_extension("")));
    }
    Ok(names.iter().any(|name| OwnFile::named(name.as_ref()) == Some(OwnFile::RepairOutput)))
}

fn damaged(journal: &Path) -> Finding {
    if OwnFile::named(journal) == Some(OwnFile::DownloadJournal) {
        let hint = "delete it, change the ending .download-part of its files to .part, and run the command again";
        return Finding::about(
            journal,
            Code::BadJournal,
            "is damaged, so its download cannot go on",
        )
        .hint(hint);
    }
    Finding::about(journal, Code::BadJournal, "is damaged, so its repair or update cannot go on")
        .detail("nothing was changed; the model may now be a mix of two versions")
        .hint("move the journal and any .repair-output files away, and run the command again")
}

fn encode_request(request: &RepairRequest, out: &mut Encoder) {
    out.bytes(request.source.as_os_str().as_encoded_bytes());
    out.bytes(request.first_file.as_os_str().as_encoded_bytes());
    out.bytes(request.commit.as_bytes());
    out.bytes(&request.identity.to_le_bytes());
    out.list(request.replacement.as_slice(), |out, replacement| {
        out.list(&replacement.old_files, |out, file| {
            out.name(&file.name);
            out.number(file.len);
            out.bytes(&file.modified_nanos.to_le_bytes());
        });
        out.list(&replacement.new_names, |out, name| out.name(name));
        out.number(replacement.keeps_split_keys.into());
        out.bytes(&replacement.edited_prefix);
    });
    // Each of the two last parts is left out if it has only defaults, and nothing follows it.
    let Choices { checksums, keep_keys, no_undo, force, pad, in_place } = &request.choices;
    let has_last_part = *in_place || request.download.is_some();
    if request.choices != Choices::default() || has_last_part {
        out.list(checksums, |out, sha256| out.bytes(sha256.as_ref().map_or(&[], |sha256| sha256)));
        [keep_keys, no_undo, force, pad].into_iter().for_each(|&flag| out.number(flag.into()));
    }
    if has_last_part {
        out.number((*in_place).into());
        out.list(request.download.as_slice(), |out, download| {
            out.list(&download.names, |out, name| out.name(name));
            out.number(download.depth as u64);
            out.number(download.new_folders as u64);
            out.number(download.no_projector.into());
        });
    }
}

fn decode_request(from: &mut Decoder<'_>) -> Option<RepairRequest> {
    let source = name_from_bytes(from.bytes()?).into();
    let first_file = name_from_bytes(from.bytes()?).into();
    let (commit, identity) = (from.text()?, u128::from_le_bytes(from.array()?));
    let mut replacements = from.list(|from| {
        let old_files = from.list(|from| {
            let (name, len) = (from.plain_name()?, from.number()?);
            Some(OldFile { name, len, modified_nanos: u128::from_le_bytes(from.array()?) })
        })?;
        let new_names = from.list(Decoder::plain_name).filter(|names| !names.is_empty())?;
        let (keeps_split_keys, edited_prefix) = (from.number()? == 1, from.bytes()?.to_vec());
        Some(Replacement { old_files, new_names, keeps_split_keys, edited_prefix })
    })?;
    let mut choices = Choices::default();
    if !from.0.is_empty() {
        choices.checksums = from.list(|from| Some(from.bytes()?.try_into().ok()))?;
        for flag in
            [&mut choices.keep_keys, &mut choices.no_undo, &mut choices.force, &mut choices.pad]
        {
            *flag = from.number()? == 1;
        }
    }
    let mut downloads = Vec::new();
    if !from.0.is_empty() {
        choices.in_place = from.number()? == 1;
        downloads = from.list(|from| {
            let names = from.list(Decoder::plain_name)?;
            let (depth, new_folders) = (from.up_to(4096)? as usize, from.up_to(4096)? as usize);
            Some(Download { names, depth, new_folders, no_projector: from.number()? == 1 })
        })?;
    }
    let (replacement, download) = (replacements.pop(), downloads.pop().map(Box::new));
    Some(RepairRequest { source, first_file, commit, identity, replacement, download, choices })
}
