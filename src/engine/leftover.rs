//! What an earlier run has left at the destination, and whether a new run may replace it.

use std::path::Path;

use crate::Finding;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::journal::{Job, JobProgress, JobStage, explain, partial_path};
use crate::plan::PlanFile;
use crate::record::is_text;
use crate::storage::{Capabilities, FileKind, FileSystem, Stat, if_exists};

/// In the place of the magic, this says that a `.partial` may hold the only copy of its data.
pub(super) const MOVING_MARK: [u8; 4] = *b"MOVE";

/// Whether the file at the place of one of this job's `.partial` files is some other program's.
/// A power cut can leave garbage in ours, so this looks for what ours can never be.
pub(super) fn is_foreign(
    fs: &dyn FileSystem,
    job: &Job,
    stage: JobStage,
    output: usize,
    stat: &Stat,
) -> Result<bool> {
    let PlanFile { path, len, .. } = &job.outputs()[output];
    if stat.kind != FileKind::File || stat.len > *len {
        return Ok(true);
    }
    let path = partial_path(path);
    let start = fs.read_start(&path, 64).or_cannot("read", &path)?;
    let may_have_magic = stage == JobStage::Committed && stat.len == *len;
    let has_magic_too_soon = start.starts_with(&MAGIC) && !may_have_magic;
    let is_of_another_job = start.starts_with(&MOVING_MARK) && !job.is_in_place();
    Ok(has_magic_too_soon || is_of_another_job || is_text(&start))
}

/// The `.partial` of an output of this unfinished copy, if there is one.
pub(super) fn check_partial(fs: &dyn FileSystem, job: &Job, output: usize) -> Result<Option<Stat>> {
    let path = partial_path(&job.outputs()[output].path);
    let Some(stat) = if_exists(fs.stat_link(&path)).or_cannot("check", &path)? else {
        return Ok(None);
    };
    if is_foreign(fs, job, JobStage::Writing, output, &stat)? {
        return Err(Finding::in_the_way(&path).into());
    }
    Ok(Some(stat))
}

/// The inputs that are gone, or no longer have their length. A server is not asked.
pub(super) fn lost_inputs<'j>(fs: &dyn FileSystem, job: &'j Job) -> Result<Vec<&'j Path>> {
    let mut lost = Vec::new();
    for PlanFile { path, len, .. } in job.inputs() {
        if Capabilities::of(path).can_change
            && if_exists(fs.stat(path))
                .or_cannot("check", path)?
                .is_none_or(|stat| stat.len != *len)
        {
            lost.push(&**path);
        }
    }
    Ok(lost)
}

/// Fails if the headers and lengths show that `old`, whose journal is where that of `new` goes,
/// holds data that would be lost.
pub(super) fn check_replaceable(
    fs: &dyn FileSystem,
    old: &Job,
    progress: &JobProgress,
    new: &Job,
) -> Result<()> {
    // An in-place job journals its digests before it cuts anything.
    let may_have_cut = old.is_in_place() && !progress.digests.is_empty();
    if may_have_cut || progress.stage != JobStage::Writing {
        let conflict = explain(fs, old, progress).into_conflict();
        return Err(conflict
            .hint("finish or undo that job first, or choose another output with -o")
            .into());
    }
    if !old.plan.has_input_names_of(&new.plan) && !lost_inputs(fs, old)?.is_empty() {
        return Err(may_hold_only_copy(fs, old, progress).into());
    }
    Ok(())
}

pub(super) fn may_hold_only_copy(
    fs: &dyn FileSystem,
    old: &Job,
    progress: &JobProgress,
) -> Finding {
    (explain(fs, old, progress).into_conflict())
        .detail(
            "that job's inputs are incomplete, so its .partial may hold the only copy of some data",
        )
        .hint("choose another output with -o, or delete its .partial and .journal yourself")
}
