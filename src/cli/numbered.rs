//! The numbers in tensors' names, by which rows and findings are folded.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::hash::Hash;
use std::ops::Range;

use crate::display::{Escaped, ranges};

/// What comes before a name's first number, that number, and what comes after it.
pub fn split_at_number(name: &[u8]) -> (&[u8], Option<u64>, &[u8]) {
    let Some(digits) = find_number(name, 0) else { return (name, None, &[]) };
    let (start, end) = (digits.start as usize, digits.end as usize);
    (&name[..start], parse_number(&name[start..end]), &name[end..])
}

/// Items whose names differ only in their first number.
pub struct Series<'a, T> {
    /// Such as `blk.0-29.attn_q.weight`.
    pub name: String,
    /// These are in the order of their numbers.
    pub members: Vec<&'a T>,
}

/// The groups are in the order of their first items. An item without a key is a group of its own.
pub fn group_by<T, Key: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Option<Key>,
) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let place = key(&item).map(|key| *places.entry(key).or_insert(groups.len()));
        match place.and_then(|place| groups.get_mut(place)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// Only items of one `kind` are folded together, and an item of no kind is never folded.
pub fn fold_by_number<'a, T, Kind: Eq + Hash>(
    items: impl IntoIterator<Item = &'a T>,
    name: impl Fn(&T) -> &[u8],
    kind: impl Fn(&T) -> Option<Kind>,
) -> Vec<Series<'a, T>> {
    let split = |item: &'a T| split_at_number(name(item));
    let groups = group_by(items, |item| {
        let (before, number, after) = split(item);
        Some((before, number.is_some(), after, kind(item)?))
    });
    let into_series = |mut members: Vec<&'a T>| {
        members.sort_by_key(|item| split(item).1);
        let numbers: Vec<_> = members.iter().filter_map(|item| split(item).1).collect();
        let (before, _, after) = split(members[0]);
        let name =
            format!("{}{}{}", Escaped::new(before), ranges(&numbers, ","), Escaped::new(after));
        Series { name, members }
    };
    groups.into_iter().map(into_series).collect()
}

/// `Q4_K (16), Q6_K (14)`, with the commonest first. A value that all items have gets no count.
pub fn with_counts<T: Display + Ord>(values: impl IntoIterator<Item = T>) -> String {
    let mut counts = BTreeMap::<T, usize>::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    if let [(only, _)] = &counts[..] {
        return only.to_string();
    }
    let parts: Vec<_> = counts.iter().map(|(value, count)| format!("{value} ({count})")).collect();
    parts.join(", ")
}

/// A number stands between separators, unlike the 1 in `conv1`.
pub fn find_number(name: &[u8], nth: usize) -> Option<Range<u32>> {
    let mut next = 0;
    let words = name.split(|byte| matches!(byte, b'.' | b'_' | b'/')).map(|word| {
        let place = next..next + word.len() as u32;
        next = place.end + 1;
        (place, word)
    });
    words.filter(|(_, word)| parse_number(word).is_some()).nth(nth).map(|(place, _)| place)
}

/// A sign or a leading zero is not accepted, because a folded name could not show it.
pub fn parse_number(word: &[u8]) -> Option<u64> {
    match word {
        [b'0'] | [b'1'..=b'9', ..] => str::from_utf8(word).ok()?.parse().ok(),
        _ => None,
    }
}
