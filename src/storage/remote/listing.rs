//! The parts of the Hub's JSON answers that we use.

use std::fmt::{self, Formatter};

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The most files in a listing, over all its pages. A model has at most 65,535.
pub(super) const MOST_FILES: usize = 100_000;

#[derive(Deserialize)]
pub(super) struct Revision {
    /// The commit that the revision stands for.
    pub sha: Option<String>,
}

/// One page of a listing.
pub(super) struct Page {
    /// At most one more than [`MOST_FILES`], which is enough to show that there are too many.
    pub files: Vec<ListedFile>,
}

pub(super) struct ListedFile {
    /// Its path in the repository.
    pub path: String,
    pub len: u64,
    pub sha256: Option<[u8; 32]>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    path: Option<String>,
    size: Option<u64>,
    lfs: Option<LargeFile>,
}

#[derive(Default, Deserialize)]
struct LargeFile {
    /// The SHA-256. Without access to a gated repository, this is asterisks.
    oid: Option<String>,
    size: Option<u64>,
}

impl Entry {
    /// `None` for a folder, and for a file that cannot be mounted.
    fn into_file(self) -> Option<ListedFile> {
        if self.kind.as_deref() != Some("file") {
            return None;
        }
        let lfs = self.lfs.unwrap_or_default();
        Some(ListedFile {
            path: self.path.filter(|path| stays_inside(path))?,
            len: lfs.size.or(self.size)?,
            sha256: lfs.oid.and_then(|oid| hex::FromHex::from_hex(oid).ok()),
        })
    }
}

/// Whether a listed path stays inside its repository, on any system.
fn stays_inside(path: &str) -> bool {
    let is_name = |name: &str| !["", ".", ".."].contains(&name) && !name.contains(['\0', '\\']);
    // On Windows, a colon makes a drive or a stream of a name.
    path.split('/').all(is_name) && !path.contains(':')
}

// A derived `Vec<Entry>` would keep every entry, at forty times the size of a `{}` on the page.
impl<'de> Deserialize<'de> for Page {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(PageVisitor)
    }
}

struct PageVisitor;

impl<'de> Visitor<'de> for PageVisitor {
    type Value = Page;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a list of files and folders")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Page, A::Error> {
        let mut files = Vec::new();
        while let Some(entry) = entries.next_element::<Entry>()? {
            if files.len() <= MOST_FILES {
                files.extend(entry.into_file());
            }
        }
        Ok(Page { files })
    }
}

/// The paths that a page gives, for the fuzzer.
#[cfg(any(test, fuzzing))]
pub(crate) fn paths_on_page(json: &[u8]) -> Vec<String> {
    let page = crate::json::read_json::<Page>(json, 1 << 20);
    page.into_iter().flat_map(|page| page.files).map(|file| file.path).collect()
}
