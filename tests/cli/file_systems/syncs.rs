//! No input is released for an output that a restart or a power failure could take away.

use std::time::Duration;

use crate::mounts::Disk;
use crate::support::mount::{Mount, ZfsPool};
use crate::support::{Run, SHARDS, Sandbox, assert_mentions, whole};

/// Every way to release the set in `set` is refused for an output in `folder`, but a copy is made.
#[track_caller]
fn assert_only_copies_into(sandbox: &Sandbox, folder: &str, reason: &str) {
    let listing = || sandbox.shell(&format!("sha256sum set/*; ls -A set {folder}")).ok().stdout();
    let before = listing();
    for command in [
        "merge set --delete-splits",
        "merge set --delete-splits --force --dry-run",
        "split set --shards 2 --delete-input",
    ] {
        let json = sandbox.gguf(&format!("{command} -o {folder}/new/ --json")).exits(3).json();
        assert_eq!(json["error"]["code"], "output-in-memory", "{folder}: {json:#}");
        assert_mentions(&json, reason);
        assert_eq!(listing(), before);
    }
    sandbox.gguf(&format!("merge set -o {folder}/ -v")).ok().never_says("warning");
    // That the output is there already makes it no safer.
    sandbox.gguf(&format!("merge set -o {folder}/ --delete-splits")).exits(3).says(reason);
    assert!(sandbox.read(format!("{folder}/tiny.gguf")) == whole());
}

#[track_caller]
fn assert_releases_within(sandbox: &Sandbox, folder: &str) {
    sandbox.gguf(&format!("split {folder}/tiny.gguf --shards 2 -o {folder}/ --delete-input")).ok();
    assert!(!sandbox.exists(&format!("{folder}/tiny.gguf")));
}

#[test]
#[ignore = "needs root"]
fn memory_of_every_kind_takes_no_only_copy_from_a_disk() {
    let sandbox = Sandbox::with_set();
    let _tmpfs = Mount::tmpfs(&sandbox, "tmpfs", "200M");
    let _ramfs = Mount::new(&sandbox, "ramfs", "mount -t ramfs none");
    let image = "truncate -s 120M tmpfs/image && mkfs.btrfs tmpfs/image && mount tmpfs/image";
    let _image = Mount::new(&sandbox, "in-tmpfs", image);
    sandbox.shell("mkdir lower tmpfs/upper tmpfs/work").ok();
    let layers = "lowerdir=lower,upperdir=tmpfs/upper,workdir=tmpfs/work";
    let _overlay = Mount::new(&sandbox, "overlay", &format!("mount -t overlay x -o {layers}"));
    let _pool = Mount::mergerfs(&sandbox, &["tmpfs/work"], "pool");
    for folder in ["tmpfs", "ramfs", "in-tmpfs", "overlay", "pool"] {
        assert_only_copies_into(&sandbox, folder, "memory");
        assert_releases_within(&sandbox, folder);
    }
}

/// Few machines let a test add a RAM disk, so an image is shown as one in a copy of `/sys`.
#[test]
#[ignore = "needs root"]
fn a_ram_disk_takes_no_only_copy_from_a_disk() {
    let disk = Disk::new("ext4");
    let sandbox = &disk.sandbox;
    sandbox.add_set("set");
    sandbox.write("sys/ram1/ram1p1/partition", "1");
    sandbox.symlink("sys/dm-0/slaves/zram0", "../../zram0");
    sandbox.shell("mkdir sys/zram0 sys/sda").ok();
    for (device, status) in [("zram0", 3), ("ram1/ram1p1", 3), ("dm-0", 3), ("sda", 0)] {
        let script = format!(
            "mount -t tmpfs none /sys/dev/block &&
             ln -s $PWD/sys/{device} /sys/dev/block/$(mountpoint -d disk) &&
             $GGUF merge set -o disk --delete-splits"
        );
        let run = sandbox.shell(&format!("unshare -m sh -c '{script}'")).exits(status);
        assert_eq!(run.stderr().contains("in memory"), status == 3, "{device}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_link_to_a_copy_in_memory_is_no_copy_on_the_disk() {
    let sandbox = Sandbox::with_set();
    let _tmpfs = Mount::tmpfs(&sandbox, "ram", "1M");
    sandbox.gguf("split set --shards 2 -o out/").ok();
    sandbox.shell("mv out/*00002-of* ram && ln -s ../ram/$(ls ram) out").ok();
    sandbox.refuses_first("split set --shards 2 -o out/ --delete-input", 3, "output-in-memory");
}

#[test]
#[ignore = "needs root"]
fn an_overlay_that_ignores_syncs_takes_no_only_copy_from_outside() {
    let sandbox = Sandbox::with_set();
    let _overlay = Mount::overlay_with(&sandbox, "root", ",volatile");
    assert_only_copies_into(&sandbox, "root", "`volatile`");
    assert_releases_within(&sandbox, "root");
}

#[test]
#[ignore = "needs root and rclone"]
fn rclone_takes_no_only_copy() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("mkdir cloud drive").ok();
    // An upload gives a file another time, and so does a stale attribute. Neither may happen meanwhile.
    let arguments = "mount cloud drive --vfs-cache-mode writes --cache-dir cache --config /dev/null \
                     --vfs-write-back 1h --attr-timeout 0s";
    let mut rclone = sandbox.command("rclone").args(arguments.split(' ')).spawn().unwrap();
    while !sandbox.shell("mountpoint -q drive").0.status.success() {
        assert!(rclone.try_wait().unwrap().is_none(), "rclone has ended");
        std::thread::sleep(Duration::from_millis(50));
    }
    let drive = Mount::new(&sandbox, "drive", "mountpoint");
    assert_only_copies_into(&sandbox, "drive", "rclone");
    // rclone would delete the input at once, and upload the output later.
    sandbox.gguf("split drive/tiny.gguf --shards 2 -o drive/ --delete-input").exits(3);
    let edit = format!("edit drive/tiny.gguf --set my.note:string={}", "x".repeat(5000));
    sandbox.gguf(&edit).exits(3).says("write an edited copy with -o");
    assert!(sandbox.read("drive/tiny.gguf") == whole());
    drop(drive);
    rclone.wait().unwrap();
}

#[test]
#[ignore = "needs root"]
fn without_barriers_a_job_can_be_undone_but_not_finished() {
    for kind in ["ext4", "btrfs"] {
        let disk = Disk::new(kind);
        let (sandbox, _) = (&disk.sandbox, disk.add_set());
        let hashes = || sandbox.shell("sha256sum disk/set/*; ls -A disk disk/set").stdout();
        let before = hashes();
        sandbox.interrupt_merge("disk/set", "disk", "--in-place", 20 << 20);
        sandbox.shell("mount -o remount,nobarrier disk").ok();
        let (merge, interrupted) = ("merge disk/set -o disk --in-place", hashes());
        sandbox.gguf(merge).exits(3).says("`nobarrier`").says("to undo");
        assert_eq!(hashes(), interrupted);
        sandbox.gguf("merge disk/set -o disk --abort").ok();
        sandbox.gguf(merge).exits(3).says("`nobarrier`");
        assert_eq!(hashes(), before);

        // A disk without a cache of its own needs no barriers.
        sandbox.write("mode", "write through\n");
        let mode = "/sys/block/$(basename $(findmnt -no source disk))/queue/write_cache";
        let script = format!("mount --bind mode {mode} && $GGUF {merge}");
        sandbox.shell(&format!("unshare -m sh -c '{script}'")).ok();
    }
}

/// zfs-fuse is older than this property, so a script gives the answer of OpenZFS.
#[test]
#[ignore = "needs root and zfs-fuse"]
fn zfs_is_asked_whether_it_syncs() {
    let sandbox = Sandbox::with_set();
    let _pool = ZfsPool::new(&sandbox);
    let question = format!("get -H -o value sync {}", ZfsPool::name());
    sandbox.write("bin/zfs", format!("#!/bin/sh\n[ \"$*\" = '{question}' ] && echo $SYNC\n"));
    let merge = |sync: &str| {
        let merge = "$GGUF merge set -o disk --delete-splits";
        sandbox.shell(&format!("chmod +x bin/zfs && SYNC={sync} PATH=$PWD/bin {merge}"))
    };
    merge("disabled").exits(3).says("zfs set sync=standard");
    merge("standard").ok();
}

/// Runs `gguf` under strace, and makes each file system look like the one with this magic number.
fn on_file_system(sandbox: &Sandbox, magic: u64, more_options: &str, arguments: &str) -> Run {
    let magic = hex::encode(magic.to_ne_bytes());
    let disguise = format!("-e inject=statfs,fstatfs:poke_exit=@arg2={magic}");
    sandbox.shell(&format!("strace -y -o trace {disguise} {more_options} $GGUF {arguments}"))
}

/// If the folder were synced first, a power cut would lose the file that has been renamed.
#[test]
#[ignore = "needs strace"]
fn on_fat_each_renamed_file_is_synced_before_anything_else() {
    for magic in [0x4D44, 0x2011_BAB0] {
        let sandbox = Sandbox::with_set();
        for arguments in ["merge set -o m.gguf --delete-splits", "edit m.gguf --set general.name=x"]
        {
            on_file_system(&sandbox, magic, "-e 'trace=/rename|sync$|statfs'", arguments).ok();
            let trace = sandbox.shell("grep -v statfs trace").ok().stdout();
            let calls: Vec<_> = trace.lines().collect();
            assert!(trace.contains("rename"), "{trace}");
            for pair in calls.windows(2).filter(|pair| pair[0].starts_with("rename")) {
                let new_name = pair[0].rsplit('"').nth(1).unwrap();
                let is_synced = pair[1].contains(&format!("{new_name}>"));
                assert!(pair[1].starts_with("fsync(") && is_synced, "{pair:#?}");
            }
        }
    }
}

/// ZFS lets a window overshoot the quota, so the step that fails may be any of those that follow.
#[test]
#[ignore = "needs strace"]
fn a_move_that_runs_out_of_space_on_zfs_points_to_snapshots_at_any_step() {
    let sandbox = Sandbox::with_set();
    let full = format!("-P $PWD/{} -P $PWD -P . -e inject=ftruncate:error=EDQUOT", SHARDS[1]);
    let run = on_file_system(&sandbox, 0x2FC1_2FC1, &full, "merge set -o m.gguf --in-place --json");
    assert_mentions(&run.exits(3).json(), "snapshot");
}
