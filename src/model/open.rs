//! Opens a model: reads its headers, puts its files in order, and runs the checks that need no data.

use super::edits::{EditRecord, explain_unfinished_edits};
use super::probe::Probe;
use super::{Candidate, DirCache, InputFile, Model, ModelKind};
use super::{
    alignment, bad_merges, concatenation, copies, downloads, hints, keys, layout, parts, shards,
    tensor_names,
};
use crate::format::HeaderBudget;
use crate::storage::FileSystem;

impl Model {
    /// Reads headers and sizes, and no tensor data.
    pub fn open(dirs: &DirCache<'_>, candidate: &Candidate) -> Self {
        let fs = dirs.fs;
        let mut budget = HeaderBudget::default();
        let probes: Vec<_> =
            candidate.paths.iter().map(|path| Probe::new(fs, path, &mut budget)).collect();
        let (label, name) = (candidate.label.clone(), candidate.merged_name());
        let mut model = Self::of_files(ModelKind::Single, label, name, Vec::new());
        if parts::are_raw_parts(fs, candidate, &probes) {
            parts::assemble(fs, &mut model, candidate, probes);
        } else {
            shards::assemble(&mut model, candidate, probes);
            alignment::resolve(fs, &mut model);
        }
        layout::find_slots(&mut model);
        tensor_names::index(&mut model);
        parts::check_lengths(&mut model, candidate);
        concatenation::detect(fs, &mut model);
        keys::check(&mut model);
        bad_merges::detect(fs, &mut model);
        downloads::find_unfinished(dirs, &mut model);

        let mut findings = std::mem::take(&mut model.findings);
        model.point_at_copies(dirs, &mut findings);
        copies::explain_similar_names(dirs, candidate, &mut findings);
        findings.iter_mut().for_each(hints::adapt_to_server);
        findings.extend(candidate.unused.iter().cloned());
        let first = model.files.first();
        explain_unfinished_edits(fs, first.map(|file| &*file.path), &mut findings);
        model.edits = first.and_then(|file| current_edits(fs, file)).map(Box::new);
        model.findings = findings;
        model.guessed = candidate.guessed.clone();
        model.has_taken_names = model.find_taken_names(dirs);
        model
    }
}

/// A record that does not describe the file is ignored: the file may have been downloaded again.
fn current_edits(fs: &dyn FileSystem, file: &InputFile) -> Option<EditRecord> {
    let path = if file.is_link { fs.canonical(&file.path).ok()? } else { file.path.clone() };
    let is_current =
        |record: &EditRecord| record.is_on_disk(fs, &path, &record.after).unwrap_or(false);
    EditRecord::beside(fs, &path, is_current).filter(|record| !record.restores_original())
}
