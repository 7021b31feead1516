//! `gguf split`.

use proptest::prelude::*;
use serde_json::Value as Json;

use crate::support::model::{Model, Tensor, files};
use crate::support::strategies::{model_and_cuts, seeded};
use crate::support::{SHARDS, Sandbox, assert_mentions, findings, sha256, verdict, whole};

fn with_whole() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("tiny.gguf", whole());
    sandbox
}

fn column(json: &Json, field: &str) -> Vec<u64> {
    json["outputs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|output| output[field].as_u64().unwrap())
        .collect()
}

fn smallest_limit(sandbox: &Sandbox, model: &str) -> u64 {
    let json = sandbox.gguf(&format!("split {model} --max-size 1 --json")).exits(2).json();
    json["findings"][0]["hint"].as_str().unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn merging_undoes_splitting_and_no_shard_exceeds_its_limits(
        (model, counts) in model_and_cuts(),
        slack in prop_oneof![Just(0), 0..9000u64],
        most_tensors in 1..9u64,
        bare_first in any::<bool>(),
    ) {
        // The input is itself a set, cut elsewhere, unless that would be a set of one.
        let sandbox = Sandbox::new();
        match counts.len() {
            1 => sandbox.write("set/m.gguf", model.bytes()),
            _ => drop(sandbox.add_shards(&files(&model.split(&counts)))),
        }
        let least = smallest_limit(&sandbox, "set");
        sandbox.gguf(&format!("split set --max-size {}", least - 1)).exits(2);

        let (limit, flag) = (least + slack, if bare_first { " --no-tensor-first-split" } else { "" });
        // A file that ends in a type of unknown size is deleted only on a checksum.
        sandbox.shell("sha256sum set/* > SHA256SUMS").ok();
        let split = format!("split set -o out/ --max-size {limit} --max-tensors {most_tensors} --delete-input --json{flag}");
        let json = sandbox.gguf(&split).ok().json();
        for output in json["outputs"].as_array().unwrap() {
            let len = sandbox.read(output["path"].as_str().unwrap()).len() as u64;
            prop_assert!(output["bytes"] == len && len <= limit && output["tensor_count"].as_u64() <= Some(most_tensors));
        }
        prop_assert!(!bare_first || json["outputs"][0]["tensor_count"] == 0);
        prop_assert_eq!(sandbox.gguf("merge out -o -").ok().0.stdout, model.bytes());
    }
}

#[test]
fn by_count_the_shards_are_llama_gguf_splits() {
    let sandbox = Sandbox::with_set();
    sandbox.write("tiny.gguf", whole());
    for (arguments, prefix) in [
        ("split tiny.gguf --max-tensors 8", "tiny"),
        ("split tiny.gguf --max-tensors 8 -o new/er/", "new/er/tiny"),
        ("split tiny.gguf --max-tensors 8 -o new", "new/tiny"),
        ("split tiny.gguf --max-tensors 8 -o a.v1.gguf", "a.v1"),
        ("split tiny.gguf b.v1 --split-max-tensors 8", "b.v1"),
        ("--split --split-max-tensors 8 tiny.gguf c", "c"),
        ("--split-max-tensors 8 tiny.gguf d", "d"),
    ] {
        sandbox.gguf(arguments).ok();
        for shard in SHARDS {
            assert!(
                sandbox.read(shard.replace("set/tiny", prefix)) == sandbox.read(shard),
                "{arguments}"
            );
        }
    }
    sandbox.refuses_first("split tiny.gguf -o typo/x", 3, "no-such-path");
}

#[test]
fn without_a_limit_a_shard_gets_128_tensors_and_with_a_size_any_number() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", Model::of(300).bytes());
    let counts = |flags| {
        column(&sandbox.gguf(&format!("split m.gguf -n --json{flags}")).ok().json(), "tensor_count")
    };
    assert_eq!(counts(""), [128, 128, 44]);
    assert_eq!(counts(" --no-tensor-first-split"), [0, 128, 128, 44]);
    assert_eq!(counts(" --split-max-size 1.9M"), [300]);
}

#[test]
fn a_shard_is_filled_to_its_last_byte_and_no_further() {
    let sandbox = with_whole();
    let first = |limit: u64| {
        column(
            &sandbox.gguf(&format!("split tiny.gguf -n --json --max-size {limit}")).ok().json(),
            "bytes",
        )[0]
    };
    assert_eq!(first(8576), 8576);
    assert!(first(8575) < 8576);
}

#[test]
fn what_cannot_fit_is_refused_with_the_limit_that_would_do() {
    let sandbox = with_whole();
    let json = sandbox.refuses_first("split tiny.gguf --max-size 4k", 2, "cannot-split");
    assert_eq!(json["findings"][0]["tensor"], "blk.0.ffn_down.weight");
    assert_mentions(&json, "--max-size 4288");

    sandbox.write("wordy.gguf", Model::of(2).with_key("text", &*"x".repeat(5000)).bytes());
    assert_mentions(
        &sandbox.refuses("split wordy.gguf --max-size 4k", 2, "cannot-split"),
        "its metadata",
    );
    let json = sandbox
        .gguf(&format!(
            "split wordy.gguf --json --max-size {}",
            smallest_limit(&sandbox, "wordy.gguf")
        ))
        .ok()
        .json();
    assert_eq!(column(&json, "tensor_count"), [0, 2]);
}

#[test]
fn a_number_of_shards_is_met_exactly() {
    let sandbox = with_whole();
    let planned = |flags: &str| {
        sandbox.gguf(&format!("split tiny.gguf -n --json --shards {flags}")).ok().json()
    };
    for count in [1, 2, 7, 21] {
        let tensors = column(&planned(&count.to_string()), "tensor_count");
        assert!(
            tensors.len() == count && !tensors.contains(&0) && tensors.iter().sum::<u64>() == 21
        );
    }
    assert!(column(&planned("3"), "bytes").iter().all(|bytes| (8000..10_500).contains(bytes)));
    assert_eq!(column(&planned("2 --no-tensor-first-split"), "tensor_count"), [0, 21]);
    assert_mentions(
        &sandbox.refuses("split tiny.gguf --shards 22", 2, "cannot-split"),
        "from 1 to 21",
    );
    sandbox.refuses("split tiny.gguf --shards 1 --no-tensor-first-split", 2, "cannot-split");
    sandbox.write("vocabulary.gguf", Model::of(0).bytes());
    sandbox.gguf("split vocabulary.gguf --shards 1").ok().says("vocabulary-00001-of-00001.gguf");
}

#[test]
fn zero_junk_and_overflow_are_usage_errors() {
    let sandbox = with_whole();
    for flags in [
        "--max-size 0",
        "--max-size big",
        "--max-size 99999999999G",
        "--max-tensors 0",
        "--max-tensors 99999999999999999999",
        "--shards 0",
        "--shards 65536",
        "--shards 2 --max-size 1G",
        "--delete-input --no-verify",
        "-o -",
    ] {
        sandbox.refuses(&format!("split tiny.gguf {flags}"), 2, "usage");
    }
}

#[test]
fn any_shard_or_part_stands_for_the_whole_model() {
    let sandbox = Sandbox::with_set();
    (1..)
        .zip(whole().chunks(1000))
        .for_each(|(n, part)| sandbox.write(format!("parts/tiny.gguf.part{n}"), part));
    sandbox.write("parts/tiny.gguf.sha256", sha256(&whole()));
    sandbox.gguf(&format!("split {} --shards 5 -o a/", SHARDS[0])).ok();
    sandbox.gguf("split parts --shards 5 -o b/ --require-checksums -v").ok().says("28 of 28 match");
    sandbox.shell("rm b/.tiny-00001-of-00005.gguf.origin && diff -r a b").ok();
    assert!(sandbox.gguf("merge a -o -").ok().0.stdout == whole());

    sandbox.corrupt("parts/tiny.gguf.part9");
    sandbox.refuses("split parts --delete-input", 1, "checksum-mismatch");
    sandbox.remove(SHARDS[2]);
    sandbox.refuses_first(&format!("split {}", SHARDS[0]), 1, "shard-missing");
}

#[test]
fn inputs_are_never_overwritten_and_other_shards_only_by_force() {
    let sandbox = Sandbox::with_set();
    for flags in ["--shards 3", "--max-tensors 8"] {
        sandbox.refuses_first(
            &format!("split set -o set {flags} -f --delete-input"),
            2,
            "output-is-input",
        );
    }
    sandbox.write("tiny-00002-of-00002.gguf", "mine");
    let json = sandbox.refuses_first("split set --shards 2", 3, "output-exists");
    assert_eq!(findings(&json), [("output-exists", "tiny-00002-of-00002.gguf")]);
    sandbox.gguf("split set --shards 2 -f").ok();

    sandbox.corrupt("tiny-00002-of-00002.gguf");
    sandbox.refuses("split set --shards 2 --delete-input", 3, "output-exists");
    sandbox.corrupt("tiny-00002-of-00002.gguf");
    sandbox
        .gguf("split set --shards 2 --delete-input")
        .ok()
        .says("there already")
        .says("set/ is now empty");
}

#[test]
fn the_sets_checksums_are_found_unasked_and_do_not_confuse_the_original() {
    for count in [1, 3] {
        let sandbox = with_whole();
        sandbox
            .gguf(&format!("split tiny.gguf --shards {count} --write-checksum"))
            .ok()
            .says("tiny.sha256");
        sandbox.shell("sha256sum -c tiny.sha256").ok();
        let first = format!("tiny-00001-of-0000{count}.gguf");
        sandbox.gguf(&format!("merge {first} --require-checksums")).ok();
        assert_eq!(verdict(&sandbox, "tiny.gguf"), [""; 0]);
        sandbox.corrupt(&first);
        assert_eq!(verdict(&sandbox, &first), ["checksum-mismatch"]);
    }
}

#[test]
fn data_out_of_table_order_is_put_in_order_and_still_checked() {
    let mut model = Model::new(["a", "b", "c"].map(|name| Tensor::floats(name, 8)).into());
    let mut expected = model.clone();
    (model.tensors[0].false_offset, model.tensors[2].false_offset) = (Some(64), Some(0));
    (expected.tensors[0].data, expected.tensors[2].data) =
        (model.tensors[2].data.clone(), model.tensors[0].data.clone());
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    sandbox.write("m.gguf.sha256", sha256(b""));
    sandbox.refuses("split m.gguf --shards 3 --delete-input", 1, "checksum-mismatch");
    sandbox.write("m.gguf.sha256", sha256(&model.bytes()));
    sandbox.gguf("split m.gguf --shards 3 --delete-input -o out/ -v").ok().says("1 of 1 match");
    assert!(sandbox.gguf("merge out -o -").ok().0.stdout == expected.bytes());
}

#[test]
fn an_input_with_bytes_that_no_shard_holds_is_kept() {
    let sandbox = with_whole();
    sandbox.edit("tiny.gguf", |bytes| bytes.extend(b"signature"));
    sandbox.gguf("split tiny.gguf --delete-input").exits(1).says("no input may be deleted");
    assert!(sandbox.exists("tiny.gguf"));
}

#[test]
fn shards_that_could_not_be_merged_again_are_not_made() {
    let model = Model::new(["a", "b", "c"].map(|name| Tensor::new(name, &[256], 39, 64)).into());
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    sandbox.refuses_first("split m.gguf --max-tensors 1", 2, "cannot-split");
    sandbox.gguf("split m.gguf --max-tensors 2 -o out/").ok();
    assert!(sandbox.gguf("merge out -o -").ok().0.stdout == model.bytes());

    let aligned = model.aligned(64).bytes();
    sandbox.write("m.gguf", &aligned);
    sandbox.gguf("split m.gguf --shards 1 -o one/").ok();
    assert!(sandbox.gguf("merge one -o -").ok().0.stdout == aligned);
}

#[test]
fn a_dry_run_lists_each_shard() {
    let sandbox = with_whole();
    let run = sandbox.gguf("split tiny.gguf --max-tensors 8 -o out/ -n").ok();
    run.says("out/tiny-00001-of-00003.gguf: 8 tensors, 8,576 bytes")
        .says("out/tiny-00003-of-00003.gguf: 5 tensors, 8,320 bytes");
    assert!(!sandbox.exists("out"));
}

#[test]
fn twelve_hundred_shards_need_few_open_files() {
    let (sandbox, model) = (Sandbox::new(), Model::of(1200));
    sandbox.write("m.gguf", model.bytes());
    sandbox
        .shell("ulimit -n 32 && $GGUF split m.gguf --max-tensors 1 -o out/")
        .ok()
        .says("1,200 shards");
    sandbox.shell("ulimit -n 64 && $GGUF verify out --against m.gguf").ok();
}
