//! What an edit costs on each file system, and real power cuts during one.

use serde_json::Value as Json;

use super::{template, value_of};
use crate::mounts::Disk;
use crate::support::model::{Model, Tensor};
use crate::support::mount::Mount;
use crate::support::{Sandbox, sha256};

const GROW: &str = "edit disk/m.gguf --chat-template t.jinja";

/// Puts a model of this many times 8 MB at `disk/m.gguf`, and returns its bytes.
fn add_model(sandbox: &Sandbox, tensors: usize) -> Vec<u8> {
    let tensors = (0..tensors).map(|n| Tensor::floats(&format!("t{n}"), 2_000_001));
    let bytes = Model::new(tensors.collect()).bytes();
    sandbox.write("disk/m.gguf", &bytes);
    sandbox.write("t.jinja", template(30_000));
    sandbox.shell("cd disk && sha256sum m.gguf > m.gguf.sha256 && sync -f .").ok();
    bytes
}

#[track_caller]
fn run_by(sandbox: &Sandbox, command: &str, method: &str) -> Json {
    let json = sandbox.gguf(&format!("{command} --json")).ok().json();
    assert_eq!(json["method"], method, "{json:#}");
    sandbox.gguf("verify disk/m.gguf --require-checksums").ok();
    json
}

#[test]
#[ignore = "needs root"]
fn a_header_grows_on_a_full_disk_and_no_data_is_moved_or_read() {
    for (kind, method) in [("ext4", "shift"), ("xfs", "shift"), ("btrfs", "clone")] {
        let disk = Disk::new(kind);
        let (sandbox, original) = (&disk.sandbox, add_model(&disk.sandbox, 6));
        disk.leave_free(4 << 20);
        // The shell adds what its children have read and written to its own counts.
        let counts = sandbox
            .shell(&format!("$GGUF {GROW} -q && grep '^[rw]char' /proc/$$/io"))
            .ok()
            .stdout();
        let bytes = counts.split_whitespace().filter_map(|word| word.parse::<u64>().ok());
        assert!((30_000..4 << 20).contains(&bytes.sum::<u64>()), "{kind}: {counts}");
        run_by(sandbox, "edit disk/m.gguf --undo", method);
        assert!(run_by(sandbox, GROW, method)["written_bytes"].as_u64().unwrap() < 1 << 20);

        disk.stop();
        disk.remount();
        assert_eq!(value_of(sandbox, "disk/m.gguf", "tokenizer.chat_template"), template(30_000));
        run_by(sandbox, "edit disk/m.gguf --undo", method);
        assert!(sandbox.read("disk/m.gguf") == original, "{kind}");
    }
}

#[test]
#[ignore = "needs root"]
fn elsewhere_the_file_is_written_again_once_and_then_has_room() {
    let exfat = Disk::new("exfat");
    let other = Sandbox::new();
    let _tmpfs = Mount::tmpfs(&other, "disk", "200M");
    for sandbox in [&exfat.sandbox, &other] {
        let original = add_model(sandbox, 6);
        sandbox.gguf(&format!("{GROW} -n")).ok().says("has to be written again");
        run_by(sandbox, GROW, "copy");
        sandbox.write("t.jinja", template(45_000));
        run_by(sandbox, GROW, "overwrite");
        run_by(sandbox, "edit disk/m.gguf --undo", "copy");
        assert!(sandbox.read("disk/m.gguf") == original);
    }
}

#[test]
#[ignore = "needs root"]
fn without_room_for_a_copy_the_data_is_moved() {
    let sandbox = Sandbox::new();
    let _tmpfs = Mount::tmpfs(&sandbox, "disk", "280M");
    let original = add_model(&sandbox, 20);
    sandbox.gguf(&format!("{GROW} -n")).ok().says("no room for a copy");
    run_by(&sandbox, GROW, "move");
    run_by(&sandbox, "edit disk/m.gguf --undo", "move");
    assert!(sandbox.read("disk/m.gguf") == original);

    sandbox.shell("head -c 300M /dev/zero > disk/filler; truncate -s -1M disk/filler").ok();
    sandbox.refuses_first(GROW, 3, "no-space");
}

#[test]
#[ignore = "needs root"]
fn an_edited_copy_shares_its_blocks() {
    for kind in ["xfs", "btrfs"] {
        let disk = Disk::new(kind);
        add_model(&disk.sandbox, 6);
        let free = disk.available();
        disk.sandbox.gguf(&format!("{GROW} -o disk/new.gguf")).ok().says("shared with the input");
        assert!(free - disk.available() < 1 << 20, "{kind}");
        let hashes =
            |file| disk.sandbox.gguf(&format!("hash --tensors disk/{file} --json")).ok().json();
        assert_eq!(hashes("new.gguf")["models"][0]["hash"], hashes("m.gguf")["models"][0]["hash"]);
    }
}

/// Cuts the power after each call that changes the disk, in an edit and then in its undo.
fn cut_the_power_at_every_step(kind: &str) {
    let disk = Disk::new(kind);
    let (sandbox, original) = (&disk.sandbox, add_model(&disk.sandbox, 1));
    sandbox.gguf(GROW).ok();
    let (edited, undo) = (sandbox.read("disk/m.gguf"), "edit disk/m.gguf --undo");
    let mut cuts = 0;
    for (command, opposite, target) in [(GROW, undo, &edited), (undo, GROW, &original)] {
        for call in ["pwrite64", "fallocate", "fsync", "fdatasync", "rename", "renameat2"] {
            sandbox.gguf(opposite).ok();
            let trace =
                format!("strace -o trace -e trace={call} $GGUF {command} -q; grep -c '(' trace");
            let count: usize = sandbox.shell(&trace).stdout().trim().parse().unwrap();
            for nth in 1..=count {
                sandbox.gguf(opposite).ok();
                // With -f the file system writes its log, so the step itself is on the disk.
                let flag = if cuts % 2 == 0 { "-f" } else { "" };
                let cut = format!("mountpoint -q disk && xfs_io -x -c 'shutdown {flag}' disk");
                sandbox.pause_after(call, nth, command, &cut);
                disk.remount();
                cuts += 1;
                let bytes = sandbox.read("disk/m.gguf");
                let is_whole = bytes == original || bytes == edited;
                assert!(is_whole || !bytes.starts_with(b"GGUF"), "{command}: {call} {nth}");
                let (recovery, expected) =
                    if cuts % 3 == 0 { (undo, &original) } else { (command, target) };
                sandbox.gguf(recovery).ok();
                let found = sha256(&sandbox.read("disk/m.gguf"));
                assert_eq!(found, sha256(expected), "{recovery} after {command}: {call} {nth}");
            }
        }
    }
    assert!(cuts >= 20, "only {cuts} power cuts");
}

#[test]
#[ignore = "needs root"]
fn power_cuts_on_ext4() {
    cut_the_power_at_every_step("ext4");
}

#[test]
#[ignore = "needs root"]
fn power_cuts_on_xfs() {
    cut_the_power_at_every_step("xfs");
}

#[test]
#[ignore = "needs root"]
fn power_cuts_on_btrfs() {
    cut_the_power_at_every_step("btrfs");
}

#[test]
#[ignore = "needs root"]
fn a_shift_that_has_only_grown_the_file_is_recovered_in_spite_of_reserved_blocks() {
    for kind in ["ext4", "xfs"] {
        let disk = Disk::new(kind);
        let (sandbox, original) = (&disk.sandbox, add_model(&disk.sandbox, 1));
        sandbox.shell(&format!("strace -o trace -e trace=fallocate $GGUF {GROW}")).ok();
        let calls = sandbox.shell("grep -c fallocate trace").ok().stdout();
        let grown = sandbox.read("disk/m.gguf").len();
        sandbox.gguf("edit disk/m.gguf --undo").ok();

        sandbox.shell("fallocate --keep-size --length 20M disk/m.gguf").ok();
        sandbox.kill_at("fallocate", calls.trim().parse().unwrap(), GROW);
        // Both file systems set the new length before they move the first extent.
        sandbox.shell(&format!("truncate -s {grown} disk/m.gguf")).ok();
        sandbox.gguf("edit disk/m.gguf --abort").ok();
        assert!(sandbox.read("disk/m.gguf") == original, "{kind}");
    }
}

#[test]
#[ignore = "needs root"]
fn between_its_two_names_the_only_copy_is_pointed_out() {
    let sandbox = Sandbox::new();
    let _tmpfs = Mount::tmpfs(&sandbox, "disk", "200M");
    add_model(&sandbox, 1);
    sandbox.kill_at("renameat2", 3, GROW);
    assert!(!sandbox.exists("disk/m.gguf"));
    for command in ["verify disk", "verify disk/m.gguf", "inspect disk", "hash disk"] {
        sandbox.gguf(command).exits(1).says("do not delete disk/m.gguf.edit-output");
    }
    run_by(&sandbox, GROW, "copy");
}

#[test]
#[ignore = "needs root"]
fn a_new_file_has_the_attributes_of_the_old_one() {
    let disk = Disk::new("btrfs");
    add_model(&disk.sandbox, 1);
    let path = disk.sandbox.path("disk/m.gguf");
    rustix::fs::setxattr(&path, "user.origin", b"hub", rustix::fs::XattrFlags::empty()).unwrap();
    run_by(&disk.sandbox, GROW, "clone");
    let mut value = [0; 3];
    rustix::fs::getxattr(&path, "user.origin", &mut value[..]).unwrap();
    assert_eq!(&value, b"hub");
}
