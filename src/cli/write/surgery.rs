//! The text report of an edit that drops or takes tensors.

use std::time::Duration;

use super::checks::with_note_on_cache;
use super::outdated_lists;
use crate::cli::figures::duration;
use crate::cli::page::Page;
use crate::cli::{key_changes, tensor_changes};
use crate::display::{Count, Escaped, Size};
use crate::ops::{EditOptions, EditReport, Outcome, WriteReport};

/// The line that says what was written. `None` if the edit was undone or has failed, which is said
/// as for any job.
pub fn result(write: &WriteReport, took: Duration) -> Option<String> {
    let files = files(write)?;
    let check = match write.read_back {
        Some(_) => with_note_on_cache("every tensor matches its source", write),
        None => "the tensors were not verified (--no-verify)".into(),
    };
    Some(match write.outcome {
        Outcome::Written => format!("wrote {files}, in {}; {check}", duration(took)),
        Outcome::AlreadyThere => format!("kept {files}, which was there already; {check}"),
        Outcome::WouldWrite => format!("would write {files}"),
        Outcome::WouldCompare => format!("would only compare {files}, which is there already"),
        _ => return None,
    })
}

pub fn show(page: &mut Page<'_>, report: &EditReport, options: &EditOptions, result: &str) {
    let (write, is_dry_run) = (&report.write, options.write.dry_run);
    page.lines(tensor_changes::lines(&write.tensors, is_dry_run));
    page.lines(key_changes::lines(&write.changes));
    page.line(result);
    page.lines(other_shards(write, is_dry_run).filter(|_| options.output.is_none()));
    page.lines(
        tensor_changes::note_on_donor(&write.tensors).filter(|_| !is_dry_run).map(Into::into),
    );
    let new_list = write.checksum_file.iter().filter(|list| !report.renewed_lists.contains(list));
    for list in new_list.chain(&report.renewed_lists) {
        page.line(&format!("{} has the new SHA-256", Escaped::path(list)));
    }
    outdated_lists::show(page, report);
    if is_dry_run {
        if let Some(space) = &write.space {
            let free = space.available.map(|free| format!(", and {} is free", Size(free)));
            let needed = Size(space.needed);
            page.line(&format!("this needs {needed} of disk space{}", free.unwrap_or_default()));
        }
        let has_no_place = options.output.is_none() && !options.write.in_place;
        let next = if has_no_place { "; for the real run, add --in-place or -o" } else { "" };
        page.line(&format!("dry run: nothing was changed{next}"));
    }
}

/// `smaller.gguf, 4.4 GB`, or `3 shards in out/, 4.4 GB`.
fn files(report: &WriteReport) -> Option<String> {
    let size = Size(report.outputs.iter().map(|output| output.bytes).sum());
    let first = &report.outputs.first()?.path;
    let folder = first.parent().filter(|folder| !folder.as_os_str().is_empty());
    let shards = Count::from(report.outputs.len()).of("shard");
    Some(match folder {
        _ if report.outputs.len() == 1 => format!("{}, {size}", Escaped::path(first)),
        Some(folder) => format!("{shards} in {}, {size}", Escaped::path(&folder.join(""))),
        None => format!("{shards}, {size}"),
    })
}

/// What an edit in place does with the shards whose data it does not move.
fn other_shards(report: &WriteReport, is_dry_run: bool) -> Option<String> {
    let patched = report.new_headers.len();
    let all = report.model.as_ref()?.files.len();
    let untouched = all.saturating_sub(report.outputs.len() + patched);
    let [wrote, left] = if is_dry_run { ["would write", "would leave"] } else { ["wrote", "left"] };
    let others = |count: usize| Count::from(count).of("other shard");
    let parts = [
        (patched > 0).then(|| format!("{wrote} only the header of {}", others(patched))),
        (untouched > 0).then(|| format!("{left} {} unchanged", others(untouched))),
    ];
    Some(Vec::from_iter(parts.into_iter().flatten()).join("; ")).filter(|line| !line.is_empty())
}
