//! Opens the model of a command that writes, with the checks that its data must pass.

use std::path::Path;

use super::command::{Command, Reporter, Start};
use super::resumed_checks::{earlier_job, inherit_checks};
use super::undo_files::doubts_about_undo_files;
use crate::check::expect;
use crate::checksums::{Checksums, GivenList};
use crate::error::Result;
use crate::job::{Checks, Job, Mode, StayingFile, Verb};
use crate::model::{Model, is_about_bad_merge, leftovers};
use crate::ops::report::ModelSummary;
use crate::ops::{Change, choose};
use crate::remedy::{Flag, phrase, verb};
use crate::source::{DirCache, stored_repo};
use crate::storage::FileKind;
use crate::{Code, Finding};

pub(super) struct Opened {
    pub model: Model,
    pub checksums: Checksums,
    pub checks: Checks,
    /// Whether an unfinished job asks for checks that this command does not.
    pub has_inherited_checks: bool,
    /// The job whose changes this command takes over.
    pub resumed: Option<Job>,
    /// These three are filled in once the changes are known.
    pub donor: Option<Model>,
    pub staying: Vec<StayingFile>,
    pub history: Vec<u8>,
}

/// What is wrong with the model goes to `reporter`, to be reported with all other problems.
pub(crate) fn open(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,
    start: &Start,
) -> Result<Opened> {
    let (fs, sets_only) = (command.engine.fs, command.output.verb == Verb::Merge);
    // llama-gguf-split takes the output as a second argument, and gguf does so unless that exists.
    let explain = |problem: Finding| {
        if problem.code == Code::AmbiguousModel && start.arguments.len() == 2 {
            return problem.hint(phrase![
                "give one of them; to name an output that exists, use ",
                Flag::Output
            ]);
        }
        problem
    };
    let (candidate, warnings) = choose::one_model(fs, &start.arguments, sets_only, &start.nearby)
        .map_err(|error| error.map(explain))?;
    let dirs = DirCache::new(fs);
    let mut model = Model::open(&dirs, &candidate).look_past_bad_merge();
    if command.output.verb == Verb::Rewrite {
        model = model.into_shard_named(&start.arguments[0]);
    }
    if !model.is_sound() {
        start.nearby.explain_model(fs, &candidate.paths, &mut model.findings);
    } else if command.output.verb != Verb::Rewrite {
        start.nearby.explain_repairs(fs, &candidate.paths, &mut model.findings);
    }
    reporter.report.model = Some(ModelSummary::of(&model));
    reporter.report.leftovers = leftovers(&dirs, &model);
    let first_hops = model.files.iter().take(1).flat_map(|file| dirs.hops(&file.path));
    reporter.report.cached_repo = first_hops.into_iter().find_map(|hop| stored_repo(&hop));

    let list = read_given_list(command, reporter);
    let (mut checksums, mut checks) =
        (Checksums::find(&dirs, &model, list.as_ref()), own_checks(command));
    // A job reads its inputs in their order. The record is handed on all the same, for a later check.
    checksums.rebuilt.take_if(|rebuilt| !rebuilt.is_in_order());
    let (mut has_inherited_checks, mut resumed) = (false, None);
    if let Some(job) = earlier_job(command, start, &model)? {
        let repeats_a_fetch = command.options.changes.iter().any(Change::is_from_an_address)
            && job.request.change_flags == *command.output.change_flags;
        resumed = (command.options.resume || repeats_a_fetch).then(|| job.clone());
        has_inherited_checks =
            inherit_checks(fs, reporter, job, &model, (&mut checksums, &mut checks))?;
    }
    reporter.report.checksums.origins =
        checksums.origins().into_iter().map(Path::to_owned).collect();
    reporter.report.checksums.known = model.files.len() - checksums.files_not_covered(&model).len();

    reporter.note(warnings);
    let releases_inputs = command.options.mode() != Mode::Keep;
    let findings = model.findings.iter().cloned().map(without_advice_to_merge);

    reporter.note(findings.map(|finding| without_advice_to_move(finding, releases_inputs)));
    let guesses = model.check_guessed_files(&checksums).into_iter();
    reporter.note(guesses.map(|doubt| refuse_to_release_guess(doubt, releases_inputs)));
    if releases_inputs && model.has_joined_shards() {
        reporter.note([refuse_to_release_joined_shards(&model.files[0].path)]);
    }
    if model.is_sound() && command.output.verb != Verb::Rewrite {
        reporter.note(doubts_about_undo_files(fs, &model, releases_inputs)?);
    }
    reporter.note(checksums.findings.clone());
    if checks.require_checksums {
        reporter.note(checksums.require_all(&model));
    }
    reporter.note(checks.expect_tensors.and_then(|count| expect::tensor_count(&model, count)));
    let (donor, staying, history) = Default::default();
    Ok(Opened { model, checksums, checks, has_inherited_checks, resumed, donor, staying, history })
}

/// This command is the remedy for a bad merge, so it does not advise another one.
fn without_advice_to_merge(finding: Finding) -> Finding {
    if finding.is_error() || !is_about_bad_merge(&finding) {
        return finding;
    }
    Finding { details: vec!["the output will be correct".into()], ..finding.without_hint() }
}

/// A copy that is used in the place of a damaged file will be gone, so it cannot be moved there.
fn without_advice_to_move(finding: Finding, releases_inputs: bool) -> Finding {
    let is_about_replaced_file = !finding.is_error() && finding.needs_no_download;
    if !releases_inputs || !is_about_replaced_file {
        return finding;
    }
    let finding = Finding { details: vec!["the copy is used instead".into()], ..finding };
    finding.hint("this damaged file stays where it is; delete it when the output is complete")
}

/// No input is released on a guess: if it were wrong, two models would lose a shard.
fn refuse_to_release_guess(doubt: Finding, releases_inputs: bool) -> Finding {
    if !releases_inputs || doubt.is_error() {
        return doubt;
    }
    Finding { code: Code::ShardForeign, ..doubt.into_error() }
        .detail("gguf deletes or moves no input while this is uncertain")
        .hint("if it is from this model, remove the prefix from its name and run the command again")
}

/// A journal records one header for each input, so it could neither check nor restore the others.
fn refuse_to_release_joined_shards(path: &Path) -> Finding {
    let predicate = "holds several shards, so gguf cannot delete it or move its data in place";
    Finding::about(path, Code::Usage, predicate).hint(phrase![
        "run the command without ",
        Flag::InPlace,
        " or the flag that deletes; when it has succeeded, you can delete this file yourself"
    ])
}

fn own_checks(Command { engine, options, output }: &Command<'_>) -> Checks {
    let list = options.checksums.as_deref().and_then(|list| engine.fs.canonical(list).ok());
    Checks {
        checksum_list: list
            .filter(|list| engine.fs.stat(list).is_ok_and(|s| s.kind == FileKind::File)),
        require_checksums: options.require_checksums,
        expect_tensors: output.expect_tensors,
        skips_read_back: options.no_verify,
        skips_scan: options.no_scan,
        reads_cloned_bytes: options.checksums.is_some()
            && (options.reflink || output.verb == Verb::Edit),
    }
}

fn read_given_list(command: &Command<'_>, reporter: &mut Reporter<'_>) -> Option<GivenList> {
    let path = command.options.checksums.as_deref()?;
    let list = GivenList::read(command.engine.fs, path)
        .map_err(|problem| reporter.note([problem]))
        .ok()?;
    if !list.is_about_files() {
        let problem = Finding::about(
            path,
            Code::BadChecksumList,
            "has checksums of tensors, but this command needs checksums of files",
        );
        reporter.note([problem.hint(phrase![
            "use this list with ",
            verb("verify").flag(Flag::Checksums),
            ", before or after this command"
        ])]);
    }
    Some(list)
}
