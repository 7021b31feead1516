//! Everything that can be known about the destination before a byte is written.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use super::in_place::{Budget, check_reserve, movable};
use super::leftover::{check_orphan, check_partial, check_replaceable};
use super::space::{self, Space};
use super::{Tuning, cautions, checksum_file, workspace};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::job::{Contents, Job, JournalPointer, partial_path};
use crate::model::InputFile;
use crate::storage::{FileKind, FileSystem, IoMode, Lock, LockKind, Stat, Volume};
use crate::storage::{folder_of, if_exists, leads_to};
use crate::{Code, Error, Finding};

/// An output as far as it is known. A damaged set has no plan, but its destination is checked
/// all the same, so that every problem is reported at once.
pub(crate) struct Intent<'a> {
    pub path: &'a Path,
    /// Without a header, a lower bound.
    pub len: u64,
    pub header: Option<&'a [u8]>,
}

pub(crate) struct Preflight<'a> {
    pub fs: &'a dyn FileSystem,
    pub tuning: Tuning,
    pub inputs: &'a [InputFile],
    /// `None` for a stream, or a damaged set.
    pub job: Option<&'a Job>,
    /// All in one folder; none for a stream.
    pub outputs: &'a [Intent<'a>],
    /// The checksum list to write, and its length.
    pub checksum_file: Option<(&'a Path, u64)>,
    /// Whether that list is one that the run checks its result against.
    pub checksum_file_is_checked: bool,
    /// Where the inputs' checksums came from.
    pub checksum_sources: &'a [&'a Path],
    pub may_create_folder: bool,
    pub may_replace: bool,
    pub releases_inputs: bool,
    pub in_place: bool,
}

/// What the pre-flight found. It holds the lock on the inputs.
#[derive(Default)]
pub(crate) struct Clearance {
    /// Warnings and errors.
    pub findings: Vec<Finding>,
    pub space: Option<Space>,
    /// Each output exists with the planned length and header, so it is compared before anything.
    pub outputs_look_finished: bool,
    /// Problems that count only if that comparison fails.
    pub(super) obstacles_to_writing: Vec<Finding>,
    /// How many folders above the outputs have to be made.
    pub(super) new_folders: usize,
    pub(super) has_journal: bool,
    /// How a run in place would go about it.
    pub(super) in_place: Option<(Budget, IoMode)>,
    pub(super) may_replace: bool,
    pub(super) input_lock: Option<Lock>,
}

impl Clearance {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.findings.extend(error.into_problems())).ok()
    }
}

impl Preflight<'_> {
    pub fn run(&self) -> Clearance {
        let mut clearance = Clearance { may_replace: self.may_replace, ..Clearance::default() };
        // Asked first, as our own lock keeps an input open.
        let to_cut = self.inputs.iter().filter(|_| self.in_place && self.job.is_some());
        let in_use = movable::check_none_in_use(self.fs, to_cut.map(|file| &*file.path));
        if let Some(lock) = clearance.note(self.lock_inputs()) {
            let (errors, warnings): (_, Vec<_>) = in_use.into_iter().partition(Finding::is_error);
            (clearance.input_lock, clearance.obstacles_to_writing) = (lock, errors);
            clearance.findings.extend(warnings);
        }
        if self.releases_inputs {
            let mut seen = HashSet::new();
            for folder in self.inputs.iter().map(|f| folder_of(&f.path)).filter(|&f| seen.insert(f))
            {
                clearance.note(self.fs.check_writable(folder).or_cannot("delete files in", folder));
            }
        }
        if let Some(first) = self.outputs.first()
            && let Some((folder, new_folders)) = clearance.note(self.nearest_folder(first.path))
        {
            clearance.new_folders = new_folders;
            self.check_destination(folder, &mut clearance);
        }
        clearance
    }

    /// One input stands for the set, so that open files do not grow with the number of shards.
    fn lock_inputs(&self) -> Result<Option<Lock>> {
        let Some(first) = self.inputs.first() else { return Ok(None) };
        let kind = if self.releases_inputs { LockKind::Exclusive } else { LockKind::Shared };
        workspace::lock(self.fs, &first.path, kind)
    }

    /// The closest folder above the output that exists, and how many are to be made below it.
    fn nearest_folder<'p>(&self, output: &'p Path) -> Result<(&'p Path, usize)> {
        let (mut folder, mut to_create) = (folder_of(output), 0);
        loop {
            let creatable = self.may_create_folder && folder.file_name().is_some();
            match self.fs.stat(folder) {
                Ok(stat) if stat.kind == FileKind::Folder => return Ok((folder, to_create)),
                Ok(_) => {
                    return Err(io::ErrorKind::NotADirectory.into()).or_cannot("write to", folder);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound && creatable => {
                    to_create += 1;
                    folder = folder_of(folder);
                }
                Err(error) => return Err(error).or_cannot("write to", folder),
            }
        }
    }

    fn check_destination(&self, folder: &Path, clearance: &mut Clearance) {
        let mut existing = Vec::new();
        let mut all_finished = true;
        for output in self.outputs {
            let stat = clearance.note(self.occupant(output.path)).flatten();
            let finished = stat.and_then(|stat| clearance.note(self.looks_finished(output, &stat)));
            all_finished &= finished == Some(true);
            existing.extend(stat.map(|stat| (output.path, stat)));
            clearance.note(self.occupant(&partial_path(output.path)));
        }
        let leftovers = self.job.map(|job| self.leftovers(job, clearance)).unwrap_or_default();
        let leftover_bytes = leftovers.iter().filter(|s| s.links == 1).map(|s| s.allocated).sum();
        clearance.outputs_look_finished = all_finished;
        if !all_finished && !self.may_replace {
            let is_planned = self.outputs[0].header.is_some();
            let refusal = |path| match is_planned {
                true => output_exists(path),
                false => output_exists(path)
                    .hint("if an earlier run made it, `gguf verify` will say whether it is whole"),
            };
            clearance.findings.extend(existing.iter().map(|(path, _)| refusal(path)));
        }
        if let Some((list, _)) = self.checksum_file {
            if clearance.note(self.occupant(&partial_path(list))).is_some() {
                let outputs = self.outputs.iter().map(|output| output.path);
                clearance.note(checksum_file::check_partial_list(self.fs, list, outputs));
            }
            // A list that is there may well be the right one, which only the pass can show.
            let may_be_right = all_finished || self.checksum_file_is_checked;
            let old = clearance.note(self.occupant(list)).flatten();
            let is_old = |source: &&Path| old.is_some_and(|old| leads_to(self.fs, source, &old));
            if self.checksum_sources.iter().any(is_old) {
                let problem =
                    Finding::about(list, Code::OutputIsInput, "holds the inputs' checksums");
                clearance
                    .findings
                    .push(problem.hint("rename it, or choose another output with -o"));
            } else if old.is_some() && !self.may_replace && !may_be_right {
                clearance.findings.push(output_exists(list));
            }
        }

        let unwritable = self.fs.check_writable(folder).or_cannot("write to", folder).err();
        let mut obstacles = std::mem::take(&mut clearance.obstacles_to_writing);
        obstacles.extend(unwritable.into_iter().flat_map(Error::into_problems));
        if let Some(volume) = clearance.note(self.fs.volume(folder).or_cannot("measure", folder)) {
            let caution =
                self.job.and_then(|job| cautions::about_destination(self.fs, job, &volume));
            clearance.findings.extend(caution);
            let largest = self.outputs.iter().map(|output| output.len).max().unwrap_or(0);
            let available = space::available(&volume, leftover_bytes, largest);
            let volume = Volume { available, ..volume };
            let replaced = existing.iter().map(|(_, stat)| stat).filter(|_| self.may_replace);
            let mut to_write = Space::of_copy(self, &volume, leftover_bytes, replaced);
            if let Some(job) = self.job.filter(|_| self.in_place || to_write.is_short()) {
                let budget = Budget::new(job, &volume, self.tuning);
                let unmovable =
                    self.inputs.iter().map(|file| movable::check(self.fs, file, &volume));
                let mut unmovable = unmovable.filter_map(Result::err);
                if self.in_place {
                    obstacles.extend(unmovable.flat_map(Error::into_problems));
                    to_write = to_write.in_place(self, &budget);
                    clearance.in_place = Some((budget, self.tuning.io.for_moving(&volume.traits)));
                } else if unmovable.next().is_none() {
                    to_write.needed_in_place = Some(budget.needed);
                }
            } else if self.in_place {
                // Without a plan there is no telling.
                (to_write.needed, to_write.returned) = (0, 0);
            }
            obstacles.extend(space::problems(self, &volume, &to_write));
            clearance.space = Some(match all_finished {
                true => {
                    let nothing = Preflight { outputs: &[], job: None, ..*self };
                    Space::of_copy(&nothing, &volume, leftover_bytes, [].iter())
                }
                false => to_write,
            });
        }
        match all_finished {
            true => clearance.obstacles_to_writing = obstacles,
            false => clearance.findings.extend(obstacles),
        }
    }

    /// What is at a path that will be written. Inputs and special files are refused, even by force.
    fn occupant(&self, path: &Path) -> Result<Option<Stat>> {
        let Some(entry) = if_exists(self.fs.stat_link(path)).or_cannot("check", path)? else {
            return Ok(None);
        };
        let Some(target) = if_exists(self.fs.stat(path)).or_cannot("check", path)? else {
            return Ok(Some(entry));
        };
        if let Some(input) = self.inputs.iter().find(|input| input.stat.is_same_file(&target)) {
            let predicate = match input.path == path {
                true => "is one of the inputs".into(),
                false => format!("is the input {}", Escaped::path(&input.path)),
            };
            let problem = Finding::about(path, Code::OutputIsInput, predicate);
            return Err(problem.hint("choose another output with -o").into());
        }
        if target.kind != FileKind::File {
            let problem = Finding::about(path, Code::NotAFile, "exists and is not a regular file");
            return Err(problem
                .hint("choose another output; -o - writes to a pipe or device")
                .into());
        }
        // Replacing a link frees nothing.
        Ok(Some(if entry.kind == FileKind::Symlink {
            Stat { allocated: 0, ..target }
        } else {
            target
        }))
    }

    fn looks_finished(&self, output: &Intent<'_>, stat: &Stat) -> Result<bool> {
        let plausible = stat.kind == FileKind::File && stat.len == output.len;
        let Some(header) = output.header.filter(|_| plausible) else { return Ok(false) };
        match self.fs.read_start(output.path, header.len() as u64) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(false),
            start => Ok(start.or_cannot("read", output.path)? == header),
        }
    }

    /// The files of earlier runs that this one will take up or remove.
    fn leftovers(&self, job: &Job, clearance: &mut Clearance) -> Vec<Stat> {
        let mut found = Vec::new();
        let Some(old) = clearance.note(self.earlier_job(job)) else { return found };
        clearance.has_journal = old.is_some();
        found.extend(old.as_ref().and_then(|_| self.fs.stat(&job.journal).ok()));
        let was_refused = |clearance: &Clearance, output: &Path| {
            clearance.findings.iter().any(|refused| refused.file == Some(partial_path(output)))
        };
        let mut explained = HashSet::new();
        if let Some(Some(old)) = &old {
            for (index, output) in old.files.output.iter().enumerate() {
                explained.insert(&*output.path);
                if !was_refused(clearance, &output.path) {
                    found.extend(clearance.note(check_partial(self.fs, old, index)).flatten());
                }
            }
        }
        for output in self.outputs.iter().filter(|output| !explained.contains(output.path)) {
            if let Some(header) = output.header.filter(|_| !was_refused(clearance, output.path)) {
                let orphan = check_orphan(self.fs, output.path, header, output.len);
                found.extend(clearance.note(orphan).flatten());
            }
        }
        for path in job.pointers() {
            if clearance.note(JournalPointer::is_foreign(self.fs, &path, job)) == Some(true) {
                clearance.findings.push(Finding::in_the_way(&path).hint("move it away"));
            }
        }
        if self.in_place {
            found.extend(clearance.note(check_reserve(self.fs, &job.reserve_path())).flatten());
        }
        found
    }

    /// `None` if there is no journal, and `Some(None)` if it is too short to hold a job.
    fn earlier_job(&self, job: &Job) -> Result<Option<Option<Job>>> {
        let path = &job.journal;
        self.occupant(path)?;
        let Some(contents) = Contents::read(self.fs, path)? else { return Ok(None) };
        workspace::lock(self.fs, path, LockKind::Shared)?;
        let Some((old, progress)) = contents.into_job(path)? else { return Ok(Some(None)) };
        check_replaceable(self.fs, &old, &progress, job).map(|()| Some(Some(old)))
    }
}

pub(super) fn output_exists(path: &Path) -> Finding {
    Finding::about(path, Code::OutputExists, "already exists")
        .hint("choose another output with -o, or replace it with --force")
}
