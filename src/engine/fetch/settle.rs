//! Gets the right bytes for every published file, by the cheapest way first. No byte that the user had
//! is changed here.

use super::compare::{Comparer, OnDifference, damaged_source};
use super::diagnose::{Policy, Restoration};
use super::examine::Rebuilt;
use super::fetcher::{FileEvidence, PublishedFile};
use super::job::blames_the_data;
use super::other_weights::OtherWeights;
use super::writes::Writes;
use crate::error::Result;
use crate::job::{Evidence, Verified, own_file};
use crate::plan::{Holdings, Ranges, Span};
use crate::progress::Phase;
use crate::record::RepairRecord;
use crate::remedy::{Flag, phrase};
use crate::{Code, Error, Finding};

/// Only `Restoration::fetch` gives one.
pub(crate) struct Proof {
    pub(super) verified: Verified,
    /// What has to be written, for the files to be as they were verified.
    pub(super) writes: Writes,
}

/// A file has evidence when this run has read it from the disk, with the journal laid over it.
impl Evidence for Vec<PublishedFile<'_>> {
    fn allows_commit(&self) -> bool {
        self.iter().all(|file| file.evidence.is_some())
    }
}

impl Restoration<'_, '_> {
    /// Fetches until every published file is right with the journal laid over it.
    pub fn fetch(&mut self) -> Result<Proof> {
        if let Some(steps) = self.steps() {
            self.replace_one_by_one(steps)?;
        }
        if let Err(error) = self.settle_all() {
            return Err(self.reject(&self.blamed_by(&error), error));
        }
        let writes = self.find_writes(|_| true)?;
        if self.only_completes() {
            self.check_has_no_losses(&writes)?;
        }
        if let Policy::Mend { edits, outdated, keeps_keys } = self.policy
            && let Err(error) = self.check_own_checksums(&writes, edits, outdated, keeps_keys)
        {
            return Err(self.reject(&self.published_bytes(|_| true), error));
        }
        Ok(Proof { verified: Verified::by(&self.published)?, writes })
    }

    /// The bytes of the source that are in doubt after this failure.
    fn blamed_by(&self, error: &Error) -> Ranges {
        let is_unproved = |file: &PublishedFile<'_>| file.evidence != Some(FileEvidence::Checksum);
        if !self.only_completes() {
            return self.published_bytes(is_unproved);
        }
        // A download keeps all its other files. If a local file is at fault, that is every one.
        let is_named = |file: &PublishedFile<'_>| {
            error.problems().iter().any(|problem| problem.file.as_deref() == Some(file.path))
        };
        self.published_bytes(|file| is_unproved(file) && is_named(file))
    }

    pub(super) fn rebuilt<'s>(&'s self, holdings: &'s Holdings<'s>) -> Rebuilt<'s> {
        Rebuilt { fetcher: self.fetcher, holdings, journal: self.journal }
    }

    fn settle_all(&mut self) -> Result<()> {
        if !self.is_replacing() && !self.old_files.is_empty() {
            self.claim_old_files()?;
        }
        if !self.put_off.is_empty() {
            self.fill_while_hashing(&self.unfilled())?;
        }
        let of_new_files = self.bytes_of(|file| file.is_new);
        self.fetch_pieces(&self.needed.without(&of_new_files))?;
        // The old files go first, since they may still turn out to be of another version.
        self.settle(|file| !file.has_any_of(&of_new_files))?;
        if self.only_completes() {
            self.check_has_no_losses(&self.find_writes(|index| !self.files[index].is_new)?)?;
        }
        self.fill(&self.unfilled())?;
        self.settle(|_| true)
    }

    /// The indexes of the new files that this run has not completed yet.
    fn unfilled(&self) -> Vec<usize> {
        (0..self.files.len())
            .filter(|&i| self.files[i].is_new && !self.files[i].is_filled)
            .collect()
    }

    fn fetch_pieces(&mut self, ranges: &Ranges) -> Result<()> {
        if ranges.is_empty() {
            return Ok(());
        }
        let (fetcher, pass) = (self.fetcher, self.fetcher.pass(Phase::Fetching, self.fetcher));
        let journal = &mut *self.journal;
        fetcher.for_each_chunk(pass, ranges.iter().collect(), |chunk, bytes| {
            journal.append(RepairRecord::Piece(fetcher.range_of(chunk).start, bytes))
        })?;
        journal.sync()
    }

    pub(super) fn settle(
        &mut self,
        is_due: impl Fn(&PublishedFile<'_>) -> bool + Copy,
    ) -> Result<()> {
        let (holdings, published) = (&self.holdings(), self.published.clone());
        let due = published
            .iter()
            .enumerate()
            .filter(move |(_, file)| file.evidence.is_none() && is_due(file));
        // A file that is in doubt has just been hashed, and nothing has been fetched for it since.
        let mut to_hash = Vec::from_iter(due.clone());
        to_hash.retain(|(_, file)| file.checksum.is_some() && !file.has_any_of(&self.in_doubt));
        let files = to_hash.iter().map(|&(_, file)| file);
        let examined = self.rebuilt(holdings).examine(files, &Ranges::default())?;
        for ((index, file), examined) in to_hash.into_iter().zip(examined) {
            let mut is_right = examined.matches(file);
            if !is_right {
                // An unfinished download may have gaps, and so may a new file after a power cut.
                let in_new_files = self.bytes_of(|own| own.is_new).and(&file.range.clone().into());
                let suspect = in_new_files.without(&self.journal.held());
                let damage = examined.likely_damage(self.fetcher, &suspect)?;
                self.fetch_pieces(&damage)?;
                is_right =
                    !damage.is_empty() && self.rebuilt(holdings).examine_one(file)?.matches(file);
            }
            self.published[index].evidence = is_right.then_some(FileEvidence::Checksum);
        }
        for (index, file) in due {
            // The file counts as settled only when it has passed the scan too.
            let found = match self.published[index].evidence.take() {
                Some(found) => found,
                None => self.compare_twice(file, holdings)?,
            };
            self.check_source_for_damage(file, holdings)?;
            self.published[index].evidence = Some(found);
        }
        Ok(())
    }

    /// A server may send a range wrongly once, and an earlier run may have kept such a range. So a
    /// file that fails its checksum is compared again, with nothing believed that was fetched for it.
    fn compare_twice(
        &mut self,
        file: &PublishedFile<'_>,
        holdings: &Holdings<'_>,
    ) -> Result<FileEvidence> {
        let error = match self.compare(file, holdings) {
            Err(error) if error.code() == Code::ChecksumMismatch => error,
            outcome => return outcome,
        };
        let fs = self.fetcher.engine.fs;
        if let Some(copy) = fs.stored_copy(file.path)
            && fs.turn_to_server(file.path)
        {
            // Other programs do not check what they store.
            let warning = Finding::about(&copy, Code::StoredCopy, "is damaged");
            self.warn(warning.hint("gguf is fetching that file from the server instead"));
        } else if self.fetcher.is_costly || self.journal.is_resumed {
            let warning =
                Finding::about(file.path, Code::ChecksumMismatch, "was fetched with wrong bytes");
            self.warn(warning.hint("gguf is fetching them once more"));
        } else {
            return Err(error);
        }
        self.journal.append(RepairRecord::Forget(file.range.clone()))?;
        self.compare(file, holdings)
    }

    fn compare(
        &mut self,
        file: &PublishedFile<'_>,
        holdings: &Holdings<'_>,
    ) -> Result<FileEvidence> {
        let (fetcher, whole) = (self.fetcher, Ranges::from(file.range.clone()));
        let confirmed = self.rebuilt(holdings).confirmed(file)?;
        let unconfirmed = whole.without(&confirmed);
        let mut rest = unconfirmed.clone();
        if file.checksum.is_none() && self.in_doubt.and(&whole).is_empty() {
            rest = rest.and(&self.bytes_of(|file| file.is_new));
        }
        let is_all_compared = unconfirmed.without(&rest).and(&holdings.held()).is_empty();
        let evidence =
            if is_all_compared { FileEvidence::Comparison } else { FileEvidence::ScanOnly };
        // A download that started again is too long, and has all its later tensors in wrong places.
        let in_place = self.files.iter().filter(|own| !own.is_new && own.len() <= own.target.len);
        let unknown = in_place.filter(|_| !file.is_known_version).map(|own| &*own.path);
        let in_damaged = self.bytes_of(|file| file.has_damaged_header);
        let other_weights = OtherWeights::new(!in_damaged.and(&whole).is_empty());
        let mut comparer = Comparer {
            fetcher,
            holdings,
            journal: self.journal,
            may_be_other_version: unknown.collect(),
            has_trusted_checksum: file.is_trusted,
            other_weights,
            settled: Vec::new(),
        };
        let Some(checksum) = &file.checksum else {
            comparer.compare(&rest, OnDifference::Keep)?;
            return Ok(evidence);
        };
        // A merged model has no place for bytes between a header and the data, or after the data.
        let unplaced = rest.without(&holdings.held());
        rest = rest.without(&unplaced);
        if comparer.compare(&unplaced, OnDifference::Keep)?
            && comparer.rebuilt().examine_one(file)?.matches(file)
        {
            return Ok(FileEvidence::Checksum);
        }
        // Each stop costs a reading of the whole file, so the stops get rarer while they fail.
        let mut least = 0;
        loop {
            comparer.compare(&rest, OnDifference::KeepAndStopAfter(least))?;
            rest = rest.without(&comparer.settled.iter().cloned().collect());
            let examined = comparer.rebuilt().examine_one(file)?;
            if examined.matches(file) {
                return Ok(FileEvidence::Checksum);
            }
            if rest.is_empty() {
                let found = hex::encode(examined.sha256.unwrap_or_default());
                let predicate = "does not match its SHA-256";
                let problem = Finding::about(file.path, Code::ChecksumMismatch, predicate)
                    .detail(format!("expected {}", checksum.describe()))
                    .detail(format!("found    {found}"));
                return Err(advice_on_bad_source(problem, self.policy).into());
            }
            least = (2 * least).max(fetcher.chunk_len());
        }
    }

    fn check_source_for_damage(
        &self,
        file: &PublishedFile<'_>,
        holdings: &Holdings<'_>,
    ) -> Result<()> {
        let fetched = self.journal.held().or(&self.bytes_of(|file| file.is_new));
        let (shard, _) = self.fetcher.source.locate(file.range.start);
        let is_whole_shard = file.range.end - file.range.start == shard.len;
        if file.is_trusted || !is_whole_shard || !file.has_any_of(&fetched) {
            return Ok(());
        }
        let damage = self.rebuilt(holdings).damage(file)?;
        Error::unless_empty(damage.into_iter().map(damaged_source).collect())
    }

    /// Drops all that was fetched of these ranges, if `error` shows that the source is bad.
    pub(super) fn reject(&mut self, ranges: &Ranges, error: Error) -> Error {
        if !blames_the_data(&error) {
            return error;
        }
        match self.forget(ranges) {
            Ok(()) => error,
            Err(later) => error.and(later.into_problems().into_iter().map(Finding::into_warning)),
        }
    }

    fn forget(&mut self, ranges: &Ranges) -> Result<()> {
        if !self.journal.exists() {
            return Ok(());
        }
        ranges.iter().try_for_each(|range| self.journal.append(RepairRecord::Forget(range)))?;
        self.journal.sync()?;
        let (fs, source) = (self.fetcher.engine.fs, self.fetcher.source);
        let first_rejected = |span: &Span| {
            let whole = source.range_of(span);
            Some(span.at.output.offset + (ranges.within(whole.clone()).next()?.start - whole.start))
        };
        for own in self.files.iter().filter(|own| own.is_new) {
            if let Some(end) = own.target.spans.iter().find_map(first_rejected)
                && fs.target(&own.path)?.is_some_and(|stat| end < stat.len)
            {
                own_file(fs, &own.path).open_after(end)?;
            }
        }
        Ok(())
    }
}

fn advice_on_bad_source(problem: Finding, policy: Policy<'_>) -> Finding {
    let other_source = phrase!["try again later, or give another source with ", Flag::From];
    match policy {
        Policy::Complete => problem
            .detail("the source has sent wrong bytes, so gguf has not kept this file")
            .hint("try again later, or use another server"),
        Policy::Replace { namesakes: Some(_), .. } => problem
            .detail("the source has sent wrong bytes, so the old file was kept")
            .hint(other_source),
        _ => problem
            .detail("the source has sent wrong bytes, so the local model was not changed")
            .hint(other_source),
    }
}
