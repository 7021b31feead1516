//! `gguf edit`, and the same changes on `merge` and `split`.

mod changes;
mod checksums;
mod files;
mod finalizing;
mod hints;
mod interruption;
mod links;
mod mounts;
mod peers;
mod renaming;
mod several;
mod templates;

use serde_json::Value as Json;

use crate::support::Sandbox;
use crate::support::llama::llama;
use crate::support::model::Model;

/// With `m.gguf`, and the bytes of that file.
fn with_model(model: &Model) -> (Sandbox, Vec<u8>) {
    let (sandbox, bytes) = (Sandbox::new(), model.bytes());
    sandbox.write("m.gguf", &bytes);
    (sandbox, bytes)
}

fn with_llama() -> (Sandbox, Vec<u8>) {
    with_model(&llama().with_key("general.name", "tiny"))
}

/// A valid template of this length.
pub fn template(len: usize) -> String {
    format!("{{{{ 1 }}}}{}", "x".repeat(len - 7))
}

/// `null` if the model has no such key.
#[track_caller]
pub fn value_of(sandbox: &Sandbox, model: &str, key: &str) -> Json {
    sandbox.gguf(&format!("inspect {model} --json --full")).ok().json()["metadata"][key]["value"]
        .take()
}

/// The second writer shows what the file must be, apart from its padding key.
#[track_caller]
fn assert_is(sandbox: &Sandbox, file: &str, expected: &Model) {
    let run = sandbox.gguf(&format!("edit {file} --no-padding -o canonical --force"));
    run.ok();
    assert!(sandbox.read("canonical") == expected.bytes(), "{file} is another model");
    sandbox.shell("rm -f canonical canonical.undo").ok();
}
