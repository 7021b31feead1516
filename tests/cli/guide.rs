//! Runs the commands of docs/guide.md, and checks the output that the page shows for them.

use std::fs;
use std::path::Path;

use crate::mounts::Disk;
use crate::support::hub::Hub;
use crate::support::{GGUF, Sandbox, fixture};

/// The page calls the disk this, in the place of its scratch folder.
const MOUNT_POINT: &str = "/mnt/models";

const WITH_SHARDS: &str = "cp -r ../hub/UD-Q4_K_XL .";
const WITH_MERGED_FILE: &str = "gguf merge -q ../hub/UD-Q4_K_XL -o GLM-5.gguf";

/// Runs a script on the disk, and returns all that it prints, in order.
fn run(sandbox: &Sandbox, script: &str) -> (String, bool) {
    let binaries = Path::new(GGUF).parent().unwrap().display();
    let run = sandbox.shell(&format!("PATH='{binaries}':$PATH; cd disk; exec 2>&1\n{script}"));
    let disk = fs::canonicalize(sandbox.path("disk")).unwrap();
    let output = run.stdout().replace(disk.to_str().unwrap(), MOUNT_POINT);
    // Only a slow run prints lines of progress.
    let lasting = output.split_inclusive('\n').filter(|line| !line.ends_with(" left\n"));
    (lasting.collect(), run.0.status.success())
}

#[track_caller]
fn run_ok(sandbox: &Sandbox, script: &str) {
    let (output, has_succeeded) = run(sandbox, script);
    assert!(has_succeeded, "{script}\n{output}");
}

/// Puts on the disk what the reader has at the start of this section.
fn prepare(disk: &Disk, heading: &str) {
    let sandbox = &disk.sandbox;
    run_ok(sandbox, "rm -rf ./*");
    match heading {
        "Choose a model and download it" => {}
        "Is my download whole?" | "Use it from a script or from Rust" => {
            run_ok(sandbox, WITH_SHARDS);
        }
        "Merge on a full disk" => {
            run_ok(sandbox, WITH_SHARDS);
            disk.leave_free(40 << 20);
        }
        "It was interrupted" => {
            run_ok(sandbox, WITH_SHARDS);
            sandbox.interrupt_merge("disk/UD-Q4_K_XL", "disk", "--in-place", 30 << 20);
        }
        "Fix a chat template" | "Publish shards" => run_ok(sandbox, WITH_MERGED_FILE),
        "Repair a download" => {
            let damage = "rm */*-00004-* && truncate -s -1000000 */*-00007-*";
            run_ok(sandbox, &format!("{WITH_SHARDS} && {damage}"));
        }
        "Get a new version" => {
            let old = "gguf inspect ../hub/UD-Q4_K_XL --get chat_template | sed s/m.role/m.name/";
            run_ok(sandbox, &format!("{old} | {WITH_MERGED_FILE} --chat-template /dev/stdin"));
            // The old template is to be the publisher's, and not an edit.
            run_ok(sandbox, "rm GLM-5.gguf.undo");
        }
        _ => panic!("the guide has a new section: {heading}"),
    }
}

/// The page, with the output of this run under each command.
fn with_real_output(page: &str, disk: &Disk) -> String {
    let mut renewed = String::new();
    let mut lines = page.split_inclusive('\n');
    while let Some(line) = lines.next() {
        renewed += line;
        if let Some(heading) = line.strip_prefix("## ") {
            prepare(disk, heading.trim());
        } else if line == "```sh\n" {
            let script: String = lines.by_ref().take_while(|&line| line != "```\n").collect();
            // The page says that its script can be run again.
            run_ok(&disk.sandbox, &script);
            run_ok(&disk.sandbox, &script);
            renewed += &format!("{script}```\n");
        } else if line == "```console\n" {
            let block = lines.by_ref().take_while(|&line| line != "```\n");
            for command in block.filter_map(|line| line.strip_prefix("$ ")) {
                renewed += &format!("$ {command}{}", run(&disk.sandbox, command).0);
            }
            renewed += "```\n";
        }
    }
    renewed
}

/// A line without the figures that differ from run to run: a time at its end, and the free space.
fn steady_part(line: &str) -> String {
    let is_number = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
    let is_about_space = line.contains("free") || line.contains("during the run");
    let words: Vec<_> = line.split(' ').collect();
    let is_time = |at: usize| words.get(at + 1).is_some_and(|unit| ["s", "s;"].contains(unit));
    let varies =
        |at: usize| is_number(words[at].trim_start_matches('(')) && (is_about_space || is_time(at));
    (0..words.len())
        .map(|at| if varies(at) { "N" } else { words[at] })
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
#[ignore = "needs root and gguf-py"]
fn the_guide_shows_what_its_commands_print() {
    let (mut disk, hub) = (Disk::new("ext4"), Hub::start());
    disk.sandbox.set_env("HF_ENDPOINT", &hub.url);
    let maker = fixture("../scripts/make_glm_shards.py");
    let make = format!("python '{}' tiny hub/UD-Q4_K_XL", maker.display());
    disk.sandbox.shell(&format!("{make} && cd hub/* && sha256sum *.gguf > SHA256SUMS")).ok();
    hub.publish(&disk.sandbox.path("hub"));

    let path = fixture("../docs/guide.md");
    let page = fs::read_to_string(&path).unwrap();
    let renewed = with_real_output(&page, &disk);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        return fs::write(path, renewed).unwrap();
    }
    for (shown, real) in page.lines().zip(renewed.lines()) {
        assert_eq!(steady_part(shown), steady_part(real));
    }
    assert_eq!(page.lines().count(), renewed.lines().count());
}
