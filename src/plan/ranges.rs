//! Sets of bytes, held as ranges that are sorted and do not touch.

use std::ops::Range;

use crate::storage::push_joined;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranges(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Ranges {
    /// The ranges may overlap, and may come in any order.
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(given: I) -> Self {
        let mut ranges = Vec::new();
        given.into_iter().for_each(|range| push_joined(&mut ranges, range));
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }
}

impl IntoIterator for Ranges {
    type Item = Range<u64>;
    type IntoIter = std::vec::IntoIter<Range<u64>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl From<Range<u64>> for Ranges {
    fn from(range: Range<u64>) -> Self {
        std::iter::once(range).collect()
    }
}

impl Ranges {
    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> + Clone + Send + '_ {
        self.0.iter().cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }

    /// The parts of this set that lie in `range`.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let first = self.0.partition_point(|own| own.end <= range.start);
        let parts = self.0[first..].iter().map(move |own| overlap(own, &range));
        parts.take_while(|part| !part.is_empty())
    }

    pub fn and(&self, other: &Self) -> Self {
        self.iter().flat_map(|range| other.within(range)).collect()
    }

    pub fn or(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut kept = Vec::new();
        for mut range in self.iter() {
            for hole in other.within(range.clone()) {
                kept.push(range.start..hole.start);
                range.start = hole.end;
            }
            kept.push(range);
        }
        kept.into_iter().collect()
    }
}

/// The bytes that both ranges have. The result is empty if there are none.
pub(crate) fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_of_ranges_behave_like_sets_of_bits() {
        let of_bits = |bits: u8| -> Ranges {
            (0..8).rev().filter(|bit| bits >> bit & 1 == 1).map(|bit| bit..bit + 1).collect()
        };
        for (a, b) in (0..=255).flat_map(|a| (0..=255).map(move |b| (a, b))) {
            assert_eq!(of_bits(a).and(&of_bits(b)), of_bits(a & b));
            assert_eq!(of_bits(a).or(&of_bits(b)), of_bits(a | b));
            assert_eq!(of_bits(a).without(&of_bits(b)), of_bits(a & !b));
            assert_eq!(of_bits(a).bytes(), u64::from(a.count_ones()));
        }
    }
}
