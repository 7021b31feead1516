//! Begins a job, or takes up the copy that an earlier run left, and decides what a failure leaves.

use super::leftover::{check_partial, check_replaceable};
use super::{Transfer, Workspace, identity};
use crate::error::{IoContext, Result};
use crate::job::{Job, Journal, Record, Side, Times, is_same_place};
use crate::progress::Event;
use crate::storage::{IoMode, LockKind, is_address};
use crate::{Code, Error, Finding};

impl<'a> Transfer<'a> {
    /// Locks the journal. It is left empty, unless it is of this same copy and `may_resume` is set.
    pub(super) fn claim(&self, mut job: Job, may_resume: bool) -> Result<Workspace<'a>> {
        let engine = self.engine;
        // Leftovers may be removed only while the inputs are whole.
        identity::check_inputs(engine.fs, self.plan)?;
        let folders: Vec<_> = job.folder().ancestors().take(job.new_folders).collect();
        for folder in folders.into_iter().rev() {
            engine.fs.create_folder(folder).or_cannot("create", folder)?;
            engine.sync_folder_of(folder)?;
        }
        let (journal, old) = Journal::open(engine.fs, &job.journal, LockKind::Creating)?;
        let Some(old) = old else { return Ok(Workspace::new(engine, job, journal)) };
        check_replaceable(engine.fs, &old, &journal.progress, &job)?;
        job.new_folders = old.new_folders;
        let mut earlier = Workspace::new(engine, old, journal);
        if may_resume && earlier.job.has_plan_of(&job) {
            return self.take_over(earlier, job);
        }
        earlier.look()?;
        earlier.remove_partials()?;
        earlier.remove_helpers()?;
        earlier.journal.clear();
        Ok(Workspace::new(engine, job, earlier.journal))
    }

    /// Like `claim`, for a job that will write its outputs.
    pub(super) fn claim_to_write(&self, job: Job, may_resume: bool) -> Result<Workspace<'a>> {
        let workspace = self.claim(job, may_resume)?;
        if workspace.journal.is_empty()
            && let Err(error) = self.remove_orphans(&workspace)
        {
            // Any other file at the job's names belongs with the orphan.
            return workspace.remove_journal().and(Err(error));
        }
        Ok(workspace)
    }

    /// Keeps the earlier run's digests, and notes which inputs they may no longer be true of.
    fn take_over(&self, mut workspace: Workspace<'a>, mut job: Job) -> Result<Workspace<'a>> {
        let (fs, old) = (self.engine.fs, &workspace.job);
        let mut progress = workspace.progress().clone();
        let mut is_as_recorded = old.request == job.request && old.has_checksums_of(&job);
        for (index, (input, then)) in self.plan.inputs.iter().zip(&old.files.input).enumerate() {
            let path = &input.path;
            is_as_recorded &= is_same_place(fs, path, &then.path).or_cannot("check", path)?;
            // A server gives each file's version. A local input is always read again.
            if is_address(path) && Times::of(&input.stat) != then.times {
                progress.doubted.insert(index);
            }
        }
        job.id = old.id;
        if !is_as_recorded {
            workspace.remove_helpers()?;
            workspace.journal.begin(fs, &mut job)?;
        }
        for input in &progress.doubted - &workspace.progress().doubted {
            workspace.journal.append(Record::Doubted(input))?;
        }
        let (done, bytes) = (job.bytes_done(&progress), job.bytes(Side::Output));
        if !is_as_recorded {
            workspace.journal.append(Record::Digests(progress.digests.into_iter().collect()))?;
        }
        if done > 0 {
            self.engine.observer.on_event(Event::Resumed { done, bytes });
        }
        workspace.job = job;
        workspace.look().map(|()| workspace)
    }

    /// After a failure: keeps the job if it holds an only copy, or work worth taking up again.
    pub(super) fn give_up(&self, mut workspace: Workspace<'_>, error: Error) -> Error {
        use Code::{Interrupted, Io, Network, NoSpace, NoSuchPath, PermissionDenied};
        let may_pass = |problem: &Finding| match problem.code {
            Interrupted | Io | Network | NoSpace | NoSuchPath | PermissionDenied => true,
            // The next run fetches that input again, and keeps the others.
            Code::ChecksumMismatch | Code::InputChanged => self.plan.model.has_costly_reads(),
            _ => false,
        };
        let progress = workspace.progress();
        let is_worth_keeping = match workspace.job.is_in_place() {
            true => !progress.moved_from.is_empty(),
            false => !progress.digests.is_empty() && error.problems().iter().all(may_pass),
        };
        let has_partial = workspace.seen.output.iter().any(Option::is_some);
        if is_worth_keeping
            || workspace.is_committed()
            || has_partial && identity::check_inputs(self.engine.fs, self.plan).is_err()
        {
            return workspace.leave(error);
        }
        let left = workspace.discard().err().map(Error::into_problems).unwrap_or_default();
        error.and(left.into_iter().map(Finding::into_warning))
    }
}

impl Workspace<'_> {
    /// The journal is durable before any other file is made, so that none is ever unexplained.
    pub(super) fn begin(&mut self) -> Result<()> {
        if self.journal.is_empty() {
            self.journal.begin(self.engine.fs, &mut self.job)?;
        }
        self.sync_folder()?;
        self.write_pointers()
    }

    /// Gives each output of a copy a `.partial`, and claims its space. Returns how much of each
    /// is from an earlier run.
    pub(super) fn prepare_copy(&mut self) -> Result<Vec<u64>> {
        let mut old_lens = Vec::new();
        for output in self.files(Side::Output) {
            let (path, len) = (self.path(Side::Output, output), self.job.files.output[output].len);
            let has_progress = !self.progress().digests.is_empty();
            let old = check_partial(self.engine.fs, &self.job, output)?;
            let kept = old.filter(|stat| has_progress && stat.links == 1);
            old_lens.push(kept.map_or(0, |stat| stat.len));
            let sink = if kept.is_some() {
                let sink = self.open(Side::Output, output, IoMode::Buffered)?;
                sink.sync().or_cannot("sync", &path).map(|()| sink)?
            } else {
                if old.is_some() {
                    // It is unlinked and not truncated, because it may have a second name.
                    self.engine.fs.remove(&path).or_cannot("remove the leftover", &path)?;
                }
                self.create(Side::Output, output)?
            };
            sink.reserve(len).or_cannot("reserve space for", &path)?;
        }
        self.sync_folder().map(|()| old_lens)
    }
}
