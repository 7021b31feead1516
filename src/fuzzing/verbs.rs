//! The fuzz targets that run whole verbs in a scratch folder. They reach the parsers that need a
//! model or a file, and all that is done with what those have accepted.

use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::check::memory::CacheSettings;
use crate::ops::{self, Change, Depth, EditOptions, InspectOptions, NameFilter, VerifyOptions};
use crate::source::{OllamaFolder, OllamaName};
use crate::storage::LocalFileSystem;

const WHOLE: &[u8] = include_bytes!("../../fixtures/whole/tiny.gguf");
const SHARDS: [&[u8]; 3] = [
    include_bytes!("../../fixtures/tiny/tiny-00001-of-00003.gguf"),
    include_bytes!("../../fixtures/tiny/tiny-00002-of-00003.gguf"),
    include_bytes!("../../fixtures/tiny/tiny-00003-of-00003.gguf"),
];

fn write(folder: &TempDir, name: &str, bytes: &[u8]) -> PathBuf {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

fn verify(options: &VerifyOptions) {
    for verdict in ops::verify(options, &()).into_iter().flatten() {
        black_box(verdict.summary());
    }
}

fn verify_quickly(model: &Path, expect: Vec<(String, String)>) {
    verify(&VerifyOptions { depth: Depth::Quick, expect, ..VerifyOptions::new([model]) });
}

fn plan_an_edit(model: &Path, change: Change) {
    let mut options = EditOptions::new([model]);
    (options.write.dry_run, options.write.changes) = (true, vec![change]);
    let _ = black_box(ops::edit(&options, &()));
}

/// Any file can be verified and inspected. That includes the loader check, the memory that a model
/// needs, shards that were joined, and the diagnosis of a file that is not GGUF.
pub fn model(bytes: &[u8]) {
    let folder = TempDir::new().unwrap();
    let path = write(&folder, "m.gguf", bytes);
    verify(&VerifyOptions::new([&path]));

    let mut options = InspectOptions::new([&path]);
    options.stats = Some(NameFilter::default());
    if let Ok(inspection) = ops::inspect(&options, &()) {
        let memory = inspection.memory(CacheSettings::for_context(None));
        let _ = black_box((inspection.summary(), memory));
    }
    let _ = black_box(ops::list(&ops::ListOptions::new(&path), &()));
}

/// Any text can be a chat template. The plan of an edit runs the `chat` check on its result.
pub fn chat_template(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let folder = TempDir::new().unwrap();
    let mut options = EditOptions::new([write(&folder, "m.gguf", WHOLE)]);
    let settings = [
        "tokenizer.ggml.tokens[1]=<|im_start|>",
        "tokenizer.ggml.tokens[2]=<|im_end|>",
        &format!("tokenizer.chat_template:string= {text}"),
    ];
    options.write.changes = settings.map(|setting| Change::parse_set(setting).unwrap()).into();
    options.write.dry_run = true;
    let _ = black_box(ops::edit(&options, &()));
}

/// Any text can be given to `--set`, `--token`, `--remove`, `--expect`, `--get` and `--match`.
pub fn argument(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let folder = TempDir::new().unwrap();
    let path = write(&folder, "m.gguf", WHOLE);

    // The fuzzer must not choose which file of this machine is read.
    let set = Change::parse_set(text).ok().filter(|set| matches!(set, Change::Set { .. }));
    let others = [Change::parse_token(text).ok(), Some(Change::Remove(text.into()))];
    for change in others.into_iter().chain([set]).flatten() {
        plan_an_edit(&path, change);
    }
    if let Some((key, value)) = text.split_once('=') {
        verify_quickly(&path, vec![(key.into(), value.into())]);
    }
    let inspection = ops::inspect(&InspectOptions::new([&path]), &()).unwrap();
    black_box((inspection.look_up(text).is_ok(), NameFilter::new([text]).matches(bytes)));
}

/// Any file can be given as a chat template, in Jinja or JSON, and as the items of an array.
pub fn text_file(bytes: &[u8]) {
    let folder = TempDir::new().unwrap();
    let (model, path) = (write(&folder, "m.gguf", WHOLE), write(&folder, "text", bytes));
    plan_an_edit(&model, Change::ChatTemplate(path.clone()));
    let (key, value_type) = ("my.list".into(), Some("[string]".into()));
    plan_an_edit(&model, Change::SetFromFile { key, value_type, path });
}

/// Hugging Face's client and Ollama may have left anything in their records.
pub fn download_record(bytes: &[u8]) {
    let folder = TempDir::new().unwrap();
    write(&folder, ".cache/huggingface/download/m.gguf.metadata", bytes);
    write(&folder, ".cache/huggingface/trees/commit.json", bytes);
    verify(&VerifyOptions::new([write(&folder, "m.gguf", WHOLE)]));

    write(&folder, "manifests/registry.ollama.ai/library/m/latest", bytes);
    let store = OllamaFolder::at(&LocalFileSystem, folder.path());
    let model = store.model(&OllamaName::parse("m").unwrap()).unwrap();
    for blob in model.components().flat_map(|component| &component.blobs) {
        assert_eq!(blob.path.parent(), Some(&*folder.path().join("blobs")));
    }
}

/// The shards of a set may have any names. Each line is one name.
pub fn file_names(bytes: &[u8]) {
    let folder = TempDir::new().unwrap();
    let text = String::from_utf8_lossy(bytes);
    let names = text.lines().filter(|name| !name.contains(['/', '\\', ':'])).take(6);
    for (name, shard) in names.zip(SHARDS.iter().cycle()) {
        // The file system refuses some names, and then that shard is missing.
        let _ = fs::write(folder.path().join(name), shard);
    }
    verify_quickly(folder.path(), Vec::new());
}
