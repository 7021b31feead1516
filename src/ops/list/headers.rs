//! Reads many headers from a server, and fetches a vocabulary that they share only once.
//!
//! Once a header has been read, the length of its vocabulary is known. If another file has the same
//! bytes where that vocabulary starts and where it would end, the middle is not fetched: the known
//! bytes stand in for it. So such a header is exact in all but the content of its longest values.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use memchr::memmem;

use crate::Finding;
use crate::discover::unreadable_header;
use crate::format::{Header, ReadError};
use crate::source::Overlay;
use crate::storage::{FileSystem, IoMode, Source};
use crate::threads::lock;

/// This is enough for the keys before a vocabulary, or for the table of a shard.
const FIRST_FETCH: u64 = 32 << 10;
/// Fetches grow to this length, which is also about the most that is fetched past a header's end.
const LONGEST_FETCH: u64 = 1 << 20;
/// A key of this length belongs to a vocabulary. No key that decides a cache is nearly as long.
const LONG_KEY: usize = 64 << 10;
/// This much of each end of a vocabulary must be equal.
const EDGE: usize = 256;
/// Vocabularies beyond this total are not remembered.
const MOST_KEPT: usize = 128 << 20;

pub(super) struct HeaderReader<'a> {
    fs: &'a Overlay<'a>,
    /// The bytes of each run of long keys that has been read.
    vocabularies: Mutex<Vec<Arc<[u8]>>>,
    /// A thread holds this while it may be fetching a new vocabulary, so that no other fetches it too.
    turn: Mutex<()>,
}

impl<'a> HeaderReader<'a> {
    pub fn new(fs: &'a Overlay<'a>) -> Self {
        Self { fs, vocabularies: Mutex::default(), turn: Mutex::default() }
    }

    pub fn read(&self, path: &Path) -> Result<Header, Finding> {
        let mut start = Vec::new();
        match self.read_from(path, &mut start) {
            Ok(header) => Ok(header),
            // The copy in the cache may be damaged where the published file is not.
            Err(_) if self.fs.stored_copy(path).is_some() && self.fs.turn_to_server(path) => {
                self.read(path)
            }
            Err(error) => Err(unreadable_header(path, error, &start)),
        }
    }

    /// `start` receives the first bytes of the file, which show what it is if it is not GGUF.
    fn read_from(&self, path: &Path, start: &mut Vec<u8>) -> Result<Header, ReadError> {
        let source = &*self.fs.open(path, IoMode::Buffered)?;
        let mut bytes = Arc::new(fetch(source, 0..FIRST_FETCH)?);
        start.extend(bytes.iter().take(1024));
        let (mut turn, mut has_jumped, mut tried) = (None, false, Vec::new());
        let mut step = FIRST_FETCH;
        loop {
            let needed = match Header::parse_shared(bytes.clone()) {
                Ok(header) => {
                    self.remember(&header);
                    return Ok(header);
                }
                Err(ReadError::Truncated { needed, .. }) if needed <= source.len() => needed,
                Err(ReadError::Truncated { place, needed, .. }) => {
                    return Err(ReadError::Truncated { place, needed, available: source.len() });
                }
                Err(error) => return Err(error),
            };
            let bytes = Arc::make_mut(&mut bytes);
            if self.jump(source, bytes, &mut tried)? {
                (turn, has_jumped, step) = (None, true, FIRST_FETCH);
            } else if turn.is_none() && !has_jumped {
                // The thread whose turn it is may bring this vocabulary, so the loop looks again.
                turn = Some(lock(&self.turn));
            } else {
                let have = bytes.len() as u64;
                // A very long header takes longer steps, because it is parsed again after each.
                step = (2 * step).min(LONGEST_FETCH.max(have / 16));
                bytes.extend(fetch(source, have..needed.max(have + step))?);
            }
        }
    }

    /// If `bytes` end inside a known vocabulary, adds the rest of it, and fetches what follows it.
    /// `tried` has the numbers of the vocabularies that this file has been asked about.
    fn jump(
        &self,
        source: &dyn Source,
        bytes: &mut Vec<u8>,
        tried: &mut Vec<usize>,
    ) -> io::Result<bool> {
        let known = lock(&self.vocabularies).clone();
        for (number, vocabulary) in known.iter().enumerate() {
            let start = memmem::find(bytes, &vocabulary[..EDGE]);
            let Some(start) = start.filter(|&start| vocabulary.starts_with(&bytes[start..])) else {
                continue;
            };
            if tried.contains(&number) {
                continue;
            }
            tried.push(number);
            let (body, edge) = vocabulary.split_at(vocabulary.len() - EDGE);
            let edge_start = (start + body.len()) as u64;
            let rest = fetch(source, edge_start..edge_start + 2 * FIRST_FETCH)?;
            if rest.starts_with(edge) {
                bytes.truncate(start);
                bytes.extend_from_slice(body);
                bytes.extend(rest);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn remember(&self, header: &Header) {
        let mut runs = Vec::<Range<usize>>::new();
        for key in header.key_ranges().filter(|key| key.len() >= LONG_KEY) {
            match runs.last_mut() {
                Some(run) if run.end == key.start => run.end = key.end,
                _ => runs.push(key),
            }
        }
        let mut known = lock(&self.vocabularies);
        for run in runs.into_iter().map(|run| &header.as_bytes()[run]) {
            let kept: usize = known.iter().map(|bytes| bytes.len()).sum();
            if kept + run.len() <= MOST_KEPT && known.iter().all(|bytes| **bytes != *run) {
                known.push(run.into());
            }
        }
    }
}

/// As much of the range as the file has.
fn fetch(source: &dyn Source, range: Range<u64>) -> io::Result<Vec<u8>> {
    let (start, end) = (range.start.min(source.len()), range.end.min(source.len()));
    let mut bytes = vec![0; (end - start) as usize];
    source.read_at(start, &mut bytes)?;
    Ok(bytes)
}
