//! Holds a repair against the checksums that the local files have themselves. The source's own
//! checksums may have been made from a damaged copy, or from another version.

use std::collections::BTreeSet;

use super::diagnose::Restoration;
use super::examine::Rebuilt;
use super::fetcher::{PublishedFile, not_a_copy};
use super::files::input_file;
use super::writes::Writes;
use crate::checksums::{Checksums, Published, Sha256};
use crate::discover::InputFile;
use crate::display::Escaped;
use crate::error::Result;
use crate::model::edits::{EditRecord, Edits, VersionHasher};
use crate::model::{Model, Shard};
use crate::pass::{Chunk, Lane, Pass, Stage, Substitute};
use crate::plan::{Holdings, Position, Side, TargetFile};
use crate::progress::Phase;
use crate::remedy::{Flag, phrase};
use crate::source::DirCache;
use crate::storage::Buffer;
use crate::{Code, Finding};

const WHO_MAY_BE_WRONG: &str = "nothing was changed. The source may be damaged or another version, or your checksum may be wrong";

/// Uses what was recorded about the local files. A record of the download shows which version they
/// are, and any checksum is better than none.
pub(crate) fn use_local_checksums(
    dirs: &DirCache<'_>,
    published: &mut [PublishedFile<'_>],
    local: &Model,
    targets: &[TargetFile<'_>],
    edits: &Edits,
    outdated: &BTreeSet<Sha256>,
) -> Result<()> {
    if targets.len() != published.len() {
        return Ok(());
    }
    for (index, (target, file)) in targets.iter().zip(published).enumerate() {
        let (source, edits) = (target.source.model, edits.get(&index));
        if !file.is_copied_by(target, edits) {
            continue;
        }
        let own = local.files.iter().find(|own| own.path == target.path);
        let record = own.and_then(|own| Checksums::recorded_for(dirs, own));
        let is_source_edited = source.edits_of(index).is_some()
            || edits.is_some_and(|edits| has_header_after(source, index, edits));
        let is_current = |sum: &Published| !outdated.contains(&sum.sha256);
        match (&file.checksum, record.filter(is_current)) {
            (Some(theirs), Some(ours)) if theirs.sha256 == ours.sha256 => {
                // Someone may have put other weights into a file since it was downloaded.
                file.is_known_version |= !ours.predates_file
            }
            (Some(_), Some(ours)) if !ours.predates_file => {
                let origin = Escaped::path(&ours.origin);
                let reason = format!("it was downloaded with another SHA-256, says {origin}");
                return Err(not_a_copy(target.path, source, reason).into());
            }
            (Some(_), _) => {}
            (None, record) if !is_source_edited => {
                // A list may have been renewed after an edit.
                let is_of_original = |sum: &Published| {
                    edits.is_none_or(|edits| edits.versions_for(&sum.sha256).len() == 1)
                };
                let listed = Checksums::listed_for(dirs, target.path).into_iter();
                let listed = listed.filter(is_current).find(is_of_original);
                file.checksum = record.filter(|record| !record.predates_file).or(listed);
                file.is_trusted = file.checksum.as_ref().is_some_and(|sum| sum.is_from_publisher);
            }
            (None, _) => {}
        }
    }
    Ok(())
}

/// Whether the source's shard with this index is a copy of the local one with its edits.
pub(crate) fn has_header_after(source: &Model, index: usize, edits: &EditRecord) -> bool {
    let is_edited =
        |shard: &Shard| edits.bytes_of(&edits.after).starts_with(shard.header.as_bytes());
    !edits.restores_original() && source.shards.get(index).is_some_and(is_edited)
}

impl Restoration<'_, '_> {
    /// Fails if the writes would change a file that matches a checksum of its own, or would leave a
    /// file that fails a checksum which counts for more than the source does.
    pub(super) fn check_own_checksums(
        &self,
        writes: &Writes,
        edits: &Edits,
        outdated: &BTreeSet<Sha256>,
        keeps_keys: bool,
    ) -> Result<()> {
        let (dirs, holdings) = (DirCache::new(self.fetcher.engine.fs), self.holdings());
        let source = Escaped::path(&self.fetcher.source.model.label);
        for (&index, &wrong_bytes) in &writes.wrong_bytes {
            let (file, edits) = (&self.files[index], edits.get(&index));
            let (target, stat) = (&file.target, file.stat.expect("every file is there now"));
            let mut own = Checksums::listed_for(&dirs, target.path);
            own.extend(Checksums::recorded_for(&dirs, &input_file(target.path, stat)));
            own.retain(|ours| !outdated.contains(&ours.sha256));

            // The repair has been made to match this checksum, so it needs no second reading.
            let original = self.published.iter().find(|file| file.is_copied_by(target, edits));
            let matched = original.and_then(|file| file.checksum.as_ref());
            own.retain(|ours| matched.is_none_or(|matched| matched.sha256 != ours.sha256));
            // A resumed run writes some bytes again that the file has already.
            let will_change = wrong_bytes > 0 || !file.has_right_form();
            let input = input_file(&file.path, stat);
            if !own.is_empty() && will_change && !file.is_new && !file.is_marked {
                // The checksum of an original says nothing of an edited header that is damaged.
                let hashers = hashers_for(&own, edits.filter(|_| !file.has_wrong_prefix));
                let found = self.hash((&input, stat.len), None, hashers)?;
                if let Some(matching) = own.iter().find(|ours| found.contains(&ours.sha256)) {
                    return Err(not_damaged(target, &source, matching).into());
                }
            }

            let bytes = target.bytes();
            let is_source_trusted =
                self.published.iter().all(|file| file.is_trusted || !file.has_any_of(&bytes));
            own.retain(|ours| ours.is_from_publisher || !is_source_trusted);
            if own.is_empty() || keeps_keys {
                continue;
            }
            let repaired =
                Repaired { planned: &self.planned, index, source: self.rebuilt(&holdings) };
            let found =
                self.hash((&input, target.len), Some(&repaired), hashers_for(&own, edits))?;
            if let Some(failed) = own.iter().find(|ours| !found.contains(&ours.sha256)) {
                let predicate =
                    format!("would not match its own SHA-256 with the bytes of {source}");
                let problem = Finding::about(target.path, Code::ChecksumMismatch, predicate)
                    .detail(format!("expected {}", failed.describe()))
                    .detail(WHO_MAY_BE_WRONG);
                let hint = phrase![
                    "give another source with ",
                    Flag::From,
                    "; or if that checksum is out of date, remove it"
                ];
                return Err(problem.hint(hint).into());
            }
        }
        Ok(())
    }

    /// Takes the hashers over this many bytes of a file, or of its substitute.
    fn hash(
        &self,
        (file, bytes): (&InputFile, u64),
        substitute: Option<&dyn Substitute>,
        mut hashers: Vec<VersionHasher>,
    ) -> Result<Vec<Sha256>> {
        let (fetcher, len) = (self.fetcher, self.fetcher.chunk_len());
        let pass = Pass {
            files: std::slice::from_ref(file),
            substitute,
            ..fetcher.pass(Phase::Checking, fetcher)
        };
        let chunks = Box::new(Chunk::cut_file(0, 0..bytes, move |offset| offset + len));
        let stages = hashers.iter_mut().map(|hasher| hasher as &mut dyn Stage<'_>).collect();
        pass.run(vec![Lane { bytes, chunks, stages }])?;
        Ok(hashers.into_iter().map(VersionHasher::finish).collect())
    }
}

/// For a file as it is, and with each earlier header that one of these checksums may be made from.
fn hashers_for(own: &[Published], edits: Option<&EditRecord>) -> Vec<VersionHasher> {
    let mut hashers = vec![VersionHasher::new([], 0)];
    let Some(edits) = edits else { return hashers };
    let mut versions = vec![edits.after.clone()];
    for version in own.iter().flat_map(|ours| edits.versions_for(&ours.sha256)) {
        if !versions.contains(&version) {
            hashers.push(VersionHasher::new(version.slices(&edits.original), edits.after.len()));
            versions.push(version);
        }
    }
    hashers
}

fn not_damaged(
    target: &TargetFile<'_>,
    source: &impl std::fmt::Display,
    own: &Published,
) -> Finding {
    let origin = Escaped::path(&own.origin);
    let predicate = format!("differs from {source}, but it matches its own checksum in {origin}");
    let mut problem =
        Finding::about(target.path, Code::ModelsDiffer, predicate).detail(WHO_MAY_BE_WRONG);
    if !own.is_from_publisher {
        let advice =
            "if that list was made from a damaged file, remove its line, and run this again";
        problem = problem.detail(advice);
    }
    problem.hint("keep this file, unless you know that the source is newer")
}

/// The bytes that one output will have after the repair.
struct Repaired<'r> {
    planned: &'r Holdings<'r>,
    index: usize,
    source: Rebuilt<'r>,
}

impl Substitute for Repaired<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        let at = (Side::Output, Position { file: self.index, offset: chunk.offset });
        let read = |at, into: &mut [u8]| self.source.read(at, into, spare);
        self.planned.plan.read_at(&self.planned.pieces, at, into, read)
    }
}
