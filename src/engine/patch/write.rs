//! Takes a file from any state of its edit to the header before it, or to the one after it.

use std::path::Path;

use super::journal::EditJournal;
use super::locate::{DataPlace, locate};
use crate::Finding;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{
    Access, CommitStep, Evidence, Metadata, NewName, Verified, Writable, claim, commit, own_file,
};
use crate::model::edits::{EditPaths, Prefix, samples_match};
use crate::record::is_text;
use crate::storage::{IoMode, LockKind, Sink, Stat, identity, is_on_device, write_verified};

/// This stands in the place of the magic while a file is being patched.
const PATCHING_MARK: [u8; MAGIC.len()] = *b"EDIT";

impl EditJournal<'_> {
    /// `target` is the record's `before` or `after`.
    pub fn patch_to(&self, file: &Writable<'_>, target: &Prefix) -> Result<()> {
        let (fs, path) = (self.engine.fs, &*self.paths.file);
        let sink = &*file.open(IoMode::Buffered)?;
        sink.sync().or_cannot("sync", path)?;
        let (start, place) = self.survey()?;

        // After a sync that failed, the cache and the device can differ, so both are asked.
        let data_is_in_place = place == DataPlace { start: target.len(), gap: None };
        let is_in_cache = data_is_in_place && self.file_is(path, target)?;
        let mut prefix = target.to_vec(&self.record.original);
        if is_in_cache && is_on_device(sink, &prefix) {
            return Ok(());
        }

        // A file that starts with zeros starts with the hole of a shift, which needs no mark.
        if !start.starts_with(&[0; MAGIC.len()]) {
            write_verified(sink, path, 0, &PATCHING_MARK)?;
        }
        if self.record.data_len == 0 {
            sink.set_len(target.len()).or_cannot("write", path)?;
        } else {
            self.close_gap(sink, &place)?;
            shift(sink, path, place.start, target.len(), self.record.data_len)?;
        }
        prefix[..MAGIC.len()].copy_from_slice(&PATCHING_MARK);
        write_verified(sink, path, 0, &prefix)?;

        let len = fs.stat(path).or_cannot("check", path)?.len;
        let has_its_data = samples_match(fs, path, &self.record.samples, |at| target.len() + at)?;
        if len != self.record.file_len(target) || !has_its_data {
            return Err(Finding::read_back_mismatch(path).into());
        }
        // The device writes the whole block around the magic again, so more than that is read back.
        prefix[..MAGIC.len()].copy_from_slice(&MAGIC);
        sink.write_at(0, &MAGIC).or_cannot("write", path)?;
        sink.sync().or_cannot("sync", path)?;
        if !is_on_device(sink, &prefix[..prefix.len().min(64 << 10)]) {
            // The file must not pass for a model, and the mismatch is the error worth reporting.
            let _ = write_verified(sink, path, 0, &PATCHING_MARK);
            return Err(Finding::read_back_mismatch(path).into());
        }
        Ok(())
    }

    /// Returns the first bytes of the file and the place of its data, if this patch can have left it so.
    fn survey(&self) -> Result<(Vec<u8>, DataPlace)> {
        let (fs, path, record) = (self.engine.fs, &self.paths.file, &self.record);
        let start = fs.start_of(path, 64)?;
        if is_text(&start) && !start.starts_with(&PATCHING_MARK) {
            return Err(self.not_our_file(path));
        }
        if start.starts_with(&MAGIC) {
            for prefix in [&record.before, &record.after] {
                if self.is_version(path, prefix)? {
                    return Ok((start, DataPlace { start: prefix.len(), gap: None }));
                }
            }
            return Err(self.not_our_file(path));
        }
        let len = fs.stat(path).or_cannot("check", path)?.len;
        match locate(fs, path, record, len)? {
            Some(place) => Ok((start, place)),
            None => Err(self.not_our_file(path)),
        }
    }

    /// The survey has shown that the gap is a hole, so no data is removed with it.
    fn close_gap(&self, sink: &dyn Sink, place: &DataPlace) -> Result<()> {
        let (Some(gap), path) = (&place.gap, &self.paths.file) else { return Ok(()) };
        let data_end = place.start + self.record.data_len;
        if gap.start >= data_end {
            sink.set_len(data_end).or_cannot("shorten", path)?;
        } else {
            sink.collapse_range(gap.start, gap.end - gap.start)
                .or_cannot("shift the data of", path)?;
        }
        sink.sync().or_cannot("sync", path)
    }

    /// Whether the file has this prefix, and the record's data as far as the samples show.
    pub fn is_version(&self, path: &Path, prefix: &Prefix) -> Result<bool> {
        Ok(self.file_is(path, prefix)?
            && samples_match(self.engine.fs, path, &self.record.samples, |at| prefix.len() + at)?)
    }

    /// A job has written and verified the output. `cloned_from` is the old file as it was before
    /// that job, if the output shares its blocks. Otherwise the job has deleted the old file.
    pub fn replace_file(&self, cloned_from: Option<&Stat>) -> Result<()> {
        let (fs, EditPaths { file, journal, output, .. }) = (self.engine.fs, &self.paths);
        let samples = SampledVersion(self.is_version(output, &self.record.after)?);
        let verified = Verified::by(&samples).map_err(|_| self.not_our_file(output))?;
        let new_file = own_file(fs, output);
        let sink = new_file.open(IoMode::Buffered)?;
        Metadata::of_replaced(fs, journal)?.give_to(&*sink, output)?;
        sink.sync().or_cannot("sync", output)?;
        drop(sink);
        let _lock = self.engine.lock(file, LockKind::Exclusive)?;
        let name = claim(fs, file, Access::Delete)?;
        let new_name = NewName { file: new_file.into(), name, replaces: cloned_from.is_some() };
        commit(&verified, &[new_name], |step| match (step, cloned_from) {
            (CommitStep::BeforeRename(_), Some(before)) => {
                identity::check_unchanged(fs, file, before)
            }
            _ => Ok(()),
        })
    }

    /// An earlier run may have renamed or removed a file, and then been killed.
    pub fn sync_names(&self) -> Result<()> {
        self.engine.fs.sync_folder_of(&self.paths.file)
    }
}

/// Moves the start of the data. Only bytes of the header are removed, and the journal has those.
fn shift(sink: &dyn Sink, path: &Path, from: u64, to: u64, data_len: u64) -> Result<()> {
    if to == from {
        return Ok(());
    }
    // Downloaders and XFS reserve blocks past the end of a file. Those would hide the gap of a shift
    // that is half done, and setting the length that the file already has frees them.
    sink.set_len(from + data_len).or_cannot("write", path)?;
    sink.sync().or_cannot("sync", path)?;
    if to > from {
        sink.insert_range(0, to - from).or_cannot("shift the data of", path)?;
    } else {
        // These bytes become the start of the file, and a string in the header could spell the magic.
        write_verified(sink, path, from - to, &PATCHING_MARK)?;
        sink.collapse_range(0, from - to).or_cannot("shift the data of", path)?;
    }
    sink.sync().or_cannot("sync", path)
}

/// Whether a new file, which its job has verified, still has the header and the samples of the record.
struct SampledVersion(bool);

impl Evidence for SampledVersion {
    fn allows_commit(&self) -> bool {
        self.0
    }

    fn allows_release(&self) -> bool {
        false
    }
}
