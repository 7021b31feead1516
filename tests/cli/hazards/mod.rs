//! Every verb that writes, against every hazard.
//!
//! A **row** is one way to run a verb (`rows.rs`), and it runs on a set of shards and on a single
//! file. A **column** is one hazard (`files.rs` and `jobs.rs`), and each test below is a column. In
//! every cell the verb must do its work rightly, or refuse and change nothing (`scene.rs`).
//!
//! | Variable | Effect |
//! |---|---|
//! | `GGUF_TEST_THOROUGH=1` | Try every moment of a job and every byte of a journal, and not a sample |
//! | `GGUF_TEST_SEED=N` | Take another sample |
//! | `GGUF_TEST_ROW=TEXT` | Run only the rows whose names have this text |
//! | `GGUF_TEST_CELLS=N` | Run only a sample of so many cells of each column |

pub mod contents;
mod files;
mod jobs;
#[cfg(feature = "guest")]
mod power_cuts;
pub mod rows;
pub mod scene;
pub mod snapshot;
pub mod user;

use std::fs;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use sha2::{Digest, Sha256};

use self::files::{check, check_each_moment};
use self::rows::{REWRITING_EDIT, ROWS, Row};
use self::scene::{Scene, Setting};
use self::snapshot::Snapshot;
use self::user::User;
use crate::mounts::Disk;
use crate::support::Sandbox;

macro_rules! columns {
    ($sandbox:expr; $($(#[$attribute:meta])* $name:ident => $check:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            each_cell(&$sandbox, ROWS, $check);
        }
    )*};
}

/// The columns that need only a folder.
macro_rules! in_a_folder {
    ($sandbox:expr) => {
        columns! {
            $sandbox;

            no_hazard => |cell, _| files::no_hazard(cell);
            backup_of_hard_links => |cell, _| check(cell, files::backup_of_hard_links);
            hard_link_to_the_last_shard => |cell, _| check(cell, files::hard_link_to_the_last_shard);
            symbolic_links => |cell, _| check(cell, files::symbolic_links);
            in_the_hub_cache => |cell, _| check(cell, files::in_the_hub_cache);
            blob_of_ollama => |cell, _| check(cell, files::blob_of_ollama);
            output_is_a_symbolic_link => |cell, _| check(cell, files::output_is_a_symbolic_link);
            output_is_a_blob_of_the_hub => |cell, _| check(cell, files::output_is_a_blob_of_the_hub);
            output_is_a_blob_of_ollama => |cell, _| check(cell, files::output_is_a_blob_of_ollama);
            output_has_one_of_our_suffixes => |cell, _| files::output_has_one_of_our_suffixes(cell);
            private_mode => |cell, _| check(cell, files::private_mode);
            foreign_text_files => |cell, _| files::foreign_text_files(cell);
            foreign_models => |cell, _| files::foreign_models(cell);
            damaged_undo_record => files::damaged_undo_record;

            #[ignore = "needs strace"]
            private_mode_at_each_moment => |cell, _| check_each_moment(cell, files::private_mode);
            #[ignore = "needs strace and setfacl"]
            folder_with_a_default_acl => |cell, _| {
                check_each_moment(cell, files::folder_with_a_default_acl);
            };
            #[ignore = "needs strace"]
            no_locks => |cell, _| files::no_hazard(cell.without_locks());
            #[ignore = "needs root"]
            user_who_is_not_root => |cell, _| check(cell, files::user_who_is_not_root);
            #[ignore = "needs root"]
            read_only_files => |cell, _| check(cell, files::read_only_files);
            #[ignore = "needs root"]
            read_only_folder => |cell, _| check(cell, files::read_only_folder);
            #[ignore = "needs root"]
            shard_of_another_user => |cell, _| check(cell, files::shard_of_another_user);
            #[ignore = "needs root"]
            list_of_another_user => |cell, _| check(cell, files::list_of_another_user);
            #[ignore = "needs root"]
            output_of_another_user => |cell, _| check(cell, files::output_of_another_user);

            #[ignore = "needs strace"]
            killed_without_locks => on_either_shape(|cell, dice| {
                jobs::killed(cell.without_locks(), dice);
            });
            #[ignore = "needs strace"]
            damaged_journal => on_either_shape(jobs::damaged_journal);
            #[ignore = "needs strace"]
            other_verbs_after_a_kill => on_either_shape(jobs::other_verbs_after_a_kill);
            #[ignore = "needs strace"]
            other_verbs_during_a_run => on_either_shape(jobs::other_verbs_during_a_run);
            #[ignore = "needs strace"]
            other_verbs_without_locks => on_either_shape(|cell, dice| {
                jobs::other_verbs_during_a_run(cell.without_locks(), dice);
            });
        }
    };
}

/// The columns in which the file system matters.
macro_rules! on_a_mount {
    ($disk:expr) => {
        columns! {
            $disk.sandbox;

            #[ignore = "needs root and strace"]
            acl_and_attributes => on_either_shape(|cell, _| {
                check_each_moment(cell, files::acl_and_attributes);
            });
            #[ignore = "needs root and strace"]
            killed => on_either_shape(jobs::killed);
            #[ignore = "needs root"]
            immutable_files => |cell, _| files::immutable_files(cell);
            #[ignore = "needs root"]
            full_disk => jobs::full_disk;
            #[ignore = "needs root and strace"]
            disk_fills_up => on_either_shape(jobs::disk_fills_up);
        }
    };
}

in_a_folder!(Sandbox::new());

mod ext4 {
    use super::*;
    on_a_mount!(Disk::new("ext4"));
}

mod xfs {
    use super::*;
    on_a_mount!(Disk::new("xfs"));
}

mod btrfs {
    use super::*;
    on_a_mount!(Disk::new("btrfs"));
}

/// The disk is small, so that it is quickly filled where space cannot be reserved.
#[cfg(feature = "guest")]
mod guest {
    use super::*;
    in_a_folder!(Disk::of_the_guest("format 16").sandbox);
    on_a_mount!(Disk::of_the_guest("format 16"));
}

/// The method `move` needs a large model on a small disk, so its row runs apart from the others.
#[test]
#[ignore = "needs root and strace"]
fn an_edit_that_moves_the_data() {
    each_cell(&Disk::new("ext4").sandbox, &[REWRITING_EDIT], |cell, dice| {
        let cell = Setting { is_tight: true, ..cell };
        if cell.shards > 1 {
            return;
        }
        let trial = Scene::new(cell).begin();
        assert_eq!(trial.user().run(&format!("{} -n --json", trial.line)).json()["method"], "move");
        drop(trial);
        check(cell, files::backup_of_hard_links);
        check(cell, files::symbolic_links);
        check(cell, files::shard_of_another_user);
        files::foreign_text_files(cell);
        jobs::other_verbs_after_a_kill(cell, dice);
        check_each_moment(cell, files::acl_and_attributes);
        jobs::killed(cell, dice);
        jobs::disk_fills_up(cell, dice);
    });
}

/// For a costly column: a quick run tries each row on either the set or the single file.
fn on_either_shape(check: impl Fn(Setting<'_>, &mut Dice)) -> impl Fn(Setting<'_>, &mut Dice) {
    move |cell, dice| {
        let shapes = Dice::new(cell.row.command).sample(vec![1, 3], 1);
        // A sample of cells has chosen the shape already.
        if shapes.contains(&cell.shards) || std::env::var_os("GGUF_TEST_CELLS").is_some() {
            check(cell, dice);
        }
    }
}

/// Checks every cell of a column, and then lists all those that have failed.
fn each_cell(sandbox: &Sandbox, rows: &[Row], check: impl Fn(Setting<'_>, &mut Dice)) {
    rows::publish(sandbox);
    // Where locks do not work, a killed run leaves its lock file beside the donor too.
    let source = |folder| Snapshot::of(&sandbox.path(folder)).without_remnants();
    let sources = || ["first", "keys", "tensors"].map(source);
    let (published, wanted) = (sources(), std::env::var("GGUF_TEST_ROW").unwrap_or_default());
    let mut failed = Vec::new();
    let shapes = |&row: &Row| {
        [(3, "set"), (1, "file")].map(|(n, shape)| (row, n, format!("{} ({shape})", row.command)))
    };
    let cells = rows.iter().flat_map(shapes).filter(|cell| cell.2.contains(&wanted)).collect();
    let most = setting("GGUF_TEST_CELLS", usize::MAX);
    for (row, shards, name) in Dice::new("cells").sample_few(cells, most) {
        let setting = Setting { sandbox, row, shards, is_tight: false, has_locks: true };
        let mut dice = Dice::new(&name);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(setting, &mut dice))) {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            println!("The lines above are from: {name}\n");
            failed.push(format!("{name}: {:.150}", message.replace('\n', " ")));
        }
    }
    assert!(failed.is_empty(), "{} cells failed:\n{}", failed.len(), failed.join("\n"));
    assert!(sources() == published, "a source was changed");
}

pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Makes the same choices for the same test, purpose and `GGUF_TEST_SEED`.
pub struct Dice(TestRng);

impl Dice {
    pub fn new(purpose: &str) -> Self {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let seed = Sha256::digest(format!("{test} {purpose} {}", setting("GGUF_TEST_SEED", 1)));
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    /// At most `count` of the items, or all of them in a thorough run.
    pub fn sample<T>(&mut self, items: Vec<T>, count: usize) -> Vec<T> {
        if setting("GGUF_TEST_THOROUGH", 0) > 0 { items } else { self.sample_few(items, count) }
    }

    /// At most `count` of the items, even in a thorough run.
    fn sample_few<T>(&mut self, mut items: Vec<T>, count: usize) -> Vec<T> {
        while items.len() > count {
            items.swap_remove(self.below(items.len()));
        }
        items
    }
}

/// The bytes to damage in a file whose records end at these places. A thorough run takes each byte
/// near the start and the end of a record, where its framing is, and many of the others.
fn places_to_damage(ends: &[usize], dice: &mut Dice) -> Vec<usize> {
    let is_framing =
        |place: &usize| *place < 64 || ends.iter().any(|end| end.abs_diff(*place) <= 32);
    let (framing, rest) = (0..*ends.iter().max().unwrap()).partition(is_framing);
    let rest = dice.sample_few(rest, 500);
    [dice.sample(framing, 12), dice.sample(rest, 4)].concat()
}

/// A second call for the same place makes the file sound again.
fn flip_a_bit(user: &User<'_>, name: &str, place: usize) {
    user.note(&format!("# bit {} of byte {place} of {name} is flipped", place % 8));
    let file = fs::File::options().read(true).write(true).open(user.path(name)).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, place as u64).unwrap();
    file.write_all_at(&[byte[0] ^ 1 << (place % 8)], place as u64).unwrap();
}
