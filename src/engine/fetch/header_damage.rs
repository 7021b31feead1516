//! Tells a damaged header from one that a publisher or a program has changed on purpose.

use crate::format::{Header, Key, Tensor, Value, is_split_key};

/// Damage that leaves a header readable, with other names or offsets in it, is this small at most.
const MOST_GARBLED_BYTES: usize = 64;

pub(super) struct FoundHeader<'a> {
    /// The start of the file, as far as the expected header goes.
    pub bytes: &'a [u8],
    /// `None` if it cannot be read.
    pub header: Option<&'a Header>,
    pub has_expected_len: bool,
    /// Whether the record of the file's download has the checksum of the source.
    pub is_known_version: bool,
}

pub(super) fn different_bytes<'b>(
    found: &'b [u8],
    expected: &'b [u8],
) -> impl Iterator<Item = (&'b u8, &'b u8)> + Clone {
    found.iter().zip(expected).filter(|(found, expected)| found != expected)
}

pub(super) fn is_damaged_form_of(found: &FoundHeader<'_>, expected: &Header) -> bool {
    let Some(header) = found.header else { return true };
    let different = different_bytes(found.bytes, expected.as_bytes());
    let count = different.clone().count();
    let bits: u32 =
        different.clone().map(|(found, expected)| (found ^ expected).count_ones()).sum();
    // A value can be set to 0 on purpose, but that clears only a few bytes.
    let is_gap = count >= 8 && different.clone().all(|(&found, _)| found == 0);
    // The ids of two end tokens often differ in one bit, and people do change those, as they do flags.
    let is_often_edited = |(ours, theirs): (Key<'_>, Key<'_>)| {
        ours != theirs
            && (ours.name(), ours.value().value_type())
                == (theirs.name(), theirs.value().value_type())
            && (ours.name().ends_with(b"_token_id") || ours.value().as_bool().is_some())
    };
    if bits == 1 && !header.keys().zip(expected.keys()).any(is_often_edited) || is_gap {
        return true;
    }
    if header.as_bytes().len() != expected.as_bytes().len() {
        // A real change of length moves all that follows it. A wrong count moves nothing.
        return count <= 4 && found.has_expected_len;
    }
    let has_same_names =
        header.keys().map(|key| key.name()).eq(expected.keys().map(|key| key.name()));
    if !header.has_table_of(expected) || !has_same_names || header.encoding() != expected.encoding()
    {
        // One wrong byte may well be another letter.
        let may_be_renamed = count > 1 || !found.is_known_version;
        let is_on_purpose =
            has_same_names && has_meaningful_table(header, expected, may_be_renamed);
        return count <= MOST_GARBLED_BYTES && found.has_expected_len && !is_on_purpose;
    }
    let mut changed = header.keys().zip(expected.keys()).filter(|(ours, theirs)| ours != theirs);
    changed.any(|(ours, theirs)| {
        let (is_split, ours, theirs) = (is_split_key(ours.name()), ours.value(), theirs.value());
        // gguf-py's gguf-set-metadata changes a number in place, and leaves no record of that.
        let is_number = !matches!(ours, Value::String(_) | Value::Array(_));
        is_split || is_garbled(ours, theirs) || found.is_known_version && !is_number
    })
}

/// Whether tensors differ only as they would if someone had renamed them, or had taken them from
/// another quantization. Damage seldom gives a usual name, or another type of just the same size.
fn has_meaningful_table(ours: &Header, theirs: &Header, may_be_renamed: bool) -> bool {
    let is_usual = |byte: &u8| byte.is_ascii_lowercase() || b"0123456789._".contains(byte);
    let is_meaningful = |(ours, theirs): (Tensor<'_>, Tensor<'_>)| {
        let mut new_letters = different_bytes(ours.name(), theirs.name()).map(|(ours, _)| ours);
        new_letters.all(|letter| may_be_renamed && is_usual(letter))
            && (ours.offset(), ours.byte_size()) == (theirs.offset(), theirs.byte_size())
            && ours.dims().eq(theirs.dims())
    };
    ours.encoding() == theirs.encoding() && ours.tensors().zip(theirs.tensors()).all(is_meaningful)
}

/// Whether a text has got bytes that no text has.
fn is_garbled(ours: Value<'_>, theirs: Value<'_>) -> bool {
    let is_text = |bytes: &[u8]| {
        let is_plain = |c: char| !c.is_control() || c.is_whitespace();
        str::from_utf8(bytes).is_ok_and(|text| text.chars().all(is_plain))
    };
    match (ours, theirs) {
        (Value::String(ours), Value::String(theirs)) => is_text(theirs) && !is_text(ours),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.iter().zip(theirs.iter()).any(|(ours, theirs)| is_garbled(ours, theirs))
        }
        _ => false,
    }
}
