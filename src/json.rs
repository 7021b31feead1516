//! Reads JSON that others wrote, as a stream and within limits.

use std::io::{self, BufReader, Read};

use serde::de::DeserializeOwned;

/// The parser holds a whole string in memory, and quotes it in an error at several times its size.
pub(crate) const LONGEST_STRING: u64 = 1 << 20;

pub(crate) enum JsonError {
    Io(io::Error),
    /// The text ends before the value does.
    Incomplete,
    /// The text is not JSON, or not of the expected type.
    Invalid,
    TooLong,
    StringTooLong,
}

/// Reads one value of at most `limit` bytes. Fields that `T` does not have are not kept.
pub(crate) fn read_json<T: DeserializeOwned>(
    source: impl Read,
    limit: u64,
) -> Result<T, JsonError> {
    let mut limited =
        Limited { source, bytes_left: limit, string_len: None, is_escaped: false, exceeded: None };
    let result = serde_json::from_reader(BufReader::new(&mut limited));
    result.map_err(|error| match limited.exceeded {
        Some(exceeded) => exceeded,
        None if error.is_io() => JsonError::Io(error.into()),
        None if error.is_eof() => JsonError::Incomplete,
        None => JsonError::Invalid,
    })
}

/// Passes text on to the parser, and fails as soon as it exceeds a limit.
struct Limited<R> {
    source: R,
    bytes_left: u64,
    /// The length so far of the string that the text is in, if it is in one.
    string_len: Option<u64>,
    /// Whether the next byte follows a backslash, and so cannot end the string.
    is_escaped: bool,
    exceeded: Option<JsonError>,
}

impl<R> Limited<R> {
    fn count(&mut self, bytes: &[u8]) -> Result<(), JsonError> {
        self.bytes_left =
            self.bytes_left.checked_sub(bytes.len() as u64).ok_or(JsonError::TooLong)?;
        for &byte in bytes {
            let is_quote = byte == b'"' && !self.is_escaped;
            self.is_escaped = byte == b'\\' && !self.is_escaped;
            self.string_len = match self.string_len {
                None if is_quote => Some(0),
                None => None,
                Some(_) if is_quote => None,
                Some(LONGEST_STRING) => return Err(JsonError::StringTooLong),
                Some(len) => Some(len + 1),
            };
        }
        Ok(())
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(into)?;
        if let Err(exceeded) = self.count(&into[..len]) {
            self.exceeded = Some(exceeded);
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, limit: u64) -> Result<Vec<String>, JsonError> {
        read_json(text.as_bytes(), limit)
    }

    #[test]
    fn text_past_the_limit_is_not_taken_for_incomplete() {
        assert!(matches!(read(r#"["a"]"#, 5), Ok(list) if list == ["a"]));
        assert!(matches!(read(r#"["a"]"#, 4), Err(JsonError::TooLong)));
        assert!(matches!(read(r#"["a""#, 4), Err(JsonError::Incomplete)));
        assert!(matches!(read("[1]", 4), Err(JsonError::Invalid)));
    }

    #[test]
    fn only_a_real_quote_ends_a_string() {
        let half = "x".repeat(LONGEST_STRING as usize / 2);
        let two_strings = format!(r#"["{half}\\", "{half}"]"#);
        assert!(matches!(read(&two_strings, u64::MAX), Ok(list) if list.len() == 2));
        let one_string = format!(r#"["{half}\"{half}"]"#);
        assert!(matches!(read(&one_string, u64::MAX), Err(JsonError::StringTooLong)));
    }
}
