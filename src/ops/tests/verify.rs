//! `verify` on the misbehaving disk.

use std::io::ErrorKind;

use super::{SHARDS, SUMS, WHOLE};
use crate::Code;
use crate::ops::verify::verify_on;
use crate::ops::{Depth, VerifyOptions};
use crate::source::OllamaFolder;
use crate::storage::simulated::{Disk, Fault, SimulatedFileSystem};

#[test]
fn verify_never_passes_what_it_could_not_read() {
    let mut options = VerifyOptions::new(["/in"]);
    options.require_checksums = true;
    let verified = |fault| {
        let mut disk = Disk::default();
        SHARDS.iter().for_each(|(path, data)| disk.put(path, data));
        disk.put("/in/SHA256SUMS", SUMS);
        disk.edit(SHARDS[2].0, |data| data[2000] ^= 1);
        disk.fault = fault;
        let fs = SimulatedFileSystem::new(disk);
        let verdicts: Vec<_> = verify_on(&fs, &options, &()).unwrap().collect();
        (verdicts[0].failure().map(|failure| failure.code), fs.disk().calls)
    };
    let (code, calls) = verified(Fault::None);
    assert_eq!(code, Some(Code::ChecksumMismatch));
    for (number, call) in calls.iter().enumerate() {
        let code = verified(Fault::FailCall(number, ErrorKind::Other)).0;
        assert!(
            matches!(code, Some(Code::Io | Code::ChecksumMismatch)),
            "{call} {number}: {code:?}"
        );
    }
}

#[test]
fn the_work_on_a_store_of_ollama_grows_only_as_its_models_do() {
    let calls_for = |count: usize, of_the_folder: bool| {
        let mut disk = Disk::default();
        let root = OllamaFolder::all(&SimulatedFileSystem::new(disk.clone())).remove(0).root;
        for number in 0..count {
            let digest = format!("{number:064x}");
            let layer = serde_json::json!({
                "mediaType": "application/vnd.ollama.image.model",
                "digest": format!("sha256:{digest}"),
            });
            let tree = ["manifests-v2/ollama.com", "manifests/registry.ollama.ai"][number % 2];
            let manifest = serde_json::json!({ "layers": [layer] }).to_string();
            disk.put(root.join(format!("{tree}/library/m{number}/latest")), manifest.as_bytes());
            disk.put(root.join(format!("blobs/sha256-{digest}")), WHOLE);
        }
        let mut options =
            VerifyOptions::new([if of_the_folder { root } else { "ollama://".into() }]);
        (options.recursive, options.depth) = (true, Depth::Quick);
        let fs = SimulatedFileSystem::new(disk);
        let passed = verify_on(&fs, &options, &()).unwrap().filter(|v| v.failure().is_none());
        assert_eq!(passed.count(), count);
        fs.disk().calls
    };
    let lists = |calls: &[&str]| calls.iter().filter(|&&call| call == "list").count();
    for of_the_folder in [false, true] {
        let (few, many) = (calls_for(10, of_the_folder), calls_for(40, of_the_folder));
        assert!(many.len() <= 4 * few.len(), "{} calls, then {}", few.len(), many.len());
        // One listing may be long, so by its name each model may add only that of its own folder.
        assert!(of_the_folder || lists(&many) - lists(&few) == 30);
    }
}
