//! Finds the files of a folder that belong to no model, for a list of all that the folder holds.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::batch::{Unchecked, UncheckedReason};
use super::targets::Targets;
use crate::checksums::is_folder_list;
use crate::discover::{is_hidden, is_named_as_gguf, is_named_as_member};
use crate::format::MAGIC;
use crate::progress::Observer;
use crate::record::{OwnFile, signature};
use crate::source::{Overlay, without_secrets};
use crate::storage::{Capabilities, FileKind, FileSystem, folder_of};
use crate::{Code, Finding};

/// The models that the arguments mean, and all other files in their folders or among them.
pub(super) fn find_with_other_files(
    fs: &Overlay<'_>,
    observer: &dyn Observer,
    arguments: &[PathBuf],
    recursive: bool,
) -> (Targets, Vec<PathBuf>) {
    if let Some(address) = arguments.iter().find(|path| !Capabilities::of(path).has_neighbours) {
        let predicate = "is not on this machine, so only its models can be hashed";
        let problem = Finding::about(&without_secrets(address), Code::Usage, predicate);
        let failures = vec![problem.hint("download the folder first, and give its path")];
        return (Targets { failures, ..Targets::default() }, Vec::new());
    }
    let (mut paths, places): (Vec<_>, Vec<_>) =
        arguments.iter().cloned().partition(|path| is_plainly_no_model(fs, path));
    let mut targets = Targets::find(fs, observer, &places, recursive);
    // A folder needs no model here, and each name of a file gets its own line.
    targets.failures.retain(|failure| failure.code != Code::NoModel);
    targets.unchecked.retain(|left_out| {
        !matches!(left_out.reason, UncheckedReason::SameAs(_) | UncheckedReason::OddName)
    });
    let mut old_lists: HashSet<_> = paths.iter().filter(|p| is_folder_list(p)).cloned().collect();
    for folder in &targets.folders {
        for path in folder.files.iter().map(|name| folder.path.join(name)) {
            if is_folder_list(&path) && arguments.contains(&folder.path) {
                old_lists.insert(path.clone());
            }
            paths.push(path);
        }
    }

    let of_models = targets.models.iter().flat_map(|model| &model.paths);
    let mut seen: HashSet<_> = of_models.map(|file| place(fs, file)).collect();
    let stdout = fs.stdout().ok().map(|(_, stat)| stat);
    let mut others = Vec::new();
    for path in paths.into_iter().filter(|path| seen.insert(place(fs, path))) {
        // A file that cannot be checked stays, so that reading it reports the cause.
        let stat = fs.stat(&path).ok();
        let is_special = stat.as_ref().is_some_and(|stat| stat.kind != FileKind::File);
        let is_stdout = stat.zip(stdout.as_ref()).is_some_and(|(a, b)| a.is_same_file(b));
        // In a worktree or a submodule, `.git` is a file.
        if is_special || is_stdout || path.ends_with(".git") {
            continue;
        }
        if old_lists.contains(&path) {
            // The new list may be on its way there, through `tee` or by a later `mv`.
            targets.unchecked.push(Unchecked::new(&path, UncheckedReason::OwnList));
        } else if is_own_file(fs, &path) {
            targets.unchecked.push(Unchecked::new(&path, UncheckedReason::OwnFile));
        } else {
            others.push(path);
        }
    }
    targets.unchecked.extend(not_entered(fs, &targets, recursive));
    (targets, others)
}

/// The visible subfolders and links that the search has passed over without a note, because it has
/// looked only for models.
fn not_entered(fs: &dyn FileSystem, targets: &Targets, recursive: bool) -> Vec<Unchecked> {
    let entered = targets.folders.iter().map(|folder| &folder.path);
    let real_folders: HashSet<_> = entered.clone().flat_map(|path| fs.canonical(path)).collect();
    let noted = targets.unchecked.iter().map(|left_out| &left_out.path);
    let failed = targets.failures.iter().flat_map(|failure| &failure.file);
    let mut seen: HashSet<_> = entered.chain(noted).chain(failed).map(|p| place(fs, p)).collect();
    let mut notes = Vec::new();
    for folder in &targets.folders {
        let files: HashSet<_> = folder.files.iter().collect();
        // The search has reported a folder that cannot be listed.
        for name in fs.list(&folder.path).unwrap_or_default() {
            let path = folder.path.join(&name);
            if files.contains(&name) || is_hidden(&name) || !seen.insert(place(fs, &path)) {
                continue;
            }
            let is_link = fs.stat_link(&path).is_ok_and(|stat| stat.kind == FileKind::Symlink);
            let reason = match fs.canonical(&path).map(|real| real_folders.contains(&real)) {
                Ok(true) if !is_link => continue,
                Ok(false) if !recursive => UncheckedReason::OtherFolder,
                Ok(_) => UncheckedReason::FolderLink,
                Err(_) => UncheckedReason::BrokenLink,
            };
            notes.push(Unchecked::new(&path, reason));
        }
    }
    notes
}

/// This is the same for all the ways to write a path, but differs between a link and its target.
fn place(fs: &dyn FileSystem, path: &Path) -> (Option<PathBuf>, Option<PathBuf>) {
    (fs.canonical(folder_of(path)).ok(), path.file_name().map(PathBuf::from))
}

/// A shell's `*` gives such files together with the models.
fn is_plainly_no_model(fs: &dyn FileSystem, path: &Path) -> bool {
    let is_file = fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::File);
    let has_other_start =
        || fs.read_start(path, MAGIC.len() as u64).is_ok_and(|start| start != MAGIC);
    let is_named_as_model = is_named_as_gguf(path) || is_named_as_member(path);
    let is_side_file =
        OwnFile::named(path).is_some() || path.extension().is_some_and(|e| e == "sha256");
    is_file && (is_side_file || !is_named_as_model && has_other_start())
}

/// Whether gguf has made this file. Beside a model with an unusual name, only its start shows that.
pub(super) fn is_own_file(fs: &dyn FileSystem, path: &Path) -> bool {
    let has_signature = || {
        let start = fs.read_start(path, signature::EDIT.len() as u64).unwrap_or_default();
        [signature::EDIT, signature::ORIGIN, signature::JOURNAL].iter().any(|ours| start == **ours)
    };
    let is_file = || fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::File);
    OwnFile::beside_a_model(path).is_some()
        || OwnFile::named(path).is_some() && is_file() && has_signature()
}
