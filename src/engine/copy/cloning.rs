//! Makes the outputs share disk blocks with the inputs, wherever the plan allows that.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::discover::InputFile;
use crate::display::Escaped;
use crate::engine::workspace::JobFiles;
use crate::error::{IoContext, Result};
use crate::job::Job;
use crate::plan::{Plan, Side};
use crate::progress::stop_if_cancelled;
use crate::remedy::{Flag, phrase};
use crate::storage::{Capabilities, FileSystem, IoMode, folder_of};
use crate::{Code, Finding};

/// One call clones at most this much, so that Ctrl-C works in a file with very many extents.
const MOST_AT_ONCE: u64 = 1 << 30;

/// How much of its outputs a job has cloned, and how much it has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cloning {
    /// The bytes that share their disk blocks with the inputs.
    pub cloned: u64,
    /// The other bytes: headers, and data that is not at the same place within a block.
    pub copied: u64,
    /// Whether the cloned bytes were read and checked too. The copied ones always are.
    pub cloned_bytes_were_read: bool,
}

impl Cloning {
    /// `None` unless the job clones.
    pub(crate) fn of(job: &Job) -> Option<Self> {
        job.plan.clone_block?;
        let (cloned, checks) = (job.plan.cloned_bytes(), &job.request.checks);
        let copied = job.plan.bytes(Side::Output) - cloned;
        let asks_for_checksums =
            job.request.write_checksum || checks.require_checksums || checks.reads_cloned_bytes;
        // If most of the data has to be read anyway, the checks of the whole cost little more.
        let copied_data = job.plan.spans.iter().map(|span| span.len).sum::<u64>() - cloned;
        let cloned_bytes_were_read = job.releases_inputs()
            || job.is_surgery()
            || asks_for_checksums
            || copied_data >= cloned;
        Some(Self { cloned, copied, cloned_bytes_were_read })
    }
}

/// Clones every span that can be cloned, and syncs the outputs.
pub(super) fn clone_spans(files: &mut JobFiles<'_>) -> Result<()> {
    let plan: &Plan = &files.plan.clone();
    let Some(block) = plan.clone_block else { return Ok(()) };
    for spans in plan.spans.chunk_by(|one, other| one.at.output.file == other.at.output.file) {
        let output = spans[0].at.output.file;
        let (path, sink) = (
            &files.path(Side::Output, output),
            files.open(Side::Output, output, IoMode::Buffered)?,
        );
        sink.set_len(plan.files.output[output].len).or_cannot("write", path)?;
        for span in spans.iter().filter(|span| plan.is_cloned(span)) {
            let (source, step) =
                (&plan.files.input[span.at.input.file].path, MOST_AT_ONCE.next_multiple_of(block));
            for start in (0..span.len).step_by(step as usize) {
                stop_if_cancelled(files.engine.observer)?;
                let part = span.part(start..span.len.min(start + step));
                sink.clone_range(part.at.output.offset, source, part.range(Side::Input))
                    .map_err(|error| failure_to_clone(source, path, &error))?;
            }
        }
        sink.sync().or_cannot("sync", path)?;
        drop(sink);
        files.refresh(Side::Output, output)?;
    }
    Ok(())
}

/// A file system may refuse a clone although the trial has passed. OpenZFS does so for a file from
/// before a change of `recordsize`.
fn failure_to_clone(source: &Path, output: &Path, error: &io::Error) -> Finding {
    use ErrorKind::{CrossesDevices, InvalidInput, Unsupported, WouldBlock};
    let failure = Finding::io("clone data into", output, error);
    if !matches!(error.kind(), CrossesDevices | InvalidInput | Unsupported | WouldBlock) {
        return failure;
    }
    // An edit in place chooses another method after any step that is unsupported.
    let io_cause = Finding::io("clone", source, &Unsupported.into()).io_cause;
    let predicate = "cannot be cloned: its file system has refused to share its blocks";
    let refusal = Finding::about(source, Code::CannotClone, predicate).detail(failure.message);
    Finding { io_cause, ..refusal }.hint(phrase![
        "leave out ",
        Flag::Reflink,
        ". If there is no room for a copy, use ",
        Flag::InPlace
    ])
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
        (
            "it was given by its address, and not by a local path".to_owned(),
            phrase!["leave out ", Flag::Reflink],
        )
    } else if is_elsewhere {
        (
            format!("it is not on the output's disk, {mount}"),
            phrase![
                "choose an output beside it with ",
                Flag::Output,
                ", or leave out ",
                Flag::Reflink
            ],
        )
    } else {
        (
            format!("the file system of {mount} ({}) does not allow that", volume.traits.name),
            phrase![
                "leave out ",
                Flag::Reflink,
                "; it works on Linux with XFS, btrfs or OpenZFS 2.3. If there is no room for a copy, use ",
                Flag::InPlace
            ],
        )
    };
    Err(Finding::about(&input.path, Code::CannotClone, format!("cannot be cloned: {reason}"))
        .hint(hint))
}
