//! Every byte passes through, however the shards are laid out.

use proptest::prelude::*;

use crate::support::model::{Model, Tensor, Value, files};
use crate::support::strategies::{model_and_cuts, seeded};
use crate::support::{Sandbox, assert_mentions, findings, fixture, sha256};

/// Merges with deletion, and returns the output and the codes of the warnings.
#[track_caller]
fn merged(shards: &[Vec<u8>]) -> (Vec<u8>, Vec<String>) {
    let sandbox = Sandbox::new();
    sandbox.add_shards(shards);
    let json = sandbox.gguf("merge set --delete-splits --json").ok().json();
    (sandbox.read("m.gguf"), findings(&json).iter().map(|finding| finding.0.into()).collect())
}

#[track_caller]
fn refused(shards: &[Vec<u8>], code: &str) -> serde_json::Value {
    let sandbox = Sandbox::new();
    sandbox.add_shards(shards);
    sandbox.refuses_first("merge set --delete-splits", 1, code)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn merging_gives_back_the_model_that_was_split(
        (model, counts) in model_and_cuts(),
        padded in any::<bool>(),
        key_type in prop::sample::select(&[0, 1, 2, 3, 4, 5, 10, 11][..]),
    ) {
        // Nothing confirms the alignment of a lone, unpadded shard with a type of unknown size.
        let unknown = model.tensors.iter().any(|tensor| tensor.type_id == 7777);
        prop_assume!(!(unknown && !padded && counts.len() == 1 && model.alignment != 32));
        let mut shards = model.split(&counts);
        for (name, value) in shards.iter_mut().flat_map(|shard| &mut shard.keys) {
            if let (true, Value::Number(id, _)) = (name.starts_with(b"split."), value) {
                *id = key_type;
            }
        }
        let shards: Vec<_> = shards.iter().map(if padded { Model::bytes } else { Model::unpadded }).collect();
        let sandbox = Sandbox::new();
        let names = sandbox.add_shards(&shards);
        let sums = names.iter().zip(&shards).map(|(name, shard)| format!("{}  {name}\n", sha256(shard)));
        sandbox.write("SHA256SUMS", sums.collect::<String>());
        prop_assert_eq!(sandbox.gguf("merge set -o - --require-checksums").ok().0.stdout, model.bytes());
    }

    #[test]
    fn a_damaged_set_is_refused_or_merged_but_never_a_crash(
        (model, counts) in model_and_cuts(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..3),
        victim in any::<prop::sample::Index>(),
    ) {
        let shards = model.split(&counts);
        let (victim, mut bytes) = (victim.index(shards.len()), files(&shards));
        let end = shards[victim].header().len();
        for (at, byte) in damage {
            // The last entries hold the offsets and dims, which get past the reader most often.
            bytes[victim][end - 1 - at.index(end.min(60))] = byte;
        }
        let sandbox = Sandbox::new();
        sandbox.add_shards(&bytes);
        let run = sandbox.gguf("merge set --json");
        prop_assert!(matches!(run.0.status.code(), Some(0 | 1)), "{}", run.stderr());
        prop_assert_eq!(run.json()["ok"] == true, sandbox.exists("m.gguf"));
        for verb in ["inspect set", "verify set --against set", "hash set --tensors"] {
            let run = sandbox.gguf(verb);
            prop_assert!(matches!(run.0.status.code(), Some(0 | 1)), "{verb}: {}", run.stderr());
        }
    }
}

#[test]
fn every_io_mode_and_thread_count_gives_the_same_bytes() {
    // Several chunks, with shard boundaries inside them.
    let sizes = [5_000_001, 3, 2_500_003, 777];
    let model = Model::new(sizes.iter().map(|&n| Tensor::floats(&format!("t{n}"), n)).collect());
    let (sandbox, shards, whole) = (Sandbox::new(), files(&model.split(&[0, 2, 2])), model.bytes());
    for (name, shard) in sandbox.add_shards(&shards).iter().zip(&shards) {
        sandbox.write(format!("{name}.sha256"), sha256(shard));
    }
    for (io, threads) in [("auto", 3), ("mmap", 1), ("direct", 2), ("buffered", 7)] {
        let flags = format!("--io {io} --threads {threads} --require-checksums");
        let json =
            sandbox.gguf(&format!("merge set -o {io} {flags} --write-checksum --json")).ok().json();
        assert_eq!(json["outputs"][0]["sha256"], sha256(&whole), "{io}");
        assert!(sandbox.read(io) == whole, "{io}");
        assert!(sandbox.gguf(&format!("merge set -o - {flags}")).ok().0.stdout == whole, "{io}");
    }
}

#[test]
fn both_writers_alignment_quirks_give_the_original() {
    let original = std::fs::read(fixture("whole/aligned-64.gguf")).unwrap();
    for writer in ["gguf-py", "llama"] {
        let sandbox = Sandbox::new();
        sandbox.symlink("set", fixture(&format!("aligned-64-by-{writer}")));
        sandbox.gguf("merge set").ok().says(writer);
        assert_eq!(sandbox.read("aligned-64.gguf"), original);
    }
}

/// Shards with `general.alignment` in the first alone, laid out at these alignments.
fn quirky(model: &Model, first: usize, later: usize) -> Vec<Vec<u8>> {
    let mut shards = model.split(&[1, 2]);
    shards[1].unset("general.alignment");
    (shards[0].alignment, shards[1].alignment) = (first, later);
    files(&shards)
}

#[test]
fn an_alignment_in_shard_1_alone_is_resolved_for_every_header_length() {
    for alignment in [8, 64, 4096] {
        for name_len in (1..70).step_by(11) {
            // Whole multiples of 64 bytes, so that only the header's padding tells the layouts apart.
            let tensors = ["a", "b", "c"].map(|n| Tensor::floats(&n.repeat(name_len), 32));
            let model = Model::new(tensors.into()).aligned(alignment);
            for (first, later) in [(alignment, alignment), (32, 32), (alignment, 32)] {
                let sandbox = Sandbox::new();
                sandbox.add_shards(&quirky(&model, first, later));
                let merged = sandbox.gguf("merge set -o -").ok().0.stdout;
                assert!(merged == model.bytes(), "{alignment} as {first}, {later}; {name_len}");
            }
        }
    }
}

#[test]
fn an_alignment_that_the_files_do_not_settle_is_refused() {
    let tensors =
        ["a", "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", "c"].map(|name| Tensor::floats(name, 32));
    let mut shards = quirky(&Model::new(tensors.into()).aligned(64), 64, 64);
    // Now it is either 32 bytes short, or aligned to 32 with a tensor that starts with zeros.
    let cut = shards[1].len() - 32;
    shards[1].truncate(cut);
    assert_eq!(
        findings(&refused(&shards, "alignment-ambiguous"))[0].1,
        "set/m-00002-of-00002.gguf"
    );
}

#[test]
fn fork_types_that_reuse_an_id_are_carried_by_their_slot() {
    // MXFP4 would take 136 bytes.
    for len in [64, 320] {
        let model =
            Model::new(["a", "b", "c"].map(|name| Tensor::new(name, &[256], 39, len)).into());
        assert_eq!(
            merged(&files(&model.split(&[2, 1]))),
            (model.bytes(), vec!["unknown-type".into()])
        );
    }
}

#[test]
fn a_short_shard_is_noticed_in_fork_and_unknown_types_too() {
    // IQ4_KS has 4 more bytes in each row. Type 500 is known only by its twin.
    for (id, len) in [(144, 2 * (136 + 4)), (500, 256)] {
        let model =
            Model::new(["a", "b", "c"].map(|name| Tensor::new(name, &[256, 2], id, len)).into());
        let mut shards = files(&model.split(&[2, 1]));
        assert_eq!(merged(&shards).0, model.bytes());
        let cut = shards[1].len() - 40;
        shards[1].truncate(cut);
        refused(&shards, "truncated");
    }
}

#[test]
fn an_unknown_type_is_bounded_by_its_rows_and_doubted_at_any_length() {
    let rows = |name, rows| Tensor::new(name, &[256, rows], 500, 100 * rows as usize + 32);
    let model = Model::new(vec![rows("a", 20), rows("b", 3), rows("c", 90)]);
    let mut shards = files(&model.split(&[2, 1]));
    let len = shards[1].len();
    for cut in [0, 32, 33] {
        shards[1].truncate(len - cut);
        refused(&shards, "length-unconfirmed");
    }
    shards[1].truncate(len - 4096);
    refused(&shards, "truncated");
}

#[test]
fn gaps_and_dirty_padding_inside_a_slot_are_kept() {
    let mut model = Model::of(3);
    model.tensors[0].data.extend([0xEE; 70]);
    model.tensors[1].data.push(0xEE);
    assert_eq!(merged(&files(&model.split(&[2, 1]))), (model.bytes(), vec!["tensor-gap".into()]));
}

#[test]
fn tensors_stored_out_of_table_order_keep_their_data() {
    let mut model = Model::new(["a", "b", "c"].map(|name| Tensor::floats(name, 8)).into());
    (model.tensors[0].false_offset, model.tensors[1].false_offset) = (Some(32), Some(0));
    assert_eq!(merged(&files(&model.split(&[2, 1]))).0, model.bytes());
}

#[test]
fn overlapping_tensors_are_refused() {
    for offset in [0, 128] {
        let mut shards = Model::of(3).split(&[1, 2]);
        shards[1].tensors[1].false_offset = Some(offset);
        assert_mentions(&refused(&files(&shards), "tensor-overlap"), "'t1' needs 164 bytes");
    }
}

#[test]
fn keys_of_later_shards_are_never_lost_silently() {
    let model = Model::of(2).with_key("general.name", "one");
    let with_later = |name: &str, value: &str| {
        let mut shards = model.split(&[1, 1]);
        shards[1].set(name, value);
        files(&shards)
    };
    assert_eq!(merged(&with_later("general.name", "one")), (model.bytes(), vec![]));
    let carried = model.clone().with_key("note", "kept").bytes();
    assert_eq!(merged(&with_later("note", "kept")), (carried, vec!["extra-key".into()]));
    refused(&with_later("general.architecture", "bert"), "shard-foreign");

    let conflict = with_later("general.name", "two");
    assert_mentions(&refused(&conflict, "bytes-omitted"), "a different value for 'general.name'");
}

#[test]
fn a_repeated_key_passes_through_with_a_warning() {
    let mut model = Model::of(2);
    model.keys.push(("general.architecture".into(), "again".into()));
    assert_eq!(
        merged(&files(&model.split(&[1, 1]))),
        (model.bytes(), vec!["duplicate-key".into()])
    );
}
