//! The reasons why a model with other blocks would be wrong, or why that cannot be known.

use super::comparison::Comparison;
use super::keys::{self, Obstacle};
use super::numbers::{BLOCK_COUNT, BlockOrigin, Layout, block_count, block_of};
use super::rules::{BlockKey, BlockRules, Test, is_listed};
use crate::check::loader::llama_cpp;
use crate::display::Escaped;

/// What becomes of the result, from the least to the most certain failure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Unknown,
    Wrong,
    Unloadable,
}

pub(super) struct Reason {
    pub outcome: Outcome,
    /// A whole sentence.
    pub text: String,
    /// Another sentence, such as what the user can do.
    pub remark: Option<String>,
}

impl Reason {
    fn new(outcome: Outcome, text: impl Into<String>) -> Self {
        Self { outcome, text: text.into(), remark: None }
    }

    fn remark(self, remark: &str) -> Self {
        Self { remark: Some(remark.into()), ..self }
    }
}

/// `rules` are those of the model's architecture, if it is known.
pub(super) fn reasons(layout: Layout<'_>, rules: Option<&BlockRules>) -> Vec<Reason> {
    if let Some(reason) = in_the_donor(layout, rules).or_else(|| in_the_order(layout)) {
        return vec![reason];
    }
    let (changes, obstacles) = keys::follow(layout);
    let Some(rules) = rules else {
        return Vec::from_iter(without_rules(layout));
    };
    let facts = layout.own.facts();
    let mut reasons = Vec::new();
    if !layout.keeps_trunk() {
        let comparison = Comparison::new(layout, rules, &changes);
        let (of_kinds, others): (Vec<_>, Vec<_>) =
            rules.rules.iter().partition(|rule| matches!(rule.test, Test::Kinds(_)));
        for rule in others.into_iter().chain(of_kinds) {
            // A shift can leave no block of some kind, and is then the only reason worth giving.
            if matches!(rule.test, Test::Kinds(_)) && !reasons.is_empty() {
                break;
            }
            let outcome = if rule.stops_loader { Outcome::Unloadable } else { Outcome::Wrong };
            let broken = comparison.broken(rule);
            reasons.extend(broken.map(|(text, remark)| Reason { outcome, text, remark }));
        }
    }
    for (key, obstacle) in obstacles {
        let name = facts.key(key.name());
        let text = match obstacle {
            _ if !key.is_read_by(facts.architecture) => continue,
            Obstacle::NamesDroppedBlock(block) => format!("{name} refers to block {block}."),
            Obstacle::LacksDonorsBlock(block) => {
                format!("The donor has no {name} for its block {block}.")
            }
        };
        reasons.push(Reason::new(Outcome::Wrong, text));
    }
    reasons.dedup_by(|a, b| a.text == b.text);
    reasons
}

/// The rules say nothing about a model whose keys do not count all its blocks.
pub(super) fn wrong_count(layout: Layout<'_>) -> Option<Reason> {
    let model = layout.own.model;
    let key = Escaped::name(layout.own.facts().key(BLOCK_COUNT).as_bytes()).to_string();
    let text = match block_count(model) {
        _ if layout.keeps_trunk() => return None,
        None => format!("It has no usable {key}."),
        Some(count) => {
            let blocks = model.tensors().filter_map(|tensor| block_of(tensor.name()));
            let block = blocks.filter(|&block| block >= count).min()?;
            format!("It has tensors of block {block}, but {key} is {count}.")
        }
    };
    Some(Reason::new(Outcome::Unknown, text).remark("Correct that key first."))
}

fn in_the_donor(layout: Layout<'_>, rules: Option<&BlockRules>) -> Option<Reason> {
    let architecture = layout.own.facts().architecture;
    let donors = layout.used_donor()?.facts().architecture;
    if donors != architecture {
        let text = format!("The donor's architecture is {}.", Escaped::name(donors.as_bytes()));
        let reason = Reason::new(Outcome::Wrong, text);
        return Some(reason.remark("Take the blocks from a model of the same architecture."));
    }
    let adds_head = |&block: &BlockOrigin| {
        matches!(block, BlockOrigin::Donor(_)) && layout.head_number(block).is_some()
    };
    if rules.is_some() && layout.blocks.iter().any(adds_head) && !is_listed("mtp", architecture) {
        let text = format!("{} takes no MTP blocks in this architecture.", llama_cpp());
        return Some(Reason::new(Outcome::Unloadable, text).remark("Use the model without them."));
    }
    None
}

fn in_the_order(layout: Layout<'_>) -> Option<Reason> {
    let trunk = layout.trunk().count();
    let heads = layout.blocks[trunk..].iter().map(|&block| layout.head_number(block));
    if layout.blocks.is_empty() {
        Some(Reason::new(Outcome::Unloadable, "No block would be left."))
    } else if trunk == 0 && layout.own.trunk > 0 {
        Some(Reason::new(Outcome::Unloadable, "Only MTP blocks would be left."))
    } else if heads.clone().any(|head| head.is_none()) {
        let reason = Reason::new(Outcome::Unloadable, "The MTP blocks must be the last blocks.");
        Some(reason.remark("Drop the MTP blocks first, and add them again afterwards."))
    } else if !heads.clone().eq((0..).map(Some).take(heads.len())) {
        let text = "Each MTP block predicts the token after that of the block before it.";
        let advice = "Keep the MTP blocks in their order, from the first one on.";
        Some(Reason::new(Outcome::Wrong, text).remark(advice))
    } else {
        None
    }
}

/// MTP blocks come and go without a change to the trunk, in any architecture.
fn without_rules(layout: Layout<'_>) -> Option<Reason> {
    let facts = layout.own.facts();
    if !layout.keeps_trunk() {
        let text = if is_listed("reuse-blocks", facts.architecture) {
            "It runs its blocks several times, in an order that its keys fix."
        } else {
            "It is not known what this architecture does with a block's number."
        };
        let reason = Reason::new(Outcome::Unknown, text);
        return Some(reason.remark("Drop or move blocks only if you can test the result."));
    }
    // An array that we do not know may have an item for each MTP block too.
    let (own, keys) = (facts.key("."), facts.model.keys());
    let is_known = |name: &[u8]| {
        let short = String::from_utf8_lossy(&name[own.len() - 1..]);
        BlockKey::all().any(|key| key.name() == short) || is_listed("other-arrays", &short)
    };
    let doubtful = keys.iter().find(|key| {
        let length = key.value().as_array().map(|array| array.len());
        key.name().starts_with(own.as_bytes())
            && length == Some(layout.own.count as usize)
            && !is_known(key.name())
    })?;
    let text = format!("{} may have an item for each block.", Escaped::name(doubtful.name()));
    Some(Reason::new(Outcome::Unknown, text).remark("If it has, give it its new value yourself."))
}
