//! Makes an origin record from the published files, and from a plan that leads to the local ones.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::checksums::{
    LongKeys, Outline, PublishedPrefix, header_digest, lasting_address, shapes_digest,
};
use crate::discover::joined;
use crate::error::{IoContext, Result};
use crate::model::edits::Edits;
use crate::model::{Model, ModelKind, TensorRef};
use crate::plan::{Plan, PlanFile, digest, overlap};
use crate::record::{
    ChangedTensors, LONGEST_SAMPLE, MOST_SAMPLES, Mark, OriginFile, OriginRecord, Recipe,
    RecordedChecksum, RecordedShard, Run, TensorSample,
};
use crate::storage::{FileSystem, Source};

/// The published side of a record. The runs of its recipes point at the inputs of a plan.
#[derive(Default)]
pub(super) struct Draft {
    pub address: Option<PathBuf>,
    pub commit: Option<String>,
    pub files: Vec<OriginFile>,
    pub recipes: Vec<Recipe<PublishedPrefix>>,
    /// Whether the local keys differ from the published ones in a way that no undo file shows.
    pub has_other_keys: bool,
    /// Its marks get their places in the files from `finish`.
    pub changed_tensors: Option<ChangedTensors>,
}

/// What is known of the inputs of a plan, if they are the published files themselves.
pub(super) struct PublishedInputs<'a> {
    pub plan: &'a Plan,
    pub checksums: Vec<Option<RecordedChecksum>>,
    /// The name and the checksum of the file that raw parts were cut from.
    pub joined: Option<(&'a Path, RecordedChecksum)>,
    /// The record of each input's edits.
    pub edits: &'a Edits,
}

impl Draft {
    /// It has no address yet.
    pub fn of(inputs: PublishedInputs<'_>) -> Self {
        let PublishedInputs { plan, checksums, joined, edits } = inputs;
        let mut draft = Self::default();
        let inputs = &plan.files.input;
        if let Some((name, checksum)) = joined.filter(|_| checksums.contains(&None)) {
            let len = inputs.iter().map(|part| part.len).sum();
            draft.add(name, Some(checksum), vec![joined_header(inputs)], (0, 0), len);
            return draft;
        }
        let places = places_in_shards(plan.kind, inputs.iter().map(|file| file.len));
        for (index, (file, checksum)) in inputs.iter().zip(checksums).enumerate() {
            let Some(edits) = edits.get(&index) else {
                let prefixes = vec![file.header.clone()];
                draft.add(&file.path, checksum, prefixes, places[index], file.len);
                continue;
            };
            let versions = match checksum {
                Some(listed) if !listed.is_from_publisher => edits.versions_for(&listed.sha256),
                _ => vec![edits.original_prefix()],
            };
            let prefixes = versions.iter().map(|version| edits.bytes_of(version)).collect();
            let (len, data_len) = (edits.file_len(&versions[0]), edits.data_len);
            draft.add(&file.path, checksum, prefixes, places[index], len);
            draft.recipes[index].runs = run_of((places[index].0, edits.after.len()), data_len);
        }
        draft
    }

    /// Adds a file of `len` bytes, which starts at this place of the plan's inputs.
    fn add(
        &mut self,
        path: &Path,
        checksum: Option<RecordedChecksum>,
        prefixes: Vec<Arc<Vec<u8>>>,
        (shard, offset): (usize, u64),
        len: u64,
    ) {
        // A record may be handed to others, and the folders of this machine are not their business.
        let name = || path.file_name().unwrap_or_default().into();
        let path = lasting_address(path).unwrap_or_else(name);
        self.files.push(OriginFile { path, len, checksum });
        let prefix_len = prefixes[0].len() as u64;
        let (prefixes, data_len) =
            (prefixes.iter().map(PublishedPrefix::of).collect(), len.saturating_sub(prefix_len));
        let runs = run_of((shard, offset + prefix_len), data_len);
        self.recipes.push(Recipe { prefixes, data_len, runs });
    }

    /// For published files that have bytes which the local ones lack.
    pub fn give_up_checksums(&mut self) {
        self.files.iter_mut().for_each(|file| file.checksum = None);
    }

    /// Makes the runs point at the outputs of the plan, which are the files of `local`.
    pub fn follow(&mut self, plan: &Plan, local: &Model) {
        let inputs = places_in_shards(plan.kind, plan.files.input.iter().map(|file| file.len));
        let outputs = places_in_shards(local.kind, plan.files.output.iter().map(|file| file.len));
        // Each has the input shard, a range of it, and the place of that range in the outputs.
        let mut moves = Vec::new();
        for span in &plan.spans {
            let (from, to) = (inputs[span.at.input.file], outputs[span.at.output.file]);
            let start = from.1 + span.at.input.offset;
            moves.push((from.0, start..start + span.len, to.0, to.1 + span.at.output.offset));
        }
        moves.sort_by_key(|(shard, range, ..)| (*shard, range.start));
        for recipe in &mut self.recipes {
            for run in std::mem::take(&mut recipe.runs) {
                let first = moves.partition_point(|(shard, range, ..)| {
                    (*shard, range.end) <= (run.shard, run.offset)
                });
                for (from, range, shard, offset) in &moves[first..] {
                    let part = overlap(range, &run.local_range());
                    if *from != run.shard || part.is_empty() {
                        break;
                    }
                    let start = run.start + (part.start - run.offset);
                    let (offset, len) =
                        (offset + (part.start - range.start), part.end - part.start);
                    push_run(&mut recipe.runs, Run { start, shard: *shard, offset, len });
                }
            }
        }
    }

    /// Whether the files of `local` have the lengths and the headers of the published ones, which
    /// are the plan's inputs. Their tensors are then in the same places too.
    pub fn is_copied_by(&self, plan: &Plan, local: &Model) -> bool {
        let inputs = &plan.files.input;
        let lens = local.files.iter().map(|file| file.stat.len);
        if local.is_edited() || !lens.eq(self.files.iter().map(|file| file.len)) {
            return false;
        }
        let has_same_header = |(recipe, header): (&Recipe<PublishedPrefix>, &[u8])| {
            let [prefix] = &recipe.prefixes[..] else { return false };
            let mut rest = header;
            let agrees = |slice: &[u8]| {
                let len = slice.len().min(rest.len());
                rest.split_off(..len) == Some(&slice[..len])
            };
            prefix.slices().all(agrees) && rest.is_empty()
        };
        if local.kind == ModelKind::Parts {
            return plan.kind == ModelKind::Parts
                && joined_header(inputs)[..] == *local.shards[0].header.as_bytes();
        }
        self.recipes
            .iter()
            .zip(local.shards.iter().map(|s| s.header.as_bytes()))
            .all(has_same_header)
    }

    /// Without recipes, the local files are copies.
    pub fn finish(self, fs: &dyn FileSystem, local: &Model) -> Result<OriginRecord> {
        let outline = Outline::of(local);
        let keys = LongKeys::in_both(&local.shards[0].header, outline.unedited());
        let mut record = self.without_samples(&outline, &keys);
        record.samples = take_samples(fs, local)?;
        if let Some(changed) = &mut record.changed_tensors {
            fit_to_model(changed, local, &outline);
        }
        if !record.is_consistent() {
            // The published files have more zeros than a reader of the record would hash.
            record.recipes.clear();
            record.files.iter_mut().for_each(|file| file.checksum = None);
        }
        Ok(record)
    }

    /// The local model has these long `keys`, so the record need not.
    pub fn without_samples(self, local: &Outline, keys: &LongKeys) -> OriginRecord {
        let Self { address, commit, files, recipes, has_other_keys, changed_tensors } = self;
        let mut record =
            OriginRecord { address, commit, files, changed_tensors, ..OriginRecord::default() };
        if record.has_checksums() {
            for Recipe { prefixes, data_len, runs } in recipes {
                let prefixes = prefixes.iter().map(|prefix| prefix.store(keys)).collect();
                record.recipes.push(Recipe { prefixes, data_len, runs });
            }
        }
        for shard in local.shards.iter().flatten() {
            let header = header_digest(shard.unedited.as_ref().unwrap_or(&shard.header));
            let data_start = shard.header.data_start();
            record.shards.push(RecordedShard { len: shard.len, data_start, header });
        }
        let edited_first = local.shard(0).filter(|first| first.unedited.is_some());
        record.edited_headers.extend(edited_first.map(|first| header_digest(&first.header)));
        if has_other_keys {
            record.edited_headers.push(std::mem::take(&mut record.shards[0].header));
        }
        record
    }
}

fn fit_to_model(changed: &mut ChangedTensors, local: &Model, outline: &Outline) {
    changed.shapes = shapes_digest(local);
    let tables = outline.table_digests();
    changed.earlier_tables.retain(|table| !tables.contains(table));
    let mut marks = Vec::new();
    for (mark, TensorRef { shard, slot, .. }) in changed.marks_in(local) {
        let (shard, offset) = (shard.number as usize - 1, slot.start + mark.start);
        marks.extend((mark.start + mark.len <= slot.bytes()).then_some(Mark {
            shard,
            offset,
            ..*mark
        }));
    }
    changed.marks = marks;
}

/// The header that raw parts have between them.
pub(super) fn joined_header(parts: &[PlanFile]) -> Arc<Vec<u8>> {
    if parts[1..].iter().all(|part| part.header.is_empty()) {
        return parts[0].header.clone();
    }
    Arc::new(parts.iter().flat_map(|part| part.header.iter().copied()).collect())
}

/// The shard that each file belongs to, and where it starts in that.
fn places_in_shards(kind: ModelKind, lens: impl Iterator<Item = u64>) -> Vec<(usize, u64)> {
    let (mut places, mut start) = (Vec::new(), 0);
    for (index, len) in lens.enumerate() {
        places.push(if kind == ModelKind::Parts { (0, start) } else { (index, 0) });
        start += len;
    }
    places
}

/// The one run of a file whose data lies at this place, or none if it has no data.
fn run_of((shard, offset): (usize, u64), len: u64) -> Vec<Run> {
    Vec::from_iter((len > 0).then_some(Run { start: 0, shard, offset, len }))
}

/// Joins the run to the last one if it goes on from that on both sides.
fn push_run(runs: &mut Vec<Run>, run: Run) {
    match runs.last_mut() {
        Some(last)
            if (last.start + last.len, last.shard, last.offset + last.len)
                == (run.start, run.shard, run.offset) =>
        {
            last.len += run.len;
        }
        _ => runs.push(run),
    }
}

/// Samples of tensors from all over the model. Matrices are preferred, because two models often
/// have the same norms.
fn take_samples(fs: &dyn FileSystem, model: &Model) -> Result<Vec<TensorSample>> {
    let is_long_enough = |tensor: &TensorRef<'_>| tensor.slot.bytes() >= 32;
    let is_matrix = |tensor: &TensorRef<'_>| tensor.entry.dims().len() > 1;
    let has_matrices = model.placed_tensors().filter(is_long_enough).any(|t| is_matrix(&t));
    let tensors =
        || model.placed_tensors().filter(is_long_enough).filter(|t| is_matrix(t) || !has_matrices);
    let mut samples = Vec::new();
    for TensorRef { shard, slot, .. } in
        tensors().step_by(tensors().count().div_ceil(MOST_SAMPLES).max(1))
    {
        let source = joined(fs, &model.files[shard.files.clone()]);
        let quarter = slot.bytes() / 4;
        let mut bytes = vec![0; quarter.min(LONGEST_SAMPLE) as usize];
        let (mut places, mut is_blank) =
            ([(slot.start + quarter, 0), (slot.start + 3 * quarter, 0)], false);
        for (offset, found) in &mut places {
            source.read_at(*offset, &mut bytes).or_cannot("read", model.path_of(shard))?;
            *found = digest(&bytes);
            is_blank |= bytes.iter().all(|&byte| byte == 0);
        }
        if !is_blank {
            let (shard, len) = (shard.number as usize - 1, bytes.len() as u64);
            samples.push(TensorSample { shard, len, places });
        }
    }
    Ok(samples)
}
