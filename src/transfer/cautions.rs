//! Warnings for a run that releases its inputs, about a destination that is not what it seems.

use crate::display::Escaped;
use crate::job::{Job, Mode};
use crate::storage::{Backing, FileSystem, Volume, folder_of};
use crate::{Code, Finding};

/// `volume` is the outputs'.
pub(super) fn about_destination(
    fs: &dyn FileSystem,
    job: &Job,
    volume: &Volume,
) -> Option<Finding> {
    let (output, place) = (&job.files.output[0].path, Escaped::path(&volume.mount_point));
    let is_on_a_disk =
        |input| fs.volume(folder_of(input)).is_ok_and(|v| v.backing != Backing::Memory);
    let warning = match (volume.backing, job.request.mode) {
        (Backing::Memory, Mode::Delete)
            if job.first_in_each_folder().into_iter().any(is_on_a_disk) =>
        {
            let predicate = "is in memory, so a restart loses the only copy of the model";
            Finding::about(output, Code::OutputInMemory, predicate)
                .detail(format!(
                    "{place} is kept in memory, and the inputs that are deleted are on a disk"
                ))
                .hint("write to a disk with -o, or copy the output to a disk afterwards")
        }
        (Backing::DiskImage, Mode::InPlace) => {
            let predicate = "is in the disk image of WSL 2 or Docker Desktop, so --in-place saves no space on the host";
            Finding::about(output, Code::HostSpaceNotFreed, predicate)
                .detail("the image may grow by the size of the whole model")
                .hint("make sure that the host's disk has that much free")
        }
        _ => return None,
    };
    Some(warning.into_warning())
}
