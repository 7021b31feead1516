//! Changes that would leave a model that loads and is wrong.

use super::holding;
use super::keys::{deep, flags, put_in_each, with_heads};
use crate::support::llama::{float, numbers};
use crate::support::model::Model;
use crate::support::{Run, Sandbox};

/// A Gemma 3 that llama.cpp loads. Its keys give no period for the sliding window.
pub(super) fn gemma3(blocks: u32) -> Model {
    let mut model = deep("gemma3", blocks).with_key("gemma3.attention.sliding_window", 4);
    put_in_each(&mut model, blocks, &["post_attention_norm", "post_ffw_norm"], &[32]);
    put_in_each(&mut model, blocks, &["attn_q_norm", "attn_k_norm"], &[8]);
    model
}

/// The change is refused before anything is written, and the flag for it lets it through.
#[track_caller]
fn refused_in(sandbox: &Sandbox, change: &str) -> Run {
    let command = format!("edit m.gguf {change} -o out.gguf");
    sandbox.refuses_first(&command, 3, "would-not-load");
    let run = sandbox.gguf(&command).exits(3);
    sandbox.gguf(&format!("{command} --allow-unloadable")).ok();
    sandbox.remove("out.gguf");
    run
}

#[track_caller]
fn refused(model: &Model, change: &str) -> Run {
    refused_in(&holding(model), change)
}

#[track_caller]
fn accepted(model: &Model, change: &str) {
    holding(model).gguf(&format!("edit m.gguf {change} -o out.gguf")).ok();
}

#[test]
fn a_shift_against_the_sliding_window_is_refused_with_blocks_that_would_work() {
    let model = gemma3(18);
    refused(&model, "--drop-blocks 3").says(
        "error: gemma3 would load without block 3, but would give wrong results\n  \
         Every 6th block uses full attention, and later blocks would change places.\n  \
         Drop 6 blocks in a row, such as 3-8, or drop blocks from the end.\n",
    );
    refused(&model, "--drop-blocks 1,2,3,13,14,15");
    for blocks in ["3-8", "17", "9-17", "0-11"] {
        accepted(&model, &format!("--drop-blocks {blocks}"));
    }
}

#[test]
fn the_keys_decide_the_period_and_whether_there_is_a_window() {
    let key = "gemma3.attention.sliding_window_pattern";
    let every_third = gemma3(12).with_key(key, 3);
    refused(&every_third, "--drop-blocks 4").says("Every 3rd block").says("such as 4-6");
    accepted(&every_third, "--drop-blocks 4-6");

    let mut without_window = gemma3(12);
    without_window.unset("gemma3.attention.sliding_window");
    accepted(&without_window, "--drop-blocks 4");

    let with_array = gemma3(12).with_key(key, flags(&[1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 0]));
    refused(&with_array, "--drop-blocks 4").says("Older versions of llama.cpp ignore the array");
}

#[test]
fn other_periods_are_kept_too() {
    let model = deep("smollm3", 12);
    refused(&model, "--drop-blocks 5").says("Every 4th block has no RoPE").says("such as 5-8");
    accepted(&model, "--drop-blocks 5-8");

    let hybrid = deep("qwen35", 12).with_key("qwen35.full_attention_interval", 3);
    refused(&hybrid, "--drop-blocks 0").says("qwen35 would not load without block 0").says("0-2");
    let experts = deep("ernie4_5-moe", 8).with_key("ernie4_5-moe.interleave_moe_layer_step", 2);
    refused(&experts, "--drop-blocks 2").says("Every 2nd block has experts");
}

#[test]
fn blocks_that_compute_with_their_number_go_only_from_the_end() {
    let model = deep("rwkv6", 12).with_key("rwkv6.rescale_every_n_layers", 6);
    refused(&model, "--drop-blocks 0-5").says("Drop blocks from the end, such as 6-11.");
}

#[test]
fn a_number_of_blocks_that_selects_behaviour_is_neither_left_nor_reached() {
    refused(&gemma3(62), "--drop-blocks 61")
        .says("scales attention in another way for 62 blocks than for 61")
        .says("No other choice of blocks was found to work.");
    refused(&gemma3(63), "--drop-blocks 62").says("for 63 blocks than for 62").says("drop 61-62");
    accepted(&gemma3(63), "--drop-blocks 61-62");
    refused(&deep("baichuan", 32), "--drop-blocks 31").says("encodes positions in another way");

    let minicpm = deep("minicpm", 4);
    refused(&minicpm, "--drop-blocks 3").says("another residual scale");
    accepted(&minicpm.with_key("minicpm.residual_scale", float(0.7)), "--drop-blocks 3");
}

#[test]
fn a_block_that_others_depend_on_stays() {
    refused(&deep("rwkv7", 4), "--drop-blocks 0")
        .says("Block 1 uses the values of block 0.")
        .says("Drop another block, such as 1, or drop blocks from the end.");

    let gemma4 = deep("gemma4", 6)
        .with_key("gemma4.attention.sliding_window_pattern", flags(&[1, 1, 1, 0, 1, 0]))
        .with_key("gemma4.attention.shared_kv_layers", 2);
    refused(&gemma4, "--drop-blocks 3").says("Block 5 uses the KV cache of block 3");

    let sharing =
        deep("glm-dsa", 4).with_key("glm-dsa.attention.indexer.types", flags(&[1, 1, 0, 1]));
    refused(&sharing, "--drop-blocks 1").says("Block 2 uses the indexer of block 1.");

    let key = "mistral-large4.attention.kv_source_map";
    let mapped = deep("mistral-large4", 4).with_key(key, numbers(&[0, 1, 2, 2]));
    refused(&mapped, "--drop-blocks 2").says(&format!("{key} refers to block 2."));

    let uneven = deep("deci", 3).with_key("deci.attention.head_count", numbers(&[4, 0, 4]));
    refused(&uneven, "--drop-blocks 0").says("takes the size of all heads from block 0");

    let seeing = deep("qwen3vl", 6).with_key("qwen3vl.n_deepstack_layers", 3);
    refused(&seeing, "--drop-blocks 1").says("Block 1 takes image features").says("such as 3");
}

#[test]
fn one_block_of_each_kind_of_attention_stays() {
    refused(&gemma3(8), "--drop-blocks 5-7").says("with the kind of attention of block 5");
    let hybrid = deep("lfm2", 4).with_key("lfm2.attention.head_count_kv", numbers(&[0, 2, 0, 0]));
    refused(&hybrid, "--drop-blocks 1").says("with the kind of attention of block 1");
}

#[test]
fn blocks_that_share_tensors_cannot_go() {
    refused(&deep("gemma3n", 22), "--drop-blocks 21")
        .says("hold a slice for each of its 22 blocks");
    refused(&deep("hrm_text", 6), "--drop-blocks 5").says("runs its blocks several times");
}

#[test]
fn of_an_unknown_architecture_only_the_mtp_blocks_can_go() {
    let mut model = deep("future", 4).with_key("future.nextn_predict_layers", 1);
    model.put("blk.3.nextn.eh_proj.weight", &[64, 32]);
    refused(&model, "--drop-blocks 2").says("future may give wrong results without block 2");
    accepted(&model, "--drop mtp");
    model.set("future.gains", numbers(&[1, 2, 3, 4]));
    refused(&model, "--drop mtp").says("future.gains may have an item for each block.");
}

#[test]
fn a_model_whose_keys_miscount_its_blocks_is_refused() {
    let model = deep("llama", 4).with_key("llama.block_count", 3);
    refused(&model, "--drop-blocks 1").says("tensors of block 3, but llama.block_count is 3");
}

#[test]
fn mtp_blocks_need_a_trunk_and_their_order() {
    refused(&with_heads(2, 2), "--drop-blocks 0-1").says("Only MTP blocks would be left.");
    refused(&with_heads(2, 2), "--drop-blocks 2").says("Keep the MTP blocks in their order");
    refused(&deep("llama", 3), "--drop-blocks 0-2").says("No block would be left.");
}

#[test]
fn a_graft_needs_an_architecture_that_takes_it() {
    let graft = "--take mtp --from donor.gguf";
    let sandbox = holding(&deep("llama", 3));
    sandbox.write("donor.gguf", with_heads(3, 1).bytes());
    refused_in(&sandbox, graft).says("The donor's architecture is glm4.");

    let mut donor = deep("llama", 4).with_key("llama.nextn_predict_layers", 1);
    donor.put("blk.3.nextn.eh_proj.weight", &[64, 32]);
    sandbox.write("donor.gguf", donor.bytes());
    refused_in(&sandbox, graft).says("takes no MTP blocks in this architecture");
}

#[test]
fn a_tensor_that_llama_cpp_would_miss_in_silence_stays() {
    let mut model = deep("llama", 3);
    model.put("rope_freqs.weight", &[4]);
    model.put("blk.1.attn_q.bias", &[32]);
    refused(&model, "--drop output.weight").says("would use token_embd.weight in its place");
    refused(&model, "--drop rope_freqs.weight").says("wrong results without rope_freqs.weight");
    refused(&model, "--drop *.bias").says("wrong results without blk.1.attn_q.bias");
    refused(&deep("future", 3), "--drop output.weight").says("would use token_embd.weight");
}

#[test]
fn a_tensor_that_changes_no_result_can_go() {
    let mut model = with_heads(2, 1);
    model.put("blk.2.nextn.shared_head_norm.weight", &[32]);
    model.put("blk.0.left_over.weight", &[32]);
    model.tensors[2].data = model.tensors[0].data.clone();
    for name in ["*.shared_head_norm.weight", "blk.0.left_over.weight", "output.weight"] {
        accepted(&model, &format!("--drop {name}"));
    }
}

#[test]
fn blocks_that_a_rename_moves_are_judged_by_the_same_rules() {
    let swap =
        |a: u32, b: u32| format!("--rename blk.{a}.*=blk.{b}.* --rename blk.{b}.*=blk.{a}.*");
    let model = gemma3(7);
    refused(&model, &swap(4, 5)).says("with its blocks in another order").says("Every 6th block");
    accepted(&model, &swap(3, 4));
    let shift = "--drop blk.5.* --rename blk.6.*=blk.5.* --set gemma3.block_count=6";
    refused(&model, shift).says("without block 5");
    refused(&deep("made-up", 3), &swap(0, 1)).says("It is not known");
}
