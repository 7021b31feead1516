//! Says what an unfinished job is, and gives the commands that finish and undo it.

use std::path::{Path, PathBuf};

use super::job::{Job, JobRequest, Mode, Verb};
use super::paths::partial_path;
use super::record::{JobProgress, JobStage};
use crate::display::{Count, Escaped, Size};
use crate::model::edits::{explain_edit, name_changes};
use crate::plan::Side;
use crate::remedy::{Flag, Invocation, Remedy, phrase};
use crate::source::MemberName;
use crate::storage::{FileKind, FileSystem};
use crate::{Code, Finding};

pub(crate) fn explain(fs: &dyn FileSystem, job: &Job, progress: &JobProgress) -> Finding {
    let done = Size(progress.bytes_done(job));
    let all = Size(job.plan.bytes(Side::Output));
    let (partials, they_hold) = match job.new_files() {
        [only] => (Escaped::path(&partial_path(&only.path)).to_string(), "it holds"),
        _ if job.needs_settling() => {
            (format!("the .partial files beside {}", Escaped::path(&job.journal)), "they hold")
        }
        _ => (format!("{}-*.partial", Escaped::path(&job.journal.with_extension(""))), "they hold"),
    };
    let state = match (progress.stage, job.is_in_place()) {
        (JobStage::Committed, _) if job.replaces_inputs() => {
            "the edited files are verified; do not delete them: they are the only copy".into()
        }
        (JobStage::Committed, _) => {
            "the output is verified; what remains is to rename it and to delete any inputs".into()
        }
        (JobStage::Undoing, _) => {
            format!(
                "the job was being undone; do not delete {partials}: {they_hold} some of the data"
            )
        }
        (_, true) => {
            format!("do not delete {partials}: {they_hold} the only copy of {done} of {all}")
        }
        (_, false) => format!("{done} of {all} has been written to {partials} and verified"),
    };
    if job.request.verb == Verb::Rewrite {
        return explain_edit(
            fs,
            &job.inputs()[0].path,
            &job.request.change_flags,
            &[],
            Some(state),
        );
    }
    let verb = job.request.verb.name();
    let (kind, name) =
        (if job.is_in_place() { "in-place " } else { "" }, job.journal.with_extension(""));
    let paths = job.old_model_paths();
    let mut invocation = Invocation::new(verb, model_arguments(job, &paths));
    let mut subject = format!("the {kind}{verb} of {}", Escaped::path(&paths[0]));
    if !job.replaces_inputs() {
        subject += &format!(" into {}", Escaped::path(&name));
        invocation = invocation.path(Flag::Output, Some(&output_argument(fs, job)));
    }
    let message = format!("{subject} is unfinished");
    let mut finding =
        Finding::error(Code::UnfinishedJob, message).in_file(&job.journal).detail(state);
    if let count @ 1.. = job.request.tensors.len() {
        finding = finding.detail(format!("it changes {}", Count::from(count).of("tensor")));
    }
    finding.details.extend(name_changes(&job.request.changes));
    let finding = finding.remedy(Remedy::Finish(with_flags(fs, invocation.clone(), &job.request)));
    match progress.stage {
        JobStage::Committed => {
            finding.detail(phrase![Flag::Abort, " cannot undo the job any more"])
        }
        _ => finding.remedy(Remedy::Undo(invocation)),
    }
}

/// One file stands for a numbered set in one folder.
fn model_arguments<'p>(job: &Job, paths: &'p [PathBuf]) -> Vec<&'p Path> {
    let family = |path: &Path| MemberName::of(path).map(|name| name.family);
    let first = family(&paths[0]);
    let is_one_family = first.is_some() && paths.iter().all(|path| family(path) == first);
    let count =
        if is_one_family && job.first_in_each_folder().len() == 1 { 1 } else { paths.len() };
    paths[..count].iter().map(|path| &**path).collect()
}

fn output_argument(fs: &dyn FileSystem, job: &Job) -> PathBuf {
    let name = job.journal.with_extension("");
    if job.request.verb == Verb::Edit && job.outputs().len() > 1 {
        return job.folder().join("");
    }
    let is_folder = || fs.stat(&name).is_ok_and(|stat| stat.kind == FileKind::Folder);
    // `split` drops one `.gguf` from a prefix, and would write into a folder of that name.
    let has_extension = name.extension().is_some_and(|e| e.eq_ignore_ascii_case("gguf"));
    if job.request.verb == Verb::Split && (has_extension || is_folder()) {
        return job.journal.with_extension("gguf");
    }
    name
}

fn with_flags(fs: &dyn FileSystem, invocation: Invocation, request: &JobRequest) -> Invocation {
    let JobRequest { layout, checks, .. } = request;
    let deletes = |verb| (request.mode, request.verb) == (Mode::Delete, verb);
    // The journal has the checksums, so the job can do without a list that is gone.
    let list = checks.checksum_list.as_deref().filter(|list| fs.stat(list).is_ok());
    invocation
        .flag_if(Flag::KeepSplitKeys, layout.keep_split_keys)
        .number(Flag::MaxSize, layout.max_size)
        .number(Flag::MaxTensors, layout.max_tensors)
        .number(Flag::Shards, layout.shards)
        .flag_if(Flag::NoTensorFirstSplit, layout.no_tensor_first_split)
        .flag_if(Flag::Resume, !request.change_flags.identity.is_empty())
        .flag_if(Flag::NoPadding, request.change_flags.drop_padding())
        .flag_if(Flag::Reflink, layout.reflink)
        .flag_if(Flag::InPlace, request.mode == Mode::InPlace)
        .flag_if(Flag::DeleteSplits, deletes(Verb::Merge))
        .flag_if(Flag::DeleteInput, deletes(Verb::Split))
        .flag_if(Flag::Force, request.force)
        .flag_if(Flag::WriteChecksum, request.write_checksum)
        .path(Flag::Checksums, list)
        .flag_if(Flag::RequireChecksums, checks.require_checksums)
        .number(Flag::ExpectTensors, checks.expect_tensors)
        .flag_if(Flag::NoScan, checks.skips_scan)
}
