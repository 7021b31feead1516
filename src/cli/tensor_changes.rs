//! The tensors that are renamed, dropped and taken, as text and as JSON.

use std::collections::BTreeSet;

use serde::Serialize;

use super::figures::and_more;
use super::json::{self, object};
use crate::check::blocks::block_of;
use crate::display::{Count, Escaped, Size, ranges};
use crate::ops::{TensorChange, TensorChangeKind};

/// A dry run names this many tensors of each kind, and a real run only a few.
const MOST_IN_DRY_RUN: usize = 50;
const MOST_NAMES: usize = 4;

/// One line for each kind of change, with the names of its tensors below it.
pub fn lines(changes: &[TensorChange], is_dry_run: bool) -> Vec<String> {
    use TensorChangeKind::{Dropped, DroppedWithBlock, Renamed, Renumbered, Taken};
    let of_kind = |kind| Vec::from_iter(changes.iter().filter(|change| change.kind == kind));
    let (replaced, added): (Vec<_>, Vec<_>) =
        of_kind(Taken).into_iter().partition(|change| change.old.is_some());
    let groups = [
        (["dropped", "would drop"], of_kind(DroppedWithBlock)),
        (["dropped", "would drop"], of_kind(Dropped)),
        (["renamed", "would rename"], of_kind(Renamed)),
        (["replaced", "would replace"], replaced),
        (["added", "would add"], added),
    ];
    let mut lines = Vec::new();
    for (verbs, group) in groups.iter().filter(|(_, group)| !group.is_empty()) {
        let (verb, kind) = (verbs[usize::from(is_dry_run)], group[0].kind);
        let tensors = Count::from(group.len()).of("tensor");
        let size = Size(group.iter().map(|change| change.bytes).fold(0, u64::saturating_add));
        lines.push(match kind {
            Renamed => format!("{verb} {tensors}"),
            DroppedWithBlock => format!(
                "{verb} {}: {tensors}, {}{}",
                blocks("block", group, TensorChange::old_name).0,
                size,
                new_numbers(&of_kind(Renumbered), is_dry_run)
            ),
            _ => format!("{verb} {tensors}, {}", size),
        });
        if is_dry_run {
            lines.extend(names(group, MOST_IN_DRY_RUN));
        } else if kind != DroppedWithBlock {
            lines.extend(names(group, MOST_NAMES));
        }
    }
    lines
}

/// What a report of a run that has taken tensors must admit.
pub fn note_on_donor(changes: &[TensorChange]) -> Option<&'static str> {
    let has_donor = changes.iter().any(|change| change.kind == TensorChangeKind::Taken);
    has_donor.then_some("the donor's SHA-256 was not checked, because only those tensors were read")
}

/// `blocks 3, 24-27`, and the numbers alone.
fn blocks(
    noun: &str,
    changes: &[&TensorChange],
    name_of: fn(&TensorChange) -> Option<&[u8]>,
) -> (String, Vec<u64>) {
    let numbers = changes.iter().filter_map(|change| block_of(name_of(change)?));
    let numbers = Vec::from_iter(BTreeSet::from_iter(numbers.map(u64::from)));
    let plural = if numbers.len() == 1 { "" } else { "s" };
    (format!("{noun}{plural} {}", ranges(&numbers, ", ")), numbers)
}

fn new_numbers(renumbered: &[&TensorChange], is_dry_run: bool) -> String {
    let (old, _) = blocks("Block", renumbered, TensorChange::old_name);
    let (_, new) = blocks("Block", renumbered, TensorChange::new_name);
    let verb = match new.len() {
        0 => return String::new(),
        _ if is_dry_run => "would be",
        1 => "is now",
        _ => "are now",
    };
    format!(". {old} {verb} {}.", ranges(&new, ", "))
}

fn names(changes: &[&TensorChange], most: usize) -> Vec<String> {
    let name = |change: &&TensorChange| match (change.old_name(), change.new_name()) {
        (Some(old), Some(new)) if old != new => {
            format!("  {} -> {}", Escaped::name(old), Escaped::name(new))
        }
        (old, new) => format!("  {}", Escaped::name(old.or(new).unwrap_or_default())),
    };
    let line = |change: &&TensorChange| match change.types {
        [Some(old), Some(new)] if change.new.is_some() && old != new => {
            format!("{}  {old} -> {new}", name(change))
        }
        [_, Some(new)] if change.new.is_some() => format!("{}  {new}", name(change)),
        _ => name(change),
    };
    let more = and_more(changes.len(), most, "tensor");
    let more = more.map(|more| format!("  {more}; --json lists them all"));
    changes.iter().take(most).map(line).chain(more).collect()
}

pub fn to_json(changes: &[TensorChange]) -> impl Serialize {
    json::list(changes, |change| {
        object! {
            old: change.old_name().map(String::from_utf8_lossy),
            new: change.new_name().map(String::from_utf8_lossy),
        }
    })
}
