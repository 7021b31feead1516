//! The end of a run that writes: the checksum list, the deleting, and the report of both.

use super::command::Command;
use super::reporter::Reporter;
use super::undo_files::{remove_undo_file_of_input, write_undo_file};
use crate::engine::{Delivery, hash_outputs, write_checksum_list};
use crate::error::Result;
use crate::job::journal::Mode;
use crate::ops::report::{Outcome, ReadBack};
use crate::storage::leads_to;
use crate::{Code, Error, Finding};

/// All that follows the commit. `objections` are the reasons not to release the inputs.
pub(super) fn finish(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,
    delivery: Delivery<'_>,
    objections: Vec<Finding>,
) -> Result<()> {
    let Delivery { job, summary, .. } = &delivery;
    reporter.list_outputs(
        &job.plan,
        if summary.was_present { Outcome::AlreadyThere } else { Outcome::Written },
    );
    reporter.record(summary);
    let past_cache = reporter.report.space.as_ref().is_some_and(|space| space.reads_past_cache);
    let how = if past_cache { ReadBack::PastCache } else { ReadBack::MaybeCached };
    reporter.report.read_back = summary.was_read_back.then_some(how);

    let fs = command.engine.fs;
    let mut outcome = write_undo_file(fs, reporter, job)
        .and_then(|()| write_checksums(command, reporter, &delivery));
    // Only a job that was to delete has checked that deleting loses nothing.
    if outcome.is_ok() && job.releases_inputs() && command.options.mode() != Mode::Keep {
        outcome = Error::unless_empty(objections)
            .and_then(|()| delivery.release_inputs(&mut reporter.report.deleted))
            .and_then(|()| remove_undo_file_of_input(fs, job));
    }
    let folder = job.folder().to_owned();
    let outcome = delivery.end(outcome);
    // This is only for the report, so a failure here changes nothing.
    reporter.report.free_afterwards = fs.volume(&folder).ok().and_then(|volume| volume.available);
    outcome
}

fn write_checksums(
    Command { engine, options, .. }: &Command<'_>,
    reporter: &mut Reporter<'_>,
    Delivery { job, summary, .. }: &Delivery<'_>,
) -> Result<()> {
    let (fs, list) = (engine.fs, job.checksum_list_path());
    if !options.write_checksum {
        let origins = &reporter.report.checksums.origins;
        let is_stale = |old| !origins.iter().any(|origin| leads_to(fs, origin, &old));
        if !summary.was_present && fs.stat(&list).is_ok_and(is_stale) {
            let predicate = "is from before this run, and may not match the output";
            let warning = Finding::about(&list, Code::OutputExists, predicate);
            reporter.note([warning
                .hint("to replace it, add --write-checksum and --force")
                .into_warning()]);
        }
        return Ok(());
    }
    let hashes = if summary.sha256.is_empty() {
        hash_outputs(*engine, job)?
    } else {
        summary.sha256.clone()
    };
    for (output, sha256) in reporter.report.outputs.iter_mut().zip(&hashes) {
        output.sha256 = Some(*sha256);
    }
    // Only a job that began with both flags has checked that the list is not the inputs' own.
    write_checksum_list(*engine, job, &hashes, options.force && job.request.write_checksum)?;
    reporter.report.checksum_file = Some(list);
    Ok(())
}
