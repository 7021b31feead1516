//! Holds a repair against the checksums that the local files have themselves. The source's own
//! checksums may have been made from a damaged copy, or from another version.

use super::published::is_copy_of;
use crate::display::Escaped;
use crate::engine::fetch::{PublishedFile, Restoration, WorkFile, Writes};
use crate::error::{IoContext, Result};
use crate::model::checksums::{Checksums, Published, Sha256};
use crate::model::edits::{EditRecord, VersionHasher};
use crate::model::{DirCache, InputFile};
use crate::plan::Target;
use crate::progress::stop_if_cancelled;
use crate::storage::IoMode;
use crate::{Code, Finding};

pub(super) struct OwnChecksums<'a> {
    pub published: &'a [PublishedFile<'a>],
    /// The record of the edits that the first file keeps.
    pub edits: Option<&'a EditRecord>,
    /// Whether another program has changed the keys, so that no result can match an old checksum.
    pub keeps_keys: bool,
}

impl OwnChecksums<'_> {
    /// Fails if the writes would change a file that matches a checksum of its own, or would leave a
    /// file that fails a checksum which counts for more than the source does.
    pub fn check(&self, work: &Restoration<'_, '_>, writes: &Writes) -> Result<()> {
        let dirs = DirCache::new(work.context.engine.fs);
        for (&index, &wrong_bytes) in &writes.wrong_bytes {
            let (target, file) = (&work.plan.targets[index], &work.files[index]);
            let edits = self.edits.filter(|_| index == 0);
            let stat = file.stat.expect("every file is there now");
            let mut own = Checksums::listed_for(&dirs, &target.path);
            own.extend(Checksums::recorded_for(
                &dirs,
                &InputFile { path: target.path.clone(), stat, is_link: false },
            ));

            // The repair has been made to match this checksum, so it needs no second reading.
            let original = self.published.iter().find(|file| is_copy_of(target, file, edits));
            let matched = original.and_then(|file| file.checksum.as_ref());
            own.retain(|ours| matched.is_none_or(|matched| matched.sha256 != ours.sha256));
            if own.is_empty() {
                continue;
            }
            // A resumed run writes some bytes again that the file has already.
            let will_change = wrong_bytes > 0 || file.has_wrong_prefix || file.len() != target.len;
            if will_change && !file.is_new && !file.is_marked {
                self.check_is_damaged(work, target, file, edits, &own)?;
            }
            let bytes = target.source_of(0..target.len);
            let is_source_trusted =
                self.published.iter().all(|file| file.is_trusted || !file.has_any_of(&bytes));
            own.retain(|ours| ours.is_from_publisher || !is_source_trusted);
            if !own.is_empty() && !self.keeps_keys {
                check_result(work, target, edits, &own)?;
            }
        }
        Ok(())
    }

    fn check_is_damaged(
        &self,
        work: &Restoration<'_, '_>,
        target: &Target,
        file: &WorkFile,
        edits: Option<&EditRecord>,
        own: &[Published],
    ) -> Result<()> {
        let engine = work.context.engine;
        // The checksum of an original says nothing of an edited header that is damaged.
        let mut hashes = Hashes::new(edits.filter(|_| !file.has_wrong_prefix), own);
        let source = engine.fs.open(&file.path, IoMode::Buffered).or_cannot("read", &file.path)?;
        let mut bytes = Vec::new();
        for at in (0..source.len()).step_by(engine.tuning.chunk) {
            stop_if_cancelled(engine.observer)?;
            bytes.resize((source.len() - at).min(engine.tuning.chunk as u64) as usize, 0);
            source.read_at(at, &mut bytes).or_cannot("read", &file.path)?;
            hashes.update(&bytes);
        }
        let found = hashes.finish();
        let Some(matching) = own.iter().find(|ours| found.contains(&ours.sha256)) else {
            return Ok(());
        };
        let (source, origin) =
            (Escaped::path(&work.context.source.model.label), Escaped::path(&matching.origin));
        let predicate =
            format!("differs from {source}, but it matches its own checksum in {origin}");
        let mut problem = Finding::about(&target.path, Code::ModelsDiffer, predicate)
            .detail("nothing was changed. The source may be damaged or another version, or your checksum may be wrong");
        if !matching.is_from_publisher {
            problem = problem.detail(
                "if that list was made from a damaged file, remove its line, and run this again",
            );
        }
        Err(problem.hint("keep this file, unless you know that the source is newer").into())
    }
}

fn check_result(
    work: &Restoration<'_, '_>,
    target: &Target,
    edits: Option<&EditRecord>,
    own: &[Published],
) -> Result<()> {
    let mut hashes = Hashes::new(edits, own);
    work.read_repaired(target, |bytes| hashes.update(bytes))?;
    let found = hashes.finish();
    let Some(failed) = own.iter().find(|ours| !found.contains(&ours.sha256)) else { return Ok(()) };
    let source = Escaped::path(&work.context.source.model.label);
    let predicate = format!("would not match its own SHA-256 with the bytes of {source}");
    let problem = Finding::about(&target.path, Code::ChecksumMismatch, predicate)
        .detail(format!("expected {}", failed.describe()))
        .detail("nothing was changed. The source may be damaged or another version, or your checksum may be wrong");
    Err(problem
        .hint("give another source with --from; or if that checksum is out of date, remove it")
        .into())
}

/// The SHA-256 of a file as it is, and with each earlier header that a checksum may be made from.
struct Hashes(Vec<VersionHasher>);

impl Hashes {
    fn new(edits: Option<&EditRecord>, own: &[Published]) -> Self {
        let mut hashers = vec![VersionHasher::new([], 0)];
        if let Some(edits) = edits {
            let mut versions = Vec::new();
            for version in own.iter().flat_map(|ours| edits.versions_for(&ours.sha256)) {
                if version != edits.after && !versions.contains(&version) {
                    versions.push(version);
                }
            }
            for version in &versions {
                hashers.push(VersionHasher::new([&edits.bytes_of(version)[..]], edits.after.len()));
            }
        }
        Self(hashers)
    }

    fn update(&mut self, bytes: &[u8]) {
        self.0.iter_mut().for_each(|hasher| hasher.update(bytes));
    }

    fn finish(self) -> Vec<Sha256> {
        self.0.into_iter().map(VersionHasher::finish).collect()
    }
}
