//! Compares the bytes of each tensor with those of its counterpart in another model.

use super::read_ahead::ReadAhead;
use crate::Code;
use crate::check::compare::Comparison;
use crate::check::shortlist::{MOST_FINDINGS, Shortlist};
use crate::display::{Count, Escaped};
use crate::error::{IoContext, Result};
use crate::model::{Model, TensorRef, joined};
use crate::pass::{Chunk, Stage, TensorPart, with_bytes};
use crate::storage::{Buffer, Capabilities, FileSystem, first_nonzero};

pub(super) struct DataComparison<'m> {
    fs: &'m dyn FileSystem,
    model: &'m Model,
    comparison: &'m Comparison<'m>,
    /// This is held only while the lane is being read, because a set may have thousands of lanes.
    buffer: Buffer,
    /// This takes the place of the buffer if the other model's reads are costly.
    read_ahead: Option<ReadAhead<'m>>,
    /// The name of the last tensor that was found to differ. The rest of it is skipped.
    last_different: Option<&'m [u8]>,
    pub found: Shortlist<MOST_FINDINGS>,
}

impl<'m> DataComparison<'m> {
    pub fn new(fs: &'m dyn FileSystem, model: &'m Model, comparison: &'m Comparison<'m>) -> Self {
        let (buffer, last_different, found) = Default::default();
        let is_costly = Capabilities::of(&comparison.other.files[0].path).has_costly_reads;
        let read_ahead = is_costly.then(ReadAhead::default);
        Self { fs, model, comparison, buffer, read_ahead, last_different, found }
    }

    /// The index of the first byte of `part` that differs from `theirs`. The size of an unknown type
    /// includes its padding, so either tensor may be longer, as long as the extra bytes are zeros.
    fn first_difference(
        &mut self,
        part: &TensorPart<'_, 'm>,
        theirs: &TensorRef<'m>,
    ) -> Result<Option<usize>> {
        let (other, their_data) = (self.comparison.other, theirs.slot.data());
        let start = their_data.end.min(their_data.start + (part.start - part.tensor.slot.start));
        let end = their_data.end.min(start + part.bytes.len() as u64);
        let (ours, our_extra) = part.bytes.split_at((end - start) as usize);
        let mut first = our_extra.iter().position(|&byte| byte != 0).map(|at| ours.len() + at);
        let mut compare = |bytes: &[u8]| {
            if ours != bytes {
                first = ours.iter().zip(bytes).position(|(a, b)| a != b);
            }
        };
        match &mut self.read_ahead {
            Some(ahead) => compare(ahead.get(
                self.fs,
                self.comparison,
                part.tensor,
                theirs.shard,
                start..end,
            )?),
            None => {
                with_bytes(self.fs, (other, theirs.shard), start..end, &mut self.buffer, compare)?
            }
        }
        if part.ends_tensor && first.is_none() && end < their_data.end {
            let source = joined(self.fs, &other.files[theirs.shard.files.clone()]);
            let in_their_extra = first_nonzero(&source, end..their_data.end);
            if in_their_extra.or_cannot("read", other.path_of(theirs.shard))?.is_some() {
                first = Some(part.bytes.len());
            }
        }
        Ok(first)
    }
}

impl<'m> Stage<'m> for DataComparison<'m> {
    fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) -> Result<()> {
        let other = self.comparison.other;
        for part in chunk.tensor_parts(bytes) {
            let name = part.tensor.entry.name();
            let is_reported = self.last_different == Some(name);
            let Some(theirs) = self.comparison.counterpart(part.tensor).filter(|_| !is_reported)
            else {
                continue;
            };
            let Some(index) = self.first_difference(&part, &theirs)? else { continue };
            let at = part.start + index as u64;
            let predicate = format!(
                "has different data in {} than {}, from byte {} of the tensor",
                Escaped::name(name),
                Escaped::path(other.path_of(theirs.shard)),
                Count(at - part.tensor.slot.start),
            );
            let problem = part.tensor.fault(self.model, at, Code::ModelsDiffer, predicate);
            self.found.add_in_shard(problem, self.model, part.tensor.shard);
            self.last_different = Some(name);
        }
        if chunk.ends_shard() {
            self.buffer = Buffer::default();
            self.read_ahead = self.read_ahead.take().map(|_| ReadAhead::default());
        }
        Ok(())
    }
}
