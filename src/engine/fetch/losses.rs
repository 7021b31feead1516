//! Finds the bytes of a user's file that a repair would overwrite or cut off.

use std::ops::Range;

use crate::plan::Ranges;
use crate::storage::push_joined;

/// A run of zeros with this length is a gap, which carries nothing. A shorter one may be data.
pub(super) const SHORTEST_GAP: usize = 64;

/// Ranges of one file.
#[derive(Default)]
pub(super) struct Losses {
    data: Vec<Range<u64>>,
    gaps: Vec<Range<u64>>,
}

impl Losses {
    /// `old` are the file's bytes from `start` on. `is_lost` says of an index into them whether that
    /// byte will change.
    pub fn add(&mut self, start: u64, old: &[u8], is_lost: impl Fn(usize) -> bool) {
        // Two ranges that are nearer than this take less room as one.
        const NEAR: u64 = 256;
        let mut index = 0;
        while index < old.len() {
            let zeros = old[index..].iter().take_while(|&&byte| byte == 0).count();
            let run = index..index + zeros.max(1);
            index = run.end;
            let Some(first) = run.clone().find(|&at| is_lost(at)) else { continue };
            let last = run.rev().find(|&at| is_lost(at)).unwrap_or(first);
            let lost = start + first as u64..start + last as u64 + 1;
            if zeros >= SHORTEST_GAP {
                push_joined(&mut self.gaps, lost);
                continue;
            }
            match self.data.last_mut() {
                Some(near) if (near.end..near.end + NEAR).contains(&lost.start) => {
                    near.end = lost.end
                }
                _ => self.data.push(lost),
            }
        }
    }

    pub fn data(&self) -> Ranges {
        self.data.iter().cloned().collect()
    }

    pub fn gaps(&self) -> Ranges {
        self.gaps.iter().cloned().collect::<Ranges>().without(&self.data())
    }
}
