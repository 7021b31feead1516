//! The list that the user gave with `--checksums`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::coverage::FilesOfRun;
use super::lines::read_lines;
use super::list::ChecksumList;
use super::list_files::OpenList;
use super::manifest::Manifest;
use super::placement::{ListPlacement, whole_path};
use super::search::LIST_FORM;
use crate::discover::Candidate;
use crate::model::Model;
use crate::source::{DirCache, Sha256, without_secrets};
use crate::storage::{FileKind, FileSystem, is_address};
use crate::{Code, Finding};

/// The list is read once, as it may be a pipe.
pub(crate) struct GivenList {
    pub(super) list: OpenList,
    manifest: Option<Manifest>,
    /// It covers some model of this run, so it need not cover each.
    pub(super) is_shared: bool,
    /// The models of this run are all that a search of folders has found.
    is_for_tree: bool,
    /// The user asks whether the files match as they are, so no record of an edit answers for them.
    pub is_about_present_bytes: bool,
}

/// A file that the list names, and that belongs to no model of the run.
pub(crate) struct ListedFile {
    pub path: PathBuf,
    /// `None` for a model that a manifest names.
    pub sha256: Option<Sha256>,
}

impl GivenList {
    pub fn read(fs: &dyn FileSystem, path: &Path) -> Result<Self, Finding> {
        if is_address(path) {
            let problem =
                Finding::about(&without_secrets(path), Code::Usage, "is not a local file");
            return Err(problem.hint("download the list first, and give the path of that file"));
        }
        let lines = read_lines(fs, path)?;
        let file = fs.stat(path).ok().filter(|stat| stat.kind == FileKind::File);
        let (content, modified) = (ChecksumList::parse(&lines), file.map(|stat| stat.modified));
        let list = OpenList { path: path.to_owned(), content, modified };
        let manifest = Manifest::parse(path, &lines);
        Ok(Self {
            list,
            manifest,
            is_shared: false,
            is_for_tree: false,
            is_about_present_bytes: false,
        })
    }

    /// Prepares the list for these models, which the user has named.
    pub fn share_among(&mut self, models: &[Candidate]) {
        let mut files = models.iter().flat_map(|model| &model.paths);
        self.is_shared = files.any(|file| self.list.content.look_up(file) != Ok(None));
        if let Some(manifest) = &mut self.manifest {
            manifest.share_among(models, false);
        }
    }

    /// The listed paths that fit none of these files.
    pub fn paths_not_among(&self, files: &FilesOfRun) -> Vec<PathBuf> {
        files.unused_paths(&self.list)
    }

    /// Prepares the lines about files for all the models below `roots`. Each line is then only for
    /// the file at its path. Returns the files on the lines that no model answers for.
    pub fn share_among_tree(
        &mut self,
        dirs: &DirCache<'_>,
        models: &[Candidate],
        roots: &[PathBuf],
    ) -> Vec<ListedFile> {
        let (files, content) = (FilesOfRun::of(dirs, models), &mut self.list.content);
        if roots.is_empty() {
            content.reserve_for(files.paths.iter().map(PathBuf::as_path));
        }
        let (mut indexes, mut fits) = (Vec::new(), Vec::new());
        for file in &files.paths {
            for (index, listed) in content.paths_fitting(file) {
                indexes.push(index);
                fits.push((listed, file.as_path()));
            }
        }
        let placement = ListPlacement::new(dirs, &self.list.path, roots, &fits);
        let mut owners = HashMap::<_, Vec<_>>::new();
        for (index, (listed, file)) in indexes.into_iter().zip(fits) {
            if placement.leads_to(listed, file) {
                owners.entry(index).or_default().push(file.to_owned());
            }
        }
        self.is_shared = !owners.is_empty();

        let mut others = Vec::new();
        for (index, entry) in content.entries().iter().enumerate() {
            if owners.contains_key(&index) || !entry.has_whole_name() {
                continue;
            }
            let path = placement.locate(&entry.names());
            let exists = dirs.fs.stat(&path).is_ok();
            self.is_shared |= exists && placement.is_in_tree(&path) || files.has_set_of(&path);
            if exists || !files.has_set_of(&path) {
                others.push(ListedFile {
                    path: placement.as_shown(&path),
                    sha256: Some(entry.sha256),
                });
            }
            owners.insert(index, vec![path]);
        }
        content.assign(owners);
        others
    }

    /// Prepares the lines about tensors for all the models below `roots`. Returns the paths of the
    /// models that those lines name, and that are not among these.
    pub fn share_manifest_among_tree(
        &mut self,
        dirs: &DirCache<'_>,
        models: &[Candidate],
        roots: &[PathBuf],
    ) -> Vec<PathBuf> {
        self.is_for_tree = true;
        let Some(manifest) = &mut self.manifest else { return Vec::new() };
        manifest.share_among(models, true);
        let places: Vec<_> = models.iter().map(|model| whole_path(dirs, &model.label)).collect();
        let fits: Vec<_> = places.iter().flat_map(|place| manifest.paths_fitting(place)).collect();
        let placement = ListPlacement::new(dirs, &self.list.path, roots, &fits);
        let unused = manifest.unused_paths(models).into_iter();
        unused.map(|path| placement.as_shown(&placement.locate(&[path]))).collect()
    }

    /// An error if some line was meant to have a file's checksum, but cannot be read.
    pub fn damaged_lines(&self) -> Option<Finding> {
        let mut lines = self.list.content.damaged_lines();
        let predicate = format!("has no valid SHA-256 or no whole path on line {}", lines.next()?);
        let problem = Finding::about(&self.list.path, Code::BadChecksumList, predicate);
        Some(problem.and_more(lines.count() as u64).hint(LIST_FORM))
    }

    /// A list may have lines for files, for tensors, or both.
    pub fn is_about_files(&self) -> bool {
        self.manifest.is_none() || !self.list.content.is_empty()
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.manifest.as_ref()
    }

    /// The manifest, unless it is one for a tree and leaves this model out.
    pub fn manifest_for(&self, model: &Model) -> Option<&Manifest> {
        let manifest = self.manifest.as_ref()?;
        let is_by_path = self.is_for_tree && manifest.names_any_model();
        if is_by_path && manifest.lines_naming(model).is_empty() {
            return None;
        }
        Some(manifest)
    }
}
