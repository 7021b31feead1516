//! Reads the lines of a checksum list from a file or a pipe, to its end or to a stated limit.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::remedy::{Flag, phrase};
use crate::source::has_gguf_extension;
use crate::storage::FileSystem;
use crate::{Code, Finding};

// A list for the most shards, or a manifest for the most tensors, is within these limits.
const MOST_BYTES: u64 = 512 << 20;
const MOST_LINES: usize = 4 << 20;
const LONGEST_LINE: usize = 64 << 10;

/// `sha256sum -z` ends each line with a zero byte. No such line is shorter than its hash.
const SHORTEST_ZERO_ENDED_LINE: usize = 64;
const COMMENT_STARTS: [&[u8]; 3] = [b"#", b";", b"//"];
const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";
pub(super) const UTF16_LE_BOM: &[u8] = b"\xFF\xFE";
pub(super) const UTF16_BE_BOM: &[u8] = b"\xFE\xFF";

/// The 64 digits of a checksum make at least this many characters when they are misread as UTF-16.
const SHORTEST_MISREAD_RUN: usize = 31;

/// A line that is neither blank nor a comment.
pub(crate) struct ListLine {
    /// Counted from 1.
    pub number: usize,
    /// Trimmed. It stays as bytes, because a file's name need not be UTF-8.
    pub text: Vec<u8>,
    /// The white space that was trimmed from the end. It may be part of a file's name.
    pub trailing: Box<[u8]>,
    /// How many bytes of white space were trimmed from the start.
    pub indent: usize,
    /// Where the line is in the decoded text, with its line end and without a byte order mark.
    pub span: Range<usize>,
}

/// Fails with `bad-checksum-list` if the file cannot be a list, and otherwise as reading does.
pub(crate) fn read_lines(fs: &dyn FileSystem, path: &Path) -> Result<Vec<ListLine>, Finding> {
    fs.open_stream(path).and_then(split_into_lines).map_err(|error| {
        if error.kind() == io::ErrorKind::NotFound && is_a_checksum(path) {
            let hint = "that is a checksum, and not the name of a list. Send it to standard input: ";
            let hint = phrase![hint, "echo CHECKSUM | gguf verify MODEL ", Flag::Checksums, " -"];
            return Finding::io("read checksums from", path, &error).hint(hint);
        }
        if error.kind() != io::ErrorKind::InvalidData {
            return Finding::io("read checksums from", path, &error);
        }
        if has_gguf_extension(path.as_os_str()) {
            let problem = Finding::about(path, Code::BadChecksumList, "is a model, not a checksum list");
            return problem.hint("give the list after the flag, and the model as the argument");
        }
        Finding::about(path, Code::BadChecksumList, format!("cannot be a checksum list: {error}"))
            .hint("get the list again, or move this file away. The whole list must be in one encoding: UTF-8, or UTF-16 with a byte order mark")
    })
}

fn is_a_checksum(path: &Path) -> bool {
    hex::decode_to_slice(path.as_os_str().as_encoded_bytes(), &mut [0; 32]).is_ok()
}

/// An error of the kind `InvalidData` says why the text is no list.
pub(crate) fn split_into_lines(mut source: impl Read) -> io::Result<Vec<ListLine>> {
    let mut start = Vec::new();
    source.by_ref().take(2).read_to_end(&mut start)?;
    let is_utf16 = start == UTF16_LE_BOM || start == UTF16_BE_BOM;
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(start.chain(source));
    let mut splitter = Splitter { is_utf16, lines: Vec::new(), line: Vec::new(), number: 1 };
    let (mut block, mut offset, mut previous) = (vec![0; 64 << 10], 0, b'\n');
    while let count @ 1.. = text.read(&mut block)? {
        for &byte in &block[..count] {
            match byte {
                0 if splitter.line.len() < SHORTEST_ZERO_ENDED_LINE => {
                    return refuse(format!("it has a zero byte on line {}", splitter.number));
                }
                b'\n' if previous == b'\r' => splitter.extend_line_end(offset),
                b'\n' | b'\r' | 0 => splitter.end_line(offset, 1)?,
                _ => splitter.line.push(byte),
            }
            previous = byte;
            offset += 1;
            if splitter.line.len() > LONGEST_LINE {
                return refuse("it has a line of over 64 KiB".into());
            }
        }
        if offset as u64 > MOST_BYTES || splitter.lines.len() > MOST_LINES {
            return refuse("it has over 512 MiB, or over 4,194,304 lines".into());
        }
    }
    splitter.end_line(offset, 0)?;
    Ok(splitter.lines)
}

fn refuse<T>(cause: String) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::InvalidData, cause))
}

struct Splitter {
    is_utf16: bool,
    lines: Vec<ListLine>,
    /// The line that is being read, and its number.
    line: Vec<u8>,
    number: usize,
}

impl Splitter {
    /// The line's text ends at the offset `end`, and its line end has `end_len` bytes.
    fn end_line(&mut self, end: usize, end_len: usize) -> io::Result<()> {
        let number = self.number;
        if has_misread_text(&self.line, self.is_utf16) {
            return refuse(format!(
                "it starts as UTF-16, but line {number} is in another encoding"
            ));
        }
        // Lists that were joined with `cat` have a byte order mark on a later line too.
        let line = self.line.strip_prefix(UTF8_BOM).unwrap_or(&self.line);
        let text = line.trim_ascii();
        if !text.is_empty() && !COMMENT_STARTS.iter().any(|start| text.starts_with(start)) {
            self.lines.push(ListLine {
                number,
                text: text.into(),
                trailing: line[line.trim_ascii_end().len()..].into(),
                indent: line.len() - line.trim_ascii_start().len(),
                span: end - line.len()..end + end_len,
            });
        }
        self.line.clear();
        self.number += 1;
        Ok(())
    }

    /// Adds the LF at this offset to the line that the CR before it has ended.
    fn extend_line_end(&mut self, offset: usize) {
        if let Some(line) = self.lines.last_mut().filter(|line| line.span.end == offset) {
            line.span.end += 1;
        }
    }
}

/// Whether the line has text that was appended to a UTF-16 list in another encoding. Any two ASCII
/// bytes are a valid UTF-16 character, so decoding does not fail, and such lines would be lost.
/// An editor may since have saved those characters as UTF-8.
fn has_misread_text(line: &[u8], is_utf16: bool) -> bool {
    if line.is_ascii() {
        return false;
    }
    let mut run = 0;
    for character in String::from_utf8_lossy(line).chars() {
        if is_utf16 && character == char::REPLACEMENT_CHARACTER {
            return true;
        }
        // With a low byte of zero, it is ASCII text in UTF-16 of the other byte order.
        let is_misread =
            matches!(u32::from(character).to_be_bytes(), [0, 0, b' '..=b'~', b' '..=b'~' | 0]);
        run = if is_misread { run + 1 } else { 0 };
        if run == SHORTEST_MISREAD_RUN {
            return true;
        }
    }
    false
}
