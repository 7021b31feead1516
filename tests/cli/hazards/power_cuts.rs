//! The two halves of a real power cut. `scripts/guest-campaign` runs [`start`], kills the guest
//! during it, boots again, and runs [`recover`].
//!
//! | Variable | Meaning |
//! |---|---|
//! | `GGUF_TEST_CUT=N` | The number of the cut, which chooses the cell |
//! | `GGUF_TEST_HAS_ENDED=1` | The verb had reported success before the cut |
//! | `GGUF_TEST_ABORT=1` | Undo the job, if that is still possible, instead of finishing it |
//! | `GGUF_TEST_DAMAGE=1` | Spoil the weights first, to show that the check can fail |

use std::fs;

use super::contents::SECRET;
use super::rows::{self, Effect, ROWS, Row};
use super::scene::{Cell, Scene, Setting};
use super::{flip_a_bit, jobs, setting};
use crate::mounts::Disk;
use crate::support::Sandbox;
use crate::support::mount::SETTLE;

/// This folder has the files as they were before the verb.
const COPY: &str = "disk/before";

/// The cuts go through the rows that give up bytes of the user's, first on a set and then on a file.
fn cell_of_this_cut(sandbox: &Sandbox) -> Setting<'_> {
    let risks_bytes = |row: &&Row| ![Effect::Reads, Effect::Lists].contains(&row.effect);
    let mut cells: Vec<_> = ROWS.iter().filter(risks_bytes).map(|&row| (row, false)).collect();
    // Only on a tight disk is a file moved in several windows. Without holes, it would not fit there.
    if !std::env::var("GUEST_FILE_SYSTEM").unwrap().contains("fat") {
        let moves = |row: &&Row| row.has("--in-place") && !row.has("--from");
        cells.extend(ROWS.iter().filter(moves).map(|&row| (row, true)));
    }
    let wanted = std::env::var("GGUF_TEST_ROW").unwrap_or_default();
    cells.retain(|(row, _)| row.command.contains(&wanted));
    let cut = setting("GGUF_TEST_CUT", 0);
    let (row, is_tight) = cells[cut % cells.len()];
    let shards = [3, 1][cut / cells.len() % 2];
    Setting { sandbox, row, shards, is_tight, has_locks: true }
}

/// Tells the host, and waits until it has set its disk accordingly.
fn announce(event: &str) {
    println!("\n@{event}");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

/// The verb runs twice. The host counts the requests of the first run, and cuts the second.
#[test]
fn start() {
    let disk = Disk::of_the_guest("format 32");
    rows::publish(&disk.sandbox);
    let setting = cell_of_this_cut(&disk.sandbox);
    let Setting { row, shards, is_tight, .. } = setting;
    println!("\n@cell {} (files: {shards}, tight: {is_tight})", row.command);
    for _ in 0..2 {
        let scene = Scene::new(setting);
        disk.sandbox.shell(&format!("rm -rf {COPY} && cp -a disk/home {COPY}")).ok();
        let cell = scene.begin();
        cell.user().shell(&format!("{SETTLE} && sync"));
        announce("begins");
        cell.run().ok();
        announce("ends");
    }
}

#[test]
fn recover() {
    let disk = Disk::of_the_guest("mount");
    rows::publish(&disk.sandbox);
    let cell = Scene::take_up(cell_of_this_cut(&disk.sandbox), &disk.sandbox.path(COPY));
    if setting("GGUF_TEST_DAMAGE", 0) > 0 {
        spoil_the_weights(&cell);
    }
    let now = cell.user().snapshot();
    cell.assert_safe(&now);
    let has_result =
        cell.user().load(&cell.result_files()[0]).as_ref() == Some(&cell.scene.expected);
    assert!(has_result || setting("GGUF_TEST_HAS_ENDED", 0) == 0, "a reported result is lost");

    // An edit is made final only after its journal has gone.
    let may_be_half_final =
        cell.scene.row.has("--finalize") && setting("GGUF_TEST_HAS_ENDED", 0) == 0;
    let outcome = if has_result && now.journals().is_empty() && !may_be_half_final {
        cell.assert_done();
        cell.assert_verifies();
        "was done"
    } else if setting("GGUF_TEST_ABORT", 0) == 0 {
        jobs::recover(&cell, None);
        "finished"
    } else if let Some(abort) = jobs::advice_of_verify(&cell).iter().find(|it| !it.finishes()) {
        jobs::recover(&cell, Some(abort));
        assert_has_the_original_bytes(&cell);
        "undone"
    } else {
        "offered no abort"
    };
    println!("\n@outcome {outcome}");
}

fn assert_has_the_original_bytes(cell: &Cell<'_>) {
    let now = cell.user().snapshot();
    // A repair that has only filled gaps does not make them again.
    for name in cell.scene.model_files.iter().filter(|_| cell.had.is_some()) {
        assert!(now.0[name].bytes() == cell.before.0[name].bytes(), "{name} is not as it was");
    }
}

/// Flips one bit in each copy of a tensor that no row drops or replaces.
fn spoil_the_weights(cell: &Cell<'_>) {
    let text = format!("{SECRET} t1 v1 row 100;");
    for name in cell.user().snapshot().names() {
        let bytes = fs::read(cell.user().path(name)).unwrap();
        for place in memchr::memmem::find_iter(&bytes, &text) {
            flip_a_bit(cell.user(), name, place);
        }
    }
}
