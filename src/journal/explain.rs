//! Says what an unfinished job is, and gives the commands that finish and undo it.

use std::path::{Path, PathBuf};

use super::job::Job;
use super::record::{JobProgress, JobStage};
use super::request::{JobRequest, Mode, Verb};
use crate::display::{Escaped, Size};
use crate::model::MemberName;
use crate::plan::Side;
use crate::storage::{FileKind, FileSystem};
use crate::{Code, Finding};

pub(crate) fn explain(fs: &dyn FileSystem, job: &Job, progress: &JobProgress) -> Finding {
    let done = Size(progress.bytes_done(job)).decimal();
    let all = Size(job.plan.bytes(Side::Output)).decimal();
    let state = match (progress.stage, job.is_in_place()) {
        (JobStage::Committed, _) => {
            "its output is verified; only naming and deleting remain".into()
        }
        (JobStage::Undoing, _) => "it was being undone; the data is partly in the .partial".into(),
        (_, true) => format!("{done} of {all} has moved into the .partial, its only copy now"),
        (_, false) => format!("{done} of {all} is written and verified in the .partial"),
    };
    let verb = if job.request.verb == Verb::Merge { "merge" } else { "split" };
    let (kind, name) =
        (if job.is_in_place() { "in-place " } else { "" }, job.journal.with_extension(""));
    let (from, to) = (Escaped::path(&job.inputs()[0].path), Escaped::path(&name));
    let message = format!("the {kind}{verb} of {from} into {to} is unfinished");
    let start = format!("gguf {verb} {} -o {}", model_arguments(job), output_argument(fs, job));
    let finding = Finding::error(Code::UnfinishedJob, message)
        .in_file(&job.journal)
        .detail(state)
        .command("to finish:", &format!("{start}{}", flags(fs, &job.request)));
    match progress.stage {
        JobStage::Committed => finding.detail("it is past the point where --abort can undo it"),
        _ => finding.command("to undo:  ", &format!("{start} --abort")),
    }
}

/// One file stands for a numbered set in one folder.
fn model_arguments(job: &Job) -> String {
    let family = |path: &Path| MemberName::of(path).map(|name| name.family);
    let paths = || job.inputs().iter().map(|file| &*file.path);
    let first = family(&job.inputs()[0].path);
    let is_one_family = first.is_some() && paths().all(|path| family(path) == first);
    if is_one_family && job.first_in_each_folder().len() == 1 {
        return for_a_shell(&job.inputs()[0].path);
    }
    paths().map(for_a_shell).collect::<Vec<_>>().join(" ")
}

fn output_argument(fs: &dyn FileSystem, job: &Job) -> String {
    let name = job.journal.with_extension("");
    let is_folder = || fs.stat(&name).is_ok_and(|stat| stat.kind == FileKind::Folder);
    // `split` drops one `.gguf` from a prefix, and would write into a folder of that name.
    let has_extension = name.extension().is_some_and(|e| e.eq_ignore_ascii_case("gguf"));
    if job.request.verb == Verb::Split && (has_extension || is_folder()) {
        return for_a_shell(&job.journal.with_extension("gguf"));
    }
    for_a_shell(&name)
}

fn flags(fs: &dyn FileSystem, request: &JobRequest) -> String {
    let JobRequest { layout, checks, .. } = request;
    let flag = |name: &str, is_set: bool| is_set.then(|| format!(" {name}"));
    let number = |name: &str, number: Option<u64>| number.map(|n| format!(" {name} {n}"));
    let deletes = |verb| (request.mode, request.verb) == (Mode::Delete, verb);
    // The journal has the checksums, so the job can do without a list that is gone.
    let is_there = |list: &&PathBuf| fs.stat(list).is_ok();
    let list = checks.checksum_list.as_ref().filter(is_there);
    let flags = [
        flag("--keep-split-keys", layout.keep_split_keys),
        number("--max-size", layout.max_size),
        number("--max-tensors", layout.max_tensors),
        number("--shards", layout.shards),
        flag("--no-tensor-first-split", layout.no_tensor_first_split),
        flag("--in-place", request.mode == Mode::InPlace),
        flag("--delete-splits", deletes(Verb::Merge)),
        flag("--delete-input", deletes(Verb::Split)),
        flag("--force", request.force),
        flag("--write-checksum", request.write_checksum),
        list.map(|list| format!(" --checksums {}", for_a_shell(list))),
        flag("--require-checksums", checks.require_checksums),
        number("--expect-tensors", checks.expect_tensors),
        flag("--no-scan", checks.skips_scan),
    ];
    flags.into_iter().flatten().collect()
}

/// Quoted if need be, with bytes that a terminal must not see spelled out.
fn for_a_shell(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let dot = if bytes.starts_with(b"-") { "./" } else { "" };
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+,@%:=".contains(c);
    match path.to_str() {
        Some(text) if text.chars().all(is_plain) => format!("{dot}{text}"),
        Some(text) if cfg!(windows) => format!("\"{dot}{}\"", Escaped::new(text.as_bytes())),
        Some(text) if !text.chars().any(|c| c.is_control() || crate::display::needs_escape(c)) => {
            format!("'{dot}{}'", text.replace('\'', r"'\''"))
        }
        _ => format!("$'{dot}{}'", bytes.escape_ascii()),
    }
}
