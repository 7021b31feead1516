//! The files in Ollama's `blobs` folder, which are named by their SHA-256.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::json::read_json;
use crate::source::dir_cache::DirCache;
use crate::source::store::{Sha256, parse_sha256};
use crate::storage::{FileKind, FileSystem, folder_of, push_joined, with_suffix};

const LONGEST_PART_RECORD: u64 = 4096;

/// A file that the store may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Blob {
    pub path: PathBuf,
    pub sha256: Sha256,
}

/// What Ollama has noted of one range of a download.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PartRecord {
    offset: u64,
    size: u64,
    completed: u64,
}

impl Blob {
    pub(super) fn in_store(root: &Path, sha256: Sha256) -> Self {
        Self { path: root.join("blobs").join(format!("sha256-{}", hex::encode(sha256))), sha256 }
    }

    /// Whether the store has it, with this length.
    pub fn has_len(&self, fs: &dyn FileSystem, len: u64) -> bool {
        fs.stat(&self.path).is_ok_and(|stat| stat.kind == FileKind::File && stat.len == len)
    }

    /// The file that Ollama downloads it into, which has the full length from the start.
    pub fn partial_path(&self) -> PathBuf {
        with_suffix(&self.path, "-partial")
    }

    /// The ranges of that file which Ollama says that it has written, in order. A record that
    /// cannot be read only means that its range is fetched again.
    pub fn downloaded_ranges(&self, dirs: &DirCache<'_>) -> Vec<Range<u64>> {
        let start = with_suffix(&self.partial_path(), "-");
        let start = start.file_name().unwrap_or_default().as_encoded_bytes();
        let read = |name| {
            let path = self.path.with_file_name(name);
            dirs.regular_file(&path)?;
            let source = dirs.fs.open_stream(&path).ok()?;
            let part: PartRecord = read_json(source, LONGEST_PART_RECORD).ok()?;
            let end = part.offset.checked_add(part.completed)?;
            (1..=part.size).contains(&part.completed).then_some(part.offset..end)
        };
        let names = dirs.names_starting(folder_of(&self.path), start);
        let mut parts: Vec<_> = names.into_iter().filter_map(read).collect();
        parts.sort_by_key(|range| range.start);
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for part in parts {
            if ranges.last().is_none_or(|last| last.end <= part.start) {
                push_joined(&mut ranges, part);
            }
        }
        ranges
    }
}

/// Whether this is the name of one of Ollama's blobs, finished or not.
pub(crate) fn is_named_as_blob(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"sha256-"))
}

/// The checksum that a finished blob is named by.
pub(crate) fn sha256_in_name(blob: &Path) -> Option<Sha256> {
    parse_sha256(blob.file_name()?.as_encoded_bytes().strip_prefix(b"sha256-")?)
}
