//! `list` on folders and on the stores of this machine, and the flags that size a cache.

use std::fs;

use serde_json::{Value as Json, json};

use crate::support::model::{Model, Tensor, Value, files};
use crate::support::{GGUF, Run, Sandbox, assert_snapshot, findings, sha256};

/// What one block of [`model`] keeps for a token: 2 heads of 128 keys and 128 values, in F16.
pub const BYTES_PER_TOKEN: u64 = 2 * 256 * 2;

/// A model with one tensor for each block. `bits` is 32, 16, or 8 for Q8_0.
pub fn model(architecture: &str, blocks: u32, bits: usize) -> Model {
    let (type_id, len) = [(32, (0, 8192)), (16, (1, 4096)), (8, (8, 2176))]
        .into_iter()
        .find_map(|(of, form)| (of == bits).then_some(form))
        .unwrap();
    let tensor =
        |block| Tensor::new(&format!("blk.{block}.ffn_up.weight"), &[32, 64], type_id, len);
    let mut model = Model::new((0..blocks).map(tensor).collect())
        .with_key("general.architecture", architecture);
    for (key, number) in [
        ("block_count", blocks),
        ("context_length", 4096),
        ("embedding_length", 1024),
        ("attention.head_count", 8),
        ("attention.head_count_kv", 2),
    ] {
        model.set(&format!("{architecture}.{key}"), number);
    }
    model
}

pub fn projector(floats: usize) -> Vec<u8> {
    Model::new(vec![Tensor::floats("mm.0.weight", floats)])
        .with_key("general.architecture", "clip")
        .bytes()
}

/// Writes the model as shards with equal numbers of tensors, and returns their paths.
pub fn write_set(sandbox: &Sandbox, stem: &str, model: &Model, count: usize) -> Vec<String> {
    let shards = files(&model.split(&vec![model.tensors.len() / count; count]));
    let write = |(number, shard): (usize, &Vec<u8>)| {
        let path = format!("{stem}-{number:05}-of-{count:05}.gguf");
        sandbox.write(&path, shard);
        path
    };
    (1..).zip(&shards).map(write).collect()
}

/// Runs `gguf` as a user whose home is in the sandbox.
pub fn at_home(sandbox: &Sandbox, arguments: &str) -> Run {
    let mut command = sandbox.command(GGUF);
    command.env("HOME", sandbox.path("home")).env_remove("XDG_CACHE_HOME");
    Run(command.args(arguments.split(' ')).output().unwrap())
}

/// One field of each entry in a list.
pub fn each(list: &Json, field: &str) -> Json {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

pub fn named<'j>(json: &'j Json, name: &str) -> &'j Json {
    let mut models = json["models"].as_array().unwrap().iter();
    models.find(|model| model["name"] == name).unwrap_or_else(|| panic!("no {name} in {json:#}"))
}

pub const REPO: &str = "no-home/hub/models--user--repo";

/// Puts a file into the Hub's cache as its client does, and returns the path of its blob.
pub fn cache(sandbox: &Sandbox, commit: char, name: &str, bytes: &[u8]) -> String {
    let (commit, blob) = (commit.to_string().repeat(40), format!("{REPO}/blobs/{}", sha256(bytes)));
    sandbox.write(&blob, bytes);
    sandbox.symlink(&format!("{REPO}/snapshots/{commit}/{name}"), sandbox.path(&blob));
    sandbox.write(format!("{REPO}/refs/main"), commit);
    blob
}

pub fn add_to_ollama(sandbox: &Sandbox, name: &str, layers: &[(&str, &[u8])]) {
    let layer = |(role, bytes): &(&str, &[u8])| {
        sandbox.write(format!("ollama/blobs/sha256-{}", sha256(bytes)), bytes);
        let (kind, digest) = (format!("application/vnd.ollama.image.{role}"), sha256(bytes));
        json!({ "mediaType": kind, "digest": format!("sha256:{digest}") })
    };
    let manifest =
        json!({ "schemaVersion": 2, "layers": Vec::from_iter(layers.iter().map(layer)) });
    sandbox.write(
        format!("ollama/manifests/registry.ollama.ai/library/{name}/latest"),
        manifest.to_string(),
    );
}

#[test]
fn a_folder_has_one_row_for_each_model_with_its_own_figures() {
    let sandbox = Sandbox::new();
    let small = model("llama", 2, 16).bytes();
    sandbox.write("models/small-F16.gguf", &small);
    write_set(&sandbox, "models/Q8_0/big-Q8_0", &model("qwen3", 12, 8), 3);
    sandbox.write("models/other/new.gguf", model("made-up", 1, 32).bytes());
    sandbox.write("models/vision.gguf", projector(100));
    sandbox.write("models/mtp-big-Q8_0.gguf", model("qwen3", 1, 8).bytes());
    sandbox.write("models/big.gguf", Model::of(1).with_key("general.type", "imatrix").bytes());
    sandbox.write("models/README.md", "text");

    let json = sandbox.gguf("list models --ctx 32k --json").ok().json();
    let models = &json["models"];
    assert_eq!(each(models, "name"), json!(["other/new.gguf", "small-F16.gguf", "Q8_0/"]));
    assert_eq!(each(models, "files"), json!([1, 1, 3]));
    assert_eq!(models[1]["bytes"], small.len());
    assert_eq!(each(models, "bits_per_weight"), json!([32.0, 16.0, 8.5]));
    assert_eq!(each(models, "parameter_count"), json!([2048, 2 * 2048, 12 * 2048]));
    let per_block = BYTES_PER_TOKEN << 15;
    assert_eq!(each(models, "cache"), json!([null, 2 * per_block, 12 * per_block]));
    assert_eq!(each(&json["companions"], "kind"), json!(["projector", "draft", "imatrix"]));
    assert_snapshot("list-folder", &sandbox.gguf("list models --ctx 32k").ok().stdout());

    let one = sandbox.gguf("list models/Q8_0/big-Q8_0-00002-of-00003.gguf --json").ok().json();
    assert_eq!(each(&one["models"], "files"), json!([3]));
    assert_eq!(one["models"][0]["cache"], 12 * BYTES_PER_TOKEN * 4096);
    sandbox.gguf("list models/vision.gguf").ok().says("projector").never_says("block_count");
    sandbox.refuses("list nowhere", 3, "no-such-path");
    fs::create_dir(sandbox.path("empty")).unwrap();
    sandbox.refuses("list empty", 1, "no-model");
}

#[test]
fn a_broken_model_gets_its_reason_and_fails_no_other() {
    let sandbox = Sandbox::new();
    let whole = model("llama", 6, 16);
    sandbox.write("m/good.gguf", whole.bytes());
    sandbox.write("m/page.gguf", "<!DOCTYPE html>");
    sandbox.write("m/short.gguf", &whole.bytes()[..9000]);
    sandbox.remove(&write_set(&sandbox, "m/gap", &whole, 3)[1]);
    sandbox.write("m/.cache/huggingface/download/x.1234.incomplete", [1; 700]);
    let json = sandbox.gguf("list m --json").ok().json();
    let codes = each(&each(&json["models"], "problem"), "code");
    assert_eq!(codes, json!(["not-gguf", "truncated", "shard-missing", null]));
    assert_eq!(each(&json["unfinished"], "bytes"), json!([700]));
    assert_eq!(named(&json, "gap-00001-of-00003.gguf")["parameter_count"], Json::Null);
    assert_snapshot(
        "list-broken",
        &sandbox.gguf("list m").ok().says("gap-00002-of-00003.gguf").stdout(),
    );
}

#[test]
fn every_store_on_the_machine_is_listed_and_none_is_changed() {
    let sandbox = Sandbox::new();
    at_home(&sandbox, "list").ok().says("No model was found").says("llama.cpp");
    assert_eq!(at_home(&sandbox, "list --json").ok().json()["models"], json!([]));

    let of = |blocks| model("llama", blocks, 16).bytes();
    cache(&sandbox, 'a', "m-Q2.gguf", &of(1));
    cache(&sandbox, 'a', "m-Q4.gguf", &of(2));
    cache(&sandbox, 'b', "m-Q4.gguf", &of(2));
    let orphan = format!("blobs/{}", sha256(&of(3)));
    sandbox.write(format!("{REPO}/{orphan}"), of(3));
    add_to_ollama(
        &sandbox,
        "one",
        &[("model", &of(4)), ("projector", &projector(9)), ("params", b"{}")],
    );
    add_to_ollama(&sandbox, "two", &[("model", &of(4))]);
    add_to_ollama(&sandbox, "gone", &[("model", &of(9))]);
    sandbox.remove(&format!("ollama/blobs/sha256-{}", sha256(&of(9))));
    sandbox.write("home/.cache/llama.cpp/user_repo_m.gguf", of(5));
    sandbox.write("home/.lmstudio/models/user/repo/usual.gguf", of(6));
    sandbox.write("home/.lmstudio-home-pointer", format!("{}\n", sandbox.path("moved").display()));
    sandbox.write(
        "moved/settings.json",
        json!({ "downloadsFolder": sandbox.path("disk") }).to_string(),
    );
    sandbox.write("disk/user/repo/chosen.gguf", of(7));

    let hash = "c".repeat(64);
    sandbox.write(format!("{REPO}/blobs/{hash}.0123abcd.incomplete"), &of(8)[..1000]);
    sandbox.write(
        format!("{REPO}/blobs/{hash}.4567abcd.incomplete"),
        b"\x10\0\0\0\0\0\0\0{\"__metadata__\"",
    );
    sandbox.write(format!("ollama/blobs/sha256-{hash}-partial"), [1; 2000]);
    sandbox.write(format!("ollama/blobs/sha256-{hash}-partial-0"), "{}");
    sandbox.write("home/.cache/llama.cpp/x.gguf.downloadInProgress", [1; 3000]);
    sandbox.write("disk/user/repo/downloading_y.gguf.part", [1; 4000]);

    let before = sandbox.state();
    let json = at_home(&sandbox, "list --json").ok().json();
    let names = json!([
        "ollama://gone:latest",
        format!("hf://user/repo@{}/m-Q2.gguf", "a".repeat(40)),
        "hf://user/repo/m-Q4.gguf",
        format!("models--user--repo/{orphan}"),
        "ollama://one:latest",
        "ollama://two:latest",
        "user_repo_m.gguf",
        "user/repo/usual.gguf",
        "user/repo/chosen.gguf",
    ]);
    assert_eq!(each(&json["models"], "name"), names);
    assert_eq!(named(&json, "ollama://two:latest")["same_files_as"], "ollama://one:latest");
    assert_eq!(named(&json, "ollama://gone:latest")["problem"]["code"], "shard-missing");
    assert_eq!(named(&json, "user_repo_m.gguf")["location"], "llama.cpp");
    assert_eq!(each(&json["companions"], "kind"), json!(["projector"]));
    assert_eq!(each(&json["unfinished"], "bytes"), json!([1000, 2000, 3000, 4000]));
    assert_eq!(json["duplicates"], json!([]));
    let total: usize = (1..=7).map(|blocks| of(blocks).len()).sum();
    assert_eq!(json["total_bytes"], total + projector(9).len());
    at_home(&sandbox, "list").ok().says("In LM Studio's folder").says("Unfinished: 10.0 kB");
    assert_eq!(sandbox.state(), before);

    let of_ollama = at_home(&sandbox, "list ollama:// --json").ok().json();
    assert_eq!(each(&of_ollama["models"], "files"), json!([0, 1, 1]));
    assert_eq!(each(&of_ollama["unfinished"], "bytes"), json!([2000]));
    at_home(&sandbox, "list ollama://one").ok().says("projector").never_says("two");
}

#[test]
fn a_set_in_the_cache_is_named_by_a_folder_that_means_only_it() {
    let sandbox = Sandbox::new();
    for (stem, bits) in [("Q8_0/m-Q8_0", 8), ("repo-F16", 16)] {
        for (number, shard) in (1..).zip(files(&model("llama", 2, bits).split(&[1, 1]))) {
            cache(&sandbox, 'a', &format!("{stem}-0000{number}-of-00002.gguf"), &shard);
        }
    }
    let json = at_home(&sandbox, "list --json").ok().json();
    let names = json!(["hf://user/repo/Q8_0/", "hf://user/repo/repo-F16-00001-of-00002.gguf"]);
    assert_eq!(each(&json["models"], "name"), names);
}

#[test]
fn a_store_that_cannot_be_read_is_a_warning() {
    let sandbox = Sandbox::new();
    cache(&sandbox, 'a', "m.gguf", &model("llama", 1, 16).bytes());
    sandbox.symlink("home/.cache/llama.cpp", "llama.cpp");
    sandbox.write("home/.lmstudio/settings.json", "{");
    sandbox.write("ollama/manifests/registry.ollama.ai/library/bad/latest", "not JSON");
    let json = at_home(&sandbox, "list --json").ok().json();
    assert_eq!(each(&json["models"], "name"), json!(["hf://user/repo/m.gguf"]));
    for end in ["llama.cpp", "settings.json", "bad:latest"] {
        assert!(findings(&json).iter().any(|(_, file)| file.ends_with(end)), "{json:#}");
    }
}

#[test]
fn only_separate_copies_of_the_same_bytes_are_held_twice() {
    let sandbox = Sandbox::new();
    let studio = "home/.lmstudio/models/user/repo";
    let twice =
        |sandbox: &Sandbox| at_home(sandbox, "list --json").ok().json()["duplicates"].clone();
    let bytes = model("llama", 2, 16).bytes();
    let blob = cache(&sandbox, 'a', "m.gguf", &bytes);
    sandbox.symlink(&format!("{studio}/soft.gguf"), sandbox.path(&blob));
    fs::hard_link(sandbox.path(&blob), sandbox.path(format!("{studio}/hard.gguf"))).unwrap();
    // A fine-tune can have the same length and header. Its checksum shows that it is another model.
    let mut tuned = bytes.clone();
    *tuned.last_mut().unwrap() ^= 1;
    add_to_ollama(&sandbox, "tuned", &[("model", &tuned)]);
    // aria2 gives a file its full length before it has the data.
    sandbox.write(format!("{studio}/arriving.gguf"), &bytes);
    sandbox.write(format!("{studio}/arriving.gguf.aria2"), "");
    // The later shards of two models have equal headers.
    for name in ["one", "two"] {
        write_set(
            &sandbox,
            &format!("{studio}/{name}"),
            &model("llama", 6, 8).with_key("general.name", name),
            3,
        );
    }
    assert_eq!(twice(&sandbox), json!([]));

    add_to_ollama(&sandbox, "same", &[("model", &bytes)]);
    let found = twice(&sandbox);
    assert_eq!(each(&found, "spare_bytes"), json!([bytes.len()]));
    assert_eq!(
        (&found[0]["same_sha256"], &found[0]["models"][1]),
        (&json!(true), &json!("ollama://same:latest"))
    );
    at_home(&sandbox, "list").ok().says("the same SHA-256").never_says("do not prove");

    let copy = model("llama", 6, 8).with_key("general.name", "one");
    let shards = write_set(&sandbox, "home/.cache/llama.cpp/renamed", &copy, 3);
    let size: usize = shards.iter().map(|shard| sandbox.read(shard).len()).sum();
    let found = twice(&sandbox);
    assert_eq!(each(&found, "spare_bytes"), json!([size, bytes.len()]));
    assert_eq!((&found[0]["same_sha256"], &found[0]["files"]), (&json!(false), &json!(3)));
    at_home(&sandbox, "list").ok().says("do not prove");
}

fn memory(sandbox: &Sandbox, arguments: &str) -> Json {
    sandbox.gguf(&format!("inspect {arguments} --memory --json")).ok().json()["memory"].clone()
}

#[test]
fn a_context_may_be_written_with_k_or_m() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model("llama", 1, 16).bytes());
    for (text, tokens) in
        [("32k", 32768), ("128K", 131_072), ("1m", 1 << 20), ("2M", 2 << 20), ("512", 512)]
    {
        assert_eq!(memory(&sandbox, &format!("m.gguf --ctx {text}"))["context"], tokens);
        let json = sandbox.gguf(&format!("list m.gguf --ctx {text} --json")).ok().json();
        assert_eq!(json["models"][0]["cache"], BYTES_PER_TOKEN * tokens);
    }
    for text in ["0k", "k", "32kb", "1.5k", "18014398509481984k"] {
        sandbox.gguf(&format!("list m.gguf --ctx {text}")).exits(2).says("32k");
    }
}

#[test]
fn slots_divide_the_context_and_each_has_its_own_window_and_state() {
    let sandbox = Sandbox::new();
    sandbox.write("plain.gguf", model("llama", 1, 16).bytes());
    sandbox.write(
        "window.gguf",
        model("gemma3", 6, 16).with_key("gemma3.attention.sliding_window", 1024).bytes(),
    );
    let mut mamba = model("mamba", 1, 16);
    for (key, number) in [("conv_kernel", 4), ("inner_size", 100), ("state_size", 10)] {
        mamba.set(&format!("mamba.ssm.{key}"), number);
    }
    sandbox.write("mamba.gguf", mamba.bytes());
    sandbox.write(
        "latent.gguf",
        model("deepseek2", 1, 16)
            .with_key("deepseek2.attention.key_length_mla", Value::from(192))
            .bytes(),
    );
    for (arguments, bytes) in [
        ("plain.gguf --parallel 4", BYTES_PER_TOKEN * 8192),
        ("plain.gguf --parallel 3", BYTES_PER_TOKEN * 3 * 2816),
        ("plain.gguf --parallel 3 --kv-unified", BYTES_PER_TOKEN * 8192),
        ("plain.gguf --cache-type f8_e4m3", BYTES_PER_TOKEN / 2 * 8192),
        ("window.gguf --parallel 4", BYTES_PER_TOKEN * (8192 + 5 * 4 * 1536)),
        ("window.gguf --parallel 8", BYTES_PER_TOKEN * 6 * 8192),
        ("window.gguf --parallel 4 --kv-unified", BYTES_PER_TOKEN * (8192 + 5 * 4608)),
        ("mamba.gguf --parallel 4", 4 * 4 * 1300),
        ("mamba.gguf --parallel 4 --kv-unified", 4 * 4 * 1300),
    ] {
        assert_eq!(
            memory(&sandbox, &format!("{arguments} --ctx 8k"))["cache"],
            bytes,
            "{arguments}"
        );
    }
    sandbox.gguf("inspect plain.gguf --memory --parallel 4").ok().says("4 slots of 1,024 tokens");
    sandbox.gguf("inspect latent.gguf --memory --cache-type F8_E4M3").ok().says("cannot use");
    for slots in ["0", "257"] {
        sandbox.gguf(&format!("inspect plain.gguf --memory --parallel {slots}")).exits(2);
    }
}

#[test]
fn a_projector_is_counted_with_its_model_or_alone() {
    let sandbox = Sandbox::new();
    let bytes = model("llama", 2, 16).bytes();
    sandbox.write("m/m-F16.gguf", &bytes);
    sandbox.write("m/mmproj-F32.gguf", projector(200));
    sandbox.write("m/mmproj-F16.gguf", projector(100));
    sandbox.write("eyes.gguf", projector(50));
    add_to_ollama(&sandbox, "m", &[("model", &bytes), ("projector", &projector(25))]);
    for (arguments, added) in [
        ("m", 400),
        ("m/mmproj-F32.gguf m/m-F16.gguf", 800),
        ("m/m-F16.gguf eyes.gguf", 200),
        ("ollama://m", 100),
        ("m/m-F16.gguf", 0),
    ] {
        let needs = memory(&sandbox, arguments);
        assert_eq!(needs["weights"], 8192 + added, "{arguments}");
        assert_eq!(needs["projector"]["bytes"].as_u64().unwrap_or(0), added, "{arguments}");
        assert_eq!(needs["cache"], 2 * BYTES_PER_TOKEN * 4096);
    }
    sandbox.gguf("inspect m --memory").ok().says("400 bytes in m/mmproj-F16.gguf");
    sandbox
        .gguf("inspect eyes.gguf --memory")
        .ok()
        .says("200 bytes")
        .never_says("block_count")
        .never_says("not known");
    sandbox.write("m/second.gguf", &bytes);
    sandbox.refuses("inspect m --memory", 2, "ambiguous-model");
}
