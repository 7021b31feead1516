//! Metadata values. They borrow from the header, and arrays are decoded as they are iterated.

use super::Encoding;

/// The type of a metadata value. The discriminant is its id in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is the type that it names")]
pub enum ValueType {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    String = 8,
    Array = 9,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

/// By id: the type, its name, and its width if that is fixed.
const VALUE_TYPES: [(ValueType, &str, Option<usize>); 13] = [
    (ValueType::U8, "u8", Some(1)),
    (ValueType::I8, "i8", Some(1)),
    (ValueType::U16, "u16", Some(2)),
    (ValueType::I16, "i16", Some(2)),
    (ValueType::U32, "u32", Some(4)),
    (ValueType::I32, "i32", Some(4)),
    (ValueType::F32, "f32", Some(4)),
    (ValueType::Bool, "bool", Some(1)),
    (ValueType::String, "string", None),
    (ValueType::Array, "array", None),
    (ValueType::U64, "u64", Some(8)),
    (ValueType::I64, "i64", Some(8)),
    (ValueType::F64, "f64", Some(8)),
];

impl ValueType {
    /// The type with this id in the file, if there is one.
    pub fn from_id(id: u32) -> Option<Self> {
        VALUE_TYPES.get(id as usize).map(|row| row.0)
    }

    pub(super) fn from_name(name: &str) -> Option<Self> {
        VALUE_TYPES.iter().find(|row| row.1 == name).map(|row| row.0)
    }

    /// A short lower-case name, such as `u32` or `string`.
    pub fn name(self) -> &'static str {
        VALUE_TYPES[self as usize].1
    }

    pub(super) fn width(self) -> Option<usize> {
        VALUE_TYPES[self as usize].2
    }

    pub(super) fn take(encoding: Encoding, bytes: &mut &[u8]) -> Self {
        VALUE_TYPES[encoding.take(bytes, 4) as usize].0
    }
}

/// A metadata value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each number is the type that it names")]
pub enum Value<'a> {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    U64(u64),
    I64(i64),
    F32(f32),
    F64(f64),
    /// Any byte but 0 reads as true.
    Bool(bool),
    /// The stored bytes, which real files do not always keep to UTF-8.
    String(&'a [u8]),
    /// Items of one type, which may be arrays themselves.
    Array(Array<'a>),
}

impl<'a> Value<'a> {
    /// The type that the value is stored as.
    pub fn value_type(&self) -> ValueType {
        match self {
            Self::U8(_) => ValueType::U8,
            Self::I8(_) => ValueType::I8,
            Self::U16(_) => ValueType::U16,
            Self::I16(_) => ValueType::I16,
            Self::U32(_) => ValueType::U32,
            Self::I32(_) => ValueType::I32,
            Self::U64(_) => ValueType::U64,
            Self::I64(_) => ValueType::I64,
            Self::F32(_) => ValueType::F32,
            Self::F64(_) => ValueType::F64,
            Self::Bool(_) => ValueType::Bool,
            Self::String(_) => ValueType::String,
            Self::Array(_) => ValueType::Array,
        }
    }

    /// The value of an integer of any width and sign.
    pub fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(n) => n.into(),
            Self::I8(n) => n.into(),
            Self::U16(n) => n.into(),
            Self::I16(n) => n.into(),
            Self::U32(n) => n.into(),
            Self::I32(n) => n.into(),
            Self::U64(n) => n.into(),
            Self::I64(n) => n.into(),
            _ => return None,
        })
    }

    /// The value of an integer of any width, unless it is negative.
    ///
    /// ```
    /// # use gguf_toolkit::format::Value;
    /// assert_eq!(Value::I32(32).as_u64(), Some(32));
    /// assert_eq!(Value::I32(-1).as_u64(), None);
    /// ```
    pub fn as_u64(&self) -> Option<u64> {
        u64::try_from(self.as_integer()?).ok()
    }

    /// The value of a float of either width. An integer gives `None`, because an `f64` cannot hold
    /// every integer exactly.
    ///
    /// ```
    /// # use gguf_toolkit::format::Value;
    /// assert_eq!(Value::F32(0.5).as_f64(), Some(0.5));
    /// assert_eq!(Value::U32(1).as_f64(), None);
    /// ```
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(x) => Some(x.into()),
            Self::F64(x) => Some(x),
            _ => None,
        }
    }

    /// The value of a bool.
    ///
    /// ```
    /// # use gguf_toolkit::format::Value;
    /// assert_eq!(Value::Bool(true).as_bool(), Some(true));
    /// assert_eq!(Value::U8(1).as_bool(), None);
    /// ```
    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Self::Bool(truth) => Some(truth),
            _ => None,
        }
    }

    /// The text of a string, if it is valid UTF-8. Some tokens of real vocabularies are not, so
    /// read those with [`as_bytes`](Self::as_bytes).
    ///
    /// ```
    /// # use gguf_toolkit::format::Value;
    /// assert_eq!(Value::String(b"llama").as_str(), Some("llama"));
    /// assert_eq!(Value::String(b"\xff").as_str(), None);
    /// assert_eq!(Value::String(b"\xff").as_bytes(), Some(&b"\xff"[..]));
    /// ```
    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// The bytes of a string, as they are stored.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Self::String(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The value as an [`Array`], if it is one.
    pub fn as_array(&self) -> Option<Array<'a>> {
        match *self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    /// Decodes the value at the front of validated bytes, without walking an array's items.
    pub(super) fn peek(encoding: Encoding, kind: ValueType, mut bytes: &'a [u8]) -> Self {
        let bits = kind.width().map_or(0, |width| encoding.decode(&bytes[..width]));
        match kind {
            ValueType::U8 => Self::U8(bits as u8),
            ValueType::I8 => Self::I8(bits as i8),
            ValueType::U16 => Self::U16(bits as u16),
            ValueType::I16 => Self::I16(bits as i16),
            ValueType::U32 => Self::U32(bits as u32),
            ValueType::I32 => Self::I32(bits as i32),
            ValueType::U64 => Self::U64(bits),
            ValueType::I64 => Self::I64(bits as i64),
            ValueType::F32 => Self::F32(f32::from_bits(bits as u32)),
            ValueType::F64 => Self::F64(f64::from_bits(bits)),
            ValueType::Bool => Self::Bool(bits != 0),
            ValueType::String => Self::String(encoding.take_string(&mut bytes)),
            ValueType::Array => {
                let item_type = ValueType::take(encoding, &mut bytes);
                let len = encoding.take(&mut bytes, encoding.count_width()) as usize;
                Self::Array(Array { item_type, len, items: Items::Encoded(encoding, bytes) })
            }
        }
    }
}

/// Steps over one value at the front of validated bytes.
fn skip(encoding: Encoding, kind: ValueType, bytes: &mut &[u8]) {
    if let Some(width) = kind.width() {
        *bytes = &bytes[width..];
    } else if kind == ValueType::String {
        encoding.take_string(bytes);
    } else {
        let item_type = ValueType::take(encoding, bytes);
        let len = encoding.take(bytes, encoding.count_width()) as usize;
        match item_type.width() {
            Some(width) => *bytes = &bytes[len * width..],
            None => (0..len).for_each(|_| skip(encoding, item_type, bytes)),
        }
    }
}

/// An array value.
///
/// ```
/// use gguf_toolkit::format::Header;
///
/// let header = Header::parse(&std::fs::read("fixtures/whole/tiny.gguf")?)?;
/// let tokens = header.get("tokenizer.ggml.tokens").and_then(|value| value.as_array()).unwrap();
/// for token in &tokens {
///     assert!(token.as_bytes().is_some());
/// }
/// assert_eq!(tokens.into_iter().count(), 40);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Array<'a> {
    item_type: ValueType,
    len: usize,
    items: Items<'a>,
}

#[derive(Clone, Copy)]
enum Items<'a> {
    Encoded(Encoding, &'a [u8]),
    Listed(&'a [Value<'a>]),
    Owned(&'a [OwnedValue]),
}

impl<'a> Array<'a> {
    /// An array to be written. The writer refuses items of another type than `item_type`.
    pub fn new(item_type: ValueType, items: &'a [Value<'a>]) -> Self {
        Self { item_type, len: items.len(), items: Items::Listed(items) }
    }

    /// The type of the items, which an empty array has too.
    pub fn item_type(&self) -> ValueType {
        self.item_type
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The position of an item, and the item. An index of -1 is the last one.
    pub(crate) fn item_at(&self, index: isize) -> Option<(usize, Value<'a>)> {
        let position = if index < 0 { self.len.checked_add_signed(index)? } else { index as usize };
        Some((position, self.iter().nth(position)?))
    }

    /// The items, in order.
    pub fn iter(&self) -> ArrayIter<'a> {
        ArrayIter { rest: *self }
    }
}

impl<'a> IntoIterator for Array<'a> {
    type Item = Value<'a>;
    type IntoIter = ArrayIter<'a>;

    fn into_iter(self) -> ArrayIter<'a> {
        self.iter()
    }
}

impl<'a> IntoIterator for &Array<'a> {
    type Item = Value<'a>;
    type IntoIter = ArrayIter<'a>;

    fn into_iter(self) -> ArrayIter<'a> {
        self.iter()
    }
}

impl PartialEq for Array<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.item_type == other.item_type && self.iter().eq(other.iter())
    }
}

impl std::fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// The items of an [`Array`].
#[derive(Clone, Debug)]
pub struct ArrayIter<'a> {
    rest: Array<'a>,
}

impl<'a> Iterator for ArrayIter<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        self.rest.len = self.rest.len.checked_sub(1)?;
        match &mut self.rest.items {
            Items::Listed(items) => items.split_off_first().copied(),
            Items::Owned(items) => items.split_off_first().map(OwnedValue::as_value),
            Items::Encoded(encoding, bytes) => {
                let item = Value::peek(*encoding, self.rest.item_type, bytes);
                skip(*encoding, self.rest.item_type, bytes);
                Some(item)
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.rest.len, Some(self.rest.len))
    }
}

impl ExactSizeIterator for ArrayIter<'_> {}

/// A value that was made from text, and has no header to borrow from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum OwnedValue {
    /// A number or a bool.
    Fixed(Value<'static>),
    String(Vec<u8>),
    /// The type of the items, and the items.
    Array(ValueType, Vec<OwnedValue>),
}

impl OwnedValue {
    pub fn copy_of(value: Value<'_>) -> Self {
        Self::Fixed(match value {
            Value::String(bytes) => return Self::String(bytes.into()),
            Value::Array(array) => {
                return Self::Array(array.item_type(), array.iter().map(Self::copy_of).collect());
            }
            Value::U8(n) => Value::U8(n),
            Value::I8(n) => Value::I8(n),
            Value::U16(n) => Value::U16(n),
            Value::I16(n) => Value::I16(n),
            Value::U32(n) => Value::U32(n),
            Value::I32(n) => Value::I32(n),
            Value::U64(n) => Value::U64(n),
            Value::I64(n) => Value::I64(n),
            Value::F32(x) => Value::F32(x),
            Value::F64(x) => Value::F64(x),
            Value::Bool(truth) => Value::Bool(truth),
        })
    }

    /// The item at this place, which has one position for each array around the item.
    pub fn item_mut(&mut self, place: &[usize]) -> Option<&mut Self> {
        place.iter().try_fold(self, |value, &position| match value {
            Self::Array(_, items) => items.get_mut(position),
            _ => None,
        })
    }

    pub(super) fn as_value(&self) -> Value<'_> {
        match *self {
            Self::Fixed(value) => value,
            Self::String(ref bytes) => Value::String(bytes),
            Self::Array(item_type, ref items) => {
                Value::Array(Array { item_type, len: items.len(), items: Items::Owned(items) })
            }
        }
    }
}
