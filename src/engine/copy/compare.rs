//! Finds out whether outputs that are there already hold exactly what the plan would write.

use std::collections::BTreeMap;
use std::ops::Range;

use super::copier::{Action, Copier, CopyEvidence};
use super::in_order::{OutputHashes, OutputOrder};
use crate::engine::context::Engine;
use crate::engine::transfer::FinishedJob;
use crate::engine::workspace::{FileContents, InputPass, Inputs, JobFiles, TransferSummary};
use crate::error::{IoContext, Result};
use crate::job::{Job, Verified, output_exists};
use crate::pass::{Alarm, Chunk, OnAlarm, Stage, Substitute};
use crate::plan::{Digest, Side, digest};
use crate::progress::Phase;
use crate::storage::{Buffer, IoMode, LockKind};
use crate::{Code, Finding};

/// Fails with `output-exists` if they differ. It also returns the digest of each piece.
pub(crate) fn compare_with_existing<'a>(
    engine: Engine<'a>,
    inputs: Inputs<'_>,
    job: Job,
) -> Result<(FinishedJob<'a>, Vec<(usize, Digest)>)> {
    let first = &job.outputs()[0].path;
    // Another run that is to delete these outputs holds this lock exclusively.
    let _lock = engine.lock(first, LockKind::Shared)?;
    let mut files = JobFiles::new(engine, &job);
    files.expect_inputs(&inputs.files());
    files.look_at_named_outputs()?;
    for (index, output) in job.outputs().iter().enumerate() {
        if files.len_of(Side::Output, index) != output.len
            || !FileContents::open(&files, Side::Output, index)?.has_magic_header_and_gaps()?
        {
            return Err(output_exists(&output.path).into());
        }
        // Whoever made the output may not have made the name durable that a link leads to.
        engine
            .fs
            .sync_folder_of(&engine.fs.canonical(&output.path).or_cannot("read", &output.path)?)?;
    }

    let (plan, pieces, is_download) = (&*job.plan, &files.pieces, inputs.model.has_costly_reads());
    let alarm = &Alarm::new(if is_download { OnAlarm::Stop } else { OnAlarm::StopWriting });
    let nothing_held = BTreeMap::new();
    let copier = Copier::new(&files, Action::Compare, alarm, &nothing_held, None);
    let mut hashes = (job.request.write_checksum && plan.keeps_order())
        .then(|| OutputOrder::new(plan, pieces, alarm, OutputHashes::default()));
    let mut pass = InputPass {
        engine,
        inputs,
        plan,
        pieces,
        phase: Phase::Comparing,
        alarm,
        shared: Some(&copier),
        substitute: None,
        allows_several_lanes: !is_download,
    };
    // The inputs can be put together from the outputs and held against their checksums, which
    // spares the download.
    let goes_by_checksums =
        is_download && inputs.donor.is_none() && inputs.checksums.covered() == job.inputs().len();
    let from_outputs;
    if goes_by_checksums {
        from_outputs =
            FromOutputs { files: &files, pieces: pieces.all().map(|p| (p, None)).collect() };
        pass.shared = None;
        pass.substitute = Some(&from_outputs);
    }
    let report = match pass.run(hashes.as_mut().map(|stage| stage as &mut dyn Stage<'_>)) {
        Err(error) if goes_by_checksums && error.code() == Code::ChecksumMismatch => {
            return Err(output_exists(first)
                .detail("its content is not what was published")
                .into());
        }
        other => other?,
    };
    let compared = copier.into_report();
    // Outputs that were held against checksums have not gone through the copier.
    let verified = Verified::by(&CopyEvidence { job: &job, inputs: &report, copy: &compared }).ok();
    let mut summary =
        TransferSummary { was_present: true, was_read_back: true, ..TransferSummary::of(report) };
    if let Some(hashes) = hashes {
        summary.sha256 = hashes.finish()?.finished;
    }
    Ok((FinishedJob::without_journal(&files, job, summary, verified), compared.unrecorded))
}

/// A download has many threads, so each reads an output in short steps, which take little memory.
const READ_LEN: usize = 512 << 10;

/// Spares a download, by reading the pieces that are here already from the outputs.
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
            let sink = fs.open_read_only(output, IoMode::Buffered).or_cannot("open", output)?;
            let bytes = &mut into[chunk.indexes_of(piece.range(Side::Input))];
            let offsets = (piece.at.output.offset..).step_by(READ_LEN);
            for (offset, part) in offsets.zip(bytes.chunks_mut(READ_LEN)) {
                let on_disk =
                    sink.read_back(offset, part.len(), spare).or_cannot("read", output)?;
                part.copy_from_slice(on_disk);
            }
            if expected.is_some_and(|expected| expected != digest(bytes)) {
                return Err(Finding::read_back_mismatch(output).at(piece.at.output.offset).into());
            }
            filled_to = piece.end(Side::Input);
        }
        fetch(filled_to..chunk.range().end, into)
    }
}
