//! Numbers, byte strings and lists as edits and repairs store them: little-endian, with 64-bit lengths.

use byteorder::{LE, ReadBytesExt};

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

    pub fn array<const LEN: usize>(&mut self) -> Option<[u8; LEN]> {
        self.bytes()?.try_into().ok()
    }

    pub fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?.into()).ok()
    }

    pub fn list<T>(&mut self, mut take: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| take(self)).collect()
    }
}
