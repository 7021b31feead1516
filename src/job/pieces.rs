//! A job's data in the units that it is hashed and moved in.

use std::ops::{Index, Range};

use super::{Job, JobFile, Place, Side, Sides, Span};

pub(crate) struct Pieces {
    /// In the order of the outputs. The journal refers to a piece by its place here.
    all: Vec<Span>,
    /// For each file, its pieces from its start to its end.
    in_file: Sides<Vec<Vec<usize>>>,
}

impl Pieces {
    pub fn of(job: &Job) -> Self {
        let mut all = Vec::new();
        for span in &job.spans {
            let mut done = 0;
            while done < span.len {
                let at = Sides::each(|s| Place { offset: span.at[s].offset + done, ..span.at[s] });
                let len = (job.piece_len - at.output.offset % job.piece_len).min(span.len - done);
                all.push(Span { at, len });
                done += len;
            }
        }
        let in_file = Sides::each(|side| {
            let mut files = vec![Vec::new(); job.files[side].len()];
            all.iter()
                .enumerate()
                .for_each(|(index, piece)| files[piece.at[side].file].push(index));
            files.iter_mut().for_each(|file| file.sort_by_key(|&index| all[index].at[side]));
            files
        });
        Self { all, in_file }
    }

    /// As many as `of` gives, without making them.
    pub fn count(job: &Job) -> u64 {
        let in_span = |span: &Span| {
            span.end(Side::Output).div_ceil(job.piece_len) - span.at.output.offset / job.piece_len
        };
        job.spans.iter().map(in_span).fold(0, u64::saturating_add)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn in_file(&self, side: Side, file: usize) -> &[usize] {
        &self.in_file[side][file]
    }

    pub fn bytes(&self, pieces: impl IntoIterator<Item = usize>) -> u64 {
        pieces.into_iter().map(|piece| self.all[piece].len).sum()
    }

    /// The ranges of a file that hold zeros: all that is neither its head nor a piece.
    pub fn gaps(&self, side: Side, index: usize, file: &JobFile) -> Vec<Range<u64>> {
        let pieces = || self.in_file(side, index).iter().map(|&piece| self.all[piece]);
        let starts = [file.head_len].into_iter().chain(pieces().map(|piece| piece.end(side)));
        let ends = pieces().map(|piece| piece.at[side].offset).chain([file.len]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
    }
}

impl Index<usize> for Pieces {
    type Output = Span;

    fn index(&self, piece: usize) -> &Span {
        &self.all[piece]
    }
}
