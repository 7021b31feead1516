//! What only Windows does.

use std::fs;

use crate::resuming::with_unfinished_job;
use crate::support::{WHOLE, assert_holds, assert_says, command, gguf, run, shard, text, with_set};

#[test]
fn wildcards_are_expanded_in_the_paths_of_models() {
    let folder = with_set();
    gguf(&folder, r"verify tiny\*.GGUF", 0);
    gguf(&folder, r"hash tiny/tiny-0000?-of-00003.gguf", 0);
    fs::rename(folder.path().join("tiny"), folder.path().join("a [b]")).unwrap();
    run(&mut command(&folder, ["merge", r"a [b]\*.gguf", "--require-checksums"]), 0);
    assert_holds(&folder, "tiny.gguf", WHOLE);
    gguf(&folder, "diff t*.gguf tiny.gguf", 0);
}

#[test]
fn a_pattern_for_tensors_is_not_taken_for_a_path() {
    let folder = with_set();
    fs::write(folder.path().join("blk.0.txt"), "").unwrap();
    assert_says(&gguf(&folder, "inspect tiny --match blk.0.*", 0), "blk.0.attn_q.weight");
}

#[test]
fn paths_are_shown_as_users_write_them() {
    let (unfinished, whole) = (with_unfinished_job(), with_set());
    let from_elsewhere = ["verify", "--json", unfinished.path().to_str().unwrap()];
    for output in [
        gguf(&unfinished, "verify tiny", 1),
        run(&mut command(&whole, from_elsewhere), 1),
        gguf(&unfinished, "merge tiny --in-place --json", 0),
        gguf(&whole, "verify tiny", 0),
        gguf(&whole, "merge tiny --dry-run", 0),
        gguf(&whole, "merge tiny --delete-splits", 0),
    ] {
        assert!(!text(&output).contains(r"\?\"), "{}", text(&output));
    }
}

#[test]
fn a_path_may_be_given_with_the_prefix_for_long_paths() {
    let folder = with_set();
    let verbatim = fs::canonicalize(folder.path().join("tiny")).unwrap();
    run(&mut command(&folder, ["merge", verbatim.to_str().unwrap(), "--in-place"]), 0);
    assert_holds(&folder, "tiny.gguf", WHOLE);
}

#[test]
fn a_shard_that_another_program_has_open_is_not_moved() {
    let folder = with_set();
    let _open = fs::File::open(folder.path().join(shard(2))).unwrap();
    assert_says(&gguf(&folder, "merge tiny --in-place", 3), "Resource Monitor");
}
