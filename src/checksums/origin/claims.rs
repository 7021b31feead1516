//! The checksums that an origin record gives a model.

use super::find::{Origin, of_another_model};
use super::likeness::{HeaderState, Outline};
use super::rebuilt::{IF_ON_PURPOSE, Rebuilt, recipes_for};
use crate::checksums::published::Published;
use crate::checksums::search::{Search, publisher_records};
use crate::display::Escaped;
use crate::model::{Model, ModelKind};
use crate::record::ChangedTensors;
use crate::remedy::{phrase, verb};
use crate::source::DirCache;
use crate::{Code, Finding};

#[derive(Default)]
pub(in crate::checksums) struct OriginClaims {
    /// One for each of [`Model::files`] if those are the published files, and otherwise none.
    pub per_file: Vec<Option<Published>>,
    pub rebuilt: Option<Rebuilt>,
    pub changed_tensors: Option<ChangedTensors>,
    pub findings: Vec<Finding>,
}

impl OriginClaims {
    pub fn about(dirs: &DirCache<'_>, model: &Model) -> Self {
        // Without a header, nothing shows whether a record is about this model.
        if model.shards.is_empty() {
            return Self::default();
        }
        match Origin::find(dirs, model) {
            Ok(Some(origin)) => {
                let changed_tensors = origin.record.changed_tensors.clone();
                let mut claims = Self::of(dirs, model, origin);
                if let Some(changed) = &changed_tensors {
                    claims.findings.extend(warn_of_original_tensor(dirs, model, changed));
                }
                Self { changed_tensors, ..claims }
            }
            Ok(None) => Self::default(),
            Err(problem) => Self::only(problem),
        }
    }

    fn of(dirs: &DirCache<'_>, model: &Model, origin: Origin) -> Self {
        if !origin.record.has_checksums() {
            return Self::default();
        }
        let mut per_file = checksums_of_copies(dirs, model, &origin);
        // The search for the other checksums reports their problems.
        let replaced = replaced_files(&dirs.with_own_problems(), model, &origin, &per_file);
        if let Some(&first) = replaced.first() {
            // A downloader may have replaced only some shards, and the others are still the recorded ones.
            replaced.iter().for_each(|&index| per_file[index] = None);
            let mut warning = of_another_model(&origin.path, &model.files[first].path);
            if per_file.iter().any(Option::is_some) {
                let mix = "only the other files are checked with it; the set may be a mix of two versions";
                *warning.details.last_mut().expect("it says how the record is used") = mix.into();
            }
            if origin.record.changed_tensors.is_some() {
                warning =
                    warning.hint("keep it, unless the model no longer has your changed tensors");
            }
            return Self { per_file, ..Self::only(warning) };
        }
        if origin.record.recipes.is_empty() {
            return Self { per_file, ..Self::default() };
        }
        if !model.is_sound() || model.shards.len() < origin.record.shards.len() {
            return Self::default();
        }
        match rebuild(model, origin) {
            Ok(rebuilt) => Self { rebuilt: Some(rebuilt), ..Self::default() },
            Err(problem) => Self::only(problem),
        }
    }

    fn only(finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::default() }
    }
}

/// A taken tensor may leave the header as it was, so nothing else shows that its shard was replaced.
fn warn_of_original_tensor(
    dirs: &DirCache<'_>,
    model: &Model,
    changed: &ChangedTensors,
) -> Option<Finding> {
    let tensor = changed.replaced_tensor_in(dirs.fs, model)?;
    let name = Escaped::name(tensor.entry.name());
    let predicate = format!("has the original {name} again, and not the one that you took");
    let problem = Finding::about(model.path_of(tensor.shard), Code::ModelsDiffer, predicate);
    Some(problem.hint("if you downloaded this file again, take the tensor again").into_warning())
}

/// Shards are matched by their numbers, so that they keep their checksums under any name.
fn checksums_of_copies(
    dirs: &DirCache<'_>,
    model: &Model,
    origin: &Origin,
) -> Vec<Option<Published>> {
    let (files, mut per_file) = (&origin.record.files, vec![None; model.files.len()]);
    if !origin.record.recipes.is_empty() {
        return per_file;
    }
    let recorded = dirs.regular_file(&origin.path).map(|stat| stat.modified);
    let checksum = |index: usize| {
        let file = files.get(index)?;
        let published = file.checksum?.stored_in(&origin.path);
        Some(Published { len: Some(file.len), recorded, ..published })
    };
    if model.kind == ModelKind::Parts {
        if model.files.len() == files.len() {
            return (0..files.len()).map(checksum).collect();
        }
    } else if files.len() == origin.record.shards.len() {
        for shard in model.shards.iter().filter(|shard| shard.start == 0) {
            per_file[shard.files.start] = checksum(shard.number.saturating_sub(1) as usize);
        }
    }
    per_file
}

/// The indexes of the files that have come with checksums of their own since the record was written.
/// A new version may
/// have the tensors of the old one, so the samples do not show that.
fn replaced_files(
    dirs: &DirCache<'_>,
    model: &Model,
    origin: &Origin,
    per_file: &[Option<Published>],
) -> Vec<usize> {
    let mut replaced = Vec::new();
    let has_new_header = matches!(origin.headers, HeaderState::Changed(_));
    for (index, (file, ours)) in model.files.iter().zip(per_file).enumerate() {
        let hops = dirs.hops(&file.path);
        let mut others = publisher_records(dirs, file, &hops);
        if has_new_header {
            others.extend(hops.iter().flat_map(|hop| Search::new(dirs).beside(hop)));
        } else {
            others.retain(|other| !other.predates_file);
        }
        if let Some(changed) = &origin.record.changed_tensors {
            others.retain(|other| !changed.outdated.contains(&other.sha256));
        }
        let contradicts = |other: &Published| match ours {
            Some(ours) => !other.may_be_git_id && other.sha256 != ours.sha256,
            None => has_new_header,
        };
        if others.iter().any(contradicts) {
            replaced.push(index);
        }
    }
    replaced
}

fn rebuild(
    model: &Model,
    Origin { path, mut record, headers }: Origin,
) -> Result<Rebuilt, Finding> {
    let outline = Outline::of(model);
    let differs = |index: usize, what: &str| {
        let (file, record) = (model.path_of(&model.shards[index]), Escaped::path(&path));
        let predicate = format!("has another {what} than {record} records");
        Finding::about(file, Code::ChecksumMismatch, predicate).hint(IF_ON_PURPOSE)
    };
    if let HeaderState::Changed(index) = headers {
        return Err(differs(index, "header").detail(phrase![
            "if you used ",
            verb("edit"),
            ", put the model's .undo file beside it again"
        ]));
    }
    if let Some(index) = (0..model.shards.len()).find(|&i| outline.has_other_length(&record, i)) {
        return Err(differs(index, "length"));
    }
    let recipes = recipes_for(&mut record, &outline).ok_or_else(|| differs(0, "header"))?;
    let is_edited = headers == HeaderState::Edited;
    let is_partial = record.is_after_surgery() && record.files.iter().any(|f| f.checksum.is_none());
    Ok(Rebuilt { path, files: record.files, recipes, is_edited, is_partial })
}
