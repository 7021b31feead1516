//! The promises, held against a disk that misbehaves at every step in turn.

mod merge;
mod split;
mod verify;

use crate::storage::simulated::{Disk, Survivors};
use crate::transfer::Tuning;

const WHOLE: &[u8] = include_bytes!("../../../fixtures/whole/tiny.gguf");
const SUMS: &[u8] = include_bytes!("../../../fixtures/tiny/SHA256SUMS");
const SHARDS: [(&str, &[u8]); 3] = [
    (
        "/in/tiny-00001-of-00003.gguf",
        include_bytes!("../../../fixtures/tiny/tiny-00001-of-00003.gguf"),
    ),
    (
        "/in/tiny-00002-of-00003.gguf",
        include_bytes!("../../../fixtures/tiny/tiny-00002-of-00003.gguf"),
    ),
    (
        "/in/tiny-00003-of-00003.gguf",
        include_bytes!("../../../fixtures/tiny/tiny-00003-of-00003.gguf"),
    ),
];
const OLD: &[u8] = b"an older model";

/// So that the fixture takes several stretches.
fn small_chunks(threads: usize) -> Tuning {
    Tuning { threads, chunk: 4096, chunks_per_stretch: 3, ..Tuning::default() }
}

/// What may be on the disk if the power goes now.
fn every_power_cut(disk: &Disk) -> impl Iterator<Item = (Survivors, Disk)> {
    (0..12).map(|case| {
        let new_names = [0, 1, usize::MAX][case / 4];
        let survivors = Survivors { data: case & 1 > 0, new_names, removals: case & 2 > 0 };
        (survivors, disk.after_power_cut(survivors))
    })
}
