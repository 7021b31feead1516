//! The disk arithmetic.

use std::path::PathBuf;

use crate::Finding;
use crate::discover::InputFile;
use crate::display::{Count, Escaped, Size};
use crate::engine::checksum_lists::checksum_list;
use crate::engine::context::Engine;
use crate::engine::in_place::SpaceBudget;
use crate::engine::workspace::Inputs;
use crate::job::{Job, JobRequest, Journal, Mode, Verb, excess_of_length, lack_of_space};
use crate::model::Shard;
use crate::remedy::{Flag, phrase};
use crate::storage::{Backing, FileSystem, Stat, Volume, with_suffix};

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
            |file: &&InputFile| run.request.mode != Mode::Keep && file.stat.device == volume.device;
        let released = run.inputs.model.files.iter().filter(freed_here);
        let deleted: u64 = released.map(|file| bytes_freed_by_deleting(run.engine.fs, file)).sum();
        // Cloned blocks take no new space, and deleting an input does not free them.
        let cloned = run.job.map_or(0, |job| job.plan.cloned_bytes());
        let from_inputs = deleted.saturating_sub(cloned);
        let from_replaced =
            replaced.iter().filter(|stat| stat.links == 1).map(|stat| stat.allocated);
        let written: u64 = run.outputs().iter().map(|(_, len)| len).sum();
        let list = run.blank_checksum_list().len() as u64;
        let journal = run.job.map_or(0, Journal::len_for);
        // An undo file has the header of the first output in it.
        let edited = run.job.filter(|job| !job.request.unedited_header.is_empty());
        let undo_file = edited.map_or(0, |job| job.outputs()[0].header_len);
        Self {
            needed: written - cloned + undo_file + list + journal,
            leftover,
            returned: from_inputs + from_replaced.sum::<u64>() + journal,
            freed_by_deleting: from_inputs,
            ..Self::on(volume)
        }
    }

    /// The same job in place: it ends as the copy would, from another peak.
    pub(super) fn in_place(self, run: &Intent<'_>, budget: &SpaceBudget) -> Self {
        let needed = budget.needed + run.blank_checksum_list().len() as u64;
        let dropped = run.job.and_then(|job| job.plan.dropped_file()).map_or(0, |file| file.len);
        let returned = (needed + self.returned + dropped).saturating_sub(self.needed);
        Self { needed, returned, ..self }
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
pub(super) fn usable_space(volume: &Volume, leftover: u64, largest_file: u64) -> Option<u64> {
    let free = match volume.backing {
        Backing::Pool { most_free_on_one_disk: Some(most) } if most + leftover < largest_file => {
            most
        }
        _ => volume.available?,
    };
    Some(free.saturating_add(leftover))
}

pub(super) fn space_problems(run: &Intent<'_>, volume: &Volume, space: &Space) -> Vec<Finding> {
    let who_needs = if run.job.is_some() { "it needs" } else { "it needs at least" };
    let outputs = run.outputs();
    let too_long = |(path, len): &(PathBuf, u64)| excess_of_length(volume, path, *len, who_needs);
    let (mut problems, first) = (Vec::from_iter(outputs.iter().find_map(too_long)), &outputs[0].0);
    let purpose = match run.job.map_or(1, |job| job.outputs().len()) {
        _ if run.request.verb == Verb::Surgery => " to edit the model in place".into(),
        1 => format!(" for {}", Escaped::path(first)),
        count => format!(" for {}", Count::from(count).of("shard")),
    };
    let Some(mut problem) = lack_of_space(volume, space.needed, &purpose, who_needs) else {
        return problems;
    };
    if run.request.mode != Mode::InPlace {
        problem = problem.hint(match space.needed_in_place {
            Some(bytes) => phrase![
                Flag::InPlace,
                " needs about ",
                Size(bytes),
                "; or free the missing space, or use another disk with ",
                Flag::Output
            ],
            None => phrase!["free the missing space, or write to another disk with ", Flag::Output],
        });
        if space.returned > run.job.map_or(0, Journal::len_for) {
            problem = problem.detail("nothing is deleted until the whole output has been verified");
        }
    }
    problems.push(problem.in_file(first));
    problems
}

/// Where the outputs of a run go.
pub(crate) struct Destination {
    /// The merged file, or the prefix of the shards.
    pub name: PathBuf,
    pub may_create_folder: bool,
}

/// What a run means to do. A damaged set has no plan, but its destination is checked all the same, so
/// that every problem is reported at once.
#[derive(Clone, Copy)]
pub(crate) struct Intent<'a> {
    pub engine: Engine<'a>,
    pub inputs: Inputs<'a>,
    pub request: &'a JobRequest,
    /// This is `None` for a stream, and for a damaged set.
    pub job: Option<&'a Job>,
    /// This is `None` for a stream.
    pub destination: Option<&'a Destination>,
}

impl Intent<'_> {
    pub(super) fn makes_one_file(&self) -> bool {
        self.request.verb != Verb::Split && self.job.is_none_or(|job| job.outputs().len() == 1)
    }

    /// The paths and lengths of the outputs, which are all in one folder. Without a job, this has only
    /// the first, with the least length that it can have.
    pub(super) fn outputs(&self) -> Vec<(PathBuf, u64)> {
        let Some(Destination { name, .. }) = self.destination else { return Vec::new() };
        if let Some(job) = self.job {
            return job
                .new_files()
                .iter()
                .map(|output| (output.path.clone(), output.len))
                .collect();
        }
        if !self.makes_one_file() {
            return vec![(with_suffix(name, "-00001-of-NNNNN.gguf"), 0)];
        }
        // Only the bytes that are there count, because the sizes in a damaged header mean nothing.
        let data = |shard: &Shard| shard.len.min(shard.least_len) - shard.header_len();
        vec![(name.clone(), self.inputs.model.shards.iter().map(data).sum())]
    }

    /// The list of the outputs' checksums with zeros for its hashes, or nothing if none is asked for.
    pub(super) fn blank_checksum_list(&self) -> Vec<u8> {
        let mut outputs = if self.request.write_checksum { self.outputs() } else { Vec::new() };
        outputs.truncate(self.job.map_or(1, |job| job.outputs().len()));
        checksum_list(outputs.iter().map(|(path, _)| (&**path, [0; 32])))
    }
}
