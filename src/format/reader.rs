//! The one validating scan of a header. Everything else relies on what it has checked.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use super::{
    ALIGNMENT_KEY, DEFAULT_ALIGNMENT, DEPTH_LIMIT, Encoding, Endian, Header, MAGIC,
    MAX_ARRAY_DEPTH, MAX_DIMS, MAX_NAME_BYTES, MAX_VALUE_BYTES, NAME_LIMIT, VALUE_LIMIT, Value,
    ValueType,
};
use crate::display::{Count, Escaped};

/// Why a header could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The file does not start with [`MAGIC`].
    #[error("it does not start with the bytes GGUF")]
    NotGguf,
    /// The version is not 1, 2 or 3.
    #[error("GGUF version {0} is not known; versions 1 to 3 are")]
    UnsupportedVersion(u32),
    /// The header runs past the end of the file, which is cut short or holds a damaged length.
    #[error("the file ends inside its header, in {place}: it needs at least {} bytes and has {}",
        Count(*needed), Count(*available))]
    Truncated {
        /// The entry that was being read.
        place: String,
        /// The least length that the file could have.
        needed: u64,
        /// The length that it has.
        available: u64,
    },
    /// The header is larger than any real model's.
    #[error("{place}, at byte {}, exceeds the limit of {limit}", Count(*offset))]
    LimitExceeded {
        /// The entry that was being read.
        place: String,
        /// How far into the file the scan had come.
        offset: u64,
        /// The limit, in words.
        limit: &'static str,
    },
    /// A field holds something that the format forbids.
    #[error("{place}, at byte {}, {problem}", Count(*offset))]
    Invalid {
        /// The entry that was being read.
        place: String,
        /// How far into the file the scan had come.
        offset: u64,
        /// What is wrong with it.
        problem: String,
    },
    /// The underlying reader failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What the headers of one model may still use, over all its shards.
#[derive(Clone, Copy)]
pub(crate) struct HeaderBudget {
    bytes: u64,
    keys: u64,
    tensors: u64,
}

impl Default for HeaderBudget {
    fn default() -> Self {
        Self { bytes: 1 << 30, keys: 1 << 20, tensors: 1 << 20 }
    }
}

impl Header {
    /// Reads the header from the start of a file that is `file_length` bytes long.
    ///
    /// The length lets damaged counts be refused before anything is allocated for them. The
    /// reader may be advanced past the header's end.
    pub fn read(reader: impl Read, file_length: u64) -> Result<Self, ReadError> {
        Self::read_within(reader, file_length, &mut HeaderBudget::default())
    }

    /// Parses the header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, ReadError> {
        Self::read(bytes, bytes.len() as u64)
    }

    /// Like [`parse`](Self::parse), but the header shares the bytes and does not copy them.
    pub(crate) fn parse_shared(bytes: Arc<Vec<u8>>) -> Result<Self, ReadError> {
        let (mut nothing, budget) = (io::empty(), HeaderBudget::default());
        let mut scanner = Scanner::new(&mut nothing, bytes.len() as u64, budget);
        scanner.raw = bytes[..bytes.len().min(budget.bytes as usize)].into();
        let header = Self { raw: bytes.clone(), ..scanner.scan()? };
        Ok(Self { alignment: declared_alignment(&header)?, ..header })
    }

    pub(crate) fn read_within(
        mut reader: impl Read,
        file_length: u64,
        budget: &mut HeaderBudget,
    ) -> Result<Self, ReadError> {
        let mut scanner = Scanner::new(&mut reader, file_length, *budget);
        let mut header = scanner.scan()?;
        let mut raw = scanner.raw.into_owned();
        raw.truncate(scanner.at);
        raw.shrink_to_fit();
        header.raw = raw.into();
        header.alignment = declared_alignment(&header)?;
        budget.bytes -= header.raw.len() as u64;
        budget.keys -= header.keys().len() as u64;
        budget.tensors -= header.tensors().len() as u64;
        Ok(header)
    }
}

/// The entry being scanned, kept only to name it in an error.
struct ScannedEntry {
    kind: &'static str,
    index: u64,
    name: Option<Range<usize>>,
}

struct Scanner<'r> {
    reader: &'r mut dyn Read,
    file_length: u64,
    budget: HeaderBudget,
    /// What has been read so far, or all the bytes if they were in memory already.
    raw: Cow<'r, [u8]>,
    at: usize,
    encoding: Encoding,
    entry: Option<ScannedEntry>,
    /// Where the value that is being scanned starts, so that its length can be limited.
    value_start: Option<u64>,
}

impl<'r> Scanner<'r> {
    fn new(reader: &'r mut dyn Read, file_length: u64, budget: HeaderBudget) -> Self {
        let (raw, encoding) = Default::default();
        Self { reader, file_length, budget, raw, at: 0, encoding, entry: None, value_start: None }
    }

    /// The caller gives the header its bytes, and then its alignment.
    fn scan(&mut self) -> Result<Header, ReadError> {
        self.magic_and_version()?;
        let tensor_count = self.count()?;
        let key_count = self.count()?;
        if tensor_count > self.budget.tensors {
            return Err(self.over_limit("1,048,576 tensors in a model"));
        }
        if key_count > self.budget.keys {
            return Err(self.over_limit("1,048,576 keys in a model"));
        }
        let width = self.encoding.count_width() as u64;
        self.require(key_count * (width + 5) + tensor_count * (width + 16))?;

        let keys = self.entries("key", key_count, Self::key_body)?;
        let tensors = self.entries("tensor", tensor_count, Self::tensor_body)?;
        let (encoding, alignment) = (self.encoding, DEFAULT_ALIGNMENT);
        Ok(Header { raw: Arc::default(), encoding, alignment, keys, tensors })
    }

    fn magic_and_version(&mut self) -> Result<(), ReadError> {
        // A file cut inside the magic is a short GGUF, not some other format.
        let present = self.advance(self.file_length.min(4))?;
        if present.is_empty() || !MAGIC.starts_with(&self.raw[present.clone()]) {
            return Err(ReadError::NotGguf);
        }
        self.advance(4 - present.len() as u64)?;
        let (version, endian) = match self.number(4)? as u32 {
            swapped if swapped & 0xFFFF == 0 => (swapped.swap_bytes(), Endian::Big),
            version => (version, Endian::Little),
        };
        self.encoding =
            Encoding::new(version, endian).ok_or(ReadError::UnsupportedVersion(version))?;
        Ok(())
    }

    fn entries(
        &mut self,
        kind: &'static str,
        count: u64,
        body: fn(&mut Self) -> Result<(), ReadError>,
    ) -> Result<Vec<u32>, ReadError> {
        let mut bounds = vec![self.at as u32];
        for index in 0..count {
            self.entry = Some(ScannedEntry { kind, index, name: None });
            let name = Some(self.name()?);
            self.entry = Some(ScannedEntry { kind, index, name });
            body(self)?;
            bounds.push(self.at as u32);
        }
        Ok(bounds)
    }

    fn name(&mut self) -> Result<Range<usize>, ReadError> {
        let length = self.count()?;
        if length > MAX_NAME_BYTES {
            return Err(self.over_limit(NAME_LIMIT));
        }
        self.advance(length)
    }

    fn key_body(&mut self) -> Result<(), ReadError> {
        let kind = self.value_type()?;
        self.value_start = Some(self.at as u64);
        self.values(kind, 1, 0)?;
        // Bytes that had been read ahead were taken without a check of the limit.
        self.require(0)?;
        self.value_start = None;
        Ok(())
    }

    fn values(&mut self, kind: ValueType, count: u64, depth: usize) -> Result<(), ReadError> {
        if let Some(width) = kind.width() {
            return self.advance(count.saturating_mul(width as u64)).map(drop);
        }
        self.require(count.saturating_mul(self.encoding.count_width() as u64))?;
        if kind == ValueType::String {
            return self.strings(count);
        }
        for _ in 0..count {
            if depth == MAX_ARRAY_DEPTH {
                return Err(self.over_limit(DEPTH_LIMIT));
            }
            let item_type = self.value_type()?;
            let len = self.count()?;
            self.values(item_type, len, depth + 1)?;
        }
        Ok(())
    }

    /// A vocabulary is nearly all of a header, so strings that are in memory get a tight loop.
    fn strings(&mut self, mut count: u64) -> Result<(), ReadError> {
        let (encoding, width) = (self.encoding, self.encoding.count_width());
        while count > 0 {
            let mut rest = &self.raw[self.at..];
            while count > 1
                && let Some((length, after)) = rest.split_at_checked(width)
                && let Some(next) =
                    usize::try_from(encoding.decode(length)).ok().and_then(|n| after.get(n..))
            {
                (rest, count) = (next, count - 1);
            }
            self.at = self.raw.len() - rest.len();
            let length = self.count()?;
            self.advance(length)?;
            count -= 1;
        }
        Ok(())
    }

    fn value_type(&mut self) -> Result<ValueType, ReadError> {
        let id = self.number(4)? as u32;
        ValueType::from_id(id).ok_or_else(|| self.invalid(format!("has unknown value type {id}")))
    }

    fn tensor_body(&mut self) -> Result<(), ReadError> {
        let dim_count = self.number(4)?;
        if dim_count > MAX_DIMS as u64 {
            return Err(self.over_limit("16 dims"));
        }
        let mut elements = 1u64;
        for _ in 0..dim_count {
            elements = elements.saturating_mul(self.count()?);
        }
        if i64::try_from(elements).is_err() {
            return Err(self.invalid("has 2^63 elements or more".into()));
        }
        self.advance(4)?;
        if i64::try_from(self.number(8)?).is_err() {
            return Err(self.invalid("has an offset of 2^63 or more".into()));
        }
        Ok(())
    }

    #[inline]
    fn count(&mut self) -> Result<u64, ReadError> {
        self.number(self.encoding.count_width())
    }

    #[inline]
    fn number(&mut self, width: usize) -> Result<u64, ReadError> {
        let span = self.advance(width as u64)?;
        Ok(self.encoding.decode(&self.raw[span]))
    }

    #[inline]
    fn advance(&mut self, length: u64) -> Result<Range<usize>, ReadError> {
        if length > (self.raw.len() - self.at) as u64 {
            self.fetch(length)?;
        }
        let start = self.at;
        self.at += length as usize;
        Ok(start..self.at)
    }

    /// Reads on in growing steps, so that a small header costs one small read.
    #[cold]
    fn fetch(&mut self, length: u64) -> Result<(), ReadError> {
        let needed = self.require(length)?;
        let have = self.raw.len();
        let ahead = (have + have.clamp(16 << 10, 2 << 20)) as u64;
        let end = needed.max(ahead).min(self.file_length).min(self.budget.bytes) as usize;
        let raw = self.raw.to_mut();
        raw.try_reserve_exact(end - have).map_err(io::Error::from)?;
        raw.resize(end, 0);
        Ok(self.reader.read_exact(&mut raw[have..])?)
    }

    /// Checks that `length` more bytes can exist, and returns where they would end.
    fn require(&self, length: u64) -> Result<u64, ReadError> {
        let needed = (self.at as u64).saturating_add(length);
        if needed > self.budget.bytes {
            return Err(self.over_limit("1 GiB of headers in a model"));
        }
        if self.value_start.is_some_and(|start| needed - start > MAX_VALUE_BYTES) {
            return Err(self.over_limit(VALUE_LIMIT));
        }
        if needed > self.file_length {
            let available = self.file_length;
            return Err(ReadError::Truncated { place: self.place(), needed, available });
        }
        Ok(needed)
    }

    fn place(&self) -> String {
        match &self.entry {
            None => "the list of keys and tensors".into(),
            Some(ScannedEntry { kind, index, name: None }) => {
                format!("{kind} number {}", index + 1)
            }
            Some(ScannedEntry { kind, name: Some(name), .. }) => {
                format!("{kind} '{}'", Escaped::name(&self.raw[name.clone()]))
            }
        }
    }

    fn over_limit(&self, limit: &'static str) -> ReadError {
        ReadError::LimitExceeded { place: self.place(), offset: self.at as u64, limit }
    }

    fn invalid(&self, problem: String) -> ReadError {
        ReadError::Invalid { place: self.place(), offset: self.at as u64, problem }
    }
}

/// Without one usable alignment there is no telling where the data starts.
fn declared_alignment(header: &Header) -> Result<u64, ReadError> {
    let mut declared = None;
    for (key, &start) in header.keys().zip(&header.keys) {
        if key.name() != ALIGNMENT_KEY.as_bytes() {
            continue;
        }
        let problem = match key.value() {
            Value::U32(n) if !n.is_power_of_two() => format!("is {n}, not a power of two"),
            Value::U32(n) if *declared.get_or_insert(n) == n => continue,
            Value::U32(_) => "is given twice, with different values".into(),
            other => format!("has type {}, not u32", other.value_type().name()),
        };
        let place = format!("key '{ALIGNMENT_KEY}'");
        return Err(ReadError::Invalid { place, offset: start.into(), problem });
    }
    Ok(declared.map_or(DEFAULT_ALIGNMENT, u64::from))
}
