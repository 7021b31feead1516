//! Everything that can be known about the destination before a byte is written.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::space::{self, Space};
use super::staging::partial_path;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::model::InputFile;
use crate::storage::{FileKind, FileSystem, Lock, LockKind, Stat, folder_of, if_exists, leads_to};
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
    pub inputs: &'a [InputFile],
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
}

/// What the pre-flight found. It holds the lock on the inputs.
#[derive(Default)]
pub(crate) struct Clearance {
    /// Warnings and errors.
    pub findings: Vec<Finding>,
    pub space: Option<Space>,
    /// Whether a read-back there reaches the device.
    pub reads_past_cache: bool,
    /// Each output exists with the planned length and header, so it is compared before anything.
    pub outputs_look_finished: bool,
    /// Problems that count only if that comparison fails.
    pub(super) obstacles_to_writing: Vec<Finding>,
    pub(super) folders_to_create: Vec<PathBuf>,
    pub(super) may_replace: bool,
    input_lock: Option<Lock>,
}

impl Clearance {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.findings.extend(error.into_problems())).ok()
    }
}

impl Preflight<'_> {
    pub fn run(&self) -> Clearance {
        let mut clearance = Clearance { may_replace: self.may_replace, ..Clearance::default() };
        clearance.input_lock = clearance.note(self.lock_inputs()).flatten();
        if self.releases_inputs {
            let mut seen = HashSet::new();
            for folder in self.inputs.iter().map(|f| folder_of(&f.path)).filter(|&f| seen.insert(f))
            {
                clearance.note(self.fs.check_writable(folder).or_cannot("delete files in", folder));
            }
        }
        if let Some(first) = self.outputs.first()
            && let Some((folder, to_create)) = clearance.note(self.nearest_folder(first.path))
        {
            clearance.folders_to_create = to_create;
            self.check_destination(folder, &mut clearance);
        }
        clearance
    }

    /// One input stands for the set, so that open files do not grow with the number of shards.
    fn lock_inputs(&self) -> Result<Option<Lock>> {
        let Some(first) = self.inputs.first() else { return Ok(None) };
        let kind = if self.releases_inputs { LockKind::Exclusive } else { LockKind::Shared };
        match self.fs.lock(&first.path, kind) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(locked(&first.path).into())
            }
            // Reading its header has reported that already.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            other => other.map(Some).or_cannot("lock", &first.path),
        }
    }

    /// The closest folder above the output that exists, and those to be created below it.
    fn nearest_folder<'p>(&self, output: &'p Path) -> Result<(&'p Path, Vec<PathBuf>)> {
        let (mut folder, mut to_create) = (folder_of(output), Vec::new());
        loop {
            let creatable = self.may_create_folder && folder.file_name().is_some();
            match self.fs.stat(folder) {
                Ok(stat) if stat.kind == FileKind::Folder => return Ok((folder, to_create)),
                Ok(_) => {
                    return Err(io::ErrorKind::NotADirectory.into()).or_cannot("write to", folder);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound && creatable => {
                    to_create.insert(0, folder.to_owned());
                    folder = folder_of(folder);
                }
                Err(error) => return Err(error).or_cannot("write to", folder),
            }
        }
    }

    fn check_destination(&self, folder: &Path, clearance: &mut Clearance) {
        let mut existing = Vec::new();
        let (mut all_finished, mut leftover_bytes) = (true, 0);
        for output in self.outputs {
            let stat = clearance.note(self.occupant(output.path)).flatten();
            let finished = stat.and_then(|stat| clearance.note(self.looks_finished(output, &stat)));
            all_finished &= finished == Some(true);
            existing.extend(stat.map(|stat| (output.path, stat)));
            let leftover = clearance.note(self.leftover(output)).flatten();
            leftover_bytes += leftover.filter(|stat| stat.links == 1).map_or(0, |s| s.allocated);
        }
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
            clearance.note(self.occupant(&partial_path(list)));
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
        let mut obstacles = unwritable.map(Error::into_problems).unwrap_or_default();
        if let Some(volume) = clearance.note(self.fs.volume(folder).or_cannot("measure", folder)) {
            let replaced = existing.iter().map(|(_, stat)| stat).filter(|_| self.may_replace);
            let to_write = Space::needed_by(self, &volume, leftover_bytes, replaced);
            obstacles.extend(space::problems(self, &volume, &to_write));
            clearance.reads_past_cache = volume.traits.reads_past_cache;
            clearance.space = Some(match all_finished {
                true => {
                    Space::needed_by(&Preflight { outputs: &[], ..*self }, &volume, 0, [].iter())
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
        if let Some(input) = self.inputs.iter().find(|input| may_be_same(input, path, &target)) {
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

    fn leftover(&self, output: &Intent<'_>) -> Result<Option<Stat>> {
        let path = partial_path(output.path);
        self.occupant(&path)?;
        let leftover = check_leftover(self.fs, &path, output.header.map(|_| output.len))?;
        match leftover.map(|_| self.fs.lock(&path, LockKind::Exclusive)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(locked(&path).into())
            }
            Some(Err(error)) => Err(error).or_cannot("lock", &path),
            _ => Ok(leftover),
        }
    }
}

/// FUSE drivers and second mounts of a share give one file several inode numbers, so a file with
/// an input's name (in any letter case), length and time counts as that input too.
fn may_be_same(input: &InputFile, path: &Path, stat: &Stat) -> bool {
    let name = |path: &Path| path.file_name().map(|name| name.to_string_lossy().to_lowercase());
    input.stat.is_same_file(stat)
        || (input.stat.len, input.stat.modified) == (stat.len, stat.modified)
            && name(&input.path) == name(path)
}

/// What an earlier run left at a `.partial` path. Ours lack the magic until they are complete, so
/// one that has it at another length is some other program's.
pub(super) fn check_leftover(
    fs: &dyn FileSystem,
    path: &Path,
    planned_len: Option<u64>,
) -> Result<Option<Stat>> {
    let Some(stat) = if_exists(fs.stat_link(path)).or_cannot("check", path)? else {
        return Ok(None);
    };
    let foreign = stat.kind != FileKind::File
        || planned_len.is_some_and(|len| len != stat.len)
            && fs.read_start(path, MAGIC.len() as u64).or_cannot("read", path)? == MAGIC;
    if foreign {
        let predicate = "is in the way, and was not left by this command";
        let problem = Finding::about(path, Code::OutputExists, predicate);
        return Err(problem.hint("move it away, or choose another output with -o").into());
    }
    Ok(Some(stat))
}

pub(super) fn output_exists(path: &Path) -> Finding {
    Finding::about(path, Code::OutputExists, "already exists")
        .hint("choose another output with -o, or replace it with --force")
}

pub(super) fn locked(path: &Path) -> Finding {
    Finding::about(path, Code::Locked, "is locked by another run")
        .hint("wait for that run to end, or stop it")
}
