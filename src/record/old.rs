//! Version 1 of the journal of a job, and of the journal of a repair or an update.

use std::io;

use byteorder::{ByteOrder, LE};
use twox_hash::XxHash3_128;

use super::codec::{Decoder, Encoder};
use super::log::{Frame, start_of_log};
use super::signature;
use crate::storage::Source;

pub(super) const REPAIR_START: &[u8; 16] = &start_of_log(signature::REPAIR_JOURNAL, 1);
pub(super) const HEAD_LEN: u64 = 16;
const DIGEST_LEN: u64 = 16;

/// A repair's journal has today's records in another frame: the length, the kind, the content, and
/// the digest of the last two. It has no marker, so nothing after damage can be found. A run that
/// continues such a journal keeps its frame.
pub(crate) fn frame(kind: u8, content: &[u8]) -> Vec<u8> {
    let body = [&u64::from(kind).to_le_bytes(), content].concat();
    let digest = XxHash3_128::oneshot(&body).to_le_bytes();
    [&(body.len() as u64).to_le_bytes()[..], &body, &digest].concat()
}

/// The record that starts here, if it is whole. One of the `unchecked` kind only has to fit.
pub(super) fn frame_at(
    source: &dyn Source,
    at: u64,
    unchecked: Option<u8>,
) -> io::Result<Option<Frame>> {
    const LONGEST_CONTENT: u64 = 2 << 30;
    let Some(room) = source.len().checked_sub(at + HEAD_LEN + DIGEST_LEN) else { return Ok(None) };
    let mut head = [0; HEAD_LEN as usize];
    source.read_at(at, &mut head)?;
    let len = LE::read_u64(&head).checked_sub(8).filter(|&len| len <= room.min(LONGEST_CONTENT));
    let (Some(len), Ok(kind)) = (len, u8::try_from(LE::read_u64(&head[8..]))) else {
        return Ok(None);
    };
    let found = Frame { at, kind, content: at + HEAD_LEN..at + HEAD_LEN + len };
    if unchecked == Some(kind) {
        return Ok(Some(found));
    }
    let mut bytes = vec![0; (8 + len + DIGEST_LEN) as usize];
    source.read_at(at + 8, &mut bytes)?;
    let (body, digest) = bytes.split_at(8 + len as usize);
    Ok((XxHash3_128::oneshot(body) == LE::read_u128(digest)).then_some(found))
}

/// Turns the plan of a job into that of today's version.
/// Version 1 has a string of flags in the place of the job's fields, and no fields for its files.
pub(crate) fn upgrade_job_plan(old: &[u8]) -> Option<Vec<u8>> {
    let (mut from, mut out) = (Decoder(old), Encoder::default());
    out.raw(&from.raw::<5>()?);

    // The flags are named as the fields are.
    let (flags, mut fields) = (from.text()?, Vec::new());
    for flag in flags.split("--").map(str::trim).filter(|flag| !flag.is_empty()) {
        fields.push(match flag.split_once(' ') {
            Some((name, number)) => (name, number.parse::<u64>().ok()?.to_le_bytes().to_vec()),
            None => (flag, Vec::new()),
        });
    }
    out.list(&fields, |out, (name, value)| {
        out.bytes(name.as_bytes());
        out.bytes(value);
    });

    // The commit, the name of the merged file, and three numbers.
    out.bytes(from.bytes()?);
    out.bytes(from.bytes()?);
    out.raw(&from.raw::<24>()?);
    for _side in ["inputs", "outputs"] {
        let count = from.number()?;
        out.number(count);
        for _ in 0..count {
            // The path, three numbers, a digest and two times, the header, and then no fields.
            out.bytes(from.bytes()?);
            out.raw(&from.raw::<72>()?);
            out.bytes(from.bytes()?);
            out.number(0);
        }
    }
    out.raw(from.0);
    Some(out.0)
}
