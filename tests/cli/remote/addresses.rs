//! What an address means, and what each verb does with it.

use super::*;

#[test]
fn every_form_of_address_gives_the_model() {
    let (sandbox, hub) = serving(|sandbox| {
        sandbox.add_set("hub/Q8_0");
        sandbox.write("hub/tiny-BF16.gguf", Model::of(1).bytes());
        sandbox.write("hub/a b/tiny 1-F16.gguf", whole());
        sandbox.write("hub/mmproj-F16.gguf", Model::of(2).bytes());
        for (part, bytes) in (1..).zip(whole().chunks(10_000)) {
            sandbox.write(format!("hub/parts/tiny.gguf.part{part}of3"), bytes);
            sandbox.write(format!("hub/open/tiny.gguf.part{part}"), bytes);
        }
    });
    let (shard, Hub { url, files_url, .. }) = ("Q8_0/tiny-00002-of-00003.gguf", &hub);
    for (address, checksums) in [
        ("hf://user/repo/Q8_0/".into(), 3),
        ("hf://user/repo:q8_0".into(), 3),
        ("hf://old/name:Q8_0".into(), 3),
        (format!("hf://user/repo@{}/{shard}", commit_id(0)), 3),
        (format!("{url}/user/repo/tree/main/Q8_0"), 3),
        (format!("https://huggingface.co/user/repo/blob/main/{shard}"), 3),
        ("hf://user/repo/parts".into(), 3),
        (format!("{files_url}/plain/{shard}"), 0),
        (format!("{files_url}/plain/open/tiny.gguf.part2"), 0),
        ("hf://user/repo:F16".into(), 1),
        (format!("{url}/user/repo/resolve/main/a%20b/tiny%201-F16.gguf?download=true"), 1),
        (format!("{files_url}/plain/a%20b/tiny%201-F16.gguf"), 0),
    ] {
        let json = sandbox.gguf(&format!("merge {address} --json")).ok().json();
        let name = if address.contains("F16") { "tiny 1-F16.gguf" } else { "tiny.gguf" };
        assert!(
            sandbox.read(name) == whole() && json["checksums"]["matched"] == checksums,
            "{address}"
        );
        assert_only(&sandbox, &format!("{name} {name}.origin"));
        sandbox.remove(name);
        sandbox.remove(&format!("{name}.origin"));
    }
    let json = sandbox.refuses("inspect hf://user/repo", 2, "ambiguous-model");
    assert_mentions(&json, "hf://user/repo/Q8_0/tiny-00001-of-00003.gguf: 27.3 kB in 3 files");
    sandbox.refuses("inspect hf://user/repo:Q8", 3, "no-such-path");
}

#[test]
fn every_verb_takes_an_address() {
    let (sandbox, _) = serving_tiny();
    sandbox.gguf("split hf://user/repo --max-tensors 8 -o set/").ok();
    assert!(
        SHARDS
            .iter()
            .all(|shard| sandbox.read(shard) == sandbox.read(shard.replace("set", "hub/Q8_0")))
    );
    assert!(sandbox.gguf("merge hf://user/repo -o -").ok().0.stdout == whole());
    sandbox.gguf("verify hf://user/repo --require-checksums -v").ok().says("3 of 3 match");
    let digest = |model| sandbox.gguf(&format!("hash {model}")).ok().stdout()[..64].to_owned();
    assert_eq!(digest("hf://user/repo"), digest("set"));
    for flags in ["--delete-splits", "--in-place", "-o hf://user/other/", "-o https://host"] {
        sandbox.refuses(&format!("merge hf://user/repo {flags}"), 2, "usage");
    }
}

#[test]
fn a_local_path_never_causes_a_request() {
    let (sandbox, hub) = serving_tiny();
    for path in ["user/repo", "hf:/user/repo", "huggingface.co/user/repo", "user/repo:Q8_0"] {
        sandbox.refuses(&format!("merge {path}"), 3, "no-such-path");
    }
    sandbox.gguf("verify hub/Q8_0").ok();
    sandbox
        .shell("HF_HUB_OFFLINE=yes $GGUF inspect hf://user/repo")
        .exits(3)
        .says("HF_HUB_OFFLINE");
    assert_eq!(hub.state().requests.len(), 0);
}

#[test]
fn looking_fetches_headers_only_in_a_few_ranges() {
    let (sandbox, hub) = serving(|sandbox| {
        let tensors = ["a", "b", "c"].map(|name| Tensor::floats(name, 1_000_000));
        let model = Model::new(tensors.into()).with_key("long", &*"x".repeat(300_000));
        put(sandbox, "hub", &files(&model.split(&[1, 1, 1])));
    });
    for command in ["inspect", "verify --quick", "merge --dry-run"] {
        hub.play(|_| None);
        sandbox.gguf(&format!("{command} hf://user/repo")).ok();
        let state = hub.state();
        let ranges = state.requests.iter().filter(|request| request.is_for_files).count();
        assert!(ranges <= 5 && state.bytes_sent < 3 * MIB / 2, "{ranges}, {}", state.bytes_sent);
    }
    assert_only(&sandbox, "");
}

#[test]
fn a_damaged_set_is_refused_from_its_headers() {
    let (sandbox, hub) = serving(|sandbox| {
        let shards = sandbox.add_set("hub");
        sandbox.remove(&shards[0]);
        sandbox.edit(&shards[2], |bytes| bytes.truncate(5000));
    });
    for address in ["hf://user/repo", &format!("{}/plain/tiny-00002-of-00003.gguf", hub.files_url)]
    {
        let json = sandbox.refuses_first(&format!("merge {address}"), 1, "shard-missing");
        assert_eq!(findings(&json)[1].0, "truncated");
    }
}

#[test]
fn what_is_not_there_or_not_gguf_is_named() {
    let (sandbox, _) =
        serving(|sandbox| sandbox.write("hub/model.safetensors", b"\x08\0\0\0\0\0\0\0{}      "));
    for (address, status, code, text) in [
        ("user/repo", 1, "no-model", "no GGUF files"),
        ("user/repo/model.safetensors", 1, "not-gguf", "a safetensors file"),
        ("user/repo/nothing", 3, "no-such-path", "does not exist"),
        ("user/repo/no/thing", 3, "no-such-path", "does not exist"),
        ("user/repo@v9", 3, "no-such-path", "no such revision"),
        ("user/other", 3, "no-such-path", "or is private"),
        ("user", 2, "usage", "hf://USER/REPO"),
    ] {
        assert_mentions(&sandbox.refuses(&format!("inspect hf://{address}"), status, code), text);
    }
}

#[test]
fn names_in_a_listing_cannot_lead_out_of_the_folder() {
    let (sandbox, hub) = serving_tiny();
    let names =
        ["../evil.gguf", "/tmp/evil.gguf", "Q8_0/../../evil.gguf", "..\\evil.gguf", "c:evil.gguf"];
    let entry = |path| serde_json::json!({ "type": "file", "path": path, "size": 100 });
    hub.state().extra_entries = names.map(entry).into();
    sandbox.gguf("merge hf://user/repo").ok();
    assert_only(&sandbox, "tiny.gguf tiny.gguf.origin");

    sandbox.write("hub/x/y/up.gguf", whole());
    hub.publish(&sandbox.path("hub"));
    let url = format!("{}/plain/x/y%2Fup.gguf", hub.files_url);
    sandbox.gguf(&format!("merge {url} -o out/")).ok();
    assert!(sandbox.exists("out/y%2Fup.gguf"));
}

#[test]
fn a_model_that_was_made_with_an_imatrix_is_not_taken_for_one() {
    let (sandbox, _) = serving(|sandbox| {
        for name in ["m-F16", "m-IQ4_XS-imatrix", "imatrix_m", "m.mmproj-F16"] {
            sandbox.write(format!("hub/{name}.gguf"), whole());
        }
    });
    let json = sandbox.refuses("inspect hf://user/repo", 2, "ambiguous-model");
    assert_eq!(json["findings"][0]["details"].as_array().unwrap().len(), 2);
    sandbox.gguf("inspect hf://user/repo:IQ4_XS").ok();
}

#[test]
fn parts_are_asked_for_only_until_the_header_has_its_length() {
    let (sandbox, hub) = serving(|sandbox| {
        let page = b"<html>Not found</html>";
        for (part, bytes) in (1..).zip(whole().chunks(20_000).chain([&page[..]])) {
            sandbox.write(format!("hub/m.gguf.00{part}"), bytes);
        }
    });
    sandbox.gguf(&format!("merge {}/plain/m.gguf.001", hub.files_url)).ok();
    assert!(hub.state().requests.iter().all(|request| !request.path.ends_with("003")));
}

#[test]
fn every_command_in_the_readme_works() {
    // The line at the top needs llama.cpp, so it is tested with the peers.
    let (_, usage) = include_str!("../../../README.md").split_once("## Use\n\n```sh\n").unwrap();
    let commands: Vec<_> = usage.lines().take_while(|&line| line != "```").collect();
    assert!(commands.len() >= 5);
    let (sandbox, _) = serving(|sandbox| drop(sandbox.add_set("hub/UD-Q4_K_XL")));
    sandbox.write("GLM-5.gguf", whole());
    sandbox.write("fixed.jinja", crate::edit::template(100));
    for command in commands {
        let command = command.replace("unsloth/GLM-5-GGUF", "user/repo");
        sandbox.shell(&command.replacen("gguf", "$GGUF", 1)).ok();
    }
}

#[test]
fn a_tag_matches_as_in_llama_cpp_and_an_exact_one_wins() {
    let names = [
        "m-BF16.gguf",
        "m-F16-Q4_0.gguf",
        "m-F16.gguf",
        "m-Q4_K_M.gguf",
        "m-UD-Q4_K_M.gguf",
        "UD-Q4_K_XL/m-UD-Q4_K_XL.gguf",
        "m.i1-IQ2_M.gguf",
        "m-IQ3_S-imat.gguf",
        "m_Q5_0.gguf",
        "Q6_K/other.gguf",
        "m-Q6_K.gguf",
        "Q5_K/other.gguf",
        "q2_k.gguf",
        "a-Q8_0.gguf",
        "b-Q8_0.gguf",
        "mmproj-F16.gguf",
    ];
    let (sandbox, _) = serving(|sandbox| {
        for name in names {
            let model = Model::of(1).with_key("general.name", name);
            sandbox.write(format!("hub/{name}"), model.bytes());
        }
    });
    for (tag, expected) in [
        ("f16", "m-F16.gguf"),
        ("BF16", "m-BF16.gguf"),
        ("Q4_K_M", "m-Q4_K_M.gguf"),
        ("UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
        ("Q4_K_XL", "UD-Q4_K_XL/m-UD-Q4_K_XL.gguf"),
        ("IQ2_M", "m.i1-IQ2_M.gguf"),
        ("IQ3_S", "m-IQ3_S-imat.gguf"),
        ("Q6_K", "m-Q6_K.gguf"),
        ("Q5_K", "Q5_K/other.gguf"),
        ("Q2_K", "q2_k.gguf"),
        ("a-Q8_0.gguf", "a-Q8_0.gguf"),
    ] {
        let run = sandbox.gguf(&format!("inspect hf://user/repo:{tag} --get general.name")).ok();
        assert_eq!(run.stdout().trim(), expected, "{tag}");
    }
    for tag in ["Q4_K", "K_XL", "XL", "Q2_M", "Q5_0", "16"] {
        sandbox.refuses(&format!("inspect hf://user/repo:{tag}"), 3, "no-such-path");
    }
    let json = sandbox.refuses("inspect hf://user/repo:Q8_0", 2, "ambiguous-model");
    assert_eq!(json["findings"][0]["details"].as_array().unwrap().len(), 2);
}

#[test]
fn an_unsafe_path_is_refused_for_the_chosen_model_and_named_for_another() {
    let (sandbox, hub) = serving_tiny();
    let list = |path: &str| {
        let entry = serde_json::json!({ "type": "file", "path": path, "size": 100 });
        hub.state().extra_entries = vec![entry];
    };
    for folder in ["../", "/tmp/", "a//", "..\\", "c:", "Q8_0/../../"] {
        list(&format!("{folder}tiny-00002-of-00003.gguf"));
        let json = sandbox.refuses_first("merge hf://user/repo", 1, "unsafe-path");
        assert_mentions(&json, "tiny-00002");
    }
    list("../m-F16.gguf");
    sandbox.gguf("inspect hf://user/repo:F16").exits(1).says("unsafe path ../m-F16.gguf");
    sandbox.gguf("verify -r hf://user/repo").exits(1).says("unsafe path");
    sandbox.gguf("inspect hf://user/repo:Q8_0").ok().says("unsafe path");
}
