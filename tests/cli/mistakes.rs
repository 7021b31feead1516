//! What a new user types, and expects to work or to be told why it does not.

use serde_json::json;

use crate::support::llama::llama;
use crate::support::{SHARDS, Sandbox, assert_mentions, sha256, whole};

#[test]
fn the_folder_above_the_shards_means_the_models_in_it() {
    let sandbox = Sandbox::new();
    let shards = sandbox.add_set("repo/Q4");
    sandbox.write("repo/README.md", "A model");
    sandbox.add_set("repo/.cache/old");
    sandbox.gguf("verify repo").ok().says("PASS repo/Q4/");
    sandbox.gguf("hash repo").ok().says(&shards[2]);
    sandbox.gguf("inspect repo").ok().says("3 of 3 shards");

    let other = sandbox.add_set("repo/more/Q8");
    sandbox.remove(&other[1]);
    sandbox.gguf("verify repo").exits(1).says("PASS  repo/Q4/").says("FAIL  repo/more/Q8/");
    sandbox.refuses("inspect repo", 1, "no-model");
    // A verb that writes never goes further than it was told.
    sandbox.refuses("edit repo --set general.name=x", 1, "no-model");
    sandbox.refuses("merge repo --delete-splits", 1, "no-model");
}

#[test]
fn a_list_of_files_may_be_cut_anywhere() {
    let sandbox = Sandbox::new();
    for folder in ["a", "b"] {
        sandbox.add_set(folder);
    }
    for (index, part) in whole().chunks(6000).enumerate() {
        sandbox.write(format!("c/m.gguf.{:03}", index + 1), part);
    }
    for order in ["sort", "sort -r", "sort -t- -k2"] {
        for count in [2, 4, 5] {
            let list = format!("find . -type f | {order} | xargs -n{count}");
            sandbox.shell(&format!("{list} $GGUF verify --quick")).ok().never_says("missing");
        }
    }
    sandbox.gguf("inspect a/tiny-00001-of-00003.gguf a/tiny-00003-of-00003.gguf").says("3 of 3");
}

#[test]
fn a_shard_is_still_missing_if_it_is_not_beside_the_others() {
    let sandbox = Sandbox::with_set();
    let [first, second, third] = SHARDS;
    sandbox.refuses(&format!("merge {first} {third} --delete-splits"), 1, "shard-missing");
    sandbox.rename(second, "disk/tiny-00002-of-00003.gguf");
    sandbox.refuses(&format!("verify {first} {third}"), 1, "shard-missing");
    sandbox.refuses(&format!("verify {first} disk/tiny-00002-of-00003.gguf"), 1, "shard-missing");
    sandbox.gguf(&format!("verify {first} disk/tiny-00002-of-00003.gguf {third}")).ok();
}

#[test]
fn a_list_of_checksums_may_come_from_standard_input() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("sha256sum set/* > list").ok();
    let commands = [
        "verify set --require-checksums --checksums -",
        "verify . -r --require-checksums --checksums -",
        "hash set --check -",
        "merge set -o m.gguf --force --require-checksums --checksums -",
    ];
    for command in commands {
        sandbox.shell(&format!("cat list | $GGUF {command}")).ok();
    }
    sandbox.remove("m.gguf");
    sandbox.corrupt(SHARDS[1]);
    for command in commands {
        sandbox.shell(&format!("cat list | $GGUF {command}")).exits(1).says("standard input");
    }
    let empty = sandbox.shell("true | $GGUF verify set --checksums -").says("standard input");
    assert!(!empty.0.status.success());
}

#[test]
fn an_expected_value_may_come_from_a_file_as_for_set() {
    let sandbox = Sandbox::new();
    let template = "{{ messages[0].content }}\n";
    let model = llama().with_key("tokenizer.chat_template", template);
    sandbox.write("m.gguf", model.with_key("general.author", "@me").bytes());
    let expect = |what: &str| sandbox.gguf(&format!("verify m.gguf --quick --expect {what}"));
    for key in ["tokenizer.chat_template", "llama.block_count", "tokenizer.ggml.tokens"] {
        sandbox.shell(&format!("$GGUF inspect m.gguf --get {key} > value")).ok();
        expect(&format!("{key}=@value")).ok();
        sandbox.write("value", "4\n");
        expect(&format!("{key}=@value")).exits(1).says("not as you expected");
    }
    sandbox.write("value", [&b"\xFF\xFE"[..], b"3\0\r\0\n\0"].concat());
    expect("llama.block_count=@value").ok();
    expect("general.author=@@me").ok();
    expect("general.author=@me").exits(3).says("write @@");
    sandbox.shell("echo 3 | $GGUF verify m.gguf --quick --expect llama.block_count=@-").ok();
}

#[test]
fn a_word_that_is_no_command_leads_to_the_right_one_or_to_another_program() {
    let sandbox = Sandbox::new();
    for (word, advice) in [
        ("quantize", "llama-quantize"),
        ("convert", "convert_hf_to_gguf.py"),
        ("run", "llama-cli"),
        ("upload", "hf upload"),
        ("prune", "gguf edit --drop-blocks"),
        ("mrege", "`gguf merge`"),
        ("Verify", "`gguf verify`"),
        ("delete", "`gguf -h`"),
    ] {
        sandbox.gguf(word).exits(2).says(advice).never_says("update");
    }
}

#[test]
fn a_message_is_about_what_was_typed() {
    let sandbox = Sandbox::new();
    sandbox.write("a.gguf", llama().bytes());
    sandbox.write("b.gguf", llama().bytes());
    let run = sandbox.gguf("extract a.gguf -o x.npy").exits(2).never_says("MODEL");
    run.says("name of a tensor is missing").says("gguf inspect a.gguf --tensors");

    for verb in ["inspect", "repair", "update"] {
        sandbox.gguf(&format!("{verb} a.gguf b.gguf")).exits(2).never_says("-o");
    }
    sandbox.gguf("split a.gguf b.gguf").exits(2).says("use -o");

    sandbox.gguf("inspect a.gguf --match </s>").says("--get 'tokenizer.ggml.tokens[2]'");
    for command in ["inspect a.gguf", "diff a.gguf b.gguf"] {
        sandbox.gguf(&format!("{command} --match im_end")).says("name").never_says("wildcards");
        sandbox.gguf(&format!("{command} --match attn_*")).says("wildcards");
    }
}

#[test]
fn a_word_that_belongs_to_a_value_is_not_taken_for_a_path() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    for (command, advice) in [
        ("edit m.gguf --set general.name=My Model", "in quotes"),
        ("edit m.gguf general.name=x", "--set"),
        ("edit m.gguf --drop-blocks 0 1 --in-place", "0,1"),
        ("inspect m.gguf --match attn_q attn_k", "repeat the flag"),
        ("inspect m.gguf general.name", "--match general.name"),
        ("verify m.gguf --for llama.cpp ollama", "one runtime"),
        ("extract m.gguf output.weight token_embd.weight -o x.npy", "one tensor"),
        ("split m.gguf --delete-input --max-size 10000 KB", "without a space"),
        ("split m.gguf 3 --delete-input", "--shards 3"),
        ("split m.gguf --drop-blocks 0 1 --delete-input", "0,1"),
        ("download m.gguf -o x.gguf", "takes a folder"),
    ] {
        assert_mentions(&sandbox.refuses(command, 2, "usage"), advice);
    }
    sandbox.gguf("split m.gguf --max-size 10KB out").ok().says("out-00001-of-");
    sandbox.gguf("merge m.gguf --set general.name=x out").ok();
}

#[test]
fn a_wrong_flag_or_value_gets_the_next_step() {
    let sandbox = Sandbox::with_set();
    for (command, advice) in [
        ("merge set --undo", "--abort"),
        ("merge set --delete", "--delete-splits"),
        ("merge set --dryrun", "--dry-run"),
        ("verify set -quick", "--quick"),
        ("hash set --checksums list", "--check?"),
        ("list . -r", "`gguf list --help`"),
        ("download hf://user/repo Q4_K_M", "REPO:Q4_K_M"),
        ("split set --shards 0", "1 or more"),
        ("edit set --set llama.context_length=32,768", "32768"),
        ("edit set --set llama.attention.layer_norm_rms_epsilon=0,001", "0.001"),
    ] {
        assert_mentions(&sandbox.refuses(command, 2, "usage"), advice);
    }
    sandbox.gguf("list unsloth/GLM-5-GGUF").exits(3).says("hf://unsloth/GLM-5-GGUF");
    sandbox
        .gguf(&format!("hash set --check {}", SHARDS[0]))
        .says("is a model, not a checksum list");
    let two_of_three = sandbox.gguf(&format!("merge {} {}", SHARDS[0], SHARDS[1])).exits(1);
    two_of_three.says("that file exists").never_says("repair");
}

#[test]
fn a_split_into_one_shard_is_made_with_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    for limit in ["--max-size 50G", "--max-tensors 100", "-n"] {
        let report = sandbox.gguf(&format!("split m.gguf {limit} -o one/ --json")).ok().json();
        assert_eq!(report["findings"][0]["code"], "one-shard");
    }
    assert!(sandbox.exists("one/m-00001-of-00001.gguf"));
    for limit in ["--shards 1", "--max-tensors 20"] {
        let report = sandbox.gguf(&format!("split m.gguf {limit} -n --json")).ok().json();
        assert_eq!(report["findings"], json!([]));
    }
}

#[test]
fn no_output_is_put_where_ollama_would_delete_it() {
    let sandbox = Sandbox::with_set();
    sandbox.write(format!("store/blobs/sha256-{}", sha256(b"{}")), "{}");
    sandbox.write("store/manifests/registry.ollama.ai/library/a/latest", "{}");
    sandbox.symlink("link", "store/blobs");
    for command in [
        "merge set --delete-splits -o store/blobs/m.gguf",
        "merge set --in-place -o link/m.gguf",
        "split set --shards 2 --delete-input -o store/blobs/",
        "edit set --set general.name=x -o store/blobs/new/",
    ] {
        sandbox.refuses_first(command, 3, "not-editable");
    }
    sandbox.gguf("merge set -o blobs/").ok();
}

#[test]
fn a_checksum_in_place_of_a_list_gets_advice_that_works() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    let checksum = sha256(&whole());
    for flag in ["verify m.gguf --checksums", "hash m.gguf --check"] {
        sandbox.gguf(&format!("{flag} {checksum}")).exits(3).says("echo CHECKSUM | gguf");
        let advice = format!("echo {checksum} | $GGUF {flag} -");
        sandbox.shell(&advice).ok().says("it matches its checksums");
    }
}

#[test]
fn the_settings_of_the_cache_ask_about_memory() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    for flag in ["--ctx 8k", "--cache-type f32", "--parallel 2", "--kv-unified"] {
        let screen =
            |more: &str| sandbox.gguf(&format!("inspect m.gguf {flag}{more}")).ok().stdout();
        assert_eq!(screen(""), screen(" --memory"));
        sandbox.gguf(&format!("inspect m.gguf {flag} --chat")).exits(2);
    }
}

#[test]
fn only_a_name_that_is_no_typing_slip_gets_the_list_of_types() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    let set = |key: &str| sandbox.gguf(&format!("edit m.gguf --set {key}=x")).exits(2);
    set("general.nmae").says("did you mean general.name").never_says("The types are");
    set("my.remark").says("The types are");
}

#[test]
fn a_change_to_a_long_array_names_the_item() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    let set = |items: &str| sandbox.gguf(&format!("edit m.gguf --set my.list:[u8]={items}")).ok();
    set("0,0,0,0,0,0,0,0,0,0");
    set("0,0,0,0,0,0,0,0,0,7").says("my.list  item 9: 0 -> 7\n");
    set("0,1,0,0,0,0,0,0,0,0").says("2 of 10 items change; the first is item 1: 0 -> 1\n");
    set("0,1,0,0,0,0,0,0,0").says("10 items -> 9 items; only the end changes\n");
    set("0,1,0,0,0,0,0,0,5,0").says("9 items -> 10 items; the first change is item 8: 0 -> 5\n");
}

#[test]
fn another_model_in_the_folder_does_not_hide_an_unfinished_job() {
    let sandbox = Sandbox::with_set();
    sandbox.write("out/other.gguf", whole());
    sandbox.interrupt_merge("set", "out", "--in-place", 1);
    let count = |arguments: &str, status, text: &str| {
        let run = sandbox.gguf(&format!("verify {arguments}")).exits(status);
        (run.stdout() + &run.stderr()).matches(text).count()
    };
    for (arguments, status) in [("out", 0), ("-r out/", 0), ("out --strict", 1), ("-r .", 1)] {
        assert_eq!(count(arguments, status, "to finish"), 1, "{arguments}");
    }
    assert_eq!(count("out/other.gguf", 0, "unfinished"), 0);
    let json = sandbox.gguf("verify out --json").ok().json();
    assert_eq!(json["other_jobs"][0]["code"], "unfinished-job");
    sandbox.gguf("list out").ok().says("Do not delete");

    // Without the pointer, nothing beside the shards leads to the job.
    sandbox.shell("rm set/*-job").ok();
    assert_eq!(count("-r .", 1, "to finish"), 1);
    sandbox.edit("out/tiny.gguf.journal", |bytes| bytes[40] ^= 1);
    assert_eq!(count("out", 0, "tiny.gguf.journal is damaged"), 1);
}

#[test]
fn the_list_of_the_deleted_shards_is_no_fault_of_the_merged_file() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    sandbox.gguf("merge set -o set --delete-splits").ok();
    let run = sandbox.gguf("verify set --strict").ok();
    run.says("complete, and it matches its checksums").never_says("not found");

    sandbox.write("set/SHA256SUMS", format!("{}  other.gguf\n", sha256(b"other")));
    sandbox.gguf("verify set").ok().says("covers none").says("not found");
}

#[test]
fn a_shard_with_a_short_name_is_pointed_out() {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/another.gguf", whole());
    sandbox.rename(SHARDS[0], "set/model.gguf");
    for command in ["verify set", "merge set/tiny-00002-of-00003.gguf"] {
        let run = sandbox.gguf(command).exits(1);
        run.says("set/model.gguf was not used, because it may be from another model");
    }
    sandbox.write("set/second.gguf", sandbox.read("set/model.gguf"));
    sandbox.gguf("verify set").exits(1).never_says("was not used");
}

#[test]
fn a_fault_that_an_edit_has_made_is_not_put_down_to_the_publisher() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    sandbox.gguf("edit m.gguf --set llama.block_count=9").ok();
    sandbox.gguf("verify m.gguf").exits(1).says("gguf edit m.gguf --undo").never_says("publisher");
}

#[test]
fn a_wrong_path_is_explained() {
    let sandbox = Sandbox::with_set();
    sandbox.write("model.gguf", whole());
    sandbox.shell("ln -s gone.gguf link.gguf").ok();
    let verify = |path: &str| sandbox.gguf(&format!("verify {path}")).exits(3);
    verify("link.gguf").says("it is a link to gone.gguf, which does not exist");
    for typed in ["model", "model.ggfu", "Model.gguf", "modl.gguf"] {
        verify(typed).says("did you mean model.gguf?");
    }
    verify("sett/").says("did you mean set?");
    verify("set/tiny-00004-of-00003.gguf").never_says("did you mean");
    sandbox.write("m-Q4_K_M.gguf", whole());
    verify("m-Q4_K_S.gguf").never_says("did you mean");
}

#[test]
fn a_missing_argument_gets_an_example() {
    let sandbox = Sandbox::new();
    sandbox.gguf("diff a.gguf").exits(2).says("needs two models");
    sandbox.gguf("extract a.gguf tensor out.npy").exits(2).says("-o FILE.npy");
    sandbox.gguf("hash --check SHA256SUMS").exits(2).says("gguf hash -r . --check LIST");
}

#[test]
fn expect_takes_the_short_names_that_get_takes() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    sandbox.gguf("verify m.gguf --expect block_count=2").ok();
    sandbox.gguf("verify m.gguf --expect block_count=3").exits(1).says("llama.block_count");
}

#[test]
fn repair_does_not_offer_an_update_to_another_architecture() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    let other = "--set general.architecture=gemma --rename token_embd.weight=x --allow-unloadable";
    sandbox.gguf(&format!("edit m.gguf {other} -o other.gguf")).ok();
    let run = sandbox.gguf("repair m.gguf --from other.gguf").exits(1);
    run.says("another architecture").never_says("gguf update");
}
