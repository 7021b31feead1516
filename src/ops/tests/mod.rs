//! The promises, held against a disk that misbehaves at every step in turn.

mod crashes;
mod edit_crashes;
mod explorer;
mod fetch_crashes;
mod finalize_crashes;
mod look_alikes;
mod merge;
mod rename_crashes;
mod scenario;
mod second_run;
mod split;
mod surgery_crashes;
mod verify;

use crate::engine::Tuning;
use crate::storage::simulated::{Disk, Kept, Survivors};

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

/// So that the fixture takes several batches.
fn small_chunks(threads: usize) -> Tuning {
    Tuning { threads, chunk: 4096, chunks_per_batch: 3, shortest_piece: 1024, ..Tuning::default() }
}

/// What may be on the disk if the power goes now.
fn every_power_cut(disk: &Disk) -> impl Iterator<Item = Disk> {
    let all_or_none =
        (0..8).map(|case| [1, 2, 4].map(|bit| [Kept::All, Kept::None][case / bit % 2]));
    let torn = (0..4).flat_map(|seed| {
        [[Kept::Some(seed), Kept::All, Kept::All], [1, 2, 3].map(|n| Kept::Some(seed * 4 + n))]
    });
    let cut = |[writes, lengths, names]: [Kept; 3]| Survivors { writes, lengths, names };
    all_or_none.chain(torn).map(move |fates| disk.after_power_cut(cut(fates)))
}

fn worst_power_cut(disk: &Disk) -> Disk {
    disk.after_power_cut(Survivors { writes: Kept::None, lengths: Kept::None, names: Kept::None })
}
