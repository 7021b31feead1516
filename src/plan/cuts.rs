//! Where to cut a list of tensors into shards.

use std::ops::Range;

use crate::format::pad;

/// How a model is to be divided.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rule {
    /// As many tensors in each shard as both limits allow.
    Limits { bytes: u64, tensors: usize },
    /// This many shards, as even as can be.
    Shards(usize),
}

/// Why a rule cannot be met.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unmet {
    /// The least limit that would do, and the tensor that needs it, unless the keys do.
    TooSmall { least: u64, tensor: Option<usize> },
    /// The range of shard counts that are possible.
    ShardCount { least: usize, most: usize },
}

/// The exact length of any shard that could be made.
pub(super) struct Lengths {
    /// Without a tensor table: of the first shard, and of any other.
    headers: [u64; 2],
    alignment: u64,
    /// Running totals of table entries and of data, from 0 tensors on.
    totals: Vec<(u64, u64)>,
}

impl Lengths {
    /// `tensors` gives the length of each one's table entry and data.
    pub fn new(
        headers: [u64; 2],
        alignment: u64,
        tensors: impl Iterator<Item = (u64, u64)>,
    ) -> Self {
        let totals = tensors.scan((0, 0), |total, (entry, data)| {
            *total = (total.0 + entry, total.1 + data);
            Some(*total)
        });
        Self { headers, alignment, totals: std::iter::once((0, 0)).chain(totals).collect() }
    }

    fn count(&self) -> usize {
        self.totals.len() - 1
    }

    fn of(&self, is_first: bool, tensors: Range<usize>) -> u64 {
        let (from, to) = (self.totals[tensors.start], self.totals[tensors.end]);
        pad(self.headers[usize::from(!is_first)] + to.0 - from.0, self.alignment) + to.1 - from.1
    }

    /// The furthest that a shard from `start` can reach within `limit`.
    fn reach(&self, is_first: bool, start: usize, limit: u64) -> usize {
        first_where(start..self.count(), |last| self.of(is_first, start..last + 1) > limit)
    }

    /// The tensors of each shard. With `bare_first`, the first gets none.
    pub fn cut(&self, rule: Rule, bare_first: bool) -> Result<Vec<Range<usize>>, Unmet> {
        let mut shards: Vec<_> = bare_first.then_some(0..0).into_iter().collect();
        match rule {
            Rule::Limits { bytes, tensors } => self.fill(&mut shards, bytes, tensors)?,
            Rule::Shards(count) => {
                let least = if self.count() == 0 { 1 } else { shards.len() + 1 };
                let most = (shards.len() + self.count()).max(1);
                if !(least..=most).contains(&count) {
                    return Err(Unmet::ShardCount { least, most });
                }
                self.balance(&mut shards, count);
            }
        }
        Ok(shards)
    }

    /// If the first tensor does not fit beside the keys, the first shard is left without any.
    fn fill(
        &self,
        shards: &mut Vec<Range<usize>>,
        bytes: u64,
        tensors: usize,
    ) -> Result<(), Unmet> {
        let alone =
            (0..self.count()).rev().map(|index| (self.of(false, index..index + 1), Some(index)));
        let (least, tensor) = alone
            .chain([(self.of(true, 0..0), None)])
            .max_by_key(|need| need.0)
            .unwrap_or_default();
        if least > bytes {
            return Err(Unmet::TooSmall { least, tensor });
        }
        let mut start = 0;
        while start < self.count() || shards.is_empty() {
            let end =
                self.reach(shards.is_empty(), start, bytes).min(start.saturating_add(tensors));
            shards.push(start..end);
            start = end;
        }
        Ok(())
    }

    /// Makes the largest shard as small as it can be, and within that, each near the average.
    fn balance(&self, shards: &mut Vec<Range<usize>>, total: usize) {
        let (count, wanted, has_first) = (self.count(), total - shards.len(), shards.is_empty());
        let suffices = |limit: u64| {
            let mut start = 0;
            (0..wanted).all(|shard| {
                let end = self.reach(has_first && shard == 0, start, limit);
                std::mem::replace(&mut start, end) < end || end == count
            }) && start == count
        };
        let (mut limit, mut too_small) = (self.of(has_first, 0..count), 0);
        while limit - too_small > 1 {
            let middle = too_small + (limit - too_small) / 2;
            if suffices(middle) { limit = middle } else { too_small = middle }
        }
        // By the number of shards still to come: the earliest tensor that they can start from.
        let earlier =
            |&end: &usize| Some(first_where(0..end, |start| self.of(false, start..end) <= limit));
        let earliest: Vec<_> = std::iter::successors(Some(count), earlier).take(wanted).collect();

        let mut start = 0;
        for to_come in (0..wanted).rev() {
            let is_first = shards.is_empty();
            let average = self.of(is_first, start..count) / (to_come as u64 + 1);
            let ends = earliest[to_come].max(start + 1)
                ..=self.reach(is_first, start, limit).min(count - to_come);
            let below = self.reach(is_first, start, average);
            let nearest =
                [below, below + 1].into_iter().map(|end| end.max(*ends.start()).min(*ends.end()));
            let end = nearest
                .min_by_key(|&end| self.of(is_first, start..end).abs_diff(average))
                .unwrap_or(count);
            shards.push(start..end);
            start = end;
        }
    }
}

/// The first of `range` for which `test` holds, or its end. Once true, `test` must stay true.
fn first_where(mut range: Range<usize>, test: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        range = if test(middle) { range.start..middle } else { middle + 1..range.end };
    }
    range.start
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The least possible length of the largest shard, by trying every way to cut.
    fn best(lengths: &Lengths, is_first: bool, start: usize, shards: usize) -> Option<u64> {
        if shards == 0 {
            return (start == lengths.count()).then_some(0);
        }
        let with_end = |end| {
            Some(best(lengths, false, end, shards - 1)?.max(lengths.of(is_first, start..end)))
        };
        (start + 1..=lengths.count()).filter_map(with_end).min()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn even_shards_are_as_even_as_any_cut(
            sizes in prop::collection::vec(0..40u64, 1..9),
            keys in 100..900u64,
            wanted in any::<prop::sample::Index>(),
        ) {
            let lengths = Lengths::new([keys, 100], 32, sizes.iter().map(|size| (40, 32 * size)));
            let wanted = 1 + wanted.index(sizes.len());
            let shards = lengths.cut(Rule::Shards(wanted), false).unwrap();
            prop_assert!(shards.len() == wanted && shards.iter().all(|shard| !shard.is_empty()));
            prop_assert!(shards.iter().cloned().flatten().eq(0..sizes.len()));
            let largest = shards.iter().map(|shard| lengths.of(shard.start == 0, shard.clone())).max();
            prop_assert_eq!(largest, best(&lengths, true, 0, wanted));
        }
    }

    #[test]
    fn the_remainder_is_spread_and_not_left_to_the_last_shard() {
        let lengths = Lengths::new([0, 0], 1, std::iter::repeat_n((0, 10), 13));
        let counts: Vec<_> =
            lengths.cut(Rule::Shards(4), false).unwrap().iter().map(Range::len).collect();
        assert_eq!(counts, [3, 3, 3, 4]);
    }
}
