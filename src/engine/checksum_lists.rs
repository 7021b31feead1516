//! Writes lists for `sha256sum -c`, and brings them up to date with files that have changed.
//!
//! Many models may share one list, so a run holds the list's lock from reading it to replacing it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::context::Engine;
use crate::check::data::hash_files;
use crate::checksums::{
    ChecksumList, Checksums, ListChanges, Published, Sha256, format_line, is_folder_list,
    read_lines, renewed_list,
};
use crate::discover::InputFile;
use crate::error::{IoContext, Result};
use crate::hashing::{Algorithm, Sha256Hasher};
use crate::job::{Access, Job, Metadata, claim, output_exists, own_file};
use crate::pass::Pass;
use crate::progress::{Phase, stop_if_cancelled};
use crate::record::OwnFile;
use crate::source::{DirCache, MemberName};
use crate::storage::{FileKind, FileSystem, Lock, LockKind, folder_of};
use crate::{Code, Error, Finding};

/// The list for outputs with these paths and hashes. Names are relative to their folder.
pub(crate) fn checksum_list<'p>(outputs: impl Iterator<Item = (&'p Path, Sha256)>) -> Vec<u8> {
    let line = |(path, sha256): (&Path, Sha256)| {
        format_line(&sha256, path.file_name().unwrap_or_default())
    };
    outputs.flat_map(line).collect()
}

/// Hashes finished outputs, for a job that has not had their bytes in order.
pub(crate) fn hash_outputs(
    Engine { fs, observer, .. }: Engine<'_>,
    job: &Job,
) -> Result<Vec<Sha256>> {
    let mut files = Vec::new();
    for output in job.outputs() {
        let stat = fs.stat(&output.path).or_cannot("read", &output.path)?;
        files.push(InputFile { path: output.path.clone(), stat, is_link: false });
    }
    let pass = Pass { phase: Phase::Checking, ..Pass::reading(fs, observer, &files) };
    let digests = hash_files(pass, Algorithm::Sha256)?.into_iter();
    digests.map(|digest| Ok(digest?.try_into().expect("a SHA-256 has 32 bytes"))).collect()
}

/// `hashes` has one for each output. A list that is there already and says the same is kept.
pub(crate) fn write_checksum_list(
    engine: Engine<'_>,
    job: &Job,
    hashes: &[Sha256],
    replace: bool,
) -> Result<()> {
    let (fs, path) = (engine.fs, &job.checksum_list_path());
    let outputs = job.outputs().iter().map(|output| &*output.path).zip(hashes.iter().copied());
    if !replace && fs.exists(path)? {
        let old = match read_lines(fs, path) {
            Err(problem) if problem.code == Code::BadChecksumList => ChecksumList::default(),
            lines => ChecksumList::parse(&lines?),
        };
        let lists =
            |(output, sha256)| [old.look_up(output), old.unnamed(true)].contains(&Ok(Some(sha256)));
        if !outputs.clone().all(lists) {
            return Err(output_exists(path).into());
        }
        return engine.fs.sync_folder_of(path);
    }
    // A list that is a link is replaced as an output is, and its target stays as it is.
    claim(fs, path, Access::Delete)?.write_whole(
        &checksum_list(outputs),
        replace,
        &Metadata::default(),
    )
}

/// Gives a list or a downloader's record a new text, or makes it. After a crash it is either the old or the new one.
pub(crate) fn renew_text(Engine { fs, .. }: Engine<'_>, path: &Path, text: &[u8]) -> Result<()> {
    claim(fs, path, Access::Renew)?.replace_with(text, &Metadata::of_replaced(fs, path)?)
}

/// A run holds a lock for a few syncs, but many runs may be waiting for it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);

/// Gives each file of `now` its checksum in every list that names it. A list that names a file of
/// `gone` loses that line, and gets lines for the files of `now` that it lacks.
///
/// Returns the lists that have changed. After a crash each list is either old or new, and the same
/// call finishes the work.
pub(crate) fn renew_lists(
    engine: Engine<'_>,
    now: &[(PathBuf, Sha256)],
    gone: &[PathBuf],
) -> Result<Vec<PathBuf>> {
    // A list may have the checksum of another list, which depends on the changes to that one.
    let mut lists = Vec::from_iter(changes_by_list(engine.fs, now, gone)?);
    let (dirs, mut outer_lists) = (DirCache::new(engine.fs), HashSet::new());
    for (list, _) in &lists {
        let naming = Checksums::lists_naming(&dirs, list)?.into_iter().map(|(line, _)| line.origin);
        outer_lists.extend(naming.filter(|other| other != list));
    }
    lists.sort_by_key(|(list, _)| {
        (Reverse(list.components().count()), outer_lists.contains(list), is_folder_list(list))
    });
    for next in 1..lists.len() {
        let (inner, outer) = lists.split_at_mut(next);
        pass_checksum_on(engine.fs, &inner[next - 1], outer)?;
    }
    // The outer lists go first, because only the old text of a list can show that its line was true.
    let mut changed = Vec::new();
    for (list, changes) in lists.iter().rev() {
        if renew_list(engine, list, changes)? {
            changed.push(list.clone());
        }
    }
    changed.sort();
    Ok(changed)
}

/// Gives the checksum that `list` will have to those of the `others` that have its present one.
fn pass_checksum_on(
    fs: &dyn FileSystem,
    (list, changes): &(PathBuf, ListChanges),
    others: &mut [(PathBuf, ListChanges)],
) -> Result<()> {
    for (line, name) in Checksums::lists_naming(&DirCache::new(fs), list)? {
        if let Some((_, outer)) = others.iter_mut().find(|(other, _)| *other == line.origin) {
            let text = fs.start_of(list, u64::MAX)?;
            if sha256_of(&text) == line.sha256 {
                outer.listed.push((name, sha256_of(&renewed_list(list, &text, changes)?)));
            }
        }
    }
    Ok(())
}

fn sha256_of(text: &[u8]) -> Sha256 {
    let mut hasher = Sha256Hasher::default();
    hasher.update(text);
    hasher.finish()
}

/// Fails if a list that names one of these files could not be read or replaced.
pub(crate) fn check_lists_renewable(engine: Engine<'_>, files: &[PathBuf]) -> Result<()> {
    let (dirs, mut lists, mut problems) = (DirCache::new(engine.fs), BTreeSet::new(), Vec::new());
    for file in files {
        lists.extend(Checksums::listed_for(&dirs, file).into_iter().map(|line| line.origin));
        // A list that is named for a file has rightly lost its line when that file is gone.
        if engine.fs.stat(file).is_ok() {
            for flaw in Checksums::flaws_of_lists(&dirs, file) {
                if flaw.is_error() && !problems.contains(&flaw) {
                    problems.push(flaw);
                }
            }
        }
    }
    problems.extend(dirs.take_problems().into_iter().filter(Finding::is_error));
    for list in lists {
        if let Err(error) = check_renewable(engine.fs, &list) {
            problems.extend(error.into_problems());
        }
    }
    Error::unless_empty(problems)
}

fn changes_by_list(
    fs: &dyn FileSystem,
    now: &[(PathBuf, Sha256)],
    gone: &[PathBuf],
) -> Result<BTreeMap<PathBuf, ListChanges>> {
    let (dirs, mut by_list) = (DirCache::new(fs), BTreeMap::<_, ListChanges>::new());
    let mut lists_of_files = Vec::new();
    for (file, sha256) in now {
        let mut lists = HashSet::new();
        for (Published { origin: list, .. }, name) in Checksums::lists_naming(&dirs, file)? {
            lists.insert(list.clone());
            by_list.entry(list).or_default().listed.push((name, *sha256));
        }
        lists_of_files.push(lists);
    }
    let present: HashSet<_> = now.iter().map(|(file, _)| file).collect();
    for file in gone.iter().filter(|file| !present.contains(file)) {
        for (Published { origin: list, .. }, name) in Checksums::lists_naming(&dirs, file)? {
            // The list of one shard says nothing of any other file, and is true again after an undo.
            if MemberName::of(file).is_some() && list.file_stem() == file.file_name() {
                continue;
            }
            by_list.entry(list).or_default().gone.push(name);
        }
    }
    for (list, changes) in by_list.iter_mut().filter(|(_, changes)| !changes.gone.is_empty()) {
        for ((file, sha256), lists) in now.iter().zip(&lists_of_files) {
            let name = dirs.hops(file).into_iter().find(|hop| hop.starts_with(folder_of(list)));
            if let Some(name) = name.filter(|_| !lists.contains(list)) {
                changes.unlisted.push((name, *sha256));
            }
        }
    }
    Ok(by_list)
}

/// Returns whether the list has changed.
fn renew_list(engine: Engine<'_>, list: &Path, changes: &ListChanges) -> Result<bool> {
    let (fs, lock_file) = (engine.fs, &OwnFile::ListLock.of(list));
    let new_text = || -> Result<Option<Vec<u8>>> {
        let old = fs.start_of(list, u64::MAX)?;
        Ok(Some(renewed_list(list, &old, changes)?).filter(|new| *new != old))
    };
    if new_text()?.is_some() {
        check_renewable(fs, list)?;
    } else if fs.entry(lock_file)?.is_none() {
        // A run removes its lock file only after it has synced the new list, so nothing is left to do.
        return Ok(false);
    }
    let lock = wait_for_lock(engine, list, lock_file)?;
    // Another run may have replaced the list meanwhile, so it is read again.
    let outcome = new_text().and_then(|text| match text {
        Some(text) => renew_text(engine, list, &text).map(|()| true),
        None => engine.fs.sync_folder_of(list).map(|()| false),
    });
    let removal = remove_lock_file(engine, lock_file);
    drop(lock);
    outcome.and_then(|has_changed| removal.map(|()| has_changed))
}

fn wait_for_lock(engine: Engine<'_>, list: &Path, lock_file: &Path) -> Result<Lock> {
    let start = Instant::now();
    loop {
        let attempt = match engine.fs.lock(lock_file, LockKind::Creating) {
            // Another user has made the file. It can be locked without the right to write it.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                engine.fs.lock(lock_file, LockKind::Exclusive)
            }
            attempt => attempt,
        };
        let error = match attempt {
            Ok(lock) => return Ok(lock),
            Err(error) => error,
        };
        let problem = match error.kind() {
            // Each of these can mean that another run has the file, or is just removing it.
            ErrorKind::WouldBlock | ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                Finding::locked(list)
            }
            _ => Finding::io("lock", lock_file, &error),
        };
        if problem.code != Code::Locked || start.elapsed() > LONGEST_WAIT {
            return Err(problem.into());
        }
        stop_if_cancelled(engine.observer)?;
        // Where the file system has no locks, two runs that try at the same moment both give way.
        // So each run has a pause of its own length.
        std::thread::sleep(
            SHORTEST_PAUSE + Duration::from_millis((std::process::id() % 23).into()),
        );
    }
}

/// A file of that name that has content is not ours. It has served as the lock, and stays.
fn remove_lock_file(engine: Engine<'_>, path: &Path) -> Result<()> {
    if engine.fs.entry(path)?.is_some_and(|stat| stat.len == 0) {
        own_file(engine.fs, path).remove_durably()?;
    }
    Ok(())
}

fn check_renewable(fs: &dyn FileSystem, list: &Path) -> Result<()> {
    // A new file in the place of a link would no longer be the list that others share.
    if fs.entry(list)?.is_some_and(|entry| entry.kind != FileKind::File) {
        let problem = Finding::about(list, Code::NotEditable, "is a link, so it cannot be renewed");
        return Err(problem.hint("replace the link with a copy of the file").into());
    }
    let allowed = claim(fs, list, Access::Renew).and_then(|_| {
        let writable = fs.check_writable(list).and_then(|()| fs.check_writable(folder_of(list)));
        writable.or_cannot("renew", list)
    });
    let advise = |problem: Finding| match problem.code {
        Code::NotEditable => problem,
        _ => problem.hint("make the list and its folder writable for you, or move the list away"),
    };
    allowed.map_err(|error| error.map(advise))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::engine::Tuning;
    use crate::storage::LocalFileSystem;

    #[test]
    fn a_second_call_changes_nothing_and_a_namesake_keeps_its_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let (old, new) = ("ab".repeat(32), "e1".repeat(32));
        fs::create_dir(path("backup")).unwrap();
        for (name, text) in [
            ("backup/old.gguf", String::new()),
            ("new.gguf", String::new()),
            ("SHA256SUMS", format!("{old} *old.gguf\n{old} *backup/old.gguf\n")),
            ("old.gguf.sha256", format!("Algorithm : SHA256\nHash : {old}\nPath : old.gguf\n")),
            ("other.sha256", format!("{old}  other.gguf\n")),
        ] {
            fs::write(path(name), text).unwrap();
        }
        let engine = Engine { fs: &LocalFileSystem, observer: &(), tuning: Tuning::default() };
        let renew = || renew_lists(engine, &[(path("new.gguf"), [0xE1; 32])], &[path("old.gguf")]);
        assert_eq!(renew().unwrap(), [path("SHA256SUMS"), path("old.gguf.sha256")]);
        // This is what a run leaves if it is killed after it has replaced the list.
        fs::write(path("SHA256SUMS.renewal-lock"), "").unwrap();
        assert!(renew().unwrap().is_empty());
        assert!(!path("SHA256SUMS.renewal-lock").exists());
        let read = |name| fs::read_to_string(path(name)).unwrap();
        assert_eq!(read("SHA256SUMS"), format!("{new} *new.gguf\n{old} *backup/old.gguf\n"));
        assert!(read("old.gguf.sha256").ends_with(&format!("{new}\nPath : new.gguf\n")));
    }
}
