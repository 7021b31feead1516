//! Finds out where each piece of an interrupted job is whole. Only a digest is believed, and nothing
//! is changed.

use std::collections::BTreeSet;

use super::contents::{FileContents, guard_of, magic_len};
use super::files::JobFiles;
use super::input_pass::InputReport;
use super::lifecycle::Workspace;
use super::partials::MOVING_MARK;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{Evidence, JobStage, NOT_READ, Times};
use crate::plan::{Position, Side, Sides};
use crate::progress::{Phase, in_phase};
use crate::storage::{FileKind, IoMode};

/// What the survey is for, which decides how much it has to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// No input has been touched, so the lengths of the files are enough.
    Discard,
    Undo,
    Finish,
    /// The outputs are only to get their names. No input will be touched, so none is read.
    Name,
}

pub(crate) struct Survey {
    pub purpose: Purpose,
    /// For each piece, this says whether that side holds it.
    pub holds: Sides<Vec<bool>>,
    /// The files with something in them that the job did not find or put there.
    pub altered: Sides<BTreeSet<usize>>,
    /// The inputs that an interrupted undo was filling. What they hold may be written over.
    pub half_restored: BTreeSet<usize>,
    has_read_the_data: bool,
}

impl Survey {
    /// The state of an in-place job that has just read and checked its inputs, and has copied and
    /// verified the pieces of any donor.
    pub fn of_new_job(workspace: &Workspace<'_>, inputs: &InputReport) -> Self {
        assert!(inputs.allows_release(&workspace.job), "unchecked inputs would be cut");
        let mut holds = Sides::each(|side| vec![side == Side::Input; workspace.files.pieces.len()]);
        for piece in workspace.files.donor_pieces() {
            holds.output[piece] = true;
        }
        let (altered, half_restored) = Default::default();
        Self { purpose: Purpose::Finish, holds, altered, half_restored, has_read_the_data: true }
    }

    /// What is where, if every file holds what its length and the journal suggest.
    pub fn by_length(workspace: &Workspace<'_>, purpose: Purpose) -> Self {
        let files = &workspace.files;
        let is_altered = |side: Side, file: usize| {
            let Some(stat) = files.seen(side)[file] else { return side == Side::Output };
            let len = files.plan.files[side][file].len;
            let must_be_complete = side == Side::Output && workspace.is_committed();
            stat.kind != FileKind::File || stat.len > len || (must_be_complete && stat.len < len)
        };
        let mut survey = Self {
            purpose,
            holds: Sides::each(|side| {
                files.pieces.all().map(|p| is_within(files, side, p)).collect()
            }),
            altered: Sides::each(|side| files.all(side).filter(|&f| is_altered(side, f)).collect()),
            half_restored: BTreeSet::new(),
            has_read_the_data: false,
        };
        survey.choose_output_pieces(workspace);
        survey
    }

    /// Reads both sides from the disk, as far as `purpose` needs.
    pub fn by_digest(workspace: &Workspace<'_>, purpose: Purpose) -> Result<Self> {
        let (mut survey, files) = (Self::by_length(workspace, purpose), &workspace.files);
        if purpose == Purpose::Discard {
            return Ok(survey);
        }
        let inputs = survey.choose_inputs(workspace)?;
        let bytes_in = |side, file| files.pieces.bytes(survey.claimed(files, side, file));
        let bytes = inputs.iter().map(|&input| bytes_in(Side::Input, input)).sum::<u64>()
            + files.all(Side::Output).map(|output| bytes_in(Side::Output, output)).sum::<u64>();
        in_phase(files.engine.observer, Phase::Checking, bytes, || {
            inputs.iter().try_for_each(|&input| survey.examine(workspace, Side::Input, input))?;
            survey.choose_output_pieces(workspace);
            files
                .all(Side::Output)
                .try_for_each(|output| survey.examine(workspace, Side::Output, output))
        })?;
        for input in inputs {
            if !survey.agrees_with_outputs(files, input)? {
                survey.altered.input.insert(input);
            }
        }
        Ok(Self { has_read_the_data: true, ..survey })
    }

    pub fn outputs_are_whole(&self) -> bool {
        self.altered.output.is_empty() && self.holds.output.iter().all(|&holds| holds)
    }

    /// A missing `.partial` is never made anew, and a named output is never written to. The
    /// donor is not read again either.
    pub fn outputs_can_be_filled(&self, files: &JobFiles<'_>) -> bool {
        let mut missing = files.pieces.all().filter(|&piece| !self.holds.output[piece]);
        self.altered.output.is_empty()
            && files.donor_pieces().all(|piece| self.holds.output[piece])
            && missing.all(|piece| !files.is_named(files.pieces[piece].at.output.file))
    }

    pub fn is_whole(&self, files: &JobFiles<'_>, input: usize) -> bool {
        files.seen(Side::Input)[input]
            .is_some_and(|stat| stat.len == files.plan.files.input[input].len)
            && !self.altered.input.contains(&input)
            && !self.half_restored.contains(&input)
            && files.pieces.in_file(Side::Input, input).iter().all(|&piece| self.holds.input[piece])
    }

    /// The pieces of this input that neither side holds.
    pub fn lost_pieces(&self, files: &JobFiles<'_>, input: usize) -> Vec<usize> {
        let pieces = files.pieces.in_file(Side::Input, input).iter().copied();
        pieces.filter(|&piece| !self.holds.input[piece] && !self.holds.output[piece]).collect()
    }

    /// Whether something else has harmed this input before the job reached it. Undoing leaves such
    /// an input alone.
    pub fn is_beyond_help(&self, workspace: &Workspace<'_>, input: usize) -> bool {
        let files = &workspace.files;
        if workspace.progress().moved_from.contains_key(&input) {
            return false;
        }
        let has_lost_data = !self.lost_pieces(files, input).is_empty();
        if files.seen(Side::Input)[input].is_none() {
            return has_lost_data;
        }
        // The record of a cut may have been torn off the journal. Then the output has what was cut.
        let mut pieces = files.pieces.in_file(Side::Input, input).iter();
        if pieces.any(|&piece| !self.holds.input[piece] && self.holds.output[piece]) {
            return false;
        }
        has_lost_data || self.altered.input.contains(&input)
    }

    /// The pieces that this file is so far thought to hold.
    fn claimed(&self, files: &JobFiles<'_>, side: Side, file: usize) -> Vec<usize> {
        files.pieces.in_file(side, file).iter().copied().filter(|&p| self.holds[side][p]).collect()
    }

    /// An output's copy of a piece counts if the journal vouches for it, or as a last resort. An
    /// undo prefers the input's own copy in any case.
    fn choose_output_pieces(&mut self, workspace: &Workspace<'_>) {
        let files = &workspace.files;
        for piece in files.pieces.all() {
            let is_vouched_for =
                workspace.is_committed() || workspace.progress().has_moved(&files.pieces[piece]);
            let is_preferred = is_vouched_for && self.purpose != Purpose::Undo;
            let is_wanted = is_preferred || !self.holds.input[piece];
            self.holds.output[piece] = is_wanted && is_within(files, Side::Output, piece);
        }
    }

    /// The inputs that have to be read.
    fn choose_inputs(&mut self, workspace: &Workspace<'_>) -> Result<Vec<usize>> {
        let (files, mut inputs) = (&workspace.files, Vec::new());
        if self.purpose == Purpose::Name {
            return Ok(inputs);
        }
        let was_undoing = workspace.progress().stage == JobStage::Undoing;
        for input in files.all(Side::Input) {
            if was_undoing && !shows_magic(files, guard_of(&files.plan, input))? {
                self.half_restored.insert(input);
                inputs.push(input);
            } else if !self.is_untouched(workspace, input) {
                inputs.push(input);
            } else if was_undoing {
                // The interrupted undo may just have given it its magic back.
                files.open_synced(Side::Input, input)?;
            }
        }
        Ok(inputs)
    }

    /// Such an input need not be read now, because each piece is hashed again when it is moved.
    fn is_untouched(&self, workspace: &Workspace<'_>, input: usize) -> bool {
        let Some(stat) = workspace.files.seen(Side::Input)[input] else { return false };
        let has_its_times = Times::of(&stat) == workspace.job.records[input].times;
        !workspace.is_committed()
            && !workspace.progress().moved_from.contains_key(&input)
            && stat.len == workspace.job.inputs()[input].len
            && (has_its_times || self.purpose == Purpose::Undo)
    }

    /// Crosses out the file's pieces that fail their digests, and notes if it has been altered.
    fn examine(&mut self, workspace: &Workspace<'_>, side: Side, index: usize) -> Result<()> {
        let files = &workspace.files;
        if files.seen(side)[index].is_none_or(|stat| stat.kind != FileKind::File) {
            return Ok(());
        }
        let contents = FileContents::open(files, side, index)?;
        let (mut claimed, digests) =
            (self.claimed(files, side, index), &workspace.progress().digests);
        if !workspace.job.releases_inputs() {
            claimed.retain(|piece| digests.get(piece) != Some(&NOT_READ));
        }
        let wrong = contents.wrong_pieces(&claimed, digests)?;
        for &piece in &wrong {
            self.holds[side][piece] = false;
        }
        let is_as_expected = match side {
            // An undo restores the header first, so only a file with data must have all of it.
            Side::Input if self.half_restored.contains(&index) => {
                let has_data = files.len_of(side, index) > files.plan.files.input[index].header_len;
                !has_data || contents.has_header()?
            }
            Side::Input => wrong.is_empty() && contents.has_magic_header_and_gaps()?,
            Side::Output if files.is_named(index) => contents.has_magic_header_and_gaps()?,
            Side::Output if workspace.is_committed() => {
                contents.has_header()? && contents.has_clean_gaps()?
            }
            Side::Output => contents.starts_with(&MOVING_MARK)? && contents.has_header()?,
        };
        if !is_as_expected {
            self.altered[side].insert(index);
        }
        Ok(())
    }

    /// Checks the bytes of an input that no digest covers against the outputs' copy of them.
    fn agrees_with_outputs(&self, files: &JobFiles<'_>, input: usize) -> Result<bool> {
        let len = files.len_of(Side::Input, input);
        if self.altered.input.contains(&input) {
            return Ok(false);
        }
        if self.half_restored.contains(&input) {
            return self.may_be_half_restored(files, input);
        }
        // An input that was cut inside a piece still has the start of that piece.
        let Some(&cut) = files.pieces.in_range(Side::Input, input, len..len + 1).first() else {
            return Ok(true);
        };
        let at = files.pieces[cut].at;
        if !self.holds.output[cut] || at.input.offset == len {
            return Ok(true);
        }
        let len = len - at.input.offset;
        Ok(read(files, Side::Input, at.input, len)? == read(files, Side::Output, at.output, len)?)
    }

    /// A later raw part has no header that could show whose it is. A power cut may have left garbage
    /// in ours, but then some of its start is still unwritten, or is right.
    fn may_be_half_restored(&self, files: &JobFiles<'_>, input: usize) -> Result<bool> {
        const RUN: usize = 16;
        let pieces = files.pieces.in_file(Side::Input, input);
        let Some(&first) = pieces.first() else { return Ok(true) };
        let has_evidence = files.plan.files.input[input].header_len > 0
            || pieces.iter().any(|&piece| self.holds.input[piece]);
        let len = files.len_of(Side::Input, input).min(files.pieces[first].len);
        if has_evidence || len == 0 || !self.holds.output[first] {
            return Ok(true);
        }
        let at = files.pieces[first].at;
        let (found, right) =
            (read(files, Side::Input, at.input, len)?, read(files, Side::Output, at.output, len)?);
        let mut runs = found.chunks(RUN).zip(right.chunks(RUN));
        Ok(runs.any(|(found, right)| found == right || found.iter().all(|&byte| byte == 0)))
    }
}

pub(crate) fn is_within(files: &JobFiles<'_>, side: Side, piece: usize) -> bool {
    let piece = files.pieces[piece];
    if side == Side::Input && files.plan.is_from_donor(&piece) {
        return false;
    }
    let stat = files.seen(side)[piece.at[side].file];
    stat.is_some_and(|stat| stat.kind == FileKind::File && piece.end(side) <= stat.len)
}

fn shows_magic(files: &JobFiles<'_>, input: usize) -> Result<bool> {
    if files.seen(Side::Input)[input].is_none_or(|stat| stat.kind != FileKind::File) {
        return Ok(false);
    }
    let (path, len) = (&files.path(Side::Input, input), magic_len(&files.plan, Side::Input, input));
    Ok(files.engine.fs.start_of(path, len as u64)? == MAGIC[..len])
}

fn read(files: &JobFiles<'_>, side: Side, at: Position, len: u64) -> Result<Vec<u8>> {
    let (path, mut bytes) = (&files.path(side, at.file), vec![0; len as usize]);
    let source = files.engine.fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
    source.read_at(at.offset, &mut bytes).or_cannot("read", path)?;
    Ok(bytes)
}

/// A journal has every digest, and moved data, only after the inputs have passed their checks.
impl Evidence for Survey {
    fn allows_commit(&self) -> bool {
        self.has_read_the_data && self.outputs_are_whole()
    }

    fn allows_release(&self) -> bool {
        self.allows_commit() && self.purpose == Purpose::Finish
    }
}
