//! Reads the lines of a checksum list from a file or a pipe, to its end or to a stated limit.

use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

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

/// A line that is neither blank nor a comment.
pub(crate) struct Line {
    /// Counted from 1.
    pub number: usize,
    /// Trimmed. It stays as bytes, because a file's name need not be UTF-8.
    pub text: Vec<u8>,
    /// The white space that was trimmed from the end. It may be part of a file's name.
    pub trailing: Box<[u8]>,
}

/// Fails with `bad-checksum-list` if the file cannot be a list, and otherwise as reading does.
pub(crate) fn read_lines(fs: &dyn FileSystem, path: &Path) -> Result<Vec<Line>, Finding> {
    fs.open_stream(path).and_then(split_into_lines).map_err(|error| {
        if error.kind() != io::ErrorKind::InvalidData {
            return Finding::io("read checksums from", path, &error);
        }
        Finding::about(path, Code::BadChecksumList, format!("cannot be a checksum list: {error}"))
            .hint("get the list again, or move this file away. A list must be text, in UTF-8 or in UTF-16 with a byte order mark")
    })
}

/// An error of the kind `InvalidData` says why the text is no list.
pub(crate) fn split_into_lines(source: impl Read) -> io::Result<Vec<Line>> {
    let refuse = |cause: &str| Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(source);
    let (mut lines, mut line, mut number) = (Vec::new(), Vec::new(), 1);
    let (mut block, mut total, mut previous) = (vec![0; 64 << 10], 0, b'\n');
    while let count @ 1.. = text.read(&mut block)? {
        for &byte in &block[..count] {
            match byte {
                0 if line.len() < SHORTEST_ZERO_ENDED_LINE => {
                    return refuse(&format!("it has a zero byte on line {number}"));
                }
                b'\n' if previous == b'\r' => {}
                b'\n' | b'\r' | 0 => {
                    keep(&mut lines, number, &line);
                    line.clear();
                    number += 1;
                }
                _ => line.push(byte),
            }
            previous = byte;
            if line.len() > LONGEST_LINE {
                return refuse("it has a line of over 64 KiB");
            }
        }
        total += count as u64;
        if total > MOST_BYTES || lines.len() > MOST_LINES {
            return refuse("it has over 512 MiB, or over 4,194,304 lines");
        }
    }
    keep(&mut lines, number, &line);
    Ok(lines)
}

fn keep(lines: &mut Vec<Line>, number: usize, line: &[u8]) {
    // Lists that were joined with `cat` have a byte order mark on a later line too.
    let text = line.strip_prefix(UTF8_BOM).unwrap_or(line).trim_ascii();
    if !text.is_empty() && !COMMENT_STARTS.iter().any(|start| text.starts_with(start)) {
        let trailing = line[line.trim_ascii_end().len()..].into();
        lines.push(Line { number, text: text.into(), trailing });
    }
}
