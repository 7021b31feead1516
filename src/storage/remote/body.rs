//! The body of a reply, which a thread of its own receives.
//!
//! A read from a stalled connection cannot be interrupted. So the connection's own thread makes
//! that read, and the run can stop without waiting for it.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use crate::progress::Observer;

const BLOCK_LEN: usize = 128 << 10;
const BLOCKS_AHEAD: usize = 2;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// `None` if the run has been cancelled, or the sender is gone.
pub(super) fn wait_for<T>(receiver: &Receiver<T>, observer: &dyn Observer) -> Option<T> {
    loop {
        match receiver.recv_timeout(CHECK_INTERVAL) {
            Ok(value) => return Some(value),
            Err(RecvTimeoutError::Timeout) if !observer.is_cancelled() => {}
            Err(_) => return None,
        }
    }
}

pub(super) struct Body {
    /// An empty block marks the end, so that a body which breaks off cannot pass for a whole one.
    blocks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    has_ended: bool,
}

pub(super) struct BodySender(SyncSender<io::Result<Vec<u8>>>);

#[cfg_attr(not(feature = "network"), allow(dead_code))]
impl BodySender {
    pub fn new() -> (Self, Body) {
        let (sender, blocks) = sync_channel(BLOCKS_AHEAD);
        (Self(sender), Body { blocks, current: Cursor::default(), has_ended: false })
    }

    /// Returns when `source` ends or fails, or when the [`Body`] has been dropped.
    pub fn send_all(self, mut source: impl Read) {
        let mut buffer = vec![0; BLOCK_LEN];
        loop {
            let block = match source.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|count| buffer[..count].to_vec()),
            };
            let has_more = block.as_ref().is_ok_and(|block| !block.is_empty());
            if self.0.send(block).is_err() || !has_more {
                return;
            }
        }
    }
}

impl Body {
    pub fn reader<'r>(&'r mut self, observer: &'r dyn Observer) -> impl Read + 'r {
        BodyReader { body: self, observer }
    }
}

struct BodyReader<'r> {
    body: &'r mut Body,
    observer: &'r dyn Observer,
}

impl Read for BodyReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Body { blocks, current, has_ended } = self.body;
        if !*has_ended && current.position() == current.get_ref().len() as u64 {
            let block =
                wait_for(blocks, self.observer).ok_or(io::ErrorKind::ConnectionAborted)??;
            *has_ended = block.is_empty();
            *current = Cursor::new(block);
        }
        current.read(into)
    }
}
