//! A list of findings that stays short, however many there are.

use crate::Finding;
use crate::display::Count;

/// Keeps the first `MOST` findings, and counts the rest.
#[derive(Default)]
pub(crate) struct Shortlist<const MOST: usize> {
    listed: Vec<Finding>,
    more: u64,
}

impl<const MOST: usize> Shortlist<MOST> {
    pub fn add(&mut self, finding: Finding) {
        if self.listed.len() < MOST {
            self.listed.push(finding);
        } else {
            self.more += 1;
        }
    }

    /// Empties the list. The last finding says how many were left out, counted with this noun.
    pub fn take(&mut self, noun: &str) -> Vec<Finding> {
        let Self { mut listed, more } = std::mem::take(self);
        if let Some(last) = listed.last_mut().filter(|_| more > 0) {
            last.details.push(format!("and {} like it", Count(more).of(noun)));
        }
        listed
    }
}
