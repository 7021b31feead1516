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
        let header = file.header.get(chunk.offset as usize..).unwrap_or_default();
        if !bytes.starts_with(&header[..header.len().min(bytes.len())]) {
            let predicate = "had another header when it was read a second time";
            let problem = Finding::about(&file.path, Code::InputChanged, predicate);
            return Err(problem
                .hint("wait until nothing else is writing to it, then run this again")
                .into());
        }
        for gap in self.pieces.gaps(Side::Input, chunk.file, file, chunk.range()) {
            let padding = &bytes[chunk.indexes_of(gap.clone())];
            if let Some(index) = padding.iter().position(|&byte| byte != 0) {
                self.omitted.entry(chunk.file).or_insert(gap.start + index as u64);
            }
        }
        Ok(())
    }
}
