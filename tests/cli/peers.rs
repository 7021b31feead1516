//! Against llama.cpp's programs and gguf-py, which must be on the PATH. `GGUF_REAL_MODEL` names the
//! output of `scripts/make_real_model.py`.

use gguf_toolkit::format::TensorType;

use crate::loader::{HARMLESS, REFUSED, RUN_WRONGLY, changed};
use crate::support::model::{Model, Tensor, Value, WIDTHS};
use crate::support::{Sandbox, fixture, verdict};

pub const COMPLETE: &str = "llama-completion -no-cnv --temp 0 -n 16 -p 'The capital of France is' 2>/dev/null </dev/null -m";

/// With `q4.gguf`, a real model quantized by llama.cpp.
pub fn with_real_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.shell("llama-quantize \"${GGUF_REAL_MODEL:?}\" q4.gguf Q4_K_M").ok();
    sandbox
}

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn a_real_model_cut_by_llama_cpp_merges_to_the_original_and_runs() {
    let sandbox = with_real_model();
    sandbox.shell("mkdir set && llama-gguf-split --split-max-size 30M q4.gguf set/smol").ok();
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    let text = sandbox.shell(&format!("{COMPLETE} set/smol-00001-*")).ok().says("Paris").stdout();

    sandbox.shell("llama-gguf-split --merge set/smol-00001-* theirs.gguf").ok();
    sandbox.shell("$GGUF merge set --keep-split-keys -o - | cmp - theirs.gguf").ok();
    sandbox.gguf("merge set --delete-splits --require-checksums --expect-tensors 272").ok();
    sandbox.shell("cmp smol.gguf q4.gguf").ok();
    assert_eq!(sandbox.shell(&format!("{COMPLETE} smol.gguf")).ok().stdout(), text);
    let count = "import gguf; print(len(gguf.GGUFReader('smol.gguf').tensors))";
    assert_eq!(sandbox.shell(&format!("python -c \"{count}\"")).ok().stdout(), "272\n");
}

/// The mock stands in for the Hub, and the real model for the publisher's.
#[test]
#[cfg(feature = "network")]
#[ignore = "needs llama.cpp and hf"]
fn the_first_line_of_the_readme_gives_a_model_that_runs_and_that_hf_accepts() {
    let readme = std::fs::read_to_string(fixture("../README.md")).unwrap();
    let line = readme.lines().find(|line| line.starts_with("gguf ")).unwrap();
    let repo = line.split("hf://").nth(1).unwrap().split(':').next().unwrap();
    let name = line.rsplit(' ').next().unwrap();
    let (mut sandbox, hub) = (with_real_model(), crate::support::hub::Hub::start());
    sandbox.shell(&format!("mkdir -p hub/set && mv q4.gguf hub/{name}")).ok();
    sandbox.shell("llama-gguf-split --split-max-size 100M $GGUF_REAL_MODEL hub/set/smol-F16").ok();
    hub.publish(&sandbox.path("hub"));
    sandbox.set_env("HF_ENDPOINT", &hub.url);

    let line = line.replace(repo, "user/repo").replacen("gguf ", "$GGUF ", 1);
    let chat = "--single-turn --temp 0 -n 24 -p 'What is the capital of France?' </dev/null";
    sandbox.shell(&format!("{line} {chat}")).ok().says("Paris").never_says("warning: hf:");
    sandbox.gguf("download hf://user/repo:F16").ok();
    sandbox.shell(&format!("{COMPLETE} set/smol-F16-00001-*")).ok().says("Paris");

    hub.play(|_| None);
    sandbox.shell("hf download user/repo --local-dir .").ok();
    assert_eq!(hub.state().bytes_sent, 0);
    sandbox.shell("rm -r set && hf download user/repo --include 'set/*' --local-dir .").ok();
    hub.play(|_| None);
    sandbox.gguf("download hf://user/repo:F16").ok().says("was complete already");
    assert_eq!(hub.state().bytes_sent, 0);
}

#[test]
#[ignore = "needs llama.cpp"]
fn keeping_the_split_keys_gives_llama_cpps_bytes_for_every_way_of_cutting() {
    let tensors =
        (0..11).map(|n| Tensor::new(&format!("t{n}"), &[32, 2 + n], 8, 34 * (2 + n as usize)));
    let strings = Value::Array(8, vec!["a".into(), "".into()]);
    let model = Model::new(tensors.collect())
        .with_key("list", strings)
        .with_key("x", Value::Number(12, 77));
    for flags in ["1", "4", "100", "3 --no-tensor-first-split"] {
        let sandbox = Sandbox::new();
        sandbox.write("in.gguf", model.bytes());
        sandbox
            .shell(&format!(
                "mkdir set && llama-gguf-split --split-max-tensors {flags} in.gguf set/m"
            ))
            .ok();
        sandbox.shell("llama-gguf-split --merge set/m-00001-* theirs.gguf").ok();
        sandbox.shell("$GGUF merge set --keep-split-keys && cmp m.gguf theirs.gguf").ok();
        sandbox.shell("$GGUF merge theirs.gguf -o - | cmp - in.gguf").ok();
    }
}

#[test]
#[ignore = "needs gguf-py"]
fn type_names_and_sizes_agree_with_gguf_py() {
    let script =
        "import gguf; [print(int(t), t.name, *s) for t, s in gguf.GGML_QUANT_SIZES.items()]";
    let table = Sandbox::new().shell(&format!("python -c '{script}'")).ok().stdout();
    assert!(table.lines().count() >= 34);
    for line in table.lines() {
        let kind = TensorType(line.split(' ').next().unwrap().parse().unwrap());
        let block = kind.block_length().expect(line);
        // gguf-py still has the size that Q8_1 had when its scales were f32; ggml has 36.
        let bytes = if kind.name() == Some("Q8_1") { 40 } else { kind.row_bytes(block).unwrap() };
        assert_eq!(format!("{} {kind} {block} {bytes}", kind.0), line);
    }
}

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn the_fixtures_can_be_made_again() {
    let sandbox = Sandbox::new();
    sandbox.symlink("project", fixture(".."));
    sandbox.shell("python project/scripts/make_fixtures.py made").ok();
    sandbox.shell("diff -r -x README.md -x '*-v[0-9]' made project/fixtures").ok();
}

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn inspect_agrees_with_gguf_py() {
    let sandbox = with_real_model();
    sandbox.symlink("project", fixture(".."));
    sandbox.shell("mkdir set && llama-gguf-split --split-max-size 30M q4.gguf set/smol").ok();
    sandbox.shell("python project/scripts/make_glm_shards.py tiny glm").ok();
    let numbers = [0, 1, 2, 3, 4, 5, 6, 10, 11, 12]
        .map(|id| (id, 0xC1C2_C3C4_C5C6_C7C8 >> (64 - 8 * WIDTHS[id as usize])));
    let model = numbers.iter().fold(Model::of(3).aligned(64), |model, &(id, bits)| {
        model.with_key(&format!("n{id}"), Value::Number(id, bits))
    });
    sandbox.write("big.gguf", Model { big_endian: true, ..model.clone() }.bytes());
    sandbox.write("v2.gguf", Model { version: 2, ..model }.bytes());
    for (model, tensors) in
        [("q4.gguf", 272), ("set", 272), ("glm", 1809), ("big.gguf", 3), ("v2.gguf", 3)]
    {
        let script = format!(
            "$GGUF inspect {model} --json --full | python project/scripts/compare_with_gguf_py.py"
        );
        sandbox.shell(&script).ok().says(&format!(" {tensors} tensors agree"));
    }
}

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn good_models_pass_strictly_and_a_hole_does_not() {
    let sandbox = with_real_model();
    sandbox.shell("$GGUF verify \"$GGUF_REAL_MODEL\" q4.gguf --strict").ok();
    for kind in ["Q2_K", "Q3_K_M", "IQ4_XS", "Q5_1", "Q6_K", "Q8_0", "BF16"] {
        sandbox
            .shell(&format!(
                "llama-quantize \"$GGUF_REAL_MODEL\" q.gguf {kind} && $GGUF verify q.gguf --strict"
            ))
            .ok();
    }
    sandbox.symlink("project", fixture(".."));
    sandbox
        .shell("python project/scripts/make_glm_shards.py tiny glm && $GGUF verify glm --strict")
        .ok();
    sandbox.shell("llama-gguf-split --merge glm/*-00001-* theirs.gguf").ok();
    sandbox
        .gguf("verify theirs.gguf --against glm")
        .ok()
        .says("1,809 tensors as glm/, byte for byte");

    sandbox.shell("dd if=/dev/zero of=q4.gguf bs=1M seek=50 count=8 conv=notrunc").ok();
    sandbox.gguf("verify q4.gguf").exits(1).says("looks like an incomplete download");
}

#[test]
#[ignore = "needs llama.cpp"]
fn hashes_agree_with_llama_gguf_hash_and_each_checks_the_others() {
    let sandbox = with_real_model();
    for algorithm in ["sha256", "xxh64"] {
        sandbox.shell(&format!("llama-gguf-hash --{algorithm} q4.gguf > theirs")).ok();
        sandbox.shell(&format!("$GGUF hash q4.gguf --tensors --algorithm {algorithm} > ours")).ok();
        sandbox
            .shell("cmp ours theirs && llama-gguf-hash --check ours q4.gguf")
            .ok()
            .says("Success");
    }
    sandbox.shell("mkdir set && llama-gguf-split --split-max-size 30M q4.gguf set/smol").ok();
    sandbox.shell("llama-gguf-hash --all q4.gguf > all").ok();
    sandbox.shell("for shard in set/*; do llama-gguf-hash $shard; done > each").ok();
    for manifest in ["all", "each"] {
        sandbox.gguf(&format!("hash q4.gguf set --check {manifest}")).ok();
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_runs_and_merges_our_shards() {
    let sandbox = with_real_model();
    let text = sandbox.shell(&format!("{COMPLETE} q4.gguf")).ok().says("Paris").stdout();
    for (folder, flags) in [("a", "--max-size 31M"), ("b", "--shards 7 --no-tensor-first-split")] {
        sandbox.gguf(&format!("split q4.gguf -o {folder}/ {flags}")).ok();
        assert_eq!(sandbox.shell(&format!("{COMPLETE} {folder}/q4-00001-*")).ok().stdout(), text);
        sandbox.shell(&format!("llama-gguf-split --merge {folder}/q4-00001-* {folder}.gguf")).ok();
        sandbox.shell(&format!("$GGUF merge {folder}.gguf -o - | cmp - q4.gguf")).ok();
    }
    for flags in ["", "--split-max-tensors 50", "--split-max-tensors 99 --no-tensor-first-split"] {
        sandbox.shell("rm -rf ours theirs && mkdir ours theirs").ok();
        sandbox.shell(&format!("llama-gguf-split --split {flags} q4.gguf theirs/m")).ok();
        sandbox.shell(&format!("$GGUF --split {flags} q4.gguf ours/m && diff -r ours theirs")).ok();
    }
}

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn llama_cpp_runs_our_shards_at_another_alignment() {
    let sandbox = with_real_model();
    let text = sandbox.shell(&format!("{COMPLETE} q4.gguf")).ok().says("Paris").stdout();
    let realign = "import gguf
old = gguf.GGUFReader('q4.gguf')
new = gguf.GGUFWriter('aligned.gguf', 'llama')
new.add_custom_alignment(4096)
for key in list(old.fields.values())[4:]:
    new.add_key_value(key.name, key.contents(), *key.types)
for tensor in old.tensors:
    new.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
new.write_header_to_file(); new.write_kv_data_to_file(); new.write_tensors_to_file()";
    sandbox.shell(&format!("python -c \"{realign}\" && $GGUF split aligned.gguf --shards 4")).ok();
    assert_eq!(
        sandbox.shell(&format!("{COMPLETE} aligned-00001-of-00004.gguf")).ok().stdout(),
        text
    );
}

/// The tests of the `loader` check say what llama.cpp does with each model. This asks it.
#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_refuses_the_models_that_the_loader_check_says_it_does() {
    let sandbox = Sandbox::new();
    let runs = |change: fn(&mut Model)| {
        sandbox.write("m.gguf", changed(change).bytes());
        let command =
            "llama-completion -no-cnv -c 64 -n 0 -p a -m m.gguf >/dev/null 2>&1 </dev/null";
        sandbox.shell(&format!("if {command}; then echo yes; fi")).stdout() == "yes\n"
    };
    for (change, _, words) in REFUSED {
        assert!(!runs(*change), "{words:?}");
    }
    for (change, _, words) in RUN_WRONGLY {
        assert!(runs(*change), "{words:?}");
    }
    for (index, change) in HARMLESS.iter().enumerate() {
        assert!(runs(*change), "variant {index}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn every_hole_in_a_real_model_is_an_error() {
    const HOLE: usize = 1 << 20;
    let sandbox = with_real_model();
    let good = sandbox.read("q4.gguf");
    // Half of the holes are made at a time, so that no two touch. The header is left whole.
    for first in [2, 3] {
        let starts: Vec<_> = (first * HOLE..good.len() - HOLE).step_by(2 * HOLE).collect();
        let mut bytes = good.clone();
        starts.iter().for_each(|&start| bytes[start..start + HOLE].fill(0));
        sandbox.write("m.gguf", bytes);
        assert_eq!(verdict(&sandbox, "m.gguf"), vec!["zero-run"; starts.len()]);
    }
}

fn compare_values(arguments: &str) -> String {
    format!("python '{}' {arguments}", fixture("../scripts/compare_values.py").display())
}

#[test]
#[ignore = "needs gguf-py"]
fn every_type_is_decoded_as_gguf_py_decodes_it() {
    Sandbox::new().shell(&compare_values("decoding")).ok().says("31 types");
}

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn the_loss_of_a_real_quantization_is_what_numpy_finds() {
    let sandbox = with_real_model();
    let theirs = sandbox.shell(&compare_values("diff $GGUF_REAL_MODEL q4.gguf")).ok().json();
    let ours = sandbox.shell("$GGUF diff $GGUF_REAL_MODEL q4.gguf --data --json").exits(1).json();
    let tensors = ours["tensors"].as_array().unwrap();
    assert_eq!(tensors.len(), theirs.as_object().unwrap().len());
    for tensor in tensors {
        for (figure, expected) in theirs[tensor["name"].as_str().unwrap()].as_object().unwrap() {
            let ratio = tensor[figure].as_f64().unwrap() / expected.as_f64().unwrap();
            assert!((ratio - 1.0).abs() < 1e-6, "{figure} is {expected} by numpy: {tensor}");
        }
    }
}
