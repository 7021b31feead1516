//! Sets in which a browser or a downloader has changed some of the names.

use serde_json::{Value as Json, json};

use crate::support::model::{Model, Tensor, files};
use crate::support::{SHARDS, Sandbox, assert_mentions, findings, sha256, verdict, whole};

const COPY: &str = "set/tiny-00002-of-00003(1).gguf";

fn report(sandbox: &Sandbox, arguments: &str) -> Json {
    sandbox.gguf(&format!("verify {arguments} --json")).json()["models"][0].clone()
}

/// Six blocks of one matrix each. `seed` chooses the weights.
fn quantized(type_id: u32, seed: &str) -> Model {
    let block = |n: usize| {
        let len = if type_id == 0 { 1024 } else { 512 };
        let data = Tensor::new(&format!("{seed}{n}"), &[], 0, len).data;
        Tensor { data, ..Tensor::new(&format!("blk.{n}.ffn_up.weight"), &[32, 8], type_id, len) }
    };
    Model::new((0..6).map(block).collect())
}

fn shards_of(model: &Model) -> Vec<Vec<u8>> {
    files(&model.split(&[2, 2, 2]))
}

#[test]
fn a_renamed_shard_is_found_from_the_folder_any_shard_and_a_glob() {
    for name in [
        "tiny-00002-of-00003 (1).gguf",
        "tiny-00002-of-00003(12).gguf",
        "tiny-00002-of-00003 - Copy.gguf",
        "tiny-00002-of-00003 - Copy (2).gguf",
        "tiny-00002-of-00003 copy 2.gguf",
        "tiny-00002-of-00003-1.gguf",
        "tiny-00002-of-00003.1.gguf",
        "tiny-00002-of-00003.gguf.1",
        "tiny-00002-of-00003.gguf?download=true",
        "tiny-00002-of-00003.gguf%3Fdownload%3Dtrue",
        "tiny-00002-of-00003.gguf?Expires=1&filename=tiny.gguf.1",
        "tiny-00002-of-00003.GGUF",
        "tiny-2-of-3.gguf",
        "Copy of tiny-00002-of-00003.gguf",
        "1735200000-tiny-00002-of-00003.gguf",
        "Q4_K_M_tiny-00002-of-00003 (1).gguf",
    ] {
        let sandbox = Sandbox::with_set();
        sandbox.rename(SHARDS[1], &format!("set/{name}"));
        for model in ["set", SHARDS[2], &format!("'set/{name}'"), "set/*"] {
            sandbox.shell(&format!("$GGUF merge {model}")).ok();
            assert!(sandbox.read("tiny.gguf") == whole(), "{name} from {model}");
            sandbox.remove("tiny.gguf");
        }
        let json = report(&sandbox, "set");
        assert_eq!(findings(&json), [("shard-misnamed", &*format!("set/{name}"))]);
        assert_eq!(json["findings"][0]["hint"], "rename it to tiny-00002-of-00003.gguf");
        assert_eq!(json["ok"], true);
    }
}

#[test]
fn every_name_may_be_changed() {
    let forms: [fn(usize) -> String; 4] = [
        |n| format!("set/tiny-0000{n}-of-00003.gguf?download=true"),
        |n| format!("set/tiny-0000{n}-of-00003.gguf?signature={n}"),
        |n| format!("set/tiny-{n}-of-3.gguf"),
        |n| format!("set/173520000{n}_tiny-0000{n}-of-00003.gguf"),
    ];
    for form in forms {
        let sandbox = Sandbox::with_set();
        (1..).zip(SHARDS).for_each(|(n, shard)| sandbox.rename(shard, &form(n)));
        assert_eq!(verdict(&sandbox, "set"), ["warning shard-misnamed"; 3]);
        assert_mentions(&report(&sandbox, "set"), "rename it to tiny-00003-of-00003.gguf");
        sandbox.gguf(&format!("merge {}", form(2))).ok();
        assert!(sandbox.read("tiny.gguf") == whole());
    }
}

#[test]
fn a_prefix_that_all_shards_have_is_their_name() {
    let sandbox = Sandbox::with_set();
    SHARDS.iter().for_each(|shard| sandbox.rename(shard, &shard.replace("tiny", "2026_tiny")));
    assert_eq!(verdict(&sandbox, "set"), [""; 0]);
    sandbox.gguf("merge set --delete-splits").ok();
    assert_eq!(sandbox.files(), "2026_tiny.gguf");
}

#[test]
fn raw_parts_may_have_a_query() {
    let (sandbox, whole) = (Sandbox::new(), whole());
    sandbox.write("set/tiny.gguf.part1of2", &whole[..14_000]);
    sandbox.write("set/tiny.gguf.part2of2?download=true", &whole[14_000..]);
    sandbox.gguf("merge set --delete-splits").ok();
    assert!(sandbox.read("tiny.gguf") == whole);
}

#[test]
fn a_whole_copy_takes_the_place_of_a_damaged_shard_which_is_never_deleted() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [(Damage, &str); 3] = [
        (|bytes| bytes.truncate(5000), "truncated"),
        (|bytes| bytes.truncate(30), "truncated"),
        (|bytes| *bytes = b"<html>".to_vec(), "not-gguf"),
    ];
    for ((damage, code), flag) in
        damages.into_iter().zip(["--delete-splits", "--in-place"].repeat(2))
    {
        let sandbox = Sandbox::with_set();
        sandbox.write(COPY, sandbox.read(SHARDS[1]));
        sandbox.edit(SHARDS[1], damage);
        let (json, damaged) = (report(&sandbox, "set"), sandbox.read(SHARDS[1]));
        assert_eq!(findings(&json), [(code, SHARDS[1]), ("shard-misnamed", COPY)]);
        assert_eq!((&json["ok"], &json["download_again"]), (&json!(false), &json!([])));
        sandbox
            .gguf("verify set -v")
            .says(&format!("mv '{COPY}' {}", SHARDS[1]))
            .never_says("again");

        sandbox.shell(&format!("$GGUF merge set/* {flag}")).ok().never_says("mv ");
        assert_eq!(sandbox.files(), format!("{} tiny.gguf", SHARDS[1]));
        assert!(sandbox.read("tiny.gguf") == whole() && sandbox.read(SHARDS[1]) == damaged);
    }
}

#[test]
fn a_second_copy_is_mentioned_and_left_alone() {
    let sandbox = Sandbox::with_set();
    sandbox.write(COPY, sandbox.read(SHARDS[1]));
    assert_eq!(findings(&report(&sandbox, "set")), [("shard-duplicate", COPY)]);
    assert_eq!(findings(&report(&sandbox, COPY))[0], ("shard-duplicate", SHARDS[1]));
    sandbox.gguf("merge set --delete-splits").ok();
    assert_eq!(sandbox.files(), format!("{COPY} tiny.gguf"));
}

#[test]
fn two_whole_sets_are_two_models_with_their_own_checksums() {
    let (sandbox, other) = (Sandbox::new(), quantized(0, "other"));
    let names = sandbox.add_shards(&shards_of(&quantized(0, "ours")));
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    for (name, shard) in names.iter().zip(shards_of(&other)) {
        sandbox.write(format!("{name}.1"), shard);
    }
    sandbox.gguf("merge set -o ours.gguf").ok();
    assert!(sandbox.read("ours.gguf") == quantized(0, "ours").bytes());
    let hint = report(&sandbox, &format!("{}.1", names[0]))["findings"][0]["hint"].to_string();
    assert!(hint.contains("first move these shards to a folder of their own"), "{hint}");
    sandbox.gguf(&format!("merge {}.1", names[2])).ok();
    assert!(sandbox.read("m.gguf") == other.bytes());
}

#[test]
fn damage_that_only_the_data_shows_points_at_the_copy_too() {
    for copy in [COPY, "set/Copy of tiny-00002-of-00003.gguf"] {
        let sandbox = Sandbox::with_set();
        sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
        sandbox.write(copy, sandbox.read(SHARDS[1]));
        sandbox.corrupt(SHARDS[1]);
        assert_eq!(report(&sandbox, "set")["download_again"], json!([]));
        for command in ["verify set", "merge set --delete-splits"] {
            sandbox.gguf(command).exits(1).says(&format!("mv '{copy}'")).never_says("it again");
        }
    }
}

#[test]
fn a_copy_is_found_beside_a_single_file_and_outside_a_list() {
    let sandbox = Sandbox::with_set();
    sandbox.write("one/m.gguf", &whole()[..9000]);
    sandbox.write("one/m.gguf.1", &whole()[..9500]);
    assert_eq!(report(&sandbox, "one")["download_again"], json!(["one/m.gguf"]));
    sandbox.write("one/m.gguf.2", whole());
    assert_eq!(report(&sandbox, "one")["download_again"], json!([]));
    sandbox.gguf("verify one").exits(1).says("mv one/m.gguf.2 one/m.gguf");

    sandbox.rename(SHARDS[1], &format!("{}.1", SHARDS[1]));
    sandbox
        .shell("$GGUF merge set/*.gguf")
        .exits(1)
        .says(".gguf.1 seems to be a copy")
        .never_says("download it");
    let run = sandbox.shell("$GGUF verify -v set/*.gguf").ok().never_says("download");
    run.says(".gguf.1 is shard 2 of 3").says("WARN");
}

#[test]
fn a_shard_of_another_model_is_never_adopted() {
    // The last three have the same header as the missing shard, so only their names show what they are.
    for (name, other) in [
        ("m-00002-of-00003 (1).gguf", quantized(1, "ours")),
        ("m-00002-of-00003.gguf.1", quantized(1, "ours")),
        ("F16_m-00002-of-00003.gguf", quantized(1, "ours")),
        ("x.gguf", quantized(1, "ours")),
        ("tuned-m-00002-of-00003.gguf", quantized(0, "tuned")),
        ("tuned-00002-of-00003 (1).gguf", quantized(0, "tuned")),
        ("tuned-00002-of-00003-new.gguf", quantized(0, "tuned")),
    ] {
        let sandbox = Sandbox::new();
        let names = sandbox.add_shards(&shards_of(&quantized(0, "ours")));
        sandbox.remove(&names[1]);
        sandbox.write(format!("set/{name}"), &shards_of(&other)[1]);
        let before = sandbox.state();
        for model in ["set", &names[0], "set/*"] {
            let run = sandbox.shell(&format!("$GGUF merge {model}"));
            assert!(matches!(run.0.status.code(), Some(1 | 2)), "{name} from {model}");
        }
        assert_eq!(sandbox.state(), before);
        let json = sandbox.gguf("verify set --json").exits(1).json();
        let lists = json["models"].as_array().unwrap().iter().map(|model| &model["download_again"]);
        let to_download = lists.map(Json::to_string).collect::<String>();
        assert!(to_download.contains(&names[1]) && !to_download.contains(&names[0]), "{json:#}");
    }
}

#[test]
fn other_weights_under_the_same_header_are_no_copy_of_a_short_shard() {
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&shards_of(&quantized(0, "ours")));
    sandbox.edit(&names[1], |bytes| bytes.truncate(1500));
    sandbox.write(format!("{}.1", names[1]), &shards_of(&quantized(0, "tuned"))[1]);
    sandbox.refuses_first("merge set --delete-splits", 1, "truncated");
    assert_eq!(report(&sandbox, "set")["download_again"], json!([names[1]]));
}

#[test]
fn a_fine_tune_that_changes_only_later_tensors_is_not_mixed_in() {
    let (ours, mut tuned) = (quantized(0, "ours"), quantized(0, "ours"));
    for later in [1, 3, 5] {
        tuned.tensors[later].data[..512].reverse();
    }
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&shards_of(&ours));
    for (name, shard) in names.iter().zip(shards_of(&tuned)).take(2) {
        sandbox.write(format!("{name}.1"), shard);
    }
    sandbox.refuses_first(&format!("merge {}.1 --delete-splits", names[0]), 1, "shard-missing");
    sandbox.write(format!("{}.1", names[2]), &shards_of(&tuned)[2]);
    sandbox.edit(&names[1], |bytes| bytes.truncate(bytes.len() - 1500));
    sandbox.refuses_first("merge set --delete-splits", 1, "truncated");
}

#[test]
fn a_longer_copy_wins_only_if_the_shorter_one_is_its_start() {
    let mut model = quantized(0, "ours");
    model.tensors[5] = Tensor::new("last", &[32, 8], 99, 4096);
    let (sandbox, shards) = (Sandbox::new(), shards_of(&model));
    let names = sandbox.add_shards(&shards);
    let restarted = [&shards[2][..shards[2].len() - 1000], &shards[2]].concat();
    sandbox.write(format!("{}.1", names[2]), restarted);
    sandbox.gguf("merge set -v").ok().never_says("mv ");
    assert!(sandbox.read("m.gguf") == model.bytes());
}

#[test]
fn the_command_that_puts_a_copy_in_place_overwrites_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", &whole()[..9000]);
    sandbox.write("m.gguf.1", whole());
    let json = report(&sandbox, "m.gguf");
    sandbox.shell(json["findings"][0]["hint"].as_str().unwrap().split_once(": ").unwrap().1).ok();
    assert!(sandbox.read("m.gguf") == whole() && sandbox.read("m.gguf.old") == whole()[..9000]);

    // A file whose header is damaged is still compared with what could be its copy.
    sandbox.edit("m.gguf", |bytes| bytes[31] = 0x7F);
    sandbox.write("m copy.gguf", Model::of(1).bytes());
    sandbox.gguf("verify m.gguf -v").exits(1).never_says("m copy.gguf");
}

#[test]
fn a_prefix_that_could_be_a_name_allows_no_deleting_and_no_rival() {
    let sandbox = Sandbox::with_set();
    sandbox.rename(SHARDS[1], "set/user_tiny-00002-of-00003.gguf");
    for flag in ["--delete-splits", "--in-place"] {
        sandbox.refuses_first(&format!("merge set {flag}"), 1, "shard-foreign");
    }
    sandbox.refuses_first("merge set -o a", 1, "shard-foreign");
    sandbox.add_set("source");
    for verb in ["repair", "update"] {
        sandbox.refuses_first(&format!("{verb} set --from source"), 1, "shard-foreign");
    }
    sandbox.shell("cp set/user_* set/other_tiny-00002-of-00003.gguf").ok();
    sandbox.refuses_first(&format!("merge {}", SHARDS[0]), 1, "shard-missing");
}

#[test]
fn the_checksum_of_the_proper_name_applies() {
    for name in [COPY, "set/x_tiny-00002-of-00003.gguf", "set/tiny-2-of-3.gguf", "set/x.gguf"] {
        let sandbox = Sandbox::with_set();
        sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
        sandbox.rename(SHARDS[1], name);
        let merge = format!("merge {} {name} {}", SHARDS[0], SHARDS[2]);
        let json = sandbox.gguf(&format!("{merge} -o a --require-checksums --json")).ok().json();
        assert_eq!(json["checksums"]["matched"], 3, "{name}");
        sandbox.corrupt(name);
        sandbox.refuses(&merge, 1, "checksum-mismatch");
    }
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf?download=true", whole());
    sandbox.write("m.gguf.sha256", sha256(b"other bytes"));
    assert_eq!(verdict(&sandbox, "."), ["checksum-mismatch"]);
}

#[test]
fn an_unfinished_download_is_never_an_input() {
    for name in [
        "set/downloading_tiny-00002-of-00003.gguf.part",
        "set/tiny-00002-of-00003.gguf-partial",
        "set/tiny-00002-of-00003(1).gguf.crdownload",
    ] {
        let sandbox = Sandbox::with_set();
        sandbox.rename(SHARDS[1], name);
        for model in ["set", SHARDS[0], name, &format!("{} {name} {}", SHARDS[0], SHARDS[2])] {
            let merge = format!("merge {model} --delete-splits");
            assert_mentions(&sandbox.refuses(&merge, 1, "download-unfinished"), name);
            assert_eq!(verdict(&sandbox, model), ["download-unfinished"], "{name} from {model}");
        }
    }
}

#[test]
fn an_unfinished_download_of_a_single_file_is_reported() {
    let sandbox = Sandbox::new();
    let blob = format!("blobs/sha256-{}", sha256(&whole()));
    sandbox.write(format!("{blob}-partial"), whole());
    sandbox.write(format!("{blob}-partial-0"), "{}");
    sandbox.write("m.gguf", whole());
    for model in
        ["blobs", &format!("{blob}-partial"), &format!("m.gguf {blob}-partial {blob}-partial-0")]
    {
        assert_eq!(verdict(&sandbox, model), ["download-unfinished"], "{model}");
    }
}

#[test]
fn a_copy_that_aria2_is_still_writing_is_not_whole() {
    let sandbox = Sandbox::with_set();
    sandbox.write(COPY, sandbox.read(SHARDS[1]));
    sandbox.write(format!("{COPY}.aria2"), [0, 1]);
    sandbox.edit(SHARDS[1], |bytes| bytes.truncate(5000));
    let json = sandbox.refuses_first("merge set --delete-splits", 1, "truncated");
    assert_eq!(json["findings"][0]["hint"], "download it again");
}

#[test]
fn a_reshard_into_the_same_folder_says_that_the_old_set_is_still_there() {
    let sandbox = Sandbox::with_set();
    let old_sets = |arguments: &str| {
        let json = sandbox.gguf(&format!("split {arguments} --json")).ok().json();
        let warnings = findings(&json).into_iter().filter(|found| found.0 == "old-set-remains");
        warnings.map(|found| found.1.to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(old_sets("set --shards 2 -o elsewhere/"), [""; 0]);
    assert_eq!(old_sets("set --shards 2 -o set/"), [SHARDS[0]]);
    let again = format!("{} --shards 2 -o set/", SHARDS[0]);
    sandbox.gguf(&format!("split {again}")).ok().says("the old set is still there: 3 files");
    assert_eq!(old_sets(&format!("{again} --delete-input")), [""; 0]);

    sandbox.write("tiny.gguf", whole());
    assert_eq!(old_sets("tiny.gguf --shards 4 -o set/"), ["set/tiny-00001-of-00002.gguf"]);
}

#[test]
fn an_interrupted_move_of_renamed_shards_can_be_undone_and_finished() {
    let sandbox = Sandbox::with_set();
    sandbox.write(COPY, sandbox.read(SHARDS[1]));
    sandbox.edit(SHARDS[1], |bytes| bytes.truncate(5000));
    sandbox.rename(SHARDS[0], &format!("{}?download=true", SHARDS[0]));
    let before = sandbox.state();
    sandbox.interrupt_merge("set", "tiny.gguf", "--in-place", 15_000);
    sandbox.gguf("verify set").exits(1).says("do not delete tiny.gguf.partial");
    sandbox.gguf("merge set --abort").ok();
    assert_eq!(sandbox.state(), before);

    sandbox.interrupt_merge("set", "tiny.gguf", "--in-place", 15_000);
    sandbox.gguf("merge set --in-place").ok();
    assert!(sandbox.read("tiny.gguf") == whole());
    assert_eq!(sandbox.files(), format!("{} tiny.gguf", SHARDS[1]));
}
