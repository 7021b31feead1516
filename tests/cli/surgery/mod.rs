//! Changes to a model's tensors. Each result is compared with what the tests' own writer makes.

mod dropping;
mod hazards;
mod in_place;
mod keys;
mod names;
mod peers;
mod refusals;
mod taking;

use crate::support::Sandbox;
use crate::support::llama::llama;
use crate::support::model::{Model, Tensor, files};

/// A llama with its tensors in the order of its blocks, as a converter writes them.
fn three_blocks() -> Model {
    let mut model = llama();
    model.tensors.sort_by_key(|tensor| tensor.name.strip_prefix(b"blk.").map(|rest| rest[0]));
    model
}

fn without_middle_block() -> Model {
    let mut model = three_blocks().with_key("llama.block_count", 2);
    model.remove_tensors("blk.1.");
    rename_tensors(&mut model, "blk.2.", "blk.1.");
    model
}

fn rename_tensors(model: &mut Model, old: &str, new: &str) {
    for tensor in &mut model.tensors {
        tensor.name = String::from_utf8_lossy(&tensor.name).replace(old, new).into();
    }
}

fn tensor_of<'m>(model: &'m mut Model, name: &str) -> &'m mut Tensor {
    model.tensors.iter_mut().find(|tensor| tensor.name == name.as_bytes()).unwrap()
}

/// The same model with other weights, all in F16.
fn as_halves(model: &Model) -> Model {
    let half = |tensor: &Tensor| {
        let data = tensor.data.iter().rev().copied().take(tensor.data.len() / 2).collect();
        Tensor { type_id: 1, data, ..tensor.clone() }
    };
    Model { tensors: model.tensors.iter().map(half).collect(), ..model.clone() }
}

fn holding(model: &Model) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    sandbox
}

#[track_caller]
fn assert_is(sandbox: &Sandbox, name: &str, expected: &Model) {
    if sandbox.read(name) != expected.bytes() {
        sandbox.write("expected.gguf", expected.bytes());
        let diff = sandbox.gguf(&format!("diff {name} expected.gguf --data"));
        panic!("{name} is wrong:\n{}{}", diff.stdout(), diff.stderr());
    }
}

#[track_caller]
fn assert_set_is(sandbox: &Sandbox, folder: &str, expected: &[Model]) {
    for (number, bytes) in (1..).zip(files(expected)) {
        let name = format!("{folder}/m-{number:05}-of-{:05}.gguf", expected.len());
        assert!(sandbox.read(&name) == bytes, "{name} is wrong");
    }
}
