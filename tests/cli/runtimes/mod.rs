//! `verify --for RUNTIME`.

mod llama_cpp;
mod others;

use crate::support::llama::llama;
use crate::support::model::{Model, Tensor, Value, files};
use crate::support::{Run, Sandbox};

const RUNTIMES: [&str; 5] = ["llama.cpp", "ollama", "transformers", "vllm", "sglang"];
const LLAMA_CONFIG: &str = r#"{"model_type": "llama"}"#;

fn sandbox_with(model: &Model) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    sandbox
}

/// With the model in three shards, in `set/`.
fn sandbox_with_shards(model: &Model) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.add_shards(&files(&model.split(&[10, 10, model.tensors.len() - 20])));
    sandbox
}

#[track_caller]
fn refused(sandbox: &Sandbox, path: &str, runtime: &str) -> Run {
    let run = sandbox.gguf(&format!("verify --quick {path} --for {runtime} -v")).exits(1);
    assert!(run.stdout().lines().last().unwrap().contains("would refuse it"), "{}", run.stdout());
    run.never_says("nothing known against it").never_says("accepts")
}

#[track_caller]
fn passed(sandbox: &Sandbox, path: &str, runtime: &str) -> Run {
    let run = sandbox.gguf(&format!("verify --quick {path} --for {runtime} -v")).ok();
    run.says("nothing known against it").never_says("refuse")
}

/// Runs the first command that the report gives as a hint.
#[cfg(unix)]
#[track_caller]
fn follow_hint(sandbox: &Sandbox, report: &Run) {
    let screen = report.stdout();
    let arguments = screen.lines().find_map(|line| line.split_once("hint: gguf ")).unwrap().1;
    sandbox.shell(&format!("$GGUF {arguments}")).ok();
}

#[test]
fn a_good_model_passes_for_each_runtime_and_the_report_names_the_version() {
    let sandbox = sandbox_with(&llama());
    sandbox.write("config.json", LLAMA_CONFIG);
    for name in RUNTIMES {
        let json = sandbox.gguf(&format!("verify m.gguf --strict --json --for {name}")).ok().json();
        let runtime = &json["models"][0]["runtime"];
        assert_eq!((&runtime["name"], &runtime["refuses"]), (&name.into(), &false.into()));
        let screen = passed(&sandbox, "m.gguf", name).stdout();
        assert!(screen.lines().last().unwrap().contains(runtime["version"].as_str().unwrap()));
    }
    passed(&sandbox, "m.gguf", "vLLM");
    sandbox.gguf("verify m.gguf --for koboldcpp").exits(2).says("sglang");
    assert!(sandbox.gguf("verify m.gguf --json").json()["models"][0]["runtime"].is_null());
}

#[test]
fn no_runtime_reads_version_1_or_the_other_byte_order() {
    let old = Model { version: 1, ..llama() };
    for (model, cause) in
        [(old, "version 1"), (Model { big_endian: true, ..llama() }, "big-endian")]
    {
        let sandbox = sandbox_with(&model);
        sandbox.write("config.json", LLAMA_CONFIG);
        sandbox.gguf("verify --quick m.gguf -v").ok().says("would refuse").never_says("accepts");
        for runtime in RUNTIMES {
            assert_eq!(refused(&sandbox, "m.gguf", runtime).stdout().matches(cause).count(), 1);
        }
    }
}

#[cfg(unix)]
#[test]
fn raw_parts_are_refused_until_the_printed_command_has_joined_them() {
    for runtime in RUNTIMES {
        let (sandbox, bytes) = (Sandbox::new(), llama().bytes());
        sandbox.write("config.json", LLAMA_CONFIG);
        sandbox.write("m.gguf.part1of2", &bytes[..30_000]);
        sandbox.write("m.gguf.part2of2", &bytes[30_000..]);
        let report = refused(&sandbox, "m.gguf.part1of2", runtime).says("until it is merged");
        follow_hint(&sandbox, &report.says("2 raw parts"));
        passed(&sandbox, "m.gguf", runtime);
    }
}

#[test]
fn a_damaged_model_does_not_get_a_pass_from_the_runtime() {
    let sandbox = sandbox_with(&llama());
    sandbox.edit("m.gguf", |bytes| bytes.truncate(bytes.len() - 100));
    sandbox.write("page.gguf", "<html></html>");
    sandbox.write("config.json", LLAMA_CONFIG);
    for runtime in RUNTIMES {
        for path in ["m.gguf", "page.gguf"] {
            let run = sandbox.gguf(&format!("verify {path} --for {runtime} -v")).exits(1);
            run.never_says("nothing known against it").never_says("would refuse");
        }
    }
}

#[test]
fn a_list_of_models_ends_with_the_count_for_that_runtime() {
    let sandbox = sandbox_with(&llama());
    sandbox.write("new.gguf", llama().with_architecture("made-up").bytes());
    let run = sandbox.gguf("verify m.gguf new.gguf --for transformers -v").exits(1);
    let screen = run.says("nothing known against it").never_says("llama.cpp").stdout();
    let count = screen.lines().last().unwrap();
    assert!(count.contains("1 failed; transformers ") && count.ends_with("refuse 1"), "{count}");
}

#[cfg(unix)]
#[test]
fn the_data_of_a_large_model_is_not_read_once_it_is_refused() {
    let huge = Tensor::new("blk.0.w", &[1 << 20, 1 << 12], 0, 0);
    let sandbox = sandbox_with(&Model::new(vec![huge]));
    let file = std::fs::File::options().write(true).open(sandbox.path("m.gguf")).unwrap();
    file.set_len(file.metadata().unwrap().len().next_multiple_of(32) + (1 << 34)).unwrap();
    let run = sandbox.gguf("verify m.gguf --for llama.cpp -v").exits(1);
    run.says("would be refused anyway").never_says("zeros");
}
