//! Reads a value or a template from a file, which may have been saved on any system.

use std::io::{Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{IoContext, Result};
use crate::format::MAX_VALUE_BYTES;
use crate::hashing::{Algorithm, Hasher};
use crate::source::{Overlay, adapt_to_stored_copy};
use crate::storage::{Capabilities, FileSystem};
use crate::{Code, Finding};

/// The bytes of the file. A byte order mark is not part of them, and UTF-16 becomes UTF-8.
pub(super) fn read_content(fs: &Overlay<'_>, path: &Path) -> Result<Vec<u8>> {
    let source = match fs.stat(path) {
        Ok(stat) if Capabilities::of(path).has_costly_reads => {
            Box::new(Cursor::new(fetch(fs, path, stat.len)?))
        }
        _ => fs.open_stream(path).or_cannot("read", path)?,
    };
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut bytes = Vec::new();
    decoder.take(MAX_VALUE_BYTES + 1).read_to_end(&mut bytes).or_cannot("read", path)?;
    if bytes.len() as u64 > MAX_VALUE_BYTES {
        return Err(too_large(path).into());
    }
    Ok(bytes)
}

/// All of a mounted file, checked against its SHA-256 if its server gives one.
fn fetch(fs: &Overlay<'_>, path: &Path, len: u64) -> Result<Vec<u8>> {
    if len > MAX_VALUE_BYTES {
        return Err(too_large(path).into());
    }
    let bytes = fs.read_start(path, len).or_cannot("read", path)?;
    let mut hasher = Hasher::new(Algorithm::Sha256);
    hasher.update(&bytes);
    if fs.published_sha256(path).is_none_or(|published| hasher.finish() == published) {
        return Ok(bytes);
    }
    if fs.stored_copy(path).is_some() && fs.turn_to_server(path) {
        return fetch(fs, path, len);
    }
    let problem = Finding::about(path, Code::ChecksumMismatch, "does not match its SHA-256");
    Err(adapt_to_stored_copy(fs, problem.hint("try again later")).into())
}

fn too_large(path: &Path) -> Finding {
    Finding::about(path, Code::Usage, "is too large for a value: the limit is 128 MiB")
        .hint("check that it is the right file")
}

pub(super) fn as_text<'b>(bytes: &'b [u8], path: &Path) -> Result<&'b str, Finding> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
        Finding::about(path, Code::Usage, "is not text in the encoding UTF-8")
            .hint("save it as UTF-8, and run the command again")
    })
}

pub(super) const FILE_OR_TEXT: &str = "a value that starts with @ names a file: check the path, or \
                                       write @@ for a text that starts with @";

/// The text that a key is to be compared with. It is what setting the key from this file would store.
pub(crate) fn read_expected_value(fs: &Overlay<'_>, path: &Path) -> Result<String> {
    let explain = |problem: Finding| match problem.code {
        Code::NoSuchPath => problem.hint(FILE_OR_TEXT),
        _ => problem,
    };
    let bytes = read_content(fs, path).map_err(|error| error.map(explain))?;
    Ok(as_text(&bytes, path)?.into())
}

/// The text as it would be if it had been saved on Unix, in UTF-8.
pub(super) fn read_text(fs: &Overlay<'_>, path: &Path) -> Result<String> {
    let bytes = read_content(fs, path)?;
    // Jinja takes CRLF and CR for LF, so this does not change what a template means.
    Ok(as_text(&bytes, path)?.replace("\r\n", "\n").replace('\r', "\n"))
}
