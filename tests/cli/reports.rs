//! Reports that can be read: the last line, folded and capped lists, and hints that fit.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::model::{Model, Tensor, Value, files};
use crate::support::{SHARDS, Sandbox, sha256, verdict, whole};

#[track_caller]
fn last_line(sandbox: &Sandbox, arguments: &str, status: i32) -> String {
    let screen = sandbox.gguf(&format!("verify {arguments}")).exits(status).stdout();
    screen.lines().last().unwrap().into()
}

fn findings_of(sandbox: &Sandbox, arguments: &str) -> Vec<serde_json::Value> {
    let json = sandbox.gguf(&format!("verify {arguments} --json")).json();
    json["models"][0]["findings"].as_array().unwrap().clone()
}

fn blocks(count: usize, tensor: impl Fn(&str, usize) -> Tensor) -> Model {
    let in_block = |block| ["q", "k"].map(|kind| tensor(&format!("blk.{block}.{kind}"), block));
    Model::new((0..count).flat_map(in_block).collect())
}

fn with_nan(name: &str) -> Tensor {
    Tensor { data: f32::NAN.to_le_bytes().repeat(8), ..Tensor::floats(name, 8) }
}

fn strings(items: &[&str]) -> Value {
    Value::Array(8, items.iter().map(|&item| item.into()).collect())
}

#[test]
fn the_last_line_gives_the_main_cause() {
    let sandbox = Sandbox::with_set();
    sandbox.add_set("other");
    sandbox.write("cut.gguf", &whole()[..9000]);
    assert_eq!(last_line(&sandbox, "cut.gguf", 1), "FAIL cut.gguf: the file is incomplete");
    assert_eq!(last_line(&sandbox, "typo", 3), "FAIL typo: it was not found");
    sandbox.remove(SHARDS[1]);
    assert_eq!(last_line(&sandbox, "set", 1), "FAIL set/: shard 2 of 3 is missing");
    sandbox.remove(SHARDS[2]);
    assert_eq!(last_line(&sandbox, "set", 1), "FAIL set/: shards 2-3 of 3 are missing");
    assert!(
        last_line(&sandbox, "other --against set", 1).contains("the other model is incomplete")
    );
}

#[test]
fn the_last_line_says_when_llama_cpp_would_refuse_the_model() {
    let sandbox = Sandbox::new();
    sandbox.write("x", Model { version: 1, ..Model::of(1) }.bytes());
    let refusal = "but llama.cpp would refuse it";
    assert_eq!(last_line(&sandbox, "x", 0), format!("WARN x: complete, {refusal}"));
    let strict = format!("FAIL x: complete, {refusal}; with --strict, a warning is a failure");
    assert_eq!(last_line(&sandbox, "x --strict", 1), strict);
    let quick = last_line(&sandbox, "x --quick", 0);
    assert_eq!(quick, format!("WARN x: headers and sizes match, {refusal}"));
    assert_eq!(findings_of(&sandbox, "x")[0]["stops_llama_cpp"], true);

    sandbox.write("y", [&whole()[..], b"extra"].concat());
    let line = last_line(&sandbox, "y", 0);
    assert_eq!(line, "PASS y: complete, but the file has extra bytes at the end");
    assert_eq!(findings_of(&sandbox, "y")[0]["stops_llama_cpp"], false);
    let count = "2 models: 0 passed, 2 with warnings, 0 failed; llama.cpp would refuse 1";
    assert_eq!(last_line(&sandbox, "x y", 0), count);
}

#[test]
fn findings_that_differ_in_the_block_are_folded_on_the_screen_only() {
    let sandbox = Sandbox::new();
    sandbox.write("a", blocks(150, |name, _| Tensor::floats(name, 8)).bytes());
    let retyped = |name: &str, block| match block {
        7 => Tensor::new(name, &[8], 26, 32),
        _ => Tensor::new(name, &[8], 1, 16),
    };
    sandbox.write("b", blocks(150, retyped).bytes());
    let run = sandbox.gguf("verify a --against b").exits(1);
    let run = run.says("'blk.0-6,8-149.q' as F32 [8], and b has it as F16 [8]");
    assert_eq!(
        run.says("'blk.7.k' as F32 [8], and b has it as I32").stdout().matches("ERROR").count(),
        4
    );
    assert_eq!(findings_of(&sandbox, "a --against b").len(), 300);

    sandbox.write("nan", blocks(150, |name, _| with_nan(name)).bytes());
    for command in ["verify nan", "split nan --shards 2 -o out/"] {
        let run = sandbox.gguf(command).exits(1).says("and 149 more like it, in blk.1-149.k");
        run.never_says("blk.5.k");
    }
    assert_eq!(findings_of(&sandbox, "nan").len(), 300);
}

#[test]
fn long_lists_are_capped_on_the_screen_without_hiding_another_kind() {
    let sandbox = Sandbox::new();
    let names = sandbox.add_shards(&files(&Model::of(100).split(&[1; 100])));
    names[1..99].iter().for_each(|name| sandbox.remove(name));
    sandbox.edit(&names[99], |bytes| bytes.truncate(bytes.len() - 100));
    let run = sandbox.gguf("verify set").exits(1).says("SHORT");
    let run = run.says("not shown: 69 more errors").says("not shown: 79 more files");
    assert!(run.says("98 shards are missing").stdout().lines().count() < 70);
    let json = sandbox.gguf("verify set --json").json();
    assert_eq!(json["models"][0]["download_again"].as_array().unwrap().len(), 99);
    assert_eq!(findings_of(&sandbox, "set").len(), 99);
}

#[test]
fn the_limit_on_findings_holds_over_all_shards_and_is_stated() {
    let sandbox = Sandbox::new();
    let model = Model::new((0..12_000).map(|n| with_nan(&format!("t{n}"))).collect());
    sandbox.add_shards(&files(&model.split(&[6_000, 6_000])));
    sandbox.write("other", Model::of(0).bytes());
    let findings = findings_of(&sandbox, "set --against other");
    for code in ["not-finite", "models-differ"] {
        let listed: Vec<_> = findings.iter().filter(|finding| finding["code"] == code).collect();
        let left_out: u64 = listed.iter().map(|f| f["left_out"].as_u64().unwrap()).sum();
        assert_eq!((listed.len(), left_out), (10_000, 2_000), "{code}");
    }
    sandbox.gguf("verify set -v").says("reached its limit").says("--json lists all but 1,000");
}

#[test]
fn a_difference_in_a_long_value_is_located() {
    let sandbox = Sandbox::new();
    let template = |word: &str| format!("{}é: {word} {}", "a line\n".repeat(20), "x".repeat(90));
    let tokens = |last| strings(&[&["t"; 20][..], &[last]].concat());
    let model = |word: &str, last| {
        Model::of(1).with_key("template", &*template(word)).with_key("tokens", tokens(last))
    };
    sandbox.write("a", model("user", "d").bytes());
    sandbox.write("b", model("used", "z").bytes());
    (sandbox.gguf("verify a --against b").exits(1))
        .says(r#"'tokens' at index 20: it has "d", and b has "z""#)
        .says("they differ in 1 of 21 items")
        .says(r#"'template' at line 21, column 7: it has "é: user x"#);
    sandbox.write("b", model("user", "d").with_key("tokens", strings(&["t"; 20])).bytes());
    sandbox.gguf("verify a --against b").says(r#"index 20: it has "d", and b has no item"#);

    let expect = format!("verify a --expect tokens={}z", "t,".repeat(20));
    sandbox.gguf(&expect).exits(1).says(r#"at index 20: it has "d", not "z""#);
    let script = format!("$GGUF verify a --expect 'template={}'", template("used"));
    sandbox.shell(&script).exits(1).says("at line 21, column 7");
}

#[test]
fn expect_accepts_what_inspect_prints() {
    let sandbox = Sandbox::new();
    let numbers = Value::Array(4, (0..20).map(Value::from).collect());
    let model = Model::of(1)
        .with_key("general.file_type", 15)
        .with_key("empty", "")
        .with_key("text", &*format!("tab\t\"{}\"\n", "long ".repeat(30)))
        .with_key("words", strings(&["a,b", " c", "\"", "\n", "d"]))
        .with_key("nested", Value::Array(9, vec![numbers.clone(), numbers.clone()]))
        .with_key("numbers", numbers);
    sandbox.write("m", model.bytes());
    let passes = |key: &str, text: &str| {
        let mut command = sandbox.command(crate::support::GGUF);
        let run = command.args(["verify", "m", "--expect", &format!("{key}={text}")]).output();
        run.unwrap().status.success()
    };
    for key in ["general.file_type", "empty", "text", "words", "nested", "numbers"] {
        let bare = sandbox.gguf(&format!("inspect m --get {key}")).ok().stdout();
        let mut forms = vec![bare.trim_end_matches('\n').to_owned()];
        for flags in ["--metadata", "--metadata --full"] {
            let table = sandbox.gguf(&format!("inspect m {flags}")).ok().stdout();
            let row = table.lines().find(|row| row.starts_with(key)).unwrap();
            forms.push(row[table.find("value").unwrap()..].into());
        }
        for form in forms {
            assert!(passes(key, &form), "{key}={form}");
            assert!(!passes(key, &format!("{form}1")), "{key}={form}1");
        }
    }
    assert!(passes("words", &json!(["a,b", " c", "\"", "\n", "d"]).to_string()));
    assert_eq!(
        verdict(&sandbox, "m --expect general.file_type=Q4_K_M"),
        ["warning llama-incompatible"]
    );
    sandbox.gguf("verify m --expect general.file_type=Q8_0").exits(1).says("Q4_K_M), not Q8_0");
}

#[test]
fn a_checksum_mismatch_is_not_taken_for_a_bad_download() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", whole());
    sandbox.corrupt("m.gguf");
    sandbox.write("m.gguf.sha256", sha256(&whole()));
    let run = sandbox.gguf("verify m.gguf -v").exits(1).says("a download replaces your change");
    run.never_says("download this file again").never_says("newer");
    let json = sandbox.gguf("verify m.gguf --json").json();
    assert_eq!(json["models"][0]["possibly_edited"], json!(["m.gguf"]));

    let list = File::options().write(true).open(sandbox.path("m.gguf.sha256")).unwrap();
    list.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    for command in ["verify m.gguf", "split m.gguf --shards 2 -o out/"] {
        sandbox.gguf(command).exits(1).says("may have been edited").says("replaces any change");
    }

    sandbox.remove("m.gguf.sha256");
    let entry = json!({"size": 5, "lfs_sha256": sha256(b"other")});
    let tree = json!({"format_version": 1, "files": {"m.gguf": entry}});
    sandbox.write(".cache/huggingface/trees/c.json", tree.to_string());
    sandbox.gguf("verify m.gguf").exits(1).says("probably edited");
    sandbox.write("m.gguf", &whole()[..9000]);
    sandbox.gguf("verify m.gguf -v").says("download this file again").never_says("probably edited");
}

#[test]
fn hints_for_failed_system_calls_fit_a_verb_that_only_reads() {
    let sandbox = Sandbox::new();
    sandbox.symlink("loop.gguf", "loop.gguf");
    for verb in ["inspect", "verify", "hash"] {
        let run = sandbox.gguf(&format!("{verb} {}", "n".repeat(300))).exits(3);
        run.says("a name is too long").never_says("-o");
        sandbox
            .gguf(&format!("{verb} loop.gguf"))
            .exits(3)
            .says("symbolic links")
            .never_says("disk");
    }
}
