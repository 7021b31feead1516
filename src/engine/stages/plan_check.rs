//! Checks the bytes of the inputs that no output gets. A header must be the one that the plan was
//! made from, and padding must be zeros, or else something would be lost with the input.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::pass::{Chunk, Stage};
use crate::plan::{Pieces, Plan, Side};
use crate::{Code, Finding};

pub(crate) struct PlanCheck<'a> {
    plan: &'a Plan,
    pieces: &'a Pieces,
    /// For each input that has any, this is the offset of its first byte of padding that is not zero.
    pub omitted: BTreeMap<usize, u64>,
}

impl<'a> PlanCheck<'a> {
    pub fn new(plan: &'a Plan, pieces: &'a Pieces) -> Self {
        Self { plan, pieces, omitted: BTreeMap::new() }
    }
}

impl Stage<'_> for PlanCheck<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        let file = &self.plan.files.input[chunk.file];
        // The plan has only the first header of a file in which shards were joined with `cat`.
        let rest_of_header = match chunk.shard.filter(|shard| shard.start > 0) {
            Some(shard) => shard.header.as_bytes().get(chunk.shard_offset as usize..),
            None => file.header.get(chunk.offset as usize..),
        };
        let header = rest_of_header.unwrap_or_default();
        let header = &header[..header.len().min(bytes.len())];
        if !bytes.starts_with(header) {
            let predicate = "had a different header when it was read a second time";
            let problem = Finding::about(&file.path, Code::InputChanged, predicate);
            return Err(problem
                .hint("wait until nothing else is writing to it, then run this again")
                .into());
        }
        let after_header = chunk.offset + header.len() as u64..chunk.range().end;
        for gap in self.pieces.gaps(Side::Input, chunk.file, file, after_header) {
            let padding = &bytes[chunk.indexes_of(gap.clone())];
            if let Some(index) = padding.iter().position(|&byte| byte != 0) {
                self.omitted.entry(chunk.file).or_insert(gap.start + index as u64);
            }
        }
        Ok(())
    }
}
