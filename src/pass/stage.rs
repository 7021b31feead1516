//! What a command plugs into a pass, and the alarm by which a stage tells the others of a bad input.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::chunk::Chunk;
use crate::error::Result;
use crate::storage::Buffer;

/// Sees the chunks of one lane, in order. The stages of a lane run side by side on different chunks.
pub(crate) trait Stage<'m>: Send {
    fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) -> Result<()>;
}

/// A stage that a command does not need is `None`.
impl<'m, S: Stage<'m>> Stage<'m> for Option<S> {
    fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) -> Result<()> {
        match self {
            Some(stage) => stage.feed(chunk, bytes),
            None => Ok(()),
        }
    }
}

/// Sees the chunks of every lane before their own stages do, in any order and on all threads at once.
pub(crate) trait SharedStage: Sync {
    fn feed(&self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()>;

    /// Does one step of the work that earlier chunks have left, such as reading them back. Returns
    /// `false` if no work is ready. The thread holds no chunk, so no other thread waits for it.
    fn follow_up(&self, _buffer: &mut Buffer) -> Result<bool> {
        Ok(false)
    }

    /// Makes all the remaining work ready. This is called after the last chunk.
    fn flush(&self) -> Result<()> {
        Ok(())
    }
}

/// Gives a chunk's bytes from somewhere other than its file, which spares a download.
pub(crate) trait Substitute: Sync {
    /// `spare` is memory that the thread keeps from one chunk to the next.
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()>;
}

/// Chunks that are read one after another, and the stages that see them.
pub(crate) struct Lane<'s, 'm> {
    /// How long the chunks are together.
    pub bytes: u64,
    pub chunks: Box<dyn Iterator<Item = Chunk<'m>> + Send + 's>,
    /// The caller keeps the stages, and takes their results after the pass.
    pub stages: Vec<&'s mut dyn Stage<'m>>,
}

/// What a pass does once an input is known to be bad.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnAlarm {
    /// The work on the other inputs is still useful.
    Continue,
    /// The other inputs are only checked, so that one run names every bad one.
    StopWriting,
    /// Checking the other inputs would cost too much.
    Stop,
}

pub(crate) struct Alarm {
    response: OnAlarm,
    is_raised: AtomicBool,
}

impl Alarm {
    pub const fn new(response: OnAlarm) -> Self {
        Self { response, is_raised: AtomicBool::new(false) }
    }

    pub fn raise(&self) {
        self.is_raised.store(true, SeqCst);
    }

    pub fn stops_writing(&self) -> bool {
        self.response != OnAlarm::Continue && self.is_raised.load(SeqCst)
    }

    pub fn stops_reading(&self) -> bool {
        self.response == OnAlarm::Stop && self.is_raised.load(SeqCst)
    }
}
