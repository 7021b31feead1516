//! Sums a survey up, and names the inputs that have to be downloaded again.

use std::path::Path;

use super::next_step::OnDisk;
use crate::display::{Escaped, Size};
use crate::engine::leftover::lost_inputs;
use crate::engine::survey::{Purpose, Survey};
use crate::engine::workspace::Workspace;
use crate::error::Result;
use crate::plan::Side;
use crate::{Code, Finding};

/// The findings are the losses. There are some exactly if the summary says so.
pub(super) fn sum_up(workspace: &Workspace<'_>, survey: &Survey) -> Result<(OnDisk, Vec<Finding>)> {
    let outputs = if survey.outputs_are_whole() {
        OnDisk::WholeOutputs
    } else if workspace.job.is_in_place() && survey.outputs_can_be_filled(&workspace.files) {
        OnDisk::FillableOutputs
    } else {
        OnDisk::UnusableOutputs
    };
    // A committed job with a spoiled output starts over, for which it needs every input whole.
    let starts_over = workspace.is_committed() && outputs == OnDisk::UnusableOutputs;
    let mut losses = Vec::new();
    match survey.purpose {
        Purpose::Discard => losses = losses_before_any_cut(workspace)?,
        Purpose::Name if outputs == OnDisk::WholeOutputs => {}
        purpose => {
            for input in workspace.files.all(Side::Input) {
                let is_left_alone =
                    purpose == Purpose::Undo && survey.is_beyond_help(workspace, input);
                if !is_left_alone {
                    losses.extend(loss_in(workspace, survey, input, starts_over));
                }
            }
        }
    }
    Ok((if losses.is_empty() { outputs } else { OnDisk::Loss }, losses))
}

/// The job has not touched its inputs, but something else may have.
fn losses_before_any_cut(workspace: &Workspace<'_>) -> Result<Vec<Finding>> {
    if workspace.files.seen(Side::Output).iter().all(Option::is_none) {
        return Ok(Vec::new());
    }
    let partial = workspace.files.path(Side::Output, 0);
    let loss = |path: &Path| {
        Finding::about(path, Code::DataLost, "is missing, or its length has changed")
            .detail(format!(
                "{} may hold the only copy of some of its data, so nothing was removed",
                Escaped::path(&partial)
            ))
            .hint("download it again, or delete the .partial and the .journal yourself")
    };
    Ok(lost_inputs(workspace.engine.fs, &workspace.job)?.into_iter().map(loss).collect())
}

fn loss_in(
    workspace: &Workspace<'_>,
    survey: &Survey,
    input: usize,
    starts_over: bool,
) -> Option<Finding> {
    let (files, path) = (&workspace.files, &workspace.files.path(Side::Input, input));
    let hint = format!(
        "keep the .partial and the .journal, download this file again, and repeat the command; \
         to give up the job and its data, delete {}.journal, .reserve and .partial",
        Escaped::path(&workspace.job.journal.with_extension(""))
    );
    if survey.altered.input.contains(&input) {
        let problem =
            Finding::about(path, Code::InputChanged, "is not the file that the job began with");
        let has_moved =
            files.pieces.in_file(Side::Input, input).iter().all(|&p| survey.holds.output[p]);
        if has_moved && !starts_over {
            return Some(problem.detail("the output has all its data, so you can also move this file away and repeat the command").hint(hint));
        }
        return Some(problem.hint(hint));
    }
    let lost = survey.lost_pieces(files, input);
    let cause = if let Some(&first) = lost.first() {
        let output = files.pieces[first].at.output.file;
        let is_gone = files.seen(Side::Output)[output].is_none();
        format!(
            "{} of its data is neither in this file nor in {}{}",
            Size(files.pieces.bytes(lost)),
            Escaped::path(&files.path(Side::Output, output)),
            if is_gone { ", which is missing: if you moved that file, put it back" } else { "" }
        )
    } else if starts_over && !survey.is_whole(files, input) {
        "an output is damaged or missing; unless you can put it back, the job must start again"
            .into()
    } else {
        return None;
    };
    let predicate = match files.seen(Side::Input)[input] {
        None => "is missing: if you moved it, put it back; if not, it has to be downloaded again",
        Some(_) => "has to be downloaded again",
    };
    Some(Finding::about(path, Code::DataLost, predicate).detail(cause).hint(hint))
}
