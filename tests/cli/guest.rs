//! Models of 48 MB on the file system that the guest of `scripts/guest-campaign` is testing.

use crate::mounts::Disk;
use crate::torture::torture_on;
use crate::zfs_sshfs_overlay::every_verb_keeps_the_bytes;

#[test]
fn every_verb() {
    every_verb_keeps_the_bytes(&Disk::of_the_guest("format 240").sandbox);
}

#[test]
fn kills_on_a_nearly_full_disk() {
    torture_on(Disk::of_the_guest("format 160"), "guest");
}

mod zfs {
    use super::*;
    use crate::support::assert_mentions;

    /// With a set of 46 MiB in a dataset that has this quota, and what the set should merge to.
    fn with_set(quota_in_mib: u32) -> (Disk, Vec<u8>) {
        let disk = Disk::of_the_guest(&format!("format {quota_in_mib}"));
        let expected = disk.add_set();
        disk.available();
        (disk, expected)
    }

    #[test]
    fn a_quota_without_room_for_a_copy_allows_a_merge_in_place() {
        let (disk, expected) = with_set(60);
        disk.sandbox.refuses_first("merge disk/set -o disk --delete-splits", 3, "no-space");
        disk.sandbox.gguf("merge disk/set -o disk --in-place").ok();
        assert!(disk.sandbox.read("disk/m.gguf") == expected);
    }

    #[test]
    fn a_snapshot_stops_a_merge_in_place_until_it_is_destroyed() {
        for way in ["--in-place", "--abort"] {
            let (disk, expected) = with_set(72);
            let sandbox = &disk.sandbox;
            sandbox.shell("cp -r disk/set set && zfs snapshot pool/models@before").ok();
            let json = sandbox.gguf("merge disk/set -o disk --in-place --json").exits(3).json();
            assert_eq!(json["error"]["code"], "no-space");
            assert_mentions(&json, "snapshot");
            sandbox.shell("zfs destroy pool/models@before").ok();
            sandbox.gguf(&format!("merge disk/set -o disk {way}")).ok();
            if way == "--abort" {
                sandbox.shell("diff -r set disk/set").ok();
            } else {
                assert!(sandbox.read("disk/m.gguf") == expected);
            }
        }
    }

    /// At its quota, ZFS refuses nearly every change, and the reserve must be freed all the same.
    #[test]
    fn a_merge_is_undone_after_another_program_has_used_up_the_quota() {
        for (quota, flag) in [(72, "--in-place"), (110, "--delete-splits")] {
            let (disk, _) = with_set(quota);
            let sandbox = &disk.sandbox;
            sandbox.shell("cp -r disk/set set").ok();
            if flag == "--in-place" {
                sandbox.interrupt_merge("disk/set", "disk", flag, 20 << 20);
            } else {
                sandbox.interrupt_copy_with(&sandbox.merge_options("disk/set", "disk", flag), 1);
            }
            sandbox.shell("for i in 1 2 3; do cat /dev/urandom > disk/hog$i; zpool sync; done");
            assert_eq!(disk.available(), 0);
            assert!(sandbox.exists("disk/m.gguf.journal"));
            sandbox.gguf("merge disk/set -o disk --abort").ok();
            sandbox.shell("diff -r set disk/set && ! ls disk/m.gguf*").ok();
        }
    }

    #[test]
    fn a_copy_that_just_fits_waits_for_the_space_of_a_deleted_file() {
        let (disk, expected) = with_set(100);
        let sandbox = &disk.sandbox;
        sandbox.shell("head -c 20M /dev/urandom > disk/old && zpool sync").ok();
        sandbox.shell("zpool sync && rm disk/old && $GGUF merge disk/set -o disk").ok();
        assert!(sandbox.read("disk/m.gguf") == expected);
    }

    #[test]
    fn shards_that_a_snapshot_pins_are_deleted_and_stay_whole_in_it() {
        let (disk, expected) = with_set(120);
        let sandbox = &disk.sandbox;
        sandbox.shell("zfs snapshot pool/models@before").ok();
        sandbox.gguf("merge disk/set -o disk --delete-splits").ok();
        assert!(sandbox.read("disk/m.gguf") == expected);
        assert!(disk.available() < 30 << 20, "the snapshot pins nothing");

        let pinned = "disk/.zfs/snapshot/before/set";
        assert!(sandbox.gguf(&format!("merge {pinned} -o -")).ok().0.stdout == expected);
        sandbox.remove("disk/m.gguf");
        sandbox.gguf(&format!("merge {pinned} -o disk --in-place")).exits(3);
        assert!(!sandbox.exists("disk/m.gguf.journal"));
    }

    #[test]
    fn a_split_its_merge_and_an_edit_clone_blocks() {
        let (disk, original) = with_set(300);
        let sandbox = &disk.sandbox;
        sandbox.gguf("merge disk/set -o disk --delete-splits").ok();
        let saved_by_cloning = || -> u64 {
            disk.available();
            let answer = sandbox.shell("zpool get -Hp -o value bclonesaved pool").ok();
            answer.stdout().trim().parse().unwrap()
        };
        sandbox.gguf("split disk/m.gguf --max-size 17M -o disk/up/ --reflink").ok();
        assert!(saved_by_cloning() > 40_000_000);
        sandbox.gguf("merge disk/up -o disk/back.gguf --reflink").ok();
        assert!(saved_by_cloning() > 80_000_000);
        assert!(sandbox.read("disk/back.gguf") == original);

        sandbox.write("long.txt", "x".repeat(200_000));
        let edit = sandbox.gguf("edit disk/back.gguf --set my.note:string=@long.txt --json");
        assert_eq!(edit.ok().json()["method"], "clone");
        sandbox.gguf("edit disk/back.gguf --undo").ok();
        assert!(sandbox.read("disk/back.gguf") == original);
        assert!(sandbox.read("disk/m.gguf") == original);
    }
}
