//! Holds the inputs of an interrupted job against checksums that it did not begin with. An input
//! that has been cut is put together again, from the journal and from both sides.

use crate::checksums::Checksums;
use crate::engine::workspace::{JobFiles, Survey, Workspace};
use crate::error::{IoContext, Result};
use crate::job::{JobRecord, JobStage};
use crate::model::Model;
use crate::pass::{ChecksumCheck, Chunk, Lane, Pass, Substitute};
use crate::plan::Side;
use crate::progress::Phase;
use crate::remedy::{Flag, phrase};
use crate::storage::{Buffer, IoMode};
use crate::{Code, Error, Finding};

pub(crate) struct LateChecksums {
    /// These are the inputs with their full lengths. No header has been read.
    pub model: Model,
    /// These are only the checksums that the journal lacks or contradicts.
    pub checksums: Checksums,
}

/// Returns how many inputs match a checksum now. `survey` must show that nothing is lost.
pub(super) fn check_late_checksums(
    workspace: &mut Workspace<'_>,
    survey: &Survey,
    late: Option<&LateChecksums>,
) -> Result<usize> {
    let (mut matched, mut mismatches) = (Vec::new(), Vec::new());
    if let Some(late) = late {
        (matched, mismatches) = hash_inputs(workspace, survey, late)?;
    }
    let Workspace { job, journal, .. } = workspace;
    let is_committed = journal.progress.stage == JobStage::Committed;
    if !mismatches.is_empty() && is_committed {
        let hint = "if that checksum is the right one, the output is damaged too: download the model again";
        Error::unless_empty(mismatches.drain(..).map(|problem| problem.hint(hint)).collect())?;
    }
    // The journal remembers a failure, so that a command without that checksum does not go on.
    let hint = phrase![
        "first undo the job with ",
        Flag::Abort,
        "; only then delete this input and download it again"
    ];
    for (index, input) in job.inputs().iter().enumerate().filter(|_| !is_committed) {
        let has_failed =
            mismatches.iter().any(|problem| problem.file.as_ref() == Some(&input.path));
        let had_failed = journal.progress.doubted.contains(&index);
        if has_failed && !had_failed && job.records[index].checksum.is_none() {
            journal.append(JobRecord::Doubted(index))?;
        } else if had_failed && !has_failed && !matched.contains(&index) {
            let predicate = "did not match the checksum that an earlier run was given";
            let problem = Finding::about(&input.path, Code::ChecksumMismatch, predicate);
            mismatches.push(
                problem.detail(
                    "if that checksum was wrong, put the right one in a SHA256SUMS beside it",
                ),
            );
        }
    }
    Error::unless_empty(
        mismatches.into_iter().map(|problem| problem.hint(hint.clone())).collect(),
    )?;
    // An old journal does not say which inputs had a checksum.
    matched.retain(|&input| job.records[input].checksum.is_none());
    let recorded = job.records.iter().filter(|record| record.checksum.is_some()).count();
    Ok(job.vouched_for.max(recorded + matched.len()))
}

/// Returns the indexes of the inputs that match, and a finding for each that does not.
fn hash_inputs(
    workspace: &Workspace<'_>,
    survey: &Survey,
    late: &LateChecksums,
) -> Result<(Vec<usize>, Vec<Finding>)> {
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

    let (mut matched, mut mismatches) = (Vec::new(), Vec::new());
    for stage in stages {
        matched.extend(stage.checker.matched);
        mismatches.extend(stage.checker.mismatches);
    }
    Ok((matched, mismatches))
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
