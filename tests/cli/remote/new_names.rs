//! A model with renamed tensors has all the published data, so it is verified and repaired as before.

use super::changed_tensors::published;
use super::*;

/// The last two would look like damage, or like no change at all, to someone who went by names.
const RENAMES: [&str; 3] = [
    "--rename *.weight=a.longer.name.for.*.weight",
    "--rename d.weight=l.weight",
    "--rename c.weight=d.weight --rename d.weight=c.weight",
];

/// Each leaves a renamed model in `mine/`.
const WAYS: [&[&str]; 5] = [
    &["download hf://user/repo -o mine", "edit mine RENAME"],
    &["merge hf://user/repo -o mine/ RENAME"],
    &["split hf://user/repo --shards 2 -o mine/ RENAME"],
    &["download hf://user/repo -o set", "edit set -o mine/ RENAME"],
    &["download hf://user/repo -o set", "edit set RENAME", "merge set --in-place -o mine/"],
];

fn renamed(way: &[&str], rename: &str) -> (Sandbox, Hub, Vec<String>) {
    let (sandbox, hub) = published();
    way.iter().for_each(|step| drop(sandbox.gguf(&step.replace("RENAME", rename)).ok()));
    let files = sandbox.shell("ls mine/*.gguf").stdout().lines().map(String::from).collect();
    (sandbox, hub, files)
}

#[test]
fn a_repair_keeps_the_new_names() {
    for (way, rename) in WAYS.iter().flat_map(|way| RENAMES.map(|rename| (way, rename))) {
        let (sandbox, _hub, files) = renamed(way, rename);
        sandbox.shell("mkdir copy && cp mine/*.gguf copy").ok();
        sandbox.gguf("verify mine --require-checksums").ok();
        let file = &files[files.len() / 2];
        for (damage, source) in [
            ("true".into(), ""),
            (format!("printf damage | dd of={file} bs=1 seek=90000 conv=notrunc"), ""),
            (format!("printf damage | dd of={file} bs=1 seek=90000 conv=notrunc"), " --from copy"),
            (format!("dd if=/dev/zero of={file} bs=200 count=1 conv=notrunc"), ""),
            (format!("rm {file}"), ""),
        ] {
            println!("{way:?} {rename}: {damage} {source}");
            sandbox.shell(&damage).ok();
            sandbox.gguf(&format!("repair mine{source}")).ok();
            sandbox
                .shell("rm -f mine/*-undo; for f in copy/*; do cmp $f mine/${f#*/} || exit; done")
                .ok();
            sandbox.gguf("verify mine --require-checksums").ok();
        }
        sandbox.corrupt(file);
        assert!(verdict(&sandbox, "mine").contains(&"checksum-mismatch".into()));
    }
}

#[test]
fn an_update_or_a_download_does_not_lose_the_new_names() {
    for way in WAYS {
        let (sandbox, _hub, files) = renamed(way, RENAMES[1]);
        sandbox.refuses_first("update mine", 1, "models-differ");
        if files.len() == 3 {
            sandbox.refuses("download hf://user/repo -o mine", 3, "output-exists");
        }
        sandbox.refuses("update mine --force", 1, "models-differ");
        sandbox.gguf("edit mine --undo").ok();
        sandbox.gguf("update mine").ok();
        assert_eq!(verdict(&sandbox, "mine --require-checksums --against hub"), [""; 0]);
    }
}
