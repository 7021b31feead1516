//! The screens in a terminal: they fit its width, and say each thing once.

use unicode_width::UnicodeWidthStr;

use crate::support::llama::llama;
use crate::support::model::{Model, Tensor, files};
use crate::support::{SHARDS, Sandbox, assert_snapshot};

const PLAIN: &[(&str, &str)] = &[("NO_COLOR", "1")];

/// 48 blocks with names as long as those of real models. `scale` multiplies every value.
fn deep_model(scale: f32) -> Model {
    let mut tensors = Vec::new();
    for block in 0..48 {
        for name in ["attn_output", "post_attention_norm", "ffn_gate_inp_shexp"] {
            let value = |at: u32| scale * (at as f32 - 30.5) * (1 + block % 7) as f32 / 1e3;
            let values = Vec::from_iter((0..64).map(value));
            tensors.push(Tensor::of_values(&format!("blk.{block}.{name}.weight"), &values));
        }
    }
    Model::new(tensors).with_key("general.architecture", "made-up")
}

fn with_models() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.add_shards(&files(&deep_model(1.0).split(&[72, 72])));
    sandbox.write("other.gguf", deep_model(1.01).bytes());
    sandbox.write("llama.gguf", llama().bytes());
    sandbox
}

#[track_caller]
fn assert_fits(screen: &str, columns: u16) {
    assert!(!screen.is_empty());
    for line in screen.lines() {
        assert!(line.width() <= columns.into(), "wider than {columns} columns:\n{line}");
    }
}

#[test]
fn tables_have_one_line_for_each_row() {
    let sandbox = with_models();
    for columns in [80, 120] {
        let mut screens = String::new();
        for command in [
            "inspect set --stats",
            "inspect set --tensors --match blk.47.",
            "inspect llama.gguf --metadata --match attention --match ggml.tokens",
            "diff set other.gguf --data",
            "list .",
        ] {
            let screen = sandbox.in_terminal(command, columns, PLAIN);
            assert_fits(&screen, columns);
            screens += &format!("$ gguf {command}\n{screen}");
        }
        assert_snapshot(&format!("tables-{columns}"), &screens);
    }
}

#[test]
fn a_pipe_and_verbose_get_every_column() {
    let sandbox = with_models();
    let titles = ["type", "min", "max", "mean", "std", "zeros", "NaN/Inf", "by block"];
    let narrow = sandbox.in_terminal("inspect set --stats", 80, PLAIN);
    assert!(narrow.contains("columns left out"), "{narrow}");
    let verbose = sandbox.in_terminal("inspect set --stats -v", 80, PLAIN);
    for screen in [verbose, sandbox.gguf("inspect set --stats").ok().stdout()] {
        assert!(titles.iter().all(|title| screen.contains(title)), "{screen}");
        assert!(screen.contains("in 1 block.") && !screen.contains("columns left out"), "{screen}");
    }
}

#[test]
fn a_column_that_shows_damage_is_never_left_out() {
    let (sandbox, mut model) = (Sandbox::new(), deep_model(1.0));
    model.tensors[100].data[..4].copy_from_slice(&f32::NAN.to_le_bytes());
    sandbox.write("m.gguf", model.bytes());
    let screen = sandbox.in_terminal("inspect m.gguf --stats", 60, PLAIN);
    let table = screen.split("(columns left out").next().unwrap();
    assert!(table.contains("NaN/Inf") && table.contains('!'), "{screen}");
}

#[test]
fn reports_and_errors_are_wrapped_between_words() {
    let sandbox = with_models();
    for command in [
        "verify . -r -v",
        "verify set --against other.gguf",
        "merge set -o new.gguf -n",
        "edit llama.gguf --set llama.embedding_length=64 -n -v",
        "edit llama.gguf --drop-blocks 1 -o new.gguf -n",
        "split llama.gguf --max-size 50G -n",
        "inspect set other.gguf",
    ] {
        let screen = sandbox.all_in_terminal(&format!("{command} --color never"), 50);
        let run = sandbox.gguf(command);
        let piped = run.stdout() + &run.stderr();
        // The free space of the disk changes from run to run.
        let is_word = |word: &&str| !word.starts_with(|first: char| first.is_ascii_digit());
        for word in piped.split_whitespace().filter(is_word) {
            assert!(screen.contains(word), "{word} is cut in:\n{screen}");
        }
        let is_text = |line: &&str| !line.contains('\r') && !line.trim().starts_with("gguf ");
        assert_fits(&Vec::from_iter(screen.lines().filter(is_text)).join("\n"), 50);
    }
}

#[test]
fn the_short_help_fits_on_one_screen_and_begins_with_examples() {
    let sandbox = Sandbox::new();
    let overview = sandbox.in_terminal("-h", 80, PLAIN);
    assert_snapshot("help", &overview);
    let verbs = overview.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for verb in verbs {
        let short = sandbox.in_terminal(&format!("{verb} -h"), 80, PLAIN);
        assert!(short.lines().count() < 24, "{short}");
        assert_eq!(short.lines().nth(2), Some("Examples:"), "{short}");
        let long = sandbox.in_terminal(&format!("{verb} --help"), 80, PLAIN);
        assert!(long.contains("--json") && !short.contains("--json"), "{long}");
        for help in [short, long] {
            assert_fits(&help, 80);
            let examples = help.split("Examples:\n").nth(1).unwrap().split("\n\n").next().unwrap();
            assert!(examples.lines().all(|line| line.starts_with("  gguf ")), "{examples}");
        }
    }
}

#[test]
fn a_pass_is_two_lines_and_verbose_has_each_check() {
    let sandbox = Sandbox::with_set();
    for (command, checks) in [
        ("verify set", ["files", "tensors", "data", "checksums"]),
        ("merge set", ["inputs", "data", "copy", "tensors"]),
    ] {
        let brief = sandbox.gguf(command).ok().never_says("KiB").stdout();
        assert_eq!(brief.lines().count(), 2, "{brief}");
        let verbose = sandbox.gguf(&format!("{command} -v")).ok().stdout();
        for check in checks {
            assert!(verbose.lines().any(|line| line.starts_with(check)), "{check}: {verbose}");
        }
    }
}

#[test]
fn a_check_that_was_left_out_is_said_without_verbose() {
    let sandbox = Sandbox::with_set();
    sandbox.gguf("merge set -o a.gguf --no-verify").ok().says("not verified");
    sandbox.gguf("merge set -o b.gguf --no-scan").ok().says("not scanned");
    sandbox.gguf("merge set -o c.gguf").ok().says("no published SHA-256");
    sandbox.gguf("verify set").ok().says("without checksums");
    sandbox.gguf("verify set --quick").ok().says("the data was not read");
    sandbox.gguf("verify set --against a.gguf").ok().says("checksums (none was found)");
}

#[test]
fn the_answer_to_a_question_is_given_whatever_else_is_found() {
    let sandbox = Sandbox::with_set();
    sandbox.gguf("merge set").ok();
    let run = sandbox.gguf("verify tiny.gguf --against set --expect-tensors 21").ok();
    run.says("tensors match the other model").says("the number of tensors is as expected");
    sandbox.shell("sha256sum tiny.gguf > SHA256SUMS").ok();
    for more in ["", " --for llama.cpp"] {
        let run = sandbox.gguf(&format!("verify tiny.gguf --against set{more}")).ok();
        run.says("matches its checksums").says("tensors match the other model");
    }
    sandbox.rename(SHARDS[1], "set/tiny-00002-of-00003 (1).gguf");
    sandbox.gguf("verify set --against tiny.gguf").ok().says("WARN").says("byte for byte");
}

#[test]
fn nothing_is_said_twice() {
    let sandbox = Sandbox::new();
    let count = |command: &str, text: &str| {
        let run = sandbox.gguf(command);
        (run.stdout() + &run.stderr()).matches(text).count()
    };
    let [_, second, third] = ["m/a", "m/b", "m/c"].map(|folder| sandbox.add_set(folder))[2].clone();
    assert_eq!(count("verify m -r", "checksums"), 1);

    sandbox.remove(&second);
    sandbox.edit(&third, |bytes| bytes.truncate(5000));
    assert_eq!(count("verify m/c", "download "), 1);
    assert_eq!(count("merge m/c", "download "), 1);

    sandbox.write("wrong.gguf", llama().with_key("llama.embedding_length", 64).bytes());
    assert_eq!(count("verify wrong.gguf", "it also has"), 0);
    assert_eq!(count("verify wrong.gguf", "and 11 more like it; -v lists them"), 1);
    assert_eq!(count("verify wrong.gguf -v", "it also has"), 11);
    assert_eq!(count("verify wrong.gguf --json", "it also has"), 11);

    sandbox.write("sound.gguf", llama().bytes());
    let rename = "edit sound.gguf --rename llama.*=lama.* --allow-unloadable -n";
    assert!(count(rename, "lacks the key") > 1);
    assert_eq!(count(rename, "correct the change"), 1);
}
