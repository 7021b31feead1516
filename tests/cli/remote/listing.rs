//! `list` on a server: its rows, their names, and what they cost.

use serde_json::{Value as Json, json};

use super::*;
use crate::listing::{
    BYTES_PER_TOKEN, add_to_ollama, at_home, cache, each, model, named, projector, write_set,
};
use crate::support::model::Value;
use crate::support::{assert_snapshot, sha256};

const PARAMETERS_PER_BLOCK: u64 = 32 * 64;
const TAGS: [&str; 8] = ["Q2_K", "Q3_K_M", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0", "F16"];

/// Adds tokens, their types and merges, which take about `bytes` together.
fn with_vocabulary(model: Model, bytes: usize) -> Model {
    let count = bytes / 100;
    let words = |kind: &str| {
        Value::Array(8, (0..count).map(|n| format!("{kind}{n:039}").as_str().into()).collect())
    };
    (model.with_key("tokenizer.ggml.tokens", words("t")))
        .with_key("tokenizer.ggml.token_type", Value::Array(4, vec![1.into(); count]))
        .with_key("tokenizer.ggml.merges", words("m"))
}

/// The JSON of a listing, the bytes of files that it fetched, and its requests for files.
fn cost_of(sandbox: &Sandbox, hub: &Hub, place: &str) -> (Json, u64, usize) {
    hub.play(|_| None);
    let json = at_home(sandbox, &format!("list {place} --ctx 32k --json")).ok().json();
    let state = hub.state();
    let requests = state.requests.iter().filter(|request| !request.path.starts_with("/api/"));
    (json, state.bytes_sent, requests.count())
}

#[test]
fn eight_quantizations_cost_one_vocabulary_wherever_their_keys_are() {
    let base = with_vocabulary(model("llama", 4, 16), 4_000_000);
    let (sandbox, hub) = serving(|sandbox| {
        for (number, tag) in TAGS.into_iter().enumerate() {
            // Names of different lengths move the vocabulary, and every other file has its keys after it.
            let mut quantized = base.clone();
            quantized
                .keys
                .insert(1, ("general.name".into(), tag.repeat(number + 1).as_str().into()));
            if number % 2 == 1 {
                quantized.keys.rotate_left(7);
            }
            quantized.set("llama.attention.head_count_kv", number as u32 + 1);
            quantized.tensors.push(Tensor::floats("output.weight", 100_000 * (number + 1)));
            sandbox.write(format!("hub/m-{tag}.gguf"), quantized.bytes());
        }
    });
    let (json, bytes, requests) = cost_of(&sandbox, &hub, "hf://user/repo");
    assert_eq!(each(&json["models"], "name"), json!(TAGS));
    for (number, row) in (1..).zip(json["models"].as_array().unwrap()) {
        assert_eq!(row["cache"], 4 * number * BYTES_PER_TOKEN / 2 * 32768);
        assert_eq!(row["parameter_count"], 4 * PARAMETERS_PER_BLOCK + 100_000 * number);
    }
    assert!(bytes < 5_500_000 && requests <= 32, "{bytes} bytes in {requests} requests");
}

#[test]
fn a_vocabulary_that_only_starts_like_a_known_one_is_read() {
    let base = with_vocabulary(model("llama", 2, 16), 400_000);
    let (sandbox, _hub) = serving(|sandbox| {
        for (extra, tag) in TAGS[..3].iter().enumerate() {
            let mut changed = base.clone();
            let Value::Array(_, tokens) = &mut changed.keys[6].1 else {
                panic!("these are the tokens")
            };
            tokens[3000] = "x".repeat(40 + 48 * extra).as_str().into();
            changed.tensors.push(Tensor::floats("output.weight", 1000 * (extra + 1)));
            sandbox.write(format!("hub/m-{tag}.gguf"), changed.bytes());
        }
    });
    let json = at_home(&sandbox, "list hf://user/repo --json").ok().json();
    assert_eq!(each(&json["models"], "parameter_count"), json!([5096, 6096, 7096]));
}

#[test]
fn many_sets_cost_the_tables_of_one_set_for_each_model() {
    let (sandbox, hub) = serving(|sandbox| {
        for number in 0..25 {
            let (blocks, size) = if number < 20 { (60, "big") } else { (30, "small") };
            let quantized = with_vocabulary(model("llama", blocks, [8, 16][number % 2]), 1_000_000);
            write_set(
                sandbox,
                &format!("hub/{size}/{size}-Q{number}_K"),
                &quantized,
                [30, 10, 15][number % 3],
            );
        }
    });
    let (json, bytes, requests) = cost_of(&sandbox, &hub, "hf://user/repo");
    for number in 0..25 {
        let (row, blocks) =
            (named(&json, &format!("Q{number}_K")), if number < 20 { 60 } else { 30 });
        assert_eq!(row["parameter_count"], blocks * PARAMETERS_PER_BLOCK);
        assert_eq!(row["cache"], blocks * BYTES_PER_TOKEN * 32768);
        let error = row["bits_per_weight"].as_f64().unwrap() / [8.5, 16.0][number % 2] - 1.0;
        assert!(error.abs() < 0.1, "{row:#}");
    }
    let derived = each(&json["models"], "derived");
    assert_eq!(derived.as_array().unwrap().iter().filter(|&is| is == false).count(), 2);
    assert!(
        bytes < 6_000_000 && requests <= 25 * 4 + 2 * 9 * 2 + 4,
        "{bytes} bytes in {requests} requests"
    );
    let screen = at_home(&sandbox, "list hf://user/repo").ok();
    screen.says("llama 61,440").says("llama 122,880").never_says("parameters.");
}

fn serving_many() -> (Sandbox, Hub) {
    serving(|sandbox| {
        let of = |name: &str, bits| model("llama", 6, bits).with_key("general.name", name);
        sandbox.write("hub/m-Q4_K_M.gguf", of("plain", 8).bytes());
        write_set(sandbox, "hub/UD-Q4_K_M/m-UD-Q4_K_M", &of("dynamic", 8), 3);
        sandbox.write("hub/m-F16.gguf", of("half", 16).bytes());
        write_set(sandbox, "hub/m-BF16", &of("brain", 16), 2);
        sandbox.write("hub/mmproj-F16.gguf", projector(100));
        sandbox.write("hub/mmproj-F32.gguf", projector(200));
        sandbox.write("hub/imatrix_m.gguf", Model::of(1).bytes());
        sandbox.write("hub/README.md", "text");
    })
}

#[test]
fn each_place_in_a_repository_gives_its_rows() {
    let (sandbox, hub) = serving_many();
    let screen = at_home(&sandbox, "list hf://user/repo --ctx 32k").ok().stdout();
    assert_snapshot("list-repository", &screen);
    let pinned = format!("hf://user/repo@{}", commit_id(0));
    for (place, names, companions) in [
        ("hf://user/repo", json!(["Q4_K_M", "UD-Q4_K_M", "F16", "BF16"]), 3),
        (&pinned, json!(["Q4_K_M", "UD-Q4_K_M", "F16", "BF16"]), 3),
        ("hf://user/repo:q4_k_m", json!(["Q4_K_M"]), 1),
        ("hf://user/repo/UD-Q4_K_M", json!(["UD-Q4_K_M"]), 0),
        ("hf://user/repo/m-BF16-00002-of-00002.gguf", json!(["BF16"]), 0),
        (
            &format!("{}/plain/m-BF16-00001-of-00002.gguf", hub.files_url),
            json!(["m-BF16-00001-of-00002.gguf"]),
            0,
        ),
    ] {
        let json = at_home(&sandbox, &format!("list {place} --json")).ok().json();
        assert_eq!(each(&json["models"], "name"), names, "{place}");
        assert_eq!(json["companions"].as_array().unwrap().len(), companions, "{place}");
        assert_addresses_mean_their_rows(&sandbox, &json);
    }
    let signed = format!("list {}/plain/m-F16.gguf?key=secret", hub.files_url);
    at_home(&sandbox, &signed).ok().says("16.00").never_says("secret").never_says("gguf download");
    sandbox.refuses("list hf://user/repo:Q5_0", 3, "no-such-path");
    sandbox.refuses("list hf://user/other", 3, "no-such-path");

    let needs =
        sandbox.gguf("inspect hf://user/repo:F16 --memory --json").ok().json()["memory"].clone();
    assert_eq!(
        needs["projector"],
        json!({ "path": "hf://user/repo/mmproj-F16.gguf", "bytes": 400 })
    );
    assert_eq!(needs["weights"], 6 * 4096 + 400);
}

#[track_caller]
fn assert_addresses_mean_their_rows(sandbox: &Sandbox, json: &Json) {
    for row in json["models"].as_array().unwrap() {
        let address = row["address"].as_str().unwrap();
        let opened = sandbox.gguf(&format!("inspect {address} --json")).ok().json();
        for (ours, theirs) in [
            ("bytes", "total_bytes"),
            ("parameter_count", "parameter_count"),
            ("bits_per_weight", "bits_per_weight"),
        ] {
            assert_eq!(row[ours], opened[theirs], "{address}");
        }
    }
}

#[test]
fn a_name_is_as_long_as_it_must_be_to_mean_one_model() {
    let (sandbox, _hub) = serving(|sandbox| {
        let names = ["x-0.6B-Q8_0", "x-1.7B-Q8_0", "old/y-Q4_0", "new/y-Q4_0", "a/b/z", "c/b/z"];
        for (blocks, name) in (1..).zip(names) {
            sandbox.write(format!("hub/{name}.gguf"), model("llama", blocks, 8).bytes());
        }
    });
    let json = at_home(&sandbox, "list hf://user/repo --json").ok().json();
    let names = json!(["0.6B-Q8_0", "1.7B-Q8_0", "old", "new", "a/b/z.gguf", "c/b/z.gguf"]);
    assert_eq!(each(&json["models"], "name"), names);
    assert_addresses_mean_their_rows(&sandbox, &json);
}

#[test]
fn a_model_that_cannot_be_read_gets_its_reason_and_fails_no_other() {
    let whole = model("llama", 6, 16);
    let (sandbox, hub) = serving(|sandbox| {
        sandbox.write("hub/m-F16.gguf", whole.bytes());
        sandbox.write("hub/m-Q2_K.gguf", "some other file");
        sandbox.write("hub/m-Q3_K.gguf", &whole.bytes()[..100]);
        sandbox.write("hub/m-Q4_K.gguf", &whole.bytes()[..9000]);
        sandbox.remove(&write_set(sandbox, "hub/m-Q5_K", &whole, 3)[1]);
        sandbox.remove(&write_set(sandbox, "hub/m-Q6_K", &whole, 3)[0]);
        sandbox.edit(&write_set(sandbox, "hub/m-Q7_K", &whole, 3)[2], |shard| shard[4] = 9);
        sandbox.write("hub/m-Q8_0.gguf", model("llama", 6, 8).bytes());
    });
    hub.play(|request| {
        request.path.ends_with("Q8_0.gguf").then(|| Fault::Status(403, String::new()))
    });
    let json = at_home(&sandbox, "list hf://user/repo --json").ok().json();
    for (name, code) in [
        ("Q2_K", "not-gguf"),
        ("Q3_K", "truncated"),
        ("Q4_K", "truncated"),
        ("Q5_K", "shard-missing"),
        ("Q6_K", "shard-missing"),
        ("Q7_K", "unsupported-version"),
        ("Q8_0", "permission-denied"),
    ] {
        let row = named(&json, name);
        assert_eq!((&row["problem"]["code"], &row["bits_per_weight"]), (&json!(code), &Json::Null));
    }
    let screen = at_home(&sandbox, "list hf://user/repo").ok().says("lacks 1 of 3 files");
    screen.says("m-Q5_K-00002-of-00003.gguf is missing").says("gguf download hf://user/repo:F16\n");
}

#[test]
fn a_row_says_what_this_machine_has_of_it() {
    let (sandbox, hub) = serving_many();
    let published = |name: &str| sandbox.read(format!("hub/{name}"));
    let shard = |number| format!("UD-Q4_K_M/m-UD-Q4_K_M-0000{number}-of-00003.gguf");
    add_to_ollama(&sandbox, "mine", &[("model", &published("m-Q4_K_M.gguf"))]);
    sandbox.write(shard(1), published(&shard(1)));
    sandbox.write(shard(2), &published(&shard(2))[..500]);
    cache(&sandbox, 'a', "renamed.gguf", &published("m-BF16-00001-of-00002.gguf"));
    let second = published("m-BF16-00002-of-00002.gguf");
    sandbox.write(
        format!("{}/blobs/{}.incomplete", crate::listing::REPO, sha256(&second)),
        &second[..700],
    );
    sandbox.write("home/.lmstudio/models/user/repo/m-F16.gguf", published("m-F16.gguf"));
    // The downloader's record shows that this file of the right length is another version.
    sandbox.write("m-F16.gguf", published("m-F16.gguf"));
    sandbox.write(
        ".cache/huggingface/download/m-F16.gguf.metadata",
        format!("{}\n{}\n", commit_id(7), sha256(b"old")),
    );

    let json = at_home(&sandbox, "list hf://user/repo --json").ok().json();
    let copy = |location, files, bytes| json!([{ "location": location, "files": files, "unfinished_bytes": bytes }]);
    let expected = [
        copy("ollama", 1, 0),
        copy("current-folder", 1, 500),
        copy("lm-studio", 1, 0),
        copy("hub-cache", 1, 700),
    ];
    assert_eq!(each(&json["models"], "copies"), json!(expected));
    at_home(&sandbox, "list hf://user/repo")
        .ok()
        .says("in Ollama's store")
        .says("1 of 3 files and 500 bytes in this folder");

    hub.play(|_| None);
    at_home(&sandbox, "list").ok();
    assert_eq!(hub.state().requests.len(), 0);
}
