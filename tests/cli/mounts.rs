//! On small loop-mounted file systems, as root.

use std::path::PathBuf;

use crate::support::model::{Model, Tensor, files};
use crate::support::mount::SETTLE;
use crate::support::{GGUF, SHARDS, Sandbox, assert_mentions, fixture, sha256, whole};

pub const JOURNALLED: [&str; 3] = ["ext4", "xfs", "btrfs"];
const AS_NOBODY: &str = "setpriv --reuid 4242 --regid 4242 --clear-groups ./gguf";

/// An image mounted at `disk/` in a sandbox.
pub struct Disk {
    pub sandbox: Sandbox,
    mount: String,
    /// A FUSE driver needs a block device, which `umount` does not give back.
    loop_device: Option<PathBuf>,
}

impl Disk {
    pub fn new(kind: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.shell(&format!("mkdir disk && truncate -s 320M image && mkfs.{kind} image")).ok();
        let attach = || sandbox.shell("losetup --find --show image").ok().stdout().trim().into();
        let loop_device: Option<PathBuf> = (kind == "exfat").then(attach);
        let mount = match &loop_device {
            Some(device) => format!("mount.exfat-fuse {} disk", device.display()),
            None => "mount -o loop image disk".into(),
        };
        let disk = Self { sandbox, mount, loop_device };
        disk.sandbox.shell(&disk.mount).ok();
        disk
    }

    /// The file system that the guest is testing. `action` is a command of `scripts/guest/guest-disk`.
    #[cfg(feature = "guest")]
    pub fn of_the_guest(action: &str) -> Self {
        let sandbox = Sandbox::with_fixed_path();
        let mount = format!("guest-disk $PWD/disk {action}");
        // After a power cut, this shows what fsck has changed.
        print!("{}", sandbox.shell(&format!("mkdir disk && {mount} 2>&1")).ok().stdout());
        Self { sandbox, mount, loop_device: None }
    }

    /// Stops the file system without flushing anything, as a power cut does.
    pub fn stop(&self) {
        self.sandbox.shell("mountpoint -q disk && xfs_io -x -c shutdown disk").ok();
    }

    /// Another test's `unshare` may hold a copy of the mount for a moment. Mounting the image before
    /// that is gone would bring back the stopped file system.
    pub fn remount(&self) {
        let wait = "timeout 120 sh -c 'while losetup -j image | grep -q .; do sleep 0.05; done'";
        self.sandbox.shell(&format!("umount disk && {wait} && {}", self.mount)).ok();
    }

    pub fn available(&self) -> u64 {
        let script = format!("cd disk && {SETTLE} && df -B1 --output=avail .");
        let text = self.sandbox.shell(&script).ok().stdout();
        text.lines().last().unwrap().trim().parse().unwrap()
    }

    /// Adds or removes fillers until `free` bytes are left, or up to 2 MiB more.
    pub fn leave_free(&self, free: u64) {
        let filler = |number: u64| self.sandbox.path(format!("disk/filler{number}"));
        let mut count = (0..).take_while(|&number| filler(number).exists()).count() as u64;
        // Zeros would take no space on a file system that compresses.
        let noise = self.sandbox.shell("head -c 1M /dev/urandom").ok().0.stdout;
        // One that does not fit is as good as one that does.
        let wanted = count + self.available().saturating_sub(free + (1 << 20)) / (1 << 20);
        while count < wanted && std::fs::write(filler(count), &noise).is_ok() {
            count += 1;
        }
        while let short @ 1.. = free.saturating_sub(self.available()) {
            for _ in 0..short.div_ceil(1 << 20) {
                count -= 1;
                // XFS frees a deleted file in the background, and a truncated one at once.
                std::fs::write(filler(count), "").unwrap();
                std::fs::remove_file(filler(count)).unwrap();
            }
        }
    }

    /// Puts a 48 MB set in `disk/set`, and returns what it should merge to.
    pub fn add_set(&self) -> Vec<u8> {
        let model =
            Model::new((0..6).map(|n| Tensor::noise(&format!("t{n}"), 2_000_001)).collect());
        self.sandbox.add_shards(&files(&model.split(&[0, 2, 3, 1])));
        self.sandbox.shell("cp -r set disk/ && rm -r set && sync -f disk").ok();
        model.bytes()
    }

    fn let_nobody_in(&self) {
        self.sandbox
            .shell(&format!("cp {GGUF} gguf && chmod 755 . gguf && chown -R 4242 disk"))
            .ok();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.sandbox.shell("umount disk || umount -l disk");
        if let Some(device) = &self.loop_device {
            self.sandbox.shell(&format!("losetup -d {}", device.display()));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_merge_that_has_deleted_its_shards_survives_a_power_cut() {
    for kind in JOURNALLED {
        for io in ["auto", "direct"] {
            let disk = Disk::new(kind);
            let (sandbox, expected) = (&disk.sandbox, disk.add_set());
            let run =
                sandbox.gguf(&format!("merge disk/set -o disk/new/ --delete-splits --io {io} -v"));
            run.ok().says("read again from the disk");
            disk.stop();
            disk.remount();
            assert!(sandbox.read("disk/new/m.gguf") == expected, "{kind}, {io}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn too_little_space_is_refused_with_dfs_figure() {
    for kind in JOURNALLED.into_iter().chain(["exfat"]) {
        let disk = Disk::new(kind);
        let (sandbox, expected) = (&disk.sandbox, disk.add_set());
        disk.leave_free(20 << 20);
        let available = disk.available();
        for flags in ["-n", "--delete-splits"] {
            let json =
                sandbox.gguf(&format!("merge disk/set -o disk --json {flags}")).exits(3).json();
            assert_eq!(json["error"]["code"], "no-space", "{kind}");
            let figure = |name: &str| json["space"][name].as_u64().unwrap();
            assert_eq!((figure("needed") / 10_000, figure("available")), (4800, available));
            assert_mentions(&json, "--in-place needs about");
        }
        assert!(!sandbox.exists("disk/m.gguf.partial"));

        disk.leave_free(100 << 20);
        sandbox.gguf("merge disk/set -o disk").ok();
        disk.leave_free(4 << 20);
        sandbox.gguf("merge disk/set -o disk --delete-splits").ok().says("there already");
        assert!(sandbox.read("disk/m.gguf") == expected, "{kind}");
    }
}

#[test]
#[ignore = "needs root"]
fn running_out_midway_is_status_3_and_a_rerun_finishes() {
    // Nothing can be reserved on exFAT, so the space can go between the check and the writing.
    let disk = Disk::new("exfat");
    let (sandbox, expected) = (&disk.sandbox, disk.add_set());
    let (merge, hog) = ("merge disk/set -o disk --delete-splits", disk.available() - (20 << 20));
    let script = format!(
        "strace -f -o /dev/null -e trace=flock -e inject=flock:signal=STOP:when=2 \
           $GGUF {merge} & tracer=$!
         until [ -e disk/m.gguf.journal ]; do kill -0 $tracer || exit 9; sleep 0.05; done
         head -c {hog} /dev/zero > disk/hog
         pkill -CONT -P $tracer; wait $tracer"
    );
    sandbox.shell(&script).exits(3).says("No space left");
    assert!(!sandbox.exists("disk/m.gguf"));
    sandbox.remove("disk/hog");
    sandbox.gguf(merge).ok();
    assert_eq!(sha256(&sandbox.read("disk/m.gguf")), sha256(&expected));
}

#[test]
#[ignore = "needs root"]
fn in_place_takes_no_more_than_its_dry_run_says() {
    for kind in JOURNALLED.into_iter().chain(["exfat"]) {
        let disk = Disk::new(kind);
        let (sandbox, expected) = (&disk.sandbox, disk.add_set());
        let merge = "merge disk/set -o disk --in-place --json";
        disk.leave_free(1 << 20);
        let json = sandbox.gguf(merge).exits(3).json();
        let needed = json["space"]["needed"].as_u64().unwrap();
        assert!(needed < if ["ext4", "xfs"].contains(&kind) { 6 << 20 } else { 32 << 20 });
        disk.leave_free(needed);
        sandbox.gguf(merge).ok();
        assert!(sandbox.read("disk/m.gguf") == expected, "{kind}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_reserve_lets_abort_work_on_a_disk_that_has_filled_up() {
    for kind in JOURNALLED {
        let disk = Disk::new(kind);
        let (sandbox, _) = (&disk.sandbox, disk.add_set());
        let hashes = || sandbox.shell("sha256sum disk/set/*; ls -A disk/set").stdout();
        let before = hashes();
        disk.leave_free(40 << 20);
        sandbox.interrupt_merge("disk/set", "disk", "--in-place", 20 << 20);
        // Root may use blocks that `df` does not count.
        sandbox.shell("for i in 1 2 3; do cat /dev/zero > disk/hog$i; sync -f disk; done");
        let run = sandbox.gguf("merge disk/set -o disk --in-place");
        run.exits(3).says("space").says("to undo");
        sandbox.gguf("merge disk/set -o disk --abort").ok();
        assert_eq!(hashes(), before, "{kind}");
    }
}

/// btrfs counts written space only at its next transaction, so this test starts none between runs.
#[test]
#[ignore = "needs root"]
fn btrfs_has_room_to_undo_a_job_that_was_killed_at_any_cut() {
    let disk = Disk::new("btrfs");
    let (sandbox, _) = (&disk.sandbox, disk.add_set());
    let hashes = || sandbox.shell("sha256sum disk/set/*; ls -A disk/set").stdout();
    let (before, split) = (hashes(), "split disk/set --shards 2 -o disk/new/");
    for cut in 3..=7 {
        // New copies have long extents, as downloads do.
        sandbox.shell("cp -r disk/set . && rm -r disk/set && mv set disk/").ok();
        disk.leave_free(1 << 20);
        let forecast = sandbox.gguf(&format!("{split} --in-place -n --json")).json();
        disk.leave_free(forecast["space"]["needed"].as_u64().unwrap() + (1 << 20));
        sandbox.kill_at("ftruncate", cut, &format!("{split} --in-place"));
        sandbox.gguf(&format!("{split} --abort")).ok();
        assert_eq!(hashes(), before);
        disk.leave_free(60 << 20);
    }
}

#[test]
#[ignore = "needs root"]
fn btrfs_has_room_to_start_again_as_soon_as_a_job_is_undone() {
    let disk = Disk::new("btrfs");
    let (sandbox, _) = (&disk.sandbox, disk.add_set());
    let merge = "merge disk/set -o disk --in-place";
    disk.leave_free(1 << 20);
    let forecast = sandbox.gguf(&format!("{merge} -n --json")).json();
    disk.leave_free(forecast["space"]["needed"].as_u64().unwrap());
    sandbox.kill_at("ftruncate", 1, merge);
    sandbox.shell("test -s disk/m.gguf.reserve && sync -f disk").ok();
    sandbox.gguf(merge).ok();
}

#[test]
#[ignore = "needs root"]
fn btrfs_has_room_to_resume_a_copy_that_has_written_more_than_it_has_journaled() {
    let disk = Disk::new("btrfs");
    let (sandbox, expected) = (&disk.sandbox, disk.add_set());
    disk.leave_free(52 << 20);
    sandbox.interrupt_copy_with(&sandbox.merge_options("disk/set", "disk", ""), 1);
    sandbox.gguf("merge disk/set -o disk").ok().says("resuming");
    assert!(sandbox.read("disk/m.gguf") == expected);
}

#[test]
#[ignore = "needs root"]
fn in_place_refuses_what_would_free_nothing() {
    for kind in ["xfs", "btrfs"] {
        let disk = Disk::new(kind);
        let sandbox = &disk.sandbox;
        sandbox.add_set("disk/set");
        sandbox.gguf("merge disk/set --in-place").exits(3).says("not on the output's disk");
        sandbox
            .shell(&format!("cp --reflink=always disk/{} disk/clone; sync -f disk", SHARDS[1]))
            .ok();
        sandbox.gguf("merge disk/set -o disk --in-place").exits(3).says("shares its blocks");
        assert!(sandbox.gguf("merge disk/set -o -").ok().0.stdout == whole());
    }
}

#[test]
#[ignore = "needs root"]
fn letter_case_does_not_hide_an_input_on_exfat() {
    let disk = Disk::new("exfat");
    disk.sandbox.write("disk/tiny.gguf", whole());
    disk.sandbox.gguf("merge disk/tiny.gguf -o disk/TINY.GGUF -f --delete-splits").exits(2);
    assert!(disk.sandbox.read("disk/tiny.gguf") == whole());
}

#[test]
#[ignore = "needs root"]
fn a_shard_that_is_given_in_capitals_on_exfat_has_its_set_and_its_checksum() {
    let disk = Disk::new("exfat");
    let sandbox = &disk.sandbox;
    sandbox.add_set("disk/set");
    sandbox.shell("cd disk/set && sha256sum *.gguf > SHA256SUMS").ok();
    let flags = "--require-checksums --delete-splits";
    sandbox.gguf(&format!("merge disk/{} {flags}", SHARDS[1].to_uppercase())).ok();
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
#[ignore = "needs root"]
fn letter_case_does_not_hide_an_unfinished_job_on_exfat() {
    let disk = Disk::new("exfat");
    let sandbox = &disk.sandbox;
    sandbox.symlink("fixtures", fixture(""));
    sandbox.shell("cp -r fixtures/job-v1/* fixtures/edit-v1/unfinished disk").ok();
    for output in [
        "out/Tiny.gguf",
        "out/Tiny.gguf.partial",
        "OUT/tiny.gguf.journal",
        "set/TINY-00002-of-00003.gguf",
        "SET/tiny-00002-of-00003.gguf",
    ] {
        let merge = format!("merge fixtures/aligned-64-by-gguf-py --force -o disk/{output}");
        sandbox.refuses(&merge, 3, "job-conflict");
    }
    sandbox.gguf("merge disk/set -o disk/out --in-place").ok();
    assert!(sandbox.read("disk/out/tiny.gguf") == whole());

    sandbox.gguf("edit disk/unfinished/TINY.gguf --abort").ok();
    assert!(sandbox.read("disk/unfinished/tiny.gguf") == whole());
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_is_told_first_what_they_may_not_do() {
    let disk = Disk::new("ext4");
    let sandbox = &disk.sandbox;
    sandbox.add_set("disk/set");
    disk.let_nobody_in();
    let merge = |flags: &str| sandbox.shell(&format!("{AS_NOBODY} merge disk/set {flags}"));
    sandbox.shell("chmod 555 disk/set").ok();
    merge("-o disk --delete-splits").exits(3).says("cannot delete files in disk/set");
    merge("-o disk/set -n").exits(3).says("cannot write to disk/set");
    assert!(!sandbox.exists("disk/tiny.gguf"));
    merge("-o disk").ok();
    sandbox.shell(&format!("{AS_NOBODY} verify disk/set --against disk/tiny.gguf")).ok();
    sandbox.shell(&format!("chmod 755 disk/set && chmod 444 disk/{}", SHARDS[1])).ok();
    merge("-o disk/y --in-place").exits(3).says("cannot write to disk/set/tiny-00002");
    sandbox.shell(&format!("{AS_NOBODY} split disk/tiny.gguf -o disk/z/ --in-place")).ok();
    sandbox.shell(&format!("chmod 0 disk/{}", SHARDS[0])).ok();
    merge("-o disk/x").exits(3).says("Permission denied");
}

/// Few kernels for virtual machines are built with quotas, so strace gives the kernel's answer.
#[test]
#[ignore = "needs root"]
fn a_users_quota_counts_as_the_free_space() {
    let disk = Disk::new("ext4");
    disk.sandbox.add_set("disk/set");
    disk.let_nobody_in();
    // The hard and soft limits in KiB, then the bytes in use.
    let answer = hex::encode([100u64, 0, 90_000].map(u64::to_ne_bytes).concat());
    let strace =
        format!("strace -f -o /dev/null -e inject=quotactl_fd:retval=0:poke_exit=@arg4={answer}");
    let run = disk.sandbox.shell(&format!("{strace} {AS_NOBODY} merge disk/set -o disk --json"));
    assert_eq!(run.exits(3).json()["space"]["available"], 102_400 - 90_000);
}

#[test]
#[ignore = "needs root"]
fn memory_is_not_passed_off_as_a_disk() {
    let sandbox = Sandbox::with_set();
    let script =
        "mkdir ram && unshare -m sh -c 'mount -t tmpfs none ram && $GGUF merge set -o ram'";
    sandbox.shell(script).ok().says("tmpfs file system may answer from memory");

    let edit = "$GGUF edit set --drop-blocks 1 -o ram/";
    let script = format!("unshare -m sh -c 'mount -t tmpfs none ram && {edit}'");
    sandbox.shell(&script).ok().says("tmpfs file system may answer from memory");
}
