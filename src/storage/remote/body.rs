//! The body of a reply, on its way from the connection to its reader.
//!
//! A read from a stalled connection cannot be interrupted. So a thread of the connection's own
//! receives the body, and the run can stop without waiting for it.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::time::{Duration, Instant};

use super::outage::Outage;
use super::rate_limit::RateLimit;
use super::server::Turn;

const BLOCK_LEN: usize = 128 << 10;
const BLOCKS_AHEAD: usize = 1;
/// A connection that gives fewer bytes than this within the timeout counts as stalled.
const FEWEST_BYTES: usize = 4096;

/// Memory, and how many of its bytes are of the body.
type Block = (Vec<u8>, usize);

pub(super) struct Body {
    /// A block without bytes marks the end, so that a body which breaks off cannot pass for whole.
    blocks: Receiver<io::Result<Block>>,
    /// Memory goes back to the receiving thread, which fills it again.
    used: Sender<Vec<u8>>,
    memory: Vec<u8>,
    /// The part of `memory` that has not been read yet.
    unread: std::ops::Range<usize>,
    /// What comes after that part, once it is known that no more bytes do.
    ending: Option<Result<(), ErrorKind>>,
    /// The time spent waiting, and the bytes received, since the connection last proved to be alive.
    slow_stretch: (Duration, usize),
    /// The connection counts as in use while this is held.
    pub turn: Option<Turn>,
}

impl Body {
    /// Also returns the work of the thread that receives it. That ends when `source` ends or fails,
    /// or when the body has been dropped.
    #[cfg_attr(not(feature = "network"), allow(dead_code))]
    pub fn of(mut source: impl Read) -> (Self, impl FnOnce()) {
        let ((sender, blocks), (used, reusable)) = (sync_channel(BLOCKS_AHEAD), channel());
        let receive = move || {
            loop {
                let mut memory: Vec<u8> = reusable.try_recv().unwrap_or_default();
                memory.resize(BLOCK_LEN, 0);
                let block = match source.read(&mut memory) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    read => read.map(|count| (memory, count)),
                };
                let has_more = matches!(block, Ok((_, 1..)));
                if sender.send(block).is_err() || !has_more {
                    return;
                }
            }
        };
        let (memory, unread, ending, slow_stretch, turn) = Default::default();
        (Self { blocks, used, memory, unread, ending, slow_stretch, turn }, receive)
    }

    /// The first `len` bytes, or as many as arrive. They can still be read afterwards.
    pub fn peek(&mut self, len: usize, outage: &Outage<'_>, host: &str) -> &[u8] {
        while self.unread.len() < len && self.ending.is_none() {
            self.receive(outage, host);
        }
        &self.memory[self.unread.clone()][..len.min(self.unread.len())]
    }

    /// Waits for one more block, or for the ending.
    fn receive(&mut self, outage: &Outage<'_>, host: &str) {
        let (start, (waited, received)) = (Instant::now(), self.slow_stretch);
        let block = outage.wait_for(&self.blocks, host, outage.timeout.saturating_sub(waited));
        let (mut memory, count) = match block {
            Some(Ok(block)) => block,
            Some(Err(error)) => return self.ending = Some(Err(error.kind())),
            None => return self.ending = Some(Err(ErrorKind::TimedOut)),
        };
        self.slow_stretch = match received + count {
            FEWEST_BYTES.. => (Duration::ZERO, 0),
            few => (waited + start.elapsed(), few),
        };
        if count == 0 {
            self.ending = Some(Ok(()));
        } else if self.unread.is_empty() {
            std::mem::swap(&mut self.memory, &mut memory);
            self.unread = 0..count;
        } else {
            self.memory.truncate(self.unread.end);
            self.memory.extend(&memory[..count]);
            self.unread.end += count;
        }
        // The receiving thread may have ended.
        let _ = self.used.send(memory);
    }
}

pub(super) struct BodyReader<'r> {
    pub body: &'r mut Body,
    pub host: &'r str,
    pub outage: &'r Outage<'r>,
    pub rate_limit: Option<&'r RateLimit>,
}

impl Read for BodyReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Self { body, host, outage, rate_limit } = self;
        if body.unread.is_empty() && body.ending.is_none() {
            body.receive(outage, host);
        }
        if let (true, Some(Err(kind))) = (body.unread.is_empty(), body.ending) {
            return Err(io::Error::new(kind, "the connection dropped or stalled"));
        }
        let longest = rate_limit.map_or(usize::MAX, RateLimit::longest_read);
        let count = into.len().min(body.unread.len()).min(longest);
        into[..count].copy_from_slice(&body.memory[body.unread.start..][..count]);
        body.unread.start += count;
        if let Some(limit) = rate_limit {
            outage.sleep_until(limit.count(count, Instant::now()), || false);
        }
        if let Some(turn) = &body.turn {
            turn.note_bytes(count);
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::remote::outage::DEFAULT_TIMEOUT;

    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(ErrorKind::ConnectionReset.into())
        }
    }

    #[test]
    fn a_peek_joins_small_blocks_and_hides_neither_bytes_nor_a_failure() {
        let outage = &Outage::new(&(), DEFAULT_TIMEOUT);
        for len in [3, 100] {
            let (mut body, receive) =
                Body::of(b"<h".chain(&b"tm"[..]).chain(&b"l>"[..]).chain(Broken));
            std::thread::spawn(receive);
            assert_eq!(body.peek(len, outage, "host"), &b"<html>"[..len.min(6)]);
            let mut reader = BodyReader { body: &mut body, host: "host", outage, rate_limit: None };
            let mut all = Vec::new();
            assert!(reader.read_to_end(&mut all).is_err());
            assert_eq!(all, b"<html>");
        }
    }
}
