//! Finds what has to be written into which file, and the bytes of the user's files that this would
//! overwrite or cut off.

use std::collections::BTreeMap;
use std::ops::Range;

use super::diagnose::Restoration;
use super::files::read_range;
use super::journal::Piece;
use super::work_file::WorkFile;
use crate::error::Result;
use crate::format::MAGIC;
use crate::plan::{Ranges, Side, Span};
use crate::storage::{FileSystem, is_on_device, push_joined};

/// A run of zeros with this length is a gap, which carries nothing. A shorter one may be data.
const SHORTEST_GAP: usize = 64;

#[derive(Default)]
pub(super) struct Writes {
    /// The last piece of the journal comes first, so that the journal can be cut as they are written.
    pub pieces: Vec<(Piece, Vec<Span>)>,
    /// The index of each file that changes, with the number of its present bytes that are wrong.
    pub wrong_bytes: BTreeMap<usize, u64>,
    /// What the user's files lose, by their indexes.
    pub losses: BTreeMap<usize, Losses>,
}

impl Restoration<'_, '_> {
    /// `is_due` chooses among the files by their indexes.
    pub(super) fn find_writes(&self, is_due: impl Fn(usize) -> bool) -> Result<Writes> {
        let (fs, chunk) = (self.fetcher.engine.fs, self.fetcher.engine.tuning.chunk);
        let mut writes = Writes::default();
        for piece in self.journal.pieces() {
            if !self.planned.within(piece.source.clone()).all(|place| is_due(place.at.output.file))
            {
                continue;
            }
            let mut needed = Vec::new();
            for place in self.planned.within(piece.source.clone()) {
                let (index, range) = (place.at.output.file, place.range(Side::Output));
                let (file, mut wrong) = (&self.files[index], 0);
                if range.start < file.len() {
                    let bytes = self.journal.read_piece(piece)?;
                    let new = self.share_of(piece, &place, &bytes);
                    wrong = writes.compare(fs, (index, file), range.clone(), Some(new))?;
                }
                // An interrupted run may have left bytes in the cache that never reached the disk.
                let is_in_doubt = file.is_new || self.files[file.target.first_of_shard].is_marked;
                if wrong > 0 || range.end > file.len() || is_in_doubt {
                    *writes.wrong_bytes.entry(index).or_default() += wrong;
                    needed.push(place);
                }
            }
            writes.pieces.push((piece.clone(), needed));
        }
        writes.pieces.sort_by_key(|(piece, _)| std::cmp::Reverse(piece.record_at));
        for (index, file) in self.files.iter().enumerate().filter(|&(index, _)| is_due(index)) {
            let prefix = file.target.prefix;
            // An earlier run may have stopped between writing the magic and syncing it.
            let start = &prefix[..prefix.len().min(MAGIC.len())];
            if !file.has_right_form()
                || self.journal.is_resumed && !is_on_device(&*fs.open_synced(&file.path)?, start)
            {
                writes.wrong_bytes.entry(index).or_default();
            }
            if file.has_wrong_prefix && !file.is_new {
                writes.compare(fs, (index, file), 0..prefix.len() as u64, Some(prefix))?;
            }
            for at in (file.target.len..file.len()).step_by(chunk) {
                writes.compare(fs, (index, file), at..at + chunk as u64, None)?;
            }
        }
        Ok(writes)
    }

    /// The bytes of a piece that belong to one of its places.
    pub(super) fn share_of<'b>(&self, piece: &Piece, place: &Span, bytes: &'b [u8]) -> &'b [u8] {
        let start = self.fetcher.source.offset_of(place.at.input) - piece.source.start;
        &bytes[start as usize..][..place.len as usize]
    }
}

impl Writes {
    /// Notes what a file loses if this range gets the `new` bytes, or without those is cut off.
    /// Returns how many bytes are wrong.
    fn compare(
        &mut self,
        fs: &dyn FileSystem,
        (index, file): (usize, &WorkFile<'_>),
        range: Range<u64>,
        new: Option<&[u8]>,
    ) -> Result<u64> {
        // The bytes around the range show whether zeros at its edge are part of a gap.
        let margin = SHORTEST_GAP as u64;
        let read = range.start.saturating_sub(margin)..file.len().min(range.end + margin);
        let mut old = read_range(fs, &file.path, read.clone())?;
        if file.is_marked && read.start == 0 {
            old[..MAGIC.len()].copy_from_slice(&MAGIC);
        }
        let inside =
            (range.start - read.start) as usize..(range.end.min(read.end) - read.start) as usize;
        let wrong = new.map_or(inside.len() as u64, |new| differing_len(&old[inside.clone()], new));
        if wrong > 0 && !file.is_new {
            let is_lost = |at| {
                inside.contains(&at) && new.is_none_or(|new| new[at - inside.start] != old[at])
            };
            self.losses.entry(index).or_default().add(read.start, &old, is_lost);
        }
        Ok(wrong)
    }
}

/// The distance from the first different byte to the last. Bytes in damage are often right by chance.
fn differing_len(ours: &[u8], theirs: &[u8]) -> u64 {
    let differs = |(a, b): (&u8, &u8)| a != b;
    let first = ours.iter().zip(theirs).position(differs);
    let last = ours.iter().zip(theirs).rposition(differs);
    first.zip(last).map_or(0, |(first, last)| (last + 1 - first) as u64)
}

/// Ranges of one file.
#[derive(Default)]
pub(super) struct Losses {
    data: Vec<Range<u64>>,
    gaps: Vec<Range<u64>>,
}

impl Losses {
    /// `old` are the file's bytes from `start` on. `is_lost` says of an index into them whether that
    /// byte will change.
    fn add(&mut self, start: u64, old: &[u8], is_lost: impl Fn(usize) -> bool) {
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
