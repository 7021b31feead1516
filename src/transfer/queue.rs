//! Hands out work. Reading back comes before copying, so it stays about a stretch behind.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::ledger::Digests;
use crate::Error;
use crate::error::Result;
use crate::job::Digest;
use crate::plan::{Chunk, Chunks};
use crate::storage::Sink;
use crate::threads::lock;

/// Consecutive chunks of one output that are synced together, by the last thread to let go.
pub(super) struct Stretch {
    pub output: usize,
    pub sink: Arc<dyn Sink>,
    pub written: Mutex<Vec<Written>>,
}

/// What a range of an output should hold.
pub(super) struct Written {
    pub offset: u64,
    pub len: usize,
    pub digest: Digest,
    pub pieces: Digests,
}

pub(super) enum Task<'p> {
    /// `ticket` counts chunks from 0. A stream has no stretches.
    Copy {
        chunk: Chunk<'p>,
        ticket: u64,
        stretch: Option<Arc<Stretch>>,
    },
    ReadBack {
        output: usize,
        sink: Arc<dyn Sink>,
        written: Written,
    },
}

/// Opens an output when its first chunk is due, so that only a few are open at once.
pub(super) type OpenSink<'p> = dyn Fn(usize) -> Result<Option<Arc<dyn Sink>>> + Sync + 'p;

pub(super) struct Queue<'p> {
    state: Mutex<State<'p>>,
    changed: Condvar,
    chunks_per_stretch: usize,
    open_sink: &'p OpenSink<'p>,
}

struct State<'p> {
    chunks: Chunks<'p>,
    tickets: u64,
    sink: Option<Arc<dyn Sink>>,
    /// The stretch being handed out, and how many chunks it has so far.
    stretch: Option<(Arc<Stretch>, usize)>,
    read_backs: VecDeque<Task<'p>>,
    /// Tasks under way. Any of them may yet add read-backs.
    busy: usize,
    failure: Option<Error>,
}

impl<'p> Queue<'p> {
    pub fn new(chunks: Chunks<'p>, chunks_per_stretch: usize, open_sink: &'p OpenSink<'p>) -> Self {
        let state = State {
            chunks,
            tickets: 0,
            sink: None,
            stretch: None,
            read_backs: VecDeque::new(),
            busy: 0,
            failure: None,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), chunks_per_stretch, open_sink }
    }

    /// `None` when all is done, or the run has failed. Each task must be followed by `finish`.
    pub fn next(&self) -> Result<Option<Task<'p>>> {
        let mut state = lock(&self.state);
        while state.failure.is_none() {
            let task = match state.read_backs.pop_front() {
                None => self.next_copy(&mut state)?,
                read_back => read_back,
            };
            if task.is_some() || state.busy == 0 {
                state.busy += usize::from(task.is_some());
                return Ok(task);
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        Ok(None)
    }

    fn next_copy(&self, state: &mut State<'p>) -> Result<Option<Task<'p>>> {
        let Some(chunk) = state.chunks.next() else { return Ok(None) };
        if chunk.offset == 0 {
            state.sink = (self.open_sink)(chunk.output)?;
        }
        let begun = state.stretch.take().or_else(|| {
            let (output, sink) = (chunk.output, state.sink.clone()?);
            Some((Arc::new(Stretch { output, sink, written: Mutex::default() }), 0))
        });
        let stretch = begun.map(|(stretch, chunks)| {
            if !chunk.ends_output && chunks + 1 < self.chunks_per_stretch {
                state.stretch = Some((stretch.clone(), chunks + 1));
            }
            stretch
        });
        state.tickets += 1;
        Ok(Some(Task::Copy { chunk, ticket: state.tickets - 1, stretch }))
    }

    /// Queues a stretch that has been synced.
    pub fn read_back(&self, stretch: &Stretch) {
        let mut written = std::mem::take(&mut *lock(&stretch.written));
        written.sort_by_key(|written| written.offset);
        let (output, sink) = (stretch.output, &stretch.sink);
        let tasks = written.into_iter().map(|written| Task::ReadBack {
            output,
            sink: sink.clone(),
            written,
        });
        lock(&self.state).read_backs.extend(tasks);
    }

    pub fn finish(&self) {
        lock(&self.state).busy -= 1;
        self.changed.notify_all();
    }

    /// The first failure sticks, and no more work is handed out.
    pub fn fail(&self, error: Error) {
        lock(&self.state).failure.get_or_insert(error);
        self.changed.notify_all();
    }

    pub fn take_failure(&self) -> Option<Error> {
        lock(&self.state).failure.take()
    }
}
