//! Hostile sizes, odd paths and things that are no files, through every verb.

use std::fs::File;

use crate::support::{Sandbox, whole};

const VERBS: [&str; 5] = ["inspect", "verify", "hash --tensors", "merge -o out", "split -o out"];

/// The start of a version 3 file.
fn header(tensors: u64, keys: u64, rest: &[&[u8]]) -> Vec<u8> {
    [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes(), &rest.concat()].concat()
}

#[test]
fn input_past_a_limit_is_refused_by_name_in_256_mb() {
    let (name, huge) = (&b"\x01\0\0\0\0\0\0\0k"[..], &(3u64 << 30).to_le_bytes()[..]);
    let (string, array) = (&8u32.to_le_bytes()[..], &9u32.to_le_bytes()[..]);
    let nested = [array, &1u64.to_le_bytes()].concat().repeat(9);
    for start in [
        header((1 << 20) + 1, 0, &[]),
        header(0, (1 << 20) + 1, &[]),
        header(0, 1, &[huge]),
        header(0, 1, &[name, string, huge]),
        header(0, 1, &[name, array, &[0; 4], huge]),
        header(0, 1, &[name, array, string, huge]),
        header(0, 1, &[name, array, &nested]),
        header(1, 0, &[name, &17u32.to_le_bytes()]),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("m.gguf", &start);
        // Long enough for every claim to fit.
        File::options().write(true).open(sandbox.path("m.gguf")).unwrap().set_len(1 << 36).unwrap();
        for verb in VERBS {
            let run = sandbox.shell(&format!("ulimit -v 250000; $GGUF {verb} m.gguf --json"));
            run.exits(1).says("limit-exceeded");
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf.part1of99999", whole());
    sandbox.shell("ulimit -v 250000; $GGUF merge m.gguf.part1of99999").exits(1).says("65,535");
}

#[test]
fn a_header_within_the_limits_that_memory_cannot_hold_is_an_error() {
    let sandbox = Sandbox::new();
    let length = (120u64 << 20).to_le_bytes();
    sandbox.write("m.gguf", header(0, 1, &[b"\x01\0\0\0\0\0\0\0k\x08\0\0\0", &length]));
    File::options().write(true).open(sandbox.path("m.gguf")).unwrap().set_len(1 << 30).unwrap();
    sandbox.shell("ulimit -v 100000; $GGUF inspect m.gguf").exits(3).says("out of memory");
}

/// Verifies a file of `start` and then zeros, with `megabytes` of memory for data.
fn verify_padded(start: Vec<u8>, len: u64, megabytes: u64) -> crate::support::Run {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", start);
    File::options().write(true).open(sandbox.path("m.gguf")).unwrap().set_len(len).unwrap();
    sandbox.shell(&format!("ulimit -d {}; $GGUF verify -v --quick m.gguf", megabytes * 1000))
}

#[test]
fn a_finding_about_every_key_is_counted_and_not_kept() {
    let run = verify_padded(header(0, 1 << 20, &[]), 14_000_000, 80);
    run.exits(1).says("has the key '' twice").says("and 1,048,574 more keys like it");
}

#[test]
fn a_finding_about_every_tensor_is_counted_and_not_kept() {
    // They have one name, they overlap, and each has a type of its own.
    let entry = |n: u32| [&[0; 12][..], &(1000 + n).to_le_bytes(), &[0; 8]].concat();
    let table: Vec<u8> = (0..200_000).flat_map(entry).collect();
    let run = verify_padded(header(200_000, 0, &[&table]), 5_000_000, 48).exits(1);
    let run = run.says("and 199,998 more tensors like it").says("and 199,967 more tensors like it");
    let run = run.says("not shown: 6 more warnings");
    assert_eq!((run.stdout() + &run.stderr()).matches("unknown type").count(), 27);
}

#[test]
fn pipes_and_devices_are_refused_without_being_read() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkfifo pipe.gguf pipe.journal pipe.gguf-job").ok();
    for verb in VERBS {
        for input in ["pipe.gguf", "/dev/zero", "/dev/null"] {
            sandbox.gguf(&format!("{verb} {input}")).exits(3).says("a pipe or device");
        }
    }
}

#[test]
fn the_printed_commands_work_for_any_name() {
    for name in [r"a b", r"it\x27s", r"-x\n\xff $HOME"] {
        for label in ["to finish:", "to undo:"] {
            let sandbox = Sandbox::with_set();
            let bash = |script: String| {
                crate::support::Run(
                    sandbox
                        .command("bash")
                        .args(["-c", &format!("gguf() {{ $GGUF \"$@\"; }}; n=$'{name}'; {script}")])
                        .output()
                        .unwrap(),
                )
            };
            bash(r#"for f in set/*; do mv "$f" "set/$n${f#set/tiny}"; done"#.into()).ok();
            sandbox.interrupt_merge("set", "", "--in-place", 10_000);
            bash(r#"mv set "./$n""#.into()).ok();
            let text = bash(r#"gguf inspect "./$n""#.into()).stderr();
            let command = text.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap();
            bash(command.into()).ok();
            let model = if label == "to undo:" { r#""./$n""# } else { r#""./$n.gguf""# };
            assert!(bash(format!("gguf merge {model} -o -")).ok().0.stdout == whole());
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn a_file_servers_lease_on_an_input_is_waited_for() {
    let sandbox = Sandbox::with_set();
    let holder = "import fcntl, os, signal, subprocess, sys
file = os.open('set/tiny-00002-of-00003.gguf', os.O_RDONLY)
signal.signal(signal.SIGIO, lambda *_: fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK))
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
sys.exit(subprocess.call([os.environ['GGUF'], 'merge', 'set']))";
    sandbox.write("holder.py", holder);
    sandbox.shell("python3 holder.py").ok();
    assert!(sandbox.read("tiny.gguf") == whole());
}
