//! The refusals that keep a repair, an update or a download from taking back what the user has done
//! to the tensors of a model.

use std::path::{Path, PathBuf};

use super::local::LocalModel;
use super::recorded_source::{RecordedSource, Version};
use super::source::OpenSource;
use crate::checksums::Origin;
use crate::display::Escaped;
use crate::error::Result;
use crate::model::Model;
use crate::model::edits::{EditPaths, SetRecord};
use crate::record::ChangedTensors;
use crate::remedy::{Flag, Invocation, phrase, verb};
use crate::source::DirCache;
use crate::storage::FileSystem;
use crate::{Code, Finding};

fn is_changed(model: &Path) -> Finding {
    let predicate = "is not the published model: you have dropped or taken tensors with gguf";
    Finding::about(model, Code::ModelsDiffer, predicate)
}

/// `source` is `None` if the user has named none.
pub(super) fn cannot_repair(local: &Model, source: Option<&Path>) -> Finding {
    let source = source.map_or("its original".into(), |source| Escaped::path(source).to_string());
    is_changed(&local.label)
        .detail(format!("{source} has other tensors, so nothing was changed"))
        .command("to check it:", Invocation::new("verify", [&*local.label]))
        .hint(phrase![
            "if it is damaged, give a copy of the changed model with ",
            Flag::From,
            ", or make it again from its original"
        ])
}

/// Fails unless the source of a repair has the tensors that the local model is meant to have.
pub(super) fn check_has_same_tensors(
    fs: &dyn FileSystem,
    local: &Model,
    source: &OpenSource,
) -> Result<()> {
    if let Some(ours) = &source.local_changes
        && !ours.are_in(fs, &source.model)?
    {
        return Err(cannot_repair(local, Some(&source.model.label)).into());
    }
    let theirs = source.checksums.changed_tensors.as_ref();
    if theirs.is_some_and(|theirs| theirs.replaced_tensor_in(fs, local).is_some()) {
        let detail = format!("{} does not have that change", Escaped::path(&local.label));
        let problem = is_changed(&source.model.label).detail(detail);
        return Err(problem.hint(phrase!["give a copy of the original with ", Flag::From]).into());
    }
    Ok(())
}

pub(super) fn check_update_keeps_changes(
    fs: &dyn FileSystem,
    local: &Model,
) -> Result<(), Finding> {
    if let Some(first) = local.files.first()
        && let Err(unusable) = Origin::named_after(&DirCache::new(fs), &first.path)
    {
        return Err(unusable.into_error().detail(phrase![
            "it may say that you have changed tensors, and an update would take that back; \
             if you have not, add ",
            Flag::Force
        ]));
    }
    let recorded = match RecordedSource::of(fs, local, Version::Newest) {
        Err(problem) if problem.is_error() => return Err(problem),
        found => found.ok().flatten(),
    };
    if recorded.is_none_or(|recorded| recorded.changed_tensors().is_none()) {
        return Ok(());
    }
    Err(is_changed(&local.label)
        .detail("an update would take that back, so nothing was changed")
        .hint(phrase![
            "get the new version with ",
            verb("download"),
            " into another folder, and repeat your changes. To replace this model instead, add ",
            Flag::Force
        ]))
}

/// An update carries only the keys of the first file over to the new version. The undo file is asked,
/// because a shard with new names may be missing or damaged.
pub(super) fn check_has_no_new_names(fs: &dyn FileSystem, local: &LocalModel) -> Result<()> {
    let stored = SetRecord::read(fs, &EditPaths::of(&local.places[0]).undo)?;
    let mut is_renamed = false;
    for (index, record) in stored.iter().flat_map(SetRecord::records) {
        let has_new_names = index > 0 || record.renames_tensors();
        // The shard may have been downloaded again since its edit.
        let is_original = |place: &PathBuf| {
            record.is_on_disk(fs, place, &record.original_prefix()).unwrap_or(false)
        };
        is_renamed |= has_new_names && !local.places.get(index).is_some_and(is_original);
    }
    if !is_renamed {
        return Ok(());
    }
    let label = &*local.model.label;
    let predicate = "has names that you have changed, and an update would lose them";
    Err(Finding::about(label, Code::ModelsDiffer, predicate)
        .command(
            "to take back all your edits first:",
            Invocation::new("edit", [label]).flag(Flag::Undo),
        )
        .hint("after the update, make your edits again")
        .into())
}

/// A download fills zeros and adds shards, which would mix the original into a changed model.
pub(in crate::ops) fn check_download_keeps_changes(
    fs: &dyn FileSystem,
    places: &[PathBuf],
) -> Result<(), Finding> {
    let there = places.iter().find(|place| fs.stat(place).is_ok());
    let Some((changed, model)) = there.and_then(|f| ChangedTensors::of_file(&DirCache::new(fs), f))
    else {
        return Ok(());
    };
    // The user may have deleted the shards with the donor's tensors, to get the published ones back.
    let is_gone = |shard: usize| places.get(shard).is_some_and(|place| fs.stat(place).is_err());
    if !changed.marks.is_empty() && changed.marks.iter().all(|mark| is_gone(mark.shard)) {
        return Ok(());
    }
    let problem = Finding { code: Code::OutputExists, ..is_changed(&model.label) };
    Err(problem
        .detail("it has the name of the download, and gguf has not changed it")
        .hint(phrase!["move it away, or give another folder with ", Flag::Output]))
}
