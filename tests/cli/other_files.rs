//! Files that are not models are called what they are, and nobody is told to download them again.

use serde_json::json;

use crate::support::model::{Model, Tensor};
use crate::support::{Sandbox, assert_mentions, findings, verdict_on};

#[test]
fn a_file_that_comes_with_a_model_is_not_a_bad_download() {
    let digest = "ab".repeat(32);
    let manifest = format!(
        r#"{{"schemaVersion":2,"config":{{"digest":"sha256:{}"}},"layers":[{{"mediaType":"application/vnd.ollama.image.model","digest":"sha256:{digest}"}}]}}"#,
        "cd".repeat(32)
    );
    let matrix = [&[9, 0, 0, 0, 19, 0, 0, 0][..], b"blk.0.attn_q.weight", &[1, 0, 0, 0]].concat();
    let cut_inside_a_character = format!("a{}", "é".repeat(600));
    let blob = format!("store/blobs/sha256-{digest}");
    for (name, content, what) in [
        ("store/manifests/registry.ollama.ai/library/m/latest", manifest.as_bytes(), &*blob),
        (&blob, b"{{ .Prompt }}", "the template, license or settings of an Ollama model"),
        ("imatrix.dat", &matrix, "importance matrix"),
        ("calibration.gguf", &matrix, "importance matrix"),
        ("config.json", b"{}", "settings"),
        ("README.md", b"<html>", "a document"),
        ("chat_template.jinja", b"{% if a %}", "a chat template"),
        ("m.gguf.sha256", b"0123", "a list of checksums"),
        ("tokenizer.model", b"\n\x0e\n\x05<unk>", "a tokenizer"),
        ("model.safetensors", b"\x02\0\0\0\0\0\0\0{}", "convert"),
        ("m.gguf.gz", b"\x1f\x8b\x08\0", "unpack"),
        ("notes", cut_inside_a_character.as_bytes(), "it is text"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(name, content);
        let json = sandbox.refuses(&format!("verify {name}"), 1, "not-gguf");
        assert_eq!(json["models"][0]["download_again"], json!([]), "{name}");
        for verb in ["verify", "inspect", "merge"] {
            sandbox.gguf(&format!("{verb} {name}")).exits(1).says(what).never_says("again");
        }
    }
}

#[test]
fn text_under_a_models_name_is_still_a_bad_download() {
    for name in ["m.gguf", "m.gguf?download=true"] {
        let sandbox = Sandbox::new();
        sandbox.write(name, r#"{"error":"Entry not found"}"#);
        let json = sandbox.refuses(&format!("verify {name}"), 1, "not-gguf");
        assert_eq!(json["models"][0]["download_again"], json!([name]));
    }
}

#[test]
fn a_header_of_zeros_has_two_causes() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", [[0; 2048], [1; 2048]].concat());
    let json = sandbox.refuses("verify m.gguf", 1, "not-gguf");
    assert_eq!(findings(&json["models"][0]), [("not-gguf", "m.gguf")]);
    assert_mentions(&json, "a download, a quantize or a merge did not finish");
}

#[test]
fn names_and_dims_that_llama_cpp_cannot_hold_get_a_warning() {
    let named = |names: [&str; 2]| Model::new(names.map(|name| Tensor::floats(name, 8)).into());
    for model in [
        named(["a\0b", "a\0c"]),
        named(["a\0b", "a"]),
        Model::new(vec![Tensor::new("a", &[0, 1 << 63], 0, 0)]),
    ] {
        assert_eq!(verdict_on(&model), ["warning llama-incompatible"]);
    }
    assert_eq!(verdict_on(&named(["a\0b", "b\0b"])), [""; 0]);
}
