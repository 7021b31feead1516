//! Compares each tensor's bytes with those of its namesake in another model.

use super::chunks::Chunk;
use super::pass::with_bytes;
use super::{Outcome, Reader, Stage};
use crate::check::compare::Comparison;
use crate::display::{Count, Escaped};
use crate::error::{IoContext, Result};
use crate::model::joined;
use crate::storage::{Buffer, first_nonzero};
use crate::{Code, Finding};

pub(super) struct TwinCheck<'m> {
    reader: Reader<'m>,
    comparison: &'m Comparison<'m>,
    /// Held only while the stream is being read: a set may have thousands of streams.
    buffer: Buffer,
    found: Vec<Finding>,
}

impl<'m> TwinCheck<'m> {
    pub fn new(reader: Reader<'m>, comparison: &'m Comparison<'m>) -> Self {
        Self { reader, comparison, buffer: Buffer::default(), found: Vec::new() }
    }
}

impl<'m> Stage<'m> for TwinCheck<'m> {
    fn feed(&mut self, chunk: &Chunk<'_, 'm>, bytes: &[u8]) -> Result<()> {
        let Comparison { other, counterparts, .. } = self.comparison;
        for piece in chunk.pieces(bytes) {
            let name = piece.tensor.entry.name();
            let is_reported =
                self.found.last().is_some_and(|last| last.tensor.as_deref() == Some(name));
            let Some(twin) = counterparts.get(name).filter(|_| !is_reported) else { continue };
            // Of an unknown type, either may have more padding than the other.
            let skipped = (piece.start - piece.tensor.slot.start).min(twin.slot.bytes());
            let (ours, padding) =
                piece.bytes.split_at(piece.bytes.len().min((twin.slot.bytes() - skipped) as usize));
            let start = twin.slot.start + skipped;
            let mut first = padding.iter().position(|&byte| byte != 0).map(|at| ours.len() + at);
            let files = &other.files[twin.shard.files.clone()];
            with_bytes(
                self.reader.fs,
                files,
                start..start + ours.len() as u64,
                &mut self.buffer,
                |theirs| {
                    if ours != theirs {
                        first = ours.iter().zip(theirs).position(|(a, b)| a != b);
                    }
                    Ok(())
                },
            )?;
            let surplus = start + ours.len() as u64..twin.slot.start + twin.slot.bytes();
            if piece.ends_tensor && first.is_none() && !surplus.is_empty() {
                let found = first_nonzero(&joined(self.reader.fs, files), surplus);
                first = found.or_cannot("read", &files[0].path)?.map(|_| piece.bytes.len());
            }
            self.found.extend(first.map(|at| {
                let (name, that) = (Escaped::name(name), Escaped::path(other.path_of(twin.shard)));
                let into = Count(skipped + at as u64);
                let predicate =
                    format!("has other data in {name} than {that}, from byte {into} of the tensor");
                piece.tensor.fault(
                    self.reader.model,
                    piece.start + at as u64,
                    Code::ModelsDiffer,
                    predicate,
                )
            }));
        }
        if chunk.range.end == chunk.region.range.end {
            self.buffer = Buffer::default();
        }
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: &mut Outcome<'m>) {
        outcome.differences.extend(self.found);
    }
}
