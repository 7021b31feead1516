//! The passes that only read a model: which lanes they have, and which stages.

use std::collections::BTreeMap;
use std::ops::Range;

use super::compare_data::DataComparison;
use super::damage::DamageScan;
use super::origin::{PaddingCheck, padding_of};
use super::outliers::Peak;
use crate::check::compare::Comparison;
use crate::checksums::{Checksums, Rebuilt, RebuiltChecker};
use crate::discover::check_unchanged;
use crate::error::Result;
use crate::hashing::{Algorithm, Hasher};
use crate::model::edits::VersionHasher;
use crate::model::{Model, Shard};
use crate::pass::{
    ChecksumCheck, Chunk, DigestTable, FileDigest, Lane, ModelDigest, Pass, Stage, TensorDigests,
};
use crate::progress::{Observer, Phase};
use crate::storage::FileSystem;
use crate::{Error, Finding};

const CHUNK_LEN: u64 = 4 << 20;

/// What to do in the pass.
#[derive(Default)]
pub(crate) struct WantedStages<'m> {
    pub scan: bool,
    pub checksums: Option<&'m Checksums>,
    /// This needs all the shards of the model.
    pub rebuilt: Option<&'m Rebuilt>,
    pub comparison: Option<&'m Comparison<'m>>,
    pub tensor_digests: Option<Algorithm>,
    /// The digest of all tensors' bytes, end to end in the order of the tables.
    pub model_digest: Option<Algorithm>,
    /// The files whose SHA-256 is wanted, as they are. Each must hold one shard and nothing else.
    pub file_sha256: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct DataReport<'m> {
    /// What the scan found, before any checksum has been taken into account.
    pub damage: Vec<Finding>,
    pub peaks: Vec<Peak<'m>>,
    pub checksum_mismatches: Vec<Finding>,
    /// The indexes of the files that match a checksum.
    pub matched_files: Vec<usize>,
    /// Those of them that match only as they were before an edit.
    pub matched_before_edit: Vec<usize>,
    /// How many published files match their checksums, when they are put together again.
    pub matched_rebuilt: usize,
    pub differences: Vec<Finding>,
    /// The files that could not be read to the end. Nothing else is said about them.
    pub unread: Vec<Finding>,
    pub tensor_digests: DigestTable,
    pub model_digest: Option<Vec<u8>>,
    pub file_sha256: BTreeMap<usize, [u8; 32]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Reader<'m> {
    pub fs: &'m dyn FileSystem,
    pub observer: &'m dyn Observer,
    pub model: &'m Model,
}

/// The ranges of shards that one lane reads, and its stages.
#[derive(Default)]
struct LaneStages<'m, 'p> {
    ranges: Vec<(&'m Shard, Range<u64>)>,
    scan: Option<DamageScan<'m>>,
    checksums: Option<ChecksumCheck<'m>>,
    rebuilt: Option<RebuiltChecker<'m>>,
    padding: Option<PaddingCheck<'p>>,
    comparison: Option<DataComparison<'m>>,
    tensor_digests: Option<TensorDigests>,
    model_digest: Option<ModelDigest>,
    file_sha256: FileHashers,
}

/// A hasher for some of the files of its lane, by their indexes.
#[derive(Default)]
struct FileHashers(BTreeMap<usize, VersionHasher>);

impl Stage<'_> for FileHashers {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        if let Some(hasher) = self.0.get_mut(&chunk.file) {
            hasher.update(bytes);
        }
        Ok(())
    }
}

impl<'m> Reader<'m> {
    /// `shards` must each be whole and without overlaps. This fails only if it is cancelled.
    pub fn examine(
        self,
        shards: &[&'m Shard],
        wanted: &WantedStages<'m>,
    ) -> Result<DataReport<'m>> {
        let pass =
            Pass::reading(self.fs, self.observer, &self.model.files).with_threads_for_download();
        let model = self.model;
        let padding = wanted.rebuilt.map(|rebuilt| padding_of(model, rebuilt));
        let work_on = |shards: &[&'m Shard]| LaneStages {
            ranges: shards.iter().map(|&shard| (shard, 0..shard.len)).collect(),
            scan: wanted.scan.then(|| DamageScan::new(self.model)),
            checksums: wanted
                .checksums
                .map(|sums| ChecksumCheck::new(self.model, sums, pass.alarm)),
            rebuilt: None,
            padding: padding.as_ref().map(|padding| PaddingCheck { model, padding, found: None }),
            comparison: wanted.comparison.map(|c| DataComparison::new(self.fs, self.model, c)),
            tensor_digests: wanted.tensor_digests.map(TensorDigests::new),
            model_digest: None,
            file_sha256: FileHashers(
                (shards.iter().map(|shard| shard.files.start))
                    .filter(|file| wanted.file_sha256.contains(file))
                    .map(|file| (file, VersionHasher::new([], 0)))
                    .collect(),
            ),
        };
        let model_digest = wanted.model_digest.map(|algorithm| ModelDigest(Hasher::new(algorithm)));
        let is_in_table_order = |shard: &&Shard| shard.has_data_in_table_order();
        let mut works = Vec::new();
        let in_one_pass = wanted.rebuilt.filter(|r| r.is_in_order() && model_digest.is_none());
        if let Some(rebuilt) = in_one_pass {
            for group in rebuilt.groups(shards.len()) {
                let rebuilt = Some(RebuiltChecker::new(model, rebuilt, group.files));
                works.push(LaneStages { rebuilt, ..work_on(&shards[group.shards]) });
            }
        } else if model_digest.is_none() {
            works.extend(shards.chunks(1).map(work_on));
        } else if shards.iter().all(is_in_table_order) {
            works.push(LaneStages { model_digest, ..work_on(shards) });
        } else {
            // The digest of the model follows the tables, so it needs a read of its own here.
            let ranges = self.model.placed_tensors().map(|t| (t.shard, t.slot.data())).collect();
            works.extend(shards.chunks(1).map(work_on));
            works.push(LaneStages { ranges, model_digest, ..LaneStages::default() });
        }
        if let Some(rebuilt) = wanted.rebuilt.filter(|_| in_one_pass.is_none()) {
            // The published files have the data in another order, so they need a read of their own.
            let ranges = rebuilt.runs().map(|run| (shards[run.shard], run.local_range())).collect();
            let rebuilt = Some(RebuiltChecker::new(model, rebuilt, 0..rebuilt.files.len()));
            works.push(LaneStages { ranges, rebuilt, ..LaneStages::default() });
        }

        let endings = pass.run(works.iter_mut().map(|work| work.lane(self.model)).collect())?;
        let mut report = DataReport::default();
        for (work, ending) in works.into_iter().zip(endings) {
            let mut shards: Vec<_> = work.ranges.iter().map(|(shard, _)| &shard.files).collect();
            shards.dedup();
            let files = shards.into_iter().flat_map(|files| &self.model.files[files.clone()]);
            // A change explains a failed read better than the read's own error does.
            match check_unchanged(self.fs, files).and(ending) {
                Ok(()) => work.add_to(&mut report),
                Err(error) => report.unread.extend(error.into_problems()),
            }
        }
        Ok(report)
    }
}

/// The digest of each of the pass's files, or why it could not be read.
pub(crate) fn hash_files(pass: Pass<'_>, algorithm: Algorithm) -> Result<Vec<Result<Vec<u8>>>> {
    let mut stages: Vec<_> =
        pass.files.iter().map(|_| FileDigest(Hasher::new(algorithm))).collect();
    let lanes = stages.iter_mut().enumerate().map(|(file, stage)| {
        let bytes = pass.files[file].stat.len;
        let chunks = Chunk::cut_file(file, 0..bytes, |offset| offset + CHUNK_LEN);
        Lane { bytes, chunks: Box::new(chunks), stages: vec![stage] }
    });
    let endings = pass.run(lanes.collect())?;
    let digests = stages.iter_mut().zip(pass.files).zip(endings).map(|((stage, file), ending)| {
        check_unchanged(pass.fs, [file]).and(ending)?;
        Ok(stage.0.finish())
    });
    Ok(digests.collect())
}

/// The SHA-256 of the pass's only file.
pub(crate) fn sha256_of_file(pass: Pass<'_>) -> Result<[u8; 32]> {
    let len = pass.files[0].stat.len;
    hash_with_prefix(pass, &[], 0..len)
}

/// The SHA-256 that the pass's only file would have with this prefix before its `data`.
pub(crate) fn hash_with_prefix(
    pass: Pass<'_>,
    prefix: &[u8],
    data: Range<u64>,
) -> Result<[u8; 32]> {
    let mut stage = FileDigest(Hasher::new(Algorithm::Sha256));
    stage.0.update(prefix);
    let bytes = data.end.saturating_sub(data.start);
    let chunks = Box::new(Chunk::cut_file(0, data, |offset| offset + CHUNK_LEN));
    let ending = pass.run(vec![Lane { bytes, chunks, stages: vec![&mut stage] }])?.swap_remove(0);
    check_unchanged(pass.fs, pass.files).and(ending)?;
    Ok(stage.0.finish().try_into().expect("a SHA-256 has 32 bytes"))
}

/// A lane that reads these ranges one after another.
pub(super) fn lane_over<'s, 'm: 's>(
    model: &'m Model,
    ranges: &'s [(&'m Shard, Range<u64>)],
    stages: Vec<&'s mut dyn Stage<'m>>,
) -> Lane<'s, 'm> {
    let chunks = ranges.iter().flat_map(move |(shard, range)| {
        Chunk::cut_shard(model, shard, range.clone(), |_, offset| offset + CHUNK_LEN)
    });
    let bytes = ranges.iter().map(|(_, range)| range.end - range.start).sum();
    Lane { bytes, chunks: Box::new(chunks), stages }
}

impl<'m> LaneStages<'m, '_> {
    fn lane(&mut self, model: &'m Model) -> Lane<'_, 'm> {
        let stages: Vec<&mut dyn Stage<'m>> = vec![
            &mut self.scan,
            &mut self.checksums,
            &mut self.rebuilt,
            &mut self.padding,
            &mut self.comparison,
            &mut self.tensor_digests,
            &mut self.model_digest,
            &mut self.file_sha256,
        ];
        lane_over(model, &self.ranges, stages)
    }

    fn add_to(self, report: &mut DataReport<'m>) {
        if let Some(mut scan) = self.scan {
            report.peaks.extend(scan.take_peaks());
            report.damage.extend(scan.findings);
        }
        if let Some(ChecksumCheck { checker, .. }) = self.checksums {
            report.matched_files.extend(checker.matched);
            report.matched_before_edit.extend(checker.matched_before_edit);
            report.checksum_mismatches.extend(checker.mismatches);
        }
        if let Some(mut checker) = self.rebuilt {
            // Files without any data are in no chunk.
            checker.next_run();
            report.matched_rebuilt += checker.matched;
            report.checksum_mismatches.extend(checker.mismatches);
        }
        report.checksum_mismatches.extend(self.padding.and_then(|padding| padding.found));
        if let Some(mut comparison) = self.comparison {
            report.differences.extend(comparison.found.take("more tensor"));
        }
        if let Some(digests) = self.tensor_digests {
            report.tensor_digests.extend(digests.finished);
        }
        for (file, hasher) in self.file_sha256.0 {
            report.file_sha256.insert(file, hasher.finish());
        }
        if let Some(mut digest) = self.model_digest {
            report.model_digest = Some(digest.0.finish());
        }
    }
}

/// Takes `hasher` over the shard with this index, which is one file. It fails unless that file matches
/// any checksum that it has.
pub(crate) fn hash_shard(
    fs: &dyn FileSystem,
    observer: &dyn Observer,
    (model, index): (&Model, usize),
    checksums: &Checksums,
    mut hasher: VersionHasher,
) -> Result<[u8; 32]> {
    let pass = Pass { phase: Phase::Checking, ..Pass::reading(fs, observer, &model.files) };
    let mut check = ChecksumCheck::new(model, checksums, pass.alarm);
    let ranges = [(&model.shards[index], 0..model.shards[index].len)];
    // The other shards of a set are not read, so its last published file may stay unfinished.
    let rebuilt = checksums.rebuilt.as_ref().filter(|rebuilt| index == 0 && rebuilt.is_in_order());
    let mut rebuilt = rebuilt.map(|all| RebuiltChecker::new(model, all, 0..all.files.len()));
    let stages: Vec<&mut dyn Stage<'_>> = vec![&mut check, &mut rebuilt, &mut hasher];
    let endings = pass.run(vec![lane_over(model, &ranges, stages)])?;
    check_unchanged(fs, [&model.files[index]])?;
    endings.into_iter().collect::<Result<()>>()?;
    Error::unless_empty(check.checker.mismatches)?;
    Error::unless_empty(rebuilt.map_or(Vec::new(), |checker| checker.mismatches))?;
    Ok(hasher.finish())
}
