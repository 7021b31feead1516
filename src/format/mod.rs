//! The GGUF container: bytes to a [`Header`] and back. It knows nothing of paths.
//!
//! A file is a header (keys, then a table of tensors), zero padding up to the alignment, and the
//! tensors' data. Versions 1 to 3 and both byte orders are read and written.
//!
//! ```
//! use gguf_toolkit::format::{Encoding, Header, HeaderWriter, TensorType, Value};
//!
//! let mut writer = HeaderWriter::new(Encoding::default());
//! writer.add_key(b"general.architecture", Value::String(b"llama"))?;
//! writer.add_tensor(b"a", &[2], TensorType::F32, 0)?;
//!
//! let header = Header::parse(&writer.finish())?;
//! assert_eq!(header.get("general.architecture"), Some(Value::String(b"llama")));
//! assert_eq!(header.tensors().next().unwrap().byte_size(), Some(8));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decode;
pub(crate) mod difference;
mod encoding;
mod header;
mod key_type;
mod reader;
mod shard;
mod tensor_type;
mod text;
mod value;
mod value_text;
mod writer;

pub use decode::DecodeError;
pub use encoding::{Encoding, Endian};
pub use header::{Header, Key, Tensor};
pub use reader::ReadError;
pub use tensor_type::TensorType;
pub use value::{Array, ArrayIter, Value, ValueType};
pub use writer::{HeaderWriter, WriteError};

pub(crate) use difference::Difference;
pub(crate) use key_type::KeyType;
pub(crate) use reader::HeaderBudget;
pub(crate) use shard::{
    DataEnd, MAX_SHARDS, SPLIT_COUNT, SPLIT_NO, SPLIT_TENSORS, SplitKeys, is_split_key,
};
pub(crate) use text::{
    Lines, Literal, from_literal, is_fence, is_list, may_have_decimal_comma, parse_value,
    starts_with_byte_order_mark, without_fence,
};
pub(crate) use value::OwnedValue;
pub(crate) use value_text::{ARRAY_ITEMS, file_type_name, value_name};
pub(crate) use writer::OwnedKey;

/// The first four bytes of every GGUF file, in either byte order.
pub const MAGIC: [u8; 4] = *b"GGUF";

pub(crate) const ALIGNMENT_KEY: &str = "general.alignment";
pub(crate) const DEFAULT_ALIGNMENT: u64 = 32;
const MAX_DIMS: usize = 16;
const MAX_ARRAY_DEPTH: usize = 8;
const DEPTH_LIMIT: &str = "arrays nested 8 deep";

/// The format gives this limit for the name of a key. Tensor names are far shorter in practice.
const MAX_NAME_BYTES: u64 = 65_535;
const NAME_LIMIT: &str = "65,535 bytes in a name";

/// The most that one key's value may take in the file. A damaged length often still fits in a
/// large file, and without this limit the reader would load that much tensor data as a value.
pub(crate) const MAX_VALUE_BYTES: u64 = 128 << 20;
const VALUE_LIMIT: &str = "128 MiB in one value";

/// Rounds up to a multiple of `alignment`. Saturates, as no file can be that long.
pub(crate) fn pad(length: u64, alignment: u64) -> u64 {
    length.checked_next_multiple_of(alignment).unwrap_or(u64::MAX)
}
