//! Are the blocks that the metadata declares all there, and no others?

use std::ops::Range;

use super::missing_tensors;
use crate::Code;
use crate::check::loader::Loader;
use crate::check::metadata::{Blocks, Completeness, ModelFacts};
use crate::display::{Count, Escaped};

/// A run of numbered blocks.
struct BlockSeries {
    /// Empty for any architecture that no other row names.
    architectures: &'static [&'static str],
    prefix: &'static str,
    /// The first that is present gives the number of blocks.
    count_keys: &'static [&'static str],
    /// Projectors may store blocks that they do not use, or number them in ways of their own.
    is_loose: bool,
}

const BLOCKS: BlockSeries = BlockSeries {
    architectures: &[],
    prefix: "blk.",
    count_keys: &[".block_count"],
    is_loose: false,
};
const PROJECTOR: BlockSeries = BlockSeries { architectures: &["clip"], is_loose: true, ..BLOCKS };

const SERIES: &[BlockSeries] = &[
    BLOCKS,
    BlockSeries { architectures: &["t5", "t5encoder"], prefix: "enc.blk.", ..BLOCKS },
    BlockSeries {
        architectures: &["t5"],
        prefix: "dec.blk.",
        count_keys: &[".decoder_block_count", ".block_count"],
        ..BLOCKS
    },
    BlockSeries { prefix: "v.blk.", count_keys: &[".vision.block_count"], ..PROJECTOR },
    BlockSeries { prefix: "a.blk.", count_keys: &[".audio.block_count"], ..PROJECTOR },
];

/// The last blocks predict further tokens, and are published with the trunk, apart, or not at all.
fn one_side_of_nextn(
    metadata: &ModelFacts<'_>,
    blocks: &Blocks<'_>,
    declared: u64,
) -> Vec<Range<u64>> {
    let Some(extra @ 1..) = metadata.number(".nextn_predict_layers") else { return Vec::new() };
    let sides = [0..declared.saturating_sub(extra), declared.saturating_sub(extra)..declared];
    sides.into_iter().filter(|side| blocks.range(side.clone()).next().is_none()).take(1).collect()
}

/// The blocks that this architecture declares and does not store.
fn not_stored(
    metadata: &ModelFacts<'_>,
    loader: Option<&Loader<'_>>,
    prefix: &str,
) -> Vec<Range<u64>> {
    // HRM stores two stacks, and declares each pass through them. Its rules require no block at all.
    if let Some(stack @ 1..) = metadata.number(".hrm.layers_per_stack") {
        return Vec::from_iter(Some(stack.saturating_mul(2)..u64::MAX));
    }
    let empty = loader.into_iter().flat_map(|loader| loader.empty_blocks(prefix));
    empty.map(|block| block..block + 1).collect()
}

pub(super) fn check(
    metadata: &ModelFacts<'_>,
    loader: Option<&Loader<'_>>,
    result: &mut Completeness,
) {
    let is_named = |series: &&BlockSeries| series.architectures.contains(&metadata.architecture);
    let has_own_rows = SERIES.iter().any(|series| is_named(&series));
    let applies = |series: &&BlockSeries| {
        is_named(series) || !has_own_rows && series.architectures.is_empty()
    };
    for series in SERIES.iter().filter(applies) {
        let declared = series.count_keys.iter().find_map(|key| Some((*key, metadata.number(key)?)));
        let blocks = metadata.blocks(series.prefix);
        if let Some((key, declared)) =
            declared.filter(|_| follows_convention(metadata, series, &blocks))
        {
            let mut may_be_absent = one_side_of_nextn(metadata, &blocks, declared);
            may_be_absent.extend(not_stored(metadata, loader, series.prefix));
            check_series(metadata, series, &blocks, (key, declared), may_be_absent, result);
            if !series.is_loose {
                missing_tensors::check_blocks(metadata, series.prefix, &blocks, declared, result);
            }
        }
    }
}

/// A vocabulary has no blocks, and image and audio models have names of their own for them.
fn follows_convention(
    metadata: &ModelFacts<'_>,
    series: &BlockSeries,
    blocks: &Blocks<'_>,
) -> bool {
    let is_number = |word: &str| word.parse::<u64>().is_ok();
    if series.is_loose {
        let in_stages =
            blocks.values().flatten().any(|name| name.split('.').next().is_some_and(is_number));
        return !blocks.is_empty() && !in_stages;
    }
    let has_other_series = || metadata.tensor_names().any(|name| name.split('.').any(is_number));
    !blocks.is_empty()
        || metadata.tensor("token_embd.weight").is_some()
            && (!series.architectures.is_empty() || !has_other_series())
}

fn check_series(
    metadata: &ModelFacts<'_>,
    series: &BlockSeries,
    blocks: &Blocks<'_>,
    (key, declared): (&str, u64),
    may_be_absent: Vec<Range<u64>>,
    result: &mut Completeness,
) {
    // A projector may give the number 0 to its stem, which is not a block.
    if series.is_loose && blocks.keys().copied().eq(1..=declared) {
        return result.checked.push(format!("{}1-{declared} all present", series.prefix));
    }
    let mut accounted_for: Vec<_> =
        blocks.range(..declared).map(|(&block, _)| block..block + 1).collect();
    accounted_for.extend(may_be_absent);
    accounted_for.push(declared..declared);
    accounted_for.sort_by_key(|range| range.start);
    let (mut absent, mut reached) = (Vec::new(), 0);
    for range in accounted_for {
        absent.extend(
            (reached < range.start.min(declared)).then_some(reached..range.start.min(declared)),
        );
        reached = reached.max(range.end);
    }

    let (prefix, key) = (series.prefix, metadata.key(key));
    let says = format!("{} is {}", Escaped::name(key.as_bytes()), Count(declared));
    if !absent.is_empty() {
        let predicate = format!("has no tensors for {prefix}{}, though {says}", list(&absent));
        result.findings.push(metadata.fault(Code::BlockMissing, predicate));
    }
    if let Some((block, names)) =
        blocks.range(declared..).next().filter(|_| declared > 0 || !series.is_loose)
    {
        let name = format!("{prefix}{block}.{}", names.first().unwrap_or(&""));
        let count = Count::from(blocks.range(declared..).count()).of("block");
        let predicate = format!("has {count} too many, from {prefix}{block} on: {says}");
        let problem = metadata.fault_in(&name, Code::BlockUnexpected, predicate);
        result.findings.push(if series.is_loose { problem.into_warning() } else { problem });
    }
    result.checked.push(match blocks.len() as u64 == declared {
        true if declared > 0 => {
            format!("{prefix}{} all present", list(std::slice::from_ref(&(0..declared))))
        }
        _ => format!("the {} that this kind of file stores", Count::from(blocks.len()).of("block")),
    });
}

fn list(ranges: &[Range<u64>]) -> String {
    let one = |range: &Range<u64>| match range.end - 1 {
        last if last == range.start => last.to_string(),
        last => format!("{}-{last}", range.start),
    };
    ranges.iter().map(one).collect::<Vec<_>>().join(", ")
}
