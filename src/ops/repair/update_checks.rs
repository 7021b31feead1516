//! What an update finds out from headers and records alone.

use std::path::Path;

use super::local::LocalModel;
use super::recorded_source::{RecordedSource, Version};
use super::run::FetchRun;
use crate::check::diff::{Differences, TensorDifference};
use crate::checksums::{Checksums, HeaderState, Origin};
use crate::display::{Count, Escaped};
use crate::engine::{PublishedFile, RepairJournal, surviving_files};
use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::model::edits::{EditPaths, StoredRecord};
use crate::ops::edit::check_undo_file;
use crate::ops::verify::{Depth, VerifyOptions, verify_on};
use crate::progress::stop_if_cancelled;
use crate::remedy::{Flag, Invocation, phrase};
use crate::source::{DirCache, is_in_store, stored_repo, without_gguf_extension};
use crate::storage::FileSystem;
use crate::{Code, Error, Finding};

const NO_FIRST_HEADER: &str = "is missing, or its header cannot be read";

/// `source` is the one that the user has given, if any.
pub(super) fn check_is_updatable(
    fs: &dyn FileSystem,
    local: &LocalModel,
    source: Option<&Path>,
    is_committed: bool,
) -> Result<()> {
    let model = &local.model;
    for file in &model.files {
        let path = &file.path;
        let (reason, hint) = if is_in_store(&fs.canonical(path).or_cannot("check", path)?)
            || stored_repo(path).is_some()
        {
            (
                "it is in the cache of Hugging Face or Ollama, which knows the file by its checksum",
                "get the new version with `hf download` or `ollama pull`",
            )
        } else if file.is_link {
            (
                "it is a symbolic link, and other programs may use its target",
                "use the path of the link's target",
            )
        } else {
            continue;
        };
        let predicate = format!("cannot be updated: {reason}");
        return Err(Finding::about(path, Code::NotEditable, predicate).hint(hint).into());
    }
    if is_committed {
        return Ok(());
    }
    let first = &local.places[0];
    let undo = &EditPaths::of(first).undo;
    let may_have_edits = match StoredRecord::read(fs, undo).or_cannot("read", undo)? {
        None | Some(StoredRecord::Foreign) => false,
        Some(StoredRecord::Whole(record)) => !record.first.user_changes().is_empty(),
        Some(_) => true,
    };
    if model.shards.first().is_none_or(|shard| shard.number != 1) {
        let recorded = RecordedSource::of(fs, model, Version::Newest).ok().flatten();
        if recorded.is_some_and(|recorded| recorded.address().is_some()) {
            // Only a repair can put the user's edits back, or show that a file without a header is this model.
            if source.is_none() && !may_have_edits && !fs.exists(first)? {
                return Ok(());
            }
            let problem = Finding::about(first, Code::BadHeader, NO_FIRST_HEADER);
            let repair = Invocation::new("repair", [&*model.label]);
            return Err(problem.command("repair it first:", repair).into());
        }
        let repair = Invocation::new("repair", [&*model.label]).flag(Flag::From).flag("SOURCE");
        let problem = Finding::about(first, Code::BadHeader, NO_FIRST_HEADER)
            .detail("without it, gguf cannot tell which model this is")
            .command("repair it first:", repair);
        return Err(problem
            .hint("SOURCE is the version that you downloaded, such as hf://USER/REPO@COMMIT")
            .into());
    }
    if !may_have_edits {
        return Ok(());
    }
    // Without the right undo file, the user's edits would be taken for the publisher's keys.
    check_undo_file(fs, model).map(drop).map_err(|error| {
        error.map(|problem| match problem.code {
            Code::OutputExists => Finding { code: Code::BadJournal, ..problem }.detail(
                "if the model is only damaged, repair it first, so that your edits are kept",
            ),
            _ => problem,
        })
    })
}

/// An update of keys alone has no commit. The first file shows whether it has its new header.
pub(super) fn check_has_not_edited(fs: &dyn FileSystem, journal: &RepairJournal<'_>) -> Result<()> {
    let Some(replacement) = &journal.request.replacement else { return Ok(()) };
    let first = journal.first_file();
    let is_untouched =
        surviving_files(fs, replacement, &first)?.iter().any(|file| file.path == first);
    if is_untouched || journal.has_fetched_data() || journal.is_committed {
        return Ok(());
    }
    let hint = phrase![
        "finish the update, so that checksum lists are renewed. Any copy of the source can be given with ",
        Flag::From,
        ". If there is none, add ",
        Flag::Force
    ];
    Err(journal.conflict(hint))
}

/// Compares the source with the local model as it was before the user's edits.
pub(super) fn note_differences(run: &mut FetchRun<'_>, local: &Model, source: &Model) {
    let original = local.edits_of(0).and_then(|edits| edits.original_header());
    let unedited = original.map(|header| local.with_first_header(header));
    let report = &mut run.report;
    report.differences = Differences::between(unedited.as_ref().unwrap_or(local), source);
    if let Some(edits) = local.edits_of(0) {
        report.kept_edits = edits.user_changes();
    }
    let extra_bytes = local.findings.iter().filter(|finding| finding.code == Code::TrailingBytes);
    let mut warnings: Vec<_> = extra_bytes.cloned().collect();
    let missing = local.findings.iter().filter(|finding| finding.code == Code::ShardMissing);
    warnings.extend(missing.map(|finding| {
        Finding::error(finding.code, finding.message.clone())
            .detail("so some tensors are shown as added, although they may not be new")
    }));
    for edit in &report.kept_edits {
        let theirs = report.differences.keys.iter().find(|change| change.name() == edit.name());
        if theirs.is_some_and(|theirs| theirs.new_value() != edit.new_value()) {
            let name = Escaped::name(edit.name());
            let message = format!("the publisher has changed {name} too, but your value is kept");
            let undo = Invocation::new("edit", [&*local.files[0].path]).flag(Flag::Undo);
            let warning = Finding::error(Code::ChangeOverridden, message);
            warnings.push(warning.command("to drop all your edits after the update:", undo));
        }
    }
    run.warn(warnings);
}

/// An update deletes the old model, so a slip in the address must not be followed.
pub(super) fn check_is_same_model(
    local: &Model,
    source: &Model,
    differences: &Differences,
) -> Result<()> {
    let has_changed = |name: &str| differences.keys.iter().any(|key| key.name() == name.as_bytes());
    let count = |is_counted: fn(&TensorDifference) -> bool| {
        differences.tensors.iter().filter(|tensor| is_counted(tensor)).count() as u64
    };
    let unlike =
        count(|t| t.a.as_ref().is_some_and(|a| t.b.as_ref().is_none_or(|b| a.dims != b.dims)));
    let retyped = count(|t| {
        t.a.as_ref().zip(t.b.as_ref()).is_some_and(|(a, b)| a.tensor_type != b.tensor_type)
    });
    let total = local.tensor_count();
    let is_requantized = retyped > 0 && (has_changed("general.file_type") || 2 * retyped > total);
    let reason = if 2 * unlike > total {
        format!(
            "it lacks {} of the {}, or has them in other shapes",
            Count(unlike),
            Count(total).of("tensor")
        )
    } else if has_other_name_and_architecture(local, source) {
        "it has another name and another architecture".into()
    } else if is_requantized && local.merged_name != source.merged_name
        || names_other_quantizations(local, source)
    {
        "it has another name and another quantization".into()
    } else {
        return Ok(());
    };
    Err(not_a_new_version(local, source, reason))
}

pub(super) fn has_other_name_and_architecture(local: &Model, source: &Model) -> bool {
    local.merged_name != source.merged_name
        && local.get("general.architecture") != source.get("general.architecture")
}

/// Whether the names end as `X-Q4_K_M.gguf` and `X-UD-Q4_K_XL.gguf` do.
fn names_other_quantizations(local: &Model, source: &Model) -> bool {
    let label = |model: &Model| {
        let stem =
            without_gguf_extension(model.merged_name.as_ref()).to_string_lossy().to_uppercase();
        let word = stem.rsplit(['-', '.']).next()?.to_owned();
        let rest =
            ["Q", "IQ", "TQ", "F", "BF"].iter().find_map(|start| word.strip_prefix(start))?;
        rest.starts_with(|c: char| c.is_ascii_digit()).then_some(word)
    };
    label(local).zip(label(source)).is_some_and(|(ours, theirs)| ours != theirs)
}

/// A base model and its fine-tune have the same tensor table. For a source that shares no data.
pub(super) fn check_is_no_relative(
    local: &Model,
    source: &Model,
    differences: &Differences,
) -> Result<()> {
    let is_renamed = differences.keys.iter().any(|key| key.name() == b"general.name");
    if is_renamed && local.merged_name != source.merged_name {
        let reason = "it has another name and other weights".into();
        return Err(not_a_new_version(local, source, reason));
    }
    Ok(())
}

fn not_a_new_version(local: &Model, source: &Model, reason: String) -> Error {
    let predicate = format!("does not look like a new version of {}", Escaped::path(&local.label));
    let problem = Finding::about(&source.label, Code::ModelsDiffer, predicate).detail(reason);
    problem
        .hint(phrase![
            "check the source; to replace the local model with it anyway, add ",
            Flag::Force
        ])
        .into()
}

/// The user has named no source, so nothing says that they want to lose a file that they have changed.
/// Unless the data `is_replaced`, only the headers have to be those of the record.
pub(super) fn check_is_as_recorded(
    run: &FetchRun<'_>,
    local: &Model,
    is_replaced: bool,
) -> Result<()> {
    let (fs, Some(record)) = (run.engine.fs, &run.report.source_record) else { return Ok(()) };
    let origin = Origin::find(&DirCache::new(fs), local).ok().flatten();
    let mut has_changed = origin.is_some_and(|it| matches!(it.headers, HeaderState::Changed(_)));
    if is_replaced && !has_changed && !local.files.is_empty() {
        let paths = local.files.iter().map(|file| &file.path);
        let options = VerifyOptions { depth: Depth::ChecksumsOnly, ..VerifyOptions::new(paths) };
        for verdict in verify_on(fs, &options, run.engine.observer)? {
            stop_if_cancelled(run.engine.observer)?;
            let is_fault = |it: &Finding| {
                it.is_error() && ![Code::ShardMissing, Code::ChecksumMissing].contains(&it.code)
            };
            has_changed |= verdict.findings.iter().any(is_fault);
        }
    }
    if !has_changed {
        return Ok(());
    }
    let predicate = format!("is not as {} records it", Escaped::path(record));
    let command = |verb| Invocation::new(verb, [&*local.label]);
    let problem = Finding::about(&local.label, Code::ModelsDiffer, predicate)
        .detail("it is damaged, or another program has changed it, and an update would delete those changes")
        .command("if it is damaged:", command("repair"))
        .command("to replace it anyway:", command("update").flag(Flag::Force));
    Err(problem.hint("nothing was changed").into())
}

/// Whether each local file was downloaded with the checksum that the source has now.
pub(super) fn records_agree(
    run: &FetchRun<'_>,
    local: &Model,
    published: &[PublishedFile<'_>],
) -> bool {
    let dirs = DirCache::new(run.engine.fs);
    let agrees = |(file, theirs): (_, &PublishedFile<'_>)| {
        let pair = Checksums::recorded_for(&dirs, file).zip(theirs.checksum.as_ref());
        pair.is_some_and(|(ours, theirs)| ours.sha256 == theirs.sha256)
    };
    let has_own_records =
        || local.files.len() == published.len() && local.files.iter().zip(published).all(agrees);
    let has_origin_record = || {
        let recorded = RecordedSource::of(run.engine.fs, local, Version::Newest);
        matches!(recorded, Ok(Some(recorded)) if recorded.has_checksums_of(published))
    };
    local.is_sound()
        && run.report.differences.is_empty()
        && (has_own_records() || has_origin_record())
}

pub(super) fn old_version_will_go(first: &std::path::Path) -> Finding {
    let message = "the old version will be gone: each old shard is deleted as soon as the new one is verified";
    Finding::error(Code::OldVersionGoes, message)
        .in_file(first)
        .detail(
            "from the first deletion on, the model cannot be loaded until the update has finished",
        )
        .hint("if the update is interrupted, run the same command again")
}
