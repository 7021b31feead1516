//! The padding key, which makes a header longer so that the data can start at a chosen offset.
//!
//! Zeros after the header would not do. A loader looks for the data at the next multiple of the
//! alignment, and would take the zeros for weights.

use crate::format::{HeaderWriter, Value, pad};

pub(crate) const PADDING_KEY: &str = "gguf_toolkit.padding";

/// Ollama refuses a string of over 16 MiB, and every loader keeps the padding in its memory.
const MOST_PADDING: u64 = 8 << 20;

pub(crate) fn is_padding(name: &[u8]) -> bool {
    name == PADDING_KEY.as_bytes()
}

enum PaddingValue {
    None,
    /// The key has one `u8`. This is for a gap that is a little too short for an empty string.
    Byte,
    Spaces(u64),
}

/// What the header needs so that its data starts there, if any padding can do that.
fn padding_for(header: &HeaderWriter, alignment: u64, data_start: u64) -> Option<PaddingValue> {
    if pad(header.len(), alignment) == data_start {
        return Some(PaddingValue::None);
    }
    let gap = data_start.checked_sub(header.len())?;
    if gap > MOST_PADDING || !data_start.is_multiple_of(alignment) {
        return None;
    }
    let count_width = header.encoding().count_width() as u64;
    let name_and_type = count_width + PADDING_KEY.len() as u64 + 4;
    match gap.checked_sub(name_and_type + count_width) {
        Some(spaces) => Some(PaddingValue::Spaces(spaces)),
        None if gap > name_and_type => Some(PaddingValue::Byte),
        None => None,
    }
}

pub(crate) fn can_start_at(header: &HeaderWriter, alignment: u64, data_start: u64) -> bool {
    padding_for(header, alignment, data_start).is_some()
}

/// The first possible start of the data, from `least` on, that is a whole number of blocks away
/// from `other`.
pub(crate) fn start_in_step_with(
    header: &HeaderWriter,
    alignment: u64,
    least: u64,
    other: u64,
    block: u64,
) -> Option<u64> {
    let first = least - least % block + other % block;
    let mut starts = (first..least + MOST_PADDING).step_by(block as usize);
    starts.find(|&start| start >= least && can_start_at(header, alignment, start))
}

/// The most that [`start_in_step_with`] adds to a header.
pub(crate) fn most_for_one_step(alignment: u64, block: u64) -> u64 {
    const SHORTEST_STRING_KEY: u64 = 40;
    let mut multiples = (block..MOST_PADDING).step_by(block as usize);
    multiples.find(|len| len.is_multiple_of(alignment)).map_or(0, |len| len + SHORTEST_STRING_KEY)
}

/// Ends the keys with any padding that is needed. [`can_start_at`] must allow this start.
pub(crate) fn pad_to(header: &mut HeaderWriter, alignment: u64, data_start: u64) {
    let name = PADDING_KEY.as_bytes();
    let added = match padding_for(header, alignment, data_start).expect("the start is possible") {
        PaddingValue::None => Ok(()),
        PaddingValue::Byte => header.add_key(name, Value::U8(b' ')),
        PaddingValue::Spaces(count) => {
            header.add_key(name, Value::String(&vec![b' '; count as usize]))
        }
    };
    added.expect("the padding is within the limits of every version");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Encoding, Endian, Header};

    #[test]
    fn a_loader_finds_the_data_where_the_padding_puts_it() {
        for (version, name_len) in (1..=3).flat_map(|version| (1..70).map(move |n| (version, n))) {
            let mut header = HeaderWriter::new(Encoding::new(version, Endian::Big).unwrap());
            header.add_key(&vec![b'k'; name_len], Value::U8(1)).unwrap();
            for start in (0..400).filter(|&start| can_start_at(&header, 32, start)) {
                let mut padded = header.clone();
                pad_to(&mut padded, 32, start);
                assert_eq!(Header::parse(&padded.finish()).unwrap().data_start(), start);
            }
            for other in (0..256).step_by(32) {
                let start = start_in_step_with(&header, 32, header.len(), other, 128).unwrap();
                assert_eq!(start % 128, other % 128);
                assert!(start - header.len() <= most_for_one_step(32, 128));
            }
        }
    }
}
