//! `merge` and `split` scan the data before they delete it.

use crate::support::model::{Model, Tensor, files};
use crate::support::{Sandbox, findings, sha256, verdict};

const SECOND: &str = "set/m-00002-of-00003.gguf";
const RELEASING: [&str; 4] = [
    "merge set --delete-splits",
    "merge set --in-place",
    "split set -o out --shards 2 --delete-input",
    "split set -o out --shards 2 --in-place",
];

type Damage = fn(&mut Vec<u8>);

const GAP: Damage = |shard| shard[10_000..110_000].fill(0);
const NAN: Damage = |shard| shard[10_000..10_008].fill(0xFF);
/// The download started again from its first byte, and was stopped at the expected length.
const RESTART: Damage = |shard| shard.copy_within(..100_000, 60_000);
const DAMAGES: [(Damage, &str); 3] =
    [(GAP, "zero-run"), (NAN, "not-finite"), (RESTART, "download-restarted")];

/// Three shards, of which the second has the damage. Rows are 4,000 bytes.
fn damaged(damage: Damage) -> Sandbox {
    let tensor = |name| Tensor::new(name, &[1000, 50], 0, 200_000);
    let sandbox = Sandbox::new();
    sandbox.add_shards(&files(&Model::new(["a", "b", "c"].map(tensor).into()).split(&[1, 1, 1])));
    sandbox.edit(SECOND, damage);
    sandbox
}

#[test]
fn what_verify_calls_an_error_keeps_every_input_and_publishes_nothing() {
    for (damage, code) in DAMAGES {
        let sandbox = damaged(damage);
        assert_eq!(verdict(&sandbox, "set")[0], code);
        for command in RELEASING {
            let json = sandbox.refuses(command, 1, code);
            assert_eq!(findings(&json)[0], (code, SECOND), "{command}");
        }
    }
}

#[test]
fn an_output_that_is_there_already_does_not_excuse_the_inputs() {
    let sandbox = damaged(GAP);
    sandbox.gguf("merge set --no-scan").ok();
    sandbox.refuses("merge set --delete-splits", 1, "zero-run");
    sandbox.refuses("merge set --in-place --force", 1, "zero-run");
}

#[test]
fn every_damaged_shard_is_named_in_one_run() {
    let sandbox = damaged(GAP);
    sandbox.edit("set/m-00003-of-00003.gguf", NAN);
    let json = sandbox.refuses("merge set --delete-splits", 1, "zero-run");
    assert_eq!(
        findings(&json),
        [("zero-run", SECOND), ("not-finite", "set/m-00003-of-00003.gguf")]
    );
}

#[test]
fn a_run_that_releases_nothing_refuses_damage_too() {
    for (damage, code) in DAMAGES {
        let sandbox = damaged(damage);
        for command in ["merge set", "split set --shards 2 -o out", "edit set --set a:u8=1 -o new/"]
        {
            let json = sandbox.refuses(command, 1, code);
            assert_eq!(findings(&json)[0], (code, SECOND));
        }
        sandbox.gguf("merge set -o -").exits(1).says(SECOND);
        sandbox.gguf("merge set --no-scan").ok();
    }
}

#[test]
fn no_scan_overrides_it_and_the_report_says_so() {
    for command in RELEASING {
        let sandbox = damaged(GAP);
        sandbox
            .gguf(&format!("{command} --no-scan"))
            .ok()
            .says("not scanned")
            .never_says("warning");
        assert!(!sandbox.exists(SECOND));
    }
}

#[test]
fn whole_rows_of_zeros_are_no_reason_to_stop() {
    let sandbox = damaged(|shard| {
        let data_start = shard.len() - 200_000;
        shard[data_start + 4000..][..100_000].fill(0);
    });
    assert_eq!(verdict(&sandbox, "set"), ["warning zero-run"]);
    sandbox.gguf("merge set --delete-splits -v").ok().never_says("warning");
}

#[test]
fn a_list_that_the_user_made_cannot_bless_a_gap() {
    let sandbox = damaged(GAP);
    sandbox.gguf("split set -o out/ --shards 3 --write-checksum --no-scan").ok();
    assert_eq!(verdict(&sandbox, "out"), ["zero-run"]);
    sandbox.refuses("merge out --delete-splits", 1, "zero-run");
    sandbox.shell("$GGUF hash set --tensors > tensors; sha256sum set/* > sums").ok();
    assert_eq!(verdict(&sandbox, "set --checksums tensors"), ["zero-run"]);
    sandbox.refuses("merge set --in-place --checksums sums", 1, "zero-run");
}

#[test]
fn a_list_does_excuse_a_nan() {
    let sandbox = damaged(NAN);
    sandbox.shell("cd set && sha256sum * > SHA256SUMS").ok();
    let json = sandbox.gguf("merge set --delete-splits --json").ok().json();
    assert_eq!(findings(&json), [("not-finite", SECOND)]);
}

#[test]
fn zeros_in_an_unknown_type_are_warned_of() {
    let mut unknown = Tensor::new("a", &[1000, 50], 212, 200_000);
    unknown.data[10_000..110_000].fill(0);
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", Model::new(vec![unknown, Tensor::floats("b", 8)]).bytes());
    let run = sandbox.gguf("merge m.gguf -o n.gguf --in-place").ok();
    run.says("of zeros").says("may be damaged");
}

#[test]
fn the_record_of_the_hub_or_of_ollama_shows_that_a_gap_was_published() {
    for flags in ["--delete-splits", "--in-place --checksums sums"] {
        let sandbox = damaged(GAP);
        let record = format!("{}\n{}\n", "a".repeat(40), sha256(&sandbox.read(SECOND)));
        sandbox.write(format!(".cache/huggingface/download/{SECOND}.metadata"), record);
        sandbox.shell("sha256sum set/* > sums").ok();
        assert_eq!(verdict(&sandbox, "set"), ["warning zero-run"]);
        sandbox.gguf(&format!("merge set {flags}")).ok();

        let blob = format!("blobs/sha256-{}", sha256(&sandbox.read("m.gguf")));
        sandbox.rename("m.gguf", &blob);
        assert_eq!(verdict(&sandbox, &blob), ["warning zero-run"]);
    }
}

#[test]
fn damage_is_found_wherever_chunks_and_raw_parts_end() {
    let block = [&[0x11; 208][..], &[0, 0x3C]].concat();
    let tensor = Tensor { data: block.repeat(40), ..Tensor::new("t", &[256, 40], 14, 0) };
    let whole = Model::new(vec![tensor]).bytes();
    let scale = whole.iter().rposition(|&byte| byte == 0x3C).unwrap() - 20 * 210;
    let nan: &[u8] = &[0x7C];
    for (bytes, at, code) in
        [(nan, scale, "not-finite"), (&whole[..24], scale + 9, "download-restarted")]
    {
        let mut bad = whole.clone();
        bad[at..][..bytes.len()].copy_from_slice(bytes);
        for cut in [at - 1, at, at + 1, at + 23] {
            let sandbox = Sandbox::new();
            sandbox.write("m.gguf.part1of2", &bad[..cut]);
            sandbox.write("m.gguf.part2of2", &bad[cut..]);
            sandbox.refuses("merge . --delete-splits", 1, code);
        }
    }
}

#[test]
fn a_job_keeps_its_scan_or_its_lack_of_one() {
    let sandbox = damaged(GAP);
    let mut merge = sandbox.merge_options("set", "", "--in-place");
    merge.write.no_scan = true;
    sandbox.interrupt_merge_with(&merge, 1);
    sandbox.gguf("verify set").exits(1).says("--in-place --no-scan");
    assert_eq!(sandbox.gguf("merge set --in-place --json").ok().json()["scanned"], false);

    let sandbox = damaged(|_| {});
    sandbox.interrupt_copy("--delete-splits", 1);
    sandbox.edit(SECOND, GAP);
    sandbox.gguf("merge set --delete-splits --no-scan").exits(1).says(SECOND).says("--abort");
    sandbox.gguf("merge set --delete-splits --no-scan").ok();
}
