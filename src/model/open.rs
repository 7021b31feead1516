//! Opens a model: reads its headers, puts its files in order, and runs the checks that need no data.

use std::path::Path;

use super::alignment::resolve_alignment;
use super::bad_merges::{detect_bad_merge, detect_second_headers};
use super::copies::explain_similar_names;
use super::edits::{EditRecord, Edits, behind_link, current_edits, explain_unfinished_edits};
use super::entries::{check_keys, index_tensors};
use super::parts::{are_raw_parts, assemble_parts, check_part_lengths};
use super::shards::assemble_shards;
use super::slots::find_slots;
use super::unfinished_downloads::find_unfinished;
use super::{Model, ModelKind};
use crate::discover::{Candidate, Probe};
use crate::error::{IoContext, Result};
use crate::format::HeaderBudget;
use crate::remedy::{Flag, Invocation};
use crate::source::{DirCache, adapt_to_server};
use crate::storage::{Capabilities, FileSystem};
use crate::{Code, Finding};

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
        match find_edits(fs, &model, candidate, &mut findings) {
            Ok(edits) => model.edits = edits,
            Err(error) => findings.extend(error.into_problems()),
        }
        model.findings = findings;
        model.guessed = candidate.guessed.clone();
        model.has_taken_names = model.find_taken_names(dirs);
        model
    }
}

/// A record that does not describe its file is ignored: the file may have been downloaded again.
fn find_edits(
    fs: &dyn FileSystem,
    model: &Model,
    candidate: &Candidate,
    findings: &mut Vec<Finding>,
) -> Result<Edits> {
    let Some(lowest) = model.shards.first() else { return Ok(Edits::new()) };
    let shard_at = |index: usize| {
        let place = model.shards.binary_search_by_key(&(index as u64 + 1), |shard| shard.number);
        place.ok().map(|place| &model.shards[place])
    };
    // The first shard may be missing or unreadable, while its undo file still describes the others.
    let first = match shard_at(0) {
        Some(shard) => model.path_of(shard).to_owned(),
        None => candidate.sibling(1).unwrap_or_else(|| model.files[0].path.clone()),
    };
    let first = match model.files.iter().find(|file| file.path == first) {
        Some(file) if file.is_link => fs.canonical(&first).or_cannot("follow", &first)?,
        Some(_) => first,
        None => behind_link(fs, &first),
    };
    let mut reverted = None;
    let is_current = |index: usize, record: &EditRecord| {
        let Some(path) = shard_at(index).map(|shard| model.path_of(shard)) else {
            return Ok(false);
        };
        if record.is_on_disk(fs, path, &record.after)? {
            return Ok(true);
        }
        if record.renames_tensors() && record.is_on_disk(fs, path, &record.original_prefix())? {
            reverted.get_or_insert(path);
        }
        Ok(false)
    };
    let mut by_place = current_edits(fs, &first, is_current, findings)?;
    if lowest.number == 1 && !by_place.contains_key(&0) && Capabilities::of(&first).has_neighbours {
        let rewritten = EditRecord::beside_rewritten(fs, &first, &lowest.header)?;
        by_place.extend(rewritten.map(|record| (0, record)));
    }

    let mut by_file = Edits::new();
    for (index, record) in by_place {
        let shard = shard_at(index).expect("a current record has a shard");
        if !record.restores_original() && record.changes_only_keys_and_names(&shard.header) {
            by_file.insert(shard.files.start, record);
        }
    }
    let is_being_edited = findings.iter().any(|finding| finding.code == Code::UnfinishedJob);
    if let Some(shard) = reverted
        && !is_being_edited
        && by_file.values().any(EditRecord::renames_tensors)
    {
        // Half a swap has a name twice, and the usual advice for that is to download more.
        findings.retain(|finding| finding.code != Code::DuplicateTensor);
        findings.push(mixed_names(shard, &first));
    }
    Ok(by_file)
}

/// After a swap of names such a set would even load, and give wrong results.
fn mixed_names(shard: &Path, first: &Path) -> Finding {
    let predicate = "has its original tensor names, but other shards have new ones";
    Finding::about(shard, Code::MixedNames, predicate)
        .detail("it was probably downloaded again after the tensors were renamed")
        .hint("undo the edits of the other shards, and then make them again")
        .command("to undo them:", Invocation::new("edit", [first]).flag(Flag::Undo))
}
