//! Files that hold more than their first header says: shards that were joined with `cat`, merged files
//! whose `split.count` still calls for shards, and downloads that were resumed from the start. A merge
//! makes a correct file of the first two.

use std::io;
use std::path::Path;

use super::alignment::resolve_alignment;
use super::entries::{check_keys, index_tensors};
use super::shards::wrong_tensor_total;
use super::slots::find_slots;
use super::{Model, ModelKind, Shard};
use crate::discover::{DOWNLOAD_AGAIN, find_next_header, joined, member_name};
use crate::display::Count;
use crate::format::{DataEnd, Header, HeaderBudget, MAGIC, ReadError, SplitKeys};
use crate::remedy::{Flag, Invocation, Phrase, ShellCommand, phrase, verb};
use crate::source::{is_named_as_blob, without_gguf_extension};
use crate::storage::{Capabilities, FileSystem, Source, SourceReader, with_suffix};
use crate::{Code, Finding};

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

/// `at` is where the second header starts, if it could be read.
fn concatenated(path: &Path, at: Option<u64>) -> Finding {
    let predicate = "is several GGUF files end to end, as if shards were joined with cat";
    let problem = Finding::about(path, Code::ShardsConcatenated, predicate);
    let Some(at) = at else { return problem };
    let remark = format!("a second header starts at byte {}", Count(at));
    problem.detail(remark + "; loaders see only the first").at(at)
}

fn report_joined_shards(model: &mut Model, path: &Path, inner: Model) {
    let second = inner.shards.iter().map(|shard| shard.start).filter(|&at| at > 0).min();
    let problem = concatenated(path, second).refused_by_llama_cpp();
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

/// The magic, the version and the two counts. Fewer bytes cannot be another shard.
const SHORTEST_HEADER: u64 = 24;

/// Opens the only file of `outer` as all the shards that it holds, with what is wrong with them.
/// It is `None` if there is no sign of more than one shard.
fn open_joined_shards(
    fs: &dyn FileSystem,
    outer: &Model,
    is_named_as_shard: bool,
) -> Option<Model> {
    let ([file], [first]) = (&outer.files[..], &outer.shards[..]) else { return None };
    let (label, name) = (outer.label.clone(), outer.merged_name.clone());
    let mut model = Model::of_files(ModelKind::Shards, label, name, outer.files.clone());
    model.expected_files = outer.expected_files;
    model.declared_tensors = outer.declared_tensors;

    let first_problem = read_shards(&joined(fs, [file]), &mut model, first).err();
    let has_one_shard = model.shards.len() == 1 && first_problem.is_none();
    let ends_with_rest = model.shards.last().is_some_and(has_rest);
    if has_one_shard && (is_named_as_shard || !ends_with_rest) {
        return None;
    }
    let problem = first_problem.or_else(|| missing_shards(&model));
    model.shards.sort_by_key(|shard| shard.number);
    if let Some(problem) = problem {
        model.findings.push(problem);
        return Some(model);
    }

    resolve_alignment(fs, &mut model);
    find_slots(&mut model);
    index_tensors(&mut model);
    check_keys(&mut model);
    model.findings = model.findings.into_iter().map(refuse_trailing_bytes).collect();
    model.findings.extend(wrong_tensor_total(&model, &file.path));
    (model.kind, model.expected_files) = (ModelKind::Single, 1);
    Some(model)
}

/// If the last shard is incomplete, then whatever was joined on after it stands in for its data.
fn refuse_trailing_bytes(finding: Finding) -> Finding {
    let (Code::TrailingBytes, Some(path), Some(end)) =
        (finding.code, &finding.file, finding.offset)
    else {
        return finding;
    };
    let advice = "only if you know that they are from another file, take them off: ";
    let hint = phrase![advice, ShellCommand::CopyStart(path.clone(), end)];
    let problem = finding.into_error().detail("this can mean that a shard in it is damaged");
    problem.instead_of_download(hint)
}

/// Adds the shards in the order of the file, up to the first problem. Each ends where the next
/// starts, so together they cover every byte of the file.
fn read_shards(source: &dyn Source, model: &mut Model, first: &Shard) -> Result<(), Finding> {
    let path = &model.files[0].path;
    let cannot_read = |error: io::Error| Finding::io("read", path, &error);
    let problem = |code, at: u64, what: String| {
        Finding::about(path, code, format!("has {what} at byte {}", Count(at))).at(at)
    };
    let (mut start, mut number, mut header) = (0, first.number, first.header.clone());
    let mut model_alignment = header.alignment();
    let mut is_present = vec![false; model.expected_files + 1];
    let mut budget = HeaderBudget::default();
    loop {
        is_present[number as usize] = true;
        if number == 1 {
            model_alignment = header.alignment();
        }
        let next =
            find_next_header(source, start, &header, model_alignment).map_err(cannot_read)?;
        let len = next.unwrap_or(source.len()) - start;
        model.shards.push(Shard { start, ..Shard::new(number, 0..1, len, header) });
        let Some(next) = next else { return Ok(()) };

        start = next;
        let reader = SourceReader::starting_at(source, start);
        header = match Header::read_within(reader, source.len() - start, &mut budget) {
            Ok(header) => header,
            Err(ReadError::Io(error)) => return Err(cannot_read(error)),
            Err(ReadError::Truncated { .. }) => {
                return Err(problem(Code::Truncated, start, "an incomplete header".into()));
            }
            Err(error) => {
                let what = "a damaged header".into();
                return Err(problem(Code::BadHeader, start, what).detail(error.to_string()));
            }
        };
        let Some(found) = number_in_set(&header, model) else {
            let what = "a GGUF file that is not a shard of the same set".into();
            return Err(problem(Code::ShardForeign, start, what));
        };
        if is_present[found as usize] {
            let what = format!("shard {found} for the second time");
            return Err(problem(Code::ShardDuplicate, start, what));
        }
        number = found;
    }
}

/// The number of the shard with this header, unless it contradicts the shards that `model` has.
fn number_in_set(header: &Header, model: &Model) -> Option<u64> {
    let (keys, total) = (SplitKeys::of(header).ok()?, model.expected_files as u64);
    let has_same_counts = keys.count.is_none_or(|count| count == total)
        && keys.tensors.zip(model.declared_tensors).is_none_or(|(own, usual)| own == usual);
    let has_same_encoding = header.encoding() == model.shards[0].header.encoding();
    keys.number.filter(|&number| number <= total && has_same_counts && has_same_encoding)
}

/// Whether so many bytes follow the shard's data that they could be from other shards.
fn has_rest(shard: &Shard) -> bool {
    let extent = DataEnd::of(&shard.header, shard.alignment);
    extent.is_certain && shard.len.saturating_sub(extent.full_len) >= SHORTEST_HEADER
}

/// The shards of `model` must still be in the order of the file.
fn missing_shards(model: &Model) -> Option<Finding> {
    let (path, total) = (&model.files[0].path, model.expected_files);
    let last = model.shards.last().filter(|_| model.shards.len() < total)?;
    let extent = DataEnd::of(&last.header, last.alignment);
    if has_rest(last) {
        let at = last.start + extent.full_len;
        let predicate = format!("has an incomplete or damaged shard {} inside", last.number);
        let cause = format!("the next shard should start at byte {}, but it does not", Count(at));
        return Some(Finding::about(path, Code::Truncated, predicate).detail(cause).at(at));
    }
    let mut numbers: Vec<_> = model.shards.iter().map(|shard| shard.number).collect();
    numbers.sort();
    let first_missing = (1..).find(|number| numbers.binary_search(number).is_err())?;
    let predicate = format!("lacks shard {first_missing} of {total}");
    let mut problem = Finding::about(path, Code::ShardMissing, predicate);
    if let more @ 1.. = total - numbers.len() - 1 {
        problem = problem.detail(format!("it lacks {} too", Count::from(more).of("more shard")));
    }
    if !extent.is_certain {
        problem = problem.detail(format!(
            "shard {} ends in a tensor of unknown size, so gguf cannot find what follows it",
            last.number
        ));
    } else if last.len < extent.least_len {
        problem = problem.detail(format!("shard {} is incomplete too", last.number));
    }
    Some(problem)
}

fn merge_command(path: &Path) -> Phrase {
    let mut output = with_suffix(&without_gguf_extension(path), "-merged.gguf");
    // Ollama deletes any other file among its blobs.
    if !Capabilities::of(path).can_change || is_named_as_blob(path) {
        output = output.file_name().unwrap_or_default().into();
    }
    let merge = Invocation::new("merge", [path]).path(Flag::Output, Some(&output));
    phrase!["to get a correct file, run: ", ShellCommand::Gguf(merge)]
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
    matches!(finding.code, Code::ShardsConcatenated | Code::StaleSplitKeys)
}

/// A header is recognised by this much of its start, which has its counts and its first keys.
const ENOUGH_OF_A_HEADER: usize = 256;

/// Finds shards that were joined with `cat`, and downloads that were resumed from the start. Both
/// look like a sound file with trailing bytes, so this replaces that warning.
pub(super) fn detect_second_headers(fs: &dyn FileSystem, model: &mut Model) {
    for shard in model.shards.iter().filter(|shard| shard.len > shard.full_len) {
        let source = joined(fs, &model.files[shard.files.clone()]);
        let (path, is_alone) = (&model.files[shard.files.start].path, model.files.len() == 1);
        let problem = if let Some(at) = find_restart(&source, shard) {
            let predicate =
                "is damaged: its download started again, and was appended to the incomplete file";
            let second_header = format!("a second header starts at byte {}", Count(at));
            Finding::about(path, Code::DownloadRestarted, predicate)
                .detail(second_header + ", where tensor data should be")
                .hint(format!("delete it and {DOWNLOAD_AGAIN}"))
                .at(at)
        } else if let Some(at) = find_next_file(&source, shard) {
            // The other shards are not missing: they are inside this file.
            model.findings.retain(|finding| finding.code != Code::ShardMissing || !is_alone);
            let hint = match shard.files.len() {
                1 => phrase![
                    "to get the first back, run: ",
                    ShellCommand::CopyStart(path.clone(), at)
                ],
                _ => "leave out the parts that belong to another file".into(),
            };
            concatenated(path, Some(at)).hint(hint)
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
