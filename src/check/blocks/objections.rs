//! The error for a change of blocks that would leave a wrong model, with what would work instead.

use std::ops::Range;

use super::numbers::{BlockOrigin, Layout};
use super::reasons::{Outcome, reasons, wrong_count};
use super::rules::BlockRules;
use crate::display::{Escaped, ranges};
use crate::model::Model;
use crate::{Code, Finding};

/// The search for an example takes long on more blocks than llama.cpp loads.
const MOST_BLOCKS_FOR_EXAMPLES: u32 = 512;
/// An example drops at most this many blocks more than the user chose.
const MOST_EXTRA_BLOCKS: u32 = 24;

/// The errors for a result with these blocks. The loader check finds wrong shapes and missing tensors.
pub(crate) fn objections(
    model: &Model,
    donor: Option<&Model>,
    blocks: &[BlockOrigin],
) -> Vec<Finding> {
    let layout = Layout::new(model, donor, blocks);
    if layout.is_unchanged() {
        return Vec::new();
    }
    let rules = BlockRules::of(layout.own.facts().architecture);
    let miscount = wrong_count(layout).filter(|_| rules.is_some());
    let may_have_example = miscount.is_none();
    let all = miscount.map_or_else(|| reasons(layout, rules.as_ref()), |reason| vec![reason]);
    let Some(outcome) = all.iter().map(|reason| reason.outcome).max() else { return Vec::new() };

    let mut finding = Finding::error(Code::WouldNotLoad, headline(layout, outcome));
    for reason in all {
        finding = [reason.text].into_iter().chain(reason.remark).fold(finding, Finding::detail);
    }
    let drops_from_trunk = layout.dropped().iter().any(|&block| block < layout.own.trunk);
    if let Some(rules) = rules.filter(|_| may_have_example && drops_from_trunk) {
        let none = || "No other choice of blocks was found to work.".into();
        finding = finding.detail(other_blocks(layout, &rules).unwrap_or_else(none));
    }
    vec![finding.in_file(&model.label)]
}

fn headline(layout: Layout<'_>, outcome: Outcome) -> String {
    let architecture = match layout.own.facts().architecture {
        "" => "this model".into(),
        name => Escaped::name(name.as_bytes()).to_string(),
    };
    let dropped: Vec<_> = layout.dropped().into_iter().map(u64::from).collect();
    let change = match dropped[..] {
        _ if layout.used_donor().is_some() => "with the donor's blocks".into(),
        [] => "with its blocks in another order".into(),
        [block] => format!("without block {block}"),
        _ => format!("without blocks {}", ranges(&dropped, ", ")),
    };
    match outcome {
        Outcome::Unknown => format!("{architecture} may give wrong results {change}"),
        Outcome::Wrong => {
            format!("{architecture} would load {change}, but would give wrong results")
        }
        Outcome::Unloadable => format!("{architecture} would not load {change}"),
    }
}

/// A sentence that names blocks to which there is no objection, as near as can be to the user's.
fn other_blocks(layout: Layout<'_>, rules: &BlockRules) -> Option<String> {
    let (count, trunk) = (layout.own.count, layout.own.trunk);
    if layout.blocks.is_empty() {
        return Some("Keep at least one block.".into());
    } else if count > MOST_BLOCKS_FOR_EXAMPLES {
        return Some("Drop other blocks.".into());
    }
    let is_accepted = |run: &Range<u32>| {
        let blocks: Vec<_> =
            (0..count).filter(|b| !run.contains(b)).map(BlockOrigin::Own).collect();
        reasons(Layout { donor: None, blocks: &blocks, ..layout }, Some(rules)).is_empty()
    };
    let dropped: Vec<_> = layout.dropped().into_iter().filter(|&block| block < trunk).collect();
    let (first, chosen) = (*dropped.first()?, (dropped.len() as u32).min(trunk - 1));
    let longer = chosen.max(1)..(chosen + MOST_EXTRA_BLOCKS).min(trunk);
    let lengths = longer.chain((1..chosen).rev().take(MOST_EXTRA_BLOCKS as usize));

    let at_end = lengths.clone().map(|length| trunk - length..trunk).find(is_accepted);
    let from_first = lengths.clone().map(|length| first..first + length);
    let mut starts: Vec<_> = (0..trunk).collect();
    starts.sort_by_key(|start| start.abs_diff(first));
    let nearby = lengths.flat_map(|length| {
        starts.iter().take(MOST_EXTRA_BLOCKS as usize).map(move |&start| start..start + length)
    });
    let in_middle = from_first.chain(nearby).filter(|run| run.end < trunk).find(is_accepted);

    let list = |run: &Range<u32>| ranges(&Vec::from_iter(run.clone().map(u64::from)), ",");
    let in_middle = in_middle.map(|run| match run.len() {
        1 => format!("Drop another block, such as {}", list(&run)),
        length => format!("Drop {length} blocks in a row, such as {}", list(&run)),
    });
    // "From the end" needs no example if it is true of just as many blocks as the user chose.
    let is_plain = |run: &Range<u32>| run.len() == dropped.len() && trunk == count;
    Some(match (in_middle, at_end) {
        (None, None) => return None,
        (Some(middle), None) => format!("{middle}."),
        (None, Some(end)) => format!("Drop blocks from the end, such as {}.", list(&end)),
        (Some(middle), Some(end)) if is_plain(&end) => {
            format!("{middle}, or drop blocks from the end.")
        }
        (Some(middle), Some(end)) => format!("{middle}, or drop {} from the end.", list(&end)),
    })
}
