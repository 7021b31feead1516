//! Finds out whether outputs that are there already hold exactly what the plan would write.

use std::collections::BTreeMap;

use super::checksum_file::OutputHashes;
use super::contents::FileContents;
use super::context::{Engine, output_exists};
use super::delivery::{Delivery, Summary};
use super::files::JobFiles;
use super::input_pass::{InputPass, Inputs};
use super::stages::{Action, Copier, FromOutputs, OutputOrder};
use super::verified::Verified;
use crate::Code;
use crate::error::{IoContext, Result};
use crate::job::journal::Job;
use crate::pass::{Alarm, OnAlarm, Stage};
use crate::plan::{Digest, Side};
use crate::progress::Phase;
use crate::storage::LockKind;

/// Fails with `output-exists` if they differ. It also returns the digest of each piece.
pub(super) fn compare_with_existing<'a>(
    engine: Engine<'a>,
    inputs: Inputs<'_>,
    job: Job,
) -> Result<(Delivery<'a>, Vec<(usize, Digest)>)> {
    let first = &job.outputs()[0].path;
    // Another run that is to delete these outputs holds this lock exclusively.
    let _lock = engine.lock(first, LockKind::Shared)?;
    let mut files = JobFiles::new(engine, &job);
    files.expect_inputs(&inputs.model.files);
    files.look_at_named_outputs()?;
    for (index, output) in job.outputs().iter().enumerate() {
        if files.len_of(Side::Output, index) != output.len
            || !FileContents::open(&files, Side::Output, index)?.has_magic_header_and_gaps()?
        {
            return Err(output_exists(&output.path).into());
        }
        // Whoever made the output may not have made the name durable that a link leads to.
        engine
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
    let goes_by_checksums = is_download && inputs.checksums.covered() == job.inputs().len();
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
    let verified = Verified::by_pass(&job, &report, &compared);
    let mut summary = Summary { was_present: true, was_read_back: true, ..Summary::of(report) };
    if let Some(hashes) = hashes {
        summary.sha256 = hashes.finish()?.finished;
    }
    Ok((Delivery::without_journal(&files, job, summary, verified), compared.unrecorded))
}
