//! What an earlier run has left at the destination, and whether a new run may replace it.

use std::path::Path;

use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{Job, JobFile, MOVING_MARK, Progress, Stage, digest_of_head, partial_path};
use crate::storage::{FileKind, FileSystem, Stat, if_exists, is_remote};
use crate::{Code, Finding};

/// Our `.partial` files lack the magic until they are complete, so one that has it at another
/// length is some other program's.
pub(super) fn is_foreign(
    fs: &dyn FileSystem,
    path: &Path,
    stat: &Stat,
    planned_len: u64,
) -> Result<bool> {
    Ok(stat.kind != FileKind::File || stat.len != planned_len && start(fs, path, 4)? == MAGIC)
}

fn start(fs: &dyn FileSystem, path: &Path, len: u64) -> Result<Vec<u8>> {
    fs.read_start(path, len).or_cannot("read", path)
}

/// The `.partial` at an output's path, if there is one and whole inputs make it dispensable.
pub(super) fn check_partial(fs: &dyn FileSystem, output: &JobFile) -> Result<Option<Stat>> {
    let path = partial_path(&output.path);
    let Some(stat) = if_exists(fs.stat_link(&path)).or_cannot("check", &path)? else {
        return Ok(None);
    };
    if is_foreign(fs, &path, &stat, output.len)? {
        return Err(Finding::in_the_way(&path).into());
    }
    let head = start(fs, &path, output.head_len)?;
    if head.starts_with(&MOVING_MARK) && digest_of_head(&head) != output.head_digest {
        let predicate = "is from an in-place job of another model, and may be its only copy";
        let problem = Finding::about(&path, Code::JobConflict, predicate);
        return Err(problem.hint("choose another output with -o, or delete it yourself").into());
    }
    Ok(Some(stat))
}

/// The inputs that are gone, or no longer have their length.
pub(super) fn inputs_amiss<'j>(fs: &dyn FileSystem, job: &'j Job) -> Result<Vec<&'j Path>> {
    let mut amiss = Vec::new();
    for JobFile { path, len, .. } in job.files.input.iter().filter(|file| !is_remote(&file.path)) {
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
