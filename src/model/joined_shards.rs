//! Reads the shards inside a file that was made by joining them end to end, as `cat` does.

use std::io;

use super::file_summary::Extent;
use super::split_keys::SplitKeys;
use super::{InputFile, Model, ModelKind, Shard, alignment, joined, keys, layout, tensor_names};
use crate::display::Count;
use crate::format::{DEFAULT_ALIGNMENT, Header, HeaderBudget, MAGIC, ReadError};
use crate::storage::{FileSystem, Source, SourceReader, command_to_copy_start};
use crate::{Code, Finding};

/// This much of a shard's final padding is searched, in case only a part of it is there.
const MOST_PADDING_SEARCHED: u64 = 64 << 10;
/// The magic, the version and the two counts. Fewer bytes cannot be another shard.
const SHORTEST_HEADER: u64 = 24;

/// Whether another GGUF header follows the data of the one that this file starts with.
pub(super) fn is_followed_by_header(
    fs: &dyn FileSystem,
    file: &InputFile,
    header: &Header,
) -> bool {
    let found = find_next_header(&joined(fs, [file]), 0, header, header.alignment());
    found.is_ok_and(|start| start.is_some())
}

/// Opens the only file of `outer` as all the shards that it holds, with what is wrong with them.
/// It is `None` if there is no sign of more than one shard.
pub(super) fn open(fs: &dyn FileSystem, outer: &Model, is_named_as_shard: bool) -> Option<Model> {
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

    alignment::resolve(fs, &mut model);
    layout::find_slots(&mut model);
    tensor_names::index(&mut model);
    keys::check(&mut model);
    model.findings = model.findings.into_iter().map(refuse_trailing_bytes).collect();
    let held = model.tensor_count();
    if let Some(declared) = model.declared_tensors.filter(|&declared| declared != held) {
        let (held, declared) = (Count(held).of("tensor"), Count(declared));
        let predicate = format!("has {held} in all, but its shards declare {declared}");
        model.findings.push(Finding::about(&file.path, Code::CountMismatch, predicate));
    }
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
    let hint = format!(
        "only if you know that they are from another file, take them off: {}",
        command_to_copy_start(path, end)
    );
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

/// Where the header starts that follows the shard at `start`. It must come right after that shard's
/// data, with or without the padding. In any other place, a shard has lost or gained bytes.
fn find_next_header(
    source: &dyn Source,
    start: u64,
    header: &Header,
    model_alignment: u64,
) -> io::Result<Option<u64>> {
    let last_possible = source.len().saturating_sub(MAGIC.len() as u64);
    // Writers disagree on what an alignment in shard 1 means, so each reading is tried.
    let mut alignments = vec![header.alignment(), model_alignment, DEFAULT_ALIGNMENT];
    alignments.dedup();
    for alignment in alignments {
        let extent = Extent::of(header, alignment);
        if !extent.is_certain {
            return Ok(None);
        }
        let least = start.saturating_add(extent.least_len);
        let full = start.saturating_add(extent.full_len).max(least);
        let searched_end = full.min(least.saturating_add(MOST_PADDING_SEARCHED));
        for (from, to) in [(full, full), (least, searched_end)] {
            if from > last_possible {
                continue;
            }
            let mut bytes = vec![0; (to.min(last_possible) - from) as usize + MAGIC.len()];
            source.read_at(from, &mut bytes)?;
            if let Some(at) = memchr::memmem::find(&bytes, &MAGIC) {
                return Ok(Some(from + at as u64));
            }
        }
    }
    Ok(None)
}

/// Whether so many bytes follow the shard's data that they could be from other shards.
fn has_rest(shard: &Shard) -> bool {
    let extent = Extent::of(&shard.header, shard.alignment);
    extent.is_certain && shard.len.saturating_sub(extent.full_len) >= SHORTEST_HEADER
}

/// The shards of `model` must still be in the order of the file.
fn missing_shards(model: &Model) -> Option<Finding> {
    let (path, total) = (&model.files[0].path, model.expected_files);
    let last = model.shards.last().filter(|_| model.shards.len() < total)?;
    let extent = Extent::of(&last.header, last.alignment);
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
