//! Loads chunks in parallel, and passes each through its stream's stages in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use super::chunks::{Chunk, Region};
use super::{Outcome, Reader, Stage};
use crate::Error;
use crate::error::{IoContext, Result};
use crate::model::InputFile;
use crate::progress::{Event, Phase, in_phase, stop_if_cancelled};
use crate::storage::{Buffer, FileSystem, IoMode, Source};
use crate::threads::{Turnstile, lock, run_on_threads};
use crate::transfer::check_unchanged;

const CHUNK: u64 = 4 << 20;

/// Regions that are read one after another.
pub(super) struct Stream<'m> {
    regions: Vec<Region<'m>>,
    stages: Vec<Turnstile<Box<dyn Stage<'m> + 'm>>>,
    failure: OnceLock<Error>,
}

impl<'m> Stream<'m> {
    pub fn new(regions: Vec<Region<'m>>, stages: Vec<Box<dyn Stage<'m> + 'm>>) -> Self {
        Self {
            regions,
            stages: stages.into_iter().map(Turnstile::new).collect(),
            failure: OnceLock::new(),
        }
    }

    pub fn with(mut self, stage: Box<dyn Stage<'m> + 'm>) -> Self {
        self.stages.push(Turnstile::new(stage));
        self
    }

    /// The other streams go on: one unreadable shard must not hide what is wrong with the rest.
    fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.close();
    }

    fn close(&self) {
        self.stages.iter().for_each(Turnstile::close);
    }
}

pub(super) fn run<'m>(reader: Reader<'m>, streams: Vec<Stream<'m>>) -> Result<Outcome<'m>> {
    let Reader { fs, observer, model } = reader;
    let regions = streams.iter().flat_map(|stream| &stream.regions);
    let bytes = regions.map(|region| region.range.end - region.range.start).sum();
    in_phase(observer, Phase::Reading, bytes, || feed_all(reader, &streams));
    stop_if_cancelled(observer)?;

    let mut outcome = Outcome::default();
    for stream in streams {
        let mut files: Vec<_> =
            stream.regions.iter().flat_map(|region| region.files.clone()).collect();
        files.dedup();
        let mut files = files.into_iter().map(|file| &model.files[file]);
        let changed = files.find_map(|file| check_unchanged(fs, &file.path, &file.stat).err());
        match changed.or(stream.failure.into_inner()) {
            Some(error) => outcome.unread.extend(error.into_problems()),
            None => {
                stream.stages.into_iter().for_each(|stage| stage.into_inner().finish(&mut outcome))
            }
        }
    }
    Ok(outcome)
}

fn feed_all<'m>(reader: Reader<'m>, streams: &[Stream<'m>]) {
    // One hash cannot use two cores, so several streams are read at once, each by two threads: one
    // loads while the other hashes.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let lanes = (cores + 1).clamp(2, 6);
    let queue = streams.iter().map(|stream| {
        (stream, stream.regions.iter().flat_map(|region| region.chunks(CHUNK)).zip(0..))
    });
    let queue = Mutex::new(queue.collect::<VecDeque<_>>());
    let next = || {
        let mut queue = lock(&queue);
        loop {
            let (stream, mut chunks) =
                queue.pop_front().filter(|_| !reader.observer.is_cancelled())?;
            if let Some((chunk, ticket)) = chunks.next().filter(|_| stream.failure.get().is_none())
            {
                let place = queue.len().min(lanes - 1);
                queue.insert(place, (stream, chunks));
                return Some((stream, chunk, ticket));
            }
        }
    };
    let work = || {
        let mut buffer = Buffer::default();
        while let Some((stream, chunk, ticket)) = next() {
            feed(reader, stream, &chunk, ticket, &mut buffer)
                .unwrap_or_else(|error| stream.fail(error));
        }
    };
    run_on_threads(2 * lanes, work, || streams.iter().for_each(Stream::close));
}

fn feed<'m>(
    reader: Reader<'m>,
    stream: &Stream<'m>,
    chunk: &Chunk<'_, 'm>,
    ticket: u64,
    buffer: &mut Buffer,
) -> Result<()> {
    let files = &reader.model.files[chunk.region.files.clone()];
    with_bytes(reader.fs, files, chunk.range.clone(), buffer, |bytes| {
        stream
            .stages
            .iter()
            .try_for_each(|stage| stage.in_turn(ticket, |stage| stage.feed(chunk, bytes)))
    })?;
    reader.observer.on_event(Event::Advanced(chunk.range.end - chunk.range.start));
    Ok(())
}

/// Shows `visit` a range of `files`, which lie end to end. Direct reads leave the cores to the
/// hashing, and check what is on the disk rather than what is in the cache.
pub(super) fn with_bytes(
    fs: &dyn FileSystem,
    mut files: &[InputFile],
    range: Range<u64>,
    buffer: &mut Buffer,
    visit: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let (mut offset, len) = (range.start, range.end - range.start);
    while let [first, later @ ..] = files
        && offset >= first.stat.len
        && !later.is_empty()
    {
        (offset, files) = (offset - first.stat.len, later);
    }
    let path = &files[0].path;
    let source: Box<dyn Source + '_> = match offset + len <= files[0].stat.len {
        true => fs.open(path, IoMode::Direct).or_cannot("open", path)?,
        false => Box::new(crate::model::joined(fs, files)),
    };
    let window = source.window(offset, len as usize, buffer).or_cannot("read", path)?;
    let visited = visit(&window);
    window.check().or_cannot("read", path)?;
    drop(window);
    source.forget(offset, len);
    visited
}
