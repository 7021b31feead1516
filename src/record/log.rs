//! The log: a signature and a version, and then records, each in a frame with its own checksum.

use std::io;
use std::ops::Range;

use byteorder::{ByteOrder, LE};
use twox_hash::XxHash3_128;

use crate::storage::Source;

/// A log starts with a signature of 12 bytes, and its version in 4.
pub(crate) const START_LEN: u64 = 16;
pub(crate) const SIGNATURE_LEN: usize = 12;
/// The first bytes of a file with this signature and this version of its format.
pub(crate) const fn start_of_log(
    signature: &[u8; SIGNATURE_LEN],
    version: u8,
) -> [u8; START_LEN as usize] {
    let mut start = [0; START_LEN as usize];
    start.split_at_mut(SIGNATURE_LEN).0.copy_from_slice(signature);
    start[SIGNATURE_LEN] = version;
    start
}

const MARKER: &[u8; 3] = b"rec";
const CHECKSUM_LEN: u64 = 16;
/// How much of a frame comes before the content.
pub(crate) const HEAD_LEN: u64 = 12;
/// What the frame adds to the content of a record.
pub(crate) const FRAME_LEN: u64 = HEAD_LEN + CHECKSUM_LEN;
/// The longest record has all the headers of a set in it.
const LONGEST_CONTENT: u64 = 2 << 30;
const READ_LEN: u64 = 1 << 20;

/// The bytes of a record that is to be written at the offset `at`: a marker, the kind, the length, the
/// content and a checksum. The place is mixed into that, so that a shifted record does not count.
pub(crate) fn frame(kind: u8, content: impl Into<Vec<u8>>, at: u64) -> Vec<u8> {
    let mut bytes = content.into();
    bytes.splice(..0, [MARKER, &[kind][..], &(bytes.len() as u64).to_le_bytes()].concat());
    bytes.extend((XxHash3_128::oneshot(&bytes) ^ u128::from(at)).to_le_bytes());
    bytes
}

/// Where one record is.
pub(crate) struct Frame {
    pub at: u64,
    pub kind: u8,
    pub content: Range<u64>,
}

impl Frame {
    pub fn end(&self) -> u64 {
        self.content.end + CHECKSUM_LEN
    }
}

/// Finds the intact records of a log, in order. What a damaged record means is up to the caller.
pub(crate) struct LogReader<'a> {
    source: &'a dyn Source,
    /// Where the last intact record ends.
    pub end: u64,
    /// Where the first bad record is that has a good one after it. A bad record at the very end is
    /// not counted, because a crash leaves those.
    pub damage: Option<u64>,
    /// The checksums of this kind are not checked, for a caller that has no use for those records.
    pub ignored_kind: Option<u8>,
}

impl<'a> LogReader<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self { source, end: START_LEN, damage: None, ignored_kind: None }
    }

    pub fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        let frame = match self.frame_at(self.end)? {
            Some(frame) if self.is_intact(&frame)? => Some(frame),
            _ => self.search()?,
        };
        self.end = frame.as_ref().map_or(self.end, Frame::end);
        Ok(frame)
    }

    pub fn content_of(&self, frame: &Frame) -> io::Result<Vec<u8>> {
        self.read(frame.content.clone())
    }

    /// The frame that starts here, whether its checksum is right or not.
    pub fn frame_at(&self, at: u64) -> io::Result<Option<Frame>> {
        let start = at + HEAD_LEN;
        let Some(room) = self.source.len().checked_sub(start + CHECKSUM_LEN) else {
            return Ok(None);
        };
        let head = self.read(at..start)?;
        let len = LE::read_u64(&head[4..]);
        let fits = head.starts_with(MARKER) && len <= room.min(LONGEST_CONTENT);
        Ok(fits.then(|| Frame { at, kind: head[3], content: start..start + len }))
    }

    fn is_intact(&self, frame: &Frame) -> io::Result<bool> {
        if self.ignored_kind == Some(frame.kind) {
            return Ok(true);
        }

        let mut hasher = XxHash3_128::new();
        for at in (frame.at..frame.content.end).step_by(READ_LEN as usize) {
            hasher.write(&self.read(at..frame.content.end.min(at + READ_LEN))?);
        }
        let stored = self.read(frame.content.end..frame.end())?;
        Ok(hasher.finish_128() ^ u128::from(frame.at) == LE::read_u128(&stored))
    }

    /// Looks for an intact record after a bad one.
    fn search(&mut self) -> io::Result<Option<Frame>> {
        // Real damage is followed by a good record at once. Only a made-up file has many near misses.
        const MOST_MISSES: usize = 16;
        let (len, mut misses) = (self.source.len(), 0);
        for start in (self.end + 1..len).step_by(READ_LEN as usize) {
            let block = self.read(start..len.min(start + READ_LEN + MARKER.len() as u64 - 1))?;
            for found in memchr::memmem::find_iter(&block, MARKER) {
                let Some(frame) = self.frame_at(start + found as u64)? else { continue };
                let is_intact = self.is_intact(&frame)?;
                if is_intact || misses == MOST_MISSES {
                    self.damage.get_or_insert(self.end);
                    return Ok(is_intact.then_some(frame));
                }
                misses += 1;
            }
        }
        Ok(None)
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.source.read_at(range.start, &mut bytes).map(|()| bytes)
    }
}
