//! What Hugging Face's clients leave on disk beside a download.

use std::collections::HashMap;
use std::fmt::{self, Formatter};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use sha1::{Digest, Sha1};

use super::cache::{InSnapshot, repo_folder};
use crate::display::{Count, Size};
use crate::json::{JsonError, LONGEST_STRING, read_json};
use crate::source::dir_cache::{DirCache, unread_record};
use crate::source::store::{Sha256, StoreChecksum, parse_sha256};
use crate::storage::{FileKind, Stat, folder_of, with_suffix};

const LARGEST_SIDECAR: u64 = 4096;

/// The sidecar of a file that its user has changed for good. Without any sidecar, a saved listing
/// would still give the old checksum. `hf` ignores this one, because its time is before the file's.
pub(crate) const WITHDRAWN_RECORD: &[u8] = b"0000000000000000000000000000000000000000\nedited\n0\n";

/// A file's place in a downloaded repository.
struct RepoFile {
    /// `.cache/huggingface` under a `--local-dir`, or `models--*` in the shared cache.
    store: PathBuf,
    in_repo: PathBuf,
    /// The snapshot's commit. `None` under a `--local-dir`.
    commit: Option<String>,
}

impl RepoFile {
    /// Every download that an absolute path may be part of, the nearest first.
    fn containing(dirs: &DirCache<'_>, path: &Path) -> Vec<Self> {
        let in_snapshot = InSnapshot::of(path).map(|InSnapshot { repo, commit, in_repo }| Self {
            store: repo.into(),
            in_repo: in_repo.into(),
            commit: Some(commit.into()),
        });
        let roots = download_roots(dirs, folder_of(path));
        let in_local_dirs = roots.iter().filter_map(|root| {
            let in_repo = path.strip_prefix(root).ok()?.to_owned();
            Some(Self { store: root.join(".cache/huggingface"), in_repo, commit: None })
        });
        in_snapshot.into_iter().chain(in_local_dirs).collect()
    }

    /// Where its unfinished downloads go.
    fn staging_folder(&self) -> PathBuf {
        self.store.join(if self.commit.is_some() { "blobs" } else { "download" })
    }

    fn sidecar(&self) -> PathBuf {
        with_suffix(&self.store.join("download").join(&self.in_repo), ".metadata")
    }

    /// The folder, and the start of the name, that an unfinished download of this file has.
    fn unfinished_prefix(&self, dirs: &DirCache<'_>) -> Option<(PathBuf, String)> {
        if let Some(commit) = &self.commit {
            let published = self.in_tree(dirs, commit)?;
            return Some((self.staging_folder(), hex::encode(published.sha256)));
        }
        let sidecar = self.sidecar();
        let digest = Sha1::digest(sidecar.file_name()?.as_encoded_bytes());
        let prefix = base64::engine::general_purpose::URL_SAFE.encode(digest);
        Some((folder_of(&sidecar).to_owned(), prefix))
    }

    fn published(&self, dirs: &DirCache<'_>, file: &Stat) -> Option<StoreChecksum> {
        if let Some(commit) = &self.commit {
            return self.in_tree(dirs, commit);
        }
        let sidecar = dirs.read_record(&self.sidecar(), LARGEST_SIDECAR, |source| {
            let mut text = Vec::new();
            source.read_to_end(&mut text)?;
            Ok(text)
        });
        if sidecar.as_deref() == Some(WITHDRAWN_RECORD) {
            return None;
        }
        let in_sidecar = sidecar.and_then(|text| self.in_sidecar(&text, file));
        in_sidecar.or_else(|| self.in_newest_tree(dirs, file))
    }

    fn in_sidecar(&self, text: &[u8], file: &Stat) -> Option<StoreChecksum> {
        let (path, text) = (self.sidecar(), String::from_utf8_lossy(text));
        let mut lines = text.lines().map(str::trim);
        let (commit, etag, time) = (lines.next()?, lines.next()?, lines.next());
        let since_epoch =
            time.and_then(|time| Duration::try_from_secs_f64(time.parse().ok()?).ok());
        let recorded = since_epoch.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time));
        Some(StoreChecksum {
            may_be_git_id: commit.len() == 64,
            predates_file: recorded.is_some_and(|recorded| is_newer(file, recorded)),
            ..StoreChecksum::new(parse_sha256(etag.trim_matches('"').as_bytes())?, &path)
        })
    }

    fn in_tree(&self, dirs: &DirCache<'_>, commit: &str) -> Option<StoreChecksum> {
        self.in_listing(dirs, &self.store.join("trees").join(format!("{commit}.json")))
    }

    /// With no sidecar to name the commit, the last one that was fetched is the best evidence.
    fn in_newest_tree(&self, dirs: &DirCache<'_>, file: &Stat) -> Option<StoreChecksum> {
        let trees = self.store.join("trees");
        let (fetched, published) = (dirs.names_in(&trees).iter())
            .map(|name| trees.join(name))
            .filter_map(|path| {
                let published = self.in_listing(dirs, &path)?;
                Some((dirs.regular_file(&path)?.modified, published))
            })
            .max_by_key(|(fetched, published)| (published.len == Some(file.len), *fetched))?;
        Some(StoreChecksum { predates_file: is_newer(file, fetched), ..published })
    }

    fn in_listing(&self, dirs: &DirCache<'_>, path: &Path) -> Option<StoreChecksum> {
        let listing = dirs.remember(path, || {
            dirs.read_record(path, LARGEST_TREE, |source| read_tree(path, source))
                .unwrap_or_default()
        });
        let &(sha256, len) = listing.get(&self.in_repo)?;
        Some(StoreChecksum { len, ..StoreChecksum::new(sha256, path) })
    }
}

/// The clients allow a second between writing a file and recording it.
fn is_newer(file: &Stat, record: SystemTime) -> bool {
    file.modified.duration_since(record).is_ok_and(|later| later > Duration::from_secs(1))
}

/// A blob is named by its SHA-256 only in a repository's own `blobs`. The store that those may link
/// on to names them by a Xet hash, which looks the same.
fn blob_name(dirs: &DirCache<'_>, path: &Path) -> Option<StoreChecksum> {
    let snapshots = repo_folder(path, "blobs")?.join("snapshots");
    let sha256 = parse_sha256(path.file_name()?.as_encoded_bytes())?;
    let may_be_git_id = dirs.names_in(&snapshots).iter().any(|commit| commit.len() == 64);
    Some(StoreChecksum { may_be_git_id, ..StoreChecksum::new(sha256, path) })
}

/// What the clients have recorded of the file at an absolute path.
pub(super) fn checksums_of(dirs: &DirCache<'_>, path: &Path, stat: &Stat) -> Vec<StoreChecksum> {
    let (as_blob, repos) = (blob_name(dirs, path), RepoFile::containing(dirs, path));
    as_blob.into_iter().chain(repos.iter().find_map(|repo| repo.published(dirs, stat))).collect()
}

/// Where a client would keep an unfinished download of this absolute path: each folder, and how the
/// name starts there.
pub(crate) fn staging_places(dirs: &DirCache<'_>, path: &Path) -> Vec<(PathBuf, String)> {
    let repos = RepoFile::containing(dirs, path);
    repos.iter().filter_map(|repo| repo.unfinished_prefix(dirs)).collect()
}

/// Each client's folder that this absolute path belongs to, with the one for its unfinished downloads.
pub(crate) fn staging_folders(dirs: &DirCache<'_>, path: &Path) -> Vec<(PathBuf, PathBuf)> {
    let repos = RepoFile::containing(dirs, path);
    repos.iter().map(|repo| (repo.store.clone(), repo.staging_folder())).collect()
}

/// The file in which `hf download --local-dir` records the commit and the checksum of this one.
pub(crate) fn download_record_of(dirs: &DirCache<'_>, path: &Path) -> Option<PathBuf> {
    let repos = RepoFile::containing(dirs, &dirs.absolute(path)?);
    let places = repos.iter().filter(|repo| repo.commit.is_none()).map(RepoFile::sidecar);
    // Downloads may lie in each other, and the nearest one need not know this file.
    places.min_by_key(|place| dirs.regular_file(place).is_none())
}

/// Where [`WITHDRAWN_RECORD`] has to be, so that no download which this absolute path is part of has
/// any checksum for it but `sha256`.
pub(crate) fn download_records_against(
    dirs: &DirCache<'_>,
    path: &Path,
    stat: &Stat,
    sha256: Option<Sha256>,
) -> Vec<PathBuf> {
    let differs = |repo: &&RepoFile| {
        repo.commit.is_none()
            && repo.published(dirs, stat).is_some_and(|record| Some(record.sha256) != sha256)
    };
    RepoFile::containing(dirs, path).iter().filter(differs).map(RepoFile::sidecar).collect()
}

/// The folders at or above `folder` that were the `--local-dir` of a download.
fn download_roots(dirs: &DirCache<'_>, folder: &Path) -> Arc<Vec<PathBuf>> {
    dirs.remember(folder, || {
        let is_root = |root: &&Path| {
            [".cache/huggingface/download", ".cache/huggingface/trees"].iter().any(|inside| {
                let path = root.join(inside);
                let stat = dirs.optional(&path, dirs.fs.stat(&path));
                stat.is_some_and(|stat| stat.kind == FileKind::Folder)
            })
        };
        folder.ancestors().filter(is_root).map(Path::to_owned).collect::<Vec<_>>()
    })
}

/// The SHA-256 and size of each large file, by its path in the repository.
type TreeListing = HashMap<PathBuf, (Sha256, Option<u64>)>;

// docs/hub.md states these limits.
const LARGEST_TREE: u64 = 64 << 20;
const MOST_LARGE_FILES: usize = 200_000;

/// The client saves the listing of a repository as `trees/<commit>.json`.
#[derive(Deserialize)]
struct Tree {
    format_version: u64,
    #[serde(deserialize_with = "large_files")]
    files: TreeListing,
}

#[derive(Deserialize)]
struct TreeEntry {
    size: Option<u64>,
    lfs_size: Option<u64>,
    lfs_sha256: Option<String>,
}

/// A file in a form that we do not know gives an empty listing: a later client may have written it.
fn read_tree(path: &Path, source: impl Read) -> io::Result<TreeListing> {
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
        while let Some((path, entry)) = entries.next_entry::<PathBuf, TreeEntry>()? {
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
