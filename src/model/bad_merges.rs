//! Files that hold more than their first header says: shards that were joined with `cat`, merged files
//! whose `split.count` still calls for shards, and downloads that were resumed from the start. A merge
//! makes a correct file of the first two.

use std::path::Path;

use super::joined_shards::open_joined_shards;
use super::{Model, ModelKind, Shard};
use crate::discover::{DOWNLOAD_AGAIN, joined, member_name};
use crate::display::Count;
use crate::format::{MAGIC, SplitKeys};
use crate::remedy::{Flag, ShellCommand, phrase, verb};
use crate::source::without_gguf_extension;
use crate::storage::{Capabilities, FileSystem, Source, for_a_shell, with_suffix};
use crate::{Code, Finding};

const CURED_BY_MERGING: [Code; 2] = [Code::ShardsConcatenated, Code::StaleSplitKeys];

/// A bad merge looks like one shard whose siblings are missing, so this replaces those errors.
pub(super) fn detect_bad_merge(fs: &dyn FileSystem, model: &mut Model) {
    let ([file], [shard]) = (&model.files[..], &model.shards[..]) else { return };
    let has = |code| model.findings.iter().any(|finding| finding.code == code);
    if model.kind != ModelKind::Shards || model.expected_files < 2 || has(Code::DownloadRestarted) {
        return;
    }
    let path = file.path.clone();
    if SplitKeys::are_stale(&shard.header) && !has(Code::ShardsConcatenated) {
        report_stale_count(model, &path);
    } else if let Some(inner) = open_joined_shards(fs, model, member_name(&path).is_some()) {
        report_joined_shards(model, &path, inner);
    }
}

fn report_stale_count(model: &mut Model, path: &Path) {
    // Some writers give each shard its own number of tensors, so a true shard 1 can look like this.
    let is_named_as_shard = member_name(path).is_some();
    if !is_named_as_shard {
        model.findings.retain(|finding| finding.code != Code::ShardMissing);
    }
    let shards = model.expected_files;
    let predicate = format!(
        "holds every tensor, but its split.count still says that there are {shards} shards"
    );
    let mut problem = Finding::about(path, Code::StaleSplitKeys, predicate)
        .detail("the tool that made this file did not remove the split.* keys");
    if is_named_as_shard {
        problem =
            problem.hint("if it is the whole model, take the numbers out of its name and merge it");
    } else if model.is_sound() {
        problem = problem.hint(merge_command(path));
    }
    model.findings.push(problem.refused_by_llama_cpp());
}

fn report_joined_shards(model: &mut Model, path: &Path, inner: Model) {
    let predicate = "is several GGUF files end to end, as if shards were joined with cat";
    let mut problem =
        Finding::about(path, Code::ShardsConcatenated, predicate).refused_by_llama_cpp();
    if let Some(at) = inner.shards.iter().map(|shard| shard.start).filter(|&at| at > 0).min() {
        let remark = format!("a second header starts at byte {}", Count(at));
        problem = problem.detail(remark + "; loaders see only the first").at(at);
    }
    if !inner.is_sound() {
        let hint = phrase![
            "a whole model cannot be made of this file; run ",
            verb("merge"),
            " on the original shards, and download those that you no longer have"
        ];
        let advise = |error: Finding| match error.code.exit_status() {
            1 if !error.needs_no_download => error.instead_of_download(hint.clone()),
            _ => error,
        };
        let errors = inner.findings.into_iter().filter(Finding::is_error).map(advise);
        model.findings = [problem].into_iter().chain(errors).collect();
    } else if Capabilities::of(path).has_costly_reads {
        let merge = verb("merge").flag("FILE").flag(Flag::Output).flag("NEW");
        model.findings = vec![problem.hint(phrase!["download it, then run ", merge])];
    } else {
        model.findings = vec![problem.hint(merge_command(path))];
        model.inner = Some(Box::new(inner));
    }
}

fn merge_command(path: &Path) -> String {
    let mut output = with_suffix(&without_gguf_extension(path), "-merged.gguf");
    if !Capabilities::of(path).can_change {
        output = output.file_name().unwrap_or_default().into();
    }
    let (path, output) = (for_a_shell(path), for_a_shell(&output));
    format!("to get a correct file, run: gguf merge {path} -o {output}")
}

impl Model {
    /// If a bad merge is all that is wrong, returns the whole model that the file holds, and makes
    /// the error a warning. Any other model is returned as it is.
    pub fn look_past_bad_merge(mut self) -> Self {
        let is_curable = |error: &Finding| match error.code {
            Code::ShardsConcatenated => self.inner.is_some(),
            code => code == Code::StaleSplitKeys,
        };
        let mut errors = self.findings.iter().filter(|finding| finding.is_error());
        if self.is_sound() || !errors.all(is_curable) {
            return self;
        }
        let warnings: Vec<_> = self.findings.drain(..).map(Finding::into_warning).collect();
        let mut whole = match self.inner.take() {
            Some(inner) => *inner,
            None => Self { kind: ModelKind::Single, expected_files: 1, ..self },
        };
        whole.findings.splice(..0, warnings);
        whole
    }

    /// Whether this is one file that needs a merge all the same.
    pub fn is_badly_merged(&self) -> bool {
        self.findings.iter().any(is_about_bad_merge)
    }
}

pub(crate) fn is_about_bad_merge(finding: &Finding) -> bool {
    CURED_BY_MERGING.contains(&finding.code)
}

/// A header is recognised by this much of its start, which has its counts and its first keys.
const ENOUGH_OF_A_HEADER: usize = 256;

/// Finds shards that were joined with `cat`, and downloads that were resumed from the start. Both
/// look like a sound file with trailing bytes, so this replaces that warning.
pub(super) fn detect_second_headers(fs: &dyn FileSystem, model: &mut Model) {
    for shard in model.shards.iter().filter(|shard| shard.len > shard.full_len) {
        let source = joined(fs, &model.files[shard.files.clone()]);
        let (path, is_alone) = (&model.files[shard.files.start].path, model.files.len() == 1);
        let second_header = |at| format!("a second header starts at byte {}", Count(at));
        let problem = if let Some(at) = find_restart(&source, shard) {
            let predicate =
                "is damaged: its download started again, and was appended to the incomplete file";
            Finding::about(path, Code::DownloadRestarted, predicate)
                .detail(format!("{}, where tensor data should be", second_header(at)))
                .hint(format!("delete it and {DOWNLOAD_AGAIN}"))
                .at(at)
        } else if let Some(at) = find_next_file(&source, shard) {
            // The other shards are not missing: they are inside this file.
            model.findings.retain(|finding| finding.code != Code::ShardMissing || !is_alone);
            let predicate = "is several GGUF files end to end, as if shards were joined with cat";
            let hint = match shard.files.len() {
                1 => phrase![
                    "to get the first back, run: ",
                    ShellCommand::CopyStart(path.clone(), at)
                ],
                _ => "leave out the parts that belong to another file".into(),
            };
            Finding::about(path, Code::ShardsConcatenated, predicate)
                .detail(format!("{}; loaders see only the first", second_header(at)))
                .hint(hint)
                .at(at)
        } else {
            continue;
        };
        model.findings.retain(|finding| {
            finding.code != Code::TrailingBytes || finding.file.as_ref() != Some(path)
        });
        model.findings.push(problem);
    }
}

/// When a server ignores a range, the whole file is appended to the part that had arrived. So the
/// second header is one whole file before the end, with or without the final padding.
fn find_restart(source: &dyn Source, shard: &Shard) -> Option<u64> {
    let header = shard.header.as_bytes();
    let start = &header[..header.len().min(ENOUGH_OF_A_HEADER)];
    let places = [shard.len - shard.full_len, shard.len - shard.least_len];
    places.into_iter().find(|&at| holds(source, at, start))
}

fn find_next_file(source: &dyn Source, shard: &Shard) -> Option<u64> {
    [shard.full_len, shard.least_len].into_iter().find(|&at| holds(source, at, &MAGIC))
}

fn holds(source: &dyn Source, at: u64, expected: &[u8]) -> bool {
    let mut found = vec![0; expected.len()];
    source.read_at(at, &mut found).is_ok() && found == expected
}
