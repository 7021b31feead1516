//! A run that releases its inputs needs a destination that is what it seems.

use std::collections::HashSet;
use std::path::Path;

use crate::display::Escaped;
use crate::job::journal::{Job, Verb};
use crate::storage::{Backing, FileKind, FileSystem, Volume, folder_of, if_exists};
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
        let predicate = "is in the disk image of WSL 2 or Docker Desktop, so --in-place saves no space on the host";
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
        return Some(problem.hint("write to a disk with -o, or keep the inputs"));
    };
    let (file, predicate, way_out) = if job.request.verb == Verb::Rewrite {
        let predicate = "would have to be replaced, but gguf cannot make sure that the new file is stored safely";
        (&*job.inputs()[0].path, predicate, "write an edited copy with -o")
    } else {
        let predicate = "would be the only copy of the model, but gguf cannot make sure that it is stored safely";
        (output, predicate, "keep the inputs, or write to another disk with -o")
    };
    let hint = match false_sync.remedy() {
        Some(remedy) => format!("{remedy}; or {way_out}"),
        None => way_out.into(),
    };
    let problem = Finding::about(file, Code::OutputInMemory, predicate);
    Some(problem.detail(format!("it is on {place}, and {false_sync}")).hint(hint))
}
