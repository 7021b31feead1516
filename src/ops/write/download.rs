//! What a command that writes does differently when its model is on a server.

use std::path::{Path, PathBuf};

use super::command::{Command, Reporter};
use crate::checksums::Checksums;
use crate::display::Escaped;
use crate::engine::Tuning;
use crate::error::Result;
use crate::job::journal::{Job, Mode};
use crate::model::Model;
use crate::remedy::{Flag, phrase};
use crate::source::{Attempt, Overlay, Pin, mount_all, store_of};
use crate::storage::{Capabilities, holds_addresses};
use crate::{Code, Finding};

/// The arguments as paths. A download that is unfinished stays at the commit that it began at.
pub(super) fn mount(
    command: &mut Command<'_>,
    overlay: &Overlay<'_>,
    reporter: &mut Reporter<'_>,
    arguments: &[PathBuf],
) -> Result<Vec<PathBuf>> {
    let folder = command.output.folder();
    if holds_addresses(&folder) {
        let problem = Finding::error(Code::Usage, "an output cannot be on a server");
        return Err(problem.hint(phrase!["give ", Flag::Output, " a local path"]).into());
    }
    if arguments.iter().all(|argument| Capabilities::of(argument).can_change) {
        return Ok(arguments.into());
    }
    let refusal = |argument: &PathBuf| store_of(argument).refusal(argument, Attempt::Release);
    if command.options.mode() != Mode::Keep
        && let Some(problem) = arguments.iter().find_map(refusal)
    {
        return Err(problem.into());
    }
    let nearby = crate::job::find(overlay, &[], &folder)?;
    let is_meant = |job: &&Job| {
        command.has_destination_of(job, &job.merged_name).unwrap_or(false)
            && arguments
                .iter()
                .any(|argument| store_of(argument).can_mean(argument, &job.inputs()[0].path))
    };
    let jobs: Vec<_> = nearby.jobs.iter().map(|found| &found.job).filter(is_meant).collect();
    if let ([job], true) = (&jobs[..], command.options.abort) {
        // Undoing needs no server, which may be the very thing that has gone wrong.
        return Ok(job.inputs().iter().map(|file| file.path.clone()).collect());
    }
    let piece_len = jobs.first().map(|job| job.plan.piece_len);
    let pin = |job: &Job| Pin {
        first_file: job.inputs()[0].path.clone(),
        commit: job.request.commit.clone(),
    };
    let pins: Vec<_> =
        jobs.into_iter().filter(|job| !job.request.commit.is_empty()).map(pin).collect();
    let mounted = mount_all(overlay, arguments, &pins);
    let mounted = mounted.map_err(|error| error.and(pins.iter().map(explain_pin)))?;
    reporter.note(overlay.take_warnings(|_| true));
    for path in &mounted.paths {
        for side_file in store_of(path).side_files(overlay, path) {
            let predicate = format!("also has {}, which is left out", Escaped::path(&side_file));
            let hint = "copy that file too, before you remove the model from Ollama";
            let warning = Finding::about(path, Code::StoredCopy, predicate).into_warning();
            reporter.note([warning.hint(hint)]);
        }
    }
    reporter.report.commit = mounted.commit;
    let tuning = command.engine.tuning.for_download_in_pieces_of(piece_len);
    let threads = command.options.threads.map_or(tuning.threads, usize::from);
    command.engine.tuning = Tuning { threads, ..tuning };
    Ok(mounted.paths)
}

fn explain_pin(pin: &Pin) -> Finding {
    let predicate = format!("is being fetched at commit {}", Escaped::name(pin.commit.as_bytes()));
    let warning = Finding::about(&pin.first_file, Code::UnfinishedJob, predicate);
    let hint = phrase!["after ", Flag::Abort, ", the next run takes the newest commit"];
    warning.hint(hint).into_warning()
}

/// A file that is replaced on its server during the download would give a mix of two files.
pub(super) fn warn_of_unknown_versions(
    overlay: &Overlay<'_>,
    model: &Model,
    checksums: &Checksums,
) -> Option<Finding> {
    let files = checksums.files_not_covered(model);
    let file = files.into_iter().find(|file| overlay.may_change_unnoticed(file))?;
    let predicate = "could change during the download without being noticed";
    let warning = Finding::about(file, Code::VersionUnknown, predicate)
        .detail("its server sends neither an ETag nor a Last-Modified header")
        .hint(phrase!["give its SHA-256 with ", Flag::Checksums, " FILE"]);
    Some(warning.into_warning())
}

/// Whether a file failed its checksum as it was downloaded, so that a second try may succeed.
pub(super) fn is_bad_fetch(problem: &Finding) -> bool {
    let is_fetched = |file: &Path| Capabilities::of(file).has_costly_reads;
    problem.code == Code::ChecksumMismatch && problem.file.as_deref().is_some_and(is_fetched)
}
