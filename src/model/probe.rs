//! A first look at one file: its header, or what it is instead.

use std::io;
use std::path::{Path, PathBuf};

use super::InputFile;
use super::hints::DOWNLOAD_AGAIN;
use crate::display::Count;
use crate::format::{Header, HeaderBudget, MAGIC, ReadError};
use crate::storage::{FileKind, FileSystem, IoMode, SourceReader, if_exists};
use crate::{Code, Finding};

pub(super) struct Probe {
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

    pub fn has_magic(&self) -> bool {
        !self.start.is_empty() && self.start.iter().zip(MAGIC).all(|(&byte, magic)| byte == magic)
    }

    /// Whether this could be a slice from the middle of a model. Any bytes can, except those that
    /// a failed download is known to leave.
    pub fn could_be_raw_part(&self) -> bool {
        let unreadable = self.header.as_ref().is_err_and(|e| e.code.exit_status() != 1);
        self.file.is_some() && !unreadable && failed_download(&self.start).is_none()
    }
}

fn look_up(fs: &dyn FileSystem, path: &Path) -> Result<InputFile, Finding> {
    let cannot = |error: io::Error| Finding::io("read", path, &error);
    let Some(stat) = if_exists(fs.stat(path)).map_err(cannot)? else {
        let predicate = "is missing: it is a link to a file that is gone";
        return Err(Finding::about(path, Code::ShardMissing, predicate).hint(DOWNLOAD_AGAIN));
    };
    if stat.kind != FileKind::File {
        let what = if stat.kind == FileKind::Folder { "a folder" } else { "a pipe or device" };
        let problem = Finding::about(path, Code::NotAFile, format!("is {what}, not a file"));
        return Err(problem.hint("models are read from regular files; save it to one"));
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

pub(super) fn unreadable_header(path: &Path, error: ReadError, start: &[u8]) -> Finding {
    let (code, verdict, hint) = match &error {
        ReadError::Io(error) => return Finding::io("read", path, error),
        ReadError::NotGguf => {
            let (what, hint) = failed_download(start).unwrap_or_else(|| other_format(start));
            return Finding::about(path, Code::NotGguf, format!("is not GGUF: {what}")).hint(hint);
        }
        ReadError::UnsupportedVersion(_) => (
            Code::UnsupportedVersion,
            "cannot be read",
            "download it again; if the version is real, update gguf",
        ),
        ReadError::Truncated { .. } => (Code::Truncated, "is cut short", DOWNLOAD_AGAIN),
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

/// What the file is, and what to do about it.
type Diagnosis = (String, &'static str);

fn failed_download(start: &[u8]) -> Option<Diagnosis> {
    let text = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).trim_ascii_start();
    let text = String::from_utf8_lossy(text).to_lowercase();
    if start.is_empty() {
        Some(("it is empty".into(), DOWNLOAD_AGAIN))
    } else if text.starts_with("version https://git-lfs.") {
        let size = text.lines().find_map(|line| line.strip_prefix("size ")?.trim().parse().ok());
        let target = size.map_or(String::new(), |size| format!(" to {} bytes", Count(size)));
        Some((format!("it is a Git LFS pointer{target}"), "run `git lfs pull` to fetch the file"))
    } else if ["<!doctype", "<html", "<head", "<?xml"].iter().any(|tag| text.starts_with(tag)) {
        let hint = "download it again, logged in, from the /resolve/ address and not /blob/";
        Some(("it is an HTML or XML page".into(), hint))
    } else {
        None
    }
}

fn other_format(start: &[u8]) -> Diagnosis {
    let convert = "download a GGUF version, or convert it with llama.cpp's scripts";
    let is_text = |text: &str| !text.chars().any(|c| c.is_control() && !c.is_whitespace());
    let (what, hint) = match start {
        [b'l' | b'f' | b'a', b'm' | b'l', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            ("it is in an old GGML format, from before GGUF", convert)
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => ("it is a safetensors file", convert),
        [b'P', b'K', 3, 4, ..] => ("it is a zip archive or a PyTorch checkpoint", convert),
        [b'M', b'O', b'V', b'E', 0..=3, 0, 0, 0..=3, ..] => (
            "it is the unfinished output of an in-place run, and may be the only copy of its data",
            "keep it, and run that command again",
        ),
        [0, 0, 0, 0, 1..=3, 0, 0, 0, ..] | [0, 0, 0, 0, 0, 0, 0, 1..=3, ..] => {
            ("a gguf run that was writing it has not finished", "run that command again")
        }
        _ if start.iter().all(|&byte| byte == 0) => {
            ("it starts with zeros, as an unfinished download does", DOWNLOAD_AGAIN)
        }
        _ if str::from_utf8(start).is_ok_and(is_text) => {
            ("it is text, perhaps a server's error message", "read it, then download it again")
        }
        _ => ("it does not start with the bytes GGUF", DOWNLOAD_AGAIN),
    };
    (what.into(), hint)
}
