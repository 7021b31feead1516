//! An orphan is a `.partial` that no journal names, or whose job has lost its inputs. It may be
//! removed only if the inputs of this run have every byte that it has.

use std::ops::Range;
use std::path::Path;

use super::context::Engine;
use super::leftover::MOVING_MARK;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::journal::partial_path;
use crate::model::InputFile;
use crate::pass::{Chunk, Lane, Pass, Stage};
use crate::plan::{Pieces, Plan, PlanFile, Side};
use crate::progress::Phase;
use crate::record::is_text;
use crate::storage::{FileKind, FileSystem, IoMode, Stat, first_nonzero, if_exists};
use crate::{Code, Finding};

/// A crash leaves each aligned run of this many bytes of a piece either written or not.
const SHORTEST_WRITE: u64 = 64;

/// Checks the length and the header of the orphan of this output, and returns it if there is one.
pub(super) fn check_orphan(fs: &dyn FileSystem, output: &PlanFile) -> Result<Option<Stat>> {
    let path = partial_path(&output.path);
    let Some(stat) = if_exists(fs.stat_link(&path)).or_cannot("check", &path)? else {
        return Ok(None);
    };
    if stat.kind != FileKind::File {
        return Err(Finding::in_the_way(&path).into());
    }
    let start = fs.read_start(&path, output.header_len).or_cannot("read", &path)?;
    let (mark, rest) = start.split_at(start.len().min(MAGIC.len()));
    // A file with the magic is a model, and may even be our own input by another path.
    let has_our_mark = is_zeros(mark) || mark == MOVING_MARK;
    let has_our_header = is_zeros(rest) || output.header[MAGIC.len()..].starts_with(rest);
    if stat.len <= output.len && has_our_mark && has_our_header {
        return Ok(Some(stat));
    }
    Err(refusal(fs, &path)?.into())
}

/// This is done before the journal gets its plan. After that, a crash would leave the orphans
/// looking like this job's own files.
pub(super) fn remove_orphans(engine: Engine<'_>, inputs: &[InputFile], plan: &Plan) -> Result<()> {
    let mut orphans = Vec::new();
    for output in &plan.files.output {
        orphans.extend(check_orphan(engine.fs, output)?.map(|_| partial_path(&output.path)));
    }
    let Some(first) = orphans.first() else { return Ok(()) };
    if let Some(output) = first_with_other_data(engine, inputs, plan)? {
        return Err(refusal(engine.fs, &partial_path(&plan.files.output[output].path))?.into());
    }
    for path in &orphans {
        // It is unlinked and not truncated, because it may have a second name.
        engine.fs.remove(path).or_cannot("remove the leftover", path)?;
    }
    engine.sync_folder_of(first)
}

fn refusal(fs: &dyn FileSystem, path: &Path) -> Result<Finding> {
    let start = fs.read_start(path, 64).or_cannot("read", path)?;
    if !start.starts_with(&MOVING_MARK) || is_text(&start) {
        return Ok(Finding::in_the_way(path));
    }
    let predicate = "is from an in-place job of another model, and may be its only copy";
    let hint = "put its .journal back beside it, or choose another output with -o";
    Ok(Finding::about(path, Code::JobConflict, predicate).hint(hint))
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// The first output whose `.partial` has something after its header that is neither unwritten nor
/// what `inputs` have there.
pub(super) fn first_with_other_data(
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
                written.push(piece);
            }
        }
    }
    let chunks = written.iter().flat_map(|&piece| {
        Chunk::cut_file(pieces[piece].at.input.file, pieces[piece].range(Side::Input), |_| u64::MAX)
    });
    let mut stage = OrphanComparison { fs, plan, pieces: &pieces, differing: None };
    let bytes = pieces.bytes(written.iter().copied());
    let lane = Lane { bytes, chunks: Box::new(chunks), stages: vec![&mut stage] };
    let reading = Pass::reading(fs, observer, inputs);
    Pass { phase: Phase::Comparing, threads: 2, fails_as_one: true, ..reading }.run(vec![lane])?;
    Ok(stage.differing)
}

struct OrphanComparison<'a> {
    fs: &'a dyn FileSystem,
    plan: &'a Plan,
    pieces: &'a Pieces,
    differing: Option<usize>,
}

impl Stage<'_> for OrphanComparison<'_> {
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
