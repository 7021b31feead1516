//! What Hugging Face's clients leave on disk beside a download.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use sha1::{Digest, Sha1};

use super::DirCache;
use super::checksums::{Published, parse_sha256};
use super::hub_tree::{LARGEST_TREE, read_tree};
use crate::storage::{FileKind, Stat, folder_of, with_suffix};

const LARGEST_SIDECAR: u64 = 4096;

/// A file's place in a downloaded repository.
pub(super) struct RepoFile {
    /// `.cache/huggingface` under a `--local-dir`, or `models--*` in the shared cache.
    pub store: PathBuf,
    in_repo: PathBuf,
    /// The snapshot's commit. `None` under a `--local-dir`.
    commit: Option<String>,
}

impl RepoFile {
    /// Every download that an absolute path may be part of, the nearest first.
    pub fn containing(dirs: &DirCache<'_>, path: &Path) -> Vec<Self> {
        let in_snapshot = path.ancestors().skip(1).find_map(|snapshot| {
            Some(Self {
                store: repo_folder(snapshot, "snapshots")?.to_owned(),
                in_repo: path.strip_prefix(snapshot).ok()?.to_owned(),
                commit: Some(snapshot.file_name()?.to_str()?.to_owned()),
            })
        });
        let roots = download_roots(dirs, folder_of(path));
        let in_local_dirs = roots.iter().filter_map(|root| {
            let in_repo = path.strip_prefix(root).ok()?.to_owned();
            Some(Self { store: root.join(".cache/huggingface"), in_repo, commit: None })
        });
        in_snapshot.into_iter().chain(in_local_dirs).collect()
    }

    /// Where its unfinished downloads go.
    pub fn staging_folder(&self) -> PathBuf {
        self.store.join(if self.commit.is_some() { "blobs" } else { "download" })
    }

    fn sidecar(&self) -> PathBuf {
        with_suffix(&self.store.join("download").join(&self.in_repo), ".metadata")
    }

    /// The folder, and the start of the name, that an unfinished download of this file has.
    pub fn unfinished_prefix(&self, dirs: &DirCache<'_>) -> Option<(PathBuf, String)> {
        if let Some(commit) = &self.commit {
            let published = self.in_tree(dirs, commit)?;
            return Some((self.staging_folder(), hex::encode(published.sha256)));
        }
        let sidecar = self.sidecar();
        let digest = Sha1::digest(sidecar.file_name()?.as_encoded_bytes());
        let prefix = base64::engine::general_purpose::URL_SAFE.encode(digest);
        Some((folder_of(&sidecar).to_owned(), prefix))
    }

    pub fn published(&self, dirs: &DirCache<'_>, file: &Stat) -> Option<Published> {
        if let Some(commit) = &self.commit {
            return self.in_tree(dirs, commit);
        }
        self.in_sidecar(dirs, file).or_else(|| self.in_newest_tree(dirs, file))
    }

    fn in_sidecar(&self, dirs: &DirCache<'_>, file: &Stat) -> Option<Published> {
        let path = self.sidecar();
        let text = dirs.read_record(&path, LARGEST_SIDECAR, |source| {
            let mut text = Vec::new();
            source.read_to_end(&mut text)?;
            Ok(text)
        })?;
        let text = String::from_utf8_lossy(&text);
        let mut lines = text.lines().map(str::trim);
        let (commit, etag, time) = (lines.next()?, lines.next()?, lines.next());
        let since_epoch =
            time.and_then(|time| Duration::try_from_secs_f64(time.parse().ok()?).ok());
        let recorded = since_epoch.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time));
        Some(Published {
            may_be_git_id: commit.len() == 64,
            predates_file: recorded.is_some_and(|recorded| is_newer(file, recorded)),
            ..Published::new(parse_sha256(etag.trim_matches('"').as_bytes())?, &path)
        })
    }

    fn in_tree(&self, dirs: &DirCache<'_>, commit: &str) -> Option<Published> {
        self.in_listing(dirs, &self.store.join("trees").join(format!("{commit}.json")))
    }

    /// With no sidecar to name the commit, the last one that was fetched is the best evidence.
    fn in_newest_tree(&self, dirs: &DirCache<'_>, file: &Stat) -> Option<Published> {
        let trees = self.store.join("trees");
        let (fetched, published) = (dirs.names_in(&trees).iter())
            .map(|name| trees.join(name))
            .filter_map(|path| {
                let published = self.in_listing(dirs, &path)?;
                Some((dirs.regular_file(&path)?.modified, published))
            })
            .max_by_key(|(fetched, published)| (published.len == Some(file.len), *fetched))?;
        Some(Published { predates_file: is_newer(file, fetched), ..published })
    }

    fn in_listing(&self, dirs: &DirCache<'_>, path: &Path) -> Option<Published> {
        let listing = dirs.remember(&dirs.memory.trees, path, || {
            Arc::new(
                dirs.read_record(path, LARGEST_TREE, |source| read_tree(path, source))
                    .unwrap_or_default(),
            )
        });
        let &(sha256, len) = listing.get(&self.in_repo)?;
        Some(Published { len, ..Published::new(sha256, path) })
    }
}

/// The clients allow a second between writing a file and recording it.
fn is_newer(file: &Stat, record: SystemTime) -> bool {
    file.modified.duration_since(record).is_ok_and(|later| later > Duration::from_secs(1))
}

/// `models--U--R`, if `path` is `models--U--R/<section>/<anything>`.
pub(super) fn repo_folder<'a>(path: &'a Path, section: &str) -> Option<&'a Path> {
    let repo = path.parent().filter(|parent| parent.ends_with(section))?.parent()?;
    let name = repo.file_name()?.to_str()?;
    ["models--", "datasets--", "spaces--"].iter().any(|kind| name.starts_with(kind)).then_some(repo)
}

/// A blob is named by its SHA-256 only in a repository's own `blobs`. The store that those may link
/// on to names them by a Xet hash, which looks the same.
pub(super) fn blob_name(dirs: &DirCache<'_>, path: &Path) -> Option<Published> {
    let snapshots = repo_folder(path, "blobs")?.join("snapshots");
    let sha256 = parse_sha256(path.file_name()?.as_encoded_bytes())?;
    let may_be_git_id = dirs.names_in(&snapshots).iter().any(|commit| commit.len() == 64);
    Some(Published { may_be_git_id, ..Published::new(sha256, path) })
}

/// The repository that `hf cache rm` knows a cached path by, such as `model/user/name`.
pub(crate) fn cached_repo(path: &Path) -> Option<String> {
    let repo = path.ancestors().find_map(|snapshot| repo_folder(snapshot, "snapshots"))?;
    let (kind, id) = repo.file_name().and_then(OsStr::to_str)?.split_once("s--")?;
    Some(format!("{kind}/{}", id.replace("--", "/")))
}

/// The address of a path in the Hub's cache, at the commit of its snapshot.
pub(crate) fn address_of_cached(dirs: &DirCache<'_>, path: &Path) -> Option<PathBuf> {
    dirs.hops(path).iter().find_map(|hop| {
        let snapshot = hop.ancestors().find(|above| repo_folder(above, "snapshots").is_some())?;
        let id = repo_folder(snapshot, "snapshots")?.file_name()?.to_str()?.replace("--", "/");
        let (id, commit) = (id.strip_prefix("models/").unwrap_or(&id), snapshot.file_name()?);
        let mut address = format!("hf://{id}@{}", commit.to_str()?);
        for part in hop.strip_prefix(snapshot).ok()? {
            address += &format!("/{}", part.to_str()?);
        }
        Some(address.into())
    })
}

/// The file in which `hf download --local-dir` records the commit and the checksum of this one.
pub(crate) fn download_record_of(dirs: &DirCache<'_>, path: &Path) -> Option<PathBuf> {
    let repos = RepoFile::containing(dirs, &dirs.absolute(path)?);
    repos.iter().find(|repo| repo.commit.is_none()).map(RepoFile::sidecar)
}

/// The folders at or above `folder` that were the `--local-dir` of a download.
fn download_roots(dirs: &DirCache<'_>, folder: &Path) -> Arc<[PathBuf]> {
    dirs.remember(&dirs.memory.download_roots, folder, || {
        let is_root = |root: &&Path| {
            [".cache/huggingface/download", ".cache/huggingface/trees"].iter().any(|inside| {
                let path = root.join(inside);
                let stat = dirs.optional(&path, dirs.fs.stat(&path));
                stat.is_some_and(|stat| stat.kind == FileKind::Folder)
            })
        };
        folder.ancestors().filter(is_root).map(Path::to_owned).collect()
    })
}
