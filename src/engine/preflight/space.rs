//! The disk arithmetic.

use std::path::PathBuf;

use super::budget::SpaceBudget;
use super::intent::Intent;
use crate::display::{Count, Escaped, Size};
use crate::job::journal::{Journal, Mode};
use crate::model::InputFile;
use crate::storage::{Backing, FileSystem, SizeLimit, Stat, Volume};
use crate::{Code, Finding};

/// Space on the output's file system, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// Where the file system is mounted.
    pub mount_point: PathBuf,
    /// Its kind, such as `ext4` or `zfs`.
    pub file_system: &'static str,
    /// The most that the run takes: its outputs and journal, or in place, its working space.
    pub needed: u64,
    /// What it would take in place, if it does not fit as a copy and its inputs can be moved.
    pub needed_in_place: Option<u64>,
    /// What this user may use, counting `leftover`. `None` if the file system does not say.
    pub available: Option<u64>,
    /// What an interrupted run left, which is used or removed.
    pub leftover: u64,
    /// What comes back at the end, from the journal, deleted inputs and replaced outputs.
    pub returned: u64,
    /// The part of that which is from deleted inputs.
    pub freed_by_deleting: u64,
    /// Whether this file system frees deleted files in the background.
    pub frees_late: bool,
    /// Whether a read-back there reaches the device.
    pub(crate) reads_past_cache: bool,
}

impl Space {
    pub(in crate::engine) fn on(volume: &Volume) -> Self {
        Self {
            mount_point: volume.mount_point.clone(),
            file_system: volume.traits.name,
            needed: 0,
            needed_in_place: None,
            available: volume.available,
            leftover: 0,
            returned: 0,
            freed_by_deleting: 0,
            frees_late: volume.traits.frees_late,
            reads_past_cache: volume.traits.reads_past_cache,
        }
    }

    /// `volume` counts `leftover` as available.
    pub(super) fn of_copy(
        run: &Intent<'_>,
        volume: &Volume,
        leftover: u64,
        replaced: &[Stat],
    ) -> Self {
        let freed_here =
            |file: &&InputFile| run.mode != Mode::Keep && file.stat.device == volume.device;
        let released = run.inputs.iter().filter(freed_here);
        let deleted: u64 = released.map(|file| bytes_freed_by_deleting(run.engine.fs, file)).sum();
        // Cloned blocks take no new space, and deleting an input does not free them.
        let cloned = run.job.map_or(0, |job| job.plan.cloned_bytes());
        let from_inputs = deleted.saturating_sub(cloned);
        let from_replaced =
            replaced.iter().filter(|stat| stat.links == 1).map(|stat| stat.allocated);
        let written = run.outputs.iter().map(|output| output.len);
        let journal = run.job.map_or(0, Journal::len_for);
        // An undo file has the header of the first output in it.
        let edited = run.job.filter(|job| !job.request.unedited_header.is_empty());
        let undo_file = edited.map(|job| job.outputs()[0].header_len);
        Self {
            needed: written
                .chain(undo_file)
                .chain(run.checksum_list.map(|list| list.1))
                .sum::<u64>()
                - cloned
                + journal,
            leftover,
            returned: from_inputs + from_replaced.sum::<u64>() + journal,
            freed_by_deleting: from_inputs,
            ..Self::on(volume)
        }
    }

    /// The same job in place: it ends as the copy would, from another peak.
    pub(super) fn in_place(self, run: &Intent<'_>, budget: &SpaceBudget) -> Self {
        let needed = budget.needed + run.checksum_list.map_or(0, |list| list.1);
        Self { needed, returned: (needed + self.returned).saturating_sub(self.needed), ..self }
    }

    pub(super) fn is_short(&self) -> bool {
        self.available.is_some_and(|available| available < self.needed)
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

pub(crate) fn bytes_freed_by_deleting(fs: &dyn FileSystem, file: &InputFile) -> u64 {
    let stays = file.is_link || file.stat.links > 1 || fs.is_in_lower_layer(&file.path);
    if stays { 0 } else { file.stat.allocated }
}

/// The space that a run can use. On a pool, that is one disk's if no disk has room for its largest file.
pub(super) fn available(volume: &Volume, leftover: u64, largest_file: u64) -> Option<u64> {
    let free = match volume.backing {
        Backing::Pool { most_free_on_one_disk: Some(most) } if most + leftover < largest_file => {
            most
        }
        _ => volume.available?,
    };
    Some(free.saturating_add(leftover))
}

pub(super) fn problems(run: &Intent<'_>, volume: &Volume, space: &Space) -> Vec<Finding> {
    let mut problems = Vec::new();
    let first = &run.outputs[0];
    let needs = if run.job.is_some() { "needs" } else { "needs at least" };
    if let Some((longest, cause)) = volume.longest_file
        && let Some(output) = run.outputs.iter().find(|output| output.len > longest)
    {
        let predicate = format!("would be larger than {cause} allows");
        let problem = Finding::about(output.path, Code::FileTooLarge, predicate)
            .detail(format!(
                "it {needs} {}; the limit is {} bytes",
                Size(output.len),
                Count(longest)
            ))
            .hint(match cause {
                SizeLimit::Fat32 => "write to another disk with -o, or format this one as exFAT",
                SizeLimit::Ulimit => "raise the limit with `ulimit -f`",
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
        let message = format!("not enough space on {mount} for {name}");
        let figures = format!(
            "it {needs} {needed}, but only {} is free: {short} is missing",
            Size(available)
        );
        let mut problem = Finding::too_little_space(message, figures)
            .hint("free the missing space, or write to another disk with -o")
            .in_file(first.path);
        if let Some(in_place) = space.needed_in_place {
            let about = Size(in_place).decimal();
            problem = problem.hint(format!(
                "--in-place needs about {about}; or free the missing space, or use another disk with -o"
            ));
        }
        if matches!(volume.backing, Backing::Pool { .. }) {
            problem =
                problem.detail("this is a pool of disks, and each file must fit on one of them");
        }
        if run.mode == Mode::InPlace {
            problem = problem.hint("free the missing space");
        } else if space.returned > run.job.map_or(0, Journal::len_for) {
            problem = problem.detail("nothing is deleted until the whole output has been verified");
        }
        problems.push(problem);
    }
    problems
}
