//! `gguf verify`: damage in the data.

use std::ops::Range;

use crate::support::model::{Model, Tensor};
use crate::support::{Sandbox, sha256, verdict, verdict_on};

const PASS: [&str; 0] = [];

/// Type id, elements and bytes in a block, and the offsets of its f16 scales.
#[rustfmt::skip]
pub const HALF_SCALED: [(u32, u64, usize, &[usize]); 23] = [
    (2, 32, 18, &[0]), (3, 32, 20, &[0, 2]), (6, 32, 22, &[0]), (7, 32, 24, &[0, 2]),
    (8, 32, 34, &[0]), (9, 32, 36, &[0, 2]), (10, 256, 84, &[80, 82]), (11, 256, 110, &[108]),
    (12, 256, 144, &[0, 2]), (13, 256, 176, &[0, 2]), (14, 256, 210, &[208]), (16, 256, 66, &[0]),
    (17, 256, 74, &[0]), (18, 256, 98, &[0]), (19, 256, 50, &[0]), (20, 32, 18, &[0]),
    (21, 256, 110, &[0]), (22, 256, 82, &[0]), (23, 256, 136, &[0]), (34, 256, 54, &[52]),
    (35, 256, 66, &[64]), (41, 128, 18, &[0]), (42, 64, 18, &[0]),
];

/// Type id, elements and bytes in a block, and where a number is, with its bits when it is the
/// largest finite one and when it is not finite. A number is as many bytes long as those are.
type Case = (u32, u64, usize, usize, Vec<u8>, Vec<u8>);

fn cases(big_endian: bool) -> Vec<Case> {
    let stored = |bits: u64, width: usize| match big_endian {
        true => bits.to_be_bytes()[8 - width..].to_vec(),
        false => bits.to_le_bytes()[..width].to_vec(),
    };
    let spread =
        |half: u64| (0..4).flat_map(|n| stored((half >> (4 * n) & 0xF) << 12 | 0xFFF, 2)).collect();
    let mut cases = vec![
        (0, 1, 4, 0, stored(0x7F7F_FFFF, 4), stored(0xFF80_0000, 4)),
        (1, 1, 2, 0, stored(0x7BFF, 2), stored(0x7E00, 2)),
        (30, 1, 2, 0, stored(0x7F7F, 2), stored(0x7F80, 2)),
        (28, 1, 8, 0, stored(f64::MAX.to_bits(), 8), stored(f64::NAN.to_bits(), 8)),
        (15, 256, 292, 0, stored(0x7F7F_FFFF, 4), stored(0x7FC0_0000, 4)),
        (39, 32, 17, 0, vec![0xFE], vec![0xFF]),
        (29, 256, 56, 48, spread(0x7BFF), spread(0x7C00)),
    ];
    for (id, length, size, offsets) in HALF_SCALED {
        cases.extend(
            offsets.iter().map(|&at| (id, length, size, at, stored(0xFBFF, 2), stored(0x7C00, 2))),
        );
    }
    cases
}

#[test]
fn nan_and_inf_are_found_in_every_type_and_byte_order() {
    for big_endian in [false, true] {
        let cases = cases(big_endian);
        let tensor = |(index, (id, length, size, at, finite, bad)): (usize, &Case),
                      is_bad: bool| {
            // Every other bit is set, so that a scan of the wrong bytes raises a false alarm.
            let mut block = vec![0xFF; *size];
            for other in cases.iter().filter(|other| other.0 == *id) {
                block[other.3..][..finite.len()].copy_from_slice(finite);
            }
            let mut data = block.repeat(70);
            data[41 * size + at..][..bad.len()].copy_from_slice(if is_bad { bad } else { finite });
            Tensor { data, ..Tensor::new(&format!("t{index}"), &[70 * length], *id, 0) }
        };
        let verified = |is_bad| {
            let tensors = cases.iter().enumerate().map(|case| tensor(case, is_bad)).collect();
            let (sandbox, model) = (Sandbox::new(), Model { big_endian, ..Model::new(tensors) });
            sandbox.write("m.gguf", model.bytes());
            let mut findings =
                sandbox.gguf("verify m.gguf --json").json()["models"][0]["findings"].take();
            findings
                .as_array_mut()
                .unwrap()
                .retain(|finding| finding["code"] != "llama-incompatible");
            (findings, model.bytes())
        };
        assert_eq!(verified(false).0, serde_json::json!([]));
        let (findings, bytes) = verified(true);
        for (index, (id, _, _, at, _, bad)) in cases.iter().enumerate() {
            let finding = &findings[index];
            assert!(
                finding["code"] == "not-finite" && finding["tensor"] == format!("t{index}"),
                "{id}: {finding}"
            );
            assert!(
                bytes[finding["offset"].as_u64().unwrap() as usize + at..].starts_with(bad),
                "{id}"
            );
        }
    }
}

#[test]
fn types_without_floats_or_without_a_known_layout_raise_no_alarm() {
    let all_ones = |id, length, size| Tensor {
        data: vec![0xFF; size],
        ..Tensor::new(&format!("t{id}"), &[length], id, 0)
    };
    assert_eq!(verdict_on(&Model::new(vec![all_ones(26, 8, 32), all_ones(40, 64, 36)])), PASS);
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", Model::new(vec![all_ones(212, 256, 144)]).bytes());
    sandbox.gguf("verify m.gguf").ok().says("1 tensor of an unknown type could not be checked");
}

/// Q6_K's 210-byte blocks do not divide a chunk.
#[test]
fn blocks_are_followed_across_chunks_and_raw_parts() {
    const BLOCKS: usize = 45_000;
    let block = [&[0xFF; 208][..], &[0, 0x3C]].concat();
    let mut model = Model::new(vec![Tensor {
        data: block.repeat(BLOCKS),
        ..Tensor::new("t", &[256, BLOCKS as u64], 14, 0)
    }]);
    assert_eq!(verdict_on(&model), PASS);
    [19_972, 19_973, BLOCKS - 1]
        .iter()
        .for_each(|block| model.tensors[0].data[block * 210 + 209] = 0x7C);
    let sandbox = Sandbox::new();
    (1..)
        .zip(model.bytes().chunks(3_200_001))
        .for_each(|(n, part)| sandbox.write(format!("m.gguf.part{n}of3"), part));
    sandbox.gguf("verify .").exits(1).says("part2of3 has NaN or Inf in 3 block scales of t");
}

const ROW: usize = 4000;

/// Three tensors of 1,200 rows, which span several chunks.
fn with_zeros(run: Range<usize>) -> Vec<u8> {
    let rows = ["a", "b", "c"].map(|name| Tensor {
        data: vec![0x3C; 1200 * ROW],
        ..Tensor::new(name, &[1000, 1200], 0, 0)
    });
    let model = Model::new(rows.into());
    let (mut bytes, start) = (model.bytes(), model.header().len().next_multiple_of(32));
    bytes[start..][run].fill(0);
    bytes
}

#[test]
fn zeros_that_cut_across_rows_are_an_error_and_whole_rows_a_warning() {
    let chunk_end = (4 << 20) - 192;
    for (run, expected) in [
        (1000..1000 + 65_536, &["zero-run"][..]),
        (1000..1000 + 65_535, &[]),
        (chunk_end - 65_000..chunk_end + 536, &["zero-run"]),
        (chunk_end - 500..chunk_end + 65_035, &[]),
        (20 * ROW..40 * ROW + 2000, &["zero-run"]),
        (100_000 + 2000..3600 * ROW, &["zero-run"]),
        (20 * ROW..40 * ROW, &["warning zero-run"]),
        (20 * ROW - 3..40 * ROW + 6, &["warning zero-run"]),
        (1200 * ROW..2400 * ROW, &["warning zero-run"]),
        (3500 * ROW..3600 * ROW, &["warning zero-run"]),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("m.gguf", with_zeros(run.clone()));
        assert_eq!(verdict(&sandbox, "m.gguf"), expected, "{run:?}");
    }
}

#[test]
fn a_sparse_tail_is_reported_with_its_tensor_and_offset() {
    let (sandbox, bytes) = (Sandbox::new(), with_zeros(0..0));
    sandbox.write("m.gguf", &bytes[..5 << 20]);
    sandbox.shell(&format!("truncate -s {} m.gguf", bytes.len())).ok();
    assert_eq!(verdict(&sandbox, "m.gguf --quick"), PASS);
    let model = sandbox.gguf("verify m.gguf --json").exits(1).json()["models"][0].take();
    assert!(model["findings"][0]["tensor"] == "b" && model["findings"][0]["offset"] == 5 << 20);
    assert_eq!(model["download_again"][0], "m.gguf");
}

#[test]
fn zeros_in_padding_are_not_data() {
    assert_eq!(verdict_on(&Model::of(2).aligned(1 << 17)), PASS);
}

#[test]
fn a_list_that_matches_excuses_a_nan_but_not_a_gap() {
    let (sandbox, mut bytes) = (Sandbox::new(), with_zeros(1000..100_001));
    bytes[2_000_000..][..8].fill(0xFF);
    sandbox.write("m.gguf", &bytes);
    sandbox.write("m.gguf.sha256", sha256(b""));
    assert_eq!(verdict(&sandbox, "m.gguf"), ["not-finite", "zero-run", "checksum-mismatch"]);
    sandbox.write("m.gguf.sha256", sha256(&bytes));
    assert_eq!(verdict(&sandbox, "m.gguf"), ["warning not-finite", "zero-run"]);
}
