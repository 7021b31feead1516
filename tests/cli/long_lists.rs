//! A checksum list is read to its end, or refused by name.

use crate::support::{SHARDS, Sandbox, assert_mentions};

#[test]
fn a_shard_listed_after_32_mib_is_checked() {
    for (list, flag) in [("list", " --checksums list"), ("set/SHA256SUMS", "")] {
        let sandbox = Sandbox::with_set();
        let lines = sandbox.shell("cd set && sha256sum *").stdout();
        let (first, others) = lines.split_once('\n').unwrap();
        let comments = format!("# {}\n", "x".repeat(1021)).repeat(33 << 10);
        sandbox.write(list, format!("{first}\n{comments}{others}"));
        sandbox.corrupt(SHARDS[2]);
        sandbox.refuses(&format!("merge set --delete-splits{flag}"), 1, "checksum-mismatch");
    }
}

#[test]
fn what_cannot_be_a_list_is_refused_with_the_cause() {
    let sandbox = Sandbox::with_set();
    for (source, cause) in [
        ("cat /dev/zero", "zero byte"),
        ("yes | tr -d '\\n'", "a line of over"),
        ("sha256sum set/* | iconv -t UTF-16LE", "UTF-16"),
    ] {
        let merge = format!("{source} | $GGUF merge set --checksums /dev/stdin --json");
        let json = sandbox.shell(&merge).exits(1).json();
        assert_eq!(json["error"]["code"], "bad-checksum-list");
        assert_mentions(&json, cause);
    }
    sandbox.shell("truncate -s 3G set/SHA256SUMS").ok();
    for command in ["merge set --delete-splits", "verify set"] {
        sandbox.gguf(command).exits(1).says("SHA256SUMS cannot be a checksum list");
    }
}

#[test]
fn an_unreadable_list_for_other_files_is_only_a_warning() {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/other.zip.sha256", [0, 1, 2, 0]);
    sandbox.gguf("verify set").ok().says("other.zip.sha256 cannot be a checksum list");
}
