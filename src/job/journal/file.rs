//! The journal file: read, begun, and added to a synced record at a time.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

use byteorder::{ByteOrder, LE};

use super::codec::{self, Unreadable};
use super::job::Job;
use super::paths::{self, SURGERY_SUFFIX};
use super::record::{JobProgress, JobRecord, JobStage, PLAN, next_record};
use crate::display::Count;
use crate::error::{IoContext, Result};
use crate::job::metadata::Metadata;
use crate::job::writable::own_file;
use crate::plan::digest;
use crate::record::log::{FRAME_LEN, LogReader, START_LEN, frame, start_of_log};
use crate::record::{is_remnant_of, signature, upgrade_job_plan};
use crate::remedy::{Flag, phrase, verb};
use crate::storage::{
    Buffer, FileKind, FileSystem, InMemory, IoMode, Lock, LockKind, Sink, Stat, folder_of,
};
use crate::{Code, Finding};

const FIRST_BYTES: [u8; START] = start_of_log(signature::JOURNAL, VERSION as u8);
const VERSION: u32 = 2;
const START: usize = START_LEN as usize;
/// Room for the most headers that a set may have, and for the most pieces.
const LONGEST: u64 = 2 << 30;

/// What a file at a journal's path holds.
pub(crate) enum Contents {
    /// Not even a plan: its run was cut off before it made any other file.
    Nothing,
    /// Some other program's file.
    Foreign,
    /// With the job, if the damage spared that.
    Damaged(Finding, Option<Box<Job>>),
    Job(Box<Job>, JobProgress),
}

impl Contents {
    /// `None` if there is no such file.
    pub fn read(fs: &dyn FileSystem, path: &Path) -> Result<Option<Self>> {
        let Some(stat) = fs.entry(path)? else {
            return Ok(None);
        };
        let read = |limit| fs.start_of(path, limit);
        if stat.kind != FileKind::File || is_foreign(&read(START as u64 + 4)?) {
            return Ok(Some(Self::Foreign));
        }
        let folder = fs.canonical(folder_of(path)).or_cannot("read", path)?;
        Ok(Some(Self::parse(&read(LONGEST)?, path, &folder).0))
    }

    /// Also returns where the last good record ends.
    pub fn parse(bytes: &[u8], path: &Path, real_folder: &Path) -> (Self, usize) {
        let damage = |at: u64| damage(path, at);
        let too_new = || {
            Finding::about(path, Code::BadJournal, "was written by a newer version of gguf")
                .hint("update gguf to finish or undo its job")
        };
        if is_foreign(bytes) {
            return (Self::Foreign, 0);
        } else if bytes.len() <= START {
            return (Self::Nothing, 0);
        } else if !bytes.starts_with(signature::JOURNAL) {
            return (Self::Damaged(damage(0), None), 0);
        }
        let version = LE::read_u32(&bytes[signature::JOURNAL.len()..]);
        if !(1..=VERSION).contains(&version) {
            return (Self::Damaged(too_new(), None), 0);
        }
        let source = InMemory(bytes);
        let log = &mut LogReader::new(&source);
        let job = match next_record(log, bytes) {
            Ok(None) => return (Self::Nothing, 0),
            Ok(Some((PLAN, stored))) => {
                let plan = if version == 1 {
                    upgrade_job_plan(stored).map(Cow::from)
                } else {
                    Some(stored.into())
                };
                let job = plan
                    .ok_or(Unreadable::Damaged)
                    .and_then(|plan| codec::decode(&plan, path, real_folder, &[]));
                job.map(|job| Job { id: digest(stored), ..job })
            }
            _ => Err(Unreadable::Damaged),
        };
        let job = match job {
            Ok(job) => Box::new(job),
            Err(Unreadable::TooNew) => return (Self::Damaged(too_new(), None), 0),
            Err(Unreadable::Damaged) => return (Self::Damaged(damage(START_LEN), None), 0),
        };
        match JobProgress::replay(&job, log, bytes) {
            Ok(progress) => (Self::Job(job, progress), log.end as usize),
            Err(at) => (Self::Damaged(damage(at), Some(job)), 0),
        }
    }

    /// The job, if there is one. A file that cannot be understood is never written over.
    pub fn into_job(self, path: &Path) -> Result<Option<(Job, JobProgress)>> {
        match self {
            Self::Nothing => Ok(None),
            Self::Job(job, progress) => Ok(Some((*job, progress))),
            Self::Damaged(problem, _) => Err(problem.into()),
            Self::Foreign => Err(Finding::in_the_way(path).into()),
        }
    }
}

fn damage(journal: &Path, at: u64) -> Finding {
    let predicate = format!("is damaged at byte {}", Count(at));
    let problem = Finding::about(journal, Code::BadJournal, predicate).at(at);
    if !journal.with_extension("").to_string_lossy().ends_with(SURGERY_SUFFIX) {
        return problem
            .detail("nothing was changed; a .partial beside it may hold the only copy of some data")
            .hint(phrase![
                "if ",
                verb("verify"),
                " finds no error in the inputs, delete the journal and start again"
            ]);
    }
    // A whole model may be the result of the job, and the same command would then drop more blocks.
    problem
        .detail("nothing was changed; a .partial or .edit-output beside it may hold the only copy of some data")
        .hint(phrase![
            "if ",
            verb("verify"),
            " finds every shard whole, delete the journal. The edit may have been made, so use ",
            verb("inspect"),
            " before you repeat it"
        ])
}

/// The same records, each with the checksum that its content calls for.
#[cfg(any(test, fuzzing))]
pub(crate) fn reseal(journal: &[u8]) -> Vec<u8> {
    let mut sealed = journal[..journal.len().min(START)].to_vec();
    let source = InMemory(journal);
    let log = LogReader::new(&source);
    while let Some(found) = log.frame_at(sealed.len() as u64).unwrap() {
        sealed.extend(frame(found.kind, log.content_of(&found).unwrap(), sealed.len() as u64));
    }
    sealed
}

/// The signature is synced alone, so a longer file that has neither it nor a plan is not ours.
fn is_foreign(start: &[u8]) -> bool {
    if start.starts_with(signature::JOURNAL) {
        false
    } else if start.len() <= START {
        !is_remnant_of(start, &FIRST_BYTES)
    } else {
        !start[START..].starts_with(b"recP")
    }
}

/// A journal that this run has locked.
pub(crate) struct Journal {
    path: PathBuf,
    /// When it was opened.
    pub stat: Stat,
    sink: Box<dyn Sink>,
    /// Where the next record goes.
    end: usize,
    /// Where the first record ends, which holds the job.
    plan_end: usize,
    has_torn_end: bool,
    /// After a failed write or sync, nothing about the file's end is certain.
    has_failed: bool,
    pub progress: JobProgress,
    _lock: Option<Lock>,
}

impl Journal {
    /// Locks the journal, and reads its job if it has one.
    pub fn open(fs: &dyn FileSystem, path: &Path, how: LockKind) -> Result<(Self, Option<Job>)> {
        let lock = match fs.lock(path, how) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(Finding::locked(path))?,
            other => other.or_cannot("open", path)?,
        };
        let (journal, job) = Self::read_locked(fs, path).inspect_err(|_| {
            // The lock made this file, and it will not be used.
            if how == LockKind::Creating && fs.stat(path).is_ok_and(|stat| stat.len == 0) {
                let _ = own_file(fs, path).remove();
            }
        })?;
        Ok((Self { _lock: Some(lock), ..journal }, job))
    }

    fn read_locked(fs: &dyn FileSystem, path: &Path) -> Result<(Self, Option<Job>)> {
        let sink = own_file(fs, path).open(IoMode::Buffered)?;
        let stat = fs.stat(path).or_cannot("read", path)?;
        let folder = fs.canonical(folder_of(path)).or_cannot("read", path)?;
        let (len, mut buffer) = (stat.len.min(LONGEST) as usize, Buffer::default());
        // A record whose sync failed may be in the cache and not on the disk.
        let bytes = match len {
            0 => Ok(&[][..]),
            _ => sink.sync().and_then(|()| sink.read_back(0, len, &mut buffer)),
        };
        let bytes = bytes.or_cannot("read", path)?;
        let (contents, end) = Contents::parse(bytes, path, &folder);
        let (job, progress) = contents.into_job(path)?.unzip();
        let plan = LogReader::new(&InMemory(bytes)).frame_at(START_LEN);
        let plan = plan.or_cannot("read", path)?.filter(|_| job.is_some());
        let plan_end = plan.map_or(0, |plan| plan.end() as usize);
        let (path, progress) = (path.to_owned(), progress.unwrap_or_default());
        let (has_torn_end, has_failed, _lock) = (end < len, false, None);
        let journal =
            Self { path, stat, sink, end, plan_end, has_torn_end, has_failed, progress, _lock };
        Ok((journal, job))
    }

    /// About the most that this job's journal will take, without its `Moved` records.
    pub fn len_for(job: &Job) -> u64 {
        let inputs = job.plan.files.input.iter().map(|file| file.path.clone());
        let list = job.request.checks.checksum_list.as_deref();
        let plan = codec::encode(job, &inputs.collect::<Vec<_>>(), list).len() as u64;
        let (pieces, frame) = (job.plan.piece_count(), FRAME_LEN);
        let ways_up = job.plan.files.input.len() as u64 * 64;
        START as u64 + plan + ways_up + pieces * (JobRecord::LEN_PER_DIGEST + frame) + 4 * frame
    }

    /// Makes this the journal of a new job, whatever it held.
    /// The file gets `metadata`, since the plan may hold the inputs' headers.
    pub fn begin(&mut self, fs: &dyn FileSystem, job: &mut Job, metadata: &Metadata) -> Result<()> {
        let real = |path: &Path| paths::absolute(fs, path).or_cannot("read", path);
        let folder = fs.canonical(job.folder()).or_cannot("read", job.folder())?;
        let ways = job
            .plan
            .files
            .input
            .iter()
            .map(|file| Ok(paths::relative(&folder, &real(&file.path)?)));
        let list = job.request.checks.checksum_list.as_deref().map(real).transpose()?;
        let list = list.map(|list| paths::relative(&folder, &list));
        let plan = codec::encode(job, &ways.collect::<Result<Vec<_>>>()?, list.as_deref());
        if codec::decode(&plan, &self.path, &folder, job.inputs()).is_err() {
            let problem =
                Finding::about(&self.path, Code::LimitExceeded, "cannot record a job of this size");
            return Err(problem
                .hint(phrase!["use ", Flag::Output, " -, which writes the model without a journal"])
                .into());
        }
        job.id = digest(&plan);
        self.clear();
        metadata.give_to(&*self.sink, &self.path)?;
        self.write(&FIRST_BYTES)?;
        self.write(&frame(PLAN, plan, self.end as u64))?;
        self.plan_end = self.end;
        Ok(())
    }

    /// Forgets the job. The file is emptied when the next is begun.
    pub fn clear(&mut self) {
        self.has_torn_end |= self.end > 0;
        (self.end, self.progress) = (0, JobProgress::default());
    }

    /// Forgets the progress, and keeps the job with its checks.
    pub fn rewind(&mut self) -> Result<()> {
        let (sink, path, end) = (&self.sink, &self.path, self.plan_end);
        self.has_failed = true;
        sink.set_len(end as u64).and_then(|()| sink.sync()).or_cannot("write", path)?;
        (self.end, self.progress) = (end, JobProgress::default());
        (self.has_torn_end, self.has_failed) = (false, false);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    pub fn append(&mut self, record: JobRecord) -> Result<()> {
        let (kind, content) = record.encode();
        self.write(&frame(kind, content, self.end as u64))?;
        self.progress.add(record);
        Ok(())
    }

    /// Recorded twice, as damage to a last record cannot be told from a torn write.
    pub fn reach(&mut self, stage: JobStage) -> Result<()> {
        while self.progress.stage != stage || self.progress.stage_records < 2 {
            self.append(JobRecord::Reached(stage))?;
        }
        Ok(())
    }

    /// Records that the inputs are deleted for good. It is recorded twice too.
    pub fn note_release(&mut self) -> Result<()> {
        while self.progress.release_records < 2 {
            self.append(JobRecord::Released)?;
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (sink, path, at) = (&self.sink, &self.path, self.end as u64);
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(io::Error::other("an earlier write failed")).or_cannot("write", path);
        }
        if std::mem::take(&mut self.has_torn_end) {
            sink.set_len(at).and_then(|()| sink.sync()).or_cannot("write", path)?;
        }
        crate::storage::write_verified(&**sink, path, at, bytes)?;
        (self.end, self.has_failed) = (self.end + bytes.len(), false);
        Ok(())
    }
}
