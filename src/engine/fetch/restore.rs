//! Gets the right bytes for every published file, by the cheapest way first.

use std::path::Path;

use super::apply::{Applier, Writes, window_len};
use super::compare::{Comparer, OnDifference, damaged_source};
use super::context::{Context, PublishedFile, Rebuilt};
use super::examine::Examined;
use super::holdings::Holdings;
use super::journal::RepairJournal;
use super::keeper::Keeper;
use super::other_weights::OtherWeights;
use super::recognise::not_a_copy;
use super::space::SpaceNeeds;
use super::work_file::WorkFile;
use crate::display::{Escaped, Size};
use crate::error::{IoContext, Result};
use crate::job::{Claimant, Metadata};
use crate::model::check_unchanged;
use crate::pass::Substitute;
use crate::plan::{Placement, Ranges, RepairPlan, Target};
use crate::progress::{Event, stop_if_cancelled};
use crate::record::repair_journal::Record;
use crate::storage::{Buffer, IoMode, Open, if_exists};
use crate::{Code, Error, Finding};

/// What shows that the local bytes of a published file are right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    Checksum,
    /// There is no checksum, and every byte was compared with the source.
    Comparison,
    /// There is no checksum, and the scan for zeros and NaNs found nothing.
    ScanOnly,
}

/// One run of a repair, or of the part of an update that makes new files.
pub(crate) struct Restoration<'r, 'j> {
    pub context: &'r Context<'r>,
    pub plan: &'r RepairPlan,
    /// There is one for each target.
    pub files: Vec<WorkFile>,
    pub journal: &'r mut RepairJournal<'j>,
    pub claimant: &'r Claimant<'r>,
    /// A new file inherits the metadata of the file that it replaces, or else of this one.
    pub first_file: &'r Path,
    /// The local bytes that new files may be filled with.
    pub reusable: Holdings,
    /// The bytes that are known to be absent or wrong, and were not yet fetched when this run began.
    pub needed: Ranges,
    /// The bytes that may have to be compared with the source, because nothing shows what is wrong.
    pub in_doubt: Ranges,
}

impl<'r> Restoration<'r, '_> {
    fn holdings(&self) -> Holdings {
        let files = self.files.iter().map(|file| (file.path.clone(), file.len()));
        Holdings::new(files.collect(), self.plan.placements())
    }

    /// The bytes that belong into the files that `is_chosen` accepts, from where each of them ends.
    fn absent_from(&self, is_chosen: impl Fn(&WorkFile) -> bool) -> Ranges {
        let chosen = self.plan.targets.iter().zip(&self.files).filter(|(_, file)| is_chosen(file));
        let rests: Vec<_> =
            chosen.map(|(target, file)| target.source_of(file.len()..target.len)).collect();
        rests.iter().flat_map(Ranges::iter).collect()
    }

    /// The bytes that belong into the targets that `is_chosen` accepts.
    fn bytes_of(&self, is_chosen: impl Fn(&WorkFile, u64) -> bool) -> Ranges {
        let chosen = self
            .plan
            .placements()
            .filter(|p| is_chosen(&self.files[p.file], self.plan.targets[p.file].len));
        chosen.map(|placement| placement.source.clone()).collect()
    }

    /// Finds out what is wrong with the old files, and fetches no more than a few samples for that.
    pub fn diagnose(
        &mut self,
        published: &mut [PublishedFile<'_>],
    ) -> Result<Vec<Option<Evidence>>> {
        let (context, holdings) = (self.context, self.holdings());
        let absent = self.absent_from(|_| true).without(&self.journal.held());
        // A new file is read when it is complete.
        let unread = absent.or(&self.bytes_of(|file, _| file.is_new));
        let rebuilt = Rebuilt { context, holdings: &holdings, journal: self.journal };
        let examined = rebuilt.examine(&Vec::from_iter(published.iter()), &unread)?;
        let local = holdings.held().without(&unread).without(&self.journal.held());
        let mut evidence = Vec::new();
        for (file, examined) in published.iter_mut().zip(&examined) {
            let is_right =
                examined.matches(file) && !self.list_hides_gap(file, examined, &local)?;
            evidence.push(is_right.then_some(Evidence::Checksum));
        }
        let open = published.iter().zip(&evidence).filter(|(_, evidence)| evidence.is_none());
        let open_ranges: Ranges = open.map(|(file, _)| file.range.clone()).collect();
        self.recognise_files(published, &open_ranges)?;

        let mut damage = Ranges::default();
        for (file, examined) in published.iter().zip(&examined) {
            let suspect = local.and(&open_ranges).and(&file.range.clone().into());
            damage = damage.or(&context.likely_damage(examined, &suspect)?);
        }
        self.needed = absent.without(&self.reusable.held()).or(&damage);
        self.in_doubt = self
            .find_doubt(published, &examined, &damage.or(&self.journal.held()))
            .and(&open_ranges)
            .and(&local)
            .without(&damage);
        Ok(evidence)
    }

    /// Anyone may have made a list of checksums from a download that had a gap already. Such a
    /// checksum is dropped.
    fn list_hides_gap(
        &self,
        file: &mut PublishedFile<'_>,
        examined: &Examined,
        local: &Ranges,
    ) -> Result<bool> {
        let Some(checksum) = file.checksum.as_ref().filter(|_| !file.is_trusted) else {
            return Ok(false);
        };
        let zeros = examined.zero_runs.iter().cloned().collect::<Ranges>().and(local);
        if self.context.gaps_among(&zeros)?.is_empty() {
            return Ok(false);
        }
        let predicate = "was made from a file with a gap of zeros";
        let warning = Finding::about(&checksum.origin, Code::BadChecksumList, predicate);
        let warning = warning.hint("make the list again from a good copy").into_warning();
        self.context.engine.observer.on_event(Event::Warning(&warning));
        file.checksum = None;
        Ok(true)
    }

    fn recognise_files(&self, published: &[PublishedFile<'_>], open: &Ranges) -> Result<()> {
        let known: Ranges =
            published.iter().filter(|f| f.is_known_version).map(|f| f.range.clone()).collect();
        for (target, file) in self.plan.targets.iter().zip(&self.files).filter(|(_, f)| !f.is_new) {
            let bytes = target.source_of(0..target.len);
            let may_change =
                file.has_wrong_prefix || file.len() != target.len || !bytes.and(open).is_empty();
            let is_known = !bytes.is_empty() && bytes.without(&known).is_empty();
            if may_change && !is_known && !self.context.recognises(target, &file.path)? {
                let reason = "no sample of its data is as in the source".into();
                return Err(not_a_copy(&target.path, self.context.source.model, reason).into());
            }
        }
        Ok(())
    }

    /// `patched` are the bytes that pieces replace.
    fn find_doubt(
        &self,
        published: &[PublishedFile<'_>],
        examined: &[Examined],
        patched: &Ranges,
    ) -> Ranges {
        let is_overwritten =
            |file: &WorkFile, len| !file.is_new && (file.has_wrong_prefix || file.len() > len);
        let overwritten = patched.and(&self.holdings().held()).or(&self.bytes_of(is_overwritten));
        let is_incomplete =
            |(target, file): (&Target, &WorkFile)| file.is_new || file.len() < target.len;
        let has_known_fault =
            !overwritten.is_empty() || self.plan.targets.iter().zip(&self.files).any(is_incomplete);
        let mut doubt = Vec::new();
        for (file, examined) in published.iter().zip(examined) {
            let is_in_doubt = if file.checksum.is_some() {
                examined.sha256.is_some() && !file.has_any_of(&self.needed)
            } else {
                // To download a whole model only to compare it is the last resort.
                !self.context.is_costly || !has_known_fault || file.has_any_of(&overwritten)
            };
            doubt.extend(is_in_doubt.then(|| file.range.clone()));
        }
        doubt.into_iter().collect()
    }

    /// Fails unless the files that are likely to change may be written, and all that is needed fits.
    pub fn preflight(&self, published: &[PublishedFile<'_>]) -> Result<()> {
        let engine = self.context.engine;
        // A local source without a checksum is compared with every file, and that costs no download.
        let is_worth_refusing =
            |file: &&PublishedFile<'_>| file.checksum.is_some() || self.context.is_costly;
        let to_compare: Ranges =
            published.iter().filter(is_worth_refusing).map(|file| file.range.clone()).collect();
        let likely_wrong = self.in_doubt.and(&to_compare).or(&self.needed).or(&self.journal.held());
        let mut needs = SpaceNeeds::new(engine);
        let for_journal = self.needed.without(&self.absent_from(|file| file.is_new));
        // Pieces are moved from the journal to the files, so only a few are in both at once. An
        // interrupted run may have taken that room already.
        let most_in_both = if self.journal.is_resumed { 0 } else { 2 * window_len(engine) };
        let in_both = for_journal.bytes().min(most_in_both);
        needs.add(&self.journal.path, for_journal.bytes() + in_both, 0)?;
        for (target, file) in self.plan.targets.iter().zip(&self.files) {
            let is_short = file.len() < target.len;
            let bytes = target.source_of(0..target.len);
            if file.len() != target.len
                || file.has_wrong_prefix
                || !bytes.and(&likely_wrong).is_empty()
            {
                file.claim(engine.fs, self.claimant)?;
            }
            if is_short {
                // Without holes, a file takes its whole length as soon as its end is written.
                let grows_at_once = file.is_new || !needs.volume_of(&file.path)?.traits.has_holes;
                needs.add(
                    &file.path,
                    if grows_at_once { target.len - file.len() } else { 1 },
                    target.len,
                )?;
            }
        }
        needs.check()
    }

    /// Fetches until every published file is right with the journal laid over it. No byte that the
    /// user had is changed.
    pub fn fetch(
        &mut self,
        published: &[PublishedFile<'_>],
        known: Vec<Option<Evidence>>,
    ) -> Result<Vec<Evidence>> {
        let mut evidence = known;
        let Err(error) = self.settle_all(published, &mut evidence) else {
            return Ok(evidence
                .into_iter()
                .map(|each| each.expect("every file has been settled"))
                .collect());
        };
        // This status blames the data of the source, and any other leaves what it has sent in good standing.
        if error.code().exit_status() != 1 {
            return Err(error);
        }
        let unproved = published
            .iter()
            .zip(&evidence)
            .filter(|(_, evidence)| **evidence != Some(Evidence::Checksum));
        Err(self.reject(&unproved.map(|(file, _)| file.range.clone()).collect(), error))
    }

    fn settle_all(
        &mut self,
        published: &[PublishedFile<'_>],
        evidence: &mut [Option<Evidence>],
    ) -> Result<()> {
        let (fs, of_new_files) = (self.context.engine.fs, self.bytes_of(|file, _| file.is_new));
        self.context.fetch(&self.needed.without(&of_new_files), self.journal)?;
        // The old files go first, since they may still turn out to be of another version.
        self.settle(published, evidence, |file| !file.has_any_of(&of_new_files))?;
        for (target, file) in
            self.plan.targets.iter().zip(&mut self.files).filter(|(_, f)| f.is_new)
        {
            let replaced = file.destination.as_deref().filter(|path| fs.stat(path).is_ok());
            let metadata = Metadata::of_replaced(fs, replaced.unwrap_or(self.first_file))?;
            self.context.fill(target, file, &self.reusable, &metadata, self.journal)?;
        }
        self.settle(published, evidence, |_| true)
    }

    fn settle(
        &mut self,
        published: &[PublishedFile<'_>],
        evidence: &mut [Option<Evidence>],
        is_due: impl Fn(&PublishedFile<'_>) -> bool,
    ) -> Result<()> {
        let (context, holdings) = (self.context, self.holdings());
        let due: Vec<_> = (0..published.len())
            .filter(|&i| evidence[i].is_none() && is_due(&published[i]))
            .collect();
        // A file that is in doubt has just been hashed, and nothing has been fetched for it since.
        let needs_hash = |&index: &usize| {
            let file = &published[index];
            file.checksum.is_some() && !file.has_any_of(&self.in_doubt)
        };
        let to_hash: Vec<_> = due.iter().copied().filter(needs_hash).collect();
        let files: Vec<_> = to_hash.iter().map(|&index| &published[index]).collect();
        let rebuilt = Rebuilt { context, holdings: &holdings, journal: self.journal };
        let examined = rebuilt.examine(&files, &Ranges::default())?;
        for (&index, examined) in to_hash.iter().zip(&examined) {
            let file = &published[index];
            let mut is_right = examined.matches(file);
            // An unfinished download may have gaps, and so may a new file after a power cut.
            let in_new_files = self.bytes_of(|f, _| f.is_new).and(&file.range.clone().into());
            if !is_right {
                let damage =
                    context.likely_damage(examined, &in_new_files.without(&self.journal.held()))?;
                context.fetch(&damage, self.journal)?;
                let rebuilt = Rebuilt { context, holdings: &holdings, journal: self.journal };
                is_right = !damage.is_empty() && rebuilt.examine_one(file)?.matches(file);
            }
            evidence[index] = is_right.then_some(Evidence::Checksum);
        }
        for index in due {
            let file = &published[index];
            // The file counts as settled only when it has passed the scan too.
            let found = match evidence[index].take() {
                Some(found) => found,
                None => self.compare_twice(file, &holdings)?,
            };
            self.check_source_for_damage(file, &holdings)?;
            evidence[index] = Some(found);
        }
        Ok(())
    }

    /// A server may send a range wrongly once, and an earlier run may have kept such a range. So a
    /// file that fails its checksum is compared again, with nothing believed that was fetched for it.
    fn compare_twice(&mut self, file: &PublishedFile<'_>, holdings: &Holdings) -> Result<Evidence> {
        let may_be_cured = self.context.is_costly || self.journal.is_resumed;
        match self.compare(file, holdings) {
            Err(error) if error.code() == Code::ChecksumMismatch && may_be_cured => {}
            outcome => return outcome,
        }
        let warning =
            Finding::about(file.path, Code::ChecksumMismatch, "was fetched with wrong bytes");
        let warning = warning.hint("gguf is fetching them once more").into_warning();
        self.context.engine.observer.on_event(Event::Warning(&warning));
        self.journal.append(Record::Forget(file.range.clone()))?;
        self.compare(file, holdings)
    }

    fn compare(&mut self, file: &PublishedFile<'_>, holdings: &Holdings) -> Result<Evidence> {
        let (context, whole) = (self.context, Ranges::from(file.range.clone()));
        let confirmed = Rebuilt { context, holdings, journal: self.journal }.confirmed(file)?;
        let unconfirmed = whole.without(&confirmed);
        let mut rest = unconfirmed.clone();
        if file.checksum.is_none() && self.in_doubt.and(&whole).is_empty() {
            rest = rest.and(&self.bytes_of(|file, _| file.is_new));
        }
        let is_all_compared = unconfirmed.without(&rest).and(&holdings.held()).is_empty();
        let evidence = if is_all_compared { Evidence::Comparison } else { Evidence::ScanOnly };
        // A download that started again is too long, and has all its later tensors in wrong places.
        let own_files = self.plan.targets.iter().zip(&self.files);
        let exempt: Vec<_> = own_files
            .filter(|(target, own)| own.is_new || own.len() > target.len)
            .map(|(_, own)| &*own.path)
            .collect();
        let may_be_other_version = |path: &Path| !file.is_known_version && !exempt.contains(&path);
        let in_damaged = self.bytes_of(|file, _| file.has_damaged_header);
        let other_weights = OtherWeights::new(!in_damaged.and(&whole).is_empty());
        let mut comparer = Comparer {
            context,
            holdings,
            journal: self.journal,
            may_be_other_version: &may_be_other_version,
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
            && (Rebuilt { context, holdings, journal: comparer.journal })
                .examine_one(file)?
                .matches(file)
        {
            return Ok(Evidence::Checksum);
        }
        // Each stop costs a reading of the whole file, so the stops get rarer while they fail.
        let mut least = 0;
        loop {
            comparer.compare(&rest, OnDifference::KeepAndStopAfter(least))?;
            rest = rest.without(&comparer.settled.iter().cloned().collect());
            let examined =
                Rebuilt { context, holdings, journal: comparer.journal }.examine_one(file)?;
            if examined.matches(file) {
                return Ok(Evidence::Checksum);
            }
            if rest.is_empty() {
                let found = hex::encode(examined.sha256.unwrap_or_default());
                let problem =
                    Finding::about(file.path, Code::ChecksumMismatch, "does not match its SHA-256")
                        .detail(format!("expected {}", checksum.describe()))
                        .detail(format!("found    {found}"))
                        .detail(
                            "the source has sent wrong bytes, so the local model was not changed",
                        )
                        .hint("try again later, or give another source with --from");
                return Err(problem.into());
            }
            least = (2 * least).max(context.chunk_len());
        }
    }

    fn check_source_for_damage(
        &mut self,
        file: &PublishedFile<'_>,
        holdings: &Holdings,
    ) -> Result<()> {
        let fetched = self.journal.held().or(&self.bytes_of(|file, _| file.is_new));
        let (shard, _) = self.context.source.locate(file.range.start);
        let is_whole_shard = file.range.end - file.range.start == shard.len;
        if file.is_trusted || !is_whole_shard || !file.has_any_of(&fetched) {
            return Ok(());
        }
        let damage =
            Rebuilt { context: self.context, holdings, journal: self.journal }.damage(file)?;
        Error::unless_empty(damage.into_iter().map(damaged_source).collect())
    }

    /// Drops all that was fetched of these ranges, because `error` shows that the source is bad.
    pub fn reject(&mut self, ranges: &Ranges, error: Error) -> Error {
        match self.forget(ranges) {
            Ok(()) => error,
            Err(later) => error.and(later.into_problems().into_iter().map(Finding::into_warning)),
        }
    }

    fn forget(&mut self, ranges: &Ranges) -> Result<()> {
        if !self.journal.exists() {
            return Ok(());
        }
        ranges.iter().try_for_each(|range| self.journal.append(Record::Forget(range)))?;
        self.journal.sync()?;
        let fs = self.context.engine.fs;
        for (target, own) in self.plan.targets.iter().zip(&self.files).filter(|(_, own)| own.is_new)
        {
            let first_rejected =
                |p: &Placement| p.within_source(&ranges.within(p.source.clone()).next()?);
            let Some(first) = target.placements.iter().find_map(first_rejected) else { continue };
            let stat = if_exists(fs.stat(&own.path)).or_cannot("check", &own.path)?;
            if stat.is_some_and(|stat| first.offset < stat.len) {
                let sink = fs.open_sink(&own.path, Open::UpdateReadOnly, IoMode::Buffered);
                sink.and_then(|sink| sink.set_len(first.offset)).or_cannot("shorten", &own.path)?;
            }
        }
        Ok(())
    }

    fn applier(&self) -> Applier<'_> {
        Applier {
            engine: self.context.engine,
            plan: self.plan,
            files: &self.files,
            claimant: self.claimant,
        }
    }

    /// What `apply` has to write, now that `fetch` has verified it.
    pub fn find_writes(&self) -> Result<Writes> {
        self.applier().find_writes(self.journal)
    }

    /// Without a `keeper`, the bytes that are overwritten are given up.
    pub fn apply(&mut self, writes: &Writes, keeper: Option<&mut Keeper<'_>>) -> Result<()> {
        let Self { context, plan, claimant, .. } = *self;
        stop_if_cancelled(context.engine.observer)?;
        check_unchanged(context.engine.fs, &context.source.model.files)?;
        Applier { engine: context.engine, plan, files: &self.files, claimant }.apply(
            writes,
            self.journal,
            keeper,
        )
    }

    /// Gives `visit` the bytes that this target will have after the repair, in order.
    pub fn read_repaired(&self, target: &Target, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let (context, holdings) = (self.context, &self.holdings());
        let rebuilt = Rebuilt { context, holdings, journal: self.journal };
        let (mut at, mut bytes, mut spare) =
            (target.prefix.len() as u64, Vec::new(), Buffer::default());
        visit(&target.prefix);
        for placement in &target.placements {
            visit(&vec![0; (placement.offset - at) as usize]);
            for chunk in context.chunks(placement.source.clone()) {
                stop_if_cancelled(context.engine.observer)?;
                bytes.resize(chunk.len, 0);
                rebuilt.fill(&chunk, &mut bytes, &mut spare)?;
                visit(&bytes);
            }
            at = placement.in_file().end;
        }
        visit(&vec![0; target.len.saturating_sub(at) as usize]);
        Ok(())
    }

    pub fn warn_of_comparison(&self, published: &[PublishedFile<'_>]) -> Option<Finding> {
        let unchecked = published.iter().filter(|file| file.checksum.is_none());
        let bytes = self.in_doubt.and(&unchecked.map(|file| file.range.clone()).collect()).bytes();
        let (source, size) =
            (Escaped::path(&self.context.source.model.label), Size(bytes).decimal());
        let message =
            format!("{source} has no checksum, so {size} has to be fetched to compare it");
        let warning = Finding::error(Code::ChecksumMissing, message)
            .hint("with a list of SHA-256 checksums in --checksums FILE, only the wrong bytes are fetched");
        (self.context.is_costly && bytes > 0).then(|| warning.into_warning())
    }
}
