//! Folds numbered tensors, so that the same tensor in 76 blocks is one row and an odd one its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gguf_toolkit::display::Escaped;
use gguf_toolkit::format::{Tensor, TensorType};

use super::listing::shape;

/// Two are as likely to be `ln_1` and `ln_2` as a series.
const SHORTEST_SERIES: usize = 3;

/// The tensors that the same blocks have.
pub struct Section {
    /// `blk.`; empty for the tensors outside any block.
    prefix: String,
    numbers: Vec<u64>,
    pub rows: Vec<Row>,
    pub odd_types: Vec<String>,
}

pub struct Row {
    /// What follows the block's number and `separator`.
    pub name: String,
    separator: String,
    pub types: String,
    pub shape: String,
}

impl Section {
    pub fn is_numbered(&self) -> bool {
        !self.numbers.is_empty()
    }

    pub fn title(&self) -> String {
        match self.numbers.len() {
            0 => "outside blocks".into(),
            1 => format!("{}{}", self.prefix, self.numbers[0]),
            _ => format!("{}{}, each", self.prefix, ranges(&self.numbers, ", ")),
        }
    }

    pub fn full_name(&self, row: &Row) -> String {
        format!("{}{}{}{}", self.prefix, ranges(&self.numbers, ","), row.separator, row.name)
    }
}

/// One tensor, or several that differ only in numbers that have been folded.
#[derive(Clone)]
struct Item {
    name: String,
    shape: String,
    types: BTreeSet<TensorType>,
}

/// Items that differ only in one number: the text before and after it, and their shape.
type Series = BTreeMap<(String, String, String), BTreeMap<u64, Item>>;

pub fn sections<'a>(tensors: impl Iterator<Item = Tensor<'a>>) -> Vec<Section> {
    let item = |tensor: Tensor<'_>| Item {
        name: Escaped::new(tensor.name()).to_string(),
        shape: shape(tensor.dims()),
        types: [tensor.tensor_type()].into(),
    };
    let mut items: Vec<_> = tensors.map(item).collect();
    // Inner numbers first (`blk.0.ffn_up.7`), which leaves the outer ones where they were.
    for nth in (1..4).rev() {
        let (series, plain) = by_number(items, nth);
        items = plain.into_iter().chain(series.into_iter().flat_map(fold_in_name)).collect();
    }
    let (series, mut outside) = by_number(items, 0);
    let blocks = block_prefixes(&series);

    let mut sections = BTreeMap::new();
    for ((prefix, rest, shape), members) in series {
        if !blocks.contains(&prefix) {
            outside.extend(fold_in_name(((prefix, rest, shape), members)));
            continue;
        }
        let numbers: Vec<u64> = members.keys().copied().collect();
        let order = (prefix.clone(), numbers[0], Reverse(numbers.len()), numbers.clone());
        let empty = Section { prefix, numbers, rows: Vec::new(), odd_types: Vec::new() };
        let section = sections.entry(order).or_insert(empty);
        section.odd_types.extend(odd_types(&members));
        let (separator, name) = rest.split_at(usize::from(rest.len() > 1));
        section.rows.push(row(name, separator, &merge(String::new(), members)));
    }
    outside.sort_by(|a, b| a.name.cmp(&b.name));
    let rows = outside.iter().map(|item| row(&item.name, "", item)).collect();
    let outside =
        Section { prefix: String::new(), numbers: Vec::new(), rows, odd_types: Vec::new() };
    std::iter::once(outside).chain(sections.into_values()).filter(|s| !s.rows.is_empty()).collect()
}

/// Groups items by their `nth` number, and returns those that have none apart.
fn by_number(items: Vec<Item>, nth: usize) -> (Series, Vec<Item>) {
    let (mut series, mut plain) = (Series::new(), Vec::new());
    for item in items {
        let Some((before, number, after)) = split_at_number(&item.name, nth) else {
            plain.push(item);
            continue;
        };
        let members = series.entry((before.into(), after.into(), item.shape.clone())).or_default();
        // A repeated name must still be seen.
        plain.extend(members.insert(number, item));
    }
    (series, plain)
}

/// A number stands between separators, unlike the 1 in `conv1`.
fn split_at_number(name: &str, nth: usize) -> Option<(&str, u64, &str)> {
    let mut start = 0;
    let words = name.split(['.', '_', '/']).map(|word| {
        start += word.len() + 1;
        (start - word.len() - 1, word)
    });
    let is_plain = |word: &str| word == "0" || word.starts_with(|c| matches!(c, '1'..='9'));
    let mut numbers = words
        .filter(|(_, word)| is_plain(word))
        .filter_map(|(at, word)| Some((&name[..at], word.parse().ok()?, &name[at + word.len()..])));
    numbers.nth(nth)
}

/// `direction.{1-31}`, if there are enough to be worth it.
fn fold_in_name(
    ((before, after, _), members): ((String, String, String), BTreeMap<u64, Item>),
) -> Vec<Item> {
    if members.len() < SHORTEST_SERIES {
        return members.into_values().collect();
    }
    let numbers: Vec<u64> = members.keys().copied().collect();
    vec![merge(format!("{before}{{{}}}{after}", ranges(&numbers, ",")), members)]
}

fn merge(name: String, members: BTreeMap<u64, Item>) -> Item {
    let shape = members.values().next().map(|item| item.shape.clone()).unwrap_or_default();
    Item { name, shape, types: members.into_values().flat_map(|item| item.types).collect() }
}

/// The prefixes that get sections: GGUF's own `blk.`, and any other with several repeated tensors.
fn block_prefixes(series: &Series) -> BTreeSet<String> {
    let mut repeated = BTreeMap::<&String, usize>::new();
    for ((prefix, ..), members) in series {
        *repeated.entry(prefix).or_default() += usize::from(members.len() >= SHORTEST_SERIES);
    }
    let is_block = |(prefix, rows): &(&String, usize)| prefix.ends_with("blk.") || *rows > 1;
    repeated.into_iter().filter(is_block).map(|(prefix, _)| prefix.clone()).collect()
}

fn row(name: &str, separator: &str, item: &Item) -> Row {
    let types = match item.types.len() {
        ..=2 => item.types.iter().map(TensorType::to_string).collect::<Vec<_>>().join("/"),
        _ => "mixed".into(),
    };
    Row { name: name.into(), separator: separator.into(), types, shape: item.shape.clone() }
}

/// Quantizers mix types on purpose, so only a type that one or two of many blocks have is news.
fn odd_types(members: &BTreeMap<u64, Item>) -> Vec<String> {
    let mut by_type = BTreeMap::<_, Vec<&str>>::new();
    for item in members.values() {
        item.types.iter().for_each(|kind| by_type.entry(kind).or_default().push(&item.name));
    }
    let is_rare =
        |(_, names): &(_, Vec<&str>)| names.len() <= 2 && members.len() >= 4 * names.len();
    let note = |(kind, names): (_, Vec<&str>)| format!("only {} in {kind}", names.join(" and "));
    by_type.into_iter().filter(is_rare).map(note).collect()
}

/// `0-2, 5, 7-9`; a long even series is `3, 7, ..., 47`.
fn ranges(numbers: &[u64], comma: &str) -> String {
    if let [first, second, _, _, .., last] = *numbers
        && second - first > 1
        && numbers.windows(2).all(|pair| pair[1] - pair[0] == second - first)
    {
        return format!("{first}{comma}{second}{comma}...{comma}{last}");
    }
    let runs = numbers.chunk_by(|a, b| b - a == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(comma)
}
