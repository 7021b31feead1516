//! Walks a tree of folders, and tells from the names in each whether it may hold a model.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::name_additions::is_download_in_progress;
use crate::Finding;
use crate::progress::Observer;
use crate::record::OwnFile;
use crate::source::{BlobIndex, DirCache, has_model_name, sha256_in_name};
use crate::storage::{Capabilities, FileKind, FileSystem};

/// Folders whose files may be named like models and are never models of the user's: Git's own
/// store, and the empty files by which Hugging Face's cache remembers what a repository lacks.
const NEVER_ENTERED: [&str; 2] = [".git", ".no_exist"];

/// Folders that a system keeps on a disk. They count as hidden, because most users may not read them.
const SYSTEM_FOLDERS: [&str; 3] = ["lost+found", "System Volume Information", "$RECYCLE.BIN"];

pub(crate) fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || SYSTEM_FOLDERS.iter().any(|own| name == *own)
}

/// Whether the name is that of a GGUF file, a shard or a raw part.
fn is_model_name(name: &OsStr) -> bool {
    let is_macos_twin = name.as_encoded_bytes().starts_with(b"._");
    !is_macos_twin && has_model_name(Path::new(name))
}

/// A downloader may add to a model's name on either side.
fn has_gguf_in_name(name: &OsStr) -> bool {
    memchr::memmem::find(&name.as_encoded_bytes().to_ascii_lowercase(), b".gguf").is_some()
}

/// Only a regular file is opened, because opening a pipe would wait for a writer.
fn starts_like_gguf(fs: &dyn FileSystem, path: &Path) -> io::Result<bool> {
    Ok(fs.stat(path)?.kind == FileKind::File && fs.read_start(path, 4)? == b"GGUF")
}

/// A folder, and the names of what is in it besides folders.
pub(crate) struct Folder {
    pub path: PathBuf,
    pub files: Vec<OsString>,
}

impl Folder {
    /// Whether it is worth asking which models the folder holds.
    pub fn may_hold_models(&self) -> bool {
        self.files.iter().any(|name| has_gguf_in_name(name) || is_model_name(name))
    }

    /// Whether the folder has a model's file, under its own name or as a downloader has saved it.
    pub fn has_model(&self, fs: &dyn FileSystem) -> bool {
        let is_renamed_model = |name: &OsString| {
            has_gguf_in_name(name) && starts_like_gguf(fs, &self.path.join(name)).unwrap_or(false)
        };
        self.files.iter().any(|name| is_model_name(name))
            || self.files.iter().any(is_renamed_model)
            || !self.blob_models(fs).is_empty()
    }

    /// Whether any file starts as a GGUF file does, whatever its name is.
    pub fn has_model_by_content(&self, fs: &dyn FileSystem) -> bool {
        self.files.iter().any(|name| starts_like_gguf(fs, &self.path.join(name)).unwrap_or(false))
    }

    /// Whether a download, a merge or a split has begun to write a model here.
    pub fn has_unfinished_model(&self) -> bool {
        let is_unfinished = |name: &Path| {
            let kind = OwnFile::named(name);
            is_download_in_progress(name)
                || matches!(kind, Some(OwnFile::Partial | OwnFile::DownloadJournal))
        };
        self.files.iter().any(|name| has_gguf_in_name(name) && is_unfinished(Path::new(name)))
    }

    /// The files of the models in a store's folder of blobs, and what is wrong with its manifests.
    /// A blob whose first bytes are damaged is known to be a model only from those.
    pub fn stored_models(&self, fs: &dyn FileSystem) -> (Vec<PathBuf>, Vec<Finding>) {
        let has_blobs = self.files.iter().any(|name| sha256_in_name(Path::new(name)).is_some());
        if !has_blobs && !self.path.ends_with("blobs") {
            return Default::default();
        }
        let index = BlobIndex::of(&DirCache::new(fs), &self.path);
        let mut files = self.blob_models(fs);
        files.retain(|path| !index.has(path.file_name().unwrap_or_default()));
        files.extend(index.models.iter().flatten().map(|name| self.path.join(name)));
        files.sort();
        files.dedup();
        (files, index.problems.clone())
    }

    /// The models among a store's blobs. They have no extension, and lie among templates and licences.
    fn blob_models(&self, fs: &dyn FileSystem) -> Vec<PathBuf> {
        // A blob that cannot be read may be a model, and opening it will report the cause.
        let may_be_gguf = |path: &PathBuf| starts_like_gguf(fs, path).unwrap_or(true);
        let blobs = self.files.iter().filter(|name| sha256_in_name(Path::new(name)).is_some());
        blobs.map(|name| self.path.join(name)).filter(may_be_gguf).collect()
    }
}

/// How far a walk goes.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    pub enters_hidden: bool,
    /// No further folder is entered once this many names have been looked at.
    pub most_names: usize,
}

impl Reach {
    /// Every folder that is not hidden.
    pub const VISIBLE_TREE: Self = Self { enters_hidden: false, most_names: usize::MAX };
    /// The first folder alone.
    pub const ONE_FOLDER: Self = Self { enters_hidden: true, most_names: 0 };
    /// Enough to tell the user of models that they may have overlooked, without making them wait.
    pub const GLANCE: Self = Self { enters_hidden: true, most_names: 5_000 };
}

/// What a walk has found. Each list is sorted by path.
#[derive(Default)]
pub(crate) struct Walk {
    /// The folders that were read, each once, however many links lead to it.
    pub folders: Vec<Folder>,
    /// The hidden folders that were not entered.
    pub hidden: Vec<PathBuf>,
    /// The folders that were not entered because the walk had reached its limit or was cancelled.
    pub not_reached: Vec<PathBuf>,
    /// Links that lead nowhere. Any of them may have led to a folder of models.
    pub broken_links: Vec<PathBuf>,
    /// One error for each folder that could not be read.
    pub unreadable: Vec<Finding>,
}

impl Walk {
    /// Reads `root` and the folders below it, and follows links to folders.
    pub fn of(fs: &dyn FileSystem, observer: &dyn Observer, root: &Path, reach: Reach) -> Self {
        let (walk, visited, real, linked) = Default::default();
        let mut walker = Walker { fs, reach, walk, visited, real, linked, names_seen: 0 };
        walker.enter(root);
        // Links come last, so that a folder which has a path of its own is known by that path.
        while let Some(folder) = walker.real.pop_front().or_else(|| walker.linked.pop_front()) {
            if walker.names_seen >= reach.most_names || observer.is_cancelled() {
                walker.walk.not_reached.push(folder);
            } else {
                walker.enter(&folder);
            }
        }
        let mut walk = walker.walk;
        walk.folders.sort_by(|a, b| a.path.cmp(&b.path));
        walk.unreadable.sort_by(|a, b| a.file.cmp(&b.file));
        for paths in [&mut walk.hidden, &mut walk.not_reached, &mut walk.broken_links] {
            paths.sort();
        }
        walk
    }
}

/// The visible folders with models below `path`, if that is a local folder with no model of its own.
pub(crate) fn model_folders_only_below(fs: &dyn FileSystem, path: &Path) -> Vec<PathBuf> {
    let is_folder = Capabilities::of(path).has_neighbours
        && fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::Folder);
    let has_own_model = || {
        let own = Walk::of(fs, &(), path, Reach::ONE_FOLDER).folders;
        own.iter().any(|folder| folder.has_model(fs) || folder.has_unfinished_model())
    };
    if !is_folder || has_own_model() {
        return Vec::new();
    }
    let below = Walk::of(fs, &(), path, Reach { enters_hidden: false, ..Reach::GLANCE }).folders;
    below.into_iter().filter(|folder| folder.has_model(fs)).map(|folder| folder.path).collect()
}

struct Walker<'a> {
    fs: &'a dyn FileSystem,
    reach: Reach,
    walk: Walk,
    /// The resolved paths of the folders that have been entered.
    visited: HashSet<PathBuf>,
    /// The folders that are still to be entered, and the links to folders.
    real: VecDeque<PathBuf>,
    linked: VecDeque<PathBuf>,
    names_seen: usize,
}

impl Walker<'_> {
    fn enter(&mut self, folder: &Path) {
        if let Err(error) = self.read(folder) {
            self.walk.unreadable.push(Finding::io("list", &folder.join(""), &error));
        }
    }

    fn read(&mut self, folder: &Path) -> io::Result<()> {
        let resolved = self.fs.canonical(folder)?;
        if !self.visited.insert(resolved.clone()) {
            return Ok(());
        }
        let mut files = Vec::new();
        for name in self.fs.list(folder)? {
            self.names_seen += 1;
            let path = folder.join(&name);
            let kind = match self.fs.stat_link(&path) {
                Ok(stat) => stat.kind,
                // A downloader may have renamed the file since the folder was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(error),
            };
            if kind == FileKind::Folder {
                self.queue(path, false);
            } else if kind != FileKind::Symlink || self.follow(path, &resolved) {
                files.push(name);
            }
        }
        self.walk.folders.push(Folder { path: folder.to_owned(), files });
        Ok(())
    }

    /// Deals with a link in the folder `resolved`. Returns whether it counts as one of the files.
    fn follow(&mut self, link: PathBuf, resolved: &Path) -> bool {
        match self.fs.stat(&link) {
            Ok(target) if target.kind == FileKind::Folder => {
                // A link to a folder above itself is a loop, and could take in the whole disk.
                if !self.fs.canonical(&link).is_ok_and(|target| resolved.starts_with(target)) {
                    self.queue(link, true);
                }
                false
            }
            Ok(_) => true,
            // Opening the model reports this link as a missing file.
            Err(_) if link.file_name().is_some_and(is_model_name) => true,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.walk.unreadable.push(Finding::io("follow the link", &link, &error));
                false
            }
            Err(_) => {
                self.walk.broken_links.push(link);
                false
            }
        }
    }

    fn queue(&mut self, folder: PathBuf, is_link: bool) {
        let name = folder.file_name().unwrap_or_default();
        if NEVER_ENTERED.iter().any(|never| name == *never) {
            return;
        }
        if is_hidden(name) && !self.reach.enters_hidden {
            self.walk.hidden.push(folder);
        } else if is_link {
            self.linked.push_back(folder);
        } else {
            self.real.push_back(folder);
        }
    }
}
