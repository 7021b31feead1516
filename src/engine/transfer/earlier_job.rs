//! Takes the journal for a new job, and deals with the copy that an earlier run may have left there.

use crate::discover::{InputFile, check_unchanged};
use crate::engine::context::Engine;
use crate::engine::workspace::{
    JobFiles, Workspace, check_replaceable, first_with_other_data, lost_inputs, may_hold_only_copy,
    remove_unclaimed_partials,
};
use crate::error::{IoContext, Result};
use crate::job::journal::explain;
use crate::job::{Contents, Job, JobRecord, JobStage, Journal, create_folders, is_same_place};
use crate::plan::Side;
use crate::progress::Event;
use crate::storage::{Capabilities, LockKind};

/// Locks the journal. It is left empty, unless it is of this same plan and `may_resume` is set.
pub(super) fn take_journal<'a>(
    engine: Engine<'a>,
    inputs: &[InputFile],
    mut job: Job,
    may_resume: bool,
) -> Result<Workspace<'a>> {
    // Leftovers may be removed only while the inputs are whole.
    check_unchanged(engine.fs, inputs)?;
    if job.new_folders > 0 {
        create_folders(engine.fs, job.folder())?;
    }
    let (journal, old) = Journal::open(engine.fs, &job.journal, LockKind::Creating)?;
    let Some(old) = old else { return Ok(Workspace::new(engine, job, journal)) };
    check_replaceable(engine.fs, &old, &journal.progress, &job)?;
    job.new_folders = old.new_folders;
    let mut earlier = Workspace::new(engine, old, journal);
    check_holds_no_only_copy(&earlier, inputs)?;
    let moves_alike = earlier.job.is_in_place() == job.is_in_place();
    if may_resume && moves_alike && earlier.job.plan.is_equivalent(&job.plan) {
        return take_over(earlier, job);
    }
    earlier.files.look(false)?;
    earlier.remove_partials()?;
    earlier.remove_helpers()?;
    earlier.journal.clear();
    Ok(Workspace::new(engine, job, earlier.journal))
}

/// Like `take_journal`, for a job that will write its outputs.
pub(super) fn take_journal_to_write<'a>(
    engine: Engine<'a>,
    inputs: &[InputFile],
    job: Job,
) -> Result<Workspace<'a>> {
    // All that an in-place job can keep of an earlier start is what it has taken from its donor.
    let may_resume = !job.is_in_place() || job.has_donor();
    let mut workspace = take_journal(engine, inputs, job, may_resume)?;
    if workspace.journal.is_empty()
        && let Err(error) = remove_unclaimed_partials(engine, inputs, &workspace.job.plan)
    {
        // Any other file at the job's names belongs with that `.partial`, so only the journal goes.
        workspace.remove_journal()?;
        return Err(error);
    }
    workspace.files.expect_inputs(inputs);
    Ok(workspace)
}

/// If the inputs of the earlier copy are gone, `inputs` have their names and lengths. They may be
/// the same files in a new place, or another model. Only their bytes can tell.
fn check_holds_no_only_copy(earlier: &Workspace<'_>, inputs: &[InputFile]) -> Result<()> {
    let Workspace { engine, job, .. } = earlier;
    let has_lost_inputs = !lost_inputs(engine.fs, job)?.is_empty();
    if has_lost_inputs && first_with_other_data(*engine, inputs, &job.plan)?.is_some() {
        return Err(may_hold_only_copy(engine.fs, job, earlier.progress()).into());
    }
    Ok(())
}

/// Keeps the earlier run's digests, and notes which inputs they may no longer be true of.
fn take_over(mut earlier: Workspace<'_>, mut job: Job) -> Result<Workspace<'_>> {
    let (engine, old, mut progress) = (earlier.engine, &earlier.job, earlier.progress().clone());
    let mut is_as_recorded = old.request == job.request && old.has_checksums_of(&job);
    for (index, (now, then)) in job.plan.files.input.iter().zip(&old.plan.files.input).enumerate() {
        let path = &now.path;
        is_as_recorded &= is_same_place(engine.fs, path, &then.path).or_cannot("check", path)?;
        // An input without versions is always read again, so it needs no such note.
        if Capabilities::of(path).has_versions
            && job.records[index].times != old.records[index].times
        {
            progress.doubted.insert(index);
        }
    }
    job.id = old.id;
    // The journal's account of the scan must be true of this run too.
    if !is_as_recorded || old.has_scan != job.has_scan {
        earlier.remove_helpers()?;
        let mut files = JobFiles::new(engine, &job);
        earlier.journal.begin(engine.fs, &mut job, files.metadata()?)?;
    }
    for input in &progress.doubted - &earlier.progress().doubted {
        earlier.journal.append(JobRecord::Doubted(input))?;
    }
    let (done, bytes) = (progress.bytes_done(&job), job.plan.bytes(Side::Output));
    if earlier.progress().digests.len() < progress.digests.len() {
        earlier.journal.append(JobRecord::Digests(progress.digests.into_iter().collect()))?;
    }
    if done > 0 {
        engine.observer.on_event(Event::Resumed { done, bytes });
    }
    let mut workspace = Workspace::new(engine, job, earlier.journal);
    workspace.files.look(false)?;
    Ok(workspace)
}

/// Undoes what is at the journal's path of `job`, whose inputs are whole, and says whether that was
/// a job. It may be the same copy from before its inputs were moved.
pub(crate) fn undo_copy_of(
    engine: Engine<'_>,
    inputs: &[InputFile],
    job: &Job,
    is_dry_run: bool,
) -> Result<bool> {
    if Contents::read(engine.fs, &job.journal)?.is_none_or(|c| matches!(c, Contents::Foreign)) {
        return Ok(false);
    }
    let (journal, old) = Journal::open(engine.fs, &job.journal, LockKind::Exclusive)?;
    let was_job = old.is_some();
    let mut workspace = Workspace::new(engine, old.unwrap_or_else(|| job.clone()), journal);
    if was_job {
        let (old, progress) = (&workspace.job, workspace.progress());
        let is_plain_copy = !old.is_in_place() && progress.stage == JobStage::Writing;
        if !is_plain_copy || !old.plan.has_input_names_of(&job.plan) {
            return Err(explain(engine.fs, old, progress).into_conflict().into());
        }
        workspace.files.look(false)?;
    }
    if !is_dry_run {
        if was_job {
            check_holds_no_only_copy(&workspace, inputs)?;
        }
        workspace.discard()?;
        workspace.remove_new_folders();
    }
    Ok(was_job)
}
