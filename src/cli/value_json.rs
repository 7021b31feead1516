//! The value of a key in JSON. The items of an array are converted one at a time.

use std::fmt::{self, Display, Formatter, Write};

use crate::format::Value;
use serde::{Serialize, Serializer};

pub struct ValueJson<'a> {
    pub value: Value<'a>,
    /// How many items of an array to give. Arrays inside it are always given in full.
    pub most_items: usize,
}

impl Serialize for ValueJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.value {
            Value::Array(array) => {
                let items = array.iter().take(self.most_items);
                serializer.collect_seq(items.map(|value| Self { value, most_items: usize::MAX }))
            }
            Value::String(bytes) => serializer.collect_str(&Lossy(bytes)),
            Value::Bool(truth) => serializer.serialize_bool(truth),
            // It goes through its shortest text, so that 1e-5 does not become 9.999999747378752e-6.
            Value::F32(x) => float(x.to_string().parse().unwrap_or(x.into()), serializer),
            Value::F64(x) => float(x, serializer),
            integer => integer.as_integer().serialize(serializer),
        }
    }
}

/// JSON has no numbers for NaN and the infinities, and `null` would not say which one it was.
fn float<S: Serializer>(x: f64, serializer: S) -> Result<S::Ok, S::Error> {
    match x {
        f64::INFINITY => serializer.serialize_str("Infinity"),
        f64::NEG_INFINITY => serializer.serialize_str("-Infinity"),
        _ if x.is_nan() => serializer.serialize_str("NaN"),
        _ => serializer.serialize_f64(x),
    }
}

/// Displays what `String::from_utf8_lossy` gives, without a copy of a string that may be very long.
struct Lossy<'a>(&'a [u8]);

impl Display for Lossy<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            f.write_str(chunk.valid())?;
            if !chunk.invalid().is_empty() {
                f.write_char(char::REPLACEMENT_CHARACTER)?;
            }
        }
        Ok(())
    }
}
