//! The list that the user gave, and the lines of any list that no model of a run answers for.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::entries::ListEntry;
use super::lines::read_lines;
use super::list::ChecksumList;
use super::list_files::{FolderLists, OpenList, subject_of_list};
use super::manifest::Manifest;
use super::path_index::components;
use super::placement::{ListPlacement, whole_folder, whole_path};
use super::search::LIST_FORM;
use crate::discover::{Candidate, is_named_as_gguf, member_name};
use crate::model::Model;
use crate::source::{DirCache, Family, NameStyle, Sha256, without_secrets};
use crate::storage::{
    FileKind, FileSystem, STANDARD_INPUT, folder_of, is_address, leads_to, name_from_bytes,
};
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
        let is_piped = path == Path::new(STANDARD_INPUT);
        let file = fs.stat(path).ok().filter(|stat| stat.kind == FileKind::File && !is_piped);
        // Messages use this name. Like `-`, it puts the list in the current folder.
        let path = if is_piped { Path::new("standard input") } else { path };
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

    /// The listed paths that fit none of these files, in whatever folder.
    pub fn paths_not_among(&self, files: &FilesOfRun) -> Vec<PathBuf> {
        let used: HashSet<_> =
            files.paths.iter().flat_map(|file| self.list.entries_for(file)).collect();
        let families: BTreeSet<_> = files.sets.iter().map(|(_, family)| family).collect();
        let entries = self.list.content.entries.iter().enumerate();
        let unused =
            entries.filter(|(index, entry)| !used.contains(index) && entry.has_whole_name());
        let paths = unused.map(|(_, entry)| PathBuf::from(name_from_bytes(&entry.name)));
        paths
            .filter(|path| !member_name(path).is_some_and(|n| families.contains(&n.family)))
            .collect()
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
            content.named.reserve_for(files.paths.iter().map(PathBuf::as_path));
        }
        let fitting = |file| content.paths_fitting(file).into_iter().map(move |path| (path, file));
        let fits: Vec<_> = files.paths.iter().map(PathBuf::as_path).flat_map(fitting).collect();
        let placement = ListPlacement::new(dirs, &self.list.path, roots, &fits);
        let mut owners = HashMap::<_, Vec<_>>::new();
        for (listed, file) in fits {
            if placement.leads_to(&listed.text, file) {
                owners.entry(listed.entry).or_default().push(file.to_owned());
            }
        }
        self.is_shared = !owners.is_empty();

        let mut others = Vec::new();
        for (index, entry) in content.entries.iter().enumerate() {
            if owners.contains_key(&index) || !entry.has_whole_name() {
                continue;
            }
            let path = placement.locate(&entry.names());
            let exists = dirs.fs.stat(&path).is_ok();
            self.is_shared |= exists && placement.is_in_tree(&path) || files.has_set_of(&path);
            if exists || !files.has_set_of(&path) {
                let sha256 = Some(entry.sha256);
                others.push(ListedFile { path: placement.as_shown(&path), sha256 });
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

/// The files of all the models of a run, by their absolute paths.
pub(crate) struct FilesOfRun {
    paths: BTreeSet<PathBuf>,
    sets: BTreeSet<(PathBuf, Family)>,
}

impl FilesOfRun {
    pub fn of(dirs: &DirCache<'_>, models: &[Candidate]) -> Self {
        let (mut paths, mut sets) = (BTreeSet::new(), BTreeSet::new());
        for file in models.iter().flat_map(|model| &model.paths) {
            let path = whole_path(dirs, file);
            if let Some(name) = member_name(file) {
                // Raw parts are also held against the checksum of the file that they were cut from.
                if name.family.style != NameStyle::Shard {
                    paths.insert(path.with_file_name(name.family.merged_name()));
                }
                sets.insert((folder_of(&path).to_owned(), name.family));
            }
            paths.insert(path);
        }
        Self { paths, sets }
    }

    /// Whether the file belongs to one of the sets. That set's verdict says so if it is missing.
    fn has_set_of(&self, path: &Path) -> bool {
        member_name(path)
            .is_some_and(|name| self.sets.contains(&(folder_of(path).into(), name.family)))
    }

    /// What the lists in `folder` name besides these models. The list `except` is left out.
    pub fn others_listed_in(
        &self,
        dirs: &DirCache<'_>,
        folder: &Path,
        except: Option<&Path>,
    ) -> Vec<OtherFile> {
        let (whole, except) =
            (whole_folder(dirs, folder), except.and_then(|p| dirs.fs.stat(p).ok()));
        let mut others = Vec::new();
        for list in &FolderLists::of(dirs, &whole).lists {
            if except.is_some_and(|except| leads_to(dirs.fs, &list.path, &except)) {
                continue;
            }
            for (index, entry) in list.content.entries.iter().enumerate() {
                let ways = ways_to_file(list, entry);
                let is_meant = |way: &&PathBuf| {
                    let path = whole.join(way);
                    (self.paths.contains(&path)
                        || self.has_set_of(&path)
                        || dirs.fs.stat(&path).is_ok())
                        && list.entries_for(&path).contains(&index)
                };
                match ways.iter().find(is_meant) {
                    // A model that is left out of the run has a note of its own.
                    Some(way) if is_named_as_gguf(way) || self.paths.contains(&whole.join(way)) => {
                    }
                    Some(way) => others.push(OtherFile::NoModel(folder.join(way))),
                    None if ways.is_empty() => {}
                    None => others.push(OtherFile::Absent(folder.join(&ways[0]))),
                }
            }
        }
        others
    }
}

/// A file that a list names, and that is not checked.
pub(crate) enum OtherFile {
    Absent(PathBuf),
    NoModel(PathBuf),
}

/// The paths from the list's folder that the entry may mean, the likeliest first. The list may have
/// been made in a folder above its own.
fn ways_to_file(list: &OpenList, entry: &ListEntry) -> Vec<PathBuf> {
    let mut ways = Vec::new();
    if entry.has_whole_name() {
        let parts = components(&entry.name);
        let ends = (0..parts.len()).map(|start| parts[start..].iter().map(|p| name_from_bytes(p)));
        ways.extend(ends.map(PathBuf::from_iter));
        let is_absolute = entry.name.starts_with(b"/") || parts[0].ends_with(b":");
        if is_absolute {
            ways.reverse();
        }
        let others = entry.names().into_iter().map(|name| PathBuf::from(name_from_bytes(name)));
        ways.extend(others.filter(|way| way.is_relative()));
    }
    if let Some(subject) = list.path.file_name().and_then(subject_of_list) {
        ways.push(name_from_bytes(subject).into());
        ways.push(name_from_bytes(&[subject, b".gguf"].concat()).into());
    }
    ways
}
