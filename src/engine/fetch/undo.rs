//! Brings back what a repair or an update has kept. The order of the steps is:
//!
//! ```text
//! check that the files are as the job left them -> rename the undo file, which is now the journal
//!   -> restore, sync, read back -> delete the journal
//! ```
//!
//! Each step of restoring can be repeated, so a run that resumes takes them all again.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::files::{behind_links, in_the_way, read_range};
use super::keeper::{digest_of_samples, has_start, last_undo_file, ranges_of};
use crate::discover::REPAIR_MARK;
use crate::display::Escaped;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{Access, Claimant, Writable, explain_undo, first_free_name, own_file};
use crate::record::{Fingerprint, KeptContents, OldRange, OwnFile};
use crate::source::MemberName;
use crate::storage::{IoMode, Lock, LockKind, Sink, is_on_device, write_verified};
use crate::{Code, Error, Finding};

pub(crate) struct Undo<'a> {
    engine: Engine<'a>,
    /// This is the undo file until the undoing has begun, and then the journal.
    path: PathBuf,
    journal: PathBuf,
    pub kept: KeptContents,
    /// The files of the model, which may lie in several folders.
    places: Vec<PathBuf>,
    locks: Vec<Lock>,
    /// The files that `check` has claimed to write old bytes into, by their names in `kept`.
    to_mend: Vec<(OsString, Writable<'a>)>,
    /// The files that `check` has claimed to rename, by their paths.
    to_rename: BTreeMap<PathBuf, Writable<'a>>,
}

impl<'a> Undo<'a> {
    /// The last job of this kind whose undo file is named after `first`, or one that is being undone.
    pub fn open(
        engine: Engine<'a>,
        kind: OwnFile,
        first: &Path,
        places: &[PathBuf],
    ) -> Result<Option<Self>> {
        let (fs, journal) = (engine.fs, OwnFile::UndoJournal.of(first));
        let path = if fs.exists(&journal)? {
            journal.clone()
        } else if let Some((_, path)) = last_undo_file(fs, kind, first)? {
            path
        } else {
            return Ok(None);
        };
        let lock = engine.lock(&path, LockKind::Exclusive)?;
        let kept = KeptContents::read(fs, &path)?.ok_or_else(|| in_the_way(&path))?;
        if kept.is_damaged || kept.fingerprints.is_none() {
            let problem =
                Finding::about(&path, Code::BadJournal, "is damaged, so nothing was changed");
            return Err(problem.hint("if you have another copy of this file, put it here").into());
        }
        // An undo file can arrive with someone else's folder, and must not reach beyond its model.
        let family = |path: &Path| MemberName::of(path).map(|name| name.family);
        let is_of_model = |name: &OsString| {
            let is_place = places.iter().any(|place| place.file_name() == Some(name))
                || first.file_name() == Some(name);
            let is_of_set = family(first).is_some() && family(first) == family(name.as_ref());
            let is_known = kept.fingerprints.iter().flatten().any(|file| file.name == *name);
            (is_place || is_of_set) && is_known && has_start(&kept, name.as_ref())
        };
        if !kept.ranges.keys().all(is_of_model) {
            let problem =
                Finding::about(&path, Code::BadJournal, "is about the files of another model");
            let hint = "if you have renamed the model's files, give them their old names";
            return Err(problem.hint(hint).into());
        }
        let (places, locks) = (places.into(), Vec::from_iter(lock));
        let (to_mend, to_rename) = Default::default();
        Ok(Some(Self { engine, path, journal, kept, places, locks, to_mend, to_rename }))
    }

    pub fn has_begun(&self) -> bool {
        self.path == self.journal
    }

    fn place_of(&self, name: &OsStr) -> PathBuf {
        let place = self.places.iter().find(|place| place.file_name() == Some(name));
        place.cloned().unwrap_or_else(|| self.journal.with_file_name(name))
    }

    /// The files that get their old bytes back.
    pub fn restored_files(&self) -> Vec<PathBuf> {
        let KeptContents { ranges, renamed, .. } = &self.kept;
        ranges.keys().chain(renamed.keys()).map(|name| self.place_of(name)).collect()
    }

    /// Fails unless all can be restored. Returns the lock on the first file that changes.
    pub fn check(&mut self, claimant: &Claimant<'a>) -> Result<Option<Lock>> {
        let (fs, kept, undo_file) = (self.engine.fs, &self.kept, Escaped::path(&self.path));
        let mut claims = Vec::new();
        for name in kept.ranges.keys() {
            claims.push((behind_links(fs, &self.place_of(name)), Access::Mend));
        }
        for name in kept.renamed.keys().chain(&kept.added) {
            claims.push((self.place_of(name), Access::Replace));
        }
        for kept_name in kept.renamed.values() {
            let path = self.place_of(kept_name);
            if !self.has_begun() && !fs.exists(&path)? {
                let predicate = "is missing, so the old version cannot be restored";
                let hint = format!("if you have deleted it, delete {undo_file} too");
                return Err(Finding::about(&path, Code::DataLost, predicate).hint(hint).into());
            }
            claims.push((path, Access::Delete));
        }
        claims.push((self.path.clone(), Access::Delete));
        let mut names_to_mend = kept.ranges.keys();
        for (path, access) in &claims {
            let file = claimant.claim(path, *access)?.without_lock();
            // The claims begin with one for each of these names.
            if let Some(name) = names_to_mend.next() {
                self.to_mend.push((name.clone(), file));
            } else {
                self.to_rename.insert(path.clone(), file);
            }
        }
        self.check_is_as_left()?;
        // An edit takes its own lock, and the undo file is locked already.
        match claims.first().filter(|(path, _)| *path != self.path) {
            Some((path, access)) => Ok(claimant.claim(path, *access)?.lock),
            None => Ok(None),
        }
    }

    /// Old bytes belong only in the very files that they were taken from.
    fn check_is_as_left(&self) -> Result<()> {
        let fs = self.engine.fs;
        for file in self.kept.fingerprints.iter().flatten() {
            let path = &self.place_of(&file.name);
            if self.has_begun() && !self.kept.ranges.contains_key(&file.name) {
                continue;
            }
            let len = fs.target(path)?.map(|stat| stat.len);
            // A header may have been edited since an update of keys. That edit is kept.
            let has_its_len = len
                .is_some_and(|len| len == file.len || self.kept.prefix.is_some() && len > file.len);
            if has_its_len && self.has_samples_of(file, path, &[])? {
                continue;
            }
            if let Some(len) = len
                && self.has_begun()
                && self.is_being_restored(file, path, len)?
            {
                continue;
            }
            let predicate = format!(
                "has been replaced or changed since the {}, so gguf cannot restore the old bytes",
                self.kept.verb()
            );
            let hint = format!(
                "undo the later changes first; or delete {}, if you do not need the old bytes",
                Escaped::path(&self.path)
            );
            return Err(Finding::about(path, Code::InputChanged, predicate).hint(hint).into());
        }
        Ok(())
    }

    /// Whether the file is still as the job left it, if it had `start` for its first bytes.
    fn has_samples_of(&self, file: &Fingerprint, path: &Path, start: &[u8]) -> Result<bool> {
        let ranges = &ranges_of(&self.kept, path);
        Ok(digest_of_samples(self.engine.fs, path, file.len, ranges, start)? == file.digest)
    }

    /// Whether an interrupted run has left the file like this. That run wrote the first bytes twice,
    /// before all the others and after them, and a power cut may have torn either write.
    fn is_being_restored(&self, file: &Fingerprint, path: &Path, len: u64) -> Result<bool> {
        let (fs, start_len) = (self.engine.fs, MAGIC.len() as u64);
        let old_len = self.kept.lengths.get(&file.name).copied().unwrap_or(file.len);
        if fs.start_of(path, start_len)? == REPAIR_MARK {
            return Ok((file.len..=old_len).contains(&len));
        }
        if len == file.len && self.has_samples_of(file, path, &MAGIC)? {
            return Ok(true);
        }
        // If nothing but the first bytes is kept, only those can show which file this is.
        let has_more = ranges_of(&self.kept, path).bytes() > start_len;
        let may_be_torn = if has_more { start_len } else { 0 };
        let mut is_restored = len == old_len;
        let opened = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
        self.for_each_old_part(path, |at, old| {
            let skipped = old.len().min(may_be_torn.saturating_sub(at) as usize);
            let mut now = vec![0; old.len()];
            is_restored &= opened.read_at(at, &mut now).is_ok() && now[skipped..] == old[skipped..];
            Ok(())
        })?;
        Ok(is_restored)
    }

    /// From here on, every verb knows that the model must not be used.
    pub fn begin(&mut self) -> Result<()> {
        if !self.has_begun() {
            own_file(self.engine.fs, &self.path)
                .rename_to(&self.journal)
                .or_cannot("rename", &self.path)?;
            self.path = self.journal.clone();
            // Where a lock goes by the name, it has not followed the file. Elsewhere this fails,
            // because this run has the lock already.
            self.locks.extend(self.engine.lock(&self.path, LockKind::Exclusive).ok().flatten());
        }
        self.engine.fs.sync_folder_of(&self.journal)
    }

    /// Writes the old bytes over those that a repair has written.
    pub fn restore_bytes(&self) -> Result<()> {
        assert_eq!(self.to_mend.len(), self.kept.ranges.len(), "`check` comes first");
        for (name, file) in &self.to_mend {
            self.restore_file(name, file.path(), &*file.open(IoMode::Buffered)?)?;
        }
        Ok(())
    }

    fn restore_file(&self, name: &OsStr, path: &Path, sink: &dyn Sink) -> Result<()> {
        // The first bytes of a file are always kept, and they come back last. Until then the mark
        // hides the magic, and shows a later run that this is the file which it was restoring.
        let mut start = Vec::new();
        // A mark is not written again, since a torn one in a half-restored file would show nothing.
        sink.sync().or_cannot("sync", path)?;
        if !is_on_device(sink, &REPAIR_MARK) {
            write_verified(sink, path, 0, &REPAIR_MARK)?;
        }
        if let Some(&len) = self.kept.lengths.get(name) {
            sink.set_len(len).or_cannot("write", path)?;
        }
        self.for_each_old_part(name.as_ref(), |at, old| {
            let in_start = (MAGIC.len() as u64).saturating_sub(at).min(old.len() as u64);
            let (of_start, rest) = old.split_at(in_start as usize);
            start.extend(of_start);
            write_verified(sink, path, at + in_start, rest)
        })?;
        write_verified(sink, path, 0, &start)
    }

    fn for_each_old_part(
        &self,
        file: &Path,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (fs, step) = (self.engine.fs, self.engine.tuning.chunk);
        for OldRange { range, stored_at } in &self.kept.ranges[file.file_name().unwrap_or_default()]
        {
            for at in range.clone().step_by(step) {
                let len = (range.end - at).min(step as u64);
                let old = match stored_at.map(|start| start + (at - range.start)) {
                    Some(start) => read_range(fs, &self.path, start..start + len)?,
                    None => vec![0; len as usize],
                };
                visit(at, &old)?;
            }
        }
        Ok(())
    }

    /// Gives the files of the old version their names back. Those of the new version get other
    /// names, which are returned, so that nothing has to be downloaded again.
    pub fn restore_files(&mut self) -> Result<Vec<PathBuf>> {
        let (fs, mut to_restore, mut set_aside) = (self.engine.fs, Vec::new(), Vec::new());
        for (name, kept_name) in &self.kept.renamed {
            if fs.exists(&self.place_of(kept_name))? {
                to_restore.push((self.place_of(kept_name), self.place_of(name)));
            }
        }
        // All new files go before any old one comes, so that no loader finds both versions together.
        let added = Vec::from_iter(self.kept.added.iter().map(|name| self.place_of(name)));
        for new in added.into_iter().chain(to_restore.iter().map(|(_, place)| place.clone())) {
            if let Some(mut file) = self.to_rename.remove(&new)
                && fs.exists(&new)?
            {
                let aside = first_free_name(fs, OwnFile::AfterUpdate, &new)?;
                file.move_to(&aside).or_cannot("rename", &new)?;
                set_aside.push(aside);
            }
        }
        self.engine.fs.sync_folder_of(&self.journal)?;
        for (kept, place) in &to_restore {
            own_file(fs, kept).rename_to(place).or_cannot("rename", kept)?;
        }
        self.engine.fs.sync_folder_of(&self.journal).map(|()| set_aside)
    }

    /// To be called when all that the journal holds is back in the model.
    pub fn end(&self) -> Result<()> {
        own_file(self.engine.fs, &self.journal).remove_durably()
    }

    /// Adds to an error how to finish, if the undoing has begun.
    pub fn leave(&self, error: Error) -> Error {
        error.and(
            self.has_begun().then(|| explain_undo(&self.journal, self.kept.verb()).into_warning()),
        )
    }
}
