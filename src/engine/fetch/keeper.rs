//! Keeps what a repair or an update is about to replace, so that `--undo` can bring it back.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::files::{metadata_for_records, read_range};
use crate::checksums::Checksums;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{Metadata, Writable, first_free_name, own_file};
use crate::plan::{Digester, Ranges};
use crate::record::log::{Frame, HEAD_LEN, START_LEN, frame};
use crate::record::{Fingerprint, KeptContents, KeptRecord, OwnFile, kept};
use crate::source::{DirCache, download_record_of};
use crate::storage::{FileSystem, IoMode, OnDevice, Sink, folder_of, if_exists, write_verified};

/// Old bytes are read and stored this many at a time.
const LONGEST_RECORD: u64 = 1 << 20;

/// The undo file of one job. It is made only when there is something to put into it.
pub(crate) struct Keeper<'a> {
    engine: Engine<'a>,
    kind: OwnFile,
    first: PathBuf,
    pub path: PathBuf,
    pub kept: KeptContents,
    metadata: Metadata,
    /// Whether the file is there, from this run or an interrupted one.
    exists: bool,
    sink: Option<Box<dyn Sink>>,
    /// The last records, which are not in the file yet.
    unwritten: Vec<u8>,
}

impl<'a> Keeper<'a> {
    /// `kind` is that of the undo file, `first` is the model's first file, and `places` are all of its
    /// files. A job that is resumed goes on with the undo file that it began, and never touches that of
    /// a finished job.
    pub fn open(
        engine: Engine<'a>,
        kind: OwnFile,
        first: &Path,
        places: &[PathBuf],
        is_resumed: bool,
    ) -> Result<Self> {
        let fs = engine.fs;
        let last = last_undo_file(fs, kind, first)?;
        let next = kind.series(first).nth(last.as_ref().map_or(0, |(number, _)| *number));
        let mut keeper = Self {
            engine,
            kind,
            first: first.to_owned(),
            path: next.expect("the series has no end"),
            kept: KeptContents::default(),
            metadata: metadata_for_records(fs, places)?,
            exists: false,
            sink: None,
            unwritten: Vec::new(),
        };
        if is_resumed
            && let Some((_, path)) = last
            && let Some(kept) =
                read_durable(engine, &path)?.filter(|kept| kept.fingerprints.is_none())
        {
            (keeper.path, keeper.kept, keeper.exists) = (path, kept, true);
        }
        Ok(keeper)
    }

    pub fn exists(&self) -> bool {
        self.exists
    }

    /// The ranges of this file whose old bytes are kept already.
    pub fn ranges_of(&self, file: &Path) -> Ranges {
        ranges_of(&self.kept, file)
    }

    /// Keeps what is not kept yet of these ranges of `file`, which are read from `source`.
    pub(super) fn keep_bytes(&mut self, file: &Path, source: &Path, ranges: &Ranges) -> Result<()> {
        for range in ranges.without(&self.ranges_of(file)).iter() {
            for at in range.clone().step_by(LONGEST_RECORD as usize) {
                let part = at..range.end.min(at + LONGEST_RECORD);
                let bytes = read_range(self.engine.fs, source, part)?;
                self.append(&KeptRecord::Bytes(name_of(file), at, &bytes))?;
            }
        }
        Ok(())
    }

    /// For a file whose magic an interrupted run has hidden.
    pub(super) fn keep_magic(&mut self, file: &Path) -> Result<()> {
        if has_start(&self.kept, file) {
            return Ok(());
        }
        self.append(&KeptRecord::Bytes(name_of(file), 0, &MAGIC))
    }

    pub(super) fn keep_zeros(&mut self, file: &Path, ranges: &Ranges) -> Result<()> {
        let new = ranges.without(&self.ranges_of(file));
        new.iter().try_for_each(|range| self.append(&KeptRecord::Zeros(name_of(file), range)))
    }

    pub(super) fn keep_length(&mut self, file: &Path, len: u64) -> Result<()> {
        self.append(&KeptRecord::Length(name_of(file), len))
    }

    /// Keeps the prefix that the first file has before an update of its keys.
    pub(super) fn keep_prefix(&mut self, prefix: &[u8]) -> Result<()> {
        self.append(&KeptRecord::Prefix(prefix))?;
        self.seal()
    }

    /// Keeps what a list and a downloader say of a file of the old version. An undo must not hash that
    /// file anew, because a checksum would then vouch for any damage that it had.
    /// `sha256` takes the place of what the list says.
    pub(super) fn keep_checksums(
        &mut self,
        dirs: &DirCache<'_>,
        file: &Path,
        sha256: Option<[u8; 32]>,
    ) -> Result<()> {
        const LONGEST_TEXT: u64 = 4096;
        let (fs, name, count) = (self.engine.fs, name_of(file), self.kept.count);
        let listed = sha256.or(Checksums::listed_for(dirs, file).first().map(|line| line.sha256));
        if let Some(sha256) = listed.filter(|_| !self.kept.listed.contains_key(&name)) {
            self.append(&KeptRecord::Listed(name.clone(), sha256))?;
        }
        if let Some(place) = &download_record_of(dirs, file)
            && let Some(text) =
                if_exists(fs.read_start(place, LONGEST_TEXT)).or_cannot("read", place)?
            && !self.kept.download_records.contains_key(&name)
        {
            self.append(&KeptRecord::Download(name, &text))?;
        }
        if self.kept.count == count { Ok(()) } else { self.seal() }
    }

    /// Notes a file of the old version that an earlier run has deleted, so that no undo is tried.
    pub fn note_lost(&mut self, file: &Path) -> Result<()> {
        if self.kept.renamed.contains_key(&name_of(file)) {
            return Ok(());
        }
        let absent = first_free_name(self.engine.fs, OwnFile::BeforeUpdate, file)?;
        self.append(&KeptRecord::Renamed(name_of(file), name_of(&absent)))?;
        self.seal()
    }

    /// Notes a name that the new version has, and the old one had not.
    pub fn note_added(&mut self, file: &Path) -> Result<()> {
        let name = name_of(file);
        if self.kept.added.contains(&name) || self.kept.renamed.contains_key(&name) {
            return Ok(());
        }
        self.append(&KeptRecord::Added(name))?;
        self.seal()
    }

    /// Whether the old file with this name has been renamed, so that any file there is a new one.
    pub fn has_set_aside(&self, file: &Path) -> Result<bool> {
        let Some(name) = self.kept.renamed.get(&name_of(file)) else { return Ok(false) };
        self.engine.fs.exists(&file.with_file_name(name))
    }

    /// Gives a file of the old version a name under which no loader finds it.
    pub fn set_aside(&mut self, mut old: Writable<'_>) -> Result<()> {
        let file = &old.path().to_owned();
        let kept = first_free_name(self.engine.fs, OwnFile::BeforeUpdate, file)?;
        self.append(&KeptRecord::Renamed(name_of(file), name_of(&kept)))?;
        self.seal()?;
        old.move_to(&kept).or_cannot("rename", file)?;
        self.engine.fs.sync_folder_of(file)
    }

    /// Makes all that is kept durable. Only then may the bytes themselves be replaced.
    pub(super) fn seal(&mut self) -> Result<()> {
        self.flush()?;
        self.append_twice(&KeptRecord::Seal(self.kept.count))
    }

    /// Ends the undo file, if there is one, and returns all the files that hold kept bytes. Each of
    /// the model's `files` comes with the length of a prefix that may change without harm.
    /// `interrupted_at` is when an earlier run last wrote to the journal.
    pub fn finish(
        &mut self,
        files: &[(PathBuf, u64)],
        interrupted_at: Option<SystemTime>,
    ) -> Result<Vec<PathBuf>> {
        let fs = self.engine.fs;
        if self.kept.len == 0 {
            // An interrupted run may have made the file and replaced nothing. Or it may have been
            // killed after it had ended its undo file.
            self.abandon()?;
            return interrupted_at.map_or(Ok(Vec::new()), |time| self.ended_since(time));
        }
        let mut fingerprints = Vec::new();
        for (path, prefix_len) in files {
            let len = fs.stat(path).or_cannot("check", path)?.len.saturating_sub(*prefix_len);
            let digest = digest_of_samples(fs, path, len, &self.ranges_of(path), &[])?;
            fingerprints.push(Fingerprint { name: name_of(path), len, digest });
        }
        self.append_twice(&KeptRecord::End(self.kept.count, fingerprints))?;
        Ok(holders(&self.kept, &self.path))
    }

    /// Like `finish`, for the last undo file if that was ended at this time or later.
    fn ended_since(&self, time: SystemTime) -> Result<Vec<PathBuf>> {
        let fs = self.engine.fs;
        let Some((_, path)) = last_undo_file(fs, self.kind, &self.first)? else {
            return Ok(Vec::new());
        };
        if fs.stat(&path).or_cannot("check", &path)?.modified < time {
            return Ok(Vec::new());
        }
        Ok(KeptContents::read(fs, &path)?.map_or(Vec::new(), |kept| holders(&kept, &path)))
    }

    /// Removes the undo file of a job that has not changed the model. It can have only a copy of a header.
    pub fn abandon(&self) -> Result<()> {
        if !self.exists || !self.kept.ranges.is_empty() || !self.kept.renamed.is_empty() {
            return Ok(());
        }
        own_file(self.engine.fs, &self.path).remove_durably()
    }

    /// Damage to one copy of such a record must not cost all that is kept.
    fn append_twice(&mut self, record: &KeptRecord<'_>) -> Result<()> {
        self.append(record)?;
        self.append(record)?;
        self.flush()
    }

    fn append(&mut self, record: &KeptRecord<'_>) -> Result<()> {
        self.begin()?;
        let ((kind, content), at) = (record.encode(), self.kept.len);
        let start = at + HEAD_LEN;
        let place = Frame { at, kind, content: start..start + content.len() as u64 };
        self.unwritten.extend(frame(kind, content, at));
        self.kept.add(&place, record);
        if self.unwritten.len() >= self.engine.tuning.chunk {
            self.flush()?;
        }
        Ok(())
    }

    /// The records are synced and read back, because they will be the only copy of their bytes.
    fn flush(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut self.unwritten);
        match self.sink.as_ref().filter(|_| !bytes.is_empty()) {
            Some(sink) => {
                write_verified(&**sink, &self.path, self.kept.len - bytes.len() as u64, &bytes)
            }
            None => Ok(()),
        }
    }

    fn begin(&mut self) -> Result<()> {
        if self.sink.is_some() {
            return Ok(());
        }
        let (fs, path) = (self.engine.fs, &self.path);
        let file = own_file(fs, path);
        let sink = if self.exists {
            file.open_after(self.kept.len)?
        } else {
            file.create(&self.metadata)?
        };
        self.exists = true;
        if self.kept.len == 0 {
            write_verified(&*sink, path, 0, kept::START)?;
            self.kept.len = START_LEN;
        }
        self.engine.fs.sync_folder_of(path)?;
        self.sink = Some(sink);
        Ok(())
    }
}

/// The files that hold kept bytes: the old files, and the undo file itself, which is at `path`.
fn holders(kept: &KeptContents, path: &Path) -> Vec<PathBuf> {
    kept.renamed.values().map(|name| path.with_file_name(name)).chain([path.to_owned()]).collect()
}

/// An interrupted run may have written records that never reached the disk, and must not be relied on.
fn read_durable(engine: Engine<'_>, path: &Path) -> Result<Option<KeptContents>> {
    let fs = engine.fs;
    if KeptContents::read(fs, path)?.is_none() {
        return Ok(None);
    }
    let sink = &*fs.open_synced(path)?;
    engine.fs.sync_folder_of(path)?;
    let len = fs.stat(path).or_cannot("check", path)?.len;
    KeptContents::replay(&OnDevice { sink, len }, path).map(Some)
}

fn name_of(file: &Path) -> OsString {
    file.file_name().unwrap_or_default().to_owned()
}

pub(super) fn ranges_of(kept: &KeptContents, file: &Path) -> Ranges {
    let ranges = kept.ranges.get(&name_of(file)).into_iter().flatten();
    ranges.map(|old| old.range.clone()).collect()
}

/// An undo writes a mark over the first bytes of a file, so they must be among the kept ones.
pub(super) fn has_start(kept: &KeptContents, file: &Path) -> bool {
    Ranges::from(0..MAGIC.len() as u64).without(&ranges_of(kept, file)).is_empty()
}

/// The file with the highest number in the series of this kind, and that number.
pub(super) fn last_undo_file(
    fs: &dyn FileSystem,
    kind: OwnFile,
    first: &Path,
) -> Result<Option<(usize, PathBuf)>> {
    let names = fs.list(folder_of(first)).or_cannot("list", folder_of(first))?;
    let numbered = |name| {
        let path = first.with_file_name(name);
        Some((kind.number_in_series(first, &path)?.into(), path))
    };
    Ok(names.into_iter().filter_map(numbered).max())
}

/// The digest of a few blocks from the last `len` bytes of a file, and of these ranges of it.
/// `first_bytes` are read in the place of those that the file has.
pub(super) fn digest_of_samples(
    fs: &dyn FileSystem,
    path: &Path,
    len: u64,
    ranges: &Ranges,
    first_bytes: &[u8],
) -> Result<u128> {
    const SAMPLES: u64 = 64;
    const SAMPLE_LEN: u64 = 4096;
    let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
    let (end, step) = (source.len(), (len / SAMPLES).max(SAMPLE_LEN));
    let samples =
        (end.saturating_sub(len)..end).step_by(step as usize).map(|at| at..at + SAMPLE_LEN);
    let (mut digester, mut bytes) = (Digester::new(), Vec::new());
    for Range { start, end: stop } in samples.chain(ranges.iter()) {
        for at in (start..stop.min(end)).step_by(LONGEST_RECORD as usize) {
            bytes.resize((stop.min(end) - at).min(LONGEST_RECORD) as usize, 0);
            source.read_at(at, &mut bytes).or_cannot("read", path)?;
            for (byte, first) in bytes.iter_mut().zip(first_bytes.iter().skip(at as usize)) {
                *byte = *first;
            }
            digester.write(&bytes);
        }
    }
    Ok(digester.finish_128())
}
