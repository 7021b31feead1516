//! Whether the outputs of a run can share disk blocks with its inputs.

use std::path::Path;

use super::command::{Command, Destination};
use crate::display::Escaped;
use crate::model::{InputFile, Model};
use crate::storage::{Capabilities, FileSystem, folder_of};
use crate::{Code, Finding};

/// The length of a block, if the command asks for `--reflink`.
pub(super) fn required_clone_block(
    command: &Command<'_>,
    model: &Model,
) -> Result<Option<u64>, Finding> {
    let asks_for_it = command.options.reflink && !command.options.abort;
    let Some(destination) = command.output.destination.filter(|_| asks_for_it) else {
        return Ok(None);
    };
    let Destination { name, .. } = destination(&model.merged_name);
    clone_block(command.engine.fs, &model.files, &name).map(Some)
}

/// The length of a block, if a file at `output` can share the blocks of all the `inputs`.
pub(crate) fn clone_block(
    fs: &dyn FileSystem,
    inputs: &[InputFile],
    output: &Path,
) -> Result<u64, Finding> {
    // The output's folder may be one that the run has yet to make.
    let mut folder = folder_of(output);
    while fs.stat(folder).is_err() && folder != folder_of(folder) {
        folder = folder_of(folder);
    }
    fs.check_writable(folder).map_err(|error| Finding::io("write to", folder, &error))?;
    let volume = fs.volume(folder).map_err(|error| Finding::io("measure", folder, &error))?;
    let Some(input) = inputs.iter().find(|input| !fs.can_clone(&input.path, folder, volume.block))
    else {
        return Ok(volume.block);
    };
    let mount = Escaped::path(&volume.mount_point);
    let is_elsewhere =
        fs.volume(&input.path).is_ok_and(|own| own.mount_point != volume.mount_point);
    let (reason, hint) = if !Capabilities::of(&input.path).can_change {
        ("it was given by its address, and not by a local path".to_owned(), "leave out --reflink")
    } else if is_elsewhere {
        (
            format!("it is not on the output's disk, {mount}"),
            "choose an output beside it with -o, or leave out --reflink",
        )
    } else {
        (
            format!("the file system of {mount} ({}) does not allow that", volume.traits.name),
            "leave out --reflink; it works on Linux with XFS or btrfs. If there is no room for a copy, use --in-place",
        )
    };
    Err(Finding::about(&input.path, Code::CannotClone, format!("cannot be cloned: {reason}"))
        .hint(hint))
}
