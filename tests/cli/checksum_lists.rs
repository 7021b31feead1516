//! Lists of checksums: their encodings, their renewal, and what it means to name one.

use serde_json::{Value, json};

use crate::support::llama::llama;
use crate::support::model::Model;
use crate::support::{SHARDS, Sandbox, findings, sha256, verdict, whole};

const PASS: [&str; 0] = [];

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The text that `entry` gives for the name and the SHA-256 of each shard.
fn entries(sandbox: &Sandbox, entry: impl Fn(&str, &str) -> String) -> [String; 3] {
    SHARDS.map(|shard| entry(&shard[4..], &sha256(&sandbox.read(shard))))
}

fn gnu(name: &str, hash: &str) -> String {
    format!("{hash}  {name}\n")
}

#[test]
fn a_list_in_two_encodings_is_refused_wherever_it_lies() {
    for (list, folder) in [("set/SHA256SUMS", ""), ("set/my.sha256", ""), ("SHA256SUMS", "set/")] {
        let sandbox = Sandbox::with_set();
        let [first, second, third] = entries(&sandbox, |n, h| gnu(&format!("{folder}{n}"), h));
        let rest = second + &third;
        let big_endian = rest.encode_utf16().flat_map(u16::to_be_bytes).collect();
        sandbox.corrupt(SHARDS[2]);
        for parts in [
            [utf16(&first), rest.clone().into()],
            [utf16(&first), format!("{rest}\n").into()],
            [utf16(&first), big_endian],
            [first.clone().into(), utf16(&rest)],
        ] {
            sandbox.write(list, parts.concat());
            sandbox.refuses("merge set --delete-splits", 1, "bad-checksum-list");
            sandbox.gguf("verify set").exits(1).says("one encoding");
        }
    }
}

#[test]
fn the_lists_of_windows_are_read_in_any_language() {
    let forms: [fn(&str, &str) -> String; 5] = [
        |name, hash| format!("SHA256-Hash von {name}:\r\n{hash}\r\nCertUtil: ausgeführt.\r\n"),
        |name, hash| format!("SHA256 ハッシュ (対象 C:\\a b\\{name}):\r\n{hash}\r\n"),
        |name, hash| format!("SHA256 的 .\\{name} 哈希:\r\n{hash}\r\n"),
        |name, hash| {
            let (start, end) = name.split_at(9);
            format!(
                "\r\nAlgorithm : SHA256\r\nHash      : {hash}\r\nPath      : C:\\{start}\r\n{:12}{end}\r\n",
                ""
            )
        },
        |name, hash| {
            let (start, end) = name.split_at(9);
            format!("SHA256          {hash}       C:\\{start}\r\n{:87}{end}\r\n", "")
        },
    ];
    for form in forms {
        let sandbox = Sandbox::with_set();
        sandbox.write("set/SHA256SUMS", utf16(&entries(&sandbox, form).concat()));
        assert_eq!(verdict(&sandbox, "set --require-checksums"), PASS);
        sandbox.corrupt(SHARDS[1]);
        assert_eq!(verdict(&sandbox, "set"), ["checksum-mismatch"]);
    }
}

#[test]
fn a_name_that_cannot_be_read_is_not_passed_over() {
    let sandbox = Sandbox::with_set();
    let row =
        |_: &str, hash: &str| format!("SHA256          {hash}       C:\\Users\\me\\Down...\r\n");
    sandbox.write("set/SHA256SUMS", entries(&sandbox, row).concat());
    sandbox.refuses("merge set --delete-splits", 1, "bad-checksum-list");
    sandbox.gguf("verify set").exits(1).says("cut short").says("Format-List");

    sandbox.write("a/modèle.gguf", whole());
    sandbox.write("a/SHA256SUMS", [sha256(&whole()).as_bytes(), b"  mod\xE8le.gguf\n"].concat());
    sandbox.gguf("verify a").exits(1).says("not in UTF-8");
}

#[test]
fn a_renewed_list_keeps_its_encoding() {
    let sandbox = Sandbox::with_set();
    let form = |name: &str, hash: &str| format!("{} *{name}\r\n", hash.to_uppercase());
    let old = utf16(&entries(&sandbox, form).concat());
    sandbox.write("set/SHA256SUMS", &old);
    sandbox.gguf("edit set --set general.name=x --write-checksum").ok();
    assert!(sandbox.read("set/SHA256SUMS") == utf16(&entries(&sandbox, form).concat()));
    sandbox.gguf("edit set --undo").ok();
    assert!(sandbox.read("set/SHA256SUMS") == old);
}

/// `wrapper` is the start of each edit's command line.
#[track_caller]
fn assert_edits_at_once_all_reach_their_list(wrapper: &str) {
    let sandbox = Sandbox::new();
    for count in 1..=16 {
        sandbox.write(format!("{count}.gguf"), Model::of(count).bytes());
    }
    let edit = "$GGUF edit --set general.name=x --write-checksum";
    sandbox.shell("sha256sum *.gguf > SHA256SUMS").ok();
    sandbox.shell(&format!("ls *.gguf | xargs -P8 -n1 {wrapper} {edit}")).ok();
    sandbox.shell("sha256sum -c SHA256SUMS").ok();
    assert!(!sandbox.files().contains("SHA256SUMS."), "{}", sandbox.files());
}

#[test]
fn edits_that_run_at_once_all_reach_their_shared_list() {
    assert_edits_at_once_all_reach_their_list("");
}

#[test]
#[ignore = "needs strace"]
fn a_shared_list_is_safe_where_the_file_system_has_no_locks() {
    assert_edits_at_once_all_reach_their_list(
        "strace -f -o /dev/null -e trace=flock -e inject=flock:error=ENOLCK",
    );
}

#[test]
fn a_list_that_cannot_be_replaced_is_refused_and_left_alone() {
    let sandbox = Sandbox::with_set();
    sandbox.write("real", entries(&sandbox, gnu).concat());
    sandbox.symlink("set/SHA256SUMS", "../real");
    sandbox.gguf("edit set --set general.name=x").ok();
    sandbox.refuses("edit set --write-checksum", 3, "not-editable");
}

#[test]
#[ignore = "needs root, to act as another user"]
fn a_list_of_another_user_in_a_sticky_folder_is_refused() {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/SHA256SUMS", entries(&sandbox, gnu).concat());
    let gguf = "setpriv --reuid 4242 --regid 4242 --clear-groups ./gguf";
    let prepare = "cp $GGUF gguf; chmod -R a+rwX .; chmod +t set; chown 4242 set/*.gguf";
    sandbox.shell(&format!("{prepare}; {gguf} edit set --set general.name=x")).ok();
    let before = sandbox.state();
    sandbox.shell(&format!("{gguf} edit set --write-checksum")).exits(3).says("cannot renew");
    assert_eq!(sandbox.state(), before);
}

#[test]
fn a_list_counts_from_any_height_and_only_for_its_own_file() {
    let sandbox = Sandbox::new();
    sandbox.write("a/b/c/m.gguf", whole());
    sandbox.shell("$GGUF hash -r . > SHA256SUMS").ok();
    sandbox.write("m.gguf", Model::of(1).bytes());
    sandbox.corrupt("a/b/c/m.gguf");
    assert_eq!(verdict(&sandbox, "a/b/c/m.gguf"), ["checksum-mismatch"]);
    sandbox.gguf("verify m.gguf").ok();
}

#[test]
fn only_a_checksum_under_the_sets_name_vouches_for_a_shard_with_a_prefix() {
    let stranger = "set/finetune_tiny-00002-of-00003.gguf";
    let sandbox = Sandbox::with_set();
    sandbox.write("published", entries(&sandbox, gnu).concat());
    sandbox.rename(SHARDS[1], stranger);
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    let json = sandbox.gguf("verify set --json").exits(1).json();
    assert!(findings(&json["models"][0]).contains(&("shard-foreign", stranger)));
    assert_eq!(json["models"][0]["download_again"], json!([]));
    assert_eq!(sandbox.gguf("hash set --tensors").exits(1).stdout(), "");
    sandbox.gguf("verify set --checksums published").ok();
    sandbox.refuses_first("merge set", 1, "shard-foreign");
    sandbox.gguf("merge set --checksums published -o a.gguf").ok();

    sandbox.rename("published", "set/SHA256SUMS");
    sandbox.gguf("hash set --tensors").ok();
    sandbox.corrupt(stranger);
    assert_eq!(sandbox.gguf("hash set --tensors").exits(1).stdout(), "");
    sandbox.refuses("verify set", 1, "checksum-mismatch");

    for prefix in ["1735200000_", "3f9a61c2-77d0_", "Q4_K_M_", "UD-IQ2_XXS%2F", "BF16-"] {
        let sandbox = Sandbox::with_set();
        sandbox.rename(SHARDS[1], &format!("set/{prefix}{}", &SHARDS[1][4..]));
        assert_eq!(verdict(&sandbox, "set"), ["warning shard-misnamed"], "{prefix}");
    }
}

/// A library in `lib/`, and the list `sums` that was made inside it.
fn library(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for (count, path) in (1..).zip(["lib/a/model.gguf", "lib/b/model.gguf", "lib/c/x.gguf"]) {
        sandbox.write(path, Model::of(count).bytes());
    }
    sandbox.add_set("lib/set");
    sandbox.shell(&format!("cd lib && $GGUF hash -r . {flags} > ../sums")).ok();
    sandbox
}

/// The paths that have failed in a report, each with the code of its first error.
fn failures(json: &Value) -> Vec<String> {
    let failed = json["models"].as_array().unwrap().iter().filter(|model| model["ok"] == false);
    let describe = |model: &Value| {
        let error = model["findings"].as_array().unwrap().iter().find(|f| f["severity"] == "error");
        format!("{} {}", model["path"].as_str().unwrap(), error.unwrap()["code"].as_str().unwrap())
    };
    failed.map(describe).collect()
}

#[test]
fn a_listed_file_that_is_not_at_its_path_fails_a_recursive_check() {
    for (change, missing) in [
        ("rm lib/a/model.gguf", "lib/a/model.gguf"),
        ("rm -r lib/c", "lib/c/x.gguf"),
        ("mv lib/c lib/renamed", "lib/c/x.gguf"),
        ("mkdir lib/old && mv lib/c lib/old", "lib/c/x.gguf"),
        ("rm -r lib/c && ln -s nowhere lib/c", "lib/c/x.gguf"),
        ("mv lib/c c", "lib/c/x.gguf"),
        ("rm lib/c/x.gguf && mkdir lib/c/x.gguf", "lib/c/x.gguf"),
    ] {
        let sandbox = library("");
        sandbox.shell(change).ok();
        for command in ["verify -r lib --checksums sums", "hash -r lib --check sums"] {
            let json = sandbox.gguf(&format!("{command} --json")).exits(1).json();
            assert_eq!(failures(&json), [format!("{missing} shard-missing")], "{change}");
            let run = sandbox.gguf(&format!("{command} --ignore-missing")).ok();
            run.says(&format!("{missing} was not checked"));
        }
    }
}

#[test]
fn a_list_is_laid_over_the_tree_wherever_it_was_made() {
    for place in ["lib", "./lib/", "$PWD/lib", "lib/../lib", "lib/*"] {
        let sandbox = library("");
        sandbox.shell(&format!("$GGUF hash -r {place} > sums && cp -r lib copy")).ok();
        let checks = ["$GGUF hash -r copy -c sums", "cd copy && $GGUF hash -r . -c ../sums"];
        for check in checks {
            sandbox.shell(check).ok().says("4 models: 4 passed");
        }
        // The original is still where the list says, and must not answer for its copy.
        sandbox.remove("copy/b/model.gguf");
        for check in checks {
            sandbox.shell(check).exits(1).says("b/model.gguf is missing");
        }
        sandbox.gguf("hash -r lib/a -c sums").ok().says("5 other files passed");
    }
}

#[test]
fn every_line_of_a_named_list_is_checked() {
    let sandbox = library("");
    sandbox.write("lib/c/read me.md", "text");
    sandbox.write("lib/.hidden/model.gguf", whole());
    sandbox.shell("cd lib && sha256sum c/*.md .hidden/* >> ../sums").ok();
    sandbox.gguf("hash -r lib --check sums").ok().says("2 other files passed");
    sandbox.gguf("hash lib/c --check sums").ok().says("c/read me.md was not checked");

    sandbox.write("lib/c/read me.md", "changed");
    sandbox.corrupt("lib/.hidden/model.gguf");
    sandbox.remove("lib/set/tiny-00002-of-00003.gguf");
    sandbox.shell(&format!("echo '{}  gone.txt' >> sums", &sha256(b"")[1..])).ok();
    let json = sandbox.gguf("hash -r lib --check sums --json").exits(1).json();
    let expected = [
        "sums bad-checksum-list",
        "lib/set/ shard-missing",
        "lib/c/read me.md checksum-mismatch",
        "lib/.hidden/model.gguf checksum-mismatch",
    ];
    assert_eq!(failures(&json), expected);
}

#[test]
fn a_model_of_a_named_manifest_may_not_be_missing() {
    for (change, missing) in [("rm lib/b/*", "lib/b/model.gguf"), ("rm lib/set/*", "lib/set")] {
        let sandbox = library("--tensors");
        sandbox.shell(change).ok();
        let json = sandbox.gguf("hash -r lib --check sums --json").exits(1).json();
        assert_eq!(failures(&json), [format!("{missing} shard-missing")]);
        sandbox.gguf("hash -r lib --check sums --ignore-missing").ok();
    }
}

#[test]
fn the_other_files_of_a_list_that_was_only_found_get_a_note() {
    let sandbox = library("");
    sandbox.write("lib/README.md", "text");
    sandbox.shell("cd lib && sha256sum README.md | cat ../sums - > SHA256SUMS && rm -r c").ok();
    let json = sandbox.gguf("verify -r lib --json").ok().json();
    let note = |path, reason| json!({"path": path, "reason": reason, "same_as": null});
    let expected = [note("lib/c/x.gguf", "not-found"), note("lib/README.md", "only-listed")];
    assert_eq!(json["not_checked"], json!(expected));
}

#[test]
fn a_link_is_held_to_a_list_above_it_in_a_tree_too() {
    let sandbox = Sandbox::new();
    sandbox.write("real/m.gguf", whole());
    sandbox.symlink("links/a/m.gguf", "../../real/m.gguf");
    sandbox.write("links/SHA256SUMS", gnu("a/m.gguf", &sha256(b"another version")));
    for model in ["links/a", "-r ."] {
        assert_eq!(verdict(&sandbox, model), ["checksum-mismatch"]);
    }
}

/// A model that loads, with a list and a manifest from before its edit.
fn edited_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("lib/m.gguf", llama().bytes());
    sandbox.write("lib/other.gguf", llama().bytes());
    sandbox.shell("cd lib && $GGUF hash . | tee SHA256SUMS > ../pinned").ok();
    sandbox.shell("$GGUF hash lib/m.gguf --tensors > manifest").ok();
    sandbox.gguf("verify lib --strict").ok();
    sandbox.gguf("edit lib/m.gguf --set general.name=x").ok();
    sandbox
}

#[test]
fn a_named_list_is_about_the_bytes_as_they_are() {
    let sandbox = edited_model();
    let present = sha256(&sandbox.read("lib/m.gguf"));
    for command in ["verify lib/m.gguf --checksums", "hash -r lib --check"] {
        let run = sandbox.gguf(&format!("{command} pinned")).exits(1).says("only the edit differs");
        run.says(&present).never_says("download").never_says("--write-checksum");
    }
    let renewal = "gguf edit lib/m.gguf --write-checksum";
    sandbox.gguf("hash lib --check lib/SHA256SUMS").exits(1).says(renewal);
    sandbox.gguf(&renewal[5..]).ok();
    sandbox.gguf("verify lib --strict --checksums lib/SHA256SUMS").ok();

    sandbox.corrupt("lib/m.gguf");
    sandbox.gguf("hash lib --check pinned").exits(1).never_says("only the edit differs");
}

#[test]
fn an_edit_shows_against_a_found_checksum_and_fails_a_strict_run() {
    let sandbox = edited_model();
    for models in ["lib/m.gguf", "lib", "-r lib"] {
        sandbox.gguf(&format!("verify {models}")).ok().says("except for the edited keys");
        sandbox.gguf(&format!("verify {models} --strict -q")).exits(1).says("was edited");
        assert_eq!(verdict(&sandbox, models), ["warning checksum-mismatch"]);
    }
    sandbox.gguf("verify lib --quick").ok().says(", edited");
    sandbox.gguf("edit lib/m.gguf --write-checksum").ok();
    sandbox.gguf("verify lib/m.gguf --strict -v").ok().never_says("except");
}

#[test]
fn a_check_of_a_manifest_judges_only_the_tensors() {
    let sandbox = edited_model();
    sandbox.gguf("hash lib/m.gguf --check manifest").ok().never_says("edit");
    sandbox.remove("lib/m.gguf.undo");
    sandbox.gguf("hash lib/m.gguf --check manifest").ok();
    sandbox.gguf("verify lib/m.gguf").exits(1);
}
