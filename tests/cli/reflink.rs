//! `--reflink` on `split` and `merge`.

use serde_json::Value as Json;

use crate::mounts::Disk;
use crate::peers::{COMPLETE, with_real_model};
use crate::support::mount::Mount;
use crate::support::{Sandbox, assert_mentions, whole};

const CLONING: [&str; 2] = ["xfs", "btrfs"];

/// With a 48 MB model at `disk/m.gguf`, and the bytes of that file.
fn with_model(kind: &str) -> (Disk, Vec<u8>) {
    let disk = Disk::new(kind);
    let bytes = disk.add_set();
    disk.sandbox.write("disk/m.gguf", &bytes);
    (disk, bytes)
}

/// Runs a command that must clone nearly all of its output, and so take next to no space.
#[track_caller]
fn clones(disk: &Disk, command: &str) -> Json {
    let free = disk.available();
    let json = disk.sandbox.gguf(&format!("{command} --reflink --json")).ok().json();
    assert!(json["cloning"]["copied_bytes"].as_u64().unwrap() < 100_000, "{json:#}");
    assert!(free.saturating_sub(disk.available()) < 480_000, "{command}");
    json
}

#[test]
fn flags_that_cannot_clone_are_refused() {
    let sandbox = Sandbox::with_set();
    sandbox.refuses_first("merge set --reflink --in-place", 2, "usage");
    sandbox.gguf("merge set --reflink -o -").exits(2);
}

#[test]
#[ignore = "needs root"]
fn a_file_system_that_cannot_clone_is_refused_first() {
    let disk = Disk::new("ext4");
    disk.sandbox.write("disk/m.gguf", whole());
    let json = disk.sandbox.gguf("split disk/m.gguf --reflink -o disk/up/ --json").exits(3).json();
    assert_eq!(json["error"]["code"], "cannot-clone");
    assert_eq!(disk.sandbox.shell("ls -A disk | xargs").stdout(), "lost+found m.gguf\n");

    let sandbox = Sandbox::with_set();
    let _tmpfs = Mount::tmpfs(&sandbox, "other", "10M");
    let json = sandbox.refuses_first("merge set --reflink -o other/", 3, "cannot-clone");
    assert_mentions(&json, "not on the output's disk");
}

#[test]
#[ignore = "needs root"]
fn a_split_and_its_merge_share_their_blocks_even_on_a_full_disk() {
    for kind in CLONING {
        let (disk, original) = with_model(kind);
        disk.leave_free(8 << 20);
        let json = clones(&disk, "split disk/m.gguf --max-size 17M -o disk/up/");
        assert_eq!(
            (&json["cloning"]["cloned_bytes_read"], &json["scanned"]),
            (&false.into(), &false.into())
        );
        assert_eq!(disk.sandbox.shell("find disk/up -size +17000000c").ok().stdout(), "");
        disk.sandbox.gguf("verify disk/up --against disk/m.gguf -v").ok().never_says("padding");
        clones(&disk, "merge disk/up -o disk/back.gguf");
        disk.stop();
        disk.remount();
        assert!(disk.sandbox.read("disk/back.gguf") == original, "{kind}");
        assert!(disk.sandbox.gguf("merge disk/up -o -").ok().0.stdout == original, "{kind}");
    }
}

#[test]
#[ignore = "needs root"]
fn raw_parts_are_cloned_and_a_publishers_shards_are_copied() {
    for kind in CLONING {
        let (disk, original) = with_model(kind);
        let sandbox = &disk.sandbox;
        sandbox
            .shell("cd disk && split -b 20M --numeric-suffixes=1 -a 3 m.gguf p.gguf. && rm m.gguf")
            .ok();
        clones(&disk, "merge disk/p.gguf.001 -o disk/");
        assert!(sandbox.read("disk/p.gguf") == original, "{kind}");

        let json = sandbox.gguf("merge disk/set -o disk/ --reflink --json").ok().json();
        assert!(json["cloning"]["copied_bytes"].as_u64().unwrap() > 30_000_000, "{json:#}");
        assert_eq!(json["scanned"], true);
        assert!(sandbox.read("disk/m.gguf") == original, "{kind}");
    }
}

#[test]
#[ignore = "needs root"]
fn an_input_is_read_and_checked_before_it_is_deleted() {
    let (disk, original) = with_model("xfs");
    let sandbox = &disk.sandbox;
    let command = "split disk/m.gguf --shards 3 -o disk/up/ --reflink";
    sandbox
        .write("disk/m.gguf", [&original[..1 << 20], &[0; 1 << 20], &original[2 << 20..]].concat());
    sandbox.gguf(&format!("{command} --delete-input")).exits(1).says("zeros");
    sandbox.write("disk/m.gguf", &original);
    sandbox.shell("rm -rf disk/up && cd disk && sha256sum m.gguf > m.gguf.sha256").ok();
    sandbox.corrupt("disk/m.gguf");
    sandbox.gguf(&format!("{command} --delete-input")).exits(1).says("SHA-256");
    sandbox
        .gguf(command)
        .ok()
        .says("the cloned data was not read")
        .never_says("every byte matches");

    sandbox.shell("rm -r disk/up").ok();
    sandbox.corrupt("disk/m.gguf");
    sandbox.gguf(&format!("{command} --delete-input -v")).ok().says("1 of 1 match");
    assert!(!sandbox.exists("disk/m.gguf"));
    assert!(sandbox.gguf("merge disk/up -o -").ok().0.stdout == original);
}

#[test]
#[ignore = "needs root, llama.cpp and gguf-py"]
fn llama_cpp_runs_shards_that_were_cloned() {
    let (disk, model) = (Disk::new("xfs"), with_real_model());
    let sandbox = &disk.sandbox;
    sandbox.write("disk/q4.gguf", model.read("q4.gguf"));
    sandbox.gguf("split disk/q4.gguf --shards 3 --reflink -o disk/up/").ok();
    let text = sandbox.shell(&format!("{COMPLETE} disk/q4.gguf")).ok().says("Paris").stdout();
    assert_eq!(sandbox.shell(&format!("{COMPLETE} disk/up/q4-00001-*")).ok().stdout(), text);
    sandbox.gguf("verify disk/up --strict").ok();
}
