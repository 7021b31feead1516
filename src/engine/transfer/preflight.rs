//! Checks the locks, the names and the space that a run needs, and collects every problem.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::destination::caution_about_destination;
use super::space::{Destination, Intent, Space, space_problems, usable_space};
use crate::display::Escaped;
use crate::engine::in_place::{SpaceBudget, check_movable, check_none_in_use};
use crate::engine::workspace::{
    Inputs, check_partial, check_replaceable, check_reserve, check_unclaimed_partial,
};
use crate::error::{IoContext, Result};
use crate::job::{
    Contents, Job, JournalPointer, Mode, check_partial_of, output_exists, partial_path,
    wait_for_space,
};
use crate::plan::PlanFile;
use crate::remedy::{Flag, phrase, verb};
use crate::storage::{
    FileKind, FileSystem, Lock, LockKind, Stat, Volume, folder_of, leads_to, with_suffix,
};
use crate::{Code, Error, Finding};

/// ZFS ends a transaction every five seconds, and a freed block may take three of them.
const LONGEST_DELAY_OF_FREEING: Duration = Duration::from_secs(15);

/// What the pre-flight found. It holds the lock on the inputs.
#[derive(Default)]
pub(crate) struct PreflightReport {
    /// These are warnings and errors.
    pub findings: Vec<Finding>,
    pub space: Option<Space>,
    /// Each output exists with the planned length and header, so it is compared before anything.
    pub outputs_look_finished: bool,
    /// These problems count only if that comparison fails.
    pub(in crate::engine) obstacles_to_writing: Vec<Finding>,
    /// How many folders above the outputs have to be made.
    pub(in crate::engine) new_folders: usize,
    pub(in crate::engine) has_journal: bool,
    /// How a run in place would use the free space.
    pub(in crate::engine) budget: Option<SpaceBudget>,
    pub(in crate::engine) input_lock: Option<Lock>,
    donor_lock: Option<Lock>,
}

pub(crate) fn preflight(intent: Intent<'_>) -> PreflightReport {
    let files = intent.inputs.files();
    let inputs = files.iter().rev().map(|file| ((file.stat.device, file.stat.inode), &*file.path));
    let mut preflight = Preflight {
        intent,
        fs: intent.engine.fs,
        inputs_by_inode: inputs.collect(),
        report: PreflightReport::default(),
    };
    preflight.check_inputs();
    if let Some(destination) = intent.destination {
        let nearest = preflight.nearest_folder(destination);
        if let Some((folder, new_folders)) = preflight.note(nearest) {
            preflight.report.new_folders = new_folders;
            preflight.check_destination(folder);
        }
    }
    preflight.report
}

struct Preflight<'a> {
    intent: Intent<'a>,
    fs: &'a dyn FileSystem,
    inputs_by_inode: HashMap<(u64, u128), &'a Path>,
    report: PreflightReport,
}

impl Preflight<'_> {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.report.findings.extend(error.into_problems())).ok()
    }

    fn check_inputs(&mut self) {
        let Intent { engine, job, .. } = self.intent;
        let (inputs, mode) = (&self.intent.inputs.model.files, self.intent.request.mode);
        // This is asked first, because our own lock keeps an input open.
        let to_cut = inputs.iter().filter(|_| mode == Mode::InPlace && job.is_some());
        let in_use = check_none_in_use(self.fs, to_cut.map(|file| &*file.path));
        // One file stands for the set, so that open files do not grow with the number of shards.
        let kind = if mode == Mode::Keep { LockKind::Shared } else { LockKind::Exclusive };
        // It is the first shard even if that is no input, because every other run locks that one.
        let first = match job {
            Some(job) => job.old_model_paths().into_iter().next(),
            None => inputs.first().map(|first| first.path.clone()),
        };
        let lock = first.map_or(Ok(None), |first| engine.lock(&first, kind));
        if let Some(lock) = self.note(lock) {
            let (errors, warnings): (_, Vec<_>) = in_use.into_iter().partition(Finding::is_error);
            (self.report.input_lock, self.report.obstacles_to_writing) = (lock, errors);
            self.report.findings.extend(warnings);
        }
        // A run that is to change or delete the donor needs this lock exclusively.
        if let Some(donor) = self.intent.inputs.donor {
            let lock = engine.lock(&donor.files[0].path, LockKind::Shared);
            self.report.donor_lock = self.note(lock).flatten();
        }
        if mode == Mode::Keep {
            return;
        }
        let mut seen = HashSet::new();
        for folder in
            inputs.iter().map(|file| folder_of(&file.path)).filter(|&folder| seen.insert(folder))
        {
            self.note(self.fs.check_writable(folder).or_cannot("delete files in", folder));
        }
        for aside in job.iter().flat_map(|job| (0..inputs.len()).map(|input| job.aside_path(input)))
        {
            let stat = self.fs.entry(&aside);
            if self.note(stat).flatten().is_some() {
                self.report.findings.push(Finding::in_the_way(&aside).hint("move it away"));
            }
        }
    }

    /// The closest folder above the output that exists, and how many are to be made below it.
    fn nearest_folder<'p>(&self, destination: &'p Destination) -> Result<(&'p Path, usize)> {
        let (mut folder, mut to_create) = (folder_of(&destination.name), 0);
        loop {
            let may_create = destination.may_create_folder && folder.file_name().is_some();
            match self.fs.stat(folder) {
                Ok(stat) if stat.kind == FileKind::Folder => return Ok((folder, to_create)),
                Ok(_) => {
                    return Err(io::ErrorKind::NotADirectory.into()).or_cannot("write to", folder);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound && may_create => {
                    to_create += 1;
                    folder = folder_of(folder);
                }
                Err(error) => return Err(error).or_cannot("write to", folder),
            }
        }
    }

    fn check_destination(&mut self, folder: &Path) {
        self.note(self.wait_for_freed_space(folder));
        let (existing, refused_partials) = self.check_outputs();
        let mut leftovers = Vec::new();
        if let Some(job) = self.intent.job {
            leftovers = self.check_leftovers(job, &refused_partials);
        }
        if let Some(destination) =
            self.intent.destination.filter(|_| self.intent.request.write_checksum)
        {
            self.check_checksum_list(&with_suffix(&destination.name, ".sha256"));
        }
        if let Err(error) = self.fs.check_writable(folder).or_cannot("write to", folder) {
            self.report.obstacles_to_writing.extend(error.into_problems());
        }
        // btrfs counts the space of a file that was just deleted only after its next transaction.
        if self
            .fs
            .volume(folder)
            .is_ok_and(|volume| volume.traits.held_past_end > 0 && self.is_short_of_space(&volume))
        {
            self.note(self.fs.reclaim_space(folder, Duration::ZERO).or_cannot("sync", folder));
        }
        if let Some(volume) = self.note(self.fs.volume_at(folder)) {
            let leftover_bytes =
                leftovers.iter().filter(|s| s.links == 1).map(|s| s.allocated).sum();
            self.check_space(volume, leftover_bytes, &existing);
        }
        if !self.report.outputs_look_finished {
            self.report.findings.append(&mut self.report.obstacles_to_writing);
        }
    }

    /// ZFS counts the space of a deleted file only some seconds later. So a copy that does not seem to
    /// fit waits, but only while the folder's time says that something has just been changed there.
    fn wait_for_freed_space(&self, folder: &Path) -> Result<()> {
        let is_short =
            |volume: Volume| volume.traits.frees_on_timer && self.is_short_of_space(&volume);
        let has_just_changed =
            |stat: Stat| stat.modified.elapsed().is_ok_and(|age| age < LONGEST_DELAY_OF_FREEING);
        let may_get_room = || {
            self.intent.request.mode != Mode::InPlace
                && !self.intent.engine.observer.is_cancelled()
                && self.fs.volume(folder).is_ok_and(is_short)
                && self.fs.stat(folder).is_ok_and(has_just_changed)
        };
        wait_for_space(self.fs, folder, || !may_get_room())
    }

    fn is_short_of_space(&self, volume: &Volume) -> bool {
        Space::of_copy(&self.intent, volume, 0, &[]).is_short()
    }

    /// Returns the outputs that exist, and the `.partial` paths that have been refused.
    fn check_outputs(&mut self) -> (Vec<Stat>, HashSet<PathBuf>) {
        let Intent { job, request, .. } = self.intent;
        let (mut existing, mut refusals, mut refused_partials) =
            (Vec::new(), Vec::new(), HashSet::new());
        // Files with the names of our own are never the user's finished outputs.
        let mut all_look_finished = job.is_some_and(|job| !job.replaces_inputs());
        for (index, (output, _)) in self.intent.outputs().iter().enumerate() {
            match (self.note(self.occupant(output)).flatten(), job) {
                (None, _) => all_look_finished = false,
                (Some(stat), Some(job)) => {
                    all_look_finished &= self
                        .note(self.looks_finished(&job.new_files()[index], &stat))
                        == Some(true);
                    existing.push(stat);
                    refusals.push(output_exists(output));
                }
                (Some(stat), None) => {
                    existing.push(stat);
                    let hint = phrase![
                        "if an earlier run made it, ",
                        verb("verify"),
                        " will say whether it is whole"
                    ];
                    refusals.push(output_exists(output).hint(hint));
                }
            }
            let partial = partial_path(output);
            if self.note(self.occupant(&partial)).is_none() {
                refused_partials.insert(partial);
            }
        }
        self.report.outputs_look_finished = all_look_finished;
        if !all_look_finished && !request.force {
            self.report.findings.extend(refusals);
        }
        (existing, refused_partials)
    }

    fn check_checksum_list(&mut self, list: &Path) {
        let Intent { job, request, inputs: Inputs { checksums, .. }, .. } = self.intent;
        if self.note(self.occupant(&partial_path(list))).is_some() {
            self.note(check_partial_of(self.fs, list, &self.intent.blank_checksum_list()));
        }
        let Some(old) = self.note(self.occupant(list)).flatten() else { return };
        // The list of joined raw parts is about the output, and the run checks its result against it.
        let is_plain_join = self.intent.makes_one_file()
            && request.changes.is_empty()
            && request.tensors.is_empty();
        let of_joined = checksums.joined.iter().filter(|_| !is_plain_join);
        let mut of_inputs = checksums.per_file.iter().flatten().chain(of_joined);
        // A list that is there may well be the right one, which only the pass can show.
        let may_be_right = self.report.outputs_look_finished
            || job.is_some() && is_plain_join && checksums.joined.is_some();
        if job.is_some() && of_inputs.any(|known| leads_to(self.fs, &known.origin, &old)) {
            let problem = Finding::about(list, Code::OutputIsInput, "holds the inputs' checksums");
            self.report.findings.push(
                problem.hint(phrase!["rename it, or choose another output with ", Flag::Output]),
            );
        } else if !request.force && !may_be_right {
            self.report.findings.push(output_exists(list));
        }
    }

    fn check_space(&mut self, volume: Volume, leftover_bytes: u64, existing: &[Stat]) {
        let (intent, report) = (&self.intent, &mut self.report);
        report
            .findings
            .extend(intent.job.and_then(|job| caution_about_destination(self.fs, job, &volume)));
        let largest = intent.outputs().iter().map(|&(_, len)| len).max().unwrap_or(0);
        let volume = Volume { available: usable_space(&volume, leftover_bytes, largest), ..volume };
        let replaced = if intent.request.force { existing } else { &[] };
        let mut space = Space::of_copy(intent, &volume, leftover_bytes, replaced);
        let unmovable = || {
            intent
                .inputs
                .model
                .files
                .iter()
                .filter_map(|file| check_movable(self.fs, file, &volume).err())
        };
        match (intent.job, intent.request.mode) {
            (Some(job), Mode::InPlace) => {
                let budget = SpaceBudget::new(job, &volume, intent.engine.tuning);
                report.obstacles_to_writing.extend(unmovable().flat_map(Error::into_problems));
                space = space.in_place(intent, &budget);
                report.budget = Some(budget);
            }
            (Some(job), _) if space.is_short() && unmovable().next().is_none() => {
                space.needed_in_place =
                    Some(SpaceBudget::new(job, &volume, intent.engine.tuning).needed);
            }
            // Without a plan, the need of a run in place is not known.
            (None, Mode::InPlace) => (space.needed, space.returned) = (0, 0),
            _ => {}
        }
        report.obstacles_to_writing.extend(space_problems(intent, &volume, &space));
        if report.outputs_look_finished {
            let writing_nothing = Intent { destination: None, job: None, ..*intent };
            space = Space::of_copy(&writing_nothing, &volume, leftover_bytes, &[]);
        }
        report.space = Some(space);
    }

    /// What is at a path that will be written. Inputs and special files are refused, even by force.
    fn occupant(&self, path: &Path) -> Result<Option<Stat>> {
        let Some(entry) = self.fs.entry(path)? else {
            return Ok(None);
        };
        let Some(target) = self.fs.target(path)? else {
            return Ok(Some(entry));
        };
        if let Some(&input) = self.inputs_by_inode.get(&(target.device, target.inode)) {
            let predicate = if input == path {
                "is one of the inputs".into()
            } else {
                format!("is the input {}", Escaped::path(input))
            };
            let problem = Finding::about(path, Code::OutputIsInput, predicate);
            return Err(problem.hint(phrase!["choose another output with ", Flag::Output]).into());
        }
        if target.kind != FileKind::File {
            let problem = Finding::about(path, Code::NotAFile, "exists and is not a regular file");
            return Err(problem
                .hint(phrase![
                    "choose another output; to write to a pipe or a device, use ",
                    Flag::Output,
                    " - and redirect it"
                ])
                .into());
        }
        // Replacing a link frees nothing.
        let allocated = if entry.kind == FileKind::Symlink { 0 } else { target.allocated };
        Ok(Some(Stat { allocated, ..target }))
    }

    fn looks_finished(&self, output: &PlanFile, stat: &Stat) -> Result<bool> {
        if stat.kind != FileKind::File || stat.len != output.len {
            return Ok(false);
        }
        match self.fs.read_start(&output.path, output.header_len) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(false),
            start => Ok(start.or_cannot("read", &output.path)? == *output.header),
        }
    }

    /// Returns the files of earlier runs that this one will take up or remove.
    fn check_leftovers(&mut self, job: &Job, refused_partials: &HashSet<PathBuf>) -> Vec<Stat> {
        let (fs, mut found) = (self.fs, Vec::new());
        let earlier = self.earlier_job(job);
        let Some(old) = self.note(earlier) else { return found };
        if self.report.has_journal {
            found.extend(fs.stat(&job.journal).ok());
        }
        let is_unrefused =
            |output: &PlanFile| !refused_partials.contains(&partial_path(&output.path));
        let mut explained = HashSet::new();
        if let Some(old) = &old {
            for (index, output) in old.new_files().iter().enumerate() {
                explained.insert(&*output.path);
                if is_unrefused(output) {
                    found.extend(self.note(check_partial(fs, old, index)).flatten());
                }
            }
        }
        for output in job.new_files() {
            if !explained.contains(&*output.path) && is_unrefused(output) {
                found.extend(self.note(check_unclaimed_partial(fs, output)).flatten());
            }
        }
        for path in job.pointers() {
            if self.note(JournalPointer::is_foreign(fs, &path, job)) == Some(true) {
                self.report.findings.push(Finding::in_the_way(&path).hint("move it away"));
            }
        }
        if job.is_in_place() {
            found.extend(self.note(check_reserve(fs, &job.reserve_path())).flatten());
        }
        found
    }

    /// `None` if there is no journal, or if it is too short to hold a job.
    fn earlier_job(&mut self, job: &Job) -> Result<Option<Job>> {
        let path = &job.journal;
        self.occupant(path)?;
        let Some(contents) = Contents::read(self.fs, path)? else { return Ok(None) };
        self.report.has_journal = true;
        self.intent.engine.lock(path, LockKind::Shared)?;
        let Some((old, progress)) = contents.into_job(path)? else { return Ok(None) };
        check_replaceable(self.fs, &old, &progress, job)?;
        Ok(Some(old))
    }
}
