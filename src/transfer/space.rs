//! The disk arithmetic.

use std::path::PathBuf;

use super::Preflight;
use crate::display::{Count, Escaped, Size};
use crate::model::InputFile;
use crate::storage::{Stat, Volume};
use crate::{Code, Finding};

/// Space on the output's file system, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// Where the file system is mounted.
    pub mount_point: PathBuf,
    /// Its kind, such as `ext4` or `zfs`.
    pub file_system: &'static str,
    /// What the run writes.
    pub needed: u64,
    /// What this user may use, counting `leftover`. `None` if the file system does not say.
    pub available: Option<u64>,
    /// What an interrupted run left, which is removed first.
    pub leftover: u64,
    /// What comes back at the end, from deleted inputs and replaced outputs.
    pub returned: u64,
    /// Whether this file system frees deleted files in the background.
    pub frees_late: bool,
}

impl Space {
    pub(super) fn needed_by<'a>(
        run: &Preflight<'_>,
        volume: &Volume,
        leftover: u64,
        replaced: impl Iterator<Item = &'a Stat>,
    ) -> Self {
        let freed_here =
            |file: &&InputFile| run.releases_inputs && file.stat.device == volume.device;
        let from_inputs = run.inputs.iter().filter(freed_here).map(bytes_freed_by_deleting);
        let from_replaced = replaced.filter(|stat| stat.links == 1).map(|stat| stat.allocated);
        let written = run.outputs.iter().map(|output| output.len);
        Self {
            mount_point: volume.mount_point.clone(),
            file_system: volume.traits.name,
            needed: written.chain(run.checksum_file.map(|list| list.1)).sum(),
            available: volume.available.map(|free| free.saturating_add(leftover)),
            leftover,
            returned: from_inputs.chain(from_replaced).sum(),
            frees_late: volume.traits.frees_late,
        }
    }

    /// What is free when everything is written and nothing deleted yet. `None` if it does not fit.
    pub fn free_at_peak(&self) -> Option<u64> {
        self.available?.checked_sub(self.needed)
    }

    /// What is free when the run is over.
    pub fn free_afterwards(&self) -> Option<u64> {
        Some(self.free_at_peak()?.saturating_add(self.returned))
    }
}

pub(super) fn bytes_freed_by_deleting(file: &InputFile) -> u64 {
    if file.is_link || file.stat.links > 1 { 0 } else { file.stat.allocated }
}

pub(super) fn problems(run: &Preflight<'_>, volume: &Volume, space: &Space) -> Vec<Finding> {
    let mut problems = Vec::new();
    let first = &run.outputs[0];
    let needs = if first.header.is_some() { "needs" } else { "needs at least" };
    if let Some((longest, cause)) = volume.longest_file
        && let Some(output) = run.outputs.iter().find(|output| output.len > longest)
    {
        let predicate = format!("would be larger than {cause} allows");
        let problem = Finding::about(output.path, Code::FileTooLarge, predicate)
            .detail(format!("{needs} {}; the limit is {} bytes", Size(output.len), Count(longest)))
            .hint(match cause {
                "FAT32" => "write to another disk with -o, or format this one as exFAT",
                _ => "raise the limit",
            });
        problems.push(problem);
    }
    if let Some(available) = space.available.filter(|&available| available < space.needed) {
        let mount = Escaped::path(&volume.mount_point);
        let name = match run.outputs.len() {
            1 => Escaped::path(first.path).to_string(),
            count => Count::from(count).of("shard"),
        };
        let (needed, short) = (Size(space.needed), Size(space.needed - available).decimal());
        let mut problem =
            Finding::error(Code::NoSpace, format!("not enough space on {mount} for {name}"))
                .detail(format!("{needs} {needed}, {} free: {short} short", Size(available)))
                .hint("free that much, or write to another disk with -o")
                .in_file(first.path);
        if space.returned > 0 {
            problem = problem.detail("nothing is deleted until the whole output has been verified");
        }
        problems.push(problem);
    }
    problems
}
