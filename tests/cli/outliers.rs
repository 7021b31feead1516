//! One weight that is far too large, as a flipped bit leaves it.

use serde_json::{Value, json};

use crate::scanning::HALF_SCALED;
use crate::support::model::{Model, Tensor, files};
use crate::support::{Sandbox, sha256, verdict, verdict_on};

const PASS: [&str; 0] = [];
const WARNS: [&str; 1] = ["warning outlier-weight"];

fn outliers(sandbox: &Sandbox, model: &str) -> Vec<Value> {
    let json = sandbox.gguf(&format!("verify {model} --json")).ok().json();
    let all = json["models"][0]["findings"].as_array().unwrap().iter();
    all.filter(|finding| finding["code"] == "outlier-weight").cloned().collect()
}

/// An F32 tensor whose values reach 0.5, apart from the `large` ones.
fn weights(name: &str, dims: &[u64], large: &[f32]) -> Tensor {
    let count = dims.iter().product::<u64>() as usize;
    let mut values = Vec::from_iter((0..count).map(|n| (n * 37 % 101) as f32 / 100.0 - 0.5));
    for (index, &value) in large.iter().enumerate() {
        values[20 + index] = value;
    }
    Tensor { dims: dims.into(), ..Tensor::of_values(name, &values) }
}

/// Twelve blocks with one matrix each. The first ones have these large values.
fn blocks(large: &[&[f32]]) -> Model {
    let large = |block| large.get(block).copied().unwrap_or_default();
    Model::new(Vec::from_iter(
        (0..12).map(|n| weights(&format!("blk.{n}.ffn_up.weight"), &[64, 32], large(n))),
    ))
}

/// The type, the elements in a block, a sound block, where its scale starts, and the damaged block.
type Case = (u32, u64, Vec<u8>, usize, Vec<u8>);

/// In each damaged block, the top bit of one scale's exponent is flipped.
fn cases(big_endian: bool) -> Vec<Case> {
    let stored = |bits: u64, width: usize| match big_endian {
        true => bits.to_be_bytes()[8 - width..].to_vec(),
        false => bits.to_le_bytes()[..width].to_vec(),
    };
    let plain = |id, bits: u64, width: usize| {
        (id, 1, stored(bits, width), 0, stored(bits | 1 << (8 * width - 2), width))
    };
    let scaled =
        |id, length, size, offsets: &[usize], at: usize, usual: Vec<u8>, large: Vec<u8>| {
            let mut sound = vec![0x5A; size];
            offsets.iter().for_each(|&at| sound[at..][..usual.len()].copy_from_slice(&usual));
            let mut damaged = sound.clone();
            damaged[at..][..large.len()].copy_from_slice(&large);
            (id, length, sound, at, damaged)
        };
    let spread =
        |half: u64| (0..4).flat_map(|n| stored((half >> (4 * n) & 0xF) << 12 | 0xA5A, 2)).collect();
    let mut cases = vec![
        plain(0, 0xBD4C_CCCD, 4),
        plain(1, 0xAA66, 2),
        plain(30, 0x3D4C, 2),
        plain(28, 0.05_f64.to_bits(), 8),
        plain(43, 0x14, 1),
        scaled(15, 256, 292, &[0], 0, stored(0x3A00_0000, 4), stored(0x7A00_0000, 4)),
        scaled(39, 32, 17, &[0], 0, vec![0x70], vec![0xF0]),
        scaled(29, 256, 56, &[48], 48, spread(0x2000), spread(0x6000)),
    ];
    for (id, length, size, offsets) in HALF_SCALED {
        // The second number of Q8_1 is a sum, which changes no weight.
        for &at in offsets.iter().filter(|&&at| (id, at) != (9, 2)) {
            cases.push(scaled(id, length, size, offsets, at, stored(0xA000, 2), stored(0xE000, 2)));
        }
    }
    cases
}

#[test]
fn a_flipped_exponent_is_found_in_every_type_and_byte_order() {
    for big_endian in [false, true] {
        let (cases, sandbox) = (cases(big_endian), Sandbox::new());
        let mut model = Model { big_endian, ..Model::new(Vec::new()) };
        for (index, (id, length, sound, _, _)) in cases.iter().enumerate() {
            model.tensors.extend((0..4).map(|block| Tensor {
                data: sound.repeat(700),
                ..Tensor::new(&format!("blk.{block}.t{index:02}"), &[70 * length, 10], *id, 0)
            }));
        }
        sandbox.write("m.gguf", model.bytes());
        assert_eq!(outliers(&sandbox, "m.gguf").len(), 0);

        for (index, (_, _, _, _, damaged)) in cases.iter().enumerate() {
            let data = &mut model.tensors[4 * index + 2].data;
            data[411 * damaged.len()..][..damaged.len()].copy_from_slice(damaged);
        }
        let bytes = model.bytes();
        sandbox.write("m.gguf", &bytes);
        let found = outliers(&sandbox, "m.gguf");
        for (index, (id, _, _, at, damaged)) in cases.iter().enumerate() {
            assert_eq!(found[index]["tensor"], format!("blk.2.t{index:02}"), "{id}");
            let block = found[index]["offset"].as_u64().unwrap() as usize - at;
            assert!(bytes[block..].starts_with(damaged), "{id}");
        }
        assert_eq!(found.len(), cases.len());
    }
}

#[test]
fn the_warning_gives_the_value_and_what_is_usual_and_fails_only_strict() {
    let sandbox = Sandbox::new();
    let model = blocks(&[&[6.0], &[-27_908.0, 2.5, 9000.0]]);
    sandbox.write("m.gguf", model.bytes());
    let offset = model.bytes().windows(4).position(|bytes| bytes == (-27_908_f32).to_le_bytes());
    let [found] = &outliers(&sandbox, "m.gguf")[..] else { panic!("one warning was expected") };
    assert_eq!((&found["file"], &found["offset"]), (&json!("m.gguf"), &json!(offset)));
    let text = found.to_string();
    for part in [
        "has a weight of -27,908 in blk.1.ffn_up.weight (F32)",
        "very large weights in 1 more place",
        "the rest of this tensor reaches 2.50",
        "in 11 other blocks reaches 6.00",
    ] {
        assert!(text.contains(part), "{text}");
    }
    sandbox.gguf("verify m.gguf --strict").exits(1);
    assert_eq!(verdict(&sandbox, "m.gguf --quick"), PASS);
}

#[test]
fn a_weight_must_stand_out_from_its_tensor_and_from_its_peers() {
    assert_eq!(verdict_on(&blocks(&[&[17.0]])), WARNS);
    assert_eq!(verdict_on(&blocks(&[&[15.0]])), PASS);
    // Its own tensor has many like it.
    assert_eq!(verdict_on(&blocks(&[&[900.0; 8]])), WARNS);
    assert_eq!(verdict_on(&blocks(&[&[900.0; 9]])), PASS);
    // One peer has many like it, or many peers have one.
    assert_eq!(verdict_on(&blocks(&[&[900.0], &[100.0; 9]])), PASS);
    assert_eq!(verdict_on(&blocks(&[&[900.0][..]; 4])), PASS);
    // Two flipped bits do not hide each other, and true outliers do not hide a far larger one.
    assert_eq!(verdict_on(&blocks(&[&[900.0], &[800.0]])), [WARNS[0]; 2]);
    assert_eq!(verdict_on(&blocks(&[&[20.0], &[20.0], &[20.0], &[20.0], &[9000.0]])), WARNS);
}

#[test]
fn norms_and_small_tensors_without_peers_get_a_wider_margin() {
    for (name, dims, limit) in [
        ("token_embd.weight", &[64, 32][..], 16.0),
        ("output.weight", &[64, 32], 16.0),
        ("position_embd.weight", &[64, 32], 128.0),
        ("blk.0.attn_norm.weight", &[2048], 128.0),
    ] {
        for (value, expected) in [(limit - 1.0, &PASS[..]), (limit + 1.0, &WARNS), (1e38, &WARNS)] {
            let norm = |n| weights(&format!("blk.{n}.attn_norm.weight"), &[2048], &[]);
            let tensors = (1..12).map(norm).chain([weights(name, dims, &[value])]);
            assert_eq!(verdict_on(&Model::new(tensors.collect())), expected, "{name}: {value}");
        }
    }
}

#[test]
fn values_that_may_span_many_powers_of_ten_raise_no_alarm() {
    let alone = |name: &str, count| Model::new(vec![weights(name, &[count], &[1e30])]);
    assert_eq!(verdict_on(&alone("blk.0.ssm_d", 64)), WARNS);
    for name in ["blk.0.ssm_a", "rope_freqs.weight", "blk.0.ffn_up_exps.input_scale"] {
        assert_eq!(verdict_on(&alone(name, 64)), PASS, "{name}");
    }
    assert_eq!(verdict_on(&alone("few", 31)), PASS);
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", alone("t.in_sum2", 64).with_key("general.type", "imatrix").bytes());
    assert_eq!(outliers(&sandbox, "m.gguf").len(), 0);

    for (rest, one) in [(0.0, 1e6), (1e-9, 1.0)] {
        let values = [&[rest; 63][..], &[one]].concat();
        assert_eq!(verdict_on(&Model::new(vec![Tensor::of_values("t.bias", &values)])), PASS);
    }
}

#[test]
fn peers_are_compared_across_shards_and_types() {
    let sandbox = Sandbox::new();
    let mut model = blocks(&[&[100.0]]);
    let names = sandbox.add_shards(&files(&model.split(&[1, 6, 5])));
    assert_eq!(outliers(&sandbox, "set")[0]["file"], names[0]);

    // A scale of only 0.125 gives weights of 15.9 in Q8_0.
    let block = [&[0x00, 0x30][..], &[127; 32]].concat();
    model.tensors[11] = Tensor { data: block.repeat(64), type_id: 8, ..model.tensors[11].clone() };
    sandbox.add_shards(&files(&model.split(&[1, 6, 5])));
    assert_eq!(verdict(&sandbox, "set"), PASS);
}

/// Q6_K's 210-byte blocks do not divide a chunk, and here a raw part ends inside a scale.
#[test]
fn a_scale_is_followed_across_chunks_and_raw_parts() {
    const BLOCKS: usize = 45_000;
    let block = [&[0x5A; 208][..], &[0, 0x10]].concat();
    let tensor = Tensor::new("output.weight", &[256, BLOCKS as u64], 14, 0);
    let sound = Model::new(vec![Tensor { data: block.repeat(BLOCKS), ..tensor }]).bytes();
    let start = sound.windows(210).position(|bytes| bytes == block).unwrap();
    let at_end_of_chunk = ((4 << 20) - start) / 210;
    for number in [0, at_end_of_chunk, 30_000, BLOCKS - 1] {
        let (sandbox, mut bytes) = (Sandbox::new(), sound.clone());
        let (scale, cut) = (start + number * 210 + 208, start + 30_000 * 210 + 209);
        bytes[scale + 1] ^= 0x40;
        sandbox.write("m.gguf.part1of2", &bytes[..cut]);
        sandbox.write("m.gguf.part2of2", &bytes[cut..]);
        let (part, offset) = if scale < cut { (1, scale) } else { (2, scale - cut) };
        let [found] = &outliers(&sandbox, ".")[..] else { panic!("block {number} was missed") };
        assert!(found["file"].as_str().unwrap().ends_with(&format!("part{part}of2")));
        assert_eq!(found["offset"], offset);
    }
}

#[test]
fn a_very_long_list_is_cut_and_says_so() {
    let (sandbox, tensor) = (Sandbox::new(), |n| weights(&format!("t{n}"), &[32], &[1e9]));
    sandbox.write("m.gguf", Model::new((0..10_005).map(tensor).collect()).bytes());
    let found = outliers(&sandbox, "m.gguf");
    assert_eq!(found.len(), 10_000);
    assert!(found[9_999].to_string().contains("and 5 more tensors like it"));
}

fn set_with_outlier() -> (Sandbox, Model, Vec<String>) {
    let (sandbox, model) = (Sandbox::new(), blocks(&[&[], &[27_908.0]]));
    let names = sandbox.add_shards(&files(&model.split(&[1, 6, 5])));
    (sandbox, model, names)
}

fn record_as_published(sandbox: &Sandbox, file: &str, bytes: &[u8]) {
    let record = format!("{}\n{}\n", "a".repeat(40), sha256(bytes));
    sandbox.write(format!(".cache/huggingface/download/{file}.metadata"), record);
}

#[test]
fn only_the_publishers_checksum_of_that_file_shows_that_an_outlier_is_true() {
    let (sandbox, _, names) = set_with_outlier();
    sandbox.shell("sha256sum set/* > sums").ok();
    assert_eq!(verdict(&sandbox, "set --checksums sums"), WARNS);
    sandbox.remove("sums");
    record_as_published(&sandbox, &names[0], &sandbox.read(&names[0]));
    assert_eq!(outliers(&sandbox, "set").len(), 1);
    record_as_published(&sandbox, &names[1], b"the file before its bit was flipped");
    sandbox.gguf("verify set --json").exits(1).says("checksum-mismatch").says("outlier-weight");
    record_as_published(&sandbox, &names[1], &sandbox.read(&names[1]));
    record_as_published(&sandbox, &names[2], &sandbox.read(&names[2]));
    assert_eq!(verdict(&sandbox, "set --strict"), PASS);
    sandbox.gguf("merge set -o m.gguf --json").ok().never_says("outlier-weight");
    assert_eq!(verdict(&sandbox, "m.gguf --strict"), PASS);
}

#[test]
fn merging_splitting_and_deleting_warn_and_go_through() {
    for flags in ["--delete-splits", "--in-place", "--delete-splits --checksums sums"] {
        let (sandbox, model, names) = set_with_outlier();
        if flags.contains("sums") {
            sandbox.shell("sha256sum set/* > sums").ok();
        }
        sandbox.gguf(&format!("merge set -o m.gguf {flags}")).ok().says("a weight of 27,908");
        assert!(sandbox.read("m.gguf") == model.bytes());
        assert!(!names.iter().any(|name| sandbox.exists(name)), "{flags}");

        let split = "split m.gguf --shards 2 -o two/ --delete-input --json";
        sandbox.gguf(split).ok().says("outlier-weight");
        assert!(!sandbox.exists("m.gguf"));
        assert_eq!(verdict(&sandbox, "two"), WARNS);
    }
}

#[cfg(feature = "network")]
#[test]
fn the_hubs_checksum_answers_the_warning_and_repair_fetches_little() {
    let (mut sandbox, hub) = (Sandbox::new(), crate::support::hub::Hub::start());
    let true_outlier = weights("token_embd.weight", &[64, 32], &[500.0]);
    let mut model = Model::new(vec![true_outlier, weights("output.weight", &[1024, 1500], &[])]);
    let published = model.bytes();
    sandbox.write("hub/m.gguf", &published);
    hub.publish(&sandbox.path("hub"));
    sandbox.set_env("HF_ENDPOINT", &hub.url);
    sandbox.write("m.gguf", &published);
    assert_eq!(verdict(&sandbox, "m.gguf"), WARNS);
    assert_eq!(verdict(&sandbox, "m.gguf --against hf://user/repo"), PASS);
    assert_eq!(verdict(&sandbox, "hf://user/repo"), PASS);

    model.tensors[1].data[6_000_003] ^= 0x40;
    sandbox.write("m.gguf", model.bytes());
    assert_eq!(verdict(&sandbox, "m.gguf"), [WARNS[0]; 2]);
    hub.play(|_| None);
    sandbox.gguf("repair m.gguf --from hf://user/repo").ok();
    assert!(sandbox.read("m.gguf") == published);
    assert!(hub.state().bytes_sent < 500_000);
}
