//! One line that has a file's checksum and its name: from `sha256sum`, BSD and OpenSSL, a table, or
//! a model page.

use std::ffi::OsStr;
use std::path::Path;

use super::lines::ListLine;
use crate::source::{Sha256, parse_sha256};
use crate::storage::with_forward_slashes;

/// The name as `sha256sum -c` reads it: all that follows the hash and its two-byte separator.
pub(super) fn literal_name(line: &ListLine) -> Option<Vec<u8>> {
    let text = [&line.text[..], &line.trailing].concat();
    let escaped = text.strip_prefix(b"\\");
    let (hash, rest) = escaped.unwrap_or(&text).split_at_checked(64)?;
    parse_sha256(hash)?;
    let name = rest.strip_prefix(b"  ").or_else(|| rest.strip_prefix(b" *"))?;
    Some(if escaped.is_some() { unescape(name) } else { name.to_vec() })
}

/// The hash and the name without what people put around it. The name is empty for a bare hash.
pub(super) fn parse_line(line: &[u8]) -> Option<(Sha256, Vec<u8>)> {
    // sha256sum marks with a backslash the lines whose names it had to escape.
    if let Some(escaped) = line.strip_prefix(b"\\") {
        return parse_unescaped_line(escaped).map(|(sha256, name)| (sha256, unescape(&name)));
    }
    parse_unescaped_line(line)
}

fn parse_unescaped_line(line: &[u8]) -> Option<(Sha256, Vec<u8>)> {
    // A name may hold 64 hex digits too, so a hash at either end of the line comes first.
    let hashes = hashes_in(line);
    let at_an_end = hashes.iter().find(|(at, _)| *at == 0 || at + 64 == line.len());
    let &(at, sha256) = at_an_end.or(hashes.first())?;
    let (before, after) = (trim_field(&line[..at]), &line[at + 64..]);

    let name = if before.is_empty() || is_sha256_label(before) {
        first_field(after)
    } else if let Some((label, name)) = tagged(before) {
        // BLAKE3 and SHA3-256 are as long as SHA-256.
        is_sha256_label(label).then_some(name)?
    } else {
        first_field(before)
    };
    Some((sha256, name.to_vec()))
}

/// Each word of exactly 64 hex digits, with its offset.
fn hashes_in(line: &[u8]) -> Vec<(usize, Sha256)> {
    let mut at = 0;
    let words = line.split(|byte| !byte.is_ascii_alphanumeric()).map(|word| {
        at += word.len() + 1;
        (at - word.len() - 1, word)
    });
    words.filter_map(|(at, word)| Some((at, parse_sha256(word)?))).collect()
}

/// The label and the name in `SHA256 (name)`.
fn tagged(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (label, name) = text.strip_suffix(b")")?.split_at(text.iter().position(|&c| c == b'(')?);
    Some((label.trim_ascii(), &name[1..]))
}

pub(super) fn is_sha256_label(text: &[u8]) -> bool {
    ["sha256", "sha-256", "sha2-256"]
        .iter()
        .any(|label| text.eq_ignore_ascii_case(label.as_bytes()))
}

/// The name in a row that may have more columns, or a comment.
fn first_field(text: &[u8]) -> &[u8] {
    let text = trim_field(text);
    let ends_name = |at: &usize| {
        let (name, rest) = text.split_at(*at);
        let separator = rest.trim_ascii_start().first().is_some_and(|c| b"#,;|\"`".contains(c));
        let has_extension = || name.windows(5).any(|window| window == b".gguf");
        rest.starts_with(b"\t") || (separator || rest.starts_with(b"  ")) && has_extension()
    };
    trim_field(&text[..(0..text.len()).find(ends_name).unwrap_or(text.len())])
}

fn trim_field(mut text: &[u8]) -> &[u8] {
    let is_filler = |byte: &u8| b" \t*\"'`,;:=|".contains(byte);
    while let [first, rest @ ..] = text
        && is_filler(first)
    {
        text = rest;
    }
    while let [rest @ .., last] = text
        && is_filler(last)
    {
        text = rest;
    }
    text
}

fn unescape(name: &[u8]) -> Vec<u8> {
    let mut bytes = name.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => Some(match bytes.next()? {
            b'n' => b'\n',
            b'r' => b'\r',
            other => other,
        }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

/// One line as `sha256sum` writes it, escapes included.
pub(crate) fn format_line(digest: &[u8], name: &OsStr) -> Vec<u8> {
    let name = with_forward_slashes(Path::new(name));
    let escaped: Vec<u8> = (name.iter())
        .flat_map(|byte| match byte {
            b'\\' => b"\\\\",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            plain => std::slice::from_ref(plain),
        })
        .copied()
        .collect();
    let marker = if escaped == name { "" } else { "\\" };
    [marker.as_bytes(), hex::encode(digest).as_bytes(), b"  ", &escaped, b"\n"].concat()
}
