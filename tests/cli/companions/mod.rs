//! `gguf verify --with`: whether a projector, an adapter or a draft model fits a model.

pub mod adapters;
mod drafts;
mod peers;
pub mod projectors;

use crate::support::llama::{llama, tensor};
use crate::support::model::{Model, Value, files};
use crate::support::{Sandbox, verdict};
use adapters::lora;
use projectors::projector;

const PASS: [&str; 0] = [];

/// A change to a good companion, and words of the error that it draws.
type Fault = (fn(&mut Model), &'static [&'static str]);

fn truth(value: bool) -> Value {
    Value::Number(7, value.into())
}

fn changed(mut model: Model, change: fn(&mut Model)) -> Model {
    change(&mut model);
    model
}

/// With the model as `m.gguf` and the companion as `c.gguf`.
fn pair(model: &Model, companion: &Model) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    sandbox.write("c.gguf", companion.bytes());
    sandbox
}

#[track_caller]
fn assert_fits(model: &Model, companion: &Model) {
    pair(model, companion).gguf("verify m.gguf --with c.gguf --strict").ok().says("c.gguf fits as");
}

#[track_caller]
fn assert_misfit(model: &Model, companion: &Model, code: &str, words: &[&str]) {
    let sandbox = pair(model, companion);
    let codes = verdict(&sandbox, "m.gguf --with c.gguf");
    assert!(!codes.is_empty() && codes.iter().all(|it| it == code), "{words:?}: {codes:?}");
    let run = sandbox.gguf("verify m.gguf --with c.gguf").exits(1);
    words.iter().fold(run, |run, words| run.says(words));
}

/// Runs the `gguf edit` command that the report on `c.gguf` prints, after which the two must fit.
#[track_caller]
fn assert_cured(model: &Model, companion: &Model) {
    let sandbox = pair(model, companion);
    let report = sandbox.gguf("verify m.gguf --with c.gguf").exits(1).stdout();
    let command = report.lines().find_map(|line| line.split_once("hint: gguf edit c.gguf"));
    sandbox.shell(&format!("$GGUF edit c.gguf{}", command.expect(&report).1)).ok();
    assert_eq!(verdict(&sandbox, "m.gguf --with c.gguf"), PASS);
}

fn with_one_of_each() -> Sandbox {
    let sandbox = Sandbox::new();
    let all = [("m", llama()), ("mmproj", projector(32)), ("lora", lora()), ("draft", llama())];
    for (name, model) in all {
        sandbox.write(format!("{name}.gguf"), model.bytes());
    }
    sandbox
}

#[test]
fn each_companion_is_judged_and_the_report_says_what_that_proves() {
    let sandbox = with_one_of_each();
    let all = "m.gguf --with mmproj.gguf --with lora.gguf --with draft.gguf";
    let run = sandbox.gguf(&format!("verify {all} --strict")).ok().says("cannot prove");
    run.says("mmproj.gguf fits as a projector").says("as a LoRA").says("as a draft");

    sandbox.write("mmproj.gguf", projector(48).bytes());
    sandbox.write("lora.gguf", lora().with_architecture("qwen2").bytes());
    assert_eq!(verdict(&sandbox, all), ["projector-mismatch", "companion-mismatch"]);
    assert_eq!(verdict(&sandbox, &format!("{all} --quick")).len(), 2);
}

#[test]
fn each_model_is_judged_and_the_companions_among_them_are_passed_over() {
    let sandbox = with_one_of_each();
    sandbox.write("draft.gguf", drafts::narrow().bytes());
    let everything = ". --with mmproj.gguf --with lora.gguf --with draft.gguf";
    assert_eq!(verdict(&sandbox, everything), PASS);

    sandbox.write("other.gguf", drafts::narrow().bytes());
    let json = sandbox.gguf(&format!("verify {everything} --json")).exits(1).json();
    let has_failed = |model: &&serde_json::Value| model["findings"] != serde_json::json!([]);
    let failed = Vec::from_iter(json["models"].as_array().unwrap().iter().filter(has_failed));
    assert!(failed.len() == 1 && failed[0]["path"].as_str().unwrap().ends_with("other.gguf"));
}

#[test]
fn swapped_files_get_the_same_answer() {
    let sandbox = with_one_of_each();
    sandbox.gguf("verify lora.gguf --with m.gguf").ok().says("lora.gguf fits as a LoRA");
    sandbox.gguf("verify mmproj.gguf --with m.gguf").ok().says("mmproj.gguf fits as a projector");
    sandbox.write("m.gguf", drafts::narrow().bytes());
    assert_eq!(verdict(&sandbox, "mmproj.gguf --with m.gguf"), ["projector-mismatch"]);
    sandbox.gguf("verify mmproj.gguf --with lora.gguf").exits(1).says("name the language model");
}

#[test]
fn a_file_that_is_no_companion_is_an_error() {
    let matrix = Model::new(vec![tensor("a.in_sum2", &[2]), tensor("a.counts", &[1])]);
    let matrix = matrix.with_key("general.type", "imatrix");
    assert_misfit(&llama(), &matrix, "companion-mismatch", &["c.gguf is an importance matrix"]);

    let sandbox = with_one_of_each();
    sandbox.write("page.gguf", "<html>Not found</html>");
    sandbox.gguf("verify m.gguf --with page.gguf -v").exits(1).says("page.gguf").never_says("PASS");
}

#[test]
fn a_damaged_companion_is_named_and_the_model_is_not_blamed() {
    let sandbox = with_one_of_each();
    sandbox.edit("lora.gguf", |bytes| bytes.truncate(bytes.len() - 100));
    assert_eq!(verdict(&sandbox, "m.gguf --with lora.gguf"), ["companion-mismatch"]);
    let run = sandbox.gguf("verify m.gguf --with lora.gguf -v").says("gguf verify lora.gguf");
    run.never_says("gguf repair");
}

#[test]
fn a_model_and_a_draft_may_be_sets_and_a_projector_may_not() {
    let sandbox = with_one_of_each();
    let write_set = |name: &str, model: &Model, first: usize| {
        let shards = files(&model.split(&[first, model.tensors.len() - first]));
        for (number, bytes) in (1..).zip(shards) {
            sandbox.write(format!("{name}/{name}-0000{number}-of-00002.gguf"), bytes);
        }
    };
    write_set("m", &llama(), 0);
    write_set("draft", &llama(), 5);
    write_set("mmproj", &projector(32), 2);
    assert_eq!(verdict(&sandbox, "m --with lora.gguf --with draft"), PASS);
    sandbox.gguf("verify m --with mmproj").exits(1).says("gguf merge mmproj");

    sandbox.remove("draft/draft-00002-of-00002.gguf");
    sandbox.gguf("verify m --with draft").exits(1).says("draft-00002-of-00002.gguf");
    // The weights of the missing shard must not be reported as absent from the model.
    sandbox.remove("m/m-00002-of-00002.gguf");
    assert_eq!(verdict(&sandbox, "m --with lora.gguf"), ["shard-missing"]);
}
