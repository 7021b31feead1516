//! The keys that follow the blocks.

use super::holding;
use crate::support::Sandbox;
use crate::support::llama::{F32, float, llama, numbers};
use crate::support::model::{I32, Model, U16, Value};

const BOOL: u32 = 7;
const NORMS_OF_GLM4: [&str; 2] = ["post_attention_norm", "post_ffw_norm"];

/// The small llama, with this many blocks and another architecture.
pub(super) fn deep(architecture: &str, blocks: u32) -> Model {
    let mut model = llama().with_key("llama.block_count", blocks);
    let of_first = model.tensors.iter().filter_map(|tensor| {
        Some((
            String::from_utf8(tensor.name.strip_prefix(b"blk.0.")?.into()).ok()?,
            tensor.dims.clone(),
        ))
    });
    let of_first: Vec<_> = of_first.collect();
    model.remove_tensors("blk.");
    for block in 0..blocks {
        of_first.iter().for_each(|(name, dims)| model.put(&format!("blk.{block}.{name}"), dims));
    }
    model.with_architecture(architecture)
}

pub(super) fn put_in_each(model: &mut Model, blocks: u32, names: &[&str], dims: &[u64]) {
    for block in 0..blocks {
        names.iter().for_each(|name| model.put(&format!("blk.{block}.{name}.weight"), dims));
    }
}

/// A GLM-4 that llama.cpp loads, with MTP blocks after its trunk.
pub(super) fn with_heads(trunk: u32, heads: u32) -> Model {
    let mut model = deep("glm4", trunk + heads);
    model.remove_tensors("ffn_gate");
    put_in_each(&mut model, trunk + heads, &["ffn_up"], &[32, 96]);
    put_in_each(&mut model, trunk + heads, &NORMS_OF_GLM4, &[32]);
    for block in trunk..trunk + heads {
        model.set("glm4.nextn_predict_layers", heads);
        model.put(&format!("blk.{block}.nextn.eh_proj.weight"), &[64, 32]);
        model.put(&format!("blk.{block}.nextn.enorm.weight"), &[32]);
        model.put(&format!("blk.{block}.nextn.hnorm.weight"), &[32]);
    }
    model
}

pub(super) fn flags(values: &[u8]) -> Value {
    Value::Array(BOOL, values.iter().map(|&value| Value::Number(BOOL, value.into())).collect())
}

fn signed(values: &[i32]) -> Value {
    Value::Array(I32, values.iter().map(|&n| Value::Number(I32, (n as u32).into())).collect())
}

fn floats(values: &[f32]) -> Value {
    Value::Array(F32, values.iter().copied().map(float).collect())
}

/// A key, its value before, and its value afterwards.
type Change = (&'static str, Value, Value);

/// The model with the values that the keys have before, or afterwards.
fn with_values(model: Model, changes: &[Change], is_after: bool) -> Model {
    changes.iter().fold(model, |model, (key, before, after)| {
        model.with_key(key, if is_after { after } else { before }.clone())
    })
}

/// The keys of a file with their types and values, in no order.
fn keys_of(sandbox: &Sandbox, name: &str) -> Vec<String> {
    let header = gguf_toolkit::format::Header::parse(&sandbox.read(name)).unwrap();
    let keys =
        header.keys().map(|key| (String::from_utf8_lossy(key.name()).into_owned(), key.value()));
    let keys = keys.filter(|(name, _)| !name.contains("padding"));
    let mut lines: Vec<_> = keys.map(|(name, value)| format!("{name} {value:?}")).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_keys_become(model: &Model, change: &str, expected: &Model) -> Sandbox {
    let sandbox = holding(model);
    sandbox.write("expected.gguf", expected.bytes());
    sandbox.gguf(&format!("edit m.gguf {change} -o out.gguf")).ok();
    assert_eq!(keys_of(&sandbox, "out.gguf"), keys_of(&sandbox, "expected.gguf"));
    sandbox
}

/// Keys follow in any architecture, so llama serves for those that only others read.
#[track_caller]
fn assert_follow(dropped: &str, left: u32, changes: &[Change]) {
    let model = with_values(deep("llama", 6), changes, false);
    let expected = with_values(deep("llama", left), changes, true);
    assert_keys_become(&model, &format!("--drop-blocks {dropped}"), &expected);
}

#[test]
fn each_array_loses_the_items_of_the_dropped_blocks_and_keeps_its_type() {
    assert_follow(
        "1,4",
        4,
        &[
            ("llama.attention.head_count_kv", numbers(&[2; 6]), numbers(&[2; 4])),
            (
                "llama.attention.sliding_window_pattern",
                flags(&[1, 0, 1, 0, 0, 1]),
                flags(&[1, 1, 0, 1]),
            ),
            ("llama.deepstack_mapping", signed(&[-1, -1, 1, -1, -1, 2]), signed(&[-1, 1, -1, 2])),
            ("xielu.beta", floats(&[0.0, 0.1, 0.2, 0.3, 0.4, 0.5]), floats(&[0.0, 0.2, 0.3, 0.5])),
            // llama.cpp lets this one be longer than the model.
            (
                "llama.attention.compress_ratios",
                numbers(&[0, 1, 2, 3, 4, 5, 6]),
                numbers(&[0, 2, 3, 5, 6]),
            ),
        ],
    );
}

#[test]
fn other_keys_stay_even_if_they_have_as_many_items_as_there_are_blocks() {
    let same = |key, value: Value| (key, value.clone(), value);
    assert_follow(
        "1",
        5,
        &[
            same("llama.rope.dimension_sections", numbers(&[1, 1, 1, 1, 0, 0])),
            same("general.tags", numbers(&[0, 1, 2, 3, 4, 5])),
            // These are blocks of another model.
            same("llama.target_layers", numbers(&[2, 5])),
            same("llama.vision.block_count", 6.into()),
            same("llama.attention.sliding_window_pattern", 3.into()),
            same("llama.swiglu_clamp", float(7.0)),
        ],
    );
}

#[test]
fn counts_of_the_first_and_the_last_blocks_lose_those_that_are_dropped() {
    assert_follow(
        "1,2,5",
        3,
        &[
            ("llama.leading_dense_block_count", 2.into(), 1.into()),
            ("llama.hash_layer_count", Value::Number(U16, 3), Value::Number(U16, 1)),
            ("llama.n_deepstack_layers", 1.into(), 1.into()),
            ("llama.attention.shared_kv_layers", 3.into(), 2.into()),
        ],
    );
}

#[test]
fn values_that_name_blocks_get_the_new_numbers() {
    let none = -1;
    assert_follow(
        "1",
        5,
        &[
            (
                "llama.attention.kv_source_map",
                numbers(&[0, 1, 2, 2, 4, 4]),
                numbers(&[0, 1, 1, 3, 3]),
            ),
            ("llama.attention.kv_source_layers", numbers(&[0, 1, 4]), numbers(&[0, 3])),
            (
                "llama.attention.indexer.candidate_source_layer",
                Value::Number(I32, 4),
                Value::Number(I32, 3),
            ),
            ("llama.ple.layers", numbers(&[0, 3]), numbers(&[0, 2])),
            ("llama.mudd.tap_count", 2.into(), 2.into()),
            (
                "llama.mudd.tap_indices",
                signed(&[none, none, 0, 1, none, none, 0, 3, none, none, 2, 5]),
                signed(&[none, none, none, none, 0, 2, none, none, 1, 4]),
            ),
        ],
    );
}

fn arrays_with_one_head() -> [Change; 4] {
    [
        ("glm4.feed_forward_length", numbers(&[48; 4]), numbers(&[48; 3])),
        ("glm4.attention.sliding_window_pattern", flags(&[0, 0, 1, 1]), flags(&[0, 0, 1])),
        ("glm4.attention.compress_ratios", numbers(&[1, 2, 3, 4, 5]), numbers(&[1, 2, 3, 5])),
        // This one ends with the trunk.
        ("glm4.attention.indexer.types", flags(&[1, 0, 1]), flags(&[1, 0, 1])),
    ]
}

#[test]
fn stripping_the_mtp_block_and_grafting_it_back_gives_the_originals_keys() {
    let original = with_values(with_heads(3, 1), &arrays_with_one_head(), false);
    let stripped = with_values(with_heads(3, 0), &arrays_with_one_head(), true);
    let sandbox = assert_keys_become(&original, "--drop mtp", &stripped);
    sandbox.gguf("edit out.gguf --take mtp --from m.gguf -o again.gguf").ok();
    assert_eq!(keys_of(&sandbox, "again.gguf"), keys_of(&sandbox, "m.gguf"));
}

#[test]
fn a_graft_joins_single_values_and_arrays() {
    let sandbox = Sandbox::new();
    // The model's value, the donor's, and the result's.
    let values = [
        ("glm4.swiglu_clamp_exp", float(7.0), floats(&[7.0, 7.0, 0.0]), floats(&[7.0, 7.0, 0.0])),
        ("glm4.swiglu_clamp_shexp", floats(&[1.0, 2.0]), float(3.0), floats(&[1.0, 2.0, 3.0])),
        ("glm4.feed_forward_length", 48.into(), numbers(&[48; 3]), 48.into()),
        ("glm4.attention.head_count_kv", numbers(&[2; 2]), signed(&[2; 3]), numbers(&[2; 3])),
    ];
    let [mut model, mut donor, mut expected] = [0, 1, 1].map(|heads| with_heads(2, heads));
    for (key, ours, theirs, result) in values {
        model.set(key, ours);
        donor.set(key, theirs);
        expected.set(key, result);
    }
    sandbox.write("m.gguf", model.bytes());
    sandbox.write("donor.gguf", donor.bytes());
    sandbox.write("expected.gguf", expected.bytes());
    sandbox.gguf("edit m.gguf --take mtp --from donor.gguf -o out.gguf").ok();
    assert_eq!(keys_of(&sandbox, "out.gguf"), keys_of(&sandbox, "expected.gguf"));
}

#[test]
fn the_count_of_mtp_blocks_changes_only_with_those_blocks() {
    assert_keys_become(&with_heads(3, 2), "--drop-blocks 1", &with_heads(2, 2));
    assert_keys_become(&with_heads(3, 2), "--drop-blocks 4", &with_heads(3, 1));
    assert_keys_become(&with_heads(3, 2), "--drop-blocks 3-4", &with_heads(3, 0));
}

#[test]
fn a_last_block_that_only_the_keys_call_an_mtp_block_is_not_stripped() {
    let sandbox = holding(&with_heads(3, 0).with_key("glm4.nextn_predict_layers", 1));
    sandbox.gguf("edit m.gguf --drop mtp -o out.gguf").exits(2);
    assert_eq!(sandbox.files(), "m.gguf");
}

#[test]
fn a_towers_keys_go_with_it_and_its_blocks_keep_their_numbers() {
    let with_tower = |blocks| {
        let mut model = deep("llama", blocks).with_key("llama.vision.block_count", 3);
        model.set("llama.mm.tokens_per_image", 256);
        model.put("v.blk.2.attn_q.weight", &[8, 8]);
        model.put("mm.0.weight", &[8, 32]);
        model
    };
    assert_keys_become(&with_tower(3), "--drop vision", &deep("llama", 3));
    let sandbox = assert_keys_become(&with_tower(3), "--drop-blocks 1", &with_tower(2));
    sandbox.gguf("inspect out.gguf --tensors").ok().says("v.blk.2.attn_q.weight");
}

#[test]
fn the_keys_follow_blocks_that_a_rename_moves() {
    let key = "llama.attention.sliding_window_pattern";
    let model = deep("llama", 3).with_key(key, flags(&[1, 0, 0]));
    let sandbox = holding(&model);
    let value_in = |file: &str| {
        sandbox.gguf(&format!("inspect {file} --get {key} --json")).ok().json()["value"].clone()
    };
    sandbox.gguf("edit m.gguf --rename blk.0.*=blk.2.* --rename blk.2.*=blk.0.*").ok();
    assert_eq!(value_in("m.gguf"), serde_json::json!([false, false, true]));
    sandbox.gguf("edit m.gguf --undo").ok();
    assert!(sandbox.read("m.gguf") == model.bytes());

    sandbox.gguf("edit m.gguf --drop blk.1.* --rename blk.2.*=blk.1.* -o by-hand.gguf").ok();
    sandbox.gguf("edit m.gguf --drop-blocks 1 -o dropped.gguf").ok();
    assert!(sandbox.read("by-hand.gguf") == sandbox.read("dropped.gguf"));
}

#[test]
fn a_rename_that_corrects_the_numbers_of_the_blocks_changes_no_key() {
    let right = deep("llama", 2);
    let mut counted_from_one = right.clone();
    super::rename_tensors(&mut counted_from_one, "blk.1.", "blk.2.");
    super::rename_tensors(&mut counted_from_one, "blk.0.", "blk.1.");
    let sandbox = holding(&counted_from_one);
    sandbox.gguf("edit m.gguf --rename blk.1.*=blk.0.* --rename blk.2.*=blk.1.*").ok();
    super::assert_is(&sandbox, "m.gguf", &right);
}
