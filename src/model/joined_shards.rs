//! Reads the shards inside a file that was made by joining them end to end, as `cat` does.

use std::io;

use super::alignment::resolve_alignment;
use super::entries::{check_keys, index_tensors};
use super::shards::wrong_tensor_total;
use super::slots::find_slots;
use super::{Model, ModelKind, Shard};
use crate::discover::{find_next_header, joined};
use crate::display::Count;
use crate::format::{DataEnd, Header, HeaderBudget, ReadError, SplitKeys};
use crate::remedy::{ShellCommand, phrase};
use crate::storage::{FileSystem, Source, SourceReader};
use crate::{Code, Finding};

/// The magic, the version and the two counts. Fewer bytes cannot be another shard.
const SHORTEST_HEADER: u64 = 24;

/// Opens the only file of `outer` as all the shards that it holds, with what is wrong with them.
/// It is `None` if there is no sign of more than one shard.
pub(super) fn open_joined_shards(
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
    let hint = phrase![
        "only if you know that they are from another file, take them off: ",
        ShellCommand::CopyStart(path.clone(), end)
    ];
    finding
        .detail("this can mean that a shard in it is damaged")
        .instead_of_download(hint)
        .into_error()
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
