//! Finds out what the local files lack.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::examine::{Examined, Rebuilt};
use super::fetcher::{Fetcher, FileEvidence, PublishedFile, not_a_copy};
use super::job::FetchJob;
use super::journal::RepairJournal;
use super::work_file::{WorkFile, surviving_files};
use crate::checksums::Sha256;
use crate::discover::InputFile;
use crate::display::{Escaped, Size};
use crate::error::Result;
use crate::job::{Claimant, Writable};
use crate::model::edits::Edits;
use crate::plan::{Holdings, Plan, Ranges};
use crate::progress::Event;
use crate::record::Replacement;
use crate::remedy::{Flag, phrase};
use crate::source::DirCache;
use crate::{Code, Finding};

/// What becomes of a local byte that disagrees with the source.
#[derive(Clone, Copy)]
pub(crate) enum Policy<'p> {
    /// It is damage, so it is overwritten where it is.
    Mend {
        /// The records of the edits that the files keep.
        edits: &'p Edits,
        /// The checksums from before a surgery.
        outdated: &'p BTreeSet<Sha256>,
        /// Whether another program has changed the keys, so that no result can match an old checksum.
        keeps_keys: bool,
    },
    /// It is of the old version, so its file stays whole until a new one has been verified.
    Replace {
        replacement: &'p Replacement,
        reusable: &'p Holdings<'p>,
        /// Where the old version has the tensors of the new one, if it is to go one file at a time.
        namesakes: Option<&'p Holdings<'p>>,
    },
    /// It may be of another version, so the run stops. Only missing bytes and gaps are filled.
    Complete,
}

/// What was wrong with one local file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileRepair {
    /// The file.
    pub path: PathBuf,
    /// Whether it is made anew: it was missing, or an update replaces it.
    pub is_new: bool,
    /// Whether it is made anew because it was empty, or had a server's error page in it.
    pub is_not_gguf: bool,
    /// Whether its header was not the right one.
    pub has_wrong_header: bool,
    /// How many bytes it lacked at its end.
    pub missing_bytes: u64,
    /// How many bytes it had after its proper end.
    pub extra_bytes: u64,
    /// How long its damaged areas were together.
    pub damaged_bytes: u64,
    /// Whether only a comparison with the source can show what is wrong with it, if anything is.
    pub is_in_doubt: bool,
    /// How much of it is taken from an unfinished download, or from the old version.
    pub reused_bytes: u64,
    /// The unfinished download that was used.
    pub unfinished_download: Option<PathBuf>,
    /// How much was fetched for it. In a dry run, this is how much is known to be needed.
    pub fetched_bytes: u64,
}

/// One run of a plan. Its steps are `diagnose`, `preflight`, `fetch` and `commit`.
pub(crate) struct Restoration<'r, 'j> {
    pub(super) fetcher: &'r Fetcher<'r>,
    pub(super) journal: &'r mut RepairJournal<'j>,
    pub(super) claimant: &'r Claimant<'r>,
    pub(super) places: &'r [PathBuf],
    pub(super) policy: Policy<'r>,
    /// What the files will hold in the end.
    pub(super) planned: Holdings<'r>,
    /// There is one for each output of the plan.
    pub(super) files: Vec<WorkFile<'r>>,
    /// The files that the commit has claimed, by their indexes.
    pub(super) claimed: BTreeMap<usize, Writable<'r>>,
    /// Each of these is replaced by the new file of its name, or else deleted.
    pub(super) old_files: Vec<InputFile>,
    /// The local bytes that new files may be filled with.
    pub(super) reusable: Holdings<'r>,
    /// The published files that this run has to check.
    pub published: Vec<PublishedFile<'r>>,
    /// The others, which lie in old files that have just been read and stay as they are.
    pub unchanged: Vec<PublishedFile<'r>>,
    /// Those that look whole, and are hashed only while the missing files are downloaded.
    pub(super) put_off: Vec<PublishedFile<'r>>,
    /// The bytes that are known to be absent or wrong, and were not yet fetched when this run began.
    pub needed: Ranges,
    /// The bytes that may have to be compared with the source, because nothing shows what is wrong.
    pub in_doubt: Ranges,
    /// The space that the run needs after this job, for files beside these.
    pub room_for_later: u64,
    /// What is wrong with the files. Until the commit, these are guesses.
    pub faults: Vec<FileRepair>,
    /// The files that the commit has changed or made, and the old ones that it has deleted.
    pub changed: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    /// The observer has been told of these already.
    pub warnings: Vec<Finding>,
}

impl<'r, 'j> Restoration<'r, 'j> {
    /// Finds out what is wrong with the old files, and fetches no more than a few samples for that.
    /// A dry run reads all that it needs for a whole answer, since no later step will.
    pub fn diagnose(
        job: &'r mut FetchJob<'j>,
        plan: &'r Plan,
        policy: Policy<'r>,
        is_dry_run: bool,
    ) -> Result<Self> {
        let FetchJob { fetcher, journal, published, claimant, places } = job;
        let (fs, source) = (fetcher.engine.fs, fetcher.source);
        let planned = Holdings::new(source, plan.clone());
        let (mut files, mut old_files) = (Vec::new(), Vec::new());
        let reusable = match policy {
            Policy::Mend { .. } | Policy::Complete => {
                let dirs = &DirCache::new(fs);
                for target in source.targets(plan) {
                    files.push(WorkFile::to_mend(fetcher, journal, dirs, target, &mut old_files)?);
                }
                let downloads = files.iter().map(|file| file.download.clone().unwrap_or_default());
                planned.in_files(downloads)
            }
            Policy::Replace { replacement, reusable, .. } => {
                old_files = surviving_files(fs, replacement, &journal.path)?;
                let data = &source.tensor_data();
                for target in source.targets(plan) {
                    files.push(WorkFile::to_replace(journal, reusable, data, target, &old_files)?);
                }
                Holdings::new(source, reusable.plan.clone())
            }
        };
        let stays = |file: &WorkFile<'_>| old_files.iter().any(|old| old.path == file.path);
        let open =
            files.iter().filter(|file| !stays(file)).flat_map(|file| file.target.bytes()).collect();
        old_files.retain(|old| files.iter().all(|file| file.path != old.path));
        let is_unchanged =
            |file: &PublishedFile<'_>| file.evidence.is_some() && !file.has_any_of(&open);
        let (unchanged, mut published): (_, Vec<_>) =
            published.iter().cloned().partition(is_unchanged);
        // What has been found in the old files says nothing about their copies.
        published.iter_mut().for_each(|file| file.evidence = None);
        let mut run = Self {
            fetcher,
            journal,
            claimant,
            places,
            policy,
            planned,
            files,
            claimed: BTreeMap::new(),
            old_files,
            reusable,
            published,
            unchanged,
            put_off: Vec::new(),
            needed: Ranges::default(),
            in_doubt: Ranges::default(),
            room_for_later: 0,
            faults: Vec::new(),
            changed: Vec::new(),
            deleted: Vec::new(),
            warnings: Vec::new(),
        };
        if run.only_completes() {
            run.check_forms_agree()?;
        }
        // A download could not mend what a late hash finds, so it has to know that first.
        if matches!(policy, Policy::Mend { .. }) && !is_dry_run {
            run.put_off_hashing()?;
        }
        run.examine_files()?;
        // With no room for a copy of an unfinished download, that file itself becomes the shard.
        if run.files.iter().any(|file| file.download.is_some())
            && run.space_needs()?.check().is_err_and(|error| error.code() == Code::NoSpace)
        {
            run.files.iter_mut().try_for_each(|file| file.take_over_download(fs))?;
            run.examine_files()?;
        }
        run.faults = run.list_faults();
        Ok(run)
    }

    /// For a run that has begun to fetch, and has then found more that is wrong.
    pub(super) fn diagnose_again(&mut self) -> Result<()> {
        for file in self.files.iter_mut().filter(|file| file.is_new) {
            file.stat = self.fetcher.engine.fs.target(&file.path)?;
            file.find_holes(self.fetcher.engine.fs);
        }
        self.examine_files()?;
        self.faults = self.list_faults();
        self.preflight()
    }

    /// What the files hold now.
    pub(super) fn holdings(&self) -> Holdings<'r> {
        self.planned.in_files(self.files.iter().map(|file| (file.path.clone(), file.len())))
    }

    /// The bytes that belong into the files that `is_chosen` accepts.
    pub(super) fn bytes_of(&self, is_chosen: impl Fn(&WorkFile<'_>) -> bool) -> Ranges {
        let chosen = self.files.iter().filter(|file| is_chosen(file));
        chosen.flat_map(|file| file.target.bytes()).collect()
    }

    /// The bytes of the published files that `is_chosen` accepts.
    pub(super) fn published_bytes(&self, is_chosen: impl Fn(&PublishedFile<'_>) -> bool) -> Ranges {
        self.published.iter().filter(|file| is_chosen(file)).map(|f| f.range.clone()).collect()
    }

    pub(super) fn warn(&mut self, warning: Finding) {
        let warning = warning.into_warning();
        self.fetcher.engine.observer.on_event(Event::Warning(&warning));
        self.warnings.push(warning);
    }

    fn examine_files(&mut self) -> Result<()> {
        let (fetcher, holdings, fetched) = (self.fetcher, &self.holdings(), self.journal.held());
        let absent: Ranges = self.files.iter().flat_map(WorkFile::absent).collect();
        let absent = absent.without(&fetched);
        // A new file is read when it is complete.
        let unread = absent.or(&self.bytes_of(|file| file.is_new));
        let rebuilt = Rebuilt { fetcher, holdings, journal: self.journal };
        let is_unproved = |index: &usize| self.published[*index].evidence.is_none();
        let indexes = Vec::from_iter((0..self.published.len()).filter(is_unproved));
        let examined = rebuilt.examine(indexes.iter().map(|&i| &self.published[i]), &unread)?;
        let examined = Vec::from_iter(indexes.into_iter().zip(examined));
        let local = holdings.held().without(&unread).without(&fetched);
        for &(index, ref examined) in &examined {
            let file = &self.published[index].clone();
            if examined.matches(file) && self.list_hides_gap(file, examined, &local)? {
                self.published[index].checksum = None;
            }
            let file = &mut self.published[index];
            file.evidence = examined.matches(file).then_some(FileEvidence::Checksum);
        }
        let open = self.published_bytes(|file| file.evidence.is_none());
        self.recognise_files(&open)?;

        let (suspect, mut damage) = (local.and(&open), Ranges::default());
        for (index, examined) in &examined {
            let suspect = suspect.within(self.published[*index].range.clone()).collect();
            // A download may fill gaps, but it may not overwrite NaNs.
            damage = damage.or(&match self.only_completes() {
                true => examined.gaps(fetcher, &suspect)?,
                false => examined.likely_damage(fetcher, &suspect)?,
            });
        }
        self.needed = absent.without(&self.reusable.held()).or(&damage);
        let patched = damage.or(&fetched).and(&holdings.held());
        self.in_doubt = self.find_doubt(&examined, &patched).and(&suspect).without(&damage);
        if self.only_completes() {
            self.check_checksums_agree()?;
        }
        Ok(())
    }

    /// Anyone may have made a list of checksums from a download that had a gap already. Such a
    /// checksum is dropped.
    fn list_hides_gap(
        &mut self,
        file: &PublishedFile<'_>,
        examined: &Examined,
        local: &Ranges,
    ) -> Result<bool> {
        let Some(checksum) = file.checksum.as_ref().filter(|_| !file.is_trusted) else {
            return Ok(false);
        };
        if self.fetcher.gaps_among(&examined.zero_runs.and(local))?.is_empty() {
            return Ok(false);
        }
        let predicate = "was made from a file with a gap of zeros";
        let warning = Finding::about(&checksum.origin, Code::BadChecksumList, predicate);
        self.warn(warning.hint("make the list again from a good copy"));
        Ok(true)
    }

    pub(super) fn recognise_files(&self, open: &Ranges) -> Result<()> {
        let known = self.published_bytes(|file| file.is_known_version);
        for file in self.files.iter().filter(|file| !file.is_new) {
            let (target, bytes) = (&file.target, file.target.bytes());
            let may_change = !file.has_right_form() || !bytes.and(open).is_empty();
            let is_known = !bytes.is_empty() && bytes.without(&known).is_empty();
            if may_change
                && !is_known
                && !self.fetcher.recognises(target, &file.path, file.len())?
            {
                let reason = "no sample of its data is as in the source".into();
                return Err(not_a_copy(target.path, self.fetcher.source.model, reason).into());
            }
        }
        Ok(())
    }

    /// `patched` are the local bytes that pieces replace.
    fn find_doubt(&self, examined: &[(usize, Examined)], patched: &Ranges) -> Ranges {
        let is_overwritten = |file: &WorkFile<'_>| {
            !file.is_new && (file.has_wrong_prefix || file.len() > file.target.len)
        };
        let overwritten = patched.or(&self.bytes_of(is_overwritten));
        let is_incomplete = |file: &WorkFile<'_>| file.is_new || file.len() < file.target.len;
        let has_known_fault = !overwritten.is_empty() || self.files.iter().any(is_incomplete);
        let mut doubt = Vec::new();
        for (index, examined) in examined {
            let file = &self.published[*index];
            let is_in_doubt = if file.checksum.is_some() {
                examined.sha256.is_some() && !file.has_any_of(&self.needed)
            } else {
                // To download a whole model only to compare it is the last resort.
                let is_last_resort = !has_known_fault && !self.only_completes();
                !self.fetcher.is_costly || is_last_resort || file.has_any_of(&overwritten)
            };
            doubt.extend(is_in_doubt.then(|| file.range.clone()));
        }
        doubt.into_iter().collect()
    }

    fn list_faults(&self) -> Vec<FileRepair> {
        let (reusable, fetched, mut faults) = (self.reusable.held(), self.journal.held(), vec![]);
        for file in &self.files {
            let (target, whole, is_old) = (&file.target, file.target.bytes(), !file.is_new);
            // A file that an update keeps has all its bytes from the old version, and no fault.
            let (path, reused_bytes) = (target.path.to_owned(), whole.and(&reusable).bytes());
            let faultless = FileRepair { path, reused_bytes, ..FileRepair::default() };
            let is_replaced = |old: &InputFile| Some(&old.path) == file.destination.as_ref();
            let fault = FileRepair {
                is_new: file.destination.is_some(),
                is_not_gguf: !self.is_replacing() && self.old_files.iter().any(is_replaced),
                has_wrong_header: is_old && file.has_damaged_header,
                missing_bytes: if is_old { target.len.saturating_sub(file.len()) } else { 0 },
                extra_bytes: file.len().saturating_sub(target.len),
                damaged_bytes: whole.without(&file.absent()).and(&self.needed).bytes(),
                is_in_doubt: !whole.and(&self.in_doubt).is_empty(),
                unfinished_download: file.download.as_ref().map(|(path, _)| path.clone()),
                fetched_bytes: whole.and(&self.needed).bytes(),
                ..faultless.clone()
            };
            let is_waiting = file.is_marked || !whole.and(&fetched).is_empty();
            if is_waiting || fault != faultless {
                faults.push(fault);
            }
        }
        faults
    }

    pub(super) fn is_replacing(&self) -> bool {
        matches!(self.policy, Policy::Replace { .. })
    }

    pub(super) fn only_completes(&self) -> bool {
        matches!(self.policy, Policy::Complete)
    }

    pub fn warn_of_comparison(&self) -> Option<Finding> {
        let bytes =
            self.in_doubt.and(&self.published_bytes(|file| file.checksum.is_none())).bytes();
        let (source, size) = (Escaped::path(&self.fetcher.source.model.label), Size(bytes));
        let message =
            format!("{source} has no checksum, so {size} has to be fetched to compare it");
        let warning = Finding::error(Code::ChecksumMissing, message).hint(phrase![
            "with a list of SHA-256 checksums in ",
            Flag::Checksums,
            " FILE, only the wrong bytes are fetched"
        ]);
        (self.fetcher.is_costly && bytes > 0).then(|| warning.into_warning())
    }
}
