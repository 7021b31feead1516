//! The pass over the inputs that every transfer makes. It reads each of their bytes once, and holds
//! that against the plan, the checksums and the scan for damage.

use std::collections::BTreeMap;

use super::donor_pass::DonorPass;
use crate::check::data::{DamageScan, Vouchers};
use crate::checksums::{Checksums, RebuiltChecker, Sha256};
use crate::discover::{InputFile, check_unchanged};
use crate::display::Count;
use crate::engine::context::Engine;
use crate::engine::copy::Cloning;
use crate::error::Result;
use crate::job::Job;
use crate::model::edits::TensorChange;
use crate::model::{Model, Shard};
use crate::pass::{Alarm, ChecksumCheck, Chunk, Lane, Pass, SharedStage, Stage, Substitute};
use crate::plan::{Pieces, Plan, Ranges, Side};
use crate::progress::Phase;
use crate::record::OwnFile;
use crate::remedy::{Flag, phrase};
use crate::{Code, Error, Finding};

/// With more shards than this, each lane takes several, so that the stages need little memory.
const MOST_LANES: usize = 64;

/// A sound model, and what is asked of its data.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub model: &'a Model,
    pub checksums: &'a Checksums,
    pub scan: bool,
    pub donor: Option<&'a Model>,
    pub tensor_changes: &'a [TensorChange],
}

impl Inputs<'_> {
    /// The files of the model and then those of the donor, as a plan has them.
    pub fn files(&self) -> Vec<InputFile> {
        [&self.model.files[..], self.donor.map_or(&[], |donor| &donor.files)].concat()
    }
}

/// What a pass over the inputs found. None of them failed a checksum.
pub(crate) struct InputReport {
    /// The indexes of the inputs that match a checksum, in order.
    matched: Vec<usize>,
    /// How many inputs have matched the checksums of the published files that they were made from.
    matched_as_rebuilt: usize,
    was_scanned: bool,
    pub warnings: Vec<Finding>,
}

impl InputReport {
    pub fn matched(&self) -> &[usize] {
        &self.matched
    }

    pub fn was_scanned(&self) -> bool {
        self.was_scanned
    }

    /// Whether the inputs have passed every check that this job must make before it releases them.
    pub fn allows_release(&self, job: &Job) -> bool {
        self.matched.len() == job.vouched_for
            && self.was_scanned == job.has_scan
            && self.warnings.iter().all(|warning| warning.code != Code::BytesOmitted)
    }
}

/// The warnings that forbid deleting any input, as errors.
pub(crate) fn reasons_to_keep_inputs(inputs: Inputs<'_>, warnings: &[Finding]) -> Vec<Finding> {
    let all_vouched_for = inputs.checksums.files_not_covered(inputs.model).is_empty();
    let reason = |warning: &Finding| {
        let (predicate, hint) = match warning.code {
            Code::BytesOmitted => {
                ("has bytes that the output lacks", "see the warning about it".into())
            }
            // Damage can make a model look like another one, and its checksums would then go unused.
            Code::BadChecksumList
                if warning.file.as_deref().and_then(OwnFile::named) == Some(OwnFile::Origin) =>
            {
                (
                    "does not fit the model",
                    "if the model is as you want it, delete that record".into(),
                )
            }
            Code::LengthUnconfirmed if !all_vouched_for => (
                "may be incomplete",
                phrase![
                    "give the published checksums with ",
                    Flag::Checksums,
                    ", or keep the inputs"
                ],
            ),
            _ => return None,
        };
        let file = warning.file.as_deref().unwrap_or("an input".as_ref());
        let predicate = format!("{predicate}, so no input may be deleted");
        Some(Finding::about(file, warning.code, predicate).hint(hint))
    };
    warnings.iter().filter_map(reason).collect()
}

pub(crate) struct InputPass<'a> {
    pub engine: Engine<'a>,
    pub inputs: Inputs<'a>,
    pub plan: &'a Plan,
    pub pieces: &'a Pieces,
    pub phase: Phase,
    pub alarm: &'a Alarm,
    pub shared: Option<&'a dyn SharedStage>,
    pub substitute: Option<&'a dyn Substitute>,
    /// Whether the outputs may be written in several places at once.
    pub allows_several_lanes: bool,
}

struct LaneWork<'a> {
    shards: Vec<&'a Shard>,
    plan_check: PlanCheck<'a>,
    scan: Option<DamageScan<'a>>,
    checksums: Option<ChecksumCheck<'a>>,
    rebuilt: Option<RebuiltChecker<'a>>,
}

impl<'a> InputPass<'a> {
    /// `last_stage` sees every chunk in the order of the inputs, after all the checks have.
    pub fn run(&self, mut last_stage: Option<&mut dyn Stage<'a>>) -> Result<InputReport> {
        let last = last_stage.as_mut().map(|stage| &mut **stage as &mut dyn Stage<'a>);
        let mut report = self.run_on_model(last)?;
        report.warnings.extend(self.run_on_donor(last_stage)?);
        Ok(report)
    }

    pub fn run_on_model(&self, mut last_stage: Option<&mut dyn Stage<'a>>) -> Result<InputReport> {
        let (fs, model) = (self.engine.fs, self.inputs.model);
        // One SHA-256 cannot use two cores, so each shard gets a lane. Without checksums one lane
        // is as fast, and it spares a hard disk the seeking.
        let has_several_lanes = self.allows_several_lanes
            && last_stage.is_none()
            && self.inputs.checksums.covered() > 0
            && self.inputs.checksums.rebuilt.is_none()
            && !model.has_joined_shards();
        let lanes = if has_several_lanes { MOST_LANES } else { 1 };
        let groups = model.shards.chunks(model.shards.len().div_ceil(lanes));
        let mut works: Vec<_> = groups.map(|shards| self.work_on(shards)).collect();
        let outcome = self
            .pass()
            .run(works.iter_mut().map(|work| self.lane(work, last_stage.take())).collect());
        // A change explains a short read or a wrong checksum better than they do themselves.
        check_unchanged(fs, &model.files)?;
        self.report(works, outcome.err())
    }

    /// Reads only what is not cloned. No checksum and no scan is possible with so little.
    pub fn run_on_copied_bytes(&self) -> Result<InputReport> {
        let mut cloned = vec![Vec::new(); self.plan.files.input.len()];
        for span in self.plan.spans.iter().filter(|span| self.plan.is_cloned(span)) {
            cloned[span.at.input.file].push(span.range(Side::Input));
        }
        let cloned: Vec<_> = cloned.into_iter().map(Ranges::from_iter).collect();
        let (model, mut chunks) = (self.inputs.model, Vec::new());
        for shard in &model.shards {
            // This gives the whole of the shard's share of each of its files.
            for whole in Chunk::cut_shard(model, shard, 0..shard.len, |_, _| u64::MAX) {
                for range in Ranges::from(whole.range()).without(&cloned[whole.file]) {
                    let parts = Chunk::cut_file(whole.file, range, |start| {
                        self.end_of_chunk(whole.file, start)
                    });
                    chunks.extend(parts.map(|part| {
                        let shard_offset = whole.shard_offset + (part.offset - whole.offset);
                        Chunk { shard: Some(shard), shard_offset, ..part }
                    }));
                }
            }
        }
        let mut plan_check = PlanCheck::new(self.plan, self.pieces);
        let bytes = chunks.iter().map(|chunk| chunk.len as u64).sum();
        let lane =
            Lane { bytes, chunks: Box::new(chunks.into_iter()), stages: vec![&mut plan_check] };
        let outcome = self.pass().run(vec![lane]);
        check_unchanged(self.engine.fs, &model.files)?;
        outcome?;
        let omitted = plan_check.omitted.into_iter();
        let warnings = omitted.map(|(input, at)| self.omission(input, at, false)).collect();
        Ok(InputReport { matched: Vec::new(), matched_as_rebuilt: 0, was_scanned: false, warnings })
    }

    /// Returns the warnings of the scan.
    pub fn run_on_donor(&self, last_stage: Option<&mut dyn Stage<'a>>) -> Result<Vec<Finding>> {
        let Some(donor) = self.inputs.donor else { return Ok(Vec::new()) };
        let (pieces, piece_len, scan) = (self.pieces, self.plan.piece_len, self.inputs.scan);
        let pass = Pass { files: &self.inputs.files(), ..self.pass() };
        DonorPass { pass, donor, pieces, piece_len, scan }.run(last_stage)
    }

    fn pass(&self) -> Pass<'a> {
        let Engine { fs, observer, tuning } = self.engine;
        Pass {
            fs,
            observer,
            files: &self.inputs.model.files,
            phase: self.phase,
            io: tuning.io,
            threads: tuning.threads,
            lanes_at_once: (tuning.threads - 1).max(1),
            substitute: self.substitute,
            shared: self.shared,
            alarm: self.alarm,
            fails_as_one: true,
        }
    }

    /// A chunk never ends inside a piece, so that each piece is hashed and written at once.
    fn end_of_chunk(&self, file: usize, start: u64) -> u64 {
        let (pieces, end) = (self.pieces, start + self.engine.tuning.chunk as u64);
        match pieces.in_range(Side::Input, file, end..end + 1) {
            [cut] if pieces[*cut].at.input.offset > start => pieces[*cut].at.input.offset,
            [cut] => pieces[*cut].end(Side::Input),
            _ => end,
        }
    }

    fn work_on(&self, shards: &'a [Shard]) -> LaneWork<'a> {
        let Inputs { model, checksums, scan, tensor_changes, .. } = self.inputs;
        let has_checksums =
            checksums.joined.is_some() || checksums.per_file.iter().any(Option::is_some);
        let rebuilt = checksums
            .rebuilt
            .as_ref()
            .map(|rebuilt| RebuiltChecker::new(model, rebuilt, 0..rebuilt.files.len()));
        let given_up = tensor_changes.iter().filter_map(TensorChange::given_up);
        let mut scan = scan.then(|| DamageScan::new(model).only_for_damage().without(given_up));
        // A checksum could still excuse the damage. Without any, there is no use in writing on.
        if let Some(scan) = scan.as_mut().filter(|_| !has_checksums && rebuilt.is_none()) {
            scan.alarm = Some(self.alarm);
        }
        let checksums = has_checksums.then(|| ChecksumCheck::new(model, checksums, self.alarm));
        // A file's checksum needs its bytes in order, and `cat` may have joined shards in any order.
        let mut shards: Vec<_> = shards.iter().collect();
        shards.sort_by_key(|shard| shard.start);
        LaneWork {
            shards,
            plan_check: PlanCheck::new(self.plan, self.pieces),
            scan,
            checksums,
            rebuilt,
        }
    }

    fn lane<'s>(
        &'s self,
        work: &'s mut LaneWork<'a>,
        last: Option<&'s mut (dyn Stage<'a> + '_)>,
    ) -> Lane<'s, 'a> {
        let model = self.inputs.model;
        let choose_end = move |file, start| self.end_of_chunk(file, start);
        let chunks = (work.shards.iter())
            .flat_map(move |shard| Chunk::cut_shard(model, shard, 0..shard.len, choose_end));
        let mut stages: Vec<&mut dyn Stage<'a>> =
            vec![&mut work.plan_check, &mut work.scan, &mut work.checksums, &mut work.rebuilt];
        if let Some(last) = last {
            stages.push(last);
        }
        let bytes = work.shards.iter().map(|shard| shard.len).sum();
        Lane { bytes, chunks: Box::new(chunks), stages }
    }

    fn report(&self, works: Vec<LaneWork<'a>>, failure: Option<Error>) -> Result<InputReport> {
        let Inputs { model, checksums, scan, .. } = self.inputs;
        let (mut matched, mut problems, mut damage, mut omitted) = (vec![], vec![], vec![], vec![]);
        let (mut matched_rebuilt, mut peaks) = (0, Vec::new());
        for work in works {
            if let Some(checker) = work.rebuilt {
                matched_rebuilt += checker.matched;
                problems.extend(checker.mismatches);
            }
            if let Some(ChecksumCheck { checker, .. }) = work.checksums {
                matched.extend(checker.matched);
                problems.extend(checker.mismatches);
            }
            if let Some(mut scan) = work.scan {
                peaks.extend(scan.take_peaks());
                damage.extend(scan.findings);
            }
            omitted.extend(work.plan_check.omitted);
        }
        if let Some(error) = failure {
            return Err(error.and(problems));
        }
        // A file that fails its checksum is named once. The scan has nothing to add to that.
        Error::unless_empty(problems)?;

        let rebuilt = checksums.rebuilt.as_ref();
        let vouchers =
            Vouchers::new(model, checksums, &matched, false).with_rebuilt(rebuilt, matched_rebuilt);
        let (damage, mut warnings): (Vec<_>, Vec<_>) =
            damage.into_iter().map(|finding| vouchers.judge(finding)).partition(Finding::is_error);
        let hint = phrase![
            "download it again; if you are sure that it is not damaged, add ",
            Flag::NoScan
        ];
        let refusal =
            |finding: Finding| finding.detail("no input was changed or deleted").hint(hint.clone());
        Error::unless_empty(damage.into_iter().map(refusal).collect())?;
        warnings.extend(vouchers.outliers(model, peaks));
        for (input, at) in omitted {
            warnings.push(self.omission(input, at, matched.binary_search(&input).is_ok()));
        }
        let mut matched_as_rebuilt = 0;
        if rebuilt.is_some_and(|rebuilt| matched_rebuilt == rebuilt.known()) {
            matched_as_rebuilt = model.files.len() - checksums.files_not_covered(model).len();
        }
        Ok(InputReport { matched, matched_as_rebuilt, was_scanned: scan, warnings })
    }

    fn omission(&self, input: usize, at: u64, matches_checksum: bool) -> Finding {
        let predicate = format!("has data outside its header and tensors, at byte {}", Count(at));
        let warning =
            Finding::about(&self.plan.files.input[input].path, Code::BytesOmitted, predicate)
                .detail("no loader reads it, and the output leaves it out")
                .at(at)
                .into_warning();
        if matches_checksum {
            return warning.hint("it matches its checksum, so the download is not at fault");
        }
        warning
            .detail("this can also mean that its download was resumed wrongly, and that its tensors are damaged")
            .hint("compare it with its published checksum before you trust the output")
    }
}

/// What a transfer has checked and found, for the report.
#[derive(Default)]
pub(crate) struct TransferSummary {
    /// How many inputs match a checksum. None has failed one.
    pub inputs_matched: usize,
    pub was_scanned: bool,
    /// Whether the outputs were there already, and were compared and not written.
    pub was_present: bool,
    pub was_read_back: bool,
    /// How much of the outputs was the work of an earlier run.
    pub kept_bytes: u64,
    pub cloning: Option<Cloning>,
    /// The SHA-256 of each output, if that has been computed.
    pub sha256: Vec<Sha256>,
    pub warnings: Vec<Finding>,
}

impl TransferSummary {
    pub fn of(inputs: InputReport) -> Self {
        let (inputs_matched, was_scanned) =
            (inputs.matched().len().max(inputs.matched_as_rebuilt), inputs.was_scanned());
        Self { inputs_matched, was_scanned, warnings: inputs.warnings, ..Self::default() }
    }
}

/// Checks the bytes of the inputs that no output gets. A header must be the one that the plan was
/// made from, and padding must be zeros, or else something would be lost with the input.
struct PlanCheck<'a> {
    plan: &'a Plan,
    pieces: &'a Pieces,
    /// For each input that has any, this is the offset of its first byte of padding that is not zero.
    pub omitted: BTreeMap<usize, u64>,
}

impl<'a> PlanCheck<'a> {
    pub fn new(plan: &'a Plan, pieces: &'a Pieces) -> Self {
        Self { plan, pieces, omitted: BTreeMap::new() }
    }
}

impl Stage<'_> for PlanCheck<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        let file = &self.plan.files.input[chunk.file];
        // The plan has only the first header of a file in which shards were joined with `cat`.
        let rest_of_header = match chunk.shard.filter(|shard| shard.start > 0) {
            Some(shard) => shard.header.as_bytes().get(chunk.shard_offset as usize..),
            None => file.header.get(chunk.offset as usize..),
        };
        let header = rest_of_header.unwrap_or_default();
        let header = &header[..header.len().min(bytes.len())];
        if !bytes.starts_with(header) {
            let predicate = "had a different header when it was read a second time";
            let hint = "wait until nothing else is writing to it, then run this again";
            return Err(Finding::about(&file.path, Code::InputChanged, predicate)
                .hint(hint)
                .into());
        }
        let after_header = chunk.offset + header.len() as u64..chunk.range().end;
        for gap in self.pieces.gaps(Side::Input, chunk.file, file, after_header) {
            let padding = &bytes[chunk.indexes_of(gap.clone())];
            if let Some(index) = padding.iter().position(|&byte| byte != 0) {
                self.omitted.entry(chunk.file).or_insert(gap.start + index as u64);
            }
        }
        Ok(())
    }
}
