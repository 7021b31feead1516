//! Warnings for a run that releases its inputs, about a destination that is not what it seems.

use std::path::Path;

use crate::display::Escaped;
use crate::journal::Job;
use crate::storage::{Backing, FileSystem, Volume, folder_of};
use crate::{Code, Finding};

/// `volume` is that of the outputs' folder.
pub(crate) fn caution_about_destination(
    fs: &dyn FileSystem,
    job: &Job,
    volume: &Volume,
) -> Option<Finding> {
    let output = &job.outputs()[0].path;
    if !job.releases_inputs() {
        return None;
    }
    // An output that is there already may be a link to another file system.
    let of_output = fs.volume(output).unwrap_or_else(|_| volume.clone());
    let is_on_a_disk =
        |input: &Path| fs.volume(folder_of(input)).is_ok_and(|v| v.backing != Backing::Memory);
    if of_output.backing == Backing::Memory
        && job.first_in_each_folder().into_iter().any(is_on_a_disk)
    {
        let place = Escaped::path(&of_output.mount_point);
        let predicate = "is in memory, so a restart loses the only copy of the model";
        let warning = Finding::about(output, Code::OutputInMemory, predicate)
            .detail(format!(
                "{place} is kept in memory, and the inputs that are deleted are on a disk"
            ))
            .hint("write to a disk with -o, or copy the output to a disk afterwards");
        return Some(warning.into_warning());
    }
    if volume.backing == Backing::DiskImage && job.is_in_place() {
        let predicate = "is in the disk image of WSL 2 or Docker Desktop, so --in-place saves no space on the host";
        let warning = Finding::about(output, Code::HostSpaceNotFreed, predicate)
            .detail("the image may grow by the size of the whole model")
            .hint("make sure that the host's disk has that much free");
        return Some(warning.into_warning());
    }
    None
}
