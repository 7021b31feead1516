//! Turns verified `.partial` files into the outputs. A rerun can repeat any of it.

use std::io;

use super::Workspace;
use super::preflight::output_exists;
use super::workspace::lock;
use crate::Finding;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{Side, Stage};
use crate::storage::{Buffer, FileKind, IoMode, LockKind, Stat, if_exists};

impl Workspace<'_> {
    /// Fails if a name that an output is to take is not free, or is not that of a file to replace.
    pub(super) fn check_names(&self, replace: bool) -> Result<()> {
        for output in self.unnamed() {
            let path = &self.job.files.output[output].path;
            match if_exists(self.engine.fs.stat_link(path)).or_cannot("check", path)? {
                Some(_) if !replace => return Err(output_exists(path).into()),
                Some(Stat { kind: FileKind::Folder | FileKind::Other, .. }) => {
                    return Err(Finding::in_the_way(path).into());
                }
                // Another run may be deleting its inputs, on the strength of this file.
                Some(_) => drop(lock(self.engine.fs, path, LockKind::Exclusive)?),
                None => {}
            }
        }
        Ok(())
    }

    fn unnamed(&self) -> Vec<usize> {
        self.files(Side::Output).filter(|&output| !self.is_named[output]).collect()
    }

    /// Gives every output its magic, then its name. The first is renamed last, so a loader that
    /// finds it finds the rest.
    pub(super) fn commit(&mut self, replace: bool, verify: bool) -> Result<()> {
        let (fs, unnamed) = (self.engine.fs, self.unnamed());
        self.check_names(replace)?;
        unnamed.iter().try_for_each(|&output| self.check_unmodified(Side::Output, output))?;
        self.check_journal()?;
        self.release_reserve()?;
        self.journal.reach(Stage::Committed)?;
        for &output in &unnamed {
            self.check_unmodified(Side::Output, output)?;
            self.write_magic(output, verify)?;
            self.refresh(Side::Output, output)?;
        }
        let is_set = self.job.files.output.len() > 1;
        if replace && is_set && !self.is_named[0] {
            // Until the last rename, an old first shard would head a mix of two models that
            // looks whole. Without it the set is plainly incomplete.
            let first = &self.job.files.output[0].path;
            if_exists(fs.remove(first)).or_cannot("replace", first)?;
            self.sync_folder()?;
        }
        for &output in unnamed.iter().rev() {
            if output == 0 && is_set {
                self.sync_folder()?;
            }
            self.check_unmodified(Side::Output, output)?;
            let name = &self.job.files.output[output].path;
            match fs.rename(&self.path(Side::Output, output), name, replace) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(output_exists(name).into());
                }
                other => other.or_cannot("rename the finished file to", name)?,
            }
            self.is_named[output] = true;
            self.refresh(Side::Output, output)?;
        }
        self.sync_folder()
    }

    /// This write gets a read-back of its own: the device rewrites the whole block around it.
    fn write_magic(&self, output: usize, verify: bool) -> Result<()> {
        let path = &self.path(Side::Output, output);
        let sink = self.open(Side::Output, output, IoMode::Buffered)?;
        // An earlier run may have made the file, when the inputs had other permissions.
        self.restrict(&*sink, path)?;
        let (mut buffer, len) = (Buffer::default(), self.len_of(Side::Output, output).min(1 << 16));
        let mut read_start = || match verify {
            true => sink.read_back(0, len as usize, &mut buffer).map(Vec::from),
            false => Ok(MAGIC.into()),
        };
        let mut expected = read_start().or_cannot("read back", path)?;
        expected[..MAGIC.len()].copy_from_slice(&MAGIC);
        sink.write_at(0, &MAGIC).or_cannot("write", path)?;
        sink.sync().or_cannot("sync", path)?;
        if read_start().or_cannot("read back", path)? != expected {
            return Err(Finding::read_back_mismatch(path).into());
        }
        Ok(())
    }
}
