//! Raw byte parts.

use crate::support::model::{Model, Tensor};
use crate::support::{SHARDS, Sandbox, assert_mentions, findings, sha256, whole};

fn with_parts(bytes: &[u8], suffixes: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (suffix, part) in suffixes.iter().zip(bytes.chunks(bytes.len() / suffixes.len() + 50)) {
        sandbox.write(format!("set/tiny{suffix}"), part);
    }
    sandbox
}

const OF_THREE: [&str; 3] = [".gguf.part1of3", ".gguf.part2of3", ".gguf.part3of3"];
const LETTERED: [&str; 3] = [".gguf-split-a", ".gguf-split-b", ".gguf-split-c"];

#[test]
fn every_naming_is_joined_from_any_part_or_the_folder() {
    for suffixes in [
        OF_THREE,
        LETTERED,
        [".gguf.part0", ".gguf.part1", ".gguf.part2"],
        [".gguf.part01", ".gguf.part02", ".gguf.part03"],
        [".gguf.partaa", ".gguf.partab", ".gguf.partac"],
        [".gguf-part-aa", ".gguf-part-ab", ".gguf-part-ac"],
        [".gguf.000", ".gguf.001", ".gguf.002"],
        [".gguf.001", ".gguf.002", ".gguf.003"],
        ["-00001-of-00003.gguf", "-00002-of-00003.gguf", "-00003-of-00003.gguf"],
    ] {
        let sandbox = with_parts(&whole(), &suffixes);
        assert!(
            sandbox.gguf(&format!("merge set/tiny{} -o -", suffixes[1])).ok().0.stdout == whole()
        );
        sandbox.gguf("merge set --delete-splits").ok().says("3 parts");
        assert!(sandbox.read("tiny.gguf") == whole(), "{suffixes:?}");
    }
}

#[test]
fn parts_are_ordered_by_number_and_may_cut_the_header() {
    let sandbox = Sandbox::new();
    for (number, part) in (1..).zip(whole().chunks(500)) {
        sandbox.write(format!("set/tiny.gguf.part{number}"), part);
        sandbox.write(format!("set/tiny.gguf.part{number}.sha256"), sha256(part));
    }
    sandbox.shell("ulimit -n 32 && $GGUF merge set/*[0-9] --require-checksums").ok();
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
fn shards_with_the_names_of_parts_are_merged_not_concatenated() {
    let sandbox = Sandbox::with_set();
    SHARDS
        .iter()
        .zip(OF_THREE)
        .for_each(|(shard, suffix)| sandbox.rename(shard, &format!("set/tiny{suffix}")));
    sandbox.gguf("merge set").ok();
    assert!(sandbox.read("tiny.gguf") == whole());
}

#[test]
fn a_missing_part_is_named_with_or_without_a_total() {
    for suffixes in [OF_THREE, LETTERED, [".gguf.part0", ".gguf.part1", ".gguf.part2"]] {
        for suffix in suffixes {
            let (sandbox, missing) = (with_parts(&whole(), &suffixes), format!("set/tiny{suffix}"));
            sandbox.remove(&missing);
            let json = sandbox.refuses_first("merge set", 1, "shard-missing");
            assert_eq!(findings(&json), [("shard-missing", &*missing)]);
        }
    }
}

#[test]
fn a_part_of_the_wrong_length_is_named() {
    for (suffix, change) in OF_THREE.into_iter().flat_map(|suffix| [(suffix, -700), (suffix, 700)])
    {
        let (sandbox, part) = (with_parts(&whole(), &OF_THREE), format!("set/tiny{suffix}"));
        sandbox.edit(&part, |bytes| bytes.resize(bytes.len().saturating_add_signed(change), 1));
        let json = sandbox.refuses_first(
            "merge set",
            1,
            if change < 0 { "truncated" } else { "trailing-bytes" },
        );
        assert_eq!(findings(&json)[0].1, part);
        let text = if change < 0 { "700 bytes are missing" } else { "is 700 bytes too long" };
        assert_mentions(&json, text);
    }
}

#[test]
fn bytes_after_the_end_are_joined_but_need_a_checksum_to_be_deleted() {
    let signed = [whole(), vec![1; 70]].concat();
    let sandbox = with_parts(&signed, &OF_THREE);
    sandbox.refuses_first("merge set --delete-splits", 1, "length-unconfirmed");
    assert!(sandbox.gguf("merge set -o -").ok().says("70 bytes after the end").0.stdout == signed);
    sandbox.write("set/tiny.gguf.sha256", sha256(&signed));
    sandbox.gguf("merge set --delete-splits").ok();
}

#[test]
fn uneven_parts_are_refused_where_the_total_cannot_show_it() {
    let unknown = Model::new(vec![Tensor::new("a", &[64], 500, 9600)]).bytes();
    let sandbox = with_parts(&unknown, &OF_THREE);
    assert!(sandbox.gguf("merge set -o -").ok().0.stdout == unknown);
    sandbox.edit("set/tiny.gguf.part2of3", |bytes| bytes.truncate(bytes.len() - 640));
    assert_eq!(
        findings(&sandbox.refuses("merge set", 1, "truncated"))[0].1,
        "set/tiny.gguf.part2of3"
    );

    // Short by exactly the final padding.
    let (sandbox, bytes) = (Sandbox::new(), whole());
    sandbox.write("tiny.gguf.part1of2", &bytes[..bytes.len() / 2 - 16]);
    sandbox.write("tiny.gguf.part2of2", &bytes[bytes.len() / 2..]);
    assert_eq!(findings(&sandbox.refuses("merge .", 1, "truncated"))[0].1, "./tiny.gguf.part1of2");
}

#[test]
fn one_shard_does_not_pass_for_a_model() {
    let shard = Sandbox::with_set().read(SHARDS[0]);
    with_parts(&shard, &[".gguf.part1"]).refuses("merge set", 1, "shard-missing");
    with_parts(&shard, &OF_THREE).gguf("merge set").ok().says("one shard of a larger set");
}

#[test]
fn a_few_lost_bytes_cannot_hide_in_the_final_padding() {
    for lost in [1, 8, 16] {
        let sandbox = with_parts(&whole(), &OF_THREE);
        sandbox.edit("set/tiny.gguf.part2of3", |bytes| bytes.truncate(bytes.len() - lost));
        sandbox.refuses("merge set", 1, "truncated");
    }
}

#[test]
fn a_web_page_in_place_of_a_part_is_refused() {
    let sandbox = with_parts(&whole(), &OF_THREE);
    sandbox.write("set/tiny.gguf.part2of3", "<!DOCTYPE html><title>429</title>");
    assert_eq!(
        findings(&sandbox.refuses("merge set", 1, "not-gguf")),
        [("not-gguf", "set/tiny.gguf.part2of3")]
    );
}

#[test]
fn the_checksum_of_the_whole_vouches_for_its_parts() {
    let sandbox = with_parts(&whole(), &OF_THREE);
    sandbox.write("set/tiny.gguf.sha256", sha256(&whole()));
    sandbox
        .gguf("merge set -o set --require-checksums --write-checksum -v")
        .ok()
        .says("3 of 3 match");
    sandbox.remove("set/tiny.gguf");
    sandbox.write("set/SHA256SUMS", format!("{}  tiny.gguf", sha256(b"")));
    assert_mentions(&sandbox.refuses_first("merge set", 1, "checksum-mismatch"), "two different");
    sandbox.remove("set/SHA256SUMS");
    sandbox.corrupt("set/tiny.gguf.part2of3");
    sandbox.refuses("merge set --delete-splits", 1, "checksum-mismatch");
}
