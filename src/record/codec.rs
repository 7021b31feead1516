//! Numbers, byte strings and lists as our files store them: little-endian, with 64-bit lengths.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::Path;

use byteorder::{LE, ReadBytesExt};

use crate::storage::name_from_bytes;

#[derive(Default)]
pub(crate) struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn number(&mut self, number: u64) {
        self.0.extend(number.to_le_bytes());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    /// Bytes whose length the format fixes.
    pub fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn digest(&mut self, digest: u128) {
        self.raw(&digest.to_le_bytes());
    }

    pub fn name(&mut self, name: &OsStr) {
        self.bytes(name.as_encoded_bytes());
    }

    pub fn range(&mut self, range: &Range<u64>) {
        self.number(range.start);
        self.number(range.end);
    }

    pub fn list<T>(&mut self, items: &[T], mut put: impl FnMut(&mut Self, &T)) {
        self.number(items.len() as u64);
        items.iter().for_each(|item| put(self, item));
    }
}

/// Each method gives `None` if the bytes end too early.
pub(crate) struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    /// No stored number is near this limit, and sums of a few numbers below it cannot overflow.
    const LARGEST: u64 = 1 << 56;

    pub fn number(&mut self) -> Option<u64> {
        self.0.read_u64::<LE>().ok().filter(|&number| number < Self::LARGEST)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..len)
    }

    pub fn up_to(&mut self, most: u64) -> Option<u64> {
        self.number().filter(|&number| number <= most)
    }

    pub fn raw<const LEN: usize>(&mut self) -> Option<[u8; LEN]> {
        self.0.split_off(..LEN)?.try_into().ok()
    }

    pub fn digest(&mut self) -> Option<u128> {
        self.raw().map(u128::from_le_bytes)
    }

    pub fn array<const LEN: usize>(&mut self) -> Option<[u8; LEN]> {
        self.bytes()?.try_into().ok()
    }

    /// A stored range is never empty.
    pub fn range(&mut self) -> Option<Range<u64>> {
        Some(self.number()?..self.number()?).filter(|range| !range.is_empty())
    }

    pub fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?.into()).ok()
    }

    /// A record may have come with a download, so a name in it must not lead out of its folder.
    pub fn plain_name(&mut self) -> Option<OsString> {
        let name = name_from_bytes(self.bytes()?);
        (Path::new(&name).file_name() == Some(&name)).then_some(name)
    }

    pub fn list<T>(&mut self, take: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.list_of_at_most(Self::LARGEST, take)
    }

    pub fn list_of_at_most<T>(
        &mut self,
        most: u64,
        mut take: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        (0..self.up_to(most)?).map(|_| take(self)).collect()
    }
}
