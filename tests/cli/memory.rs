//! Memory stays within about four times the header, plus buffers.

use std::fs::File;

use crate::support::model::{Model, Tensor, Value};
use crate::support::{Run, Sandbox};

/// What the program may use with a header of no size: its own data, and its buffers.
const BASE_BYTES: usize = 8 << 20;

/// Runs `gguf` on `m.gguf`. The cap is on data (`ulimit -d`), so the size of the binary does not count.
fn run_within(sandbox: &Sandbox, bytes: usize, arguments: &str) -> Run {
    sandbox.shell(&format!("ulimit -d {}; $GGUF {arguments} m.gguf", bytes >> 10))
}

/// Each case is the flags for `inspect`, and text from near the end of what it must print.
#[track_caller]
fn assert_inspects_within_bound(model: &Model, cases: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    let cap = BASE_BYTES + 4 * model.header().len();
    let fails = |(flags, expected): &&(&str, &str)| {
        let run = run_within(&sandbox, cap, &format!("inspect {flags}"));
        !run.0.status.success() || !run.stdout().contains(expected)
    };
    let failed: Vec<_> = cases.iter().filter(fails).collect();
    assert!(failed.is_empty(), "these failed within {cap} bytes: {failed:?}");
}

#[test]
fn many_tensors_are_listed_without_being_kept() {
    let tensor = |n| Tensor::floats(&format!("blk.{}.w{}.weight", n / 10, n % 10), 8);
    assert_inspects_within_bound(
        &Model::new((0..30_000).map(tensor).collect()),
        &[
            ("--json", "blk.2999.w9.weight"),
            ("--tensors", "blk.2999.w9.weight"),
            ("", "blk.0-2999.w9.weight"),
        ],
    );
}

#[test]
fn the_overview_of_tensors_that_cannot_be_folded_is_bounded() {
    let tensor = |n| Tensor::floats(&format!("blk.{n}.w{n}"), 8);
    let model = Model::new((0..20_000).map(tensor).collect());
    assert_inspects_within_bound(&model, &[("", "blk.19999.w19999")]);
}

#[test]
fn a_vocabulary_is_printed_without_being_kept() {
    let tokens = (0..200_000).map(|n| Value::String(format!("token{n}").into())).collect();
    let model = Model::of(0).with_key("tokenizer.ggml.tokens", Value::Array(8, tokens));
    assert_inspects_within_bound(&model, &[("--json --full", "token199999")]);
}

#[test]
fn values_whose_text_is_much_larger_than_the_header_are_streamed() {
    // Each of these bytes is printed as five or six.
    let long = Value::String([&vec![1; 1_500_000][..], b"end"].concat());
    assert_inspects_within_bound(
        &Model::of(0).with_key("general.list", Value::Array(8, vec![long])),
        &[("--json", "end"), ("--full", "end"), ("--metadata --full", "end")],
    );
}

#[test]
fn a_damaged_length_that_fits_in_the_file_is_refused_before_it_is_read() {
    let model = Model::of(1)
        .with_key("text", "abc")
        .with_key("numbers", Value::Array(4, vec![1.into()]))
        .with_key("words", Value::Array(8, vec!["word one".into()]));
    let header = model.header();
    let start_of = |text: &str| memchr::memmem::find(&header, text.as_bytes()).unwrap();
    // An array's count follows the name of its key and two type ids.
    let count_of = |key: &str| start_of(key) + key.len() + 8;
    for (at, length, limit) in [
        (start_of("text") - 8, 900_000_000u64, "65,535 bytes in a name"),
        (start_of("t0") - 8, 900_000_000, "65,535 bytes in a name"),
        (start_of("abc") - 8, 900_000_000, "128 MiB in one value"),
        (start_of("word one") - 8, 900_000_000, "128 MiB in one value"),
        (count_of("numbers"), 200_000_000, "128 MiB in one value"),
        (count_of("words"), 100_000_000, "128 MiB in one value"),
    ] {
        let mut damaged = header.clone();
        damaged[at..at + 8].copy_from_slice(&length.to_le_bytes());
        let sandbox = Sandbox::new();
        sandbox.write("m.gguf", damaged);
        File::options().write(true).open(sandbox.path("m.gguf")).unwrap().set_len(1 << 30).unwrap();
        for verb in ["inspect", "verify --quick"] {
            let run = run_within(&sandbox, BASE_BYTES, &format!("{verb} --json"));
            run.exits(1).says("limit-exceeded").says("m.gguf").says(limit);
        }
    }
}
