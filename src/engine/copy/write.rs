//! Copies the inputs into `.partial` files, keeping whatever an earlier run has already verified.

use std::collections::{BTreeMap, HashSet};

use super::cloning::{Cloning, clone_spans};
use super::compare::FromOutputs;
use super::copier::{Action, Copier, CopyEvidence};
use super::in_order::{OutputHashes, OutputOrder};
use crate::discover::check_unchanged;
use crate::engine::workspace::{
    FileContents, InputPass, Inputs, JobFiles, TransferSummary, Workspace, check_partial,
    is_within, seal, watch_outputs, write_header,
};
use crate::error::{IoContext, Result};
use crate::job::{JobRecord, Journal, NOT_READ, Verified, own_file};
use crate::model::Model;
use crate::pass::{Alarm, OnAlarm, Stage, Substitute};
use crate::plan::{Digest, Side};
use crate::progress::{Phase, in_phase, stop_if_cancelled};
use crate::storage::{Capabilities, IoMode};
use crate::{Code, Error, Finding};

/// Leaves every `.partial` complete but for its magic.
pub(crate) fn copy(
    workspace: &mut Workspace<'_>,
    inputs: Inputs<'_>,
) -> Result<(TransferSummary, Verified)> {
    workspace.begin()?;
    let old_partials = prepare_partials(workspace)?;
    clone_spans(&mut workspace.files)?;
    watch_outputs(workspace);
    let held = pieces_on_disk(workspace, &old_partials)?;
    let outcome = copy_pieces(workspace, inputs, &held, &old_partials)?;
    for output in workspace.files.all(Side::Output) {
        workspace.files.refresh(Side::Output, output)?;
        seal(&mut workspace.files, Side::Output, output)?;
    }
    stop_if_cancelled(workspace.engine.observer)?;
    check_unchanged(workspace.engine.fs, &inputs.files())?;
    Ok(outcome)
}

/// For an in-place job, before it cuts anything. Once the journal has these digests, the job needs its
/// donor no more. Returns the warnings of the scan.
pub(crate) fn copy_from_donor(
    workspace: &mut Workspace<'_>,
    inputs: Inputs<'_>,
    old_partials: &[usize],
) -> Result<Vec<Finding>> {
    if inputs.donor.is_none() {
        return Ok(Vec::new());
    }
    let held = pieces_on_disk(workspace, old_partials)?;
    // XFS claims space ahead of a file that grows by being written to.
    let has_holes = workspace.volume()?.traits.has_holes;
    let Workspace { engine, journal, files, .. } = workspace;
    for output in files.all(Side::Output).filter(|_| has_holes) {
        let (path, len) = (files.path(Side::Output, output), files.plan.files.output[output].len);
        files
            .open(Side::Output, output, IoMode::Buffered)?
            .set_len(len)
            .or_cannot("write", &path)?;
        files.refresh(Side::Output, output)?;
    }
    let alarm = &Alarm::new(OnAlarm::Continue);
    let downloaded = downloaded_before(files, journal, &held);
    let copier = Copier::new(files, Action::Write, alarm, &held, Some(journal));
    let pass = InputPass {
        engine: *engine,
        inputs,
        plan: &files.plan,
        pieces: &files.pieces,
        phase: Phase::Writing,
        alarm,
        shared: Some(&copier),
        substitute: downloaded.as_ref().map(|pieces| pieces as &dyn Substitute),
        allows_several_lanes: false,
    };
    let outcome = pass.run_on_donor(None);
    if outcome.as_ref().err().is_none_or(|error| leaves_useful_work(error, false)) {
        copier.catch_up()?;
        copier.record()?;
    }
    let (warnings, copied) = (outcome?, copier.into_report());
    assert_eq!(copied.pieces_read_back, files.donor_pieces().count(), "a piece is unverified");
    files.all(Side::Output).try_for_each(|output| files.refresh(Side::Output, output))?;
    Ok(warnings)
}

/// The pieces among `held` that need not be fetched again, if there are any. A local input is read
/// again, since only its bytes show that it is the same file.
fn downloaded_before<'a>(
    files: &'a JobFiles<'a>,
    journal: &Journal,
    held: &BTreeMap<usize, Digest>,
) -> Option<FromOutputs<'a>> {
    let trusted = held.iter().filter(|&(&piece, _)| {
        let input = files.pieces[piece].at.input.file;
        Capabilities::of(&files.plan.files.input[input].path).has_costly_reads
            && !journal.progress.doubted.contains(&input)
    });
    let pieces = BTreeMap::from_iter(trusted.map(|(&piece, &digest)| (piece, Some(digest))));
    (!pieces.is_empty()).then_some(FromOutputs { files, pieces })
}

/// Gives each output a `.partial` with its header, and claims its space. Returns the outputs whose
/// `.partial` is from an earlier run.
fn prepare_partials(workspace: &mut Workspace<'_>) -> Result<Vec<usize>> {
    let (fs, has_progress) = (workspace.engine.fs, !workspace.progress().digests.is_empty());
    let (files, mut old_partials) = (&mut workspace.files, Vec::new());
    for output in files.all(Side::Output) {
        let path = &files.path(Side::Output, output);
        let old = check_partial(fs, &workspace.job, output)?;
        let sink = if old.is_some_and(|stat| has_progress && stat.links == 1) {
            old_partials.push(output);
            files.open(Side::Output, output, IoMode::Buffered)?
        } else {
            if old.is_some() {
                // It is unlinked and not truncated, because it may have a second name.
                own_file(fs, path).remove()?;
            }
            files.create(Side::Output, output)?
        };
        if files.plan.clone_block.is_none() {
            sink.reserve(files.plan.files.output[output].len)
                .or_cannot("reserve space for", path)?;
        }
        write_header(files, output, sink, [0; 4])?;
    }
    workspace.sync_folder()?;
    Ok(old_partials)
}

/// `held` are the pieces that the outputs hold from an earlier run.
fn copy_pieces(
    workspace: &mut Workspace<'_>,
    inputs: Inputs<'_>,
    held: &BTreeMap<usize, Digest>,
    old_partials: &[usize],
) -> Result<(TransferSummary, Verified)> {
    let is_download = inputs.model.has_costly_reads();
    let traits = workspace.volume()?.traits;
    // Without holes, a write far into a file first fills all that lies before it.
    let allows_several_lanes = !is_download && traits.has_holes;
    // btrfs puts what is written a second time into new blocks, and keeps the old ones too.
    let spared_outputs = if traits.held_past_end > 0 { old_partials } else { &[] };
    let Workspace { engine, job, journal, files, .. } = workspace;
    let (plan, pieces) = (&*files.plan, &files.pieces);
    // A download goes on past a bad input, so that only that input has to be fetched again.
    let alarm = &Alarm::new(if is_download { OnAlarm::Continue } else { OnAlarm::StopWriting });

    let downloaded = downloaded_before(files, journal, held);
    let substitute = downloaded.as_ref().map(|pieces| pieces as &dyn Substitute);
    let mut hashes = (job.request.write_checksum && plan.keeps_order())
        .then(|| OutputOrder::new(plan, pieces, alarm, OutputHashes::default()));
    let action = if job.request.checks.skips_read_back { Action::WriteOnly } else { Action::Write };
    let copier = Copier::new(files, action, alarm, held, Some(journal)).sparing(spared_outputs);
    let cloning = Cloning::of(job);
    let skips_cloned = cloning.is_some_and(|cloning| !cloning.cloned_bytes_were_read);
    let pass = InputPass {
        engine: *engine,
        inputs,
        plan,
        pieces,
        phase: Phase::Writing,
        alarm,
        shared: Some(&copier),
        substitute,
        allows_several_lanes,
    };
    let outcome = if skips_cloned {
        pass.run_on_copied_bytes()
    } else {
        pass.run(hashes.as_mut().map(|stage| stage as &mut dyn Stage<'_>))
    };
    let report = match outcome {
        Ok(report) => report,
        Err(error) => {
            if leaves_useful_work(&error, is_download) {
                if is_download || inputs.donor.is_some_and(Model::has_costly_reads) {
                    copier.catch_up()?;
                }
                copier.record()?;
                drop(copier);
                doubt_bad_inputs(journal, inputs, &error)?;
            }
            return Err(error);
        }
    };
    copier.record()?;
    let copied = copier.into_report();
    if skips_cloned {
        let cloned = pieces.all().filter(|&piece| plan.is_cloned(&pieces[piece]));
        journal.append(JobRecord::Digests(cloned.map(|piece| (piece, NOT_READ)).collect()))?;
    }

    let verified = Verified::by(&CopyEvidence { job, inputs: &report, copy: &copied })?;
    // A download that matches its checksum has not changed. It was fetched wrongly before.
    let was_fetched_wrongly = |input: &usize| is_download && report.matched().contains(input);
    let changes =
        copied.changed_inputs.iter().filter(|input| !was_fetched_wrongly(input)).map(|&input| {
            let predicate = "has changed since the interrupted run, so it was copied again";
            Finding::about(&plan.files.input[input].path, Code::InputChanged, predicate)
                .into_warning()
        });
    let changes: Vec<_> = changes.collect();
    let mut summary = TransferSummary::of(report);
    summary.warnings.splice(..0, changes);
    summary.cloning = cloning;
    summary.kept_bytes = pieces.output_bytes(copied.kept);
    if let Some(hashes) = hashes {
        summary.sha256 = hashes.finish()?.finished;
    }
    Ok((summary, verified))
}

/// After a failure of the disk nothing more is written, and above all nothing is synced again.
fn leaves_useful_work(error: &Error, is_download: bool) -> bool {
    error.problems().iter().all(|problem| match problem.code {
        Code::Interrupted | Code::Network => true,
        Code::ChecksumMismatch => is_download,
        _ => false,
    })
}

/// Has the next run fetch the inputs again that failed their checksums.
fn doubt_bad_inputs(journal: &mut Journal, inputs: Inputs<'_>, error: &Error) -> Result<()> {
    let mismatches =
        error.problems().iter().filter(|problem| problem.code == Code::ChecksumMismatch);
    let bad_files: HashSet<_> = mismatches.filter_map(|problem| problem.file.as_ref()).collect();
    // The checksum of the joined file does not say which part is at fault.
    let are_all_in_doubt = !bad_files.is_empty() && inputs.checksums.joined.is_some();
    for (index, input) in inputs.model.files.iter().enumerate() {
        if are_all_in_doubt || bad_files.contains(&input.path) {
            journal.append(JobRecord::Doubted(index))?;
        }
    }
    Ok(())
}

/// The digests of the pieces that these outputs of an interrupted copy still hold.
pub(super) fn pieces_on_disk(
    workspace: &Workspace<'_>,
    outputs: &[usize],
) -> Result<BTreeMap<usize, Digest>> {
    let (files, recorded, mut held) =
        (&workspace.files, &workspace.progress().digests, BTreeMap::new());
    if outputs.is_empty() {
        return Ok(held);
    }
    in_phase(
        files.engine.observer,
        Phase::Checking,
        files.pieces.bytes(recorded.keys().copied()),
        || {
            for &output in outputs {
                let mut claimed = files.pieces.in_file(Side::Output, output).to_vec();
                claimed.retain(|&piece| {
                    // This run has cloned its pieces again, so their old digests say nothing.
                    let is_cloned = files.plan.is_cloned(&files.pieces[piece]);
                    // An in-place job has the digests of its own pieces before it has moved any.
                    let is_copied = !workspace.job.is_in_place()
                        || files.plan.is_from_donor(&files.pieces[piece]);
                    is_copied
                        && recorded.contains_key(&piece)
                        && is_within(files, Side::Output, piece)
                        && !is_cloned
                });
                held.extend(claimed.iter().map(|piece| (*piece, recorded[piece])));
                for wrong in FileContents::open(files, Side::Output, output)?
                    .wrong_pieces(&claimed, recorded)?
                {
                    held.remove(&wrong);
                }
            }
            Ok(held)
        },
    )
}
