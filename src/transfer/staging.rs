//! The life of `NAME.partial`: created, then committed under its final name or discarded.

use std::io;
use std::path::{Path, PathBuf};

use super::preflight::{check_leftover, locked, output_exists};
use super::{Transfer, identity};
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::storage::{Buffer, IoMode, Lock, LockKind, Open, Stat, if_exists, with_suffix};
use crate::{Code, Finding};

pub(super) fn partial_path(output: &Path) -> PathBuf {
    with_suffix(output, ".partial")
}

pub(super) fn read_back_mismatch(path: &Path) -> Finding {
    Finding::about(path, Code::ReadBackMismatch, "does not hold what was written to it")
        .hint("suspect the disk, its cable or the memory; try another disk with -o")
}

pub(super) struct Staging<'a> {
    transfer: &'a Transfer<'a>,
    /// On the first output's `.partial`; it stands for all of them.
    lock: Option<Lock>,
    /// The files that this run created and has not renamed, in the order of the outputs.
    partials: Vec<(PathBuf, Stat)>,
    /// Outputs that took a free name while the first has not: half a set, until it does.
    half_named: Vec<(PathBuf, Stat)>,
}

impl<'a> Staging<'a> {
    pub fn new(transfer: &'a Transfer<'a>) -> Self {
        Self { transfer, lock: None, partials: Vec::new(), half_named: Vec::new() }
    }

    /// Makes an empty `.partial` for each output, and claims its space.
    pub fn prepare(&mut self, folders_to_create: &[PathBuf]) -> Result<()> {
        let fs = self.transfer.fs;
        // Leftovers may be removed only while the inputs are whole.
        identity::check_inputs(fs, self.transfer.plan)?;
        for folder in folders_to_create {
            fs.create_folder(folder).or_cannot("create", folder)?;
            self.transfer.sync_folder_of(folder)?;
        }
        for output in &self.transfer.plan.outputs {
            let path = partial_path(&output.path);
            let is_first = self.lock.is_none();
            if is_first {
                self.take_lock(&path)?;
            }
            // A leftover is unlinked, never truncated: it may have a second name.
            let leftover = check_leftover(fs, &path, Some(output.len))?;
            if leftover.is_some_and(|stat| !is_first || stat.len > 0 || stat.links > 1) {
                fs.remove(&path).or_cannot("remove the leftover", &path)?;
                if is_first {
                    self.take_lock(&path)?;
                }
            }
            let how = if is_first { Open::Update } else { Open::Create };
            let sink = fs.open_sink(&path, how, IoMode::Buffered).or_cannot("create", &path)?;
            self.partials.push((path.clone(), fs.stat(&path).or_cannot("create", &path)?));
            sink.reserve(output.len).or_cannot("reserve space for", &path)?;
        }
        Ok(())
    }

    fn take_lock(&mut self, path: &Path) -> Result<()> {
        self.lock = Some(match self.transfer.fs.lock(path, LockKind::Creating) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(locked(path).into()),
            other => other.or_cannot("create", path),
        }?);
        Ok(())
    }

    /// Gives every output its magic, then its name. The first is renamed last, so a loader that
    /// finds it finds the rest. Returns the outputs as they then are.
    pub fn commit(&mut self, replace: bool) -> Result<Vec<Stat>> {
        let Transfer { fs, plan, .. } = *self.transfer;
        for ((path, created), output) in self.partials.iter().zip(&plan.outputs) {
            self.check_still_ours(path, created)?;
            self.write_magic(path, output.len)?;
        }
        if replace && plan.outputs.len() > 1 {
            // Until the last rename, an old first shard would head a mix of two models that
            // looks whole. Without it the set is plainly incomplete.
            let first = &plan.outputs[0].path;
            identity::check_inputs(fs, plan)?;
            if_exists(fs.remove(first)).or_cannot("replace", first)?;
            self.transfer.sync_folder_of(first)?;
        }
        let mut stats = Vec::new();
        while let Some((path, created)) = self.partials.last() {
            let output = &plan.outputs[self.partials.len() - 1].path;
            if self.partials.len() == 1 && plan.outputs.len() > 1 {
                self.transfer.sync_folder_of(output)?;
            }
            self.check_still_ours(path, created)?;
            match fs.rename(path, output, replace) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(output_exists(output).into());
                }
                other => other.or_cannot("rename the finished file to", output)?,
            }
            let renamed = self.check_still_ours(output, created);
            self.half_named.extend((!replace).then(|| (output.clone(), *created)));
            self.partials.pop();
            if self.partials.is_empty() {
                self.half_named.clear();
            }
            stats.push(renamed?);
        }
        self.transfer.sync_folder_of(&plan.outputs[0].path)?;
        stats.reverse();
        Ok(stats)
    }

    /// This write gets a read-back of its own: the device rewrites the whole block around it.
    fn write_magic(&self, path: &Path, file_len: u64) -> Result<()> {
        let Transfer { fs, verify, .. } = *self.transfer;
        let sink = fs.open_sink(path, Open::Update, IoMode::Buffered).or_cannot("open", path)?;
        let mut buffer = Buffer::default();
        let mut read_start = || match verify {
            true => sink.read_back(0, file_len.min(1 << 16) as usize, &mut buffer).map(Vec::from),
            false => Ok(MAGIC.into()),
        };
        let mut expected = read_start().or_cannot("read back", path)?;
        expected[..MAGIC.len()].copy_from_slice(&MAGIC);
        sink.write_at(0, &MAGIC).or_cannot("write", path)?;
        sink.sync().or_cannot("sync", path)?;
        if read_start().or_cannot("read back", path)? != expected {
            return Err(read_back_mismatch(path).into());
        }
        Ok(())
    }

    /// Someone who deletes a `.partial` takes its lock with it, and another run can make a new one.
    fn check_still_ours(&self, path: &Path, created: &Stat) -> Result<Stat> {
        let fs = self.transfer.fs;
        match if_exists(fs.stat_link(path)).or_cannot("check", path)? {
            Some(now) if identity::is_same_file(fs, path, created, &now)? => Ok(now),
            _ => {
                let problem = Finding::about(
                    path,
                    Code::OutputChanged,
                    "was removed or replaced during the run",
                );
                Err(problem.hint("run the command again").into())
            }
        }
    }

    /// After a failure, gives the space back. Returns warnings about what had to stay.
    pub fn discard(self) -> Vec<Finding> {
        let Transfer { fs, plan, .. } = *self.transfer;
        let inputs_whole = identity::check_inputs(fs, plan).is_ok();
        let discard = |(path, created): &(PathBuf, Stat)| {
            self.check_still_ours(path, created).ok()?;
            if !inputs_whole {
                let predicate = "was kept: it may hold data that a changed input has lost";
                let warning = Finding::about(path, Code::InputChanged, predicate);
                return Some(warning.hint("once the inputs are whole, the next run replaces it"));
            }
            fs.remove(path).err().map(|error| Finding::io("remove", path, &error))
        };
        self.half_named
            .iter()
            .chain(self.partials.iter().rev())
            .filter_map(discard)
            .map(Finding::into_warning)
            .collect()
    }
}
