//! The origin record of files that a download, a repair or an update has made equal to a source.

use std::path::{Path, PathBuf};

use super::draft::{Draft, PublishedInputs};
use super::store::{as_warning, open_model, remove, store, stored_record};
use crate::Finding;
use crate::check::diff::key_differences;
use crate::checksums::{Checksums, HeaderState, Likeness, Origin, Outline, lasting_address};
use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::plan::{Holdings, Side, SourceModel};
use crate::record::{OriginRecord, OwnFile, RecordedChecksum};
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
    let local = open_model(fs, files)?;
    as_warning(describe(fs, source, &local).and_then(|record| {
        let old = stored_record(fs, &files[0]);
        let has_only_history = |old: &OriginRecord| {
            record.as_ref() == Some(&OriginRecord { before_update: None, ..old.clone() })
        };
        if old.as_ref().is_some_and(has_only_history) {
            return Ok(());
        }
        store(fs, &files[0], record.as_ref())
    }))
}

/// A repair does not change which model this is, so a record that still fits is replaced only by one
/// that knows more. Its source may be a mirror, or a copy on another disk.
pub(crate) fn record_origin_of_repair(
    fs: &dyn FileSystem,
    source: OriginSource<'_>,
    files: &[PathBuf],
) -> Option<Finding> {
    let local = open_model(fs, files)?;
    let old = Origin::find(&DirCache::new(fs), &local).ok().flatten();
    if let Some(old) = old.as_ref().filter(|old| !matches!(old.headers, HeaderState::Changed(_))) {
        let has_checksums = source.checksums.covered() > 0;
        let adds_checksums = has_checksums && !old.record.has_checksums();
        let adds_address = has_checksums
            && old.record.address.is_none()
            && lasting_address(source.address).is_some();
        if !adds_checksums && !adds_address {
            return None;
        }
    }
    as_warning(describe(fs, source, &local).and_then(|mut record| {
        if let (Some(new), Some(old)) = (&mut record, old) {
            new.before_update = old.record.before_update;
        }
        store(fs, &files[0], record.as_ref())
    }))
}

/// The same as [`record_origin`] for a new version, whose first file may have had another name. The
/// new record holds the old one, for [`restore_origin_before_update`]. A rerun may repeat this.
pub(crate) fn record_origin_of_update(
    fs: &dyn FileSystem,
    source: OriginSource<'_>,
    old_first: &Path,
    files: &[PathBuf],
) -> Option<Finding> {
    let steps = || {
        let local = open_model(fs, files);
        let mut new = local.map(|local| describe(fs, source, &local)).transpose()?.flatten();
        let old = stored_record(fs, old_first).or_else(|| stored_record(fs, &files[0]));
        let (history, old) = match old {
            Some(mut old) => (old.before_update.take(), Some(old)),
            None => (None, None),
        };
        if let Some(new) = &mut new {
            let is_same_version = old.as_ref().is_some_and(|old| has_same_version(old, new));
            let stored = || old.as_ref().map_or(Vec::new(), OriginRecord::encode);
            new.before_update = if is_same_version { history } else { Some(stored()) };
        }
        store(fs, &files[0], new.as_ref())?;
        if old_first != files[0] && !fs.exists(old_first)? {
            remove(fs, &OwnFile::Origin.of(old_first))?;
        }
        Result::<()>::Ok(())
    };
    as_warning(steps())
}

/// A new commit may leave the model as it was.
fn has_same_version(old: &OriginRecord, new: &OriginRecord) -> bool {
    let checksums = |record: &OriginRecord| {
        Vec::from_iter(record.files.iter().map(|file| file.checksum.map(|known| known.sha256)))
    };
    checksums(old) == checksums(new) && old.shards[0].header == new.shards[0].header
}

/// After an update has been undone, this gives the restored `files` the record that they had, or none.
/// `updated_first` was the first file of the new version. A rerun may repeat this.
pub(crate) fn restore_origin_before_update(
    fs: &dyn FileSystem,
    updated_first: &Path,
    files: &[PathBuf],
) -> Option<Finding> {
    let present = stored_record(fs, updated_first)?;
    let earlier = match present.before_update {
        Some(stored) => OriginRecord::decode(&stored).ok(),
        None => Some(present),
    };
    // Only one version is remembered, and the user may go back further than that.
    let fits = |record: &OriginRecord| {
        // The old version may have been damaged, and then it needs its record all the more.
        let Some(local) = open_model(fs, files) else { return true };
        let outline = Outline::of(&local);
        !matches!(outline.header_state(record), HeaderState::Changed(_))
            && outline.likeness_on_disk(fs, &local, record) == Likeness::Same
    };
    as_warning(store(fs, &files[0], earlier.filter(fits).as_ref()).and_then(|()| {
        if updated_first == files[0] {
            return Ok(());
        }
        remove(fs, &OwnFile::Origin.of(updated_first))
    }))
}

fn describe(
    fs: &dyn FileSystem,
    OriginSource { model, checksums, address, commit }: OriginSource<'_>,
    local: &Model,
) -> Result<Option<OriginRecord>> {
    let source = &SourceModel::new(model);
    let holdings =
        Holdings::of_namesakes(source, local, |ours, theirs| ours.describes_same(theirs));
    let plan = &holdings.plan;
    let joined_name = &model.files[0].path.with_file_name(&model.merged_name);
    let mut draft = Draft::of(PublishedInputs {
        plan,
        checksums: checksums.per_file.iter().map(|own| own.as_ref().map(Into::into)).collect(),
        joined: checksums.joined.as_ref().map(|sum| (&**joined_name, RecordedChecksum::from(sum))),
        edits: model.edits.as_deref(),
    });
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
        let unedited = model.edits.as_ref().and_then(|edits| edits.original_header());
        unedited.unwrap_or_else(|| model.shards[0].header.clone())
    });
    draft.has_other_keys = !key_differences(ours.keys(), theirs.keys()).is_empty();
    draft.follow(plan, local);
    draft.finish(fs, local)
}

/// Whether the source has anything but zeros outside its headers and the tensors that are held.
fn has_bytes_left_out(fs: &dyn FileSystem, holdings: &Holdings<'_>) -> Result<bool> {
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
