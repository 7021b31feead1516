//! Says what an unfinished job is, and gives the commands that finish and undo it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Found, Job, Mode, Nearby, Pieces, Progress, Request, Side, Stage, Verb};
use crate::display::{Escaped, Size};
use crate::model::MemberName;
use crate::storage::{FileKind, FileSystem};
use crate::{Code, Finding};

impl Found {
    pub fn explain(&self, fs: &dyn FileSystem) -> Finding {
        self.progress.as_ref().map_or_else(Finding::clone, |done| self.job.explain(fs, done))
    }

    /// Whether every error is about a file that has the name of an input which this job has cut.
    fn has_cut_namesakes(&self, findings: &[Finding]) -> bool {
        let Ok(progress) = &self.progress else { return false };
        let cut =
            progress.moved_from.keys().map(|&input| self.job.files.input[input].path.file_name());
        let names: HashSet<_> = cut.collect();
        let is_explained = |error: &Finding| {
            matches!(error.code, Code::Truncated | Code::NotGguf)
                && error.file.as_ref().is_some_and(|file| names.contains(&file.file_name()))
        };
        let mut errors = findings.iter().filter(|finding| finding.is_error()).peekable();
        errors.peek().is_some() && errors.all(is_explained)
    }
}

impl Nearby {
    /// Puts the jobs that a model's files belong to among its findings. Where a job is the reason
    /// for the errors, it takes their place: their advice to download again would be wrong.
    pub fn explain_model(
        &self,
        fs: &dyn FileSystem,
        paths: &[PathBuf],
        findings: &mut Vec<Finding>,
    ) {
        let is_input = |found: &Found, path: &PathBuf| {
            found.job.files.input.iter().any(|file| file.path.file_name() == path.file_name())
        };
        let jobs = self.jobs.iter().filter(|found| paths.iter().any(|p| found.involves(fs, p)));
        let is_cause = |found: &Found| found.may_have_released() || !is_input(found, &paths[0]);
        let jobs: Vec<_> = jobs.collect();
        if jobs.is_empty()
            && let Some(found) = self.jobs.iter().find(|found| found.has_cut_namesakes(findings))
        {
            let remark = format!(
                "{} looks like a copy of an input that this job had shortened",
                Escaped::path(&paths[0])
            );
            let mut explanation = found.explain(fs);
            explanation.hint = Some(format!("{remark}; finish or undo the job where it began"));
            *findings = vec![explanation];
            return;
        }
        self.explain(fs, jobs, is_cause, findings);
    }

    /// The same for arguments that lead to no one model.
    pub fn explain_failure(&self, fs: &dyn FileSystem, findings: &mut Vec<Finding>) {
        let jobs = self.jobs.iter().filter(|found| found.is_pointed_at);
        self.explain(fs, jobs.collect(), |_| true, findings);
    }

    fn explain(
        &self,
        fs: &dyn FileSystem,
        jobs: Vec<&Found>,
        is_cause: impl Fn(&Found) -> bool,
        findings: &mut Vec<Finding>,
    ) {
        let errors = || findings.iter().filter(|finding| finding.is_error());
        let has_errors = errors().next().is_some();
        let could_be_a_job =
            errors().all(|e| e.code.exit_status() == 1 || e.code == Code::NoSuchPath);
        let explanations = jobs.iter().map(|found| found.explain(fs));
        if has_errors && could_be_a_job && jobs.iter().any(|found| is_cause(found)) {
            *findings = explanations.collect();
            return;
        }
        findings.splice(..0, self.troubles.iter().filter(|_| has_errors).cloned());
        findings.extend(explanations.map(Finding::into_warning));
    }
}

impl Job {
    /// How much of the outputs the journal vouches for.
    pub fn bytes_done(&self, progress: &Progress) -> u64 {
        if progress.stage == Stage::Committed {
            return self.bytes(Side::Output);
        }
        let pieces = Pieces::of(self);
        let is_done = |piece: &usize| match self.request.mode {
            Mode::InPlace => progress.has_moved(&pieces[*piece]),
            _ => progress.digests.contains_key(piece),
        };
        pieces.bytes((0..pieces.len()).filter(is_done))
    }

    pub fn explain(&self, fs: &dyn FileSystem, progress: &Progress) -> Finding {
        let (done, all) = (Size(self.bytes_done(progress)), Size(self.bytes(Side::Output)));
        let (done, all) = (done.decimal(), all.decimal());
        let state = match (progress.stage, self.is_in_place()) {
            (Stage::Committed, _) => {
                "its output is verified; only naming and deleting remain".into()
            }
            (Stage::Undoing, _) => "it was being undone; the data is partly in the .partial".into(),
            (_, true) => format!("{done} of {all} has moved into the .partial, its only copy now"),
            (_, false) => format!("{done} of {all} is written and verified in the .partial"),
        };
        let (verb, name) = (self.verb(), self.journal.with_extension(""));
        let kind = if self.is_in_place() { "in-place " } else { "" };
        let (from, to) = (Escaped::path(&self.files.input[0].path), Escaped::path(&name));
        let message = format!("the {kind}{verb} of {from} into {to} is unfinished");
        let start =
            format!("gguf {verb} {} -o {}", self.model_arguments(), self.output_argument(fs));
        let finding = Finding::error(Code::UnfinishedJob, message)
            .in_file(&self.journal)
            .detail(state)
            .command("to finish:", &format!("{start}{}", self.flags(fs)));
        match progress.stage {
            Stage::Committed => finding.detail("it is past the point where --abort can undo it"),
            _ => finding.command("to undo:  ", &format!("{start} --abort")),
        }
    }

    fn verb(&self) -> &'static str {
        if self.request.verb == Verb::Merge { "merge" } else { "split" }
    }

    /// One file stands for a numbered set in one folder.
    fn model_arguments(&self) -> String {
        let family = |path: &Path| MemberName::of(path).map(|name| name.family);
        let paths = || self.files.input.iter().map(|file| &*file.path);
        let first = family(&self.files.input[0].path);
        let is_one_family = first.is_some() && paths().all(|path| family(path) == first);
        let enough = is_one_family && self.first_in_each_folder().len() == 1;
        let named = paths().take(if enough { 1 } else { usize::MAX });
        named.map(for_a_shell).collect::<Vec<_>>().join(" ")
    }

    fn output_argument(&self, fs: &dyn FileSystem) -> String {
        let name = self.journal.with_extension("");
        let is_folder = || fs.stat(&name).is_ok_and(|stat| stat.kind == FileKind::Folder);
        // `split` drops one `.gguf` from a prefix, and would write into a folder of that name.
        let has_extension = name.extension().is_some_and(|e| e.eq_ignore_ascii_case("gguf"));
        match self.request.verb == Verb::Split && (has_extension || is_folder()) {
            true => for_a_shell(&self.journal.with_extension("gguf")),
            false => for_a_shell(&name),
        }
    }

    fn flags(&self, fs: &dyn FileSystem) -> String {
        let Request { layout, checks, .. } = &self.request;
        let flag = |name: &str, is_set: bool| is_set.then(|| format!(" {name}"));
        let number = |name: &str, number: Option<u64>| number.map(|n| format!(" {name} {n}"));
        let deletes = |verb| (self.request.mode, self.request.verb) == (Mode::Delete, verb);
        // The journal has the checksums, so the job can do without a list that is gone.
        let is_there = |list: &&PathBuf| fs.stat(list).is_ok();
        let list = checks.checksum_list.as_ref().filter(is_there);
        let flags = [
            flag("--keep-split-keys", layout.keep_split_keys),
            number("--max-size", layout.max_size),
            number("--max-tensors", layout.max_tensors),
            number("--shards", layout.shards),
            flag("--no-tensor-first-split", layout.no_tensor_first_split),
            flag("--in-place", self.is_in_place()),
            flag("--delete-splits", deletes(Verb::Merge)),
            flag("--delete-input", deletes(Verb::Split)),
            flag("--force", self.request.force),
            flag("--write-checksum", self.request.write_checksum),
            list.map(|list| format!(" --checksums {}", for_a_shell(list))),
            flag("--require-checksums", checks.require_checksums),
            number("--expect-tensors", checks.expect_tensors),
        ];
        flags.into_iter().flatten().collect()
    }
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
