//! The newer layouts of Ollama's store: `manifests-v2`, lists of manifests, and shards.

use serde_json::{Value, json};

use crate::support::llama::llama;
use crate::support::model::{Model, files};
use crate::support::{Run, Sandbox, assert_mentions, sha256, whole};

const WALKS: [&str; 2] = ["verify -r ollama://", "verify -r ollama"];

fn blob_path(bytes: &[u8]) -> String {
    format!("ollama/blobs/sha256-{}", sha256(bytes))
}

/// Stores the bytes, and returns their digest.
fn blob(sandbox: &Sandbox, bytes: &[u8]) -> String {
    sandbox.write(blob_path(bytes), bytes);
    format!("sha256:{}", sha256(bytes))
}

fn manifest(sandbox: &Sandbox, layers: &[(&str, &[u8])]) -> Value {
    let layer = |(kind, bytes): &(&str, &[u8])| {
        let media_type = format!("application/vnd.ollama.image.{kind}");
        json!({ "mediaType": media_type, "digest": blob(sandbox, bytes) })
    };
    json!({ "schemaVersion": 2, "layers": Vec::from_iter(layers.iter().map(layer)) })
}

fn of_shards(sandbox: &Sandbox, sets: &[(&str, &[Vec<u8>])]) -> Value {
    let layers = sets.iter().flat_map(|(kind, shards)| shards.iter().map(|s| (*kind, &s[..])));
    manifest(sandbox, &Vec::from_iter(layers))
}

fn list_of(entries: &[Value]) -> Value {
    json!({ "mediaType": "application/vnd.ollama.manifest.list.v2+json", "manifests": entries })
}

fn by_digest(sandbox: &Sandbox, runner: &str, format: &str, manifest: &Value) -> Value {
    let digest = blob(sandbox, manifest.to_string().as_bytes());
    json!({ "runner": runner, "format": format, "digest": digest })
}

fn entry(name: &str) -> String {
    format!("ollama/manifests-v2/ollama.com/library/{name}/latest")
}

/// Names a manifest with a copy of it, as Ollama does where it cannot make links.
fn name(sandbox: &Sandbox, name: &str, manifest: &Value) {
    sandbox.write(entry(name), manifest.to_string());
}

fn shards(label: &str) -> (Vec<Vec<u8>>, Vec<u8>) {
    let mut model = Model::of(6).with_key("general.name", label);
    model.tensors.iter_mut().for_each(|tensor| tensor.data[0] = label.as_bytes()[0]);
    (files(&model.split(&[2, 2, 2])), model.bytes())
}

fn model_named(label: &str) -> Vec<u8> {
    llama().with_key("general.name", label).bytes()
}

#[track_caller]
fn leaves_blobs_alone(run: Run) -> Run {
    let words = ["delete", "rename", "correct name", "gguf repair", "download it", "remove one"];
    words.into_iter().fold(run, Run::never_says)
}

#[test]
#[cfg(unix)]
fn the_new_tree_comes_first_and_a_name_in_both_is_one_model() {
    let sandbox = Sandbox::new();
    let (old, new) = (model_named("older"), model_named("newer"));
    let old_manifest = manifest(&sandbox, &[("model", &old)]).to_string();
    sandbox.write("ollama/manifests/registry.ollama.ai/library/M/latest", old_manifest);
    let text = manifest(&sandbox, &[("model", &new)]).to_string();
    blob(&sandbox, text.as_bytes());
    sandbox.symlink(&entry("m"), format!("../../../../blobs/sha256-{}", sha256(text.as_bytes())));
    for address in ["m", "m:LATEST", "ollama.com/library/m", "registry.ollama.ai/library/m"] {
        sandbox.gguf(&format!("inspect ollama://{address}")).ok().says("newer");
    }
    let json = sandbox.gguf("verify -r ollama:// --json").ok().json();
    assert_eq!(json["models"].as_array().unwrap().len(), 1);

    // This damage leaves valid JSON, which names no weights.
    let stored = blob_path(text.as_bytes());
    sandbox.write(&stored, text.replace("image.model", "image.modem"));
    for walk in WALKS {
        sandbox.gguf(walk).exits(1).says("not a valid Ollama manifest").says("ollama://m:latest");
    }
    sandbox.remove(&stored);
    sandbox.gguf("inspect ollama://m").ok().says("older");
    sandbox.gguf("verify -r ollama://").ok();
    sandbox.remove("ollama/manifests/registry.ollama.ai/library/M/latest");
    for walk in WALKS {
        sandbox.gguf(walk).exits(1).says("its manifest is missing");
    }
}

#[test]
fn every_spelling_of_a_host_is_found() {
    let sandbox = Sandbox::new();
    let text = manifest(&sandbox, &[("model", &whole())]).to_string();
    sandbox.write("ollama/manifests-v2/host%3A5000/us/a/v1", &text);
    sandbox.write("ollama/manifests/ollama.com/library/b/latest", &text);
    sandbox.gguf("verify ollama://host:5000/us/a:v1 ollama://b").ok();
    let run = sandbox.gguf("verify -r ollama://").ok().says("2 models");
    run.says("ollama://host:5000/us/a:v1").says("ollama://b:latest");
}

#[test]
fn a_list_means_the_best_runner_that_was_pulled_and_a_walk_checks_them_all() {
    let sandbox = Sandbox::new();
    let (bundled, converted) = (model_named("bundled"), model_named("converted"));
    let for_mlx = manifest(&sandbox, &[("tensor", b"safetensors")]);
    let for_llama_cpp = manifest(&sandbox, &[("model", &converted)]);
    let mut inline = manifest(&sandbox, &[("model", &bundled)]);
    inline["runner"] = "ggml".into();
    let entries = [
        by_digest(&sandbox, "mlx", "safetensors", &for_mlx),
        inline,
        by_digest(&sandbox, "llamacpp", "gguf", &for_llama_cpp),
    ];
    name(&sandbox, "m", &list_of(&entries));
    sandbox.gguf("inspect ollama://m").ok().says("converted");
    for bytes in [&bundled, &converted] {
        sandbox.corrupt(&blob_path(bytes));
        for walk in WALKS.into_iter().chain(["verify -r ollama://m"]) {
            leaves_blobs_alone(sandbox.gguf(walk).exits(1).says("ollama://m:latest"));
        }
        blob(&sandbox, bytes);
    }

    let child = blob_path(for_llama_cpp.to_string().as_bytes());
    sandbox.write(&child, "{");
    assert_mentions(&sandbox.refuses("inspect ollama://m", 1, "no-model"), "not a valid");
    sandbox.gguf("verify -r ollama://").exits(1).says("not a valid").says("1 passed");
    sandbox.remove(&child);
    sandbox.gguf("inspect ollama://m").ok().says("bundled");
    sandbox.gguf("verify -r ollama://").ok();
    sandbox.remove(blob_path(&bundled).as_str());
    assert_mentions(&sandbox.refuses("inspect ollama://m", 1, "no-model"), "has no GGUF file");
    sandbox.remove(&blob_path(for_mlx.to_string().as_bytes()));
    sandbox.gguf("verify -r ollama://").exits(1).says("none of its files");
}

#[test]
fn manifests_among_the_layers_are_not_weights() {
    let sandbox = Sandbox::new();
    let mut old_style = manifest(&sandbox, &[("model", &whole())]);
    let digest = blob(&sandbox, old_style.to_string().as_bytes());
    for kind in ["docker.distribution.manifest.v2+json", "ollama.manifest.list.v2+json"] {
        let layer = json!({ "mediaType": format!("application/vnd.{kind}"), "digest": digest });
        old_style["layers"].as_array_mut().unwrap().push(layer);
    }
    sandbox.write("ollama/manifests/registry.ollama.ai/library/m/latest", old_style.to_string());
    name(&sandbox, "cloud", &json!({ "config": {}, "layers": null }));
    for walk in WALKS {
        let json = sandbox.gguf(&format!("{walk} --json")).ok().json();
        assert_eq!(json["models"].as_array().unwrap().len(), 1);
    }
    sandbox.gguf("merge ollama://m -v").ok().never_says("left out");
}

#[test]
fn shards_open_as_one_set() {
    let sandbox = Sandbox::new();
    let [(a, whole_a), (b, _), (draft, whole_draft)] = ["a", "b", "draft"].map(shards);
    name(&sandbox, "a", &of_shards(&sandbox, &[("model", &a), ("draft", &draft)]));
    name(&sandbox, "b", &of_shards(&sandbox, &[("model", &b)]));
    let json = sandbox.gguf("verify ollama://a --require-checksums --json").ok().json();
    assert_eq!(json["models"][0]["path"], "ollama://a:latest");
    for walk in WALKS {
        let run = sandbox.gguf(walk).ok().says("3 models").says("ollama://a:latest (draft)");
        leaves_blobs_alone(run).never_says("cannot find it");
    }
    sandbox.gguf("merge ollama://a -v").ok().says("3 of 3 match").says("left out");
    assert!(sandbox.read("a-latest.gguf") == whole_a);
    sandbox.gguf("merge ollama://a:latest/draft-a-latest-00002-of-00003.gguf").ok();
    assert!(sandbox.read("draft-a-latest.gguf") == whole_draft);
    sandbox.gguf(&format!("merge {} -o by-path.gguf", blob_path(&a[1]))).ok();
    assert!(sandbox.read("by-path.gguf") == whole_a);
    let json = sandbox.refuses("inspect ollama://a:latest/x.gguf", 3, "no-such-path");
    assert_mentions(&json, "a-latest-00001-of-00003.gguf");
}

#[test]
fn a_copy_of_shards_that_failed_is_finished_by_the_printed_command() {
    let (sandbox, (set, whole)) = (Sandbox::new(), shards("m"));
    name(&sandbox, "m", &of_shards(&sandbox, &[("model", &set)]));
    sandbox.corrupt(&blob_path(&set[2]));
    sandbox.gguf("merge ollama://m").exits(1).says("ollama rm m:latest");
    assert!(!sandbox.exists("m-latest.gguf"));
    blob(&sandbox, &set[2]);
    let report = sandbox.gguf("verify m-latest.gguf.partial").stdout();
    let command = report.lines().find_map(|line| line.split_once("gguf merge")).unwrap().1;
    sandbox.shell(&format!("$GGUF merge{command}")).ok();
    assert!(sandbox.read("m-latest.gguf") == whole);
}

#[test]
fn no_damage_is_skipped_and_no_advice_touches_a_blob() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| bytes[0] = b'x',
        |bytes| bytes.truncate(bytes.len() - 100),
        |bytes| bytes.extend([7; 100]),
        Vec::clear,
    ];
    let (sandbox, (set, _)) = (Sandbox::new(), shards("set"));
    let (single, projector) = (model_named("single"), model_named("projector"));
    name(&sandbox, "set", &of_shards(&sandbox, &[("model", &set)]));
    name(&sandbox, "one", &manifest(&sandbox, &[("model", &single), ("projector", &projector)]));
    for bytes in [&set[0], &set[1], &single, &projector] {
        for damage in damages {
            sandbox.edit(&blob_path(bytes), damage);
            for walk in WALKS {
                let run = sandbox.gguf(walk).exits(1).says("ollama pull").says("1 failed");
                leaves_blobs_alone(run).never_says("lacks shard");
            }
            blob(&sandbox, bytes);
        }
        sandbox.remove(&blob_path(bytes));
        for walk in WALKS {
            leaves_blobs_alone(sandbox.gguf(walk).exits(1).says("is missing").says("ollama pull"));
        }
        blob(&sandbox, bytes);
    }
    let swapped = [&set[1], &set[0], &set[2]].map(Vec::clone);
    name(&sandbox, "set", &of_shards(&sandbox, &[("model", &swapped)]));
    for walk in WALKS {
        leaves_blobs_alone(sandbox.gguf(walk).exits(1));
    }
}

#[test]
fn the_advice_for_a_wrong_key_edits_a_copy_of_the_blob() {
    let sandbox = Sandbox::new();
    let faulty = llama().with_key("llama.attention.head_count_kv", 4).bytes();
    name(&sandbox, "m", &manifest(&sandbox, &[("model", &faulty)]));
    let json = sandbox.gguf("verify -r ollama --json").ok().json();
    let hint = json["models"][0]["findings"][0]["hint"].as_str().unwrap();
    sandbox.shell(&hint.replacen("gguf", "$GGUF", 1)).ok();
    sandbox.gguf("verify edited.gguf --strict").ok();
    assert!(sandbox.read(blob_path(&faulty)) == faulty);
}

#[test]
fn a_tag_may_be_the_name_of_a_file() {
    let sandbox = Sandbox::new();
    let text = manifest(&sandbox, &[("model", &whole())]).to_string();
    sandbox.write("ollama/manifests-v2/hf.co/us/repo/m-F16.gguf", text);
    for walk in WALKS {
        sandbox.gguf(walk).ok().says("ollama://hf.co/us/repo:m-F16.gguf");
    }
    sandbox.shell("OLLAMA_MODELS='\"ollama\"' $GGUF merge ollama://hf.co/us/repo:m-F16.gguf").ok();
    assert!(sandbox.read("repo-m-F16.gguf") == whole());
}

#[test]
#[cfg(unix)]
fn a_folder_of_manifests_that_cannot_be_read_fails_and_the_others_are_checked() {
    let sandbox = Sandbox::new();
    name(&sandbox, "m", &manifest(&sandbox, &[("model", &whole())]));
    sandbox.symlink("ollama/manifests/hf.co", "on-another-disk");
    for walk in WALKS {
        sandbox.gguf(walk).exits(3).says("manifests/hf.co").says("1 passed");
    }
    sandbox.gguf("verify ollama://M").ok();
}

#[test]
fn a_download_copies_the_shards_and_the_projector_under_names_that_llama_cpp_takes() {
    let (sandbox, (shards, whole)) = (Sandbox::new(), shards("a"));
    let projector = [Model::of(1).with_key("general.architecture", "clip").bytes()];
    name(&sandbox, "m", &of_shards(&sandbox, &[("model", &shards), ("projector", &projector)]));
    let json = sandbox.gguf("download ollama://m -o out --json").ok().json();
    assert_eq!((json["changed"].as_array().unwrap().len(), &json["fetched_bytes"]), (4, &0.into()));
    assert!(sandbox.read("out/mmproj-m-latest.gguf") == projector[0]);
    sandbox.gguf("merge out/m-latest-00001-of-00003.gguf -o m.gguf --require-checksums").ok();
    assert!(sandbox.read("m.gguf") == whole);

    sandbox.corrupt(&blob_path(&shards[1]));
    let run = sandbox.gguf("download ollama://m -o bad").exits(1).says("ollama pull");
    assert!(!sandbox.exists("bad/m-latest-00002-of-00003.gguf"), "{}", run.stderr());
}
