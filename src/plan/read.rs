//! Reads a file on one side of a plan, although only the files on the other side exist.

use std::ops::Range;

use super::pieces::Pieces;
use super::ranges::overlap;
use super::types::{Plan, Position, Side, Span};

impl Span {
    /// The part that lies in this range of its file on one side.
    pub fn within(&self, side: Side, range: &Range<u64>) -> Option<Self> {
        let (part, start) = (overlap(&self.range(side), range), self.at[side].offset);
        (!part.is_empty()).then(|| self.part(part.start - start..part.end - start))
    }
}

impl Plan {
    /// Fills `into` with the bytes that a file on this side has from `at` on: its header, its spans,
    /// and zeros between them. `read` gives the bytes of a span from its file on the other side.
    /// `pieces` must be those of this plan.
    pub fn read_at<E>(
        &self,
        pieces: &Pieces,
        (side, at): (Side, Position),
        into: &mut [u8],
        mut read: impl FnMut(Position, &mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let range = at.offset..at.offset + into.len() as u64;
        let header = &self.files[side][at.file].header;
        let header = &header[at.offset.min(header.len() as u64) as usize..];
        let header_len = header.len().min(into.len());
        into[..header_len].copy_from_slice(&header[..header_len]);
        into[header_len..].fill(0);
        for &piece in pieces.in_range(side, at.file, range.clone()) {
            let Some(part) = pieces[piece].within(side, &range) else { continue };
            let start = (part.at[side].offset - at.offset) as usize;
            read(part.at[side.other()], &mut into[start..start + part.len as usize])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ModelKind;
    use crate::plan::{PlanFile, Sides};

    #[test]
    fn every_range_of_either_side_is_read_from_the_other() {
        let bytes = Sides { input: &b"IN\0abcde\0\0fg"[..], output: &b"OUT:fg\0abcde\0"[..] };
        let file = |side: Side| {
            let header = bytes[side][..if side == Side::Input { 2 } else { 4 }].to_vec();
            vec![PlanFile::new("m".into(), bytes[side].len() as u64, header.into(), 0)]
        };
        let at = |offset| Position { file: 0, offset };
        let span =
            |input, output, len| Span { at: Sides { input: at(input), output: at(output) }, len };
        let spans = vec![span(10, 4, 2), span(3, 7, 5)];
        let plan = Plan::new(ModelKind::Single, Sides::each(file), spans, 4);
        let pieces = &Pieces::of(&plan);
        for side in [Side::Input, Side::Output] {
            let read = |from: Position, into: &mut [u8]| {
                std::io::Read::read_exact(&mut &bytes[side.other()][from.offset as usize..], into)
            };
            let len = bytes[side].len();
            for range in (0..=len).flat_map(|end| (0..=end).map(move |start| start..end)) {
                let mut found = vec![0xFF; range.len()];
                plan.read_at(pieces, (side, at(range.start as u64)), &mut found, read).unwrap();
                assert_eq!(found, bytes[side][range]);
            }
        }
    }
}
