//! The numbers in tensors' names, by which rows and findings are folded.

use std::ops::Range;

/// A number stands between separators, unlike the 1 in `conv1`.
pub fn find_number(name: &[u8], nth: usize) -> Option<Range<u32>> {
    let mut next = 0;
    let words = name.split(|byte| matches!(byte, b'.' | b'_' | b'/')).map(|word| {
        let place = next..next + word.len() as u32;
        next = place.end + 1;
        (place, word)
    });
    words.filter(|(_, word)| parse_number(word).is_some()).nth(nth).map(|(place, _)| place)
}

/// A sign or a leading zero is not accepted, because a folded name could not show it.
pub fn parse_number(word: &[u8]) -> Option<u64> {
    match word {
        [b'0'] | [b'1'..=b'9', ..] => str::from_utf8(word).ok()?.parse().ok(),
        _ => None,
    }
}
