//! Whether the destination is what it seems: a place that lasts, and not the inputs by another path.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::discover::InputFile;
use crate::display::Escaped;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::job::{Job, Verb, own_file, partial_path};
use crate::remedy::{Flag, phrase};
use crate::storage::{
    Backing, Capabilities, FileKind, FileSystem, LockKind, Stat, Volume, folder_of, if_exists,
    leads_to,
};
use crate::{Code, Finding};

/// This is an error if the outputs might not last, and otherwise at most a warning. `volume` is that
/// of the outputs' folder.
pub(crate) fn caution_about_destination(
    fs: &dyn FileSystem,
    job: &Job,
    volume: &Volume,
) -> Option<Finding> {
    if !job.releases_inputs() {
        return None;
    }
    let first = &*job.outputs()[0].path;
    // An output that is there already may be a link to another file system.
    let mut elsewhere = Vec::new();
    for path in job.outputs().iter().map(|output| &*output.path) {
        match if_exists(fs.stat_link(path)) {
            Ok(Some(stat)) if stat.kind == FileKind::Symlink => {
                elsewhere.extend(fs.volume(path).ok().map(|volume| (path, volume)));
            }
            Ok(_) => {}
            Err(error) => return Some(Finding::io("check", path, &error)),
        }
    }
    let mut seen = HashSet::new();
    for (output, volume) in [(first, volume.clone())].into_iter().chain(elsewhere) {
        if seen.insert(volume.device)
            && let Some(problem) = reason_not_to_last(fs, job, output, &volume)
        {
            return Some(problem);
        }
    }
    if volume.backing == Backing::DiskImage && job.is_in_place() {
        let predicate = phrase![
            "is in the disk image of WSL 2 or Docker Desktop, so ",
            Flag::InPlace,
            " saves no space on the host"
        ];
        let warning = Finding::about(first, Code::HostSpaceNotFreed, predicate)
            .detail("the image may grow by the size of the whole model")
            .hint("make sure that the host's disk has that much free");
        return Some(warning.into_warning());
    }
    None
}

/// `volume` is the one that holds `output`.
fn reason_not_to_last(
    fs: &dyn FileSystem,
    job: &Job,
    output: &Path,
    volume: &Volume,
) -> Option<Finding> {
    let false_sync = volume.false_sync();
    if volume.backing != Backing::Memory && false_sync.is_none() {
        return None;
    }
    // An input that the same restart would lose is no safer than the output.
    let is_lost_too = |input: &Path| {
        let Ok(own) = fs.volume(folder_of(input)) else { return false };
        own.backing == Backing::Memory
            || own.device == volume.device && false_sync.is_some_and(|s| s.loses_every_file())
    };
    if job.first_in_each_folder().into_iter().all(is_lost_too) {
        return None;
    }

    let place = Escaped::path(&volume.mount_point);
    let Some(false_sync) = false_sync.filter(|_| volume.backing != Backing::Memory) else {
        let predicate = "would be in memory, so a restart would lose the only copy of the model";
        let problem = Finding::about(output, Code::OutputInMemory, predicate)
            .detail(format!("{place} is kept in memory, and the inputs are not"));
        return Some(problem.hint(phrase![
            "write to a disk with ",
            Flag::Output,
            ", or keep the inputs"
        ]));
    };
    let (file, predicate, way_out) = if job.request.verb == Verb::Rewrite {
        let predicate = "would have to be replaced, but gguf cannot make sure that the new file is stored safely";
        (&*job.inputs()[0].path, predicate, phrase!["write an edited copy with ", Flag::Output])
    } else {
        let predicate = "would be the only copy of the model, but gguf cannot make sure that it is stored safely";
        (
            output,
            predicate,
            phrase!["keep the inputs, or write to another disk with ", Flag::Output],
        )
    };
    let hint = match false_sync.remedy() {
        Some(remedy) => phrase![remedy, "; or ", way_out],
        None => way_out,
    };
    let problem = Finding::about(file, Code::OutputInMemory, predicate);
    Some(problem.detail(format!("it is on {place}, and {false_sync}")).hint(hint))
}

/// A file that the job would write, remove or rely on, and an input with its name in any letter case.
struct Namesake {
    ours: PathBuf,
    /// This is the target of the input, if that is a link and its target has the name.
    input: PathBuf,
    has_same_len: bool,
}

/// Fails if one of the job's files is an input, seen by a second path. It returns a warning if one may
/// be, and that cannot be tested.
///
/// A second mount of a share gives one file another inode number and other times, and some file
/// systems ignore letter case. So those prove nothing, and the folders themselves are tested.
pub(crate) fn check_namesakes(
    engine: Engine<'_>,
    inputs: &[InputFile],
    job: &Job,
    is_dry_run: bool,
) -> Result<Option<Finding>> {
    let (fs, mut warning, mut by_folders) = (engine.fs, None, HashMap::new());
    for Namesake { ours, input, has_same_len } in &namesakes(fs, inputs, job)? {
        let folders = (folder_of(ours).to_owned(), folder_of(input).to_owned());
        let is_same_folder = match by_folders.get(&folders) {
            Some(&known) => known,
            None => is_same_folder(engine, &folders.0, &folders.1, &job.journal, is_dry_run)?,
        };
        by_folders.insert(folders, is_same_folder);
        let finding = |verb: &str| {
            let predicate = format!("{verb} the input {}, by another path", Escaped::path(input));
            Finding::about(ours, Code::OutputIsInput, predicate)
        };
        match is_same_folder {
            Some(true) if !are_two_names(fs, ours, input)? => {
                return Err(finding("is")
                    .hint(phrase!["choose another output with ", Flag::Output])
                    .into());
            }
            None if *has_same_len && warning.is_none() => {
                let doubt = finding("may be")
                    .detail("this run cannot test whether they are the same file")
                    .hint("do not delete either file yourself until you are sure that they are two separate files");
                warning = Some(doubt.into_warning());
            }
            _ => {}
        }
    }
    Ok(warning)
}

fn namesakes(fs: &dyn FileSystem, inputs: &[InputFile], job: &Job) -> Result<Vec<Namesake>> {
    let name = |path: &Path| path.file_name().map(|name| name.to_string_lossy().to_lowercase());
    let real = |path: &Path| fs.canonical(path).or_cannot("check", path);
    let mut inputs_by_name = HashMap::<_, Vec<_>>::new();
    for input in inputs.iter().filter(|input| Capabilities::of(&input.path).can_change) {
        inputs_by_name.entry(name(&input.path)).or_default().push((input.path.clone(), input.stat));
        if input.is_link {
            let target = real(&input.path)?;
            inputs_by_name.entry(name(&target)).or_default().push((target, input.stat));
        }
    }
    let mut paths: Vec<_> = job.new_files().iter().map(|output| output.path.clone()).collect();
    paths.extend(job.request.write_checksum.then(|| job.checksum_list_path()));
    let mut found = Vec::new();
    for path in paths.into_iter().flat_map(|path| [partial_path(&path), path]) {
        let Some(entry) = fs.entry(&path)? else {
            continue;
        };
        let Some(stat) = fs.target(&path)? else { continue };
        let target = if entry.kind == FileKind::Symlink { Some(real(&path)?) } else { None };
        for ours in [path].into_iter().chain(target) {
            for (input, input_stat) in inputs_by_name.get(&name(&ours)).into_iter().flatten() {
                if !inodes_settle_it(fs, &ours, &stat, input_stat)? {
                    let has_same_len = stat.len == input_stat.len;
                    found.push(Namesake { ours: ours.clone(), input: input.clone(), has_same_len });
                }
            }
        }
    }
    Ok(found)
}

/// The pre-flight has refused equal inode numbers. Different ones show two files only on one file
/// system that keeps its numbers.
fn inodes_settle_it(fs: &dyn FileSystem, path: &Path, output: &Stat, input: &Stat) -> Result<bool> {
    let has_stable_inodes = || Ok(fs.volume_at(path)?.traits.stable_inodes);
    if output.is_same_file(input) {
        Ok(true)
    } else if output.device == input.device {
        has_stable_inodes()
    } else {
        Ok(false)
    }
}

/// Whether two folders are one, or `None` if that cannot be tested. They are if the journal,
/// which is in ours, can be seen in the other too, both before and after it is created.
fn is_same_folder(
    engine: Engine<'_>,
    ours: &Path,
    folder: &Path,
    journal: &Path,
    is_dry_run: bool,
) -> Result<Option<bool>> {
    let (fs, stat_of) = (engine.fs, |path: &Path| engine.fs.stat(path).or_cannot("check", path));
    if leads_to(fs, ours, &stat_of(folder)?) {
        return Ok(Some(true));
    }
    // An overlay shows the files of its layers, but the layers do not show the overlay's.
    let is_layered = fs.volume_at(ours)?.traits.is_layered;
    if is_dry_run || is_layered || !leads_to(fs, folder_of(journal), &stat_of(ours)?) {
        return Ok(None);
    }
    let seen_from_inputs: PathBuf = folder.join(journal.file_name().unwrap_or_default());
    let read = |path: &Path| if_exists(fs.read_start(path, 1 << 20)).or_cannot("read", path);
    let before = read(journal)?;
    if read(&seen_from_inputs)? != before {
        return Ok(Some(false));
    }
    if before.is_some() {
        return Ok(Some(true));
    }
    let _lock = match engine.lock(journal, LockKind::Creating) {
        Ok(None) => return Ok(None),
        Err(error) if matches!(error.code(), Code::NoSpace | Code::PermissionDenied) => {
            return Ok(None);
        }
        locked => locked?,
    };
    let is_seen = read(&seen_from_inputs).map(|content| content.is_some());
    // Another run may have begun a job in it before we had the lock.
    if fs.stat(journal).or_cannot("check", journal)?.len == 0 {
        own_file(fs, journal).remove()?;
    }
    is_seen.map(Some)
}

/// Whether one folder lists two names that differ only in their letter case.
fn are_two_names(fs: &dyn FileSystem, output: &Path, input: &Path) -> Result<bool> {
    let names = fs.list(folder_of(output)).or_cannot("list", folder_of(output))?;
    let is_listed = |path: &Path| {
        names.binary_search(&OsString::from(path.file_name().unwrap_or_default())).is_ok()
    };
    Ok(output.file_name() != input.file_name() && is_listed(output) && is_listed(input))
}
