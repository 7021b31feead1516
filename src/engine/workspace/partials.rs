//! The `.partial` files that are at the destination already, and whether a run may take or remove them.
//!
//! One is *unclaimed* if no journal names it, or if its job has lost its inputs. It may be removed only
//! if the inputs of this run have every byte that it has.

use std::ops::Range;
use std::path::Path;

use crate::discover::InputFile;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::journal::explain;
use crate::job::{Job, JobProgress, JobStage, own_file, partial_path};
use crate::pass::{Chunk, Lane, Pass, Stage};
use crate::plan::{Pieces, Plan, PlanFile, Side};
use crate::progress::Phase;
use crate::record::is_text;
use crate::remedy::{Flag, phrase};
use crate::storage::{Capabilities, FileKind, FileSystem, IoMode, Stat, first_nonzero, if_exists};
use crate::{Code, Finding};

/// In the place of the magic, this says that a `.partial` may hold the only copy of its data.
pub(crate) const MOVING_MARK: [u8; 4] = *b"MOVE";

/// Whether the file at the place of one of this job's `.partial` files is some other program's.
/// A power cut can leave garbage in ours, so this looks for what ours can never be.
pub(crate) fn is_foreign(
    fs: &dyn FileSystem,
    job: &Job,
    stage: JobStage,
    output: usize,
    stat: &Stat,
) -> Result<bool> {
    let PlanFile { path, len, .. } = &job.new_files()[output];
    if stat.kind != FileKind::File || stat.len > *len {
        return Ok(true);
    }
    let path = partial_path(path);
    let start = fs.start_of(&path, 64)?;
    let may_have_magic = stage == JobStage::Committed && stat.len == *len;
    let has_magic_too_soon = start.starts_with(&MAGIC) && !may_have_magic;
    let is_of_another_job = start.starts_with(&MOVING_MARK) && !job.is_in_place();
    Ok(has_magic_too_soon || is_of_another_job || is_text(&start))
}

/// The `.partial` of an output of this unfinished copy, if there is one.
pub(crate) fn check_partial(fs: &dyn FileSystem, job: &Job, output: usize) -> Result<Option<Stat>> {
    let path = partial_path(&job.new_files()[output].path);
    let Some(stat) = fs.entry(&path)? else {
        return Ok(None);
    };
    if is_foreign(fs, job, JobStage::Writing, output, &stat)? {
        return Err(Finding::in_the_way(&path).into());
    }
    Ok(Some(stat))
}

/// The inputs that are gone, or no longer have their length. A server is not asked.
pub(crate) fn lost_inputs<'j>(fs: &dyn FileSystem, job: &'j Job) -> Result<Vec<&'j Path>> {
    let mut lost = Vec::new();
    for PlanFile { path, len, .. } in job.inputs() {
        if Capabilities::of(path).can_change && fs.target(path)?.is_none_or(|stat| stat.len != *len)
        {
            lost.push(&**path);
        }
    }
    Ok(lost)
}

/// Fails if the headers and lengths show that `old`, whose journal is where that of `new` goes,
/// holds data that would be lost.
pub(crate) fn check_replaceable(
    fs: &dyn FileSystem,
    old: &Job,
    progress: &JobProgress,
    new: &Job,
) -> Result<()> {
    // An in-place job journals all its digests before it cuts anything.
    let may_have_cut = old.is_in_place() && progress.has_every_digest(old);
    if may_have_cut || progress.stage != JobStage::Writing {
        let hint =
            phrase!["finish or undo that job first, or choose another output with ", Flag::Output];
        return Err(explain(fs, old, progress).into_conflict().hint(hint).into());
    }
    if !old.plan.has_input_names_of(&new.plan) && !lost_inputs(fs, old)?.is_empty() {
        return Err(may_hold_only_copy(fs, old, progress).into());
    }
    Ok(())
}

pub(crate) fn may_hold_only_copy(
    fs: &dyn FileSystem,
    old: &Job,
    progress: &JobProgress,
) -> Finding {
    (explain(fs, old, progress).into_conflict())
        .detail(
            "that job's inputs are incomplete, so its .partial may hold the only copy of some data",
        )
        .hint(phrase![
            "choose another output with ",
            Flag::Output,
            ", or delete its .partial and .journal yourself"
        ])
}

/// A crash leaves each aligned run of this many bytes of a piece either written or not.
const SHORTEST_WRITE: u64 = 64;

/// Checks the length and the header of the unclaimed `.partial` of this output, and returns it if there is one.
pub(crate) fn check_unclaimed_partial(
    fs: &dyn FileSystem,
    output: &PlanFile,
) -> Result<Option<Stat>> {
    let path = partial_path(&output.path);
    let Some(stat) = fs.entry(&path)? else {
        return Ok(None);
    };
    if stat.kind != FileKind::File {
        return Err(Finding::in_the_way(&path).into());
    }
    let start = fs.start_of(&path, output.header_len)?;
    let (mark, rest) = start.split_at(start.len().min(MAGIC.len()));
    // A file with the magic is a model, and may even be our own input by another path.
    let has_our_mark = is_zeros(mark) || mark == MOVING_MARK;
    let has_our_header = is_zeros(rest) || output.header[MAGIC.len()..].starts_with(rest);
    if stat.len <= output.len && has_our_mark && has_our_header {
        return Ok(Some(stat));
    }
    Err(refusal(fs, &path)?.into())
}

/// This is done before the journal gets its plan. After that, a crash would leave them
/// looking like this job's own files.
pub(crate) fn remove_unclaimed_partials(
    engine: Engine<'_>,
    inputs: &[InputFile],
    plan: &Plan,
) -> Result<()> {
    let mut unclaimed = Vec::new();
    for output in &plan.files.output {
        unclaimed.extend(
            check_unclaimed_partial(engine.fs, output)?.map(|_| partial_path(&output.path)),
        );
    }
    let Some(first) = unclaimed.first() else { return Ok(()) };
    if let Some(output) = first_with_other_data(engine, inputs, plan)? {
        return Err(refusal(engine.fs, &partial_path(&plan.files.output[output].path))?.into());
    }
    for path in &unclaimed {
        // It is unlinked and not truncated, because it may have a second name.
        own_file(engine.fs, path).remove()?;
    }
    engine.fs.sync_folder_of(first)
}

fn refusal(fs: &dyn FileSystem, path: &Path) -> Result<Finding> {
    let start = fs.start_of(path, 64)?;
    if !start.starts_with(&MOVING_MARK) || is_text(&start) {
        return Ok(Finding::in_the_way(path));
    }
    let predicate = "is from an in-place job of another model, and may be its only copy";
    let hint =
        phrase!["put its .journal back beside it, or choose another output with ", Flag::Output];
    Ok(Finding::about(path, Code::JobConflict, predicate).hint(hint))
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// The first output whose `.partial` has something after its header that is neither unwritten nor
/// what `inputs` have there.
pub(crate) fn first_with_other_data(
    Engine { fs, observer, .. }: Engine<'_>,
    inputs: &[InputFile],
    plan: &Plan,
) -> Result<Option<usize>> {
    let (pieces, mut written) = (Pieces::of(plan), Vec::new());
    for (index, output) in plan.files.output.iter().enumerate() {
        let path = &partial_path(&output.path);
        let source = if_exists(fs.open(path, IoMode::Buffered)).or_cannot("read", path)?;
        let Some(source) = source else { continue };
        let has_data = |range: Range<u64>| {
            let first = first_nonzero(&*source, range.start..range.end.min(source.len()));
            first.map(|first| first.is_some()).or_cannot("read", path)
        };
        for gap in pieces.gaps(Side::Output, index, output, 0..output.len) {
            if has_data(gap)? {
                return Ok(Some(index));
            }
        }
        // Only these pieces are read from the inputs, which may be on a server.
        for &piece in pieces.in_file(Side::Output, index) {
            if has_data(pieces[piece].range(Side::Output))? {
                // An earlier job may have had a donor that this one lacks.
                if pieces[piece].at.input.file >= inputs.len() {
                    return Ok(Some(index));
                }
                written.push(piece);
            }
        }
    }
    let chunks = written.iter().flat_map(|&piece| {
        Chunk::cut_file(pieces[piece].at.input.file, pieces[piece].range(Side::Input), |_| u64::MAX)
    });
    let mut stage = PartialComparison { fs, plan, pieces: &pieces, differing: None };
    let bytes = pieces.bytes(written.iter().copied());
    let lane = Lane { bytes, chunks: Box::new(chunks), stages: vec![&mut stage] };
    let reading = Pass::reading(fs, observer, inputs);
    Pass { phase: Phase::Comparing, threads: 2, fails_as_one: true, ..reading }.run(vec![lane])?;
    Ok(stage.differing)
}

struct PartialComparison<'a> {
    fs: &'a dyn FileSystem,
    plan: &'a Plan,
    pieces: &'a Pieces,
    differing: Option<usize>,
}

impl Stage<'_> for PartialComparison<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        for (piece, expected) in chunk.pieces(self.pieces, bytes) {
            let at = self.pieces[piece].at.output;
            let path = &partial_path(&self.plan.files.output[at.file].path);
            let source = self.fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
            let mut found =
                vec![0; source.len().saturating_sub(at.offset).min(expected.len() as u64) as usize];
            source.read_at(at.offset, &mut found).or_cannot("read", path)?;
            let mut start = 0;
            while start < found.len() {
                let to_boundary = SHORTEST_WRITE - (at.offset + start as u64) % SHORTEST_WRITE;
                let run = start..found.len().min(start + to_boundary as usize);
                start = run.end;
                if found[run.clone()] != expected[run.clone()] && !is_zeros(&found[run]) {
                    self.differing.get_or_insert(at.file);
                }
            }
        }
        Ok(())
    }
}
