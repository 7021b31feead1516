//! Raw parts: one GGUF file cut into slices of bytes, of which only the first has a header.

use super::shards::{REMOVE_ONE, missing_member};
use super::slots::{missing_bytes, unconfirmed_length};
use super::{Model, ModelKind, Shard};
use crate::discover::{
    Candidate, DOWNLOAD_AGAIN, InputFile, Probe, joined, member_name, unreadable_header,
};
use crate::display::{Count, Escaped};
use crate::format::{Header, MAX_SHARDS, ReadError, SplitKeys};
use crate::source::NameStyle;
use crate::storage::{FileSystem, Source, SourceReader};
use crate::{Code, Finding};

/// Uploaders give shards the names of parts and parts the names of shards, and to concatenate
/// shards would ruin them. So content decides, and the name only where content cannot.
pub(super) fn are_raw_parts(fs: &dyn FileSystem, candidate: &Candidate, probes: &[Probe]) -> bool {
    let (Some(naming), [first, later @ ..]) = (&candidate.naming, probes) else { return false };
    let unnumbered = later.iter().any(|probe| member_name(&probe.path).is_none());
    let starts_the_set = naming.index <= 1;
    if unnumbered
        || later.iter().any(|probe| probe.header.is_ok())
        || (!starts_the_set && first.header.is_ok())
        || is_whole_shard(first)
    {
        return false;
    }
    if naming.family.style != NameStyle::Shard {
        return true;
    }
    let whole = joined(fs, probes.iter().filter_map(|probe| probe.file.as_ref()));
    !later.is_empty()
        && later.iter().all(|probe| !probe.has_magic())
        && read_header(&whole).is_ok_and(|header| !SplitKeys::mark_a_shard(&header))
}

fn is_whole_shard(probe: &Probe) -> bool {
    let (Ok(header), Some(file)) = (&probe.header, &probe.file) else { return false };
    let room = file.stat.len.saturating_sub(header.data_start());
    SplitKeys::mark_a_shard(header)
        && header
            .tensors()
            .all(|t| t.offset().saturating_add(t.byte_size().unwrap_or(u64::MAX)) <= room)
}

fn read_header(source: &dyn Source) -> Result<Header, ReadError> {
    Header::read(SourceReader::new(source), source.len())
}

pub(super) fn assemble_parts(
    fs: &dyn FileSystem,
    model: &mut Model,
    candidate: &Candidate,
    probes: Vec<Probe>,
) {
    model.kind = ModelKind::Parts;
    let names: Vec<_> = probes.iter().filter_map(|probe| member_name(&probe.path)).collect();
    let (family, lowest) = (&names[0].family, names[0].index);
    let first = match family.style {
        NameStyle::LetteredPart => 0,
        _ if family.total.is_some() => 1,
        // Numbers start from 0 or from 1; a part 1 without the magic had a part 0 before it.
        _ if lowest == 1 && probes[0].has_repair_mark() => 1,
        _ if lowest == 1 && !probes[0].has_magic() && probes[0].could_be_raw_part() => 0,
        _ => lowest.min(1),
    };
    let last = family.total.unwrap_or(names[names.len() - 1].index);
    if last - first >= MAX_SHARDS {
        let predicate = format!("is one of {} parts; the limit is 65,535", Count(last - first + 1));
        return model.findings.push(Finding::about(&model.label, Code::LimitExceeded, predicate));
    }
    model.expected_files = (last - first + 1) as usize;

    // Only the parts before the first gap are at a known place in the whole.
    let mut unbroken = 0;
    for (position, probe) in probes.into_iter().enumerate() {
        let index = names[position].index;
        if position > 0 && names[position - 1].index == index {
            let other = Escaped::path(&candidate.paths[position - 1]);
            let predicate = format!("has the same number as {other}");
            let problem = Finding::about(&probe.path, Code::ShardDuplicate, predicate);
            model.findings.push(problem.hint(REMOVE_ONE));
        } else if let Some(problem) = unfit_part(&probe, index == first) {
            model.findings.push(problem);
        } else if unbroken == position && index == first + position as u64 {
            unbroken += 1;
        }
        model.files.extend(probe.file);
    }
    for index in first..=last {
        if names.binary_search_by_key(&index, |name| name.index).is_err() {
            let number = family.total.map(|_| index);
            model.findings.push(missing_member(model, candidate, index, number));
        }
    }
    if unbroken > 0 {
        open_whole(fs, model, unbroken);
    }
}

fn unfit_part(probe: &Probe, is_first: bool) -> Option<Finding> {
    if is_first && probe.has_magic() || !is_first && probe.could_be_raw_part() {
        return None;
    }
    probe.header.as_ref().err().cloned()
}

fn open_whole(fs: &dyn FileSystem, model: &mut Model, parts: usize) {
    let whole = joined(fs, &model.files[..parts]);
    match read_header(&whole) {
        Ok(header) => {
            if SplitKeys::mark_a_shard(&header) {
                let predicate =
                    "holds the parts of one shard of a larger set, not of a whole model";
                let warning = Finding::about(&model.label, Code::ShardMissing, predicate);
                let hint = "join the other shards too, then merge them";
                model.findings.push(warning.hint(hint).into_warning());
            }
            model.shards.push(Shard::new(1, 0..parts, whole.len(), header));
        }
        // The missing part explains it.
        Err(ReadError::Truncated { .. }) if parts < model.expected_files => {}
        Err(error) => model.findings.push(unreadable_header(&model.files[0].path, error, &[])),
    }
}

/// A part of the wrong length shifts every byte after it, and only the total shows that. So the
/// leeway that the end of a file gets (short padding, trailing bytes) needs more evidence here.
pub(super) fn check_part_lengths(model: &mut Model, candidate: &Candidate) {
    let (ModelKind::Parts, [whole], [others @ .., last]) =
        (model.kind, &model.shards[..], &model.files[..])
    else {
        return;
    };
    let (len, full_len) = (whole.len, whole.full_len);
    let total_is_known = whole.last_slot_with_data().is_none_or(|s| s.data_len.is_some());
    if whole.files.len() < model.expected_files || total_is_known && len == full_len {
        return;
    }
    let is_long = len > full_len;
    let code = if is_long { Code::TrailingBytes } else { Code::Truncated };
    let totals = format!("together the parts have {} of {} bytes", Count(len), Count(full_len));
    let wrong_length = |file: &InputFile, by: u64, remark: &str| {
        let predicate = match is_long {
            true => format!("is {} too long", Count(by).of("byte")),
            false => format!("is incomplete: {}", missing_bytes(by)),
        };
        let mut problem = Finding::about(&file.path, code, predicate);
        problem.details.extend((len != full_len).then(|| totals.clone()));
        problem.detail(remark).hint(DOWNLOAD_AGAIN)
    };

    // Splitters make all parts alike but the last, which is shorter or has a few bytes left over.
    let lengths = others.iter().map(|file| file.stat.len);
    let usual = if is_long { lengths.min() } else { lengths.max() }.unwrap_or(last.stat.len);
    let last_is_longer = last.stat.len > usual + others.len() as u64;
    let usual = if last_is_longer && !is_long { last.stat.len } else { usual };
    let remark =
        format!("this assumes that it should have {} bytes, as other parts do", Count(usual));
    let mut problems: Vec<_> = (others.iter())
        .filter(|file| file.stat.len.abs_diff(usual) > 1)
        .map(|file| wrong_length(file, file.stat.len.abs_diff(usual), &remark))
        .collect();

    let next = member_name(&last.path).filter(|name| name.family.total.is_none());
    let next = next.filter(|_| !is_long && last.stat.len == usual).map(|name| name.index + 1);
    if problems.is_empty() {
        if is_long && !last_is_longer {
            let warning = unconfirmed_length(&last.path, "is longer than its header says");
            return model.findings.push(warning);
        } else if len == whole.least_len || len == full_len {
            return;
        } else if let Some(index) = next {
            problems.push(missing_member(model, candidate, index, None).detail(&totals));
            model.expected_files += 1;
        } else {
            let remark = "the fault may also be in an earlier part";
            problems.push(wrong_length(last, len.abs_diff(full_len), remark));
        }
    }
    model.findings.retain(|finding| finding.code != code);
    model.findings.extend(problems);
}
