//! Reads the files of a job from the disk, and holds them against the plan.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::files::JobFiles;
use super::lifecycle::Workspace;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::model::ModelKind;
use crate::plan::{Digest, Digester, Plan, PlanFile, Side};
use crate::progress::{Event, Phase, in_phase, stop_if_cancelled};
use crate::storage::{Buffer, IoMode, READ_BACK_LEN, Sink, first_nonzero, write_verified};
use crate::threads::{lock, try_each};
use crate::{Code, Error, Finding};

/// The digest of a range of a synced file, as the disk has it.
pub(crate) fn digest_on_disk(
    sink: &dyn Sink,
    path: &Path,
    range: Range<u64>,
    buffer: &mut Buffer,
) -> Result<Digest> {
    let (mut digester, mut at) = (Digester::new(), range.start);
    while at < range.end {
        let end = (at + 1).next_multiple_of(READ_BACK_LEN as u64).min(range.end);
        digester
            .write(sink.read_back(at, (end - at) as usize, buffer).or_cannot("read back", path)?);
        at = end;
    }
    Ok(digester.finish_128())
}

/// The input whose magic a loader needs before it can read this one.
pub(crate) fn guard_of(plan: &Plan, input: usize) -> usize {
    if plan.kind == ModelKind::Parts { 0 } else { input }
}

/// How much of the file's start is magic.
pub(crate) fn magic_len(plan: &Plan, side: Side, file: usize) -> usize {
    if side == Side::Input && guard_of(plan, file) != file {
        return 0;
    }
    MAGIC.len().min(plan.files[side][file].header_len as usize)
}

pub(crate) struct FileContents<'f> {
    files: &'f JobFiles<'f>,
    side: Side,
    index: usize,
    planned: &'f PlanFile,
    path: PathBuf,
    /// An input may be shorter than planned, because an in-place job cuts it.
    len: u64,
    sink: Box<dyn Sink>,
}

impl<'f> FileContents<'f> {
    pub fn open(files: &'f JobFiles<'f>, side: Side, index: usize) -> Result<Self> {
        Ok(Self::of_synced(files, side, index, files.open_synced(side, index)?))
    }

    pub fn of_synced(
        files: &'f JobFiles<'f>,
        side: Side,
        index: usize,
        sink: Box<dyn Sink>,
    ) -> Self {
        let (path, len) = (files.path(side, index), files.len_of(side, index));
        Self { files, side, index, planned: &files.plan.files[side][index], path, len, sink }
    }

    /// Reads these pieces of the file, and returns those that fail their digests.
    pub fn wrong_pieces(
        &self,
        wanted: &[usize],
        digests: &BTreeMap<usize, Digest>,
    ) -> Result<Vec<usize>> {
        let (engine, pieces, wrong) =
            (self.files.engine, &self.files.pieces, Mutex::new(Vec::new()));
        let (sink, path, side) = (&*self.sink, &self.path, self.side);
        try_each(engine.tuning.threads, wanted, |&piece, buffer: &mut Buffer| {
            stop_if_cancelled(engine.observer)?;
            if digest_on_disk(sink, path, pieces[piece].range(side), buffer)? != digests[&piece] {
                lock(&wrong).push(piece);
            }
            engine.observer.on_event(Event::Advanced(pieces[piece].len));
            Ok::<_, Error>(())
        })?;
        Ok(std::mem::take(&mut lock(&wrong)))
    }

    /// Whether the file starts with these bytes in the place of its magic, as far as it goes.
    pub fn starts_with(&self, mark: &[u8; MAGIC.len()]) -> Result<bool> {
        let len = self.len.min(magic_len(&self.files.plan, self.side, self.index) as u64);
        let start = self.files.engine.fs.start_of(&self.path, len)?;
        Ok(start == mark[..len as usize])
    }

    /// Whether the header is right, apart from its magic. An input's header may be cut short, if
    /// the plan has its bytes.
    pub fn has_header(&self) -> Result<bool> {
        let PlanFile { header, header_len, header_digest, .. } = self.planned;
        let digest_of =
            |range| digest_on_disk(&*self.sink, &self.path, range, &mut Buffer::default());
        if self.side == Side::Input && !header.is_empty() {
            let end = self.len.min(*header_len);
            let start = end.min(magic_len(&self.files.plan, self.side, self.index) as u64);
            return Ok(digest_of(start..end)?
                == crate::plan::digest(&header[start as usize..end as usize]));
        }
        Ok(self.len >= *header_len && digest_of(MAGIC.len() as u64..*header_len)? == *header_digest)
    }

    /// Whether all that is neither header nor piece is zeros, as far as the file goes.
    pub fn has_clean_gaps(&self) -> Result<bool> {
        Ok(self.dirty_gaps()?.is_empty())
    }

    fn dirty_gaps(&self) -> Result<Vec<Range<u64>>> {
        let range = 0..self.len.min(self.planned.len);
        let (fs, path) = (self.files.engine.fs, &self.path);
        let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
        let mut dirty = Vec::new();
        for gap in self.files.pieces.gaps(self.side, self.index, self.planned, range) {
            let first = first_nonzero(&*source, gap.clone()).or_cannot("read", path)?;
            dirty.extend(first.map(|first| first..gap.end));
        }
        Ok(dirty)
    }

    /// Whether all but the pieces is as a finished file has it.
    pub fn has_magic_header_and_gaps(&self) -> Result<bool> {
        Ok(self.starts_with(&MAGIC)? && self.has_header()? && self.has_clean_gaps()?)
    }
}

/// Completes a file that has its header and all its pieces: it gets its full length, and zeros
/// wherever a power cut has left garbage between the pieces.
pub(crate) fn seal(files: &mut JobFiles<'_>, side: Side, index: usize) -> Result<()> {
    let (path, len) = (&files.path(side, index), files.plan.files[side][index].len);
    if files.len_of(side, index) > len {
        return Err(Finding::read_back_mismatch(path).into());
    }
    let sink = files.open(side, index, IoMode::Buffered)?;
    if files.len_of(side, index) < len {
        sink.set_len(len).or_cannot("write", path)?;
    }
    sink.sync().or_cannot("sync", path)?;
    let contents = FileContents { len, ..FileContents::of_synced(files, side, index, sink) };
    if !contents.has_header()? {
        return Err(Finding::read_back_mismatch(path).into());
    }
    for gap in contents.dirty_gaps()? {
        for at in gap.clone().step_by(READ_BACK_LEN) {
            let zeros = vec![0; (gap.end - at).min(READ_BACK_LEN as u64) as usize];
            write_verified(&*contents.sink, path, at, &zeros)?;
        }
    }
    drop(contents);
    files.refresh(side, index)
}

/// Gives an output its header, with `mark` in the place of the magic.
pub(crate) fn write_header(
    files: &mut JobFiles<'_>,
    output: usize,
    sink: Box<dyn Sink>,
    mark: [u8; MAGIC.len()],
) -> Result<()> {
    let (path, header) =
        (&files.path(Side::Output, output), &files.plan.files.output[output].header);
    // A header can be long, so only its start is copied to put the mark in.
    let (start, rest) = header.split_at(header.len().min(READ_BACK_LEN));
    write_verified(&*sink, path, 0, &[&mark, &start[mark.len()..]].concat())?;
    if !rest.is_empty() {
        write_verified(&*sink, path, start.len() as u64, rest)?;
    }
    drop(sink);
    files.refresh(Side::Output, output)
}

/// Begins to notice other programs that write to the outputs. Our own writes keep changing an output's
/// times, so those cannot show it. Where the system can report other writers, the outputs are read again
/// only if there was one. Elsewhere they are always read again before inputs are released.
///
/// This must be called before any of the outputs' data is verified.
pub(crate) fn watch_outputs(workspace: &mut Workspace<'_>) {
    let files = &workspace.files;
    let paths: Vec<_> =
        files.all(Side::Output).map(|output| files.path(Side::Output, output)).collect();
    workspace.watch = workspace.engine.fs.watch(&paths);
}

/// This is for outputs that are complete. From here on, their times show a write.
pub(crate) fn recheck_outputs(workspace: &Workspace<'_>) -> Result<()> {
    if workspace.watch.is_none() && workspace.job.releases_inputs() {
        return read_outputs_again(workspace);
    }
    recheck_outputs_if_written_to(workspace)
}

pub(crate) fn recheck_outputs_if_written_to(workspace: &Workspace<'_>) -> Result<()> {
    if workspace.watch.as_ref().is_some_and(|watch| watch.saw_another_writer()) {
        return read_outputs_again(workspace);
    }
    Ok(())
}

fn read_outputs_again(workspace: &Workspace<'_>) -> Result<()> {
    let (files, digests) = (&workspace.files, &workspace.progress().digests);
    in_phase(files.engine.observer, Phase::Checking, files.pieces.bytes(files.pieces.all()), || {
        for output in files.all(Side::Output) {
            let contents = FileContents::open(files, Side::Output, output)?;
            let is_as_written = contents
                .wrong_pieces(files.pieces.in_file(Side::Output, output), digests)?
                .is_empty()
                && contents.has_header()?
                && contents.has_clean_gaps()?
                && (!files.is_named(output) || contents.starts_with(&MAGIC)?);
            if !is_as_written {
                let predicate = "was changed by another program after it had been verified";
                let problem = Finding::about(&contents.path, Code::OutputChanged, predicate);
                return Err(problem.hint("stop that program, then run the command again").into());
            }
        }
        Ok(())
    })
}

/// Checks the bytes of an input that no piece holds, which are lost when it is cut or deleted.
pub(crate) fn recheck_input(files: &JobFiles<'_>, input: usize) -> Result<()> {
    files.check_unmodified(Side::Input, input)?;
    if FileContents::open(files, Side::Input, input)?.has_magic_header_and_gaps()? {
        return Ok(());
    }
    let predicate = "no longer has the header and padding that it had when the job began";
    let problem = Finding::about(&files.path(Side::Input, input), Code::InputChanged, predicate);
    Err(problem.hint("find out what changed it, then run the command again").into())
}
