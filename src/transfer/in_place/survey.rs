//! Finds out where each piece of an interrupted job is whole. Only a digest is believed.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::display::{Escaped, Size};
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{MOVING_MARK, Side, Sides, Stage, Times, digest, digest_of_head};
use crate::model::ModelKind;
use crate::progress::{Event, Phase, in_phase, stop_if_cancelled};
use crate::storage::{Buffer, FileKind, IoMode, Open, Sink, first_nonzero};
use crate::threads::{lock, try_each};
use crate::transfer::{Engine, Workspace};
use crate::{Code, Error, Finding};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Finish,
    /// Only to give the outputs their names. No input will be touched.
    Name,
    Undo,
}

pub(crate) struct Survey {
    purpose: Purpose,
    /// By piece: whether that side holds it.
    pub(super) holds: Sides<Vec<bool>>,
    /// Files with something in them that the job did not find or put there.
    strange: Sides<BTreeSet<usize>>,
    /// Inputs that an interrupted undo was filling. Anything in them may be written over.
    unfinished: BTreeSet<usize>,
}

impl Survey {
    pub(super) fn of_new_job(workspace: &Workspace<'_>) -> Self {
        let holds = Sides::each(|side| vec![side == Side::Input; workspace.pieces.len()]);
        Self { purpose: Purpose::Finish, holds, strange: Sides::default(), unfinished: [].into() }
    }

    pub fn outputs_are_whole(&self) -> bool {
        self.strange.output.is_empty() && self.holds.output.iter().all(|&holds| holds)
    }

    /// A missing `.partial` is never made anew, and a named output is never written to.
    pub fn can_fill_outputs(&self, workspace: &Workspace<'_>) -> bool {
        let is_open = |piece: usize| !workspace.is_named[workspace.pieces[piece].at.output.file];
        workspace.job.is_in_place()
            && self.strange.output.is_empty()
            && self.holds.output.iter().enumerate().all(|(piece, &holds)| holds || is_open(piece))
    }

    pub(super) fn is_whole(&self, workspace: &Workspace<'_>, input: usize) -> bool {
        workspace.seen.input[input].is_some_and(|s| s.len == workspace.job.files.input[input].len)
            && !self.strange.input.contains(&input)
            && !self.unfinished.contains(&input)
            && workspace.pieces.in_file(Side::Input, input).iter().all(|&p| self.holds.input[p])
    }

    fn bytes_lost(&self, workspace: &Workspace<'_>, input: usize) -> u64 {
        let pieces = workspace.pieces.in_file(Side::Input, input).iter().copied();
        workspace.pieces.bytes(pieces.filter(|&p| !self.holds.input[p] && !self.holds.output[p]))
    }

    /// An input that something else has harmed before the job reached it. Undoing leaves it alone.
    pub(super) fn is_beyond_help(&self, workspace: &Workspace<'_>, input: usize) -> bool {
        let is_only_across = |&piece: &usize| !self.holds.input[piece] && self.holds.output[piece];
        !workspace.progress().moved_from.contains_key(&input)
            && (self.strange.input.contains(&input) || self.bytes_lost(workspace, input) > 0)
            && !workspace.pieces.in_file(Side::Input, input).iter().any(is_only_across)
    }

    /// Names each input that has to be downloaded again before the job can go either way.
    pub fn check_nothing_is_lost(&self, workspace: &Workspace<'_>) -> Result<()> {
        let starts_over = workspace.is_committed()
            && !self.outputs_are_whole()
            && !self.can_fill_outputs(workspace);
        let problem = |input: usize| {
            let (path, lost) =
                (&workspace.path(Side::Input, input), self.bytes_lost(workspace, input));
            let problem = if self.purpose == Purpose::Undo && self.is_beyond_help(workspace, input)
                || self.purpose == Purpose::Name && self.outputs_are_whole()
            {
                return None;
            } else if self.strange.input.contains(&input) {
                let predicate = "is not the file that the job began with";
                let mut pieces = workspace.pieces.in_file(Side::Input, input).iter();
                let is_needed = starts_over || pieces.any(|&piece| !self.holds.output[piece]);
                let problem = Finding::about(path, Code::InputChanged, predicate);
                if is_needed { problem } else { problem.detail("the job can also do without it") }
            } else if lost > 0 || starts_over && !self.is_whole(workspace, input) {
                Finding::about(path, Code::DataLost, "has to be downloaded again")
                    .detail(self.cause_of_loss(workspace, input, lost))
            } else {
                return None;
            };
            Some(problem.hint(format!(
                "download it again, keeping the .partial and the .journal, and the job carries on; \
                 to give up the job and its data, delete {}.journal, .reserve and .partial",
                Escaped::path(&workspace.job.journal.with_extension(""))
            )))
        };
        Error::unless_empty(workspace.files(Side::Input).filter_map(problem).collect())
    }

    fn cause_of_loss(&self, workspace: &Workspace<'_>, input: usize, lost: u64) -> String {
        let pieces = workspace.pieces.in_file(Side::Input, input).iter().copied();
        let mut missing = pieces.filter(|&p| !self.holds.input[p] && !self.holds.output[p]);
        let Some(output) = missing.next().map(|p| workspace.pieces[p].at.output.file) else {
            return "an output is damaged or gone; unless you can put it back, the job starts over"
                .into();
        };
        let gone = if workspace.seen.output[output].is_none() {
            ", which is gone: if you moved that, put it back"
        } else {
            ""
        };
        let output = workspace.path(Side::Output, output);
        format!("{} of it is neither there nor in {}{gone}", Size(lost), Escaped::path(&output))
    }
}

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
    fn open_synced(&self, side: Side, file: usize) -> Result<Box<dyn Sink>> {
        let path = &self.path(side, file);
        let sink = self.engine.fs.open_sink(path, Open::ReadOnly, IoMode::Buffered);
        let sink = sink.or_cannot("open", path)?;
        sink.sync().or_cannot("sync", path)?;
        self.engine.sync_folder_of(path).map(|()| sink)
    }

    /// Clears the file's pieces that fail their digests, and notes if it is strange.
    fn examine(&self, side: Side, index: usize, survey: &mut Survey) -> Result<()> {
        let Engine { fs, observer, tuning } = self.engine;
        let Some(stat) = self.seen[side][index].filter(|stat| stat.kind == FileKind::File) else {
            return Ok(());
        };
        let (path, file) = (&self.path(side, index), &self.job.files[side][index]);
        let sink = self.open_synced(side, index)?;
        let all = self.pieces.in_file(side, index).iter().copied();
        let claimed: Vec<_> = all.filter(|&piece| survey.holds[side][piece]).collect();
        let (pieces, digests, wrong) = (&self.pieces, &self.progress().digests, Mutex::new(vec![]));
        try_each(tuning.threads, &claimed, |&piece, buffer: &mut Buffer| {
            stop_if_cancelled(observer)?;
            let (offset, len) = (pieces[piece].at[side].offset, pieces[piece].len);
            let bytes = sink.read_back(offset, len as usize, buffer).or_cannot("read", path)?;
            if digest(bytes) != digests[&piece] {
                lock(&wrong).push(piece);
            }
            observer.on_event(Event::Advanced(len));
            Ok::<_, Error>(())
        })?;
        let wrong = lock(&wrong);
        wrong.iter().for_each(|&piece| survey.holds[side][piece] = false);

        let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
        let has_clean_gaps = || {
            let gaps = pieces.gaps(side, index, file).into_iter();
            let mut dirt =
                gaps.map(|gap| first_nonzero(&*source, gap.start..gap.end.min(stat.len)));
            let first = dirt.find_map(std::io::Result::transpose).transpose();
            first.map(|dirt| dirt.is_none()).or_cannot("read", path)
        };
        let magic_len = self.magic_len(side, index).min(stat.len as usize);
        let start = || fs.read_start(path, magic_len as u64).or_cannot("read", path);
        let has_magic = || start().map(|start| start == MAGIC[..magic_len]);
        let is_sound = match side {
            Side::Input if survey.unfinished.contains(&index) => {
                stat.len <= file.head_len || self.has_head(side, index, &*sink, stat.len)?
            }
            Side::Input => {
                wrong.is_empty()
                    && has_magic()?
                    && self.has_head(side, index, &*sink, stat.len)?
                    && has_clean_gaps()?
            }
            Side::Output => {
                let is_marked = match (self.is_named[index], self.is_committed()) {
                    (true, _) => has_magic()?,
                    (_, true) => true,
                    _ => start()? == MOVING_MARK,
                };
                is_marked
                    && self.has_head(side, index, &*sink, stat.len)?
                    && (!self.is_committed() || has_clean_gaps()?)
            }
        };
        survey.strange[side].extend((!is_sound).then_some(index));
        Ok(())
    }

    /// Whether the header is right, but for its magic. An input's may be cut short at `len`.
    pub(super) fn has_head(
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
