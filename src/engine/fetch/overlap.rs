//! Hashes the files that are there while the missing ones are downloaded, so that a run takes as long
//! as the slower of the two, and not as long as both.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::diagnose::Restoration;
use super::examine::Rebuilt;
use super::fetcher::{FileEvidence, PublishedFile};
use super::journal::RepairJournal;
use crate::error::Result;
use crate::progress::{Event, Observer, Phase, in_phase};
use crate::record::RepairRequest;
use crate::threads::lock;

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
        let outer = fetcher.engine.observer;
        let (hashing, filling) = (&Shared::hidden(outer), &Shared::shown(outer));
        let blank =
            &RepairJournal::new(fetcher.engine, &self.journal.path, RepairRequest::default());
        let (filled, hashed) = std::thread::scope(|scope| {
            let hasher = scope.spawn(|| {
                let fetcher = &fetcher.observed_by(hashing);
                let rebuilt = Rebuilt { fetcher, holdings, journal: blank };
                let examined = rebuilt.examine(&put_off, &Default::default());
                let matches = examined.map(|all| {
                    Vec::from_iter(
                        all.iter().zip(&put_off).map(|(found, file)| found.matches(file)),
                    )
                });
                if !matches.as_ref().is_ok_and(|matches| matches.iter().all(|&is_right| is_right)) {
                    filling.is_stopped.store(true, SeqCst);
                }
                matches
            });
            let filled = self.fill_by(&fetcher.observed_by(filling), new_files);
            // Only a failure of the download's own makes the hashes useless.
            if filled.is_err() && !filling.is_stopped.load(SeqCst) {
                hashing.is_stopped.store(true, SeqCst);
            }
            let hashed = in_phase(outer, Phase::Checking, bytes, || {
                hashing.show();
                hasher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            (filled, hashed)
        });
        if hashing.is_stopped.load(SeqCst) {
            return filled;
        }
        for (file, is_right) in put_off.iter_mut().zip(hashed?) {
            file.evidence = is_right.then_some(FileEvidence::Checksum);
        }
        self.published.append(&mut put_off);
        self.published.sort_by_key(|file| file.range.start);
        if filling.is_stopped.load(SeqCst) {
            self.diagnose_again()?;
        }
        Ok(())
    }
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
