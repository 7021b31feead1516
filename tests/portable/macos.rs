//! What only macOS does.

use std::fs;

use crate::support::{assert_has_the_set, assert_says, gguf, shard, with_set};

#[test]
fn a_shard_with_a_clone_is_not_moved() {
    let folder = with_set();
    // On APFS, this makes a clone.
    fs::copy(folder.path().join(shard(2)), folder.path().join("clone")).unwrap();
    assert_says(&gguf(&folder, "merge tiny --in-place", 3), "a clone or snapshot");
    assert_has_the_set(&folder);
}
