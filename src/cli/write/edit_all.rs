//! The screen of an edit of several models, and the lines about edits that were made final.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::outdated_lists;
use crate::cli::figures::{and_more, duration};
use crate::cli::page::Page;
use crate::cli::{key_changes, wording};
use crate::display::{Count, Escaped, Size};
use crate::ops::{EditAllReport, EditOptions, EditReport, KeyChange, ModelEdit, Outcome};
use crate::remedy::{Flag, Invocation, Term, verb};

/// The most files that are named in one list. The JSON has them all.
const MOST_NAMED: usize = 10;
/// A command with more paths than this is described, and not written out.
const MOST_IN_COMMAND: usize = 3;

pub fn show(
    page: &mut Page<'_>,
    all: &EditAllReport,
    has_failed: bool,
    options: &EditOptions,
    took: Duration,
) {
    let is_changed = |model: &&ModelEdit| {
        use Outcome::{Undone, WouldUndo, WouldWrite, Written};
        matches!(model.report.write.outcome, Written | Undone | WouldWrite | WouldUndo)
    };
    let changed: Vec<_> = all.models.iter().filter(is_changed).collect();
    page.lines(renamed_tensors(&changed, options));
    page.lines(changed_keys(&changed));
    if has_failed && options.write.dry_run {
        return;
    }
    page.lines(result(&changed, options, took));
    if !has_failed {
        page.lines(left_alone(all, changed.len(), options));
    }
    if options.finalize {
        show_finalizing(page, all, has_failed, options);
        return;
    }

    let reports = || all.models.iter().map(|model| &model.report);
    let renewed = distinct(reports().map(|report| &report.renewed_lists));
    page.lines(name_lists(&renewed).map(|lists| format!("renewed the checksums in {lists}")));
    if let Some(lists) = name_lists(&distinct(reports().map(|report| &report.outdated_lists))) {
        outdated_lists::note(page, &lists);
    }
    if reports().any(|report| report.undo_file.is_some()) && !has_failed {
        show_next_step(page, "to undo:", Flag::Undo, options);
        show_next_step(page, "to make the edits final:", Flag::Finalize, options);
    }
}

/// The names differ from model to model, so they are only counted.
fn renamed_tensors(models: &[&ModelEdit], options: &EditOptions) -> Option<String> {
    let counts = models.iter().map(|model| model.report.write.tensors.len());
    let counts = Vec::from_iter(counts.filter(|&count| count > 0));
    let verb = if options.write.dry_run { "would rename" } else { "renamed" };
    let tensors = Count::from(counts.iter().sum::<usize>()).of("tensor");
    (!counts.is_empty())
        .then(|| format!("{verb} {tensors} in {}; --json lists them", count_models(counts.len())))
}

/// One line for each change, which says what models it is about unless those are all.
fn changed_keys(models: &[&ModelEdit]) -> Vec<String> {
    let mut by_key = Vec::<Vec<(&KeyChange, Vec<&Path>)>>::new();
    let mut places = HashMap::new();
    for model in models {
        for change in &model.report.write.changes {
            let place = *places.entry(change.name()).or_insert(by_key.len());
            by_key.resize_with(by_key.len().max(place + 1), Vec::new);
            match by_key[place].iter_mut().find(|(known, _)| *known == change) {
                Some((_, paths)) => paths.push(&model.path),
                None => by_key[place].push((change, vec![&model.path])),
            }
        }
    }
    let (changes, owners): (Vec<_>, Vec<_>) =
        by_key.into_iter().flatten().map(|(change, paths)| (change.clone(), paths)).unzip();
    let mut lines = key_changes::lines(&changes);
    for (line, paths) in lines.iter_mut().zip(owners).take(key_changes::MOST_LINES) {
        match paths[..] {
            _ if paths.len() == models.len() => {}
            [only] => *line += &format!("  in {}", Escaped::path(only)),
            _ => *line += &format!("  in {}", count_models(paths.len())),
        }
    }
    lines
}

fn result(changed: &[&ModelEdit], options: &EditOptions, took: Duration) -> Option<String> {
    let models = count_models(changed.len());
    let moves_data = |model: &&&ModelEdit| model.report.method.is_some_and(|it| it.moves_data());
    let rewritten = changed.iter().filter(moves_data).count();
    let files = Count::from(rewritten).of("file");
    if changed.is_empty() {
        return None;
    }
    if options.write.dry_run {
        let cost = match rewritten {
            0 => "no tensor data would be moved".into(),
            _ => format!("{files} would be written again"),
        };
        return Some(format!("dry run: {models} would be changed; {cost}"));
    }
    if options.write.abort {
        return Some(format!("undid the unfinished edit of {models}"));
    }
    let cost = match rewritten {
        0 => "no tensor data was moved".into(),
        _ => format!("{files} had to be written again"),
    };
    let (done, time) = (if options.undo { "undid the edits of" } else { "edited" }, duration(took));
    let bytes = Size(changed.iter().map(|model| model.report.written_bytes).sum());
    Some(format!("{done} {models} in {time}, and wrote {bytes}; {cost}"))
}

/// Says why the other models were not changed.
fn left_alone(all: &EditAllReport, changed: usize, options: &EditOptions) -> Vec<String> {
    let passed_over = all.models.iter().filter(|model| model.report.is_passed_over).count();
    let rest = all.models.len() - changed - passed_over;
    let (models, have) = (count_models(rest), if rest == 1 { "has" } else { "have" });
    let write = &options.write;
    let state = if write.abort || write.resume {
        Some("no unfinished edit")
    } else if options.undo {
        Some("no edits to undo")
    } else if !write.changes.is_empty() {
        Some("these values already")
    } else {
        options.no_padding.then_some("no padding key")
    };
    let mut lines = Vec::new();
    match state {
        Some(state) if rest > 0 => lines.push(format!("{models} {have} {state}")),
        None if write.dry_run && !options.finalize => {
            lines.push(format!("dry run: {models} would be read, to renew the checksums"));
        }
        _ => {}
    }
    let describe = |model: &ModelEdit| {
        let (path, kind) = (Escaped::path(&model.path), model.report.other_kind?);
        Some(if model.report.is_passed_over {
            format!("skipped {path}: it is {kind}")
        } else {
            format!("skipped some of the changes for {path}: it is {kind}")
        })
    };
    let others: Vec<_> = all.models.iter().filter_map(describe).collect();
    let more = and_more(others.len(), MOST_NAMED, "file");
    lines.extend(others.into_iter().take(MOST_NAMED).chain(more));
    lines
}

/// What `--finalize` has done, or would do.
pub fn show_finalizing(
    page: &mut Page<'_>,
    all: &EditAllReport,
    has_failed: bool,
    options: &EditOptions,
) {
    let reports = || all.models.iter().map(|model| &model.report);
    let is_dry_run = options.write.dry_run;
    let did =
        |done: &str, would: &str| if is_dry_run { format!("would {would}") } else { done.into() };
    if !has_failed {
        page.lines(what_was_read(&Vec::from_iter(reports())));
    }
    if let Some(lists) = name_lists(&distinct(reports().map(|report| &report.renewed_lists))) {
        page.line(&format!("{} the checksums in {lists}", did("renewed", "renew")));
    }
    if let count @ 1.. = distinct(reports().map(|report| &report.withdrawn_records)).len() {
        let checksums = Count::from(count).of("old checksum");
        page.line(&format!("{} {checksums} of `hf download`", did("withdrew", "withdraw")));
    }
    let removed = distinct(reports().map(|report| &report.removed_files));
    if let Some(files) = name_removed(&removed) {
        page.line(&format!("{} {files}", did("removed", "remove")));
    }
    if has_failed {
        return;
    }

    let finished = reports().filter(|report| !report.removed_files.is_empty()).count();
    page.line(&match finished {
        _ if is_dry_run && finished > 0 => {
            "dry run: nothing was changed, and no data was read".into()
        }
        0 => "there are no edits to make final".into(),
        1 if all.is_one_model => "the edits are final".into(),
        _ => format!("the edits of {} are final", count_models(finished)),
    });
    if let Some(lists) = name_lists(&distinct(reports().map(|report| &report.outdated_lists))) {
        page.note(&format!("{lists} still has the checksums from before the edits"));
    }
    if let count @ 1.. = reports().filter(|report| report.has_padding).count() {
        let files = Count::from(count).of("file");
        page.note(&format!("the harmless padding key stays in {files}; --no-padding removes it"));
    }
    if !all.other_own_files.is_empty() {
        page.note("these other files of gguf were kept; an upload would publish them:");
        let named = all.other_own_files.iter().take(MOST_NAMED);
        page.lines(named.map(|path| format!("  {}", Escaped::path(path))));
        page.lines(
            and_more(all.other_own_files.len(), MOST_NAMED, "file").map(|it| format!("  {it}")),
        );
    }
}

fn what_was_read(reports: &[&EditReport]) -> Vec<String> {
    let (mut matched, mut scanned, mut unchecked) = (0, 0, 0);
    for EditReport { write, .. } in reports.iter().filter(|report| report.was_checked) {
        let files = write.model.as_ref().map_or(0, |model| model.files.len());
        matched += write.checksums.matched;
        *(if write.scanned { &mut scanned } else { &mut unchecked }) +=
            files - write.checksums.matched;
    }
    let counts = [
        (matched, "against the checksums from before the edits"),
        (scanned, "only for zeros and NaNs, as no checksum is known"),
    ];
    let line = |(count, how): (usize, &str)| {
        (count > 0).then(|| format!("checked {} {how}", Count::from(count).of("file")))
    };
    let mut lines: Vec<_> = counts.into_iter().filter_map(line).collect();
    if unchecked > 0 {
        let files = Count::from(unchecked).of("file");
        lines.push(format!("could not check {files}, as no checksum is known"));
    }
    lines
}

/// The last line of a run that has failed.
pub fn state_after_failure(all: &EditAllReport) -> &'static str {
    if all.has_begun {
        "not all the work is done; the same command does the rest"
    } else {
        "nothing was changed"
    }
}

fn count_models(count: usize) -> String {
    Count::from(count).of("model")
}

fn distinct<'a>(lists: impl Iterator<Item = &'a Vec<PathBuf>>) -> Vec<&'a PathBuf> {
    BTreeSet::from_iter(lists.flatten()).into_iter().collect()
}

fn name_lists(lists: &[&PathBuf]) -> Option<String> {
    match lists {
        [] => None,
        [only] => Some(Escaped::path(only).to_string()),
        _ => Some(Count::from(lists.len()).of("list")),
    }
}

fn name_removed(files: &[&PathBuf]) -> Option<String> {
    if files.len() <= 2 {
        return files
            .iter()
            .map(|it| Escaped::path(it).to_string())
            .reduce(|a, b| a + " and " + &b);
    }
    let count = |extension: &str, noun: &str| {
        let count =
            files.iter().filter(|it| it.extension().is_some_and(|e| e == extension)).count();
        (count > 0).then(|| Count::from(count).of(noun))
    };
    let counts = [count("undo", "undo file"), count("origin", "origin record")];
    counts.into_iter().flatten().reduce(|a, b| a + " and " + &b)
}

fn show_next_step(page: &mut Page<'_>, label: &str, flag: Flag, options: &EditOptions) {
    if options.model.len() > MOST_IN_COMMAND {
        let flag = wording::text(&flag.into());
        return page.line(&format!("{label} give the same models to `gguf edit {flag}`"));
    }
    let start = verb("edit").flag_if(Flag::Recursive, options.recursive);
    let paths = options.model.iter().cloned().map(Term::Path);
    let command = wording::invocation(&paths.fold(start, Invocation::flag).flag(flag));
    page.command(&format!("{label} "), &command);
}
