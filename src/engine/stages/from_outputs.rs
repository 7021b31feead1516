//! Spares a download, by reading the pieces that are here already from the outputs.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Finding;
use crate::engine::files::JobFiles;
use crate::error::{IoContext, Result};
use crate::pass::{Chunk, Substitute};
use crate::plan::{Digest, Side, digest};
use crate::storage::{Buffer, IoMode, Open};

pub(crate) struct FromOutputs<'a> {
    pub files: &'a JobFiles<'a>,
    /// The pieces to read from the outputs. One without a digest is checked only by the checksum of
    /// its input.
    pub pieces: BTreeMap<usize, Option<Digest>>,
}

impl Substitute for FromOutputs<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        let (fs, pieces) = (self.files.engine.fs, &self.files.pieces);
        let input = &self.files.path(Side::Input, chunk.file);
        let source = fs.open(input, IoMode::Buffered).or_cannot("open", input)?;
        let fetch = |range: Range<u64>, into: &mut [u8]| {
            source.read_at(range.start, &mut into[chunk.indexes_of(range)]).or_cannot("read", input)
        };
        let mut filled_to = chunk.offset;
        for &index in pieces.in_range(Side::Input, chunk.file, chunk.range()) {
            let (Some(expected), piece) = (self.pieces.get(&index), pieces[index]) else {
                continue;
            };
            fetch(filled_to..piece.at.input.offset, into)?;
            let output = &self.files.path(Side::Output, piece.at.output.file);
            let sink =
                fs.open_sink(output, Open::ReadOnly, IoMode::Buffered).or_cannot("open", output)?;
            let bytes = sink.read_back(piece.at.output.offset, piece.len as usize, spare);
            let bytes = bytes.or_cannot("read", output)?;
            if expected.is_some_and(|expected| expected != digest(bytes)) {
                return Err(Finding::read_back_mismatch(output).at(piece.at.output.offset).into());
            }
            into[chunk.indexes_of(piece.range(Side::Input))].copy_from_slice(bytes);
            filled_to = piece.end(Side::Input);
        }
        fetch(filled_to..chunk.range().end, into)
    }
}
