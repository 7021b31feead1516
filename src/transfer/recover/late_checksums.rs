//! Holds the inputs of an interrupted job against checksums that it did not begin with. An input
//! that has been cut is put together again, from the journal and from both sides.

use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::model::checksums::Checksums;
use crate::pass::{ChecksumCheck, Chunk, Lane, Pass, Substitute};
use crate::plan::Side;
use crate::progress::Phase;
use crate::storage::{Buffer, IoMode};
use crate::transfer::files::JobFiles;
use crate::transfer::survey::Survey;
use crate::transfer::workspace::Workspace;
use crate::{Error, Finding};

pub(crate) struct LateChecksums {
    /// These are the inputs with their full lengths. No header has been read.
    pub model: Model,
    /// These are only the checksums that the journal lacks or contradicts.
    pub checksums: Checksums,
}

/// Returns the indexes of the inputs that match. `survey` must show that nothing is lost.
pub(super) fn check(
    workspace: &Workspace<'_>,
    survey: &Survey,
    late: &LateChecksums,
) -> Result<Vec<usize>> {
    let (LateChecksums { model, checksums }, files) = (late, &workspace.files);
    // An input that a copy has deleted already cannot be checked, since its header is gone with it.
    let can_be_read =
        |input: usize| workspace.job.is_in_place() || files.seen(Side::Input)[input].is_some();
    // The checksum of joined raw parts needs all of them in one lane.
    let mut groups = vec![files.all(Side::Input); 1];
    if checksums.joined.is_none() {
        let with_checksum =
            files.all(Side::Input).filter(|&input| checksums.per_file[input].is_some());
        groups = with_checksum.map(|input| input..input + 1).collect();
    }
    groups.retain(|group| group.clone().all(can_be_read));

    let reassembled = Reassembled { files, survey };
    let mut pass = Pass::reading(files.engine.fs, files.engine.observer, &model.files);
    (pass.phase, pass.fails_as_one) = (Phase::Checking, true);
    if workspace.job.is_in_place() {
        pass.substitute = Some(&reassembled);
    }
    let chunk_len = files.engine.tuning.chunk as u64 / 2;
    let mut stages: Vec<_> =
        groups.iter().map(|_| ChecksumCheck::new(model, checksums, pass.alarm)).collect();
    let lanes = groups.into_iter().zip(&mut stages).map(|(group, stage)| {
        let len_of = |input: usize| model.files[input].stat.len;
        let chunks = group.clone().flat_map(move |input| {
            Chunk::cut_file(input, 0..len_of(input), move |at| at + chunk_len)
        });
        Lane { bytes: group.map(len_of).sum(), chunks: Box::new(chunks), stages: vec![stage] }
    });
    pass.run(lanes.collect())?;

    let hint = if workspace.is_committed() {
        "if that checksum is the right one, the output is damaged too: download the model again"
    } else {
        "do not delete it yet: undo the job with --abort, then download it again"
    };
    let (mut matched, mut problems) = (Vec::new(), Vec::<Finding>::new());
    for stage in stages {
        matched.extend(stage.checker.matched);
        problems.extend(stage.checker.mismatches.into_iter().map(|problem| problem.hint(hint)));
    }
    Error::unless_empty(problems)?;
    Ok(matched)
}

struct Reassembled<'a> {
    files: &'a JobFiles<'a>,
    survey: &'a Survey,
}

impl Substitute for Reassembled<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], _: &mut Buffer) -> Result<()> {
        let (files, range) = (self.files, chunk.range());
        into.fill(0);
        let header = files.plan.files.input[chunk.file]
            .header
            .get(chunk.offset as usize..)
            .unwrap_or_default();
        let header_len = header.len().min(into.len());
        into[..header_len].copy_from_slice(&header[..header_len]);
        for &index in files.pieces.in_range(Side::Input, chunk.file, range.clone()) {
            let side = if self.survey.holds.output[index] { Side::Output } else { Side::Input };
            let piece = files.pieces[index];
            let part =
                piece.at.input.offset.max(range.start)..piece.end(Side::Input).min(range.end);
            let offset = piece.at[side].offset + (part.start - piece.at.input.offset);
            let path = &files.path(side, piece.at[side].file);
            let source = files.engine.fs.open(path, IoMode::Buffered).or_cannot("open", path)?;
            source
                .read_at(offset, &mut into[chunk.indexes_of(part.clone())])
                .or_cannot("read", path)?;
            source.forget(offset, part.end - part.start);
        }
        Ok(())
    }
}
