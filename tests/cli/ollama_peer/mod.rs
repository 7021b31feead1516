//! Against real Ollama, which must be on the PATH with llama.cpp's programs, gguf-py and curl.
//! `GGUF_REAL_MODEL` names the output of `scripts/make_real_model.py`.

mod server;

use serde_json::{Value as Json, json};

use self::server::{Answer, Engine, Ollama};
use crate::support::llama::llama;
use crate::support::model::{Model, Tensor, Value};
use crate::support::{Sandbox, sha256, verdict};

/// Ollama does not run Jinja. It takes the nearest of the templates that it knows, as this one.
const ZEPHYR: &str = "{% for message in messages %}
{% if message['role'] == 'user' %}
{{ '<|user|>\n' + message['content'] + eos_token }}
{% elif message['role'] == 'system' %}
{{ '<|system|>\n' + message['content'] + eos_token }}
{% elif message['role'] == 'assistant' %}
{{ '<|assistant|>\n'  + message['content'] + eos_token }}
{% endif %}
{% if loop.last and add_generation_prompt %}
{{ '<|assistant|>' }}
{% endif %}
{% endfor %}";

/// With `m.gguf`, the real model in the type that is the quickest to make.
fn with_real_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.shell("llama-quantize \"${GGUF_REAL_MODEL:?}\" m.gguf Q4_0 1").ok();
    sandbox
}

/// The answer of `m.gguf`, which must make sense, or it would prove nothing to match it.
#[track_caller]
fn original_answer(ollama: &Ollama<'_>) -> Answer {
    let answer = ollama.answer_of("m.gguf").unwrap();
    assert!(answer.text().contains("Thursday"), "{answer:?}");
    answer
}

#[track_caller]
fn tensor_in(shown: &Json, name: &str) -> Json {
    let tensors = shown["tensors"].as_array().unwrap();
    tensors.iter().find(|tensor| tensor["name"] == name).expect(name).clone()
}

#[test]
#[ignore = "needs Ollama and llama.cpp"]
fn ollama_runs_what_is_merged_by_a_copy_and_in_place() {
    let sandbox = with_real_model();
    let ollama = Ollama::start(&sandbox, Engine::LlamaCpp);
    let original = original_answer(&ollama);
    sandbox.shell("mkdir set && llama-gguf-split --split-max-size 30M m.gguf set/m").ok();
    // This version of Ollama reads one file, so it does need the merge.
    sandbox.shell("cp set/m-00001-* first.gguf").ok();
    assert!(ollama.answer_of("first.gguf").is_err());

    for (file, flag) in
        [("copied.gguf", ""), ("keyed.gguf", " --keep-split-keys"), ("moved.gguf", " --in-place")]
    {
        sandbox.gguf(&format!("merge set -o {file}{flag}")).ok();
        assert_eq!(ollama.answer_of(file).unwrap(), original, "{file}");
    }
}

#[test]
#[ignore = "needs Ollama and llama.cpp"]
fn both_engines_run_a_model_whose_header_has_grown_and_see_its_new_keys() {
    let sandbox = with_real_model();
    let note = "A note that is longer than a disk block. ".repeat(200);
    sandbox.write("note.txt", &note);
    sandbox.write("zephyr.jinja", ZEPHYR);
    sandbox.shell("cp m.gguf edited.gguf").ok();
    let changes = "--chat-template zephyr.jinja --set llama.context_length=4096 \
                   --set my.note:string=@note.txt";
    let report = sandbox.gguf(&format!("edit edited.gguf {changes} --json")).ok().json();
    assert_ne!(report["method"], "overwrite");

    for engine in [Engine::LlamaCpp, Engine::Own] {
        let ollama = Ollama::start(&sandbox, engine);
        let original = original_answer(&ollama);
        assert_eq!(ollama.answer_of("edited.gguf").unwrap(), original, "{engine:?}");
        let used_llama_cpp = ollama.log().contains("llama_model_loader:");
        assert_eq!(used_llama_cpp, engine == Engine::LlamaCpp);

        let keys = &ollama.show("edited.gguf")["model_info"];
        assert_eq!(keys["llama.context_length"], 4096);
        assert_eq!(keys["my.note"], note);
        assert!(keys["gguf_toolkit.padding"].is_string());
        assert!(ollama.chat_prompt("m.gguf", "Hello").contains("<|im_start|>user\nHello"));
        assert!(ollama.chat_prompt("edited.gguf", "Hello").contains("<|user|>\nHello"));
    }
}

/// A block whose output projections are zero does nothing, so dropping it must change nothing.
#[test]
#[ignore = "needs Ollama, llama.cpp and gguf-py"]
fn ollama_runs_a_model_without_its_silenced_blocks_and_one_that_takes_them_back() {
    let sandbox = with_real_model();
    let ollama = Ollama::start(&sandbox, Engine::LlamaCpp);
    let original = original_answer(&ollama);
    let silence = "import gguf, re; tensors = gguf.GGUFReader('silent.gguf', 'r+').tensors; \
                   [t.data.fill(0) for t in tensors \
                   if re.match('blk.1[45].(attn_output|ffn_down)', t.name)]";
    sandbox.shell(&format!("cp m.gguf silent.gguf && python -c \"{silence}\"")).ok();
    let silenced = ollama.answer_of("silent.gguf").unwrap();
    assert_ne!(silenced, original);

    sandbox.gguf("edit m.gguf --drop-blocks 14-15 -o copied.gguf").ok();
    sandbox.shell("cp m.gguf moved.gguf").ok();
    sandbox.gguf("edit moved.gguf --drop-blocks 14-15 --in-place").ok();
    for file in ["copied.gguf", "moved.gguf"] {
        assert_eq!(ollama.answer_of(file).unwrap(), silenced, "{file}");
        assert_eq!(ollama.show(file)["model_info"]["llama.block_count"], 28);
    }

    sandbox.gguf("edit silent.gguf --take blk.1[45].* --from m.gguf --in-place").ok();
    assert_eq!(ollama.answer_of("silent.gguf").unwrap(), original);
}

#[test]
#[ignore = "needs Ollama and llama.cpp"]
fn ollama_runs_a_model_with_a_tensor_of_another_type_and_one_whose_names_were_corrected() {
    let sandbox = with_real_model();
    let ollama = Ollama::start(&sandbox, Engine::LlamaCpp);
    let original = original_answer(&ollama);

    let name = "blk.29.ffn_down.weight";
    let take = format!("$GGUF edit m.gguf --take {name} --from \"$GGUF_REAL_MODEL\" -o finer.gguf");
    sandbox.shell(&take).ok();
    let finer = ollama.answer_of("finer.gguf").unwrap();
    assert!(finer != original && finer.text().contains("Thursday"), "{finer:?}");
    assert_eq!(tensor_in(&ollama.show("m.gguf"), name)["type"], "Q4_0");
    assert_eq!(tensor_in(&ollama.show("finer.gguf"), name)["type"], "F16");

    // Without its undo file, this is a model that came with the wrong names.
    sandbox.gguf("edit m.gguf --rename *.attn_output.*=*.attn_out.* --allow-unloadable").ok();
    sandbox.remove("m.gguf.undo");
    assert!(ollama.answer_of("m.gguf").is_err());
    assert_eq!(tensor_in(&ollama.show("m.gguf"), "blk.0.attn_out.weight")["type"], "Q4_0");
    sandbox.gguf("edit m.gguf --rename *.attn_out.*=*.attn_output.*").ok();
    assert_eq!(ollama.answer_of("m.gguf").unwrap(), original);
}

#[test]
#[ignore = "needs Ollama and llama.cpp"]
fn the_store_that_ollama_wrote_is_read_and_never_changed() {
    let sandbox = with_real_model();
    let ollama = Ollama::start(&sandbox, Engine::LlamaCpp);
    sandbox.write("small.gguf", llama().bytes());
    ollama.import("smol", "m.gguf").unwrap();
    ollama.import("Us/Small:v1", "small.gguf").unwrap();
    let original = ollama.run("smol").unwrap();

    let listing = sandbox.gguf("list ollama:// --json").ok().json();
    let row = |model: &Json| json!([model["address"], model["parameter_count"]]);
    let rows: Vec<_> = listing["models"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows.len(), 2);
    for name in ["smol:latest", "Us/Small:v1"] {
        let (address, shown) = (format!("ollama://{name}"), ollama.show(name));
        let count = &shown["model_info"]["general.parameter_count"];
        assert!(rows.contains(&json!([address, count])), "{name} is not in {rows:?}");
        let inspected = sandbox.gguf(&format!("inspect {address} --json")).ok().json();
        let describe = |json: &Json| -> Vec<Json> {
            let tensors = json["tensors"].as_array().unwrap().iter();
            tensors.map(|tensor| json!([tensor["name"], tensor["type"], tensor["shape"]])).collect()
        };
        assert_eq!(describe(&inspected), describe(&shown));
    }
    let walk = sandbox.gguf("verify -r ollama:// --require-checksums --json").ok().json();
    assert_eq!(walk["models"].as_array().unwrap().len(), 2);

    let blob = format!("ollama/blobs/sha256-{}", sha256(&sandbox.read("m.gguf")));
    let store = || sandbox.shell("find ollama -type f -printf '%p %s %C@\n' | sort").ok().stdout();
    let before = store();
    for command in [
        "edit ollama://smol --set general.name=x".into(),
        format!("edit {blob} --set general.name=x"),
        format!("edit {blob} --drop-blocks 3 --in-place"),
        format!("split {blob} --shards 2 --delete-input"),
        format!("merge small.gguf -o {blob} --force"),
    ] {
        let report = sandbox.gguf(&format!("{command} --json")).exits(3).json();
        assert_eq!(report["error"]["code"], "not-editable", "{command}");
    }
    sandbox.gguf("edit ollama://smol --set general.name=mine -o mine.gguf").ok();
    assert_eq!(store(), before);
    assert_eq!(ollama.answer_of("mine.gguf").unwrap(), original);

    sandbox.corrupt(&blob);
    assert_eq!(verdict(&sandbox, "ollama://smol"), ["checksum-mismatch"]);
}

/// The verdicts are for a later Ollama than conda-forge has, so these are cases in which the two
/// versions do not differ.
#[test]
#[ignore = "needs Ollama"]
fn verify_for_ollama_refuses_what_ollama_refuses() {
    type Change = fn(&mut Model);
    let taken: [(&str, Change); 3] = [
        ("plain", |_| {}),
        ("tied-output", |model| model.tensors.retain(|tensor| tensor.name != b"output.weight")),
        ("broken-template", |model| model.set("tokenizer.chat_template", "{% if %}")),
    ];
    let refused: [(&str, Change); 7] = [
        ("unknown-architecture", |model| *model = model.clone().with_architecture("made-up")),
        ("missing-key", |model| model.unset("llama.attention.layer_norm_rms_epsilon")),
        ("missing-tensor", |model| model.remove_tensors("blk.1.ffn_up")),
        ("unused-tensor", |model| model.put("extra.weight", &[32])),
        ("wrong-shape", |model| model.put("blk.1.attn_q.weight", &[32, 16])),
        ("nested-array", |model| {
            model.set("my.lists", Value::Array(9, vec![Value::Array(4, vec![1.into()])]));
        }),
        ("unknown-type", |model| {
            model.remove_tensors("blk.1.attn_q");
            model.tensors.push(Tensor::new("blk.1.attn_q.weight", &[32, 32], 250, 1024));
        }),
    ];
    let sandbox = Sandbox::new();
    for (cases, works) in [(&taken[..], true), (&refused[..], false)] {
        for (name, change) in cases {
            let (mut model, file) = (llama(), format!("{name}.gguf"));
            change(&mut model);
            sandbox.write(&file, model.bytes());
            // Some models crash the server, so each gets its own.
            let answer = Ollama::start(&sandbox, Engine::LlamaCpp).answer_of(&file);
            assert_eq!(answer.is_ok(), works, "{name}: {answer:?}");
            let run = sandbox.gguf(&format!("verify {file} --for ollama --json"));
            let report = run.exits((!works).into()).json();
            assert_eq!(report["models"][0]["runtime"]["refuses"], !works, "{name}");
        }
    }
}
