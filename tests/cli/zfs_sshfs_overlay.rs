//! Every verb that writes, on ZFS, on a network drive, and in a container's file system.

use crate::support::model::{Model, Tensor, files};
use crate::support::mount::{Mount, ZfsPool};
use crate::support::{Sandbox, fixture};

/// Puts a 48 MB set in `set` and in `disk/set`, and returns what it should merge to.
fn add_set(sandbox: &Sandbox) -> Vec<u8> {
    let model = Model::new((0..6).map(|n| Tensor::floats(&format!("t{n}"), 2_000_001)).collect());
    sandbox.add_shards(&files(&model.split(&[2, 2, 2])));
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS && cp -r . ../disk/set").ok();
    model.bytes()
}

#[track_caller]
fn assert_has_the_set(sandbox: &Sandbox) {
    sandbox.shell("diff -r -x '.*.origin' set disk/set").ok();
}

pub fn every_verb_keeps_the_bytes(sandbox: &Sandbox) {
    let expected = add_set(sandbox);
    let assert_is_merged = || assert!(sandbox.read("disk/m.gguf") == expected);

    sandbox.corrupt("disk/set/m-00001-of-00003.gguf");
    sandbox.shell("truncate -s 1M disk/set/m-00002-* && rm disk/set/m-00003-*").ok();
    sandbox.gguf("verify disk/set").exits(1);
    sandbox.gguf("repair disk/set --from set").ok();
    sandbox.gguf("repair disk/set --undo").ok();
    sandbox.gguf("verify disk/set --against set").exits(1);
    sandbox.gguf("repair disk/set --from set --no-undo").ok();
    assert_has_the_set(sandbox);

    sandbox.interrupt_merge("disk/set", "disk", "--in-place", 20 << 20);
    sandbox.gguf("merge disk/set -o disk --abort").ok();
    assert_has_the_set(sandbox);
    sandbox.interrupt_merge("disk/set", "disk", "--in-place", 20 << 20);
    sandbox.gguf("merge disk/set -o disk --in-place").ok();
    assert_is_merged();

    sandbox.write("long.txt", "x".repeat(100_000));
    sandbox.gguf("edit disk/m.gguf --set my.note:string=@long.txt").ok();
    sandbox.shell("$GGUF inspect disk/m.gguf --get my.note | cmp - long.txt").ok();
    sandbox.gguf("edit disk/m.gguf --undo").ok();
    assert_is_merged();

    sandbox.gguf("split disk/m.gguf --max-tensors 2 -o disk/set/ --delete-input").ok();
    assert_has_the_set(sandbox);
    sandbox.gguf("merge disk/set -o disk --delete-splits --require-checksums").ok();
    assert_is_merged();

    sandbox.gguf("merge set -o newer.gguf --set my.note:string=@long.txt").ok();
    sandbox.gguf("update disk/m.gguf --from newer.gguf").ok();
    sandbox.gguf("diff disk/m.gguf newer.gguf --data").ok();
}

#[test]
#[ignore = "needs root and zfs-fuse"]
fn every_verb_works_on_zfs() {
    let sandbox = Sandbox::new();
    let _pool = ZfsPool::new(&sandbox);
    every_verb_keeps_the_bytes(&sandbox);
}

#[test]
#[ignore = "needs root and sshfs"]
fn every_verb_works_on_sshfs() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir server").ok();
    let _drive = Mount::sshfs(&sandbox, "server", "disk", "");
    every_verb_keeps_the_bytes(&sandbox);
}

#[test]
#[ignore = "needs root"]
fn every_verb_works_on_an_overlay() {
    let sandbox = Sandbox::new();
    let _overlay = Mount::overlay(&sandbox, "disk");
    every_verb_keeps_the_bytes(&sandbox);
}

/// The set takes 46 MiB, so this quota leaves no room for a second copy.
fn with_nearly_full_dataset(sandbox: &Sandbox) -> (ZfsPool<'_>, Vec<u8>) {
    let pool = ZfsPool::new(sandbox);
    let expected = add_set(sandbox);
    sandbox.shell(&format!("zfs set quota=72M {}", ZfsPool::name())).ok();
    (pool, expected)
}

#[test]
#[ignore = "needs root and zfs-fuse"]
fn a_nearly_full_zfs_dataset_is_merged_in_place() {
    let sandbox = Sandbox::new();
    let (_pool, expected) = with_nearly_full_dataset(&sandbox);
    sandbox.refuses_first("merge disk/set -o disk", 3, "no-space");
    sandbox.gguf("merge disk/set -o disk --in-place").ok();
    assert!(sandbox.read("disk/m.gguf") == expected);
}

#[test]
#[ignore = "needs root and zfs-fuse"]
fn a_zfs_snapshot_stops_a_job_in_place_until_it_is_destroyed() {
    let sandbox = Sandbox::new();
    let (_pool, expected) = with_nearly_full_dataset(&sandbox);
    let snapshot = format!("{}@before", ZfsPool::name());
    sandbox.shell(&format!("zfs snapshot {snapshot}")).ok();
    let merge = "merge disk/set -o disk --in-place";
    sandbox.gguf(merge).exits(3).says("snapshot").says("to finish");
    sandbox.shell(&format!("zfs destroy {snapshot}")).ok();
    sandbox.gguf(merge).ok();
    assert!(sandbox.read("disk/m.gguf") == expected);
}

/// `docker commit` puts an interrupted job into an image.
#[test]
#[ignore = "needs root"]
fn a_job_in_the_lower_layer_of_an_overlay_is_finished_and_undone() {
    for (flag, model) in [("--in-place", "out/tiny.gguf"), ("--abort", "set --checksums root/list")]
    {
        let sandbox = Sandbox::new();
        sandbox.shell(&format!("cp -r '{}' image", fixture("job-v2").display())).ok();
        let _overlay = Mount::overlay(&sandbox, "root");
        // The overlay copies a shard up when it is opened for writing. That looks like a change, so the
        // run stops. It can happen once for each of the three shards.
        let run = || sandbox.gguf(&format!("merge root/set -o root/out/ {flag}"));
        let mut runs = std::iter::repeat_with(run).take(4);
        runs.find(|run| !run.stderr().contains("was modified during the run")).unwrap().ok();
        sandbox.gguf(&format!("verify root/{model}")).ok();
        assert!(!sandbox.path("root/out/tiny.gguf.journal").exists());
    }
}
