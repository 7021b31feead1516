//! Takes a file from any state of its edit to the header before it, or to the one after it.

use std::path::Path;

use super::locate::{DataPlace, locate};
use crate::display::Escaped;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::Writable;
use crate::model::edits::{EditRecord, Prefix, samples_match};
use crate::record::is_text;
use crate::storage::{FileSystem, IoMode, Sink, is_on_device, write_verified};
use crate::{Code, Error, Finding};

/// This stands in the place of the magic while a file is being patched.
const PATCHING_MARK: [u8; MAGIC.len()] = *b"EDIT";

/// The change of one file's header. The record must be durable before the file is touched.
#[derive(Clone, Copy)]
pub(crate) struct Patch<'a> {
    pub engine: Engine<'a>,
    pub file: &'a Path,
    /// The file that has the record. It is only named in messages.
    pub journal: &'a Path,
    pub record: &'a EditRecord,
}

impl Patch<'_> {
    /// `target` is the record's `before` or `after`.
    pub fn patch_to(&self, file: &Writable<'_>, target: &Prefix) -> Result<()> {
        let (path, sink) = (self.file, &*file.open(IoMode::Buffered)?);
        sink.sync().or_cannot("sync", path)?;
        let (start, place) = self.survey()?;

        // After a sync that failed, the cache and the device can differ, so both are asked.
        let data_is_in_place = place == DataPlace { start: target.len(), gap: None };
        let is_there = data_is_in_place && self.file_is(path, target)?;
        let mut prefix = target.to_vec(&self.record.original);
        if is_there && is_on_device(sink, &prefix) {
            return Ok(());
        }
        self.write_hidden(sink, (&start, &place), &mut prefix)?;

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

    /// The same, but the file stays without its magic until [`patch_to`](Self::patch_to) is called.
    pub fn patch_hidden(&self, file: &Writable<'_>, target: &Prefix) -> Result<()> {
        let sink = &*file.open(IoMode::Buffered)?;
        sink.sync().or_cannot("sync", self.file)?;
        let (start, place) = self.survey()?;
        self.write_hidden(sink, (&start, &place), &mut target.to_vec(&self.record.original))
    }

    /// Leaves the file with this prefix, but with the mark in the place of its magic.
    fn write_hidden(
        &self,
        sink: &dyn Sink,
        (start, place): (&[u8], &DataPlace),
        prefix: &mut [u8],
    ) -> Result<()> {
        let (fs, path, data_start) = (self.engine.fs, self.file, prefix.len() as u64);
        // A file that starts with zeros starts with the hole of a shift, which needs no mark.
        if !start.starts_with(&[0; MAGIC.len()]) {
            write_verified(sink, path, 0, &PATCHING_MARK)?;
        }
        if self.record.data_len == 0 {
            sink.set_len(data_start).or_cannot("write", path)?;
            sink.sync().or_cannot("sync", path)?;
        } else {
            self.close_gap(sink, place)?;
            shift(sink, path, place.start, data_start, self.record.data_len)?;
        }
        prefix[..MAGIC.len()].copy_from_slice(&PATCHING_MARK);
        if !is_in_cache(fs, path, prefix)? || !is_on_device(sink, prefix) {
            write_verified(sink, path, 0, prefix)?;
        }

        let len = fs.stat(path).or_cannot("check", path)?.len;
        let has_its_data = samples_match(fs, path, &self.record.samples, |at| data_start + at)?;
        if len != data_start + self.record.data_len || !has_its_data {
            return Err(Finding::read_back_mismatch(path).into());
        }
        Ok(())
    }

    /// Whether the file is in a state that `patch_to` can start from.
    pub fn fits_file(&self) -> Result<bool> {
        match self.survey() {
            Err(error) if error.code() == Code::DataLost => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Returns the first bytes of the file and the place of its data, if this patch can have left it so.
    fn survey(&self) -> Result<(Vec<u8>, DataPlace)> {
        let (fs, path, record) = (self.engine.fs, self.file, self.record);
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
        let (Some(gap), path) = (&place.gap, self.file) else { return Ok(()) };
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

    pub fn file_is(&self, path: &Path, prefix: &Prefix) -> Result<bool> {
        self.record.is_on_disk(self.engine.fs, path, prefix).or_cannot("read", path)
    }

    /// The error for a file that is not in any state that this edit can have left it in.
    pub fn not_our_file(&self, path: &Path) -> Error {
        let journal = Escaped::path(self.journal);
        Finding::about(path, Code::DataLost, "is not as its unfinished edit left it, so gguf did not change it")
            .detail("it was replaced or damaged; or it was copied while its data was being shifted")
            .hint(format!(
                "if this is a copy, finish the edit where it began. If you have replaced the file, delete {journal}"
            ))
            .into()
    }
}

/// Whether a plain read finds these bytes at the start of the file. A header can be long, so this
/// reads a part at a time.
fn is_in_cache(fs: &dyn FileSystem, path: &Path, bytes: &[u8]) -> Result<bool> {
    const STEP: usize = 64 << 10;
    let (source, mut found) =
        (fs.open(path, IoMode::Buffered).or_cannot("read", path)?, Vec::new());
    for (offset, expected) in (0..).step_by(STEP).zip(bytes.chunks(STEP)) {
        found.resize(expected.len(), 0);
        source.read_at(offset, &mut found).or_cannot("read", path)?;
        if found != expected {
            return Ok(false);
        }
    }
    Ok(true)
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
