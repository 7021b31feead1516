//! What an earlier run has left at the destination, and whether a new run may replace it.

use std::path::Path;

use super::load::Loader;
use super::{Transfer, Workspace};
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{Job, JobFile, MOVING_MARK, Progress, Stage, is_text, partial_path};
use crate::plan::Chunks;
use crate::progress::stop_if_cancelled;
use crate::storage::{Buffer, FileKind, FileSystem, IoMode, Stat, if_exists, is_address};
use crate::{Code, Finding};

/// A job writes whole pieces, and no piece starts or ends inside an aligned run of this many bytes,
/// except where its input does.
const SHORTEST_WRITE: usize = 64;

/// Whether the file at the place of one of this job's `.partial` files is some other program's.
/// A power cut can leave garbage in ours, so this looks for what ours can never be.
pub(super) fn is_foreign(
    fs: &dyn FileSystem,
    job: &Job,
    output: usize,
    stat: &Stat,
) -> Result<bool> {
    let JobFile { path, len, .. } = &job.files.output[output];
    if stat.kind != FileKind::File || stat.len > *len {
        return Ok(true);
    }
    let path = partial_path(path);
    let start = fs.read_start(&path, 64).or_cannot("read", &path)?;
    let has_magic_too_soon = start.starts_with(&MAGIC) && stat.len != *len;
    let is_of_another_job = start.starts_with(&MOVING_MARK) && !job.is_in_place();
    Ok(has_magic_too_soon || is_of_another_job || is_text(&start))
}

/// The `.partial` of an output that is named in this job's journal, if there is one.
pub(super) fn check_partial(fs: &dyn FileSystem, job: &Job, output: usize) -> Result<Option<Stat>> {
    let path = partial_path(&job.files.output[output].path);
    match if_exists(fs.stat_link(&path)).or_cannot("check", &path)? {
        Some(stat) if is_foreign(fs, job, output, &stat)? => Err(Finding::in_the_way(&path).into()),
        stat => Ok(stat),
    }
}

/// An orphan is a `.partial` that no journal names. It may be removed only if the new output will
/// have every byte that it has. This checks its length and header, and returns it if there is one.
pub(super) fn check_orphan(
    fs: &dyn FileSystem,
    output: &Path,
    header: &[u8],
    len: u64,
) -> Result<Option<Stat>> {
    let path = partial_path(output);
    let Some(stat) = if_exists(fs.stat_link(&path)).or_cannot("check", &path)? else {
        return Ok(None);
    };
    if stat.kind != FileKind::File {
        return Err(Finding::in_the_way(&path).into());
    }
    let start = fs.read_start(&path, header.len() as u64).or_cannot("read", &path)?;
    let (mark, rest) = start.split_at(start.len().min(MAGIC.len()));
    let has_our_mark = is_zeros(mark) || mark == MOVING_MARK || mark == MAGIC && stat.len == len;
    let has_our_header = is_zeros(rest) || header[MAGIC.len()..].starts_with(rest);
    if stat.len <= len && has_our_mark && has_our_header {
        return Ok(Some(stat));
    }
    Err(refuse_orphan(&path, &start).into())
}

fn refuse_orphan(path: &Path, start: &[u8]) -> Finding {
    if !start.starts_with(&MOVING_MARK) || is_text(start) {
        return Finding::in_the_way(path);
    }
    let predicate = "is from an in-place job of another model, and may be its only copy";
    Finding::about(path, Code::JobConflict, predicate)
        .hint("put its .journal back beside it, or choose another output with -o")
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

impl Transfer<'_> {
    /// This is done before the journal gets its plan. After that, a crash would leave the orphans
    /// looking like this job's own files.
    pub(super) fn remove_orphans(&self, workspace: &Workspace<'_>) -> Result<()> {
        let fs = self.engine.fs;
        let orphans = self.plan.outputs.iter().map(|o| check_orphan(fs, &o.path, &o.header, o.len));
        let orphans = orphans.collect::<Result<Vec<_>>>()?;
        if orphans.iter().all(Option::is_none) {
            return Ok(());
        }
        self.compare_orphans(&orphans)?;
        for (output, _) in self.plan.outputs.iter().zip(&orphans).filter(|(_, o)| o.is_some()) {
            // It is unlinked and not truncated, because it may have a second name.
            let path = partial_path(&output.path);
            fs.remove(&path).or_cannot("remove the leftover", &path)?;
        }
        workspace.sync_folder()
    }

    /// Fails unless each part of each orphan is still unwritten, or is what the inputs have there.
    fn compare_orphans(&self, orphans: &[Option<Stat>]) -> Result<()> {
        let (fs, mut loader, mut buffer) = (self.engine.fs, Loader::new(self), Buffer::default());
        for chunk in Chunks::new(self.plan, self.engine.tuning.chunk) {
            let Some(orphan) = orphans[chunk.output].filter(|stat| stat.len > chunk.offset) else {
                continue;
            };
            stop_if_cancelled(self.engine.observer)?;
            let path = partial_path(&self.plan.outputs[chunk.output].path);
            let mut found = vec![0; chunk.len];
            let len = (orphan.len - chunk.offset).min(chunk.len as u64) as usize;
            let source = fs.open(&path, IoMode::Buffered).or_cannot("read", &path)?;
            source.read_at(chunk.offset, &mut found[..len]).or_cannot("read", &path)?;
            if is_zeros(&found) {
                continue;
            }
            let planned = loader.load(&chunk, false, &mut buffer)?;
            // `check_orphan` has checked the header.
            let header_len = self.plan.outputs[chunk.output].header.len() as u64;
            let data_from = header_len.saturating_sub(chunk.offset) as usize;
            let mut start = 0;
            for step in &chunk.steps {
                let end = start + step.output_len() as usize;
                let mut at = start.max(data_from);
                while at < end.min(len) {
                    let run = at..(at + 1).next_multiple_of(SHORTEST_WRITE).min(end).min(len);
                    if found[run.clone()] != planned[run.clone()] && !is_zeros(&found[run.clone()])
                    {
                        let mark = fs.read_start(&path, 64).or_cannot("read", &path)?;
                        return Err(refuse_orphan(&path, &mark).into());
                    }
                    at = run.end;
                }
                start = end;
            }
            loader.check(&chunk, &planned)?;
        }
        Ok(())
    }
}

/// The inputs that are gone, or no longer have their length.
pub(super) fn inputs_amiss<'j>(fs: &dyn FileSystem, job: &'j Job) -> Result<Vec<&'j Path>> {
    let mut amiss = Vec::new();
    for JobFile { path, len, .. } in job.files.input.iter().filter(|file| !is_address(&file.path)) {
        let stat = if_exists(fs.stat(path)).or_cannot("check", path)?;
        amiss.extend(stat.is_none_or(|stat| stat.len != *len).then_some(&**path));
    }
    Ok(amiss)
}

/// Fails unless `old`, whose journal is where that of `new` goes, holds nothing that would be lost.
pub(super) fn check_replaceable(
    fs: &dyn FileSystem,
    old: &Job,
    progress: &Progress,
    new: &Job,
) -> Result<()> {
    let conflict = || old.explain(fs, progress).into_conflict();
    if old.is_in_place() || progress.stage != Stage::Writing {
        return Err(conflict()
            .hint("see that job through, or choose another output with -o")
            .into());
    }
    if !old.has_input_names_of(new) && !inputs_amiss(fs, old)?.is_empty() {
        let problem = conflict().detail("its inputs are not whole, so nothing of it is removed");
        let hint = "choose another output with -o, or delete its .partial and .journal yourself";
        return Err(problem.hint(hint).into());
    }
    Ok(())
}
