//! `gguf verify`: the report, and what headers and sizes show.

use serde_json::json;

use crate::support::model::{I32, Model, Tensor, U16, Value, files};
use crate::support::{SHARDS, Sandbox, assert_snapshot, verdict, verdict_on, whole};

#[test]
fn the_screens() {
    let sandbox = Sandbox::with_set();
    let mut screens = sandbox.gguf("verify set").ok().stdout();
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    screens += &sandbox.gguf("verify set --expect-tensors 21").ok().stdout();
    screens += &sandbox.gguf("verify set --quick").ok().stdout();
    sandbox.remove(SHARDS[1]);
    sandbox.edit(SHARDS[2], |bytes| bytes.truncate(5000));
    screens += &sandbox.gguf("verify set").exits(1).stdout();
    screens += &sandbox.in_terminal("verify set", 60, &[("NO_COLOR", "1")]);
    assert_snapshot("verify", &screens);
}

#[test]
fn it_carries_on_to_the_next_model_and_exits_with_the_highest_status() {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/cut.gguf", &whole()[..9000]);
    sandbox.write("set/good.gguf", whole());
    let json = sandbox.refuses("verify set", 1, "truncated");
    let models = json["models"].as_array().unwrap();
    let outcomes: Vec<_> = models
        .iter()
        .map(|model| json!([model["path"], model["ok"], model["download_again"]]))
        .collect();
    assert_eq!(
        json!(outcomes),
        json!([
            ["set/", true, []],
            ["set/cut.gguf", false, ["set/cut.gguf"]],
            ["set/good.gguf", true, []]
        ])
    );
    let finding = &models[1]["findings"][0];
    assert!(finding["tensor"] == "blk.0.ffn_gate.weight" && finding["offset"] == 9000);

    let json = sandbox.refuses("verify set/cut.gguf typo set/good.gguf", 3, "no-such-path");
    assert_eq!(json["models"].as_array().unwrap().len(), 3);
}

#[test]
fn quiet_prints_only_failures() {
    let sandbox = Sandbox::with_set();
    sandbox.edit(SHARDS[0], |bytes| bytes.push(0));
    let run = sandbox.gguf("verify set -q").ok();
    assert_eq!(run.stdout() + &run.stderr(), "");
    sandbox.gguf("verify set -q --strict").exits(1).says("1 byte after the end").says("FAIL");
}

#[test]
fn one_run_names_a_missing_shard_and_a_corrupt_one() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    sandbox.remove(SHARDS[0]);
    sandbox.corrupt(SHARDS[2]);
    assert_eq!(verdict(&sandbox, "set"), ["shard-missing", "checksum-mismatch"]);
    assert_eq!(
        sandbox.gguf("verify set --json").json()["models"][0]["download_again"],
        json!([SHARDS[0], SHARDS[2]])
    );
    assert_eq!(verdict(&sandbox, "set --quick"), ["shard-missing"]);
}

#[test]
fn faults_in_the_table_are_errors() {
    type Change = fn(&mut Model);
    let changes: [(Change, &[&str]); 7] = [
        (|_| {}, &[]),
        (|m| m.tensors[0].data.resize(200, 1), &["tensor-gap"]),
        (|m| m.tensors[1].false_offset = Some(128), &["tensor-overlap", "tensor-gap"]),
        (|m| m.tensors[1].false_offset = Some(164), &["tensor-misaligned"]),
        (|m| m.tensors[2].name = "t0".into(), &["duplicate-tensor"]),
        (|m| m.keys.push(m.keys[0].clone()), &["duplicate-key"]),
        (|m| m.tensors[1] = Tensor::new("q", &[33], 8, 68), &["bad-row-length"]),
    ];
    for (change, codes) in changes {
        let mut model = Model::of(3);
        change(&mut model);
        assert_eq!(verdict_on(&model), codes);
    }
}

#[test]
fn what_only_llama_cpp_refuses_is_a_warning_that_says_so() {
    let named = |len: usize| Model::new(vec![Tensor::floats(&"n".repeat(len), 8)]);
    let with_dims = |count| Model::new(vec![Tensor::new("t", &vec![1; count], 0, 4)]);
    let of_type = |id| Model::new(vec![Tensor::new("t", &[256], id, 144), Tensor::floats("u", 8)]);
    let with_array = |id| Model::of(1).with_key("k", Value::Array(id, vec![]));
    let version = |version| Model { version, ..Model::of(1) };
    for (refused, near_miss, code) in [
        (named(64), named(63), "llama-incompatible"),
        (with_dims(5), with_dims(4), "llama-incompatible"),
        (with_array(9), with_array(8), "llama-incompatible"),
        (version(1), version(2), "llama-incompatible"),
        (Model { big_endian: true, ..Model::of(1) }, Model::of(1), "llama-incompatible"),
        (Model::of(1).with_key("", 1), Model::of(1).with_key("K", 1), "llama-incompatible"),
        (of_type(139), of_type(12), "unknown-type"),
        (of_type(500), of_type(12), "unknown-type"),
    ] {
        assert_eq!(verdict_on(&refused), [format!("warning {code}")]);
        assert_eq!(verdict_on(&near_miss), [""; 0]);
        let sandbox = Sandbox::new();
        sandbox.write("m.gguf", refused.bytes());
        sandbox.gguf("verify m.gguf").ok().says("llama.cpp");
        sandbox.refuses("verify m.gguf --strict", 1, code);
    }
    let (sandbox, mut shards) = (Sandbox::new(), Model::of(2).split(&[1, 1]));
    shards[1].set("split.no", 1);
    sandbox.add_shards(&files(&shards));
    assert_eq!(verdict(&sandbox, "set"), ["warning llama-incompatible"]);
}

#[test]
fn stale_split_keys_are_harmless_only_if_the_count_is_0() {
    let with_count = |count| {
        Model::of(3)
            .with_key("split.no", Value::Number(U16, 0))
            .with_key("split.tensors.count", Value::Number(I32, 3))
            .with_key("split.count", Value::Number(U16, count))
    };
    assert_eq!(verdict_on(&with_count(0)), ["warning stale-split-keys"]);
    assert_eq!(verdict_on(&with_count(2)), ["stale-split-keys"]);
    assert_eq!(verdict_on(&Model::of(3).split(&[2, 1])[0]), ["shard-missing"]);
    let sandbox = Sandbox::new();
    sandbox.add_shards(&[with_count(1).bytes()]);
    assert_eq!(verdict(&sandbox, "set"), [""; 0]);
}

#[test]
fn shards_joined_with_cat_are_called_that() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("cat set/* > cat.gguf").ok();
    assert_eq!(verdict(&sandbox, "cat.gguf"), ["shards-concatenated"]);
    sandbox.gguf("verify cat.gguf").exits(1).says("joined with cat");
    sandbox.write("signed.gguf", [&whole()[..], b"GGU signature"].concat());
    assert_eq!(verdict(&sandbox, "signed.gguf"), ["warning trailing-bytes"]);
}

#[test]
fn a_set_that_loaders_would_misread_fails_though_it_merges() {
    let sandbox = Sandbox::new();
    sandbox.symlink("set", crate::support::fixture("aligned-64-by-llama"));
    assert_eq!(verdict(&sandbox, "set"), ["alignment-mismatch"]);
}

#[test]
fn expectations_are_read_as_the_keys_own_types() {
    let sandbox = Sandbox::new();
    let model = Model::of(2)
        .with_key("n", 32)
        .with_key("eps", Value::Number(6, 1e-5f32.to_bits().into()))
        .with_key("flag", Value::Number(7, 1))
        .with_key("text", "a=b")
        .with_key("list", Value::Array(4, vec![1.into(), 2.into()]));
    sandbox.write("m.gguf", model.bytes());
    for (key, met, unmet) in [
        ("n", "32", "33"),
        ("eps", "0.00001", "1e-6"),
        ("flag", "true", "0"),
        ("text", "a=b", "a"),
        ("list", "[1,2]", "1"),
    ] {
        assert_eq!(
            verdict(&sandbox, &format!("m.gguf --expect {key}={met} --expect-tensors 2")),
            [""; 0]
        );
        assert_eq!(
            verdict(&sandbox, &format!("m.gguf --expect {key}={unmet}")),
            ["expectation-failed"]
        );
    }
    assert_eq!(
        verdict(&sandbox, "m.gguf --quick --expect x=1 --expect-tensors 3"),
        ["expectation-failed", "key-missing"]
    );
    for flags in ["--expect n", "--quick --require-checksums", "--quick --against m.gguf"] {
        sandbox.refuses(&format!("verify m.gguf {flags}"), 2, "usage");
    }
}

#[test]
fn against_ignores_sharding_and_names_each_difference() {
    let (sandbox, model) = (Sandbox::new(), Model::of(4).with_key("n", 1));
    sandbox.add_shards(&files(&model.split(&[0, 3, 1])));
    let compared = |other: &Model| {
        sandbox.write("m.gguf", other.bytes());
        assert_eq!(
            verdict(&sandbox, "m.gguf --against set"),
            verdict(&sandbox, "set --against m.gguf")
        );
        sandbox.gguf("verify m.gguf --against set -v")
    };
    compared(&model).ok().says("the same keys and 4 tensors as set/, byte for byte");
    type Change = fn(&mut Model);
    let changes: [(Change, i32, &str); 10] = [
        (|m| m.tensors.swap(0, 3), 0, "byte for byte"),
        (|m| m.version = 2, 0, "byte for byte"),
        (|m| m.tensors[1].dims.push(1), 0, "trailing 1s"),
        (
            |m| m.tensors[2].data[77] ^= 1,
            1,
            "different data in t2 than set/m-00002-of-00003.gguf, from byte 77",
        ),
        (|m| m.tensors[2].type_id = 26, 1, "'t2' as I32 [49]"),
        (|m| m.tensors[0].dims = vec![11, 3], 1, "F32 [11, 3]"),
        (|m| drop(m.tensors.pop()), 1, "lacks tensor 't3'"),
        (|m| m.set("n", Value::Number(I32, 1)), 1, "'n' = 1 (i32), and set/ has 1 (u32)"),
        (|m| m.unset("n"), 1, "lacks the key 'n'"),
        (|m| m.set("extra", 1), 1, "has the key 'extra'"),
    ];
    for (change, status, text) in changes {
        let mut other = model.clone();
        change(&mut other);
        compared(&other).exits(status).says(text);
    }
    sandbox.write("m.gguf", model.bytes());
    sandbox.remove("set/m-00003-of-00003.gguf");
    assert_eq!(verdict(&sandbox, "m.gguf --against set"), ["shard-missing"]);
    sandbox.refuses("verify m.gguf --against typo", 3, "no-such-path");
}

#[test]
fn against_is_not_fooled_by_a_link_or_a_cut_in_an_unknown_type() {
    let (sandbox, bytes) =
        (Sandbox::new(), Model::new(vec![Tensor::new("t", &[8], 500, 320)]).bytes());
    sandbox.write("whole.gguf", &bytes);
    sandbox.write("cut.gguf", &bytes[..bytes.len() - 20]);
    for pair in ["cut.gguf --against whole.gguf", "whole.gguf --against cut.gguf"] {
        assert!(verdict(&sandbox, pair).contains(&"models-differ".into()), "{pair}");
    }
    sandbox.symlink("link.gguf", "whole.gguf");
    assert!(
        verdict(&sandbox, "link.gguf --against whole.gguf").contains(&"warning same-file".into())
    );
}

#[test]
fn one_list_may_serve_several_models() {
    let sandbox = Sandbox::with_set();
    sandbox.write("mmproj.gguf", whole());
    sandbox.shell("sha256sum set/* > list").ok();
    assert_eq!(verdict(&sandbox, "set mmproj.gguf --checksums list"), ["warning checksum-missing"]);
    assert_eq!(
        verdict(&sandbox, "set mmproj.gguf --checksums list --require-checksums"),
        ["checksum-missing"]
    );
    assert_eq!(verdict(&sandbox, "mmproj.gguf --checksums list"), ["bad-checksum-list"]);
}
