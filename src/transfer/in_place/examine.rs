//! Finds out where each piece of an interrupted job is whole. Only a digest is believed.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::{Purpose, Survey};
use crate::Error;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{MOVING_MARK, Side, Sides, Stage, Times, digest, digest_of_head};
use crate::model::ModelKind;
use crate::progress::{Event, Phase, in_phase, stop_if_cancelled};
use crate::storage::{Buffer, FileKind, IoMode, Open, Sink, first_nonzero};
use crate::threads::{lock, try_each};
use crate::transfer::{Engine, Workspace};

impl Workspace<'_> {
    /// What is where if every file holds what its length and the journal suggest.
    pub(in crate::transfer) fn survey_by_length(&self, purpose: Purpose) -> Survey {
        let strange = Sides::each(|side| {
            let is_strange = |&file: &usize| match self.seen[side][file] {
                None => side == Side::Output,
                Some(stat) => {
                    let len = self.job.files[side][file].len;
                    let is_final = side == Side::Output && self.is_committed();
                    stat.kind != FileKind::File || stat.len > len || is_final && stat.len < len
                }
            };
            self.files(side).filter(is_strange).collect::<BTreeSet<_>>()
        });
        let holds = Sides::each(|side| {
            (0..self.pieces.len()).map(|piece| self.is_within(side, piece)).collect()
        });
        let mut survey = Survey { purpose, holds, strange, unfinished: [].into() };
        self.choose_output_pieces(&mut survey);
        survey
    }

    fn is_within(&self, side: Side, piece: usize) -> bool {
        let piece = self.pieces[piece];
        let stat = self.seen[side][piece.at[side].file];
        stat.is_some_and(|stat| stat.kind == FileKind::File && piece.end(side) <= stat.len)
    }

    /// What the journal does not vouch for may be in the cache only. It counts as a last resort.
    fn choose_output_pieces(&self, survey: &mut Survey) {
        for piece in 0..self.pieces.len() {
            let is_vouched_for =
                self.is_committed() || self.progress().has_moved(&self.pieces[piece]);
            let is_wanted =
                !survey.holds.input[piece] || is_vouched_for && survey.purpose != Purpose::Undo;
            survey.holds.output[piece] = is_wanted && self.is_within(Side::Output, piece);
        }
    }

    /// Reads both sides from the disk, and changes nothing.
    pub(in crate::transfer) fn survey(&self, purpose: Purpose) -> Result<Survey> {
        let mut survey = self.survey_by_length(purpose);
        let (mut inputs, is_undoing) = (Vec::new(), self.progress().stage == Stage::Undoing);
        for input in self.files(Side::Input).filter(|_| purpose != Purpose::Name) {
            if is_undoing && !self.shows_magic(self.guard_of(input))? {
                survey.unfinished.insert(input);
            } else if self.is_untouched(input, purpose) {
                // The interrupted undo may just have given it its magic back.
                is_undoing.then(|| self.open_synced(Side::Input, input)).transpose()?;
                continue;
            }
            inputs.push(input);
        }
        let of_inputs = inputs.iter().flat_map(|&i| self.pieces.in_file(Side::Input, i)).copied();
        let bytes = self.pieces.bytes(of_inputs.filter(|&piece| survey.holds.input[piece]))
            + self.pieces.bytes((0..self.pieces.len()).filter(|&piece| survey.holds.output[piece]));
        in_phase(self.engine.observer, Phase::Checking, bytes, || {
            inputs.iter().try_for_each(|&input| self.examine(Side::Input, input, &mut survey))?;
            self.choose_output_pieces(&mut survey);
            self.files(Side::Output).try_for_each(|o| self.examine(Side::Output, o, &mut survey))
        })?;
        for input in inputs {
            if !survey.unfinished.contains(&input) && !self.last_fragment_matches(input, &survey)? {
                survey.strange.input.insert(input);
            }
        }
        Ok(survey)
    }

    /// Such an input need not be read now: each piece is hashed again when it is moved.
    fn is_untouched(&self, input: usize, purpose: Purpose) -> bool {
        let file = &self.job.files.input[input];
        let is_as_it_was = |stat| purpose == Purpose::Undo || Times::of(stat) == file.times;
        !self.is_committed()
            && !self.progress().moved_from.contains_key(&input)
            && self.seen.input[input].as_ref().is_some_and(|s| s.len == file.len && is_as_it_was(s))
    }

    /// The input whose magic a loader needs before it can read this one.
    pub(super) fn guard_of(&self, input: usize) -> usize {
        if self.job.kind == ModelKind::Parts { 0 } else { input }
    }

    /// How much of the file's start is magic.
    pub(super) fn magic_len(&self, side: Side, file: usize) -> usize {
        let has_magic = side == Side::Output || self.guard_of(file) == file;
        let head_len = self.job.files[side][file].head_len as usize;
        if has_magic { MAGIC.len().min(head_len) } else { 0 }
    }

    fn shows_magic(&self, input: usize) -> Result<bool> {
        let (path, len) = (&self.path(Side::Input, input), self.magic_len(Side::Input, input));
        let start = || self.engine.fs.read_start(path, len as u64).or_cannot("read", path);
        let is_file = self.seen.input[input].is_some_and(|stat| stat.kind == FileKind::File);
        Ok(is_file && start()? == MAGIC[..len])
    }

    /// After a kill, neither a file's bytes nor its name need be on the disk yet.
    pub(in crate::transfer) fn open_synced(
        &self,
        side: Side,
        file: usize,
    ) -> Result<Box<dyn Sink>> {
        let path = &self.path(side, file);
        let sink = self.engine.fs.open_sink(path, Open::ReadOnly, IoMode::Buffered);
        let sink = sink.or_cannot("open", path)?;
        sink.sync().or_cannot("sync", path)?;
        self.engine.sync_folder_of(path).map(|()| sink)
    }

    /// Clears the file's pieces that fail their digests, and notes if it is strange.
    fn examine(&self, side: Side, index: usize, survey: &mut Survey) -> Result<()> {
        let Some(stat) = self.seen[side][index].filter(|stat| stat.kind == FileKind::File) else {
            return Ok(());
        };
        let (path, file) = (&self.path(side, index), &self.job.files[side][index]);
        let sink = self.open_synced(side, index)?;
        let all = self.pieces.in_file(side, index).iter().copied();
        let claimed: Vec<_> = all.filter(|&piece| survey.holds[side][piece]).collect();
        let wrong = self.wrong_pieces(side, index, &*sink, &claimed)?;
        wrong.iter().for_each(|&piece| survey.holds[side][piece] = false);

        let is_sound = match side {
            Side::Input if survey.unfinished.contains(&index) => {
                stat.len <= file.head_len || self.has_head(side, index, &*sink, stat.len)?
            }
            Side::Input => {
                wrong.is_empty()
                    && self.has_magic(side, index)?
                    && self.has_head(side, index, &*sink, stat.len)?
                    && self.has_clean_gaps(side, index)?
            }
            Side::Output => {
                let start = || self.engine.fs.read_start(path, MOVING_MARK.len() as u64);
                let is_marked = match (self.is_named[index], self.is_committed()) {
                    (true, _) => self.has_magic(side, index)?,
                    (_, true) => true,
                    _ => start().or_cannot("read", path)? == MOVING_MARK,
                };
                is_marked
                    && self.has_head(side, index, &*sink, stat.len)?
                    && (!self.is_committed() || self.has_clean_gaps(side, index)?)
            }
        };
        survey.strange[side].extend((!is_sound).then_some(index));
        Ok(())
    }

    /// Reads these pieces of a file from the disk, and returns those that fail their digests.
    pub(in crate::transfer) fn wrong_pieces(
        &self,
        side: Side,
        index: usize,
        sink: &dyn Sink,
        wanted: &[usize],
    ) -> Result<Vec<usize>> {
        let (Engine { observer, tuning, .. }, path) = (self.engine, &self.path(side, index));
        let (pieces, digests, wrong) = (&self.pieces, &self.progress().digests, Mutex::new(vec![]));
        try_each(tuning.threads, wanted, |&piece, buffer: &mut Buffer| {
            stop_if_cancelled(observer)?;
            let (offset, len) = (pieces[piece].at[side].offset, pieces[piece].len);
            let bytes = sink.read_back(offset, len as usize, buffer).or_cannot("read", path)?;
            if digest(bytes) != digests[&piece] {
                lock(&wrong).push(piece);
            }
            observer.on_event(Event::Advanced(len));
            Ok::<_, Error>(())
        })?;
        Ok(std::mem::take(&mut lock(&wrong)))
    }

    /// Whether all that is neither header nor piece is zeros, as far as the file goes.
    pub(in crate::transfer) fn has_clean_gaps(&self, side: Side, index: usize) -> Result<bool> {
        let (path, len) = (&self.path(side, index), self.len_of(side, index));
        let source = self.engine.fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
        for gap in self.pieces.gaps(side, index, &self.job.files[side][index]) {
            if first_nonzero(&*source, gap.start..gap.end.min(len))
                .or_cannot("read", path)?
                .is_some()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the file starts with its magic, as far as the file goes.
    pub(in crate::transfer) fn has_magic(&self, side: Side, index: usize) -> Result<bool> {
        let path = &self.path(side, index);
        let len = self.len_of(side, index).min(self.magic_len(side, index) as u64);
        Ok(self.engine.fs.read_start(path, len).or_cannot("read", path)? == MAGIC[..len as usize])
    }

    /// Whether the header is right, but for its magic. An input's may be cut short at `len`.
    pub(in crate::transfer) fn has_head(
        &self,
        side: Side,
        index: usize,
        sink: &dyn Sink,
        len: u64,
    ) -> Result<bool> {
        let (file, mut buffer) = (&self.job.files[side][index], Buffer::default());
        let head = match file.head_len.min(len) as usize {
            0 => &[],
            len => {
                sink.read_back(0, len, &mut buffer).or_cannot("read", &self.path(side, index))?
            }
        };
        let from = self.magic_len(side, index).min(head.len());
        Ok(match side == Side::Input && self.job.is_in_place() {
            true => head[from..] == file.head[from..head.len()],
            false => head.len() as u64 == file.head_len && digest_of_head(head) == file.head_digest,
        })
    }

    /// An input that ends inside a piece must agree with the output's copy of it.
    fn last_fragment_matches(&self, input: usize, survey: &Survey) -> Result<bool> {
        let len = self.len_of(Side::Input, input);
        let all = self.pieces.in_file(Side::Input, input);
        let cut = all.iter().find(|&&piece| self.pieces[piece].end(Side::Input) > len);
        let Some(at) = cut.filter(|&&p| survey.holds.output[p]).map(|&p| self.pieces[p].at) else {
            return Ok(true);
        };
        if at.input.offset >= len || survey.strange.input.contains(&input) {
            return Ok(true);
        }
        let read = |side: Side| {
            let (path, len) = (self.path(side, at[side].file), (len - at.input.offset) as usize);
            let (source, mut bytes) = (self.engine.fs.open(&path, IoMode::Buffered), vec![0; len]);
            let read = source.and_then(|source| source.read_at(at[side].offset, &mut bytes));
            read.map(|()| bytes).or_cannot("read", &path)
        };
        Ok(read(Side::Input)? == read(Side::Output)?)
    }
}
