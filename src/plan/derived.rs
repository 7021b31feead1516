//! Works out what a merge or a split has written, for a file that cannot say so itself any more.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::builder::{PlanOptions, room_for};
use super::fetch::ShardPlan;
use super::layouts::{merge, split};
use super::types::Plan;
use crate::format::{Header, MAX_SHARDS};
use crate::model::{Model, ModelKind};
use crate::source::MemberName;

fn shards_of(source: &Model, plan: Option<Plan>) -> Vec<Option<ShardPlan>> {
    let outputs = plan.into_iter().flat_map(|plan| plan.files.output);
    outputs
        .map(|file| ShardPlan::by_names(source, &Header::parse_shared(file.header).ok()?))
        .collect()
}

/// The source as one file.
pub(crate) fn merged(source: &Model, keeps_split_keys: bool) -> Option<ShardPlan> {
    if let (ModelKind::Single | ModelKind::Parts, [only]) = (source.kind, &source.shards[..]) {
        return Some(ShardPlan::exact_copy(only));
    }
    let plan = merge(source, PathBuf::new(), keeps_split_keys, PlanOptions::PLAIN);
    shards_of(source, plan.ok()).pop()?
}

/// One local shard, as far as it can be read.
pub(crate) enum KnownShard<'a> {
    Header(&'a Header),
    Length(u64),
    Nothing,
}

/// The source, split so that each shard with a header keeps its tensors. The result is empty unless
/// those shards have the tensors in the source's order.
pub(crate) fn resharded(source: &Model, shards: &[KnownShard<'_>]) -> Vec<Option<ShardPlan>> {
    let plan = |ranges: Vec<_>| split(source, Path::new(""), &ranges, PlanOptions::PLAIN).ok();
    shards_of(source, tensor_ranges(source, shards).and_then(plan))
}

fn tensor_ranges(source: &Model, shards: &[KnownShard<'_>]) -> Option<Vec<Range<usize>>> {
    let tensors: Vec<_> = source.placed_tensors().collect();
    let first_of = |shard: &KnownShard<'_>| {
        let KnownShard::Header(header) = shard else { return None };
        let name = header.tensors().next()?.name();
        tensors.iter().position(|tensor| tensor.entry.name() == name)
    };
    let is_unknown = |shard: &&KnownShard<'_>| !matches!(shard, KnownShard::Header(_));
    let keys_len: usize = source.shards[0].header.key_ranges().map(|range| range.len()).sum();
    let (mut ranges, mut start) = (Vec::new(), 0);
    for (index, shard) in shards.iter().enumerate() {
        let later = &shards[index + 1..];
        let end = if let KnownShard::Header(header) = shard {
            start + header.tensors().len()
        } else {
            let limit = later.iter().find_map(first_of).unwrap_or(tensors.len()).max(start);
            let others = later.iter().take_while(is_unknown).count();
            match shard {
                KnownShard::Length(len) if others > 0 => {
                    let mut used = if index == 0 { keys_len as u64 } else { 0 };
                    let fitting = tensors.get(start..limit)?.iter().take_while(|t| {
                        used +=
                            t.entry.stored_len() + room_for((t.shard, t.slot), source.alignment());
                        used <= *len
                    });
                    start + fitting.count()
                }
                // Any division of the tensors among missing shards makes a good model.
                _ => start + (limit - start) / (others + 1),
            }
        };
        ranges.push(start..end);
        start = end;
    }
    (start == tensors.len()).then_some(ranges)
}

/// The raw parts of a file of `len` bytes, with their lengths. Splitters make all parts alike but the
/// last, so the parts that are there give the length of the others.
/// `found` has the present length of each place, which is 0 if the file is missing.
pub(crate) fn parts(places: &[PathBuf], found: &[u64], len: u64) -> Option<Vec<(PathBuf, u64)>> {
    if !found.contains(&0) && found.iter().sum::<u64>() == len {
        return Some(places.iter().cloned().zip(found.iter().copied()).collect());
    }
    let (&last, others) = found.split_last()?;
    let name = MemberName::of(places.last()?)?;
    let votes = |part_len: &u64| others.iter().filter(|other| *other == part_len).count();
    let adds_up =
        |part_len: u64| part_len.saturating_mul(others.len() as u64).saturating_add(last) == len;
    let present = others.iter().copied().filter(|&part_len| part_len > 0);
    let usual = present.max_by_key(|part_len| (adds_up(*part_len), votes(part_len), *part_len));
    let usual = match (usual, others.len() as u64) {
        // With two parts and a short first one, only the second knows where the cut was.
        (Some(first), 1) if last > first + 1 => len.checked_sub(last)?,
        (Some(usual), _) => usual,
        (None, 0) => last,
        (None, count) => len.checked_sub(last)? / count,
    };
    let mut paths = places.to_vec();
    if name.family.total.is_none() && usual > 0 {
        // The names do not say how many parts there are, so the last ones may be missing unseen.
        let count = len.div_ceil(usual).min(MAX_SHARDS);
        let has_long_last = last > usual;
        let more = (1..=count.saturating_sub(paths.len() as u64)).filter(|_| !has_long_last);
        paths.extend(more.map(|step| places[0].with_file_name(name.sibling(name.index + step))));
    }
    let rest =
        len.checked_sub(usual.checked_mul(paths.len() as u64 - 1)?).filter(|&rest| rest > 0)?;
    let lens = std::iter::repeat_n(usual, paths.len() - 1).chain([rest]);
    Some(paths.into_iter().zip(lens).collect())
}
