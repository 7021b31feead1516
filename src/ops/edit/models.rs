//! Finds the models that the arguments of an edit mean.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::options::EditOptions;
use crate::discover::Candidate;
use crate::engine::Engine;
use crate::model::edits::{EditPaths, EditRecord};
use crate::ops::batch::{NearbyJobs, Unchecked, UncheckedReason};
use crate::ops::targets::Targets;
use crate::source::{MemberName, Overlay};
use crate::storage::{Capabilities, FileKind, FileSystem, folder_of};
use crate::{Code, Finding};

/// One model of a run.
pub(super) struct Target {
    /// What an edit of this model alone would be given.
    pub paths: Vec<PathBuf>,
    /// The other paths to its first file that the arguments mean, such as symbolic links.
    pub links: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct FoundModels {
    pub targets: Vec<Target>,
    pub candidates: Vec<Candidate>,
    /// The errors about paths that lead to no model.
    pub failures: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// The folders that were searched as a whole.
    pub folders: Vec<PathBuf>,
}

impl FoundModels {
    /// No address is opened, because only a local file can be edited in place.
    pub fn of(Engine { fs, observer, .. }: Engine<'_>, options: &EditOptions) -> Self {
        let is_local = |path: &PathBuf| Capabilities::of(path).can_change;
        let (local, addresses): (Vec<_>, Vec<_>) =
            options.model.iter().cloned().partition(is_local);
        let Targets { models, mut failures, mut unchecked, folders, .. } =
            Targets::find_with_repeats(
                &Overlay::new(fs, observer),
                observer,
                &local,
                options.recursive,
            );
        let mut folders: Vec<_> = folders.into_iter().map(|folder| folder.path).collect();
        let mut targets = without_repeats(fs, &models);

        // The user has not named what a link in a folder leads to, so that must not change.
        let places: Vec<_> = local.iter().filter_map(|path| fs.canonical(path).ok()).collect();
        let is_outside = |path: &Path| {
            let is_named = |real: PathBuf| places.iter().any(|place| real.starts_with(place));
            local.iter().any(|folder| path.starts_with(folder))
                && fs.canonical(path).is_ok_and(|real| !is_named(real))
        };
        if options.recursive || models.len() > 1 {
            folders.retain(|folder| !is_outside(folder));
            failures.retain(|failure| !failure.file.as_deref().is_some_and(is_outside));
            for target in targets.extract_if(.., |it| it.paths.iter().all(|p| is_outside(p))) {
                unchecked.push(Unchecked::new(&target.paths[0], UncheckedReason::Outside));
            }
            if let Some(model) = models.first().filter(|_| targets.is_empty()) {
                let predicate = "is reached through a link, and so is every other model here";
                let problem = Finding::about(&model.paths[0], Code::NotEditable, predicate);
                failures.push(
                    problem.hint("give the real files, or copy the models and edit the copies"),
                );
            }
        }

        for file in absent_files(fs, options, &folders) {
            let is_about_it = |path: &Path| file == path || file.starts_with(path);
            failures.retain(|failure| {
                let is_lack = matches!(failure.code, Code::NoModel | Code::NoSuchPath);
                !(is_lack && failure.file.as_deref().is_some_and(is_about_it))
            });
            if !targets.iter().any(|target| are_of_one_set(&target.paths[0], &file)) {
                targets.push(Target { paths: vec![file], links: Vec::new() });
            }
        }
        // Each of these is refused later, in the words of its store.
        targets
            .extend(addresses.into_iter().map(|path| Target { paths: vec![path], links: vec![] }));

        let (jobs, mut explained) = (NearbyJobs::find(fs, &local, options.recursive), Vec::new());
        for failure in failures {
            let (path, mut problems) = (failure.file.clone().unwrap_or_default(), vec![failure]);
            jobs.explain_failure(fs, &path, &mut problems);
            explained.extend(problems);
        }
        Self { targets, candidates: models, failures: explained, unchecked, folders }
    }
}

/// A model that was given twice, or also through a link, is edited once and by its own path.
fn without_repeats(fs: &dyn FileSystem, models: &[Candidate]) -> Vec<Target> {
    let is_link = |file: &Path| fs.stat_link(file).is_ok_and(|stat| stat.kind == FileKind::Symlink);
    let (mut targets, mut places) = (Vec::<Target>::new(), HashMap::new());
    for Candidate { paths, .. } in models {
        let real = fs.canonical(&paths[0]).unwrap_or_else(|_| paths[0].clone());
        let place = *places.entry(real).or_insert(targets.len());
        let Some(target) = targets.get_mut(place) else {
            targets.push(Target { paths: paths.clone(), links: Vec::new() });
            continue;
        };
        let mut other = paths.clone();
        if is_link(&target.paths[0]) && !is_link(&paths[0]) {
            std::mem::swap(&mut target.paths, &mut other);
        }
        target.links.push(other.swap_remove(0));
    }
    targets
}

/// The files that are absent because an edit was interrupted while it replaced them. A shell's
/// pattern no longer finds such a file, so one beside the arguments counts if it has this very edit.
fn absent_files(fs: &dyn FileSystem, options: &EditOptions, searched: &[PathBuf]) -> Vec<PathBuf> {
    let beside = options.model.iter().filter(|path| Capabilities::of(path).can_change);
    let beside = beside.filter(|path| !searched.contains(path)).map(|path| path.with_file_name(""));
    let mut files = Vec::new();
    for folder in BTreeSet::from_iter(beside.chain(searched.iter().cloned())) {
        // The edit of each model reports a folder that cannot be read.
        let names = fs.list(folder_of(&folder.join("file"))).unwrap_or_default();
        for paths in names.iter().filter_map(|name| EditPaths::of_journal(&folder.join(name))) {
            let Ok(Some(record)) = EditRecord::read(fs, &paths.journal) else { continue };
            let is_named = searched.contains(&folder) || options.model.contains(&paths.file);
            let is_same_edit = record.flags.identity == options.flags().identity;
            let is_meant = is_named || is_same_edit && options.model.len() > 1;
            if is_meant && fs.stat_link(&paths.file).is_err() {
                files.push(paths.file);
            }
        }
    }
    files
}

fn are_of_one_set(one: &Path, other: &Path) -> bool {
    let family = |path| MemberName::of(path).map(|name| name.family);
    folder_of(one) == folder_of(other) && family(one).is_some() && family(one) == family(other)
}
