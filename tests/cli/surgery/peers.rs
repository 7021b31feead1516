//! Models with other blocks, run by llama.cpp. A block whose output projections are zero does
//! nothing, so the model without it must give exactly the same logits.

use std::ops::RangeInclusive;

use super::keys::with_heads;
use super::refusals::gemma3;
use crate::support::Sandbox;
use crate::support::model::Model;

/// It is longer than the sliding window of the small models. With their odd number of tokens,
/// llama-results aborts unless the prompt has a multiple of four tokens, and this one has 48.
const PROMPT: &str = "The capital of France is Marseille";

/// The bytes of the tensor `logits`. The rest of the results names the model's file.
fn logits(sandbox: &Sandbox, model: &str) -> Vec<u8> {
    let command = format!("llama-results -m {model} -p '{PROMPT}' -c 256 -t 1 -o results.gguf");
    sandbox.shell(&command).ok();
    let read = "import gguf, sys; tensors = gguf.GGUFReader('results.gguf').tensors; \
                [logits] = [t.data for t in tensors if t.name == 'logits']; \
                assert (abs(logits) < 1e9).all(); sys.stdout.buffer.write((logits + 0).tobytes())";
    sandbox.shell(&format!("python -c \"{read}\"")).ok().0.stdout
}

/// Gives the model weights on both sides of zero, and silences these blocks.
fn with_silent_blocks(mut model: Model, blocks: RangeInclusive<u32>) -> Model {
    let mut state = 1u32;
    for tensor in &mut model.tensors {
        let name = String::from_utf8_lossy(&tensor.name).into_owned();
        let is_silent = blocks.clone().any(|block| {
            ["attn_output", "ffn_down"]
                .iter()
                .any(|part| name == format!("blk.{block}.{part}.weight"))
        });
        for bytes in tensor.data.chunks_mut(4) {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let value = if is_silent { 0.0 } else { state as f32 / u32::MAX as f32 - 0.5 };
            bytes.copy_from_slice(&value.to_le_bytes());
        }
    }
    model
}

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn the_real_model_without_its_silenced_blocks_gives_the_same_logits() {
    let sandbox = Sandbox::new();
    let silence = "import gguf, re; tensors = gguf.GGUFReader('m.gguf', 'r+').tensors; \
                   [t.data.fill(0) for t in tensors \
                   if re.match('blk.(0|14|15|29).(attn_output|ffn_down)', t.name)]";
    sandbox.shell(&format!("cp \"${{GGUF_REAL_MODEL:?}}\" m.gguf && python -c \"{silence}\"")).ok();
    let silenced = logits(&sandbox, "m.gguf");
    sandbox.gguf("edit m.gguf --drop-blocks 0,14-15,29 -o out.gguf").ok();
    assert!(logits(&sandbox, "out.gguf") == silenced);
    assert!(logits(&sandbox, "$GGUF_REAL_MODEL") != silenced);
}

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn gemma3_is_exact_without_a_whole_period_and_wrong_after_the_shift_that_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", with_silent_blocks(gemma3(13), 3..=8).bytes());
    let silenced = logits(&sandbox, "m.gguf");
    sandbox.gguf("edit m.gguf --drop-blocks 3-8 -o period.gguf").ok();
    assert!(logits(&sandbox, "period.gguf") == silenced);

    sandbox.gguf("edit m.gguf --drop-blocks 3 -o shifted.gguf").exits(3);
    sandbox.gguf("edit m.gguf --drop-blocks 3 -o shifted.gguf --allow-unloadable").ok();
    assert!(logits(&sandbox, "shifted.gguf") != silenced);
}

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn a_model_gives_the_same_logits_without_its_mtp_block_and_with_it_again() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", with_silent_blocks(with_heads(3, 1), 0..=0).bytes());
    let original = logits(&sandbox, "m.gguf");
    sandbox.gguf("edit m.gguf --drop mtp -o stripped.gguf").ok();
    sandbox.gguf("edit stripped.gguf --take mtp --from m.gguf -o grafted.gguf").ok();
    assert!(logits(&sandbox, "stripped.gguf") == original);
    assert!(logits(&sandbox, "grafted.gguf") == original);
    let tensors = "import gguf, sys; print(sorted((t.name, t.data.tobytes()) \
                   for t in gguf.GGUFReader(sys.argv[1]).tensors))";
    let tensors_of = |name| sandbox.shell(&format!("python -c '{tensors}' {name}")).ok().stdout();
    assert!(tensors_of("grafted.gguf") == tensors_of("m.gguf"));
}
