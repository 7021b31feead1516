//! The published files of a source, each with the checksum that it has to match.

use super::source::OpenSource;
use crate::display::Escaped;
use crate::engine::fetch::{PublishedFile, not_a_copy};
use crate::error::Result;
use crate::model::checksums::{Checksums, Published};
use crate::model::edits::EditRecord;
use crate::model::{DirCache, Model, ModelKind};
use crate::plan::{RepairPlan, SourceModel, Target};

pub(super) fn published_files<'m>(
    source: &SourceModel<'m>,
    opened: &OpenSource,
) -> Vec<PublishedFile<'m>> {
    let checksums = &opened.checksums;
    let model = source.model;
    // A checksum from before an edit of the source is about another header than the source has now.
    let is_outdated = |index: usize, sum: &Published| {
        model.edits_of(index).is_some_and(|edits| {
            sum.is_from_publisher || *edits.first_seen(&sum.sha256) != edits.after
        })
    };
    let is_usable = |index: usize, sum: &Published| !sum.may_be_git_id && !is_outdated(index, sum);
    let of_file =
        |index: usize| checksums.per_file[index].clone().filter(|sum| is_usable(index, sum));
    let published = |path, range, checksum: Option<Published>| {
        let is_trusted =
            checksum.as_ref().is_some_and(|sum| sum.is_from_publisher || opened.has_given_list);
        PublishedFile { path, range, checksum, is_trusted, is_known_version: false }
    };
    let mut files = Vec::new();
    for shard in &model.shards {
        let mut start = source.start_of(shard);
        let has_own_checksums = shard.files.clone().all(|index| of_file(index).is_some());
        if model.kind == ModelKind::Parts && !has_own_checksums {
            files.push(published(&model.label, start..start + shard.len, checksums.joined.clone()));
            continue;
        }
        for index in shard.files.clone() {
            let file = &model.files[index];
            files.push(published(&file.path, start..start + file.stat.len, of_file(index)));
            start += file.stat.len;
        }
    }
    files
}

/// Whether the target is to be this published file, but for any edits of its header.
pub(super) fn is_copy_of(
    target: &Target,
    file: &PublishedFile<'_>,
    edits: Option<&EditRecord>,
) -> bool {
    let len = edits.map_or(target.len, |record| record.file_len(&record.original_prefix()));
    let in_place = |offset: u64| offset + len - target.len;
    len == file.range.end - file.range.start
        && target.placements.iter().all(|p| p.source.start == file.range.start + in_place(p.offset))
}

/// Uses what was recorded about the local files. A record of the download shows which version they
/// are, and any checksum is better than none.
pub(super) fn use_local_checksums(
    dirs: &DirCache<'_>,
    published: &mut [PublishedFile<'_>],
    (source, local): (&Model, &Model),
    plan: &RepairPlan,
    edits: Option<&EditRecord>,
) -> Result<()> {
    if plan.targets.len() != published.len() {
        return Ok(());
    }
    for (index, (target, file)) in plan.targets.iter().zip(published).enumerate() {
        let edits = edits.filter(|_| index == 0);
        if !is_copy_of(target, file, edits) {
            continue;
        }
        let own = local.files.iter().find(|own| own.path == target.path);
        let record = own.and_then(|own| Checksums::recorded_for(dirs, own));
        match (&file.checksum, record) {
            (Some(theirs), Some(ours)) if theirs.sha256 == ours.sha256 => {
                file.is_known_version = true
            }
            (Some(_), Some(ours)) if !ours.predates_file => {
                let reason = format!(
                    "it was downloaded with another SHA-256, says {}",
                    Escaped::path(&ours.origin)
                );
                return Err(not_a_copy(&target.path, source, reason).into());
            }
            (Some(_), _) => {}
            (None, record) if source.edits_of(index).is_none() => {
                // A list may have been renewed after an edit.
                let is_of_original = |sum: &Published| {
                    edits.is_none_or(|edits| edits.versions_for(&sum.sha256).len() == 1)
                };
                let listed =
                    Checksums::listed_for(dirs, &target.path).into_iter().find(is_of_original);
                file.checksum = record.filter(|record| !record.predates_file).or(listed);
                file.is_trusted = file.checksum.as_ref().is_some_and(|sum| sum.is_from_publisher);
            }
            (None, _) => {}
        }
    }
    Ok(())
}
