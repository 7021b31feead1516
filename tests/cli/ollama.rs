//! Models in Ollama's store, by their names.

mod layouts;

use serde_json::json;

use crate::support::{Sandbox, assert_mentions, sha256, whole};

/// `path` is the manifest's. Returns the path of the last layer's blob.
fn add(sandbox: &Sandbox, path: &str, layers: &[(&str, &[u8])]) -> String {
    let (mut entries, mut blob) = (Vec::new(), String::new());
    for (role, bytes) in layers {
        blob = format!("ollama/blobs/sha256-{}", sha256(bytes));
        sandbox.write(&blob, bytes);
        let (kind, digest) = (format!("application/vnd.ollama.image.{role}"), sha256(bytes));
        entries.push(json!({ "mediaType": kind, "digest": format!("sha256:{digest}") }));
    }
    let manifest = json!({ "schemaVersion": 2, "layers": entries });
    sandbox.write(format!("ollama/manifests/{path}"), manifest.to_string());
    blob
}

fn store() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    add(&sandbox, "registry.ollama.ai/library/cloud/latest", &[("params", b"{}")]);
    add(&sandbox, "hf.co/Us/Tiny-GGUF/Q8_0", &[("model", &whole())]);
    let layers = [("template", &b"{{ .Prompt }}"[..]), ("model", &whole())];
    let blob = add(&sandbox, "registry.ollama.ai/library/tiny/latest", &layers);
    (sandbox, blob)
}

#[test]
fn a_name_opens_its_blob_and_the_digest_is_its_checksum() {
    let (sandbox, blob) = store();
    for name in ["tiny", "TINY:Latest", "library/tiny", "hf.co/us/tiny-gguf:q8_0"] {
        sandbox
            .gguf(&format!("verify ollama://{name} --require-checksums -v"))
            .ok()
            .says("1 of 1 match");
    }
    sandbox.gguf("inspect ollama://tiny").ok();
    sandbox.gguf("hash ollama://tiny").ok().says(&sha256(&whole()));
    sandbox.gguf("merge ollama://tiny").ok();
    assert!(sandbox.read("tiny-latest.gguf") == whole());
    sandbox
        .gguf("verify tiny-latest.gguf --against ollama://tiny -v")
        .ok()
        .never_says("not a copy");
    sandbox.gguf(&format!("verify {blob} --against ollama://tiny")).says("not a copy");

    sandbox.corrupt(&blob);
    sandbox.gguf("verify ollama://tiny").exits(1).says(&blob).says("ollama pull");
    let run = sandbox.gguf("merge ollama://tiny -o bad.gguf -v").exits(1);
    run.says("ollama pull").never_says("once more");
    assert!(!sandbox.exists("bad.gguf"));
    sandbox.gguf("verify tiny-latest.gguf --against ollama://tiny").exits(1);
}

#[test]
fn a_copy_that_failed_can_be_finished_or_undone() {
    let (sandbox, blob) = store();
    for flag in [" --abort", ""] {
        sandbox.corrupt(&blob);
        sandbox.gguf("merge ollama://tiny -o m.gguf").exits(1);
        assert!(sandbox.exists("m.gguf.journal"));
        sandbox.write(&blob, whole());
        sandbox.gguf(&format!("merge ollama://tiny -o m.gguf{flag}")).ok();
        assert!(!sandbox.exists("m.gguf.journal") && !sandbox.exists("m.gguf.partial"));
    }
    assert!(sandbox.read("m.gguf") == whole());
}

#[test]
fn a_projector_is_checked_in_a_walk_and_is_named_when_it_is_left_out() {
    let sandbox = Sandbox::new();
    let layers = [("model", &whole()[..]), ("projector", &whole()[..20_000])];
    let projector = add(&sandbox, "registry.ollama.ai/library/eyes/latest", &layers);
    sandbox.gguf("verify -r ollama://").exits(1).says("ollama://eyes:latest (projector)");
    sandbox.gguf("merge ollama://eyes").ok().says(&projector);
}

#[test]
fn the_store_is_never_changed() {
    let (sandbox, blob) = store();
    sandbox.refuses_first("split ollama://tiny --shards 2 --delete-input", 2, "usage");
    sandbox.refuses_first("split ollama://tiny --shards 2 --in-place", 2, "usage");
    sandbox.refuses_first("edit ollama://tiny --set general.name=x", 3, "not-editable");
    sandbox.gguf("edit ollama://tiny --set general.name=x -o mine.gguf").ok();
    sandbox.gguf("split ollama://tiny --shards 2").ok();
    assert!(sandbox.exists("tiny-latest-00002-of-00002.gguf") && sandbox.read(blob) == whole());
}

#[test]
fn a_name_that_leads_to_no_model_is_explained() {
    let (sandbox, blob) = store();
    sandbox.write("ollama/manifests/registry.ollama.ai/library/cut/latest", "{\"layers\": [");
    sandbox.remove(&blob);
    for (name, status, code, words) in [
        ("tiny:8b", 3, "no-such-path", "did you mean ollama://tiny:latest?"),
        ("../../x", 3, "no-such-path", "OLLAMA_MODELS"),
        ("tiny:", 2, "usage", "ollama://NAME[:TAG]"),
        ("cloud", 1, "no-model", "has no GGUF file"),
        ("cut", 1, "no-model", "not a valid Ollama manifest"),
        ("tiny", 1, "shard-missing", "ollama pull tiny:latest"),
    ] {
        assert_mentions(&sandbox.refuses(&format!("inspect ollama://{name}"), status, code), words);
    }
}

#[test]
fn a_walk_shows_names() {
    let (sandbox, blob) = store();
    let json = sandbox.gguf("verify -r ollama --json").ok().json();
    assert_eq!(json["models"][0]["path"], blob);
    assert_eq!(json["models"][0]["name"], "ollama://hf.co/Us/Tiny-GGUF:Q8_0");
    sandbox.gguf("verify -r ollama").ok().says(" ollama://hf.co/Us/Tiny-GGUF:Q8_0: ");
    sandbox.gguf("verify -r ollama://").ok().says("ollama://tiny:latest").says("2 models");
}
