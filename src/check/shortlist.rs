//! A list of findings that stays short, however many there are.

use crate::Finding;
use crate::model::{Model, Shard};

/// The limit for a list that has at most one finding for each tensor or key. The largest real models
/// have a few thousand tensors, and this many findings take about 5 MB.
pub(crate) const MOST_FINDINGS: usize = 10_000;

/// Keeps the first `MOST` findings, and counts the rest.
#[derive(Default)]
pub(crate) struct Shortlist<const MOST: usize> {
    listed: Vec<Finding>,
    more: u64,
    /// The number of the last shard that had a finding, and how many more it may add.
    room_in_shard: Option<(u64, u64)>,
}

impl<const MOST: usize> Shortlist<MOST> {
    pub fn add(&mut self, finding: Finding) {
        if self.listed.len() < MOST {
            self.listed.push(finding);
        } else {
            self.more += 1;
        }
    }

    /// For when each shard has a list of its own. A shard gets a share of the limit by its number of
    /// tensors, so that the lists together stay short, however many shards there are.
    pub fn add_in_shard(&mut self, finding: Finding, model: &Model, shard: &Shard) {
        let room = match self.room_in_shard {
            Some((number, room)) if number == shard.number => room,
            _ => (MOST as u64 * shard.slots.len() as u64).div_ceil(model.tensor_count().max(1)),
        };
        self.room_in_shard = Some((shard.number, room.saturating_sub(1)));
        if room > 0 {
            self.add(finding);
        } else {
            self.more += 1;
        }
    }

    /// Empties the list. The last finding says how many were left out, counted with this noun.
    pub fn take(&mut self, noun: &str) -> Vec<Finding> {
        let Self { mut listed, more, .. } = std::mem::take(self);
        if let Some(last) = listed.pop_if(|_| more > 0) {
            listed.push(last.and_others(more, noun).detail("the list has reached its limit"));
        }
        listed
    }
}
