//! An edit falls back to a copy where the file system can neither shift nor clone the file.

use crate::mounts::Disk;
use crate::support::mount::Mount;
use crate::support::{Run, Sandbox, whole};

const GROW: &str = "edit disk/m.gguf --set my.note:string=@note.txt --json";

fn add_model(sandbox: &Sandbox, path: &str) {
    sandbox.write(path, whole());
    sandbox.write("note.txt", "x".repeat(30_000));
}

#[track_caller]
fn assert_is_edited(sandbox: &Sandbox, path: &str) {
    sandbox.shell(&format!("$GGUF inspect {path} --get my.note | cmp - note.txt")).ok();
    sandbox.gguf(&format!("verify {path}")).ok();
}

/// A trial clones into a file without a name, so only the real clone into `partial` is refused.
fn with_clone_refused(sandbox: &Sandbox, partial: &str, error: &str, arguments: &str) -> Run {
    let inject = format!("-P $PWD/{partial} -e trace=ioctl -e inject=ioctl:error={error}");
    let run = sandbox.shell(&format!("strace -f -o trace {inject} $GGUF {arguments}"));
    sandbox.shell("grep 'CLONE.*INJECTED' trace").ok();
    run
}

#[test]
#[ignore = "needs root"]
fn a_clone_that_fails_after_its_trial_gives_way_to_a_copy() {
    let disk = Disk::new("btrfs");
    let sandbox = &disk.sandbox;
    let names = || sandbox.shell("ls -A disk | xargs").stdout();
    for error in ["EINVAL", "EXDEV", "EOPNOTSUPP", "EAGAIN"] {
        add_model(sandbox, "disk/m.gguf");
        let split = "split disk/m.gguf --shards 2 -o disk/ --reflink --delete-input";
        let run = with_clone_refused(sandbox, "disk/m-00002-of-00002.gguf.partial", error, split);
        run.exits(3).says("cannot be cloned").says("leave out --reflink");
        assert_eq!(names(), "m.gguf\n");

        let copy = format!("{GROW} -o disk/new.gguf");
        with_clone_refused(sandbox, "disk/new.gguf.partial", error, &copy).ok();
        assert_is_edited(sandbox, "disk/new.gguf");

        let run = with_clone_refused(sandbox, "disk/m.gguf.edit-output.partial", error, GROW);
        assert_eq!(run.ok().json()["method"], "copy");
        assert_is_edited(sandbox, "disk/m.gguf");
        sandbox.gguf("edit disk/m.gguf --undo").ok();
        assert!(sandbox.read("disk/m.gguf") == whole());
        assert_eq!(names(), "m.gguf new.gguf new.gguf.undo\n");
        sandbox.shell("rm disk/*").ok();
    }
    // A failing disk is no reason to try another way.
    add_model(sandbox, "disk/m.gguf");
    with_clone_refused(sandbox, "disk/m.gguf.edit-output.partial", "EIO", GROW).exits(3);
}

/// OpenZFS answers like this for blocks that have just been written, until a search for holes.
#[test]
#[ignore = "needs root and strace"]
fn a_file_that_has_just_been_written_is_cloned() {
    let disk = Disk::new("btrfs");
    let sandbox = &disk.sandbox;
    for error in ["EAGAIN", "EINVAL"] {
        add_model(sandbox, "disk/m.gguf");
        let inject = format!("-e trace=ioctl,lseek -e inject=ioctl:error={error}:when=1");
        let only_the_clone = "-P $PWD/disk/m.gguf -P $PWD/disk/m-00002-of-00002.gguf.partial";
        let split = "split disk/m.gguf --shards 2 -o disk/ --reflink";
        sandbox.shell(&format!("strace -o trace {only_the_clone} {inject} $GGUF {split}")).ok();
        sandbox.shell("grep -A1 'CLONE.*INJECTED' trace | grep SEEK_HOLE").ok();
        assert!(sandbox.gguf("merge disk/m-00001-of-00002.gguf -o -").ok().0.stdout == whole());
        sandbox.shell("rm disk/*").ok();
    }
}

#[test]
#[ignore = "needs root"]
fn the_kinds_of_ext4_that_cannot_shift_get_a_copy() {
    for (mkfs, options) in [
        ("ext4 -b 4096 -O bigalloc -C 65536", "loop"),
        ("ext4 -b 4096 -O encrypt", "loop,test_dummy_encryption"),
        ("ext3", "loop"),
    ] {
        let sandbox = Sandbox::new();
        let make =
            format!("truncate -s 64M image && mkfs.{mkfs} image && mount -o {options} image");
        let _disk = Mount::new(&sandbox, "disk", &make);
        // The top folder of a file system is never encrypted.
        add_model(&sandbox, "disk/models/m.gguf");
        let json = sandbox.gguf(&GROW.replace("disk", "disk/models")).ok().json();
        assert_eq!(json["method"], "copy", "{mkfs}");
        assert_is_edited(&sandbox, "disk/models/m.gguf");
        sandbox.gguf("edit disk/models/m.gguf --undo").ok();
        assert!(sandbox.read("disk/models/m.gguf") == whole());
    }
}
