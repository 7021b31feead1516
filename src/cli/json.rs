//! The parts of the JSON that all verbs share, and how it is written.
//!
//! Scripts depend on the JSON, so fields are only ever added. They are printed in the order in which
//! they are declared.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

use super::wording;
use crate::display::{needs_escape, path_text};
use crate::{Error, Finding};
use serde::{Serialize, Serializer};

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

/// The object that a verb prints: `ok` and `error`, then the verb's own fields.
#[derive(Serialize)]
pub struct Output<T> {
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ErrorJson>,
    #[serde(flatten)]
    fields: T,
}

#[derive(Serialize)]
struct ErrorJson {
    code: &'static str,
    message: String,
}

/// `failure` is the finding that decides the exit status, if the verb failed.
pub fn output<T>(failure: Option<&Finding>, fields: T) -> Output<T> {
    let error = failure.map(|failure| {
        let details = wording::details(failure).into_iter();
        let message = details.fold(wording::message(failure), |all, line| all + "; " + &line.text);
        ErrorJson { code: failure.code.name(), message }
    });
    Output { ok: error.is_none(), error, fields }
}

/// The object of a verb that could do nothing but report its error.
pub fn failure(error: &Error) -> impl Serialize {
    #[derive(Serialize)]
    struct Fields<'a> {
        findings: Findings<'a>,
    }
    output(Some(error.principal()), Fields { findings: Findings::of(Some(error), &[]) })
}

/// A list of findings.
pub struct Findings<'a> {
    problems: &'a [Finding],
    others: &'a [Finding],
}

impl<'a> Findings<'a> {
    /// The problems of `error` come first, then the `others`.
    pub fn of(error: Option<&'a Error>, others: &'a [Finding]) -> Self {
        Self { problems: error.map_or(&[], Error::problems), others }
    }
}

impl Serialize for Findings<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.problems.iter().chain(self.others).map(|finding| FindingJson {
            severity: finding.severity.name(),
            code: finding.code.name(),
            message: wording::message(finding),
            details: wording::details(finding).into_iter().map(|line| line.text).collect(),
            hint: wording::hint(finding).map(|line| line.text),
            file: finding.file.as_deref().map(path_text),
            tensor: finding.tensor.as_deref().map(String::from_utf8_lossy),
            offset: finding.offset,
            stops_llama_cpp: finding.stops_llama_cpp(),
            left_out: finding.left_out(),
        }))
    }
}

#[derive(Serialize)]
struct FindingJson<'a> {
    severity: &'static str,
    code: &'static str,
    message: String,
    details: Vec<String>,
    hint: Option<String>,
    file: Option<Cow<'a, str>>,
    tensor: Option<Cow<'a, str>>,
    offset: Option<u64>,
    stops_llama_cpp: bool,
    left_out: u64,
}

/// A file or a folder, and its size.
#[derive(Serialize)]
pub struct FileJson<'a> {
    path: Cow<'a, str>,
    bytes: u64,
}

impl<'a> FileJson<'a> {
    pub fn new(path: &'a Path, bytes: u64) -> Self {
        Self { path: path_text(path), bytes }
    }
}
