//! Builds a header from new entries and from entries spliced unchanged out of other headers.

use super::{
    DEPTH_LIMIT, Encoding, Header, Key, MAGIC, MAX_ARRAY_DEPTH, MAX_DIMS, MAX_NAME_BYTES,
    MAX_VALUE_BYTES, NAME_LIMIT, OwnedValue, Tensor, TensorType, VALUE_LIMIT, Value,
};

/// Why an entry could not be added. The writer is left as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// Version 1 stores lengths, counts and dims in 32 bits.
    #[error("{0} does not fit in a 32-bit field of GGUF version 1")]
    TooLargeForVersion1(u64),
    /// An array holds an item of another type than it declares.
    #[error("an array's items must all have its item type")]
    MixedArray,
    /// The reader would refuse the entry.
    #[error("the entry exceeds the limit of {0}")]
    LimitExceeded(&'static str),
    /// Entries are copied as bytes, which is only right within one version and byte order.
    #[error("an entry from a {from} file cannot be copied into a {to} file")]
    EncodingMismatch {
        /// The encoding of the entry.
        from: Encoding,
        /// The encoding of the writer.
        to: Encoding,
    },
}

/// Writes a header. Keys and tensors each keep the order in which they were added.
///
/// The caller pads the result with zeros to the alignment and appends the tensors' data.
#[derive(Clone, Debug)]
pub struct HeaderWriter {
    encoding: Encoding,
    /// Room for the magic, version and counts, then the keys: the bulk is never copied again.
    front: Vec<u8>,
    table: Vec<u8>,
    key_count: u64,
    tensor_count: u64,
}

impl HeaderWriter {
    /// Starts a header with no keys and no tensors.
    pub fn new(encoding: Encoding) -> Self {
        let front = vec![0; 8 + 2 * encoding.count_width()];
        Self { encoding, front, table: Vec::new(), key_count: 0, tensor_count: 0 }
    }

    /// Adds a new key.
    pub fn add_key(&mut self, name: &[u8], value: Value<'_>) -> Result<(), WriteError> {
        let mut entry = Vec::new();
        self.put_name(&mut entry, name)?;
        self.encoding.put(&mut entry, value.value_type() as u64, 4);
        let value_start = entry.len();
        self.put_value(&mut entry, value, 0)?;
        if (entry.len() - value_start) as u64 > MAX_VALUE_BYTES {
            return Err(WriteError::LimitExceeded(VALUE_LIMIT));
        }
        self.copy_key(Key { encoding: self.encoding, raw: &entry })
    }

    /// Adds a key of another header, byte for byte.
    pub fn copy_key(&mut self, key: Key<'_>) -> Result<(), WriteError> {
        self.accept(key.encoding)?;
        self.front.extend_from_slice(key.raw);
        self.key_count += 1;
        Ok(())
    }

    /// Adds a new tensor. `dims` is in file order and `offset` counts from the data start.
    pub fn add_tensor(
        &mut self,
        name: &[u8],
        dims: &[u64],
        tensor_type: TensorType,
        offset: u64,
    ) -> Result<(), WriteError> {
        if dims.len() > MAX_DIMS {
            return Err(WriteError::LimitExceeded("16 dims"));
        }
        let mut entry = Vec::new();
        self.put_name(&mut entry, name)?;
        self.encoding.put(&mut entry, dims.len() as u64, 4);
        dims.iter().try_for_each(|&dim| self.put_count(&mut entry, dim))?;
        self.encoding.put(&mut entry, tensor_type.0.into(), 4);
        self.encoding.put(&mut entry, offset, 8);
        self.copy_tensor(Tensor { encoding: self.encoding, raw: &entry }, offset)
    }

    /// Adds a tensor of another header, byte for byte but for its offset.
    pub fn copy_tensor(&mut self, tensor: Tensor<'_>, offset: u64) -> Result<(), WriteError> {
        self.accept(tensor.encoding)?;
        self.table.extend_from_slice(&tensor.raw[..tensor.raw.len() - 8]);
        self.encoding.put(&mut self.table, offset, 8);
        self.tensor_count += 1;
        Ok(())
    }

    pub(crate) fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The length that the header has so far.
    pub(crate) fn len(&self) -> u64 {
        (self.front.len() + self.table.len()) as u64
    }

    /// The header's bytes, without padding.
    pub fn finish(mut self) -> Vec<u8> {
        let mut fixed = MAGIC.to_vec();
        self.encoding.put(&mut fixed, self.encoding.version().into(), 4);
        self.encoding.put(&mut fixed, self.tensor_count, self.encoding.count_width());
        self.encoding.put(&mut fixed, self.key_count, self.encoding.count_width());
        self.front[..fixed.len()].copy_from_slice(&fixed);
        // The shorter half is the one that is copied, so that a long header is never held twice.
        if self.table.len() > self.front.len() {
            self.table.splice(..0, self.front);
            return self.table;
        }
        self.front.extend_from_slice(&self.table);
        self.front
    }

    fn accept(&self, from: Encoding) -> Result<(), WriteError> {
        if from != self.encoding {
            return Err(WriteError::EncodingMismatch { from, to: self.encoding });
        }
        Ok(())
    }

    fn put_count(&self, out: &mut Vec<u8>, count: u64) -> Result<(), WriteError> {
        let width = self.encoding.count_width();
        if width == 4 && u32::try_from(count).is_err() {
            return Err(WriteError::TooLargeForVersion1(count));
        }
        self.encoding.put(out, count, width);
        Ok(())
    }

    fn put_name(&self, out: &mut Vec<u8>, name: &[u8]) -> Result<(), WriteError> {
        if name.len() as u64 > MAX_NAME_BYTES {
            return Err(WriteError::LimitExceeded(NAME_LIMIT));
        }
        self.put_string(out, name)
    }

    fn put_string(&self, out: &mut Vec<u8>, string: &[u8]) -> Result<(), WriteError> {
        self.put_count(out, string.len() as u64)?;
        out.extend_from_slice(string);
        Ok(())
    }

    fn put_value(&self, out: &mut Vec<u8>, value: Value, depth: usize) -> Result<(), WriteError> {
        let (bits, width) = match value {
            Value::U8(n) => (n.into(), 1),
            Value::I8(n) => (n.cast_unsigned().into(), 1),
            Value::U16(n) => (n.into(), 2),
            Value::I16(n) => (n.cast_unsigned().into(), 2),
            Value::U32(n) => (n.into(), 4),
            Value::I32(n) => (n.cast_unsigned().into(), 4),
            Value::U64(n) => (n, 8),
            Value::I64(n) => (n.cast_unsigned(), 8),
            Value::F32(x) => (x.to_bits().into(), 4),
            Value::F64(x) => (x.to_bits(), 8),
            Value::Bool(truth) => (truth.into(), 1),
            Value::String(string) => return self.put_string(out, string),
            Value::Array(_) if depth == MAX_ARRAY_DEPTH => {
                return Err(WriteError::LimitExceeded(DEPTH_LIMIT));
            }
            Value::Array(array) => {
                self.encoding.put(out, array.item_type() as u64, 4);
                self.put_count(out, array.len() as u64)?;
                return array.iter().try_for_each(|item| {
                    if item.value_type() != array.item_type() {
                        return Err(WriteError::MixedArray);
                    }
                    self.put_value(out, item, depth + 1)
                });
            }
        };
        self.encoding.put(out, bits, width);
        Ok(())
    }
}

/// A key that owns its bytes, for a header that is being changed. It is kept as a header with
/// nothing else in it, so that the one parser checks it when it is read from a journal.
#[derive(Clone, Debug)]
pub(crate) struct OwnedKey(Header);

impl OwnedKey {
    pub fn new(encoding: Encoding, name: &[u8], value: &OwnedValue) -> Result<Self, WriteError> {
        let mut writer = HeaderWriter::new(encoding);
        writer.add_key(name, value.as_value())?;
        Self::from_bytes(&writer.finish()).ok_or(WriteError::LimitExceeded("a header's size"))
    }

    pub fn copy_of(key: Key<'_>) -> Self {
        let mut writer = HeaderWriter::new(key.encoding);
        writer.copy_key(key).expect("the writer has the key's encoding");
        Self::from_bytes(&writer.finish()).expect("the key has been parsed before")
    }

    /// The reverse of [`as_bytes`](Self::as_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Header::parse(bytes).ok().filter(|header| header.keys().len() == 1).map(Self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn key(&self) -> Key<'_> {
        self.0.keys().next().expect("the header has one key")
    }
}

impl PartialEq for OwnedKey {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for OwnedKey {}
