//! Loads chunks on several threads, and takes each through the stages of its lane in order.

use std::collections::VecDeque;
use std::sync::{Mutex, OnceLock};

use super::chunk::Chunk;
use super::stage::{Alarm, Lane, OnAlarm, SharedStage, Stage, Substitute};
use crate::discover::InputFile;
use crate::error::{IoContext, Result};
use crate::progress::{Event, Observer, Phase, in_phase, stop_if_cancelled};
use crate::storage::{Buffer, Capabilities, FileSystem, IoMode, Window};
use crate::threads::{Turnstile, lock, run_on_threads};
use crate::{Code, Error, Finding};

/// Each thread of a download can use one connection, and holds one chunk. With these figures, a
/// download of a model with a header of 10 MB stays under 150 MB of memory.
pub(crate) const DOWNLOAD_THREADS: usize = 22;
pub(crate) const DOWNLOAD_CHUNK_LEN: usize = 4 << 20;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub fs: &'a dyn FileSystem,
    pub observer: &'a dyn Observer,
    /// The files that chunks refer to by index.
    pub files: &'a [InputFile],
    pub phase: Phase,
    pub io: IoMode,
    /// Each thread holds one chunk at a time, which bounds the memory.
    pub threads: usize,
    pub lanes_at_once: usize,
    pub substitute: Option<&'a dyn Substitute>,
    pub shared: Option<&'a dyn SharedStage>,
    pub alarm: &'a Alarm,
    /// Whether a failure ends every lane. Otherwise one unreadable shard hides nothing about the rest.
    pub fails_as_one: bool,
}

impl<'a> Pass<'a> {
    /// A pass that only reads. Direct reads leave the cores to the stages, and check what is on the
    /// disk and not what is in the cache.
    pub fn reading(
        fs: &'a dyn FileSystem,
        observer: &'a dyn Observer,
        files: &'a [InputFile],
    ) -> Self {
        static IGNORED: Alarm = Alarm::new(OnAlarm::Continue);
        // One hash cannot use two cores, so several lanes are read at once. Each has two threads:
        // one loads while the other hashes.
        let lanes_at_once = (cores() + 1).clamp(2, 6);
        Self {
            fs,
            observer,
            files,
            phase: Phase::Reading,
            io: IoMode::Direct,
            threads: 2 * lanes_at_once,
            lanes_at_once,
            substitute: None,
            shared: None,
            alarm: &IGNORED,
            fails_as_one: false,
        }
    }

    /// Gives the pass a thread for each connection, if some of its files have to be downloaded.
    pub fn with_threads_for_download(self) -> Self {
        if self.has_files_on_server() { Self { threads: DOWNLOAD_THREADS, ..self } } else { self }
    }

    fn has_files_on_server(&self) -> bool {
        self.files.iter().any(|file| {
            Capabilities::of(&file.path).has_costly_reads
                && self.fs.stored_copy(&file.path).is_none()
        })
    }

    /// Returns how each lane ended, unless the whole pass failed or was cancelled. The stages of a
    /// lane that ended well have seen all of its chunks, unless the alarm stopped the pass.
    pub fn run(&self, lanes: Vec<Lane<'_, '_>>) -> Result<Vec<Result<()>>> {
        let bytes = lanes.iter().map(|lane| lane.bytes).fold(0, u64::saturating_add);
        let scheduler = Scheduler::new(self, lanes);
        in_phase(self.observer, self.phase, bytes, || {
            // The first chunk may be a header that has been fetched already.
            if self.substitute.is_none() && self.has_files_on_server() {
                self.observer.on_event(Event::Downloaded(0));
            }
            scheduler.on_every_thread(|| scheduler.feed_chunks());
            if let Some(shared) = self.shared.filter(|_| scheduler.is_running()) {
                shared.flush().unwrap_or_else(|error| scheduler.stop(error));
                scheduler.on_every_thread(|| scheduler.follow_up(&mut Buffer::default()));
            }
        });
        if let Some(error) = scheduler.failure.into_inner() {
            return Err(error);
        }
        let ending = |lane: RunningLane| lane.failure.into_inner().map_or(Ok(()), Err);
        Ok(scheduler.lanes.into_iter().map(ending).collect())
    }
}

struct RunningLane<'s, 'm> {
    stages: Vec<Turnstile<&'s mut dyn Stage<'m>>>,
    failure: OnceLock<Error>,
}

impl RunningLane<'_, '_> {
    /// Frees the threads that wait for a chunk that will never come.
    fn close(&self) {
        self.stages.iter().for_each(Turnstile::close);
    }
}

/// The chunks of a lane that no thread has taken yet.
type Waiting<'s, 'm> = Box<dyn Iterator<Item = Task<'m>> + Send + 's>;

/// One chunk, with its lane and its number in that lane.
struct Task<'m> {
    lane: usize,
    ticket: u64,
    chunk: Chunk<'m>,
}

struct Scheduler<'a, 's, 'm> {
    pass: &'a Pass<'a>,
    lanes: Vec<RunningLane<'s, 'm>>,
    /// The lanes at the front take turns. When one of them ends, the next moves up.
    queue: Mutex<VecDeque<Waiting<'s, 'm>>>,
    failure: OnceLock<Error>,
}

impl<'a, 's, 'm: 's> Scheduler<'a, 's, 'm> {
    fn new(pass: &'a Pass<'a>, all: Vec<Lane<'s, 'm>>) -> Self {
        let (mut lanes, mut queue) = (Vec::new(), VecDeque::new());
        for (lane, Lane { chunks, stages, .. }) in all.into_iter().enumerate() {
            let stages = stages.into_iter().map(Turnstile::new).collect();
            lanes.push(RunningLane { stages, failure: OnceLock::new() });
            let tasks = (0..).zip(chunks).map(move |(ticket, chunk)| Task { lane, ticket, chunk });
            queue.push_back(Box::new(tasks) as Waiting);
        }
        Self { pass, lanes, queue: Mutex::new(queue), failure: OnceLock::new() }
    }

    fn on_every_thread(&self, work: impl Fn() -> Result<()> + Sync) {
        let panicked = || self.stop(Finding::error(Code::Io, "a thread panicked").into());
        run_on_threads(self.pass.threads, || work().unwrap_or_else(|e| self.stop(e)), panicked);
    }

    /// The first failure is the one that is reported.
    fn stop(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.lanes.iter().for_each(RunningLane::close);
    }

    fn is_running(&self) -> bool {
        self.failure.get().is_none() && !self.pass.alarm.stops_reading()
    }

    fn feed_chunks(&self) -> Result<()> {
        let (mut buffer, mut spare) = (Buffer::default(), Buffer::default());
        while let Some(task) = self.next_task() {
            stop_if_cancelled(self.pass.observer)?;
            match self.load_and_feed(&task, &mut buffer, &mut spare) {
                Ok(()) => self.pass.observer.on_event(Event::Advanced(task.chunk.len as u64)),
                Err(error) if self.pass.fails_as_one => return Err(error),
                Err(error) => {
                    self.lanes[task.lane].failure.get_or_init(|| error);
                    self.lanes[task.lane].close();
                }
            }
            self.follow_up(&mut buffer)?;
        }
        Ok(())
    }

    fn follow_up(&self, buffer: &mut Buffer) -> Result<()> {
        let Some(shared) = self.pass.shared else { return Ok(()) };
        while self.is_running() && shared.follow_up(buffer)? {
            stop_if_cancelled(self.pass.observer)?;
        }
        Ok(())
    }

    fn next_task(&self) -> Option<Task<'m>> {
        let mut queue = lock(&self.queue);
        while self.is_running() {
            let mut waiting = queue.pop_front()?;
            let is_wanted = |task: &Task| self.lanes[task.lane].failure.get().is_none();
            let Some(task) = waiting.next().filter(is_wanted) else { continue };
            let place = queue.len().min(self.pass.lanes_at_once - 1);
            queue.insert(place, waiting);
            return Some(task);
        }
        None
    }

    fn load_and_feed(
        &self,
        task: &Task<'m>,
        buffer: &mut Buffer,
        spare: &mut Buffer,
    ) -> Result<()> {
        let Chunk { file, offset, len, .. } = task.chunk;
        let path = &self.pass.files[file].path;
        if let Some(substitute) = self.pass.substitute {
            let bytes = buffer.first(len).or_cannot("get memory to read", path)?;
            substitute.fill(&task.chunk, bytes, spare)?;
            return self.feed(task, &Window::from(&*bytes));
        }
        let source = self.pass.fs.open(path, self.pass.io).or_cannot("open", path)?;
        self.feed(task, &source.window(offset, len, buffer).or_cannot("read", path)?)?;
        // A model is larger than the page cache, and would push everything else out of it.
        source.forget(offset, len as u64);
        Ok(())
    }

    fn feed(&self, Task { lane, ticket, chunk }: &Task<'m>, window: &Window<'_>) -> Result<()> {
        // A mapped file that shrinks turns into zeros. That explains whatever a stage made of it.
        let checked = |outcome: Result<()>| {
            window.check().or_cannot("read", &self.pass.files[chunk.file].path).and(outcome)
        };
        if let Some(shared) = self.pass.shared {
            checked(shared.feed(chunk, window))?;
        }
        for turnstile in &self.lanes[*lane].stages {
            // A chunk that missed one stage, such as its checksum, must not reach the next.
            if !turnstile.in_turn(*ticket, |stage| checked(stage.feed(chunk, window)))? {
                break;
            }
        }
        Ok(())
    }
}
