//! The origin record of files that a download, a repair or an update has made equal to a source.

use std::path::{Path, PathBuf};

use super::draft::{Draft, PublishedInputs};
use super::store::{fits, open_model, remove, store, stored_record, warn_of_origin};
use crate::Finding;
use crate::check::diff::key_differences;
use crate::checksums::{Checksums, Outline, lasting_address, origin_path};
use crate::discover::Discovery;
use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::plan::{Holdings, Plan, Side, SourceModel};
use crate::record::{ChangedTensors, OriginFile, OriginRecord, RecordedChecksum};
use crate::source::DirCache;
use crate::storage::{FileSystem, IoMode, first_nonzero};

/// A sound model that local files have been fetched from.
#[derive(Clone, Copy)]
pub(crate) struct OriginSource<'a> {
    pub model: &'a Model,
    pub checksums: &'a Checksums,
    /// What the user named. A local path is not stored, and neither is a login or a query.
    pub address: &'a Path,
    pub commit: Option<&'a str>,
}

/// Writes or renews the record of the model that has these files, in their order. They may be copies
/// of the source's, a merge or a split of them, or have the user's edits. It returns any warning.
pub(crate) fn record_origin(
    fs: &dyn FileSystem,
    source: OriginSource<'_>,
    files: &[PathBuf],
) -> Option<Finding> {
    warn_of_origin(describe(fs, source, files).and_then(|mut new| {
        if let Some(new) = &mut new {
            let old = stored_record(fs, &files[0])?.filter(|old| has_same_version(old, new));
            new.before_update = old.and_then(|old| old.before_update);
        }
        store(fs, &files[0], new.as_ref())
    }))
}

/// A repair does not change which model this is, and its source may be a mirror or a backup. So it
/// makes no record, and replaces one only if that no longer fits, or if the source knows more.
pub(crate) fn record_origin_of_repair(
    fs: &dyn FileSystem,
    source: OriginSource<'_>,
    files: &[PathBuf],
) -> Option<Finding> {
    let steps = || {
        let Some(old) = stored_record(fs, &files[0])? else { return Ok(()) };
        let Some(local) = open_model(fs, files)? else { return Ok(()) };
        // No source knows more of what the user has done to the tensors.
        let [table, unedited_table] = Outline::of(&local).table_digests();
        if table != unedited_table || ChangedTensors::of(&DirCache::new(fs), &local).is_some() {
            return Ok(());
        }
        // A list may have been made from the very damage that has been repaired now.
        let is_of_publisher =
            |file: &OriginFile| file.checksum.is_some_and(|c| c.is_from_publisher);
        let adds_checksums = !old.files.iter().any(is_of_publisher);
        let adds_address = old.address.is_none() && lasting_address(source.address).is_some();
        let knows_more = source.checksums.covered() > 0 && (adds_checksums || adds_address);
        if fits(fs, &old, &local) && !knows_more {
            return Ok(());
        }
        let mut new = describe_model(fs, source, &local)?;
        if new.address.is_none() && new.has_checksums() && new.has_checksums_of(&old) {
            (new.address, new.commit, new.files) = (old.address, old.commit, old.files);
        }
        new.before_update = old.before_update;
        store(fs, &files[0], Some(&new))
    };
    warn_of_origin(steps())
}

/// Renews any record for a new version, whose first file may have had another name. The new record
/// holds the old one, for [`restore_origin_before_update`]. A rerun may repeat this.
pub(crate) fn record_origin_of_update(
    fs: &dyn FileSystem,
    source: OriginSource<'_>,
    old_first: &Path,
    files: &[PathBuf],
) -> Option<Finding> {
    let steps = || {
        let old = stored_record(fs, old_first)?.or(stored_record(fs, &files[0])?);
        let Some(old) = old else { return Ok(()) };
        // Without its new record, the model is better off with none than with the old one.
        let (new, outcome) = match describe(fs, source, files) {
            Ok(new) => (new.map(|new| with_history(new, old)), Ok(())),
            Err(error) => (None, Err(error)),
        };
        store(fs, &files[0], new.as_ref())?;
        if old_first != files[0] && !fs.exists(old_first)? {
            remove(fs, &origin_path(old_first))?;
        }
        outcome
    };
    warn_of_origin(steps())
}

fn with_history(new: OriginRecord, mut old: OriginRecord) -> OriginRecord {
    if !has_same_version(&old, &new) {
        old.before_update = None;
        return OriginRecord { before_update: Some(old.encode()), ..new };
    }
    // A local copy of the same version says nothing against the recorded address.
    if new.address.is_none() && old.shards == new.shards {
        return old;
    }
    OriginRecord { before_update: old.before_update, ..new }
}

/// A new commit may leave the model as it was.
fn has_same_version(old: &OriginRecord, new: &OriginRecord) -> bool {
    let digests = |record: &OriginRecord| {
        Vec::from_iter(record.samples.iter().map(|sample| sample.places.map(|place| place.1)))
    };
    old.has_checksums_of(new)
        && old.changed_tensors == new.changed_tensors
        && old.shards[0].header == new.shards[0].header
        && digests(old) == digests(new)
}

/// After an update has been undone, this gives the model that starts with `first` again the record
/// that it had, or none. `updated_first` was the first file of the new version. A rerun may repeat this.
pub(crate) fn restore_origin_before_update(
    fs: &dyn FileSystem,
    updated_first: &Path,
    first: &Path,
) -> Option<Finding> {
    let steps = || {
        let Some(present) = stored_record(fs, updated_first)? else { return Ok(()) };
        let earlier = match present.before_update {
            Some(stored) => OriginRecord::decode(&stored).ok(),
            None => Some(present),
        };
        // Only one version is remembered, and the user may go back further than that. An old version
        // that is not whole needs its record all the more.
        let set = Discovery::of(fs, &[first.into()]).candidates.pop();
        let local = open_model(fs, &set.map_or(vec![first.into()], |set| set.paths))?;
        let earlier = earlier.filter(|old| local.is_none_or(|local| fits(fs, old, &local)));
        store(fs, first, earlier.as_ref())?;
        if updated_first != first {
            remove(fs, &origin_path(updated_first))?;
        }
        Ok(())
    };
    warn_of_origin(steps())
}

/// It is `None` unless the files are a whole model.
fn describe(
    fs: &dyn FileSystem,
    source: OriginSource<'_>,
    files: &[PathBuf],
) -> Result<Option<OriginRecord>> {
    open_model(fs, files)?.map(|local| describe_model(fs, source, &local)).transpose()
}

fn describe_model(
    fs: &dyn FileSystem,
    OriginSource { model, checksums, address, commit }: OriginSource<'_>,
    local: &Model,
) -> Result<OriginRecord> {
    let source = &SourceModel::new(model);
    let holdings =
        Holdings::of_namesakes(source, local, |ours, theirs| ours.describes_same(theirs));
    let plan = &holdings.plan;
    let mut draft = draft_of_source(plan, model, checksums);
    draft.changed_tensors = checksums.changed_tensors.clone();
    draft.address = lasting_address(address);
    draft.commit = commit.filter(|_| draft.address.is_some()).map(String::from);
    if draft.is_copied_by(plan, local) {
        draft.recipes.clear();
        return draft.finish(fs, local);
    }
    if checksums.covered() > 0 && has_bytes_left_out(fs, &holdings)? {
        draft.give_up_checksums();
    }
    let [ours, theirs] = [local, model].map(|model| {
        let unedited = model.edits_of(0).and_then(|edits| edits.original_header());
        unedited.unwrap_or_else(|| model.shards[0].header.clone())
    });
    draft.has_other_keys = !key_differences(ours.keys(), theirs.keys()).is_empty();
    draft.follow(plan, local);
    draft.finish(fs, local)
}

/// The files of `model` are the published ones, and the inputs of the plan.
pub(super) fn draft_of_source(plan: &Plan, model: &Model, checksums: &Checksums) -> Draft {
    let joined_name = &model.files[0].path.with_file_name(&model.merged_name);
    Draft::of(PublishedInputs {
        plan,
        checksums: checksums.per_file.iter().map(|own| own.as_ref().map(Into::into)).collect(),
        joined: checksums.joined.as_ref().map(|sum| (&**joined_name, RecordedChecksum::from(sum))),
        edits: &model.edits,
    })
}

/// Whether the source has anything but zeros outside its headers and the tensors that are held.
pub(super) fn has_bytes_left_out(fs: &dyn FileSystem, holdings: &Holdings<'_>) -> Result<bool> {
    for (index, file) in holdings.plan.files.input.iter().enumerate() {
        for gap in holdings.pieces.gaps(Side::Input, index, file, file.header_len..file.len) {
            let source = fs.open(&file.path, IoMode::Buffered);
            let found = source.and_then(|source| first_nonzero(&*source, gap));
            if found.or_cannot("read", &file.path)?.is_some() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
