//! Folds numbered tensors, so that the same tensor in 76 blocks is one row and an odd one its own.
//!
//! A series is the tensors that have the same shape, and names that differ only in one number.
//! Series are found by sorting one list, because a map for each would take many times the memory of
//! the header.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::cli::numbered::{find_number, parse_number, with_counts};
use crate::display::{Escaped, ranges};
use crate::format::{Tensor, TensorType};

/// Two are as likely to be `ln_1` and `ln_2` as a series.
const SHORTEST_SERIES: usize = 3;

/// One tensor, or a series that has been folded into one name, such as `direction.{1-31}`.
pub struct Item<'a> {
    /// The tensor, or the first of the series.
    tensor: Tensor<'a>,
    folded: Option<Box<FoldedSeries>>,
    /// Where the name has the number that items are being grouped by, if it has one.
    digits: Option<Range<u32>>,
    /// Whether another item now stands for this one.
    is_replaced: bool,
}

struct FoldedSeries {
    name: Vec<u8>,
    types: Vec<TensorType>,
}

impl Item<'_> {
    fn name(&self) -> &[u8] {
        self.folded.as_ref().map_or(self.tensor.name(), |folded| &folded.name)
    }

    fn types(&self) -> Vec<TensorType> {
        match &self.folded {
            Some(folded) => folded.types.clone(),
            None => vec![self.tensor.tensor_type()],
        }
    }

    /// The parts of the name before and after the number.
    fn affixes(&self) -> Option<(&[u8], &[u8])> {
        let (digits, name) = (self.digits.as_ref()?, self.name());
        Some((&name[..digits.start as usize], &name[digits.end as usize..]))
    }

    fn prefix(&self) -> Option<&[u8]> {
        self.affixes().map(|(before, _)| before)
    }

    fn number(&self) -> Option<u64> {
        let digits = self.digits.as_ref()?;
        parse_number(&self.name()[digits.start as usize..digits.end as usize])
    }
}

/// Folds every series except those that run through blocks, which [`rows`] puts into sections.
pub fn items<'a>(tensors: impl Iterator<Item = Tensor<'a>>) -> Vec<Item<'a>> {
    let item = |tensor| Item { tensor, folded: None, digits: None, is_replaced: false };
    let mut items: Vec<_> = tensors.map(item).collect();
    // Inner numbers go first (`blk.0.ffn_up.7`), which leaves the outer ones where they were.
    for nth in (0..4).rev() {
        sort_into_series(&mut items, nth);
        for group in items.chunk_by_mut(|a, b| a.prefix() == b.prefix()) {
            if nth > 0 || !are_blocks(group) {
                group.chunk_by_mut(is_same_series).for_each(fold);
            }
        }
        items.retain(|item| !item.is_replaced);
    }
    items
}

/// Puts the members of each series next to each other, in the order of their `nth` number.
fn sort_into_series(items: &mut [Item<'_>], nth: usize) {
    for item in items.iter_mut() {
        item.digits = find_number(item.name(), nth);
    }
    let order =
        |a: &Item<'_>, b: &Item<'_>| compare_series(a, b).then_with(|| a.number().cmp(&b.number()));
    items.sort_by(order);
    // A repeated name must still be seen, so only its last copy stays in the series.
    for index in 1..items.len() {
        if order(&items[index - 1], &items[index]).is_eq() {
            items[index - 1].digits = None;
        }
    }
    items.sort_by(order);
}

/// Items without a number come first, and keep their order.
fn compare_series(a: &Item<'_>, b: &Item<'_>) -> Ordering {
    let by_name = a.affixes().cmp(&b.affixes());
    if by_name.is_ne() || a.digits.is_none() || a.tensor.dims().eq(b.tensor.dims()) {
        return by_name;
    }
    shape(a.tensor.dims()).cmp(&shape(b.tensor.dims()))
}

fn is_same_series(a: &Item<'_>, b: &Item<'_>) -> bool {
    a.digits.is_some() && compare_series(a, b).is_eq()
}

/// Whether items with the same prefix get sections. GGUF's own `blk.` does, and so does any other
/// prefix that several series have.
fn are_blocks(group: &[Item<'_>]) -> bool {
    let series = group.chunk_by(is_same_series).filter(|series| series.len() >= SHORTEST_SERIES);
    group[0].prefix().is_some_and(|prefix| prefix.ends_with(b"blk.")) || series.count() > 1
}

/// Makes the first item stand for the whole series, if the series is long enough to be worth it.
fn fold(series: &mut [Item<'_>]) {
    if series.len() >= SHORTEST_SERIES {
        let (before, after) = series[0].affixes().unwrap_or_default();
        let numbers = ranges(&numbers_of(series), ",");
        let name = [before, b"{", numbers.as_bytes(), b"}", after].concat();
        series[0].folded = Some(Box::new(FoldedSeries { name, types: types_of(series) }));
        series[1..].iter_mut().for_each(|item| item.is_replaced = true);
    }
    series.iter_mut().for_each(|item| item.digits = None);
}

fn numbers_of(series: &[Item<'_>]) -> Vec<u64> {
    series.iter().filter_map(Item::number).collect()
}

/// The types in order, each once.
fn types_of(series: &[Item<'_>]) -> Vec<TensorType> {
    let mut types = BTreeSet::new();
    types.extend(series.iter().flat_map(Item::types));
    types.into_iter().collect()
}

/// One item outside the blocks, or a series that runs through blocks. It is never empty.
pub struct TensorRow<'a>(&'a [Item<'a>]);

/// The rows in the order in which they are shown. Rows that the same blocks have form a section,
/// and the rows outside all blocks form the first section.
pub fn rows<'a>(items: &'a [Item<'a>]) -> Vec<TensorRow<'a>> {
    let mut rows: Vec<_> = items.chunk_by(is_same_series).map(TensorRow).collect();
    rows.sort_by(|a, b| {
        if a.is_in_blocks() || b.is_in_blocks() {
            a.compare_sections(b)
        } else {
            a.0[0].name().cmp(b.0[0].name())
        }
    });
    rows
}

impl TensorRow<'_> {
    pub fn is_in_blocks(&self) -> bool {
        self.0[0].digits.is_some()
    }

    pub fn is_in_same_section(&self, other: &Self) -> bool {
        self.compare_sections(other).is_eq()
    }

    fn compare_sections(&self, other: &Self) -> Ordering {
        let start = |row: &Self| (row.0[0].prefix(), row.0[0].number(), Reverse(row.0.len()));
        let numbers = |row: &Self| row.0.iter().map(Item::number);
        start(self).cmp(&start(other)).then_with(|| numbers(self).cmp(numbers(other)))
    }

    pub fn section_title(&self) -> String {
        let Some(prefix) = self.0[0].prefix() else { return "outside blocks".into() };
        let each = if self.0.len() > 1 { ", each" } else { "" };
        format!("{}{}{each}", Escaped::new(prefix), ranges(&numbers_of(self.0), ", "))
    }

    /// The name with the numbers of its blocks: `blk.0-31.attn_q.weight`.
    pub fn full_name(&self) -> String {
        let Some((before, after)) = self.0[0].affixes() else { return self.short_name() };
        let numbers = ranges(&numbers_of(self.0), ",");
        format!("{}{numbers}{}", Escaped::new(before), Escaped::new(after))
    }

    /// The name without what the title of its section says: `attn_q.weight`.
    pub fn short_name(&self) -> String {
        let name = match self.0[0].affixes() {
            Some((_, [_separator, rest @ ..])) if !rest.is_empty() => rest,
            Some((_, after)) => after,
            None => self.0[0].name(),
        };
        Escaped::new(name).to_string()
    }

    pub fn types(&self) -> String {
        with_counts(self.0.iter().flat_map(Item::types))
    }

    pub fn shape(&self) -> String {
        shape(self.0[0].tensor.dims())
    }

    /// Quantizers mix types on purpose, so only a type that one or two of many blocks have gets a
    /// note.
    pub fn rare_types(&self) -> Vec<String> {
        let mut by_type = BTreeMap::<_, Vec<&Item<'_>>>::new();
        for item in self.0 {
            item.types().into_iter().for_each(|kind| by_type.entry(kind).or_default().push(item));
        }
        let mut notes = Vec::new();
        for (kind, items) in by_type {
            if items.len() <= 2 && self.0.len() >= 4 * items.len() {
                let names: Vec<_> =
                    items.iter().map(|item| Escaped::new(item.name()).to_string()).collect();
                notes.push(format!("only {} in {kind}", names.join(" and ")));
            }
        }
        notes
    }
}

/// `[192, 512, 64]`
pub fn shape(dims: impl Iterator<Item = u64>) -> String {
    format!("{:?}", dims.collect::<Vec<_>>())
}
