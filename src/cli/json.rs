//! The parts of the JSON that all verbs share, and how it is written.
//!
//! Scripts depend on the JSON, so fields are only ever added, and they keep their order.

use std::fmt::{self, Display, Formatter, Write as _};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::wording;
use crate::display::{needs_escape, path_text};
use crate::format::{Encoding, Endian, Value};
use crate::{Error, Finding};

/// A JSON object with these fields, in this order. A field may have serde's attributes.
macro_rules! object {
    ($($(#[$attribute:meta])* $name:ident $(: $value:expr)?),+ $(,)?) => {{
        #[allow(non_camel_case_types, reason = "each field's name is also that of its type")]
        let object = {
            #[derive(serde::Serialize)]
            struct Object<$($name),+> { $($(#[$attribute])* $name: $name),+ }
            Object { $($name $(: $value)?),+ }
        };
        object
    }};
}
pub(super) use object;

/// A list whose items are made one at a time, as they are written.
pub struct LazyList<F>(pub F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for LazyList<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// The same for an object, from pairs of a name and a value.
pub struct LazyMap<F>(pub F);

impl<F: Fn() -> I, I: Iterator<Item = (K, V)>, K: Serialize, V: Serialize> Serialize
    for LazyMap<F>
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0())
    }
}

pub fn list<'a, T, Json: Serialize>(
    items: &'a [T],
    convert: impl Fn(&'a T) -> Json + Copy,
) -> impl Serialize {
    LazyList(move || items.iter().map(convert))
}

/// Writes the object while it is being serialised, so that its text is never all in memory.
pub fn write(mut out: impl Write, object: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(TerminalSafe(&mut out), object)?;
    out.write_all(b"\n")
}

/// Escapes the C1 controls and bidi marks that JSON allows in a string, because a terminal would act
/// on them. serde_json writes strings in whole characters, so each write can be escaped by itself.
struct TerminalSafe<W>(W);

impl<W: Write> Write for TerminalSafe<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut written = 0;
        if bytes.iter().any(|&byte| byte > b'~') {
            let text = str::from_utf8(bytes).map_err(io::Error::other)?;
            for (at, c) in text.char_indices().filter(|&(_, c)| c > '~' && needs_escape(c)) {
                self.0.write_all(&bytes[written..at])?;
                write!(self.0, "\\u{:04x}", u32::from(c))?;
                written = at + c.len_utf8();
            }
        }
        self.0.write_all(&bytes[written..])?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The object that a verb prints: `ok` and `error`, then the verb's own fields. `failure` is the
/// finding that decides the exit status, if the verb failed.
pub fn output(failure: Option<&Finding>, fields: impl Serialize) -> impl Serialize {
    let error = failure.map(|failure| {
        let details = wording::details(failure).into_iter();
        let message = details.fold(wording::message(failure), |all, line| all + "; " + &line.text);
        object! { error: object! { code: failure.code.name(), message } }
    });
    object! { ok: error.is_none(), #[serde(flatten)] error, #[serde(flatten)] fields }
}

/// The object of a verb that could do nothing but report its error.
pub fn failure(error: &Error) -> impl Serialize {
    output(Some(error.principal()), object! { findings: findings(Some(error), &[]) })
}

/// The problems of `error` come first, then the `others`.
pub fn findings<'a>(error: Option<&'a Error>, others: &'a [Finding]) -> impl Serialize {
    let problems = error.map_or(&[][..], Error::problems);
    LazyList(move || problems.iter().chain(others).map(finding))
}

fn finding(finding: &Finding) -> impl Serialize {
    object! {
        severity: finding.severity.name(),
        code: finding.code.name(),
        message: wording::message(finding),
        details: Vec::from_iter(wording::details(finding).into_iter().map(|line| line.text)),
        hint: wording::hint(finding).map(|line| line.text),
        file: finding.file.as_deref().map(path_text),
        tensor: finding.tensor.as_deref().map(String::from_utf8_lossy),
        offset: finding.offset,
        stops_llama_cpp: finding.stops_llama_cpp,
        left_out: finding.left_out,
    }
}

/// A file or a folder, and its size.
pub fn file(path: &Path, bytes: u64) -> impl Serialize {
    object! { path: path_text(path), bytes }
}

pub fn paths(paths: &[PathBuf]) -> impl Serialize {
    list(paths, |path| path_text(path))
}

pub fn byte_order(encoding: Encoding) -> &'static str {
    if encoding.endian() == Endian::Big { "big" } else { "little" }
}

/// The value of a key. The items of an array are converted one at a time.
pub struct ValueJson<'a> {
    pub value: Value<'a>,
    /// How many items of an array to give. Arrays inside it are always given in full.
    pub most_items: usize,
}

impl<'a> ValueJson<'a> {
    pub fn in_full(value: Value<'a>) -> Self {
        Self { value, most_items: usize::MAX }
    }
}

impl Serialize for ValueJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.value {
            Value::Array(array) => {
                let items = array.iter().take(self.most_items);
                serializer.collect_seq(items.map(Self::in_full))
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
