//! The files that lists of checksums name besides the models of a run of `verify`.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Depth, Verdict, VerifyOptions};
use crate::check::data::sha256_of_file;
use crate::check::{Check, CheckKind};
use crate::checksums::{
    FilesOfRun, GivenList, ListedFile, OtherFile, Published, origin_path, read_origin,
};
use crate::discover::{Candidate, Discovery, InputFile};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::ops::targets::{Targets, is_local_folder};
use crate::ops::{Unchecked, UncheckedReason};
use crate::pass::Pass;
use crate::progress::Observer;
use crate::remedy::{Flag, phrase};
use crate::source::DirCache;
use crate::storage::{FileKind, FileSystem, if_exists};
use crate::{Code, Error, Finding};

/// Shares the lines of the user's list among the models, and returns the files on the other lines.
/// Only a recursive run checks those. Any other run adds notes on them to `targets`.
pub(super) fn share_list(
    fs: &dyn FileSystem,
    dirs: &DirCache<'_>,
    list: &mut GivenList,
    targets: &mut Targets,
    options: &VerifyOptions,
) -> Vec<ListedFile> {
    if !options.recursive {
        list.share_among(&targets.models);
        if options.models.iter().any(|path| is_local_folder(fs, path)) {
            let unused = list.paths_not_among(&FilesOfRun::of(dirs, &targets.models));
            let notes = unused.iter().map(|path| Unchecked::new(path, UncheckedReason::OnlyListed));
            targets.unchecked.extend(notes);
        }
        return Vec::new();
    }
    let mut lacking = list.share_manifest_among_tree(dirs, &targets.models, &targets.roots);
    if add_models_at(fs, &lacking, targets) {
        lacking = list.share_manifest_among_tree(dirs, &targets.models, &targets.roots);
    }
    let mut files = list.share_among_tree(dirs, &targets.models, &targets.roots);
    files.extend(lacking.into_iter().map(|path| ListedFile { path, sha256: None }));
    targets.failures.extend(list.damaged_lines());

    // A path that leads to no model, such as a broken link, has its error already.
    let failed: HashSet<_> = targets.failures.iter().filter_map(|f| f.file.as_deref()).collect();
    files.retain(|file| !failed.contains(&*file.path));
    if options.ignore_missing {
        let is_missing = |file: &mut ListedFile| matches!(regular_file(fs, file), Ok(None));
        let missing = files.extract_if(.., is_missing);
        let notes = missing.map(|file| Unchecked::new(&file.path, UncheckedReason::NotFound));
        targets.unchecked.extend(notes);
    }
    files
}

/// A manifest may name models that the search has left out. Returns whether there were any.
fn add_models_at(fs: &dyn FileSystem, paths: &[PathBuf], targets: &mut Targets) -> bool {
    let mut known: HashSet<_> = targets.models.iter().map(|model| model.paths[0].clone()).collect();
    let count = targets.models.len();
    for path in paths {
        let found = Discovery::of(fs, std::slice::from_ref(path)).candidates.into_iter();
        targets.models.extend(found.filter(|model| known.insert(model.paths[0].clone())));
    }
    let added = &targets.models[count..];
    targets.unchecked.retain(|note| added.iter().all(|model| model.label != note.path));
    !added.is_empty()
}

/// A list that gguf has only found may name files that the user never wanted, so each gets a note.
pub(super) fn note_files_of_found_lists(
    fs: &dyn FileSystem,
    dirs: &DirCache<'_>,
    targets: &mut Targets,
    options: &VerifyOptions,
) {
    if options.depth != Depth::Full {
        return;
    }
    let named =
        options.models.iter().filter(|path| !options.recursive && is_local_folder(fs, path));
    let (files, mut seen) = (FilesOfRun::of(dirs, &targets.models), HashSet::new());
    let originals = LazyCell::new(|| originals_of(fs, &targets.models));
    for folder in targets.folders_with_lists.iter().chain(named) {
        for other in files.others_listed_in(dirs, folder, options.checksums.as_deref()) {
            let (path, reason) = match other {
                OtherFile::Absent(path) if originals.contains(&path) => continue,
                OtherFile::Absent(path) => (path, UncheckedReason::NotFound),
                // The user's own list decides which other files are checked.
                OtherFile::NoModel(_) if options.checksums.is_some() => continue,
                OtherFile::NoModel(path) => (path, UncheckedReason::OnlyListed),
            };
            if seen.insert(path.clone()) {
                targets.unchecked.push(Unchecked { path, reason });
            }
        }
    }
}

/// Where the files that these models were merged or split from would lie, if they were beside them.
fn originals_of(fs: &dyn FileSystem, models: &[Candidate]) -> HashSet<PathBuf> {
    let mut originals = HashSet::new();
    for first in models.iter().map(|model| &model.paths[0]) {
        if let Ok(Some(Ok(record))) = read_origin(fs, &origin_path(first))
            && !record.recipes.is_empty()
        {
            let names = record.files.iter().filter_map(|file| file.path.file_name());
            originals.extend(names.map(|name| first.with_file_name(name)));
        }
    }
    originals
}

/// `None` if the file is missing. A model that a manifest names is listed only if it is missing.
fn regular_file(fs: &dyn FileSystem, file: &ListedFile) -> Result<Option<InputFile>> {
    let stat = if_exists(fs.stat(&file.path)).or_cannot("read", &file.path)?;
    let stat = stat.filter(|stat| stat.kind == FileKind::File && file.sha256.is_some());
    Ok(stat.map(|stat| InputFile { path: file.path.clone(), stat, is_link: false }))
}

/// The verdict on a file that `list` names, and that is in none of the models.
pub(super) fn judge_listed_file(
    fs: &dyn FileSystem,
    observer: &dyn Observer,
    list: &Path,
    file: &ListedFile,
    options: &VerifyOptions,
) -> Verdict {
    let mut verdict = Verdict::new(file.path.clone(), options);
    verdict.depth = Depth::ChecksumsOnly;
    let findings =
        check(fs, observer, list, file).err().map_or_else(Vec::new, Error::into_problems);
    let passed = format!("it matches the SHA-256 recorded in {}", Escaped::path(list));
    verdict.add([Check::made(CheckKind::Checksums, findings, passed)]);
    verdict
}

fn check(
    fs: &dyn FileSystem,
    observer: &dyn Observer,
    list: &Path,
    file: &ListedFile,
) -> Result<()> {
    let (Some(input), Some(expected)) = (regular_file(fs, file)?, file.sha256) else {
        let predicate = format!("is missing, but {} lists it", Escaped::path(list));
        let hint = "if you have moved or deleted it on purpose, make the list again, or add ";
        return Err(Finding::about(&file.path, Code::ShardMissing, predicate)
            .instead_of_download(phrase![hint, Flag::IgnoreMissing])
            .into());
    };
    let pass = Pass::reading(fs, observer, std::slice::from_ref(&input));
    let actual = sha256_of_file(pass)?;
    if actual != expected {
        let problem = Published::new(expected, list).mismatch(&file.path, &actual);
        let hint = "if you have changed it on purpose, make the list again. If not, restore it";
        return Err(problem.instead_of_download(hint).into());
    }
    Ok(())
}
