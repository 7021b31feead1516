//! Hashes files while others are downloaded, so that a run takes as long as the slower of the two, and
//! not as long as both.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::diagnose::Restoration;
use super::examine::Rebuilt;
use super::fetcher::{Fetcher, FileEvidence, PublishedFile};
use super::journal::RepairJournal;
use crate::error::Result;
use crate::plan::Ranges;
use crate::progress::{Event, Observer, Phase, in_phase};
use crate::record::RepairRequest;
use crate::threads::lock;
use crate::{Code, Error};

impl Restoration<'_, '_> {
    /// Takes the published files whose local copies look whole out of the diagnosis, if hashing them
    /// would hold up a download for long.
    pub(super) fn put_off_hashing(&mut self) -> Result<()> {
        let of_new_files = self.bytes_of(|file| file.is_new);
        let has_only_missing_files = self.journal.held().is_empty()
            && self.old_files.is_empty()
            && self.files.iter().all(|file| file.is_new || file.has_right_form());
        if !self.fetcher.is_costly || of_new_files.is_empty() || !has_only_missing_files {
            return Ok(());
        }
        let is_local =
            |file: &PublishedFile<'_>| file.is_trusted && !file.has_any_of(&of_new_files);
        let local = self.published_bytes(is_local);
        if local.bytes() >= self.fetcher.engine.tuning.batch_len() {
            // Samples show most other versions, before anything is downloaded in vain.
            self.recognise_files(&local)?;
            self.put_off = self.published.extract_if(.., |file| is_local(file)).collect();
        }
        Ok(())
    }

    /// Fills the new files, and hashes the files that were put off. If one of those is wrong, the
    /// download is stopped and the diagnosis is made again, since the source may be another version.
    pub(super) fn fill_while_hashing(&mut self, new_files: &[usize]) -> Result<()> {
        let (fetcher, holdings) = (self.fetcher, &self.holdings());
        let mut put_off = std::mem::take(&mut self.put_off);
        let bytes = put_off.iter().map(|file| file.range.end - file.range.start).sum();
        let blank =
            &RepairJournal::new(fetcher.engine, &self.journal.path, RepairRequest::default());
        let hash = |fetcher: &Fetcher<'_>| {
            let rebuilt = Rebuilt { fetcher, holdings, journal: blank };
            let examined = rebuilt.examine(&put_off, &Ranges::default())?;
            Ok(Vec::from_iter(
                examined.iter().zip(&put_off).map(|(found, file)| found.matches(file)),
            ))
        };
        let fill = |fetcher: &Fetcher<'_>| self.fill_by(fetcher, new_files);
        let matches = alongside(fetcher, fill, (bytes, hash), |matches| matches.contains(&false))?;
        for (file, is_right) in put_off.iter_mut().zip(&matches) {
            file.evidence = is_right.then_some(FileEvidence::Checksum);
        }
        self.published.append(&mut put_off);
        self.published.sort_by_key(|file| file.range.start);
        if matches.contains(&false) {
            self.diagnose_again()?;
        }
        Ok(())
    }
}

/// Runs `fill` while another thread runs `hash`, which reads this many `bytes`. A failure of either
/// stops the other. So does a result of the hash that `ends_fill`, and the fill may then be unfinished.
pub(super) fn alongside<T: Send>(
    fetcher: &Fetcher<'_>,
    fill: impl FnOnce(&Fetcher<'_>) -> Result<()>,
    (bytes, hash): (u64, impl FnOnce(&Fetcher<'_>) -> Result<T> + Send),
    ends_fill: impl FnOnce(&T) -> bool + Send,
) -> Result<T> {
    if fetcher.engine.tuning.threads == 1 || bytes == 0 {
        return fill(fetcher).and_then(|()| hash(fetcher));
    }
    let outer = fetcher.engine.observer;
    let (hashing, filling) = (&Shared::hidden(outer), &Shared::shown(outer));
    std::thread::scope(|scope| {
        let hasher = scope.spawn(|| {
            let hashed = hash(&fetcher.observed_by(hashing));
            filling.is_stopped.store(hashed.as_ref().map_or(true, ends_fill), SeqCst);
            hashed
        });
        // The hash may wait for the fill, so it has to be stopped after a panic too.
        let filled = catch_unwind(AssertUnwindSafe(|| fill(&fetcher.observed_by(filling))));
        let was_stopped =
            |error: &Error| error.code() == Code::Interrupted && filling.is_stopped.load(SeqCst);
        if !filled.as_ref().is_ok_and(|filled| filled.as_ref().err().is_none_or(was_stopped)) {
            hashing.is_stopped.store(true, SeqCst);
            filled.unwrap_or_else(|panic| resume_unwind(panic))?;
        }
        in_phase(outer, Phase::Checking, bytes, || {
            hashing.show();
            hasher.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    })
}

/// The observer of one of two passes that run at the same time. Only one can have the progress bar.
struct Shared<'o> {
    outer: &'o dyn Observer,
    shows_phases: bool,
    /// The progress that has not been shown. It is `None` once this pass has the bar.
    unshown: Mutex<Option<u64>>,
    is_stopped: AtomicBool,
}

impl<'o> Shared<'o> {
    fn shown(outer: &'o dyn Observer) -> Self {
        Self { outer, shows_phases: true, unshown: None.into(), is_stopped: false.into() }
    }

    fn hidden(outer: &'o dyn Observer) -> Self {
        Self { shows_phases: false, unshown: Some(0).into(), ..Self::shown(outer) }
    }

    fn show(&self) {
        let unshown = lock(&self.unshown).take();
        self.outer.on_event(Event::Advanced(unshown.unwrap_or(0)));
    }
}

impl Observer for Shared<'_> {
    fn on_event(&self, event: Event<'_>) {
        match (event, &mut *lock(&self.unshown)) {
            (Event::Advanced(bytes), Some(unshown)) => *unshown += bytes,
            (Event::Started { .. } | Event::Ended, _) if !self.shows_phases => {}
            _ => self.outer.on_event(event),
        }
    }

    fn is_cancelled(&self) -> bool {
        self.is_stopped.load(SeqCst) || self.outer.is_cancelled()
    }
}
