//! Moves the data from the inputs into the outputs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::budget::{SpaceBudget, longest_window};
use super::drain::{Drain, reclaim_space};
use crate::Error;
use crate::discover::check_unchanged;
use crate::engine::context::{Engine, Tuning};
use crate::engine::copy::copy_from_donor;
use crate::engine::workspace::{
    InputPass, InputReport, Inputs, MOVING_MARK, Survey, TransferSummary, Workspace, check_partial,
    hold_reserve, reasons_to_keep_inputs, recheck_input, seal, watch_outputs, write_header,
};
use crate::error::Result;
use crate::job::{Access, Job, JobRecord, Verified, check_not_in_use, claim};
use crate::pass::{Alarm, Chunk, OnAlarm, SharedStage};
use crate::plan::{Digest, Pieces, Side, digest};
use crate::progress::{Phase, in_phase, stop_if_cancelled};
use crate::storage::{IoMode, LockKind};
use crate::threads::lock;

/// Inputs that have passed every check, and the digest of each of their pieces.
pub(crate) struct CheckedInputs {
    report: InputReport,
    digests: Vec<(usize, Digest)>,
}

struct PieceDigests<'a> {
    pieces: &'a Pieces,
    digests: Mutex<Vec<(usize, Digest)>>,
}

impl SharedStage for PieceDigests<'_> {
    fn feed(&self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        for (piece, bytes) in chunk.pieces(self.pieces, bytes) {
            let digest = digest(bytes);
            lock(&self.digests).push((piece, digest));
        }
        Ok(())
    }
}

/// Reads all the inputs, since nothing may be cut before every one has passed its checks. The job
/// gets the pieces that fit in `budget`.
pub(crate) fn first_pass(
    engine: Engine<'_>,
    inputs: Inputs<'_>,
    job: &mut Job,
    budget: SpaceBudget,
) -> Result<CheckedInputs> {
    Arc::make_mut(&mut job.plan).piece_len = budget.piece_len;
    let pieces = &Pieces::of(&job.plan);
    let stage = PieceDigests { pieces, digests: Mutex::default() };
    let pass = InputPass {
        engine: Engine { tuning: Tuning { io: budget.io, ..engine.tuning }, ..engine },
        inputs,
        plan: &job.plan,
        pieces,
        phase: Phase::Checking,
        alarm: &Alarm::new(OnAlarm::Continue),
        shared: Some(&stage),
        substitute: None,
        allows_several_lanes: true,
    };
    let report = pass.run_on_model(None)?;
    Error::unless_empty(reasons_to_keep_inputs(inputs, &report.warnings))
        .map_err(|error| error.and(report.warnings.clone()))?;
    let mut digests = std::mem::take(&mut *lock(&stage.digests));
    let own_pieces = pieces.all().filter(|&piece| !job.plan.is_from_donor(&pieces[piece]));
    assert_eq!(digests.len(), own_pieces.count(), "a piece would be moved unchecked");
    digests.sort();
    Ok(CheckedInputs { report, digests })
}

/// Runs a new job up to its commit.
pub(crate) fn move_all(
    workspace: &mut Workspace<'_>,
    inputs: Inputs<'_>,
    CheckedInputs { mut report, digests }: CheckedInputs,
    budget: SpaceBudget,
) -> Result<(TransferSummary, Verified)> {
    workspace.begin()?;
    workspace.journal.append(JobRecord::Digests(digests))?;
    let mut old_partials = Vec::new();
    for output in workspace.files.all(Side::Output) {
        // An earlier run of this job may have left a donor's pieces in the file.
        let sink = if check_partial(workspace.engine.fs, &workspace.job, output)?.is_some() {
            old_partials.push(output);
            claim(
                workspace.engine.fs,
                &workspace.files.path(Side::Output, output),
                Access::MoveOn,
            )?;
            workspace.files.open(Side::Output, output, IoMode::Buffered)?
        } else {
            workspace.files.create(Side::Output, output)?
        };
        write_header(&mut workspace.files, output, sink, MOVING_MARK)?;
    }
    watch_outputs(workspace);
    report.warnings.extend(copy_from_donor(workspace, inputs, &old_partials)?);
    hold_reserve(workspace.engine, &workspace.job, budget.window)?;
    check_unchanged(workspace.engine.fs, &inputs.model.files)?;
    let mut survey = Survey::of_new_job(workspace, &report);
    move_forward(workspace, &mut survey)?;
    Ok((TransferSummary::of(report), Verified::by(&survey)?))
}

/// Fills the outputs, and leaves each input at most its header. `survey` is kept up to date.
pub(crate) fn move_forward(workspace: &mut Workspace<'_>, survey: &mut Survey) -> Result<()> {
    let (observer, pieces) = (workspace.engine.observer, &workspace.files.pieces);
    let bytes = pieces.bytes(pieces.all().filter(|&piece| !survey.holds.output[piece]));
    in_phase(observer, Phase::Writing, bytes, || {
        let none_left_alone = BTreeSet::new();
        let mut drain = Drain::new(Side::Input, &mut survey.holds.output, &none_left_alone);
        for input in workspace.files.all(Side::Input) {
            if workspace.files.seen(Side::Input)[input].is_some() {
                check_still_unused(workspace, input)?;
                recheck_input(&workspace.files, input)?;
            }
            drain.empty(workspace, input)?;
        }
        Result::<_>::Ok(())
    })?;
    for output in workspace.files.unnamed() {
        seal(&mut workspace.files, Side::Output, output)?;
    }
    stop_if_cancelled(observer)
}

/// Hours may have passed since the pre-flight.
fn check_still_unused(workspace: &mut Workspace<'_>, input: usize) -> Result<()> {
    let path = &workspace.files.path(Side::Input, input);
    // Our own lock keeps the first file of the model open. The journal's lock still holds meanwhile.
    let is_locked = input == 0 && *path == workspace.job.old_model_paths()[0];
    let had_lock = is_locked && workspace.input_lock.take().is_some();
    check_not_in_use(workspace.engine.fs, path, Access::Move)?;
    if had_lock {
        workspace.input_lock = workspace.engine.lock(path, LockKind::Exclusive)?;
    }
    Ok(())
}

/// If the reserve of a job that is taken up again is gone, this holds what can be spared.
pub(crate) fn renew_reserve(workspace: &Workspace<'_>) -> Result<()> {
    let Workspace { engine, job, .. } = workspace;
    let path = &job.reserve_path();
    let is_there = engine.fs.exists(path)?;
    if is_there || workspace.is_committed() {
        return Ok(());
    }
    if workspace.volume()?.traits.frees_late {
        reclaim_space(workspace, 0)?;
    }
    let volume = workspace.volume()?;
    let for_the_job = SpaceBudget::held_while_moving(job, &volume) + 4 * engine.tuning.slack;
    let spare = volume.available.unwrap_or(u64::MAX).saturating_sub(for_the_job);
    let window = (spare / 2).min(longest_window(&volume, engine.tuning));
    if window < job.plan.piece_len {
        return Ok(());
    }
    hold_reserve(*engine, job, window.min(job.plan.bytes(Side::Input)))
}
