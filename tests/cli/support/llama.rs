//! Small models that llama.cpp loads.

use super::model::{I32, Model, Tensor, Value};

pub const F32: u32 = 6;
pub const STRING: u32 = 8;
pub const TOKENS: u64 = 263;

pub fn float(number: f32) -> Value {
    Value::Number(F32, number.to_bits().into())
}

pub fn numbers(values: &[u32]) -> Value {
    Value::Array(4, values.iter().copied().map(Value::from).collect())
}

pub fn texts(values: &[&str]) -> Value {
    Value::Array(STRING, values.iter().copied().map(Value::from).collect())
}

/// An F32 tensor.
pub fn tensor(name: &str, dims: &[u64]) -> Tensor {
    Tensor::new(name, dims, 0, 4 * dims.iter().product::<u64>() as usize)
}

/// Three blocks, with 4 heads of 8 values, of which 2 have keys and values.
pub fn llama() -> Model {
    let mut tokens = ["<unk>", "<s>", "</s>"].map(String::from).to_vec();
    tokens.extend((0..=255).map(|byte| format!("<0x{byte:02X}>")));
    tokens.extend(["a", "b", "ab", "c"].map(String::from));
    let types = (0..TOKENS).map(|id| match id {
        0..3 => Value::Number(I32, 3),
        3..259 => Value::Number(I32, 6),
        _ => Value::Number(I32, 1),
    });
    let mut model = Model::new(vec![
        tensor("token_embd.weight", &[32, TOKENS]),
        tensor("output_norm.weight", &[32]),
        tensor("output.weight", &[32, TOKENS]),
    ])
    .with_key("general.architecture", "llama")
    .with_key("llama.block_count", 3)
    .with_key("llama.context_length", 256)
    .with_key("llama.embedding_length", 32)
    .with_key("llama.feed_forward_length", 48)
    .with_key("llama.attention.head_count", 4)
    .with_key("llama.attention.head_count_kv", 2)
    .with_key("llama.attention.layer_norm_rms_epsilon", float(1e-5))
    .with_key("tokenizer.ggml.model", "llama")
    .with_key("tokenizer.ggml.tokens", texts(&Vec::from_iter(tokens.iter().map(String::as_str))))
    .with_key("tokenizer.ggml.scores", Value::Array(F32, vec![float(0.0); TOKENS as usize]))
    .with_key("tokenizer.ggml.token_type", Value::Array(I32, types.collect()))
    .with_key("tokenizer.ggml.eos_token_id", 2);
    let block: [(&str, &[u64]); 9] = [
        ("attn_norm", &[32]),
        ("attn_q", &[32, 32]),
        ("attn_k", &[32, 16]),
        ("attn_v", &[32, 16]),
        ("attn_output", &[32, 32]),
        ("ffn_norm", &[32]),
        ("ffn_gate", &[32, 48]),
        ("ffn_up", &[32, 48]),
        ("ffn_down", &[48, 32]),
    ];
    for (name, dims) in block {
        model.put_in_blocks(name, dims);
    }
    model
}

/// The same, with 4 experts.
pub fn mixtral() -> Model {
    let mut model =
        llama().with_key("llama.expert_count", 4).with_key("llama.expert_used_count", 2);
    for name in ["ffn_gate", "ffn_up", "ffn_down"] {
        model.remove_tensors(&format!("{name}.weight"));
    }
    model.put_in_blocks("ffn_gate_inp", &[32, 4]);
    model.put_in_blocks("ffn_gate_exps", &[32, 48, 4]);
    model.put_in_blocks("ffn_up_exps", &[32, 48, 4]);
    model.put_in_blocks("ffn_down_exps", &[48, 32, 4]);
    model
}

impl Model {
    /// Adds or replaces a tensor.
    pub fn put(&mut self, name: &str, dims: &[u64]) {
        self.tensors.retain(|tensor| tensor.name != name.as_bytes());
        self.tensors.push(tensor(name, dims));
    }

    pub fn put_in_blocks(&mut self, name: &str, dims: &[u64]) {
        for block in 0..3 {
            self.put(&format!("blk.{block}.{name}.weight"), dims);
        }
    }

    /// Removes each tensor that has this in its name.
    pub fn remove_tensors(&mut self, part: &str) {
        self.tensors.retain(|tensor| !String::from_utf8_lossy(&tensor.name).contains(part));
    }

    /// Gives the model, and the keys of its old architecture, another architecture.
    pub fn with_architecture(mut self, architecture: &str) -> Self {
        for (name, _) in &mut self.keys {
            if let Some(rest) = name.strip_prefix(b"llama.") {
                *name = [architecture.as_bytes(), b".", rest].concat();
            }
        }
        self.with_key("general.architecture", architecture)
    }
}
