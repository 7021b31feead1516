//! One line of a llama-gguf-hash manifest: the algorithm, the digest, and a label.
//!
//! llama-gguf-hash writes any label as it is. A label that would drive a terminal, or would not be
//! read back, is escaped here instead. As in `sha256sum`, such a line starts with a backslash.

use crate::display::needs_escape;
use crate::hashing::Algorithm;

/// llama-gguf-hash gets SHA-1 wrong for tensors of 4 GiB, so that comes last.
pub(super) const BY_PREFERENCE: [Algorithm; 3] =
    [Algorithm::Sha256, Algorithm::Xxh64, Algorithm::Sha1];

/// The exact spacing tells these lines from PowerShell's, which are about whole files.
pub(super) fn line_start(algorithm: Algorithm) -> String {
    format!("{:<8}  ", algorithm.name())
}

pub(crate) fn format_manifest_line(algorithm: Algorithm, digest: &[u8], label: &[u8]) -> Vec<u8> {
    let start = format!("{}{}  ", line_start(algorithm), hex::encode(digest));
    if is_safe(label) {
        return [start.as_bytes(), label, b"\n"].concat();
    }
    format!("\\{start}{}\n", escape(label)).into_bytes()
}

pub(super) fn is_manifest_line(line: &[u8]) -> bool {
    let starts = BY_PREFERENCE.map(line_start);
    starts.iter().any(|start| parse_manifest_line(line, start).is_some())
}

/// The label, and the digest if that can be read. `start` is from [`line_start`].
pub(super) fn parse_manifest_line(line: &[u8], start: &str) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
    let unmarked = line.strip_prefix(b"\\");
    let rest = unmarked.unwrap_or(line).strip_prefix(start.as_bytes())?;
    let (digest, label) = rest.split_at(rest.iter().position(|&byte| byte == b' ')?);
    let label = label.trim_ascii_start();
    let label = if unmarked.is_some() { unescape(label) } else { label.to_vec() };
    Some((label, hex::decode(digest).ok()))
}

fn is_safe(label: &[u8]) -> bool {
    // A terminal that does not use UTF-8 takes these bytes for control characters.
    let is_control_byte = |byte: &u8| (0x80..=0x9F).contains(byte);
    let has_control = label.utf8_chunks().any(|chunk| {
        chunk.valid().chars().any(needs_escape) || chunk.invalid().iter().any(is_control_byte)
    });
    !has_control && label.trim_ascii() == label
}

/// Writes backslashes, spaces and every byte that is not printable ASCII as `\xNN`.
fn escape(label: &[u8]) -> String {
    let mut text = String::new();
    for &byte in label {
        if byte.is_ascii_graphic() && byte != b'\\' {
            text.push(byte.into());
        } else {
            text += &format!("\\x{byte:02x}");
        }
    }
    text
}

fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut label = Vec::new();
    while let Some((&first, rest)) = text.split_first() {
        let digits = text.strip_prefix(b"\\x").and_then(|rest| rest.get(..2));
        if let Some(byte) = digits.and_then(|digits| hex::decode(digits).ok()) {
            label.extend(byte);
            text = &text[4..];
        } else {
            label.push(first);
            text = rest;
        }
    }
    label
}
