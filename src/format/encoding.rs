//! How a file spells its numbers: byte order, and the width of lengths and counts.

use byteorder::{BigEndian, ByteOrder, LittleEndian};

/// The byte order of every number in a file, tensor data included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endian {
    /// Least significant byte first: nearly every file.
    Little,
    /// Most significant byte first.
    Big,
}

/// A format version and a byte order. The default is version 3, little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    version: u32,
    endian: Endian,
}

impl Default for Encoding {
    fn default() -> Self {
        Self { version: 3, endian: Endian::Little }
    }
}

impl Encoding {
    /// `None` unless the version is 1, 2 or 3.
    pub fn new(version: u32, endian: Endian) -> Option<Self> {
        (1..=3).contains(&version).then_some(Self { version, endian })
    }

    /// The format version.
    pub fn version(self) -> u32 {
        self.version
    }

    /// The byte order.
    pub fn endian(self) -> Endian {
        self.endian
    }

    /// Bytes in a length, a count or a dim.
    pub(crate) fn count_width(self) -> usize {
        if self.version == 1 { 4 } else { 8 }
    }

    /// Reads the unsigned number that fills `bytes`.
    #[inline]
    pub(super) fn decode(self, bytes: &[u8]) -> u64 {
        match (self.endian, bytes.len()) {
            // String lengths: the one hot case, once for each token of a vocabulary.
            (Endian::Little, 8) => LittleEndian::read_u64(bytes),
            (Endian::Little, width) => LittleEndian::read_uint(bytes, width),
            (Endian::Big, width) => BigEndian::read_uint(bytes, width),
        }
    }

    /// Takes a number off the front of validated bytes.
    #[inline]
    pub(super) fn take(self, bytes: &mut &[u8], width: usize) -> u64 {
        let (number, rest) = bytes.split_at(width);
        *bytes = rest;
        self.decode(number)
    }

    /// Takes a string off the front of validated bytes.
    #[inline]
    pub(super) fn take_string<'a>(self, bytes: &mut &'a [u8]) -> &'a [u8] {
        let length = self.take(bytes, self.count_width());
        let (string, rest) = bytes.split_at(length as usize);
        *bytes = rest;
        string
    }

    /// Appends a number that fits in `width` bytes.
    pub(super) fn put(self, out: &mut Vec<u8>, number: u64, width: usize) {
        let mut bytes = [0; 8];
        match self.endian {
            Endian::Little => LittleEndian::write_uint(&mut bytes, number, width),
            Endian::Big => BigEndian::write_uint(&mut bytes, number, width),
        }
        out.extend_from_slice(&bytes[..width]);
    }
}

impl std::fmt::Display for Encoding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let order = if self.endian == Endian::Big { " big-endian" } else { "" };
        write!(f, "GGUF v{}{order}", self.version)
    }
}
