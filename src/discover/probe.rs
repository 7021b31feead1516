//! A first look at one file: its header, or what it is instead.

use std::io;
use std::path::{Path, PathBuf};

use super::not_gguf::{DOWNLOAD_AGAIN, describe_other_file};
use crate::format::{DEFAULT_ALIGNMENT, DataEnd, Header, HeaderBudget, MAGIC, ReadError};
use crate::source::FailedDownload;
use crate::storage::{
    FileKind, FileSystem, IoMode, Joined, Source, SourceReader, Stat, identity, if_exists,
};
use crate::{Code, Error, Finding};

/// This stands in the place of the magic while a repair writes to a file.
pub(crate) const REPAIR_MARK: [u8; MAGIC.len()] = *b"\0FIX";

#[derive(Clone, Debug)]
pub(crate) struct InputFile {
    /// As the user would write it: links are not resolved.
    pub path: PathBuf,
    /// Taken before the first byte was read.
    pub stat: Stat,
    pub is_link: bool,
}

/// Fails if any of these files has changed since its model was opened.
pub(crate) fn check_unchanged<'f>(
    fs: &dyn FileSystem,
    files: impl IntoIterator<Item = &'f InputFile>,
) -> Result<(), Error> {
    identity::check_all(fs, files.into_iter().map(|file| (&*file.path, &file.stat)))
}

pub(crate) fn joined<'a>(
    fs: &'a dyn FileSystem,
    files: impl IntoIterator<Item = &'a InputFile>,
) -> Joined<'a> {
    Joined::new(fs, files.into_iter().map(|file| (&*file.path, file.stat.len)).collect())
}

pub(crate) struct Probe {
    pub path: PathBuf,
    /// `None` if there is no regular file to read.
    pub file: Option<InputFile>,
    pub header: Result<Header, Finding>,
    /// Up to the first KiB.
    start: Vec<u8>,
}

impl Probe {
    pub fn new(fs: &dyn FileSystem, path: &Path, budget: &mut HeaderBudget) -> Self {
        let mut start = Vec::new();
        let (file, header) = match look_up(fs, path) {
            Ok(file) => (Some(file), read(fs, path, budget, &mut start)),
            Err(problem) => (None, Err(problem)),
        };
        Self { path: path.to_owned(), file, header, start }
    }

    /// Whether an interrupted repair has hidden the magic.
    pub fn has_repair_mark(&self) -> bool {
        self.start.starts_with(&REPAIR_MARK)
    }

    pub fn has_magic(&self) -> bool {
        !self.start.is_empty() && self.start.iter().zip(MAGIC).all(|(&byte, magic)| byte == magic)
    }

    /// Whether this could be a slice from the middle of a model. Any bytes can, except those that
    /// a failed download is known to leave.
    pub fn could_be_raw_part(&self) -> bool {
        let unreadable = self.header.as_ref().is_err_and(|e| e.code.exit_status() != 1);
        self.file.is_some() && !unreadable && FailedDownload::of(&self.start).is_none()
    }
}

fn look_up(fs: &dyn FileSystem, path: &Path) -> Result<InputFile, Finding> {
    let cannot = |error: io::Error| Finding::io("read", path, &error);
    let Some(stat) = if_exists(fs.stat(path)).map_err(cannot)? else {
        let predicate = "is missing: it is a link to a file that does not exist";
        return Err(Finding::about(path, Code::ShardMissing, predicate).hint(DOWNLOAD_AGAIN));
    };
    if stat.kind != FileKind::File {
        let what = if stat.kind == FileKind::Folder { "a folder" } else { "a pipe or device" };
        let problem = Finding::about(path, Code::NotAFile, format!("is {what}, not a file"));
        let hint = "gguf reads models only from regular files; save the model to a file";
        return Err(problem.hint(hint));
    }
    let is_link = fs.stat_link(path).map_err(cannot)?.kind == FileKind::Symlink;
    Ok(InputFile { path: path.to_owned(), stat, is_link })
}

fn read(
    fs: &dyn FileSystem,
    path: &Path,
    budget: &mut HeaderBudget,
    start: &mut Vec<u8>,
) -> Result<Header, Finding> {
    let mut attempt = || {
        let source = fs.open(path, IoMode::Buffered)?;
        start.resize(source.len().min(1024) as usize, 0);
        source.read_at(0, start)?;
        Header::read_within(SourceReader::new(&*source), source.len(), budget)
    };
    attempt().map_err(|error| unreadable_header(path, error, start))
}

pub(crate) fn unreadable_header(path: &Path, error: ReadError, start: &[u8]) -> Finding {
    let (code, verdict, hint) = match &error {
        ReadError::Io(error) => return Finding::io("read", path, error),
        ReadError::NotGguf if start.starts_with(&REPAIR_MARK) => {
            let predicate = "cannot be used yet: its repair or update was interrupted";
            return Finding::about(path, Code::UnfinishedJob, predicate)
                .hint("run that command again, and it finishes the file");
        }
        ReadError::NotGguf => return describe_other_file(path, start),
        ReadError::UnsupportedVersion(_) => (
            Code::UnsupportedVersion,
            "cannot be read",
            "download it again; if it stays the same, update gguf",
        ),
        ReadError::Truncated { .. } => (Code::Truncated, "is incomplete", DOWNLOAD_AGAIN),
        ReadError::LimitExceeded { .. } => {
            (Code::LimitExceeded, "is damaged or too large", DOWNLOAD_AGAIN)
        }
        ReadError::Invalid { .. } => (Code::BadHeader, "has a damaged header", DOWNLOAD_AGAIN),
    };
    let problem = Finding::about(path, code, format!("{verdict}: {error}")).hint(hint);
    match error {
        ReadError::LimitExceeded { offset, .. } | ReadError::Invalid { offset, .. } => {
            problem.at(offset)
        }
        _ => problem,
    }
}

/// This much of a shard's final padding is searched, in case only a part of it is there.
const MOST_PADDING_SEARCHED: u64 = 64 << 10;

/// Where the header starts that follows the shard at `start`. It must come right after that shard's
/// data, with or without the padding. In any other place, a shard has lost or gained bytes.
pub(crate) fn find_next_header(
    source: &dyn Source,
    start: u64,
    header: &Header,
    model_alignment: u64,
) -> io::Result<Option<u64>> {
    let last_possible = source.len().saturating_sub(MAGIC.len() as u64);
    // Writers disagree on what an alignment in shard 1 means, so each reading is tried.
    let mut alignments = vec![header.alignment(), model_alignment, DEFAULT_ALIGNMENT];
    alignments.dedup();
    for alignment in alignments {
        let extent = DataEnd::of(header, alignment);
        if !extent.is_certain {
            return Ok(None);
        }
        let least = start.saturating_add(extent.least_len);
        let full = start.saturating_add(extent.full_len).max(least);
        let searched_end = full.min(least.saturating_add(MOST_PADDING_SEARCHED));
        for (from, to) in [(full, full), (least, searched_end)] {
            if from > last_possible {
                continue;
            }
            let mut bytes = vec![0; (to.min(last_possible) - from) as usize + MAGIC.len()];
            source.read_at(from, &mut bytes)?;
            if let Some(at) = memchr::memmem::find(&bytes, &MAGIC) {
                return Ok(Some(from + at as u64));
            }
        }
    }
    Ok(None)
}
