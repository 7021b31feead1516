//! Which checksums count as the publisher's own.

use std::fs;

use super::{Checksums, GivenList};
use crate::Finding;
use crate::discover::Discovery;
use crate::model::Model;
use crate::source::DirCache;
use crate::storage::LocalFileSystem;

const SIDECAR: (&str, &str) = (".cache/huggingface/download/m.gguf.metadata", "commit\n@\n");
const TREE: &str = r#"{"format_version": 1, "files": {"m.gguf": {"lfs_sha256": "@"}}}"#;

/// Whether the checksum of `model` is the publisher's, and the findings. In names and texts, `@` and
/// `%` stand for two checksums. A file called `given` is passed as the user's list.
fn look_up(model: &str, others: &[(&str, &str)]) -> (bool, Vec<Finding>) {
    let folder = tempfile::tempdir().unwrap();
    let expand = |text: &str| text.replace('@', &"ab".repeat(32)).replace('%', &"cd".repeat(32));
    let write = |name: &str, text: &str| {
        let path = folder.path().join(expand(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, expand(text)).unwrap();
        path
    };
    for (name, text) in others {
        write(name, text);
    }
    let found = Discovery::of(&LocalFileSystem, &[write(model, "GGUF")]);
    let dirs = DirCache::new(&LocalFileSystem);
    let model = Model::open(&dirs, &found.candidates[0]);
    let given = GivenList::read(&LocalFileSystem, &folder.path().join("given")).ok();
    let checksums = Checksums::find(&dirs, &model, given.as_ref());
    (checksums.per_file[0].as_ref().unwrap().is_from_publisher, checksums.findings)
}

#[test]
fn the_records_of_the_hub_and_of_ollama_are_the_publishers() {
    assert_eq!(look_up("m.gguf", &[SIDECAR]), (true, vec![]));
    assert_eq!(look_up("m.gguf", &[(".cache/huggingface/trees/c.json", TREE)]), (true, vec![]));
    assert_eq!(look_up("models--u--r/blobs/@", &[]), (true, vec![]));
    assert_eq!(look_up("blobs/sha256-@", &[]), (true, vec![]));
}

#[test]
fn a_list_is_the_publishers_only_if_a_record_agrees_with_it() {
    for name in ["SHA256SUMS", "given"] {
        assert_eq!(look_up("m.gguf", &[(name, "@  m.gguf")]), (false, vec![]));
        assert_eq!(look_up("m.gguf", &[(name, "@  m.gguf"), SIDECAR]), (true, vec![]));
    }
}

#[test]
fn a_given_list_outranks_a_record_without_a_warning() {
    let given = ("given", "%  m.gguf");
    assert_eq!(look_up("m.gguf", &[given, SIDECAR]), (false, vec![]));
    let too_long = "x".repeat(5000);
    assert_eq!(look_up("m.gguf", &[given, (SIDECAR.0, &too_long)]), (false, vec![]));
}
