//! Moves the data back into the inputs, which lack their magic until they are whole.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use super::Survey;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{Side, Stage};
use crate::progress::{Phase, in_phase};
use crate::storage::{FileKind, IoMode, folder_of, if_exists, write_verified};
use crate::transfer::{Undone, Workspace};
use crate::{Code, Finding};

impl Workspace<'_> {
    /// `survey` must show that nothing is lost. Ends the job.
    pub(in crate::transfer) fn move_back(&mut self, survey: Survey) -> Result<Undone> {
        let (left_alone, to_fill): (BTreeSet<_>, BTreeSet<_>) = (self.files(Side::Input))
            .filter(|&input| !survey.is_whole(self, input))
            .partition(|&input| survey.is_beyond_help(self, input));
        let guards = &to_fill.iter().map(|&input| self.guard_of(input)).collect() - &left_alone;
        let mut is_home = survey.holds.input;
        for &input in &left_alone {
            self.pieces.in_file(Side::Input, input).iter().for_each(|&piece| is_home[piece] = true);
        }

        self.release_reserve()?;
        self.expects_space = true;
        self.journal.reach(Stage::Undoing)?;
        for &input in &to_fill {
            if self.seen.input[input].is_none() {
                let path = self.path(Side::Input, input);
                self.recreate_folder(folder_of(&path))?;
                self.create(Side::Input, input)?.sync().or_cannot("sync", &path)?;
                self.engine.sync_folder_of(&path)?;
            }
        }
        guards.iter().try_for_each(|&input| self.set_magic(input, &[0; MAGIC.len()]))?;
        to_fill.iter().try_for_each(|&input| self.restore_head(input))?;
        let bytes = self.pieces.bytes((0..self.pieces.len()).filter(|&piece| !is_home[piece]));
        in_phase(self.engine.observer, Phase::Restoring, bytes, || {
            let is_file = |&output: &usize| {
                self.seen.output[output].is_some_and(|s| s.kind == FileKind::File)
            };
            let outputs: Vec<_> = self.files(Side::Output).filter(is_file).collect();
            outputs
                .into_iter()
                .try_for_each(|output| self.drain(Side::Output, output, &is_home, &left_alone))
        })?;
        to_fill.iter().try_for_each(|&input| self.seal(Side::Input, input))?;
        guards.iter().try_for_each(|&input| self.set_magic(input, &MAGIC))?;
        let restored = &to_fill | &guards;
        restored.iter().try_for_each(|&input| self.restore_attributes(input))?;
        self.discard()?;

        let warning = |&input: &usize| {
            let predicate = "is gone or changed, though the job had not reached it";
            let problem = Finding::about(&self.path(Side::Input, input), Code::DataLost, predicate);
            problem.hint("if you moved it, put it back; if not, download it again").into_warning()
        };
        Ok(Undone {
            restored: restored.iter().map(|&input| self.path(Side::Input, input)).collect(),
            warnings: left_alone.iter().map(warning).collect(),
        })
    }

    fn recreate_folder(&self, folder: &Path) -> Result<()> {
        let fs = self.engine.fs;
        if if_exists(fs.stat(folder)).or_cannot("check", folder)?.is_some()
            || folder.file_name().is_none()
        {
            return Ok(());
        }
        self.recreate_folder(folder_of(folder))?;
        fs.create_folder(folder).or_cannot("create", folder)?;
        self.engine.sync_folder_of(folder)
    }

    fn set_magic(&mut self, input: usize, magic: &[u8]) -> Result<()> {
        let (path, len) = (self.path(Side::Input, input), self.magic_len(Side::Input, input));
        write_verified(
            &*self.open(Side::Input, input, IoMode::Buffered)?,
            &path,
            0,
            &magic[..len],
        )?;
        self.refresh(Side::Input, input)
    }

    /// Done before any data, so that the header tells a later run that the file is ours.
    fn restore_head(&mut self, input: usize) -> Result<()> {
        let (head, from) = (&self.job.files.input[input].head, self.magic_len(Side::Input, input));
        let (sink, len) =
            (self.open(Side::Input, input, IoMode::Buffered)?, self.len_of(Side::Input, input));
        if head.len() > from
            && (len < head.len() as u64 || !self.has_head(Side::Input, input, &*sink, len)?)
        {
            write_verified(&*sink, &self.path(Side::Input, input), from as u64, &head[from..])?;
        }
        self.refresh(Side::Input, input)
    }

    fn restore_attributes(&self, input: usize) -> Result<()> {
        let (file, sink) =
            (&self.job.files.input[input], self.open(Side::Input, input, IoMode::Buffered)?);
        // A downloader's record of a checksum holds only for a file that is no newer than the record.
        if let Some(time) = file.times.modified() {
            match sink.set_modified(time) {
                // Only its owner may do this.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                other => other.or_cannot("set the time of", &file.path)?,
            }
        }
        // An input that had been deleted was made anew, by this user.
        let now = self.seen.input[input].and_then(|stat| stat.permissions);
        let recorded = file.permissions.or(self.job.output_permissions());
        if let Some(permissions) = recorded.filter(|_| recorded != now) {
            sink.set_permissions(permissions).or_cannot("set the permissions of", &file.path)?;
        }
        Ok(())
    }
}
