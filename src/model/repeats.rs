//! Counts findings that can repeat for each key or tensor, so that memory does not grow with them.

use crate::Finding;
use crate::display::Count;

/// The first finding of each kind, and how many more there were. There must be only a few kinds.
pub(super) struct Repeats<Kind>(Vec<(Kind, Finding, u64)>);

impl<Kind: PartialEq> Repeats<Kind> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Calls `describe` only for the first finding of a kind.
    pub fn note(&mut self, kind: Kind, describe: impl FnOnce() -> Finding) {
        match self.0.iter_mut().find(|(known, ..)| *known == kind) {
            Some((.., more)) => *more += 1,
            None => self.0.push((kind, describe(), 0)),
        }
    }

    /// `noun` is what was counted, such as `key`.
    pub fn into_findings(self, noun: &str) -> Vec<Finding> {
        let with_count = |(_, first, more): (Kind, Finding, u64)| match more {
            0 => first,
            _ => first.detail(format!("and {} like it", Count(more).of(&format!("more {noun}")))),
        };
        self.0.into_iter().map(with_count).collect()
    }
}
