//! Turns the plan of a version 1 job journal into that of today's version.

use super::codec::{Decoder, Encoder};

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
