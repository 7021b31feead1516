//! The cache that Hugging Face's client and llama.cpp share. It is only read.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use super::account::hub_home;
use super::address::Repo;
use super::listing::{HubFile, MOST_FILES};
use crate::source::dir_cache::DirCache;
use crate::source::store::{Sha256, is_hash, parse_sha256};
use crate::storage::{FileKind, FileSystem, env_path, folder_of, if_exists, leads_to};

/// The cache of Hugging Face's client, and llama.cpp's if that has one of its own.
pub(crate) fn cache_roots() -> Vec<PathBuf> {
    let of_client = env_path("HF_HUB_CACHE")
        .or_else(|| env_path("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(hub_home()?.join("hub")));
    let mut roots: Vec<_> = of_client.into_iter().chain(env_path("LLAMA_CACHE")).collect();
    roots.dedup();
    roots
}

/// One repository in the cache.
pub(super) struct RepoCache<'a> {
    fs: &'a dyn FileSystem,
    /// The repository's `models--USER--NAME` folders that exist.
    folders: Vec<PathBuf>,
}

impl<'a> RepoCache<'a> {
    pub fn of(fs: &'a dyn FileSystem, repo: &Repo) -> Self {
        let name = format!("{}--{}", repo.kind, repo.id.replace('/', "--"));
        let roots = cache_roots().into_iter();
        let folders = roots.map(|root| root.join(&name)).filter(|path| fs.stat(path).is_ok());
        Self { fs, folders: folders.collect() }
    }

    /// A cached file that is stored under this file's checksum or commit, and has its length.
    ///
    /// A file without a checksum is never taken from here, because damage to it would go unnoticed.
    pub fn copy_of(&self, commit: &str, listed: &HubFile) -> Option<PathBuf> {
        let blob = Path::new("blobs").join(hex::encode(listed.sha256?));
        // Where links are not possible, the snapshot has the file itself.
        let in_snapshot = Path::new("snapshots").join(commit).join(&listed.path);
        let mut paths = self.folders.iter().flat_map(|f| [f.join(&blob), f.join(&in_snapshot)]);
        paths.find(|path| {
            self.fs.stat(path).is_ok_and(|s| s.kind == FileKind::File && s.len == listed.len)
        })
    }

    /// The cached commits that `revision` can mean, the best first. A new upload moves `main`, so
    /// if no revision was given, the older snapshots count too.
    pub fn commits(&self, revision: Option<&str>) -> Vec<String> {
        let (mut named, mut others) = (Vec::new(), Vec::new());
        for folder in &self.folders {
            let path = folder.join("refs").join(revision.unwrap_or("main"));
            let text = self.fs.read_start(&path, 128).unwrap_or_default();
            let text = String::from_utf8_lossy(&text);
            let snapshots = folder.join("snapshots");
            for name in self.fs.list(&snapshots).unwrap_or_default() {
                let Some(commit) = name.to_str().filter(|name| is_hash(name)) else { continue };
                if commit == text.trim() || Some(commit) == revision {
                    named.push(commit.to_owned());
                } else if let (None, Ok(stat)) = (revision, self.fs.stat(&snapshots.join(commit))) {
                    others.push((Reverse(stat.modified), commit.to_owned()));
                }
            }
        }
        others.sort();
        named.into_iter().chain(others.into_iter().map(|(_, commit)| commit)).collect()
    }

    /// The cached files under `folder` in the commit.
    pub fn list(&self, commit: &str, folder: &str) -> io::Result<Vec<HubFile>> {
        let mut files = Vec::new();
        for snapshot in self.folders.iter().map(|cache| cache.join("snapshots").join(commit)) {
            let mut ways = vec![folder.to_owned()];
            while let Some(way) = ways.pop() {
                for name in if_exists(self.fs.list(&snapshot.join(&way)))?.unwrap_or_default() {
                    let Some(name) = name.to_str() else { continue };
                    let path = if way.is_empty() { name.into() } else { format!("{way}/{name}") };
                    let copy = snapshot.join(&path);
                    if self.fs.stat_link(&copy)?.kind == FileKind::Folder {
                        ways.push(path);
                    } else if let Some(stat) = if_exists(self.fs.stat(&copy))? {
                        let sha256 = self.sha256_of(&copy, commit);
                        files.push(HubFile { path, len: stat.len, sha256, cached: Some(copy) });
                    }
                }
                if files.len() > MOST_FILES {
                    return Err(io::Error::other("its snapshot in the cache has too many files"));
                }
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.dedup_by(|a, b| a.path == b.path);
        Ok(files)
    }

    /// A blob in the repository's own `blobs` is named by its SHA-256, unless Git's ids have 64
    /// digits too. A blob that repositories share is named by its Xet hash, which looks the same.
    fn sha256_of(&self, entry: &Path, commit: &str) -> Option<Sha256> {
        let blob =
            folder_of(entry).join(self.fs.read_link(entry).ok().filter(|_| commit.len() == 40)?);
        let place = self.fs.stat(folder_of(&blob)).ok()?;
        if !self.folders.iter().any(|repo| leads_to(self.fs, &repo.join("blobs"), &place)) {
            return None;
        }
        parse_sha256(blob.file_name()?.as_encoded_bytes())
    }
}

/// `models--U--R`, if `path` is `models--U--R/<section>/<anything>`.
pub(super) fn repo_folder<'a>(path: &'a Path, section: &str) -> Option<&'a Path> {
    let repo = path.parent().filter(|parent| parent.ends_with(section))?.parent()?;
    let name = repo.file_name()?.to_str()?;
    ["models--", "datasets--", "spaces--"].iter().any(|kind| name.starts_with(kind)).then_some(repo)
}

/// A path in one of the cache's snapshots.
pub(super) struct InSnapshot<'p> {
    /// The folder `models--USER--NAME`.
    pub repo: &'p Path,
    pub commit: &'p str,
    pub in_repo: &'p Path,
}

impl<'p> InSnapshot<'p> {
    pub fn of(path: &'p Path) -> Option<Self> {
        path.ancestors().find_map(|snapshot| {
            Some(Self {
                repo: repo_folder(snapshot, "snapshots")?,
                commit: snapshot.file_name()?.to_str()?,
                in_repo: path.strip_prefix(snapshot).ok()?,
            })
        })
    }

    /// Its address, with or without the commit.
    pub fn address(&self, names_commit: bool) -> Option<String> {
        let id = self.repo.file_name()?.to_str()?.replace("--", "/");
        let mut address = format!("hf://{}", id.strip_prefix("models/").unwrap_or(&id));
        if names_commit {
            address += &format!("@{}", self.commit);
        }
        for part in self.in_repo {
            address += &format!("/{}", part.to_str()?);
        }
        Some(address)
    }
}

/// The address that a local path was downloaded from, with its commit. Only the cache records that.
pub(crate) fn origin_of(dirs: &DirCache<'_>, path: &Path) -> Option<PathBuf> {
    dirs.hops(path).iter().find_map(|hop| InSnapshot::of(hop)?.address(true)).map(PathBuf::from)
}
