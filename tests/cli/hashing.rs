//! `gguf hash`, and manifests.

use proptest::prelude::*;

use crate::support::model::{Model, Tensor, files};
use crate::support::strategies::{model_and_cuts, seeded};
use crate::support::{SHARDS, Sandbox, sha256, verdict, whole};

const PASS: [&str; 0] = [];

#[test]
fn files_are_hashed_as_sha256sum_does_it() {
    let sandbox = Sandbox::with_set();
    sandbox.write("a\\b.gguf", whole());
    let theirs = sandbox.shell("sha256sum a*.gguf set/*").ok().stdout();
    assert_eq!(sandbox.gguf("hash a\\b.gguf set").ok().stdout(), theirs);
    assert_eq!(
        sandbox.gguf("hash set --json").ok().json()["models"][0]["files"][1]["hash"],
        sha256(&sandbox.read(SHARDS[1]))
    );
}

#[test]
fn a_damaged_set_has_file_hashes_but_no_tensor_hashes() {
    let sandbox = Sandbox::with_set();
    sandbox.edit(SHARDS[1], |bytes| bytes.truncate(5000));
    let theirs = sandbox.shell("sha256sum set/*").ok().stdout();
    assert_eq!(sandbox.gguf("hash set").exits(1).says("is incomplete").stdout(), theirs);
    assert_eq!(sandbox.gguf("hash set --tensors").exits(1).says("is incomplete").stdout(), "");
    sandbox.refuses("hash typo", 3, "no-such-path");
}

/// The digests are llama-gguf-hash's own for this model.
#[test]
fn tensor_lines_are_those_of_llama_gguf_hash() {
    let floats = |name, values: &[f32]| Tensor {
        data: values.iter().flat_map(|x| x.to_le_bytes()).collect(),
        ..Tensor::floats(name, values.len())
    };
    let sandbox = Sandbox::new();
    sandbox
        .write("in.gguf", Model::new(vec![floats("a", &[1.0, 2.0]), floats("b", &[3.0])]).bytes());
    let lines = sandbox.gguf("hash in.gguf --tensors --algorithm xxh64").ok().stdout();
    assert!(lines.starts_with("xxh64     c86e535c30403d76  in.gguf:a\n"), "{lines}");
    assert!(lines.ends_with(":b\nxxh64     6d50bdacee372b0e  in.gguf\n"), "{lines}");
    let whole =
        "sha256    8e628779e6a74ee0b36991c10158f63cafec7d340ad4e075592502c8708524dd  in.gguf\n";
    assert!(sandbox.gguf("hash in.gguf --tensors").ok().stdout().ends_with(whole));
    sandbox.write("old", "sha1      d0951239f8a84d20d0b5ef1003165ee3b2c34eb5  elsewhere.gguf\n");
    assert_eq!(verdict(&sandbox, "in.gguf --checksums old --require-checksums"), PASS);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn digests_do_not_depend_on_the_sharding((mut model, counts) in model_and_cuts()) {
        model.tensors.iter_mut().filter(|tensor| tensor.type_id == 7777).for_each(|tensor| {
            *tensor = Tensor { name: tensor.name.clone(), ..Tensor::floats("", 3) };
        });
        let sandbox = Sandbox::new();
        sandbox.add_shards(&files(&model.split(&counts)));
        let hashes = sandbox.gguf("hash set --tensors --json").ok().json()["models"][0].take();
        let data: Vec<_> = model.tensors.iter().map(|tensor| &tensor.data[..]).collect();
        prop_assert_eq!(&hashes["hash"], &sha256(&data.concat()));
        for (index, data) in data.iter().enumerate() {
            prop_assert_eq!(&hashes["tensors"][index]["hash"], &sha256(data));
        }
    }
}

#[test]
fn the_whole_digest_follows_the_table_not_the_data() {
    let mut model = Model::new(["a", "b"].map(|name| Tensor::floats(name, 8)).into());
    (model.tensors[0].false_offset, model.tensors[1].false_offset) = (Some(32), Some(0));
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    let expected = sha256(&[&model.tensors[1].data[..], &model.tensors[0].data].concat());
    assert_eq!(
        sandbox.gguf("hash m.gguf --tensors --json").ok().json()["models"][0]["hash"],
        expected
    );
}

#[test]
fn a_manifest_is_matched_by_tensor_name_under_any_path() {
    let sandbox = Sandbox::with_set();
    sandbox.write("merged.gguf", whole());
    for algorithm in ["sha256", "xxh64"] {
        let manifest =
            sandbox.gguf(&format!("hash set --tensors --algorithm {algorithm}")).ok().stdout();
        let manifest = manifest.replace("set/", "C:\\my models\\x.gguf").replace('\n', "\r\n");
        let lines: Vec<_> = manifest.split_inclusive('\n').collect();
        let checked = |lines: &[&str], model: &str| {
            sandbox.write("manifest", lines.concat());
            verdict(&sandbox, &format!("{model} --checksums manifest"))
        };
        assert_eq!(checked(&lines, "merged.gguf --require-checksums"), PASS);
        sandbox.gguf("hash set --check manifest").ok().says("PASS");
        sandbox.refuses_first("merge set --checksums manifest", 1, "bad-checksum-list");
        assert_eq!(checked(&lines[21..], "merged.gguf"), PASS);
        assert_eq!(checked(&lines[1..21], "merged.gguf"), ["warning checksum-missing"]);
        assert_eq!(checked(&lines[1..21], "merged.gguf --require-checksums"), ["checksum-missing"]);
        assert_eq!(
            checked(&[&manifest, &lines[0].replace("token_embd", "extra")], "set"),
            ["checksum-mismatch"]
        );

        sandbox.write("bad.gguf", whole());
        sandbox.corrupt("bad.gguf");
        assert_eq!(checked(&lines[21..], "bad.gguf"), ["checksum-mismatch"]);
        assert_eq!(checked(&lines, "bad.gguf"), ["checksum-mismatch"]);
        sandbox
            .gguf("hash bad.gguf --check manifest")
            .exits(1)
            .says("has tensor output.weight, which does not match");
    }
}

#[test]
fn no_line_of_a_manifest_is_passed_over() {
    let sandbox = Sandbox::new();
    ["q4/m.gguf", "q8/m.gguf"].iter().for_each(|model| sandbox.write(model, whole()));
    sandbox.corrupt("q8/m.gguf");
    sandbox.shell("$GGUF hash q4/m.gguf q8/m.gguf --tensors > both").ok();
    assert_eq!(verdict(&sandbox, "q4 q8 --checksums both"), PASS);
    sandbox.shell("grep q4/ both | grep -v :output.weight > gap").ok();
    assert_eq!(verdict(&sandbox, "q8 --checksums gap"), ["checksum-mismatch"]);

    sandbox.write("q8/m.gguf", whole());
    assert_eq!(verdict(&sandbox, "q8 --checksums both"), ["checksum-mismatch"]);
    sandbox.edit("both", |text| text.extend(format!("{}  q4/m.gguf\n", sha256(b"")).bytes()));
    assert_eq!(verdict(&sandbox, "q4 --checksums both"), ["checksum-mismatch"]);

    sandbox.write("shards", SHARDS.map(|shard| format!("xxh64     {:016}  {shard}\n", 0)).concat());
    assert_eq!(verdict(&sandbox, "q4 --checksums shards"), ["bad-checksum-list"]);
}

#[test]
fn a_manifest_of_another_model_does_not_pass() {
    let sandbox = Sandbox::with_set();
    sandbox.write("other.gguf", Model::of(2).bytes());
    sandbox.shell("$GGUF hash other.gguf --tensors > manifest").ok();
    assert_eq!(verdict(&sandbox, "set --checksums manifest"), ["checksum-mismatch"]);
}

#[test]
fn raw_parts_are_checked_one_by_one_and_as_a_whole() {
    let sandbox = Sandbox::new();
    (1..)
        .zip(whole().chunks(10_000))
        .for_each(|(n, part)| sandbox.write(format!("set/x.gguf.part{n}of3"), part));
    sandbox.shell("$GGUF hash set > parts").ok();
    sandbox.write("whole", sha256(&whole()));
    for list in ["parts", "whole"] {
        sandbox.gguf(&format!("verify set --checksums {list} -v")).ok().says("3 of 3 match");
    }
    sandbox.corrupt("set/x.gguf.part2of3");
    sandbox.gguf("hash set --check parts").exits(1).says("part2of3 does not match");
    assert_eq!(verdict(&sandbox, "set --checksums whole"), ["checksum-mismatch"]);
}

#[test]
fn all_files_of_a_tree_are_listed_except_ours_and_the_list_itself() {
    let sandbox = Sandbox::with_set();
    let listed = [".gitattributes", "README.md", "docs/a b.txt", "docs/empty", "train.journal"];
    for name in listed.into_iter().chain([".git/config", ".cache/huggingface/x", "SHA256SUMS"]) {
        sandbox.write(name, if name.ends_with("empty") { "" } else { name });
    }
    sandbox.shell("mkfifo pipe && $GGUF edit set --set general.name=x").ok();
    let run = sandbox.shell("$GGUF hash -r . --all-files > sums").ok();
    run.says("gguf.undo was not hashed").says("SHA256SUMS was not hashed");
    let list = String::from_utf8(sandbox.read("sums")).unwrap();
    let names = Vec::from_iter(list.lines().map(|line| line[66..].trim_start_matches("./")));
    assert_eq!(names, [&SHARDS[..], &listed[..2], &listed[4..], &listed[2..4]].concat());
    sandbox.shell("sha256sum --strict -c sums && $GGUF hash -r . --check sums").ok();
    sandbox.write("README.md", "another text");
    sandbox.gguf("hash -r . --check sums").exits(1).says("README.md");

    let json = sandbox.gguf("hash docs README.md --all-files --json").ok().json();
    assert_eq!(json["other_files"][0]["files"][0]["hash"], sha256(b"another text"));
    assert_eq!(json["other_files"].as_array().unwrap().len(), 3);
}

#[test]
fn each_folder_and_link_that_all_files_leaves_out_has_a_note() {
    let sandbox = Sandbox::new();
    sandbox.write("docs/a.txt", "a");
    sandbox.shell("mkdir .git && ln -s docs latest && ln -s nothing broken").ok();
    for (arguments, expected) in [
        (".", "broken-link other-folder other-folder"),
        (". docs", "broken-link folder-link"),
        ("-r .", "broken-link folder-link"),
    ] {
        let json = sandbox.gguf(&format!("hash -a {arguments} --json")).ok().json();
        let notes = json["not_checked"].as_array().unwrap().iter();
        let reasons = Vec::from_iter(notes.map(|note| note["reason"].as_str().unwrap()));
        assert_eq!(reasons.join(" "), expected, "{arguments}");
    }
}
