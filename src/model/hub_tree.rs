//! Reads `trees/<commit>.json`, where Hugging Face's client saves the listing of a repository.

use std::collections::HashMap;
use std::fmt::{self, Formatter};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::checksums::{Sha256, parse_sha256};
use crate::display::{Count, Size};
use crate::json::{JsonError, LONGEST_STRING, read_json};
use crate::{Code, Finding};

/// The SHA-256 and size of each large file, by its path in the repository.
pub(super) type TreeListing = HashMap<PathBuf, (Sha256, Option<u64>)>;

// docs/hub.md states these limits.
pub(super) const LARGEST_TREE: u64 = 64 << 20;
const MOST_LARGE_FILES: usize = 200_000;

#[derive(Deserialize)]
struct Tree {
    format_version: u64,
    #[serde(deserialize_with = "large_files")]
    files: TreeListing,
}

#[derive(Deserialize)]
struct Entry {
    size: Option<u64>,
    lfs_size: Option<u64>,
    lfs_sha256: Option<String>,
}

/// A file in a form that we do not know gives an empty listing: a later client may have written it.
pub(super) fn read_tree(path: &Path, source: impl Read) -> io::Result<TreeListing> {
    let excess = match read_json::<Tree>(source, LARGEST_TREE) {
        Ok(tree) if tree.format_version != 1 => return Ok(TreeListing::new()),
        Ok(tree) if tree.files.len() <= MOST_LARGE_FILES => return Ok(tree.files),
        Err(JsonError::Incomplete | JsonError::Invalid) => return Ok(TreeListing::new()),
        Err(JsonError::Io(error)) => return Err(error),
        Ok(_) => format!("over {}", Count::from(MOST_LARGE_FILES).of("checksum")),
        Err(JsonError::TooLong) => format!("over {}", Size(LARGEST_TREE)),
        Err(JsonError::StringTooLong) => format!("a string of over {}", Size(LONGEST_STRING)),
    };
    Err(unread_record(path, &excess).into_io())
}

/// The warning for a downloader's record that exceeds a limit.
pub(super) fn unread_record(path: &Path, excess: &str) -> Finding {
    let predicate = format!("was not read for checksums: it has {excess}");
    Finding::about(path, Code::BadChecksumList, predicate)
        .hint("give the checksums with --checksums FILE")
        .into_warning()
}

/// Keeps only the entries that have a checksum, and at most one more of them than the limit.
fn large_files<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TreeListing, D::Error> {
    deserializer.deserialize_map(FilesVisitor)
}

struct FilesVisitor;

impl<'de> Visitor<'de> for FilesVisitor {
    type Value = TreeListing;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("files by their paths")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<TreeListing, A::Error> {
        let mut files = TreeListing::new();
        while let Some((path, entry)) = entries.next_entry::<PathBuf, Entry>()? {
            let sha256 = entry.lfs_sha256.and_then(|text| parse_sha256(text.as_bytes()));
            if let Some(sha256) = sha256
                && files.len() <= MOST_LARGE_FILES
            {
                files.insert(path, (sha256, entry.lfs_size.or(entry.size)));
            }
        }
        Ok(files)
    }
}
