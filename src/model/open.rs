//! Opens a model: reads its headers, puts its files in order, and runs the checks that need no data.

use super::alignment::resolve_alignment;
use super::bad_merges::{detect_bad_merge, detect_second_headers};
use super::copies::explain_similar_names;
use super::edits::{EditRecord, explain_unfinished_edits};
use super::entries::{check_keys, index_tensors};
use super::parts::{are_raw_parts, assemble_parts, check_part_lengths};
use super::shards::assemble_shards;
use super::slots::find_slots;
use super::unfinished_downloads::find_unfinished;
use super::{Model, ModelKind};
use crate::Finding;
use crate::discover::{Candidate, Probe};
use crate::error::{IoContext, Result};
use crate::format::HeaderBudget;
use crate::source::{DirCache, adapt_to_server};
use crate::storage::{Capabilities, FileSystem};

impl Model {
    /// Reads headers and sizes, and no tensor data.
    pub fn open(dirs: &DirCache<'_>, candidate: &Candidate) -> Self {
        let fs = dirs.fs;
        let mut budget = HeaderBudget::default();
        let probes: Vec<_> =
            candidate.paths.iter().map(|path| Probe::new(fs, path, &mut budget)).collect();
        let (label, name) = (candidate.label.clone(), candidate.merged_name());
        let mut model = Self::of_files(ModelKind::Single, label, name, Vec::new());
        if are_raw_parts(fs, candidate, &probes) {
            assemble_parts(fs, &mut model, candidate, probes);
        } else {
            assemble_shards(&mut model, candidate, probes);
            resolve_alignment(fs, &mut model);
        }
        find_slots(&mut model);
        index_tensors(&mut model);
        check_part_lengths(&mut model, candidate);
        detect_second_headers(fs, &mut model);
        check_keys(&mut model);
        detect_bad_merge(fs, &mut model);
        find_unfinished(dirs, &mut model);

        let mut findings = std::mem::take(&mut model.findings);
        model.point_at_copies(dirs, &mut findings);
        explain_similar_names(dirs, candidate, &mut findings);
        findings.iter_mut().for_each(adapt_to_server);
        findings.extend(candidate.unused.iter().cloned());
        let first = model.files.first();
        explain_unfinished_edits(fs, first.map(|file| &*file.path), &mut findings);
        match current_edits(fs, &model, &mut findings) {
            Ok(record) => model.edits = record.map(Box::new),
            Err(error) => findings.extend(error.into_problems()),
        }
        model.findings = findings;
        model.guessed = candidate.guessed.clone();
        model.has_taken_names = model.find_taken_names(dirs);
        model
    }
}

/// A record that does not describe the file is ignored: the file may have been downloaded again.
fn current_edits(
    fs: &dyn FileSystem,
    model: &Model,
    findings: &mut Vec<Finding>,
) -> Result<Option<EditRecord>> {
    let (Some(file), Some(shard)) = (model.files.first(), model.shards.first()) else {
        return Ok(None);
    };
    let mut path = file.path.clone();
    if file.is_link {
        path = fs.canonical(&path).or_cannot("follow", &path)?;
    }
    let is_current = |record: &EditRecord| record.is_on_disk(fs, &path, &record.after);
    let mut record = EditRecord::beside(fs, &path, is_current, findings)?;
    if record.is_none() && Capabilities::of(&path).has_neighbours {
        record = EditRecord::beside_rewritten(fs, &path, &shard.header)?;
    }
    Ok(record
        .filter(|record| !record.restores_original() && record.changes_only_keys(&shard.header)))
}
