//! Downloads that went wrong in a way that leaves a readable header.

use crate::support::model::{Model, Tensor, files};
use crate::support::{SHARDS, Sandbox, verdict, verdict_on};

const F8_E4M3: u32 = 43;

fn ending_in(type_id: u32) -> Model {
    Model::new(vec![Tensor::floats("a", 8), Tensor::new("b", &[64, 128], type_id, 8192)])
}

#[test]
fn a_file_that_ends_in_an_unknown_type_needs_a_checksum_before_deletion() {
    for cut in [0, 4096] {
        let sandbox = Sandbox::new();
        let names = sandbox.add_shards(&files(&ending_in(99).split(&[1, 1])));
        sandbox.shell("sha256sum set/* > list").ok();
        sandbox.edit(&names[1], |bytes| bytes.truncate(bytes.len() - cut));
        assert!(verdict(&sandbox, "set").contains(&"warning length-unconfirmed".into()));
        for flag in ["--delete-splits", "--in-place"] {
            sandbox.refuses_first(&format!("merge set {flag}"), 1, "length-unconfirmed");
        }
        sandbox.gguf("merge set --delete-splits --checksums list").exits((cut > 0).into());
    }
}

#[test]
fn f8_e4m3_has_a_known_size_and_is_scanned() {
    let mut model = ending_in(F8_E4M3);
    assert_eq!(verdict_on(&model), [""; 0]);
    for (byte, is_nan) in [(0x7F, true), (0xFF, true), (0x7E, false), (0xF8, false)] {
        model.tensors[1].data[8191] = byte;
        assert_eq!(verdict_on(&model) == ["not-finite"], is_nan, "{byte:#x}");
    }
    model.tensors[1].data.truncate(4096);
    assert_eq!(verdict_on(&model), ["truncated"]);
}

#[test]
fn a_download_that_was_resumed_from_the_start_is_an_error() {
    for prefixes in [&[5000][..], &[5001], &[3000, 7000], &[10_432]] {
        let sandbox = Sandbox::with_set();
        let shard = sandbox.read(SHARDS[1]);
        let tries: Vec<_> = prefixes.iter().map(|&len| &shard[..len]).chain([&shard[..]]).collect();
        sandbox.write(SHARDS[1], tries.concat());
        assert_eq!(verdict(&sandbox, "set --quick"), ["download-restarted"]);
        let json = sandbox.gguf("verify set --json").json();
        assert_eq!(json["models"][0]["download_again"], serde_json::json!([SHARDS[1]]));
        sandbox.refuses_first("merge set", 1, "download-restarted");
    }
}
