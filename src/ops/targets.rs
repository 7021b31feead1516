//! Finds every model that the arguments of `verify`, `hash` or `edit` mean, and what they leave out.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::batch::{Unchecked, UncheckedReason};
use crate::checksums::{Checksums, is_list_name};
use crate::discover::{
    Candidate, Discovery, Folder, Reach, Walk, is_hidden, model_folders_only_below,
};
use crate::progress::{Observer, stop_if_cancelled};
use crate::remedy::{Flag, phrase};
use crate::source::{
    DirCache, Listing, Overlay, holds_manifests, list_models, mount_all, store_of, without_secrets,
};
use crate::storage::{Capabilities, FileKind, FileSystem, folder_of};
use crate::{Code, Error, Finding};

#[derive(Default)]
pub(super) struct Targets {
    pub models: Vec<Candidate>,
    /// One error for each path that leads to no model. Each has a `file`.
    pub failures: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// The arguments, with each address replaced by the paths that it was mounted at.
    pub paths: Vec<PathBuf>,
    /// The folders that were searched together with their subfolders.
    pub roots: Vec<PathBuf>,
    /// The folders in and below the roots that have a list of checksums.
    pub folders_with_lists: BTreeSet<PathBuf>,
    /// The folders that were searched, each with the names of its files.
    pub folders: Vec<Folder>,
}

/// Whether a verb that only reads has to search subfolders although the user has not asked for it.
/// A download often has a folder of its own inside the one that the user knows.
pub(super) fn needs_subfolders(fs: &dyn FileSystem, arguments: &[PathBuf]) -> bool {
    arguments.iter().any(|path| !model_folders_only_below(fs, path).is_empty())
}

impl Targets {
    /// For a verb that only reads.
    pub fn find(
        fs: &Overlay<'_>,
        observer: &dyn Observer,
        arguments: &[PathBuf],
        recursive: bool,
    ) -> Self {
        let mut targets = Self::find_with_repeats(fs, observer, arguments, recursive);
        let named = Discovery { candidates: targets.models, ..Discovery::default() };
        targets.models = named.with_siblings(fs).candidates;
        let mut finder = Finder { fs, observer, targets };
        if recursive {
            finder.drop_repeated_models();
        }
        finder.targets
    }

    /// A model is among these once for each path that leads to it.
    pub fn find_with_repeats(
        fs: &Overlay<'_>,
        observer: &dyn Observer,
        arguments: &[PathBuf],
        recursive: bool,
    ) -> Self {
        let mut finder = Finder { fs, observer, targets: Self::default() };
        if recursive {
            finder.find_recursively(arguments);
        } else {
            finder.find_directly(arguments);
        }
        finder.targets
    }
}

struct Finder<'a, 'fs> {
    fs: &'a Overlay<'fs>,
    observer: &'a dyn Observer,
    targets: Targets,
}

impl Finder<'_, '_> {
    fn find_directly(&mut self, arguments: &[PathBuf]) {
        self.targets.paths = arguments.iter().flat_map(|argument| self.mount(argument)).collect();
        self.add(Discovery::of(self.fs, &self.targets.paths));

        let folders: Vec<_> =
            arguments.iter().filter(|path| is_local_folder(self.fs, path)).collect();
        let mut with_models_below = HashSet::new();
        for &folder in &folders {
            let earlier = self.targets.unchecked.len();
            let walk = Walk::of(self.fs, self.observer, folder, Reach::ONE_FOLDER);
            self.targets.folders.extend(walk.folders);
            for subfolder in walk.not_reached {
                self.glance_into(folder, &subfolder);
            }
            if self.targets.unchecked[earlier..]
                .iter()
                .any(|u| u.reason == UncheckedReason::Subfolder)
            {
                with_models_below.insert(folder);
            }
        }
        self.forget_unchecked_among(folders.iter().map(|folder| folder.as_path()));
        for failure in &mut self.targets.failures {
            let has_models_below = match failure.code {
                Code::NoModel => {
                    failure.file.as_ref().is_some_and(|f| with_models_below.contains(f))
                }
                code => code == Code::AmbiguousModel,
            };
            if has_models_below {
                let hint = phrase![
                    "name one model or subfolder, or add ",
                    Flag::Recursive,
                    " to include them all"
                ];
                *failure = failure.clone().hint(hint);
            }
        }
    }

    fn find_recursively(&mut self, arguments: &[PathBuf]) {
        let (roots, others): (Vec<_>, Vec<_>) =
            arguments.iter().cloned().partition(|path| is_local_folder(self.fs, path));
        for argument in &others {
            self.add_all_at(argument);
        }
        self.add(Discovery::of(self.fs, &self.targets.paths));
        for root in &roots {
            self.add_tree(root);
        }
        let entered: Vec<_> =
            self.targets.folders.iter().map(|folder| folder.path.clone()).collect();
        self.forget_unchecked_among(entered.iter().map(PathBuf::as_path));
        let mut seen = HashSet::new();
        let key = |failure: &Finding| (failure.code, failure.file.clone(), failure.details.clone());
        self.targets.failures.retain(|failure| seen.insert(key(failure)));
        self.targets.paths.extend(roots.iter().cloned());
        self.targets.roots = roots;
    }

    /// A file that was named and is not a model fails, where merge passes over it.
    fn add(&mut self, Discovery { candidates, findings, bystanders, .. }: Discovery) {
        self.targets.models.extend(candidates);
        self.targets.failures.extend(findings);
        self.targets.failures.extend(bystanders);
    }

    /// Problems that name no file are put down to the argument.
    fn add_failure(&mut self, argument: &Path, error: Error) {
        for mut problem in error.into_problems() {
            problem.file.get_or_insert_with(|| without_secrets(argument));
            self.targets.failures.push(problem);
        }
    }

    /// Each address is mounted on its own, so that one that fails does not stop the others.
    fn mount(&mut self, argument: &PathBuf) -> Vec<PathBuf> {
        match mount_all(self.fs, std::slice::from_ref(argument), &[]) {
            Ok(mounted) => mounted.paths,
            Err(error) => {
                self.add_failure(argument, error);
                Vec::new()
            }
        }
    }

    /// Takes every model at a file or an address, however many there are.
    fn add_all_at(&mut self, argument: &PathBuf) {
        match list_models(self.fs, argument) {
            Err(error) => self.add_failure(argument, error),
            Ok(Listing::Addresses(addresses, others)) => self.add_models(&addresses, others),
            Ok(Listing::OneAtMost) => {
                let others = store_of(argument).other_files(self.fs, argument);
                self.add_models(std::slice::from_ref(argument), others);
            }
            // One at a time, so that incomplete sets in two folders are not taken for one set.
            Ok(Listing::Files(models)) => {
                models.iter().for_each(|files| self.add(Discovery::of(self.fs, &files[..1])));
            }
        }
    }

    fn add_models(&mut self, arguments: &[PathBuf], others: Vec<Result<PathBuf, Finding>>) {
        for argument in arguments {
            let paths = self.mount(argument);
            self.targets.paths.extend(paths);
        }
        for other in others {
            match other {
                Ok(path) => self.targets.paths.push(path),
                Err(problem) => self.targets.failures.push(problem),
            }
        }
    }

    fn add_tree(&mut self, root: &Path) {
        let walk = Walk::of(self.fs, self.observer, root, Reach::VISIBLE_TREE);
        let before = (self.targets.models.len(), self.targets.failures.len());
        self.targets.failures.extend(walk.unreadable);
        for folder in &walk.folders {
            if self.observer.is_cancelled() {
                break;
            }
            self.add_folder(folder);
        }
        if let Err(error) = stop_if_cancelled(self.observer) {
            self.add_failure(root, error);
        }
        for hidden in &walk.hidden {
            self.glance_into(root, hidden);
        }
        for link in &walk.broken_links {
            self.targets.unchecked.push(Unchecked::new(link, UncheckedReason::BrokenLink));
        }
        if before == (self.targets.models.len(), self.targets.failures.len()) {
            let predicate = "holds no GGUF model, and neither do its visible subfolders";
            let problem = Finding::about(root, Code::NoModel, predicate);
            self.targets
                .failures
                .push(problem.hint("give a folder that has models, or a model's file"));
        }
        self.targets.folders.extend(walk.folders);
    }

    fn add_folder(&mut self, folder: &Folder) {
        // These are read together with the store's blobs.
        if holds_manifests(self.fs, &folder.path) && !folder.has_model_by_content(self.fs) {
            return;
        }
        let before = (self.targets.models.len(), self.targets.failures.len());
        let mut known = HashSet::new();
        if folder.may_hold_models() {
            let mut found = Discovery::of(self.fs, std::slice::from_ref(&folder.path));
            // Most folders of a tree hold no model, and that is a fault only if one was begun there.
            if !folder.has_unfinished_model() {
                found.findings.retain(|finding| finding.code != Code::NoModel);
            }
            known.extend(found.candidates.iter().flat_map(|model| model.paths.clone()));
            self.add(found);
        }
        let (mut blobs, problems) = folder.stored_models(self.fs);
        blobs.retain(|blob| !known.contains(blob));
        self.add(Discovery::of(self.fs, &blobs));
        self.targets.failures.extend(problems);
        let has_found_nothing = before == (self.targets.models.len(), self.targets.failures.len());
        if has_found_nothing && folder.has_model(self.fs) {
            let path = folder.path.join("");
            self.targets.unchecked.push(Unchecked::new(&path, UncheckedReason::OddName));
        }
        if folder.files.iter().any(|name| is_list_name(name)) {
            self.targets.folders_with_lists.insert(folder.path.clone());
        }
    }

    /// Notes the folders with models at and below `folder`, which is under `root` and is left out.
    fn glance_into(&mut self, root: &Path, folder: &Path) {
        let walk = Walk::of(self.fs, self.observer, folder, Reach::GLANCE);
        let mut note = |path: &Path, reason| {
            self.targets.unchecked.push(Unchecked::new(&path.join(""), reason));
        };
        for found in walk.folders.iter().filter(|found| found.has_model(self.fs)) {
            if found.path.strip_prefix(root).is_ok_and(|way| way.iter().any(is_hidden)) {
                note(&found.path, UncheckedReason::Hidden);
            } else {
                note(&found.path, UncheckedReason::Subfolder);
            }
        }
        for path in walk.unreadable.iter().filter_map(|problem| problem.file.as_deref()) {
            note(path, UncheckedReason::Unreadable);
        }
        if !walk.not_reached.is_empty() {
            note(folder, UncheckedReason::TooLarge);
        }
    }

    /// A folder that one argument leaves out may be covered by another, or be noted twice.
    fn forget_unchecked_among<'p>(&mut self, covered: impl Iterator<Item = &'p Path>) {
        if self.targets.unchecked.is_empty() {
            return;
        }
        let resolve = |path: &Path| self.fs.canonical(path).unwrap_or_else(|_| path.to_owned());
        let covered: HashSet<_> = covered.map(resolve).collect();
        let mut seen = HashSet::new();
        self.targets.unchecked.retain(|unchecked| {
            let path = resolve(&unchecked.path);
            // These are about what is inside the folder, so reading the folder does not settle them.
            let is_about_contents =
                matches!(unchecked.reason, UncheckedReason::TooLarge | UncheckedReason::OddName);
            (is_about_contents || !covered.contains(&path))
                && seen.insert((path, is_about_contents))
        });
    }

    /// Keeps one of the models that consist of the same files, and if it can, one that is no link.
    fn drop_repeated_models(&mut self) {
        let (fs, models) = (self.fs, std::mem::take(&mut self.targets.models));
        let resolve = |path: &Path| fs.canonical(path).unwrap_or_else(|_| path.to_owned());
        let place = |file: &Path| (resolve(folder_of(file)), file.file_name().map(PathBuf::from));
        let is_link = |file: &Path| fs.stat_link(file).is_ok_and(|s| s.kind == FileKind::Symlink);
        let dirs = DirCache::new(fs);
        let listed = |model: &Candidate| -> HashSet<_> {
            let lines = model.paths.iter().flat_map(|file| Checksums::listed_for(&dirs, file));
            lines.map(|line| line.sha256).collect()
        };
        let mut order: Vec<_> = (0..models.len()).collect();
        order.sort_by_cached_key(|&index| is_link(&models[index].paths[0]));

        let (mut first_by_files, mut places) = (HashMap::new(), HashSet::new());
        let mut repeated = HashSet::new();
        for index in order {
            let model = &models[index];
            if !places.insert(model.paths.iter().map(|file| place(file)).collect::<Vec<_>>()) {
                repeated.insert(index);
                continue;
            }
            let files: Vec<_> = model.paths.iter().map(|file| resolve(file)).collect();
            let first = *first_by_files.entry(files).or_insert(index);
            // A list beside or above the links may have a checksum that the files themselves lack.
            let has_own_checksums = || {
                self.targets.folders_with_lists.contains(folder_of(&model.paths[0]))
                    || !listed(model).is_subset(&listed(&models[first]))
            };
            if first != index && !has_own_checksums() {
                repeated.insert(index);
                let reason = UncheckedReason::SameAs(models[first].label.clone());
                self.targets.unchecked.push(Unchecked::new(&model.label, reason));
            }
        }
        let kept = models.into_iter().enumerate().filter(|(index, _)| !repeated.contains(index));
        self.targets.models = kept.map(|(_, model)| model).collect();
    }
}

pub(super) fn is_local_folder(fs: &dyn FileSystem, path: &Path) -> bool {
    Capabilities::of(path).has_neighbours
        && fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::Folder)
}
