//! `verify -r` and `hash -r`, and what is said of subfolders without `-r`.

use serde_json::{Value, json};

use crate::checksums::move_to_cache;
use crate::support::model::Model;
use crate::support::{SHARDS, Sandbox, assert_snapshot, sha256, verdict, whole};

const PASS: [&str; 0] = [];

fn fields(list: &Value, names: &[&str]) -> Value {
    let row = |item: &Value| Value::from_iter(names.iter().map(|name| item[name].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

/// The path of each model with whether it passes, and the path and reason of what was left out.
#[track_caller]
fn outcome(sandbox: &Sandbox, command: &str, status: i32) -> (Value, Value) {
    let json = sandbox.gguf(&format!("{command} --json")).exits(status).json();
    (fields(&json["models"], &["path", "ok"]), fields(&json["not_checked"], &["path", "reason"]))
}

fn mixed_tree() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m/top.gguf", whole());
    sandbox.write("m/top.gguf.sha256", sha256(&whole()));
    sandbox.add_set("m/a/Q4");
    sandbox.remove(&sandbox.add_set("m/a/Q8")[1]);
    sandbox.write("m/old/v1.gguf", Model { version: 1, ..Model::of(1) }.bytes());
    sandbox.write("m/docs/README.md", "text");
    sandbox
}

#[test]
fn each_model_gets_a_line_and_the_last_line_counts_them() {
    let sandbox = mixed_tree();
    let mut screens = sandbox.gguf("verify -r m").exits(1).stdout();
    screens += &sandbox.gguf("verify -r m -q").exits(1).stdout();
    screens += &sandbox.gguf("verify m").ok().stdout();
    assert_snapshot("verify-tree", &screens);
    sandbox.gguf("verify -r m --strict").says("4 models: 2 passed, 0 with warnings, 2 failed");
    sandbox.gguf("verify -r m/a/Q4 -v").ok().says("tensors     ok");
}

#[test]
fn without_the_flag_subfolders_with_models_are_named() {
    let sandbox = mixed_tree();
    let below =
        json!([["m/a/Q4/", "subfolder"], ["m/a/Q8/", "subfolder"], ["m/old/", "subfolder"]]);
    assert_eq!(outcome(&sandbox, "verify m", 0), (json!([["m/top.gguf", true]]), below.clone()));
    assert_eq!(outcome(&sandbox, "hash m", 0).1, below);
    let run = sandbox.gguf("hash m").ok().says("m/a/Q8/ was not hashed");
    assert_eq!(run.stdout(), format!("{}  m/top.gguf\n", sha256(&whole())));
    assert_eq!(outcome(&sandbox, "verify m m/old m/a/Q4", 0).1, json!([["m/a/Q8/", "subfolder"]]));
    assert_eq!(outcome(&sandbox, "verify m/a", 1), outcome(&sandbox, "verify m/a -r", 1));
    sandbox.gguf("edit m/a --set general.name=x -v").exits(1).says("add -r to include it");
}

#[test]
fn links_are_followed_but_nothing_is_read_twice() {
    let sandbox = Sandbox::new();
    sandbox.write("m/real/x.gguf", whole());
    sandbox.write("disk/y.gguf", &whole()[..9000]);
    sandbox.write("outside.gguf", whole());
    sandbox.symlink("m/alias", "real");
    sandbox.symlink("m/a-link.gguf", "real/x.gguf");
    sandbox.symlink("m/other-disk", "../disk");
    sandbox.symlink("m/real/up", "../..");
    sandbox.symlink("disk/back", "../m");
    sandbox.symlink("m/loop", "loop");
    let expected = (
        json!([["m/other-disk/y.gguf", false], ["m/real/x.gguf", true]]),
        json!([["m/loop", "broken-link"], ["m/a-link.gguf", "duplicate"]]),
    );
    assert_eq!(outcome(&sandbox, "verify -r m", 1), expected);
    assert_eq!(outcome(&sandbox, "verify -r m m/real ./m", 1).0, expected.0);

    sandbox.write("m/a-link.gguf.sha256", sha256(b"something else"));
    sandbox.gguf("verify -r m").says("m/a-link.gguf does not match");
}

#[test]
fn hidden_folders_are_left_out_and_named_if_they_have_models() {
    let sandbox = Sandbox::new();
    sandbox.write("m/x.gguf", whole());
    sandbox.write("m/.trash/old/bad.gguf", "junk");
    sandbox.write("m/.git/annex/key.gguf", "junk");
    sandbox.write("m/.cache/huggingface/download/x.gguf.lock", "");
    let expected = (json!([["m/x.gguf", true]]), json!([["m/.trash/old/", "hidden"]]));
    assert_eq!(outcome(&sandbox, "verify -r m", 0), expected);
    assert_eq!(outcome(&sandbox, "verify m", 0), expected);
    assert_eq!(verdict(&sandbox, "-r m/.trash"), ["not-gguf"]);
}

#[test]
fn a_folder_that_cannot_be_read_fails_the_run() {
    let sandbox = Sandbox::new();
    for path in ["m/x.gguf", "m/private/y.gguf", "m/lost+found/z"] {
        sandbox.write(path, whole());
    }
    // Root may read any folder, so it runs a copy of the program as another user.
    let script = "cp $GGUF gguf; chmod -R a+rX .; chmod 0 m/private m/lost+found
        [ $(id -u) = 0 ] && user='setpriv --reuid 4242 --regid 4242 --clear-groups'
        $user ./gguf verify m --json";
    let run = |flags: &str| {
        let restore = "status=$?; chmod 700 m/private m/lost+found; exit $status";
        sandbox.shell(&format!("{script} {flags}; {restore}"))
    };
    let json = run("-r").exits(3).json();
    assert_eq!(json["error"]["code"], "permission-denied");
    assert_eq!(fields(&json["models"], &["path"]), json!([["m/private/"], ["m/x.gguf"]]));
    assert_eq!(fields(&json["not_checked"], &["path"]), json!([["m/lost+found/"]]));
    let json = run("").ok().json();
    assert_eq!(fields(&json["not_checked"], &["reason"]), json!([["unreadable"], ["unreadable"]]));
}

#[test]
fn the_stores_of_hugging_face_and_ollama_are_trees() {
    let sandbox = Sandbox::with_set();
    let snapshot = move_to_cache(&sandbox);
    sandbox
        .shell(
            "cd hub/*/snapshots && cp -a * fedcba && mkdir ../.no_exist && : > ../.no_exist/a.gguf",
        )
        .ok();
    let (models, left_out) = outcome(&sandbox, "verify -r hub --require-checksums", 0);
    assert_eq!(models, json!([[format!("{snapshot}/"), true]]));
    assert_eq!(left_out, json!([["hub/models--us--tiny/snapshots/fedcba/set/", "duplicate"]]));

    let blob = format!("ollama/blobs/sha256-{}", sha256(&whole()));
    sandbox.write(&blob, whole());
    sandbox.write(format!("ollama/blobs/sha256-{}", sha256(b"licence")), "licence");
    assert_eq!(verdict(&sandbox, "-r ollama --require-checksums"), PASS);
    sandbox.corrupt(&blob);
    assert_eq!(verdict(&sandbox, "-r ollama"), ["checksum-mismatch"]);
}

#[test]
fn a_tree_with_no_model_or_an_unfinished_one_fails() {
    let sandbox = Sandbox::with_set();
    sandbox.write("m/docs/x.gguf.md", "text");
    for verb in ["verify", "hash"] {
        sandbox.refuses(&format!("{verb} -r m"), 1, "no-model");
    }
    sandbox.write("m/x.gguf", whole());
    assert_eq!(verdict(&sandbox, "-r m"), PASS);
    sandbox.write("m/old/x.gguf.bak", whole());
    assert_eq!(outcome(&sandbox, "verify -r m", 0).1, json!([["m/old/", "odd-name"]]));
    sandbox.write("m/new/y.gguf.crdownload", &whole()[..9000]);
    sandbox.gguf("verify -r m").exits(1).says("unfinished download");
}

#[test]
fn an_unfinished_job_in_a_subfolder_is_explained() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("mkdir out").ok();
    sandbox.interrupt_merge("set", "out/tiny.gguf", "--in-place", 10_000);
    assert!(sandbox.exists(SHARDS[0]));
    assert_eq!(verdict(&sandbox, "-r ."), ["unfinished-job", "unfinished-job"]);
    sandbox.gguf("verify -r . -v").says("to finish").never_says("download");
}

#[test]
fn one_list_or_manifest_covers_a_tree_of_namesakes() {
    for flag in ["", "--tensors"] {
        let sandbox = Sandbox::new();
        for (count, path) in (1..).zip(["m/model.gguf", "m/a/model.gguf", "m/b/deep/model.gguf"]) {
            sandbox.write(path, Model::of(count).bytes());
        }
        sandbox.add_set("m/a/set");
        sandbox.shell(&format!("cd m && $GGUF hash -r . {flag} > ../list")).ok();
        assert_eq!(verdict(&sandbox, "-r m --checksums list --require-checksums"), PASS);
        sandbox.gguf("hash -r m --check list").ok().says("4 models: 4 passed");

        sandbox.write("m/new/model.gguf", Model::of(9).bytes());
        assert_eq!(verdict(&sandbox, "-r m --checksums list"), ["warning checksum-missing"]);
        sandbox.write("m/a/model.gguf", sandbox.read("m/b/deep/model.gguf"));
        let (models, _) = outcome(&sandbox, "hash -r m --check list", 1);
        let failed: Vec<_> = models.as_array().unwrap().iter().filter(|m| m[1] == false).collect();
        assert_eq!(failed, [&json!(["m/a/model.gguf", false])], "{flag}");
    }
}

#[test]
fn a_list_at_the_root_is_found_and_its_absent_models_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("m/a/b/c/x.gguf", whole());
    sandbox.write("m/y.gguf", whole());
    sandbox.shell("cd m && $GGUF hash -r . > SHA256SUMS && sha256sum -c SHA256SUMS").ok();
    assert_eq!(verdict(&sandbox, "-r m --require-checksums"), PASS);
    sandbox.remove("m/y.gguf");
    sandbox.corrupt("m/a/b/c/x.gguf");
    assert_eq!(verdict(&sandbox, "-r m"), ["checksum-mismatch"]);
    assert_eq!(outcome(&sandbox, "verify -r m", 1).1, json!([["m/y.gguf", "not-found"]]));
}

/// Each list and each folder is opened a fixed number of times, however many models there are.
#[test]
fn many_models_do_not_read_each_others_lists() {
    use rustix::fs::inotify;
    let sandbox = Sandbox::new();
    let bytes = Model::of(1).bytes();
    for number in 0..30 {
        sandbox.write(format!("m/{number}.gguf"), &bytes);
        sandbox.write(format!("m/{number}.gguf.sha256"), sha256(&bytes));
    }
    for command in ["verify m --require-checksums", "verify -r . --require-checksums", "hash m"] {
        let watcher = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
        let events = inotify::WatchFlags::OPEN | inotify::WatchFlags::CLOSE_NOWRITE;
        inotify::add_watch(&watcher, sandbox.path("m"), events).unwrap();
        sandbox.gguf(command).ok();
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&watcher, &mut buffer);
        let (mut list_opens, mut folder_opens) = (0, 0);
        while let Ok(event) = reader.next() {
            if event.events().contains(inotify::ReadFlags::OPEN) {
                list_opens += usize::from(event.file_name() == Some(c"7.gguf.sha256"));
                folder_opens += usize::from(event.file_name().is_none());
            }
        }
        assert!(list_opens <= 2, "{command}: {list_opens}");
        assert!((1..10).contains(&folder_opens), "{command}: {folder_opens}");
    }
}
