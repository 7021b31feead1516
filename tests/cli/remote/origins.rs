//! The origin record: what a merged, split or edited model remembers of the published files.

use std::os::unix::fs::PermissionsExt;

use gguf_toolkit::ops::{VerifyOptions, verify};

use super::*;
use crate::support::sha256;

const RECORD: &str = "m.gguf.origin";
const MISMATCH: [&str; 1] = ["checksum-mismatch"];
const UNUSED_RECORD: [&str; 1] = ["warning bad-checksum-list"];
const EDITED: &str = "except for the edited keys";

/// Six tensors of 4 kB, with weights that depend on the seed.
pub(super) fn small_model(seed: u64) -> Model {
    let mut model = random_model(seed);
    for tensor in &mut model.tensors {
        tensor.dims = vec![250, 4];
        tensor.data.truncate(4000);
    }
    model
}

/// The model is on the mock, and `m.gguf` has been merged from there.
pub(super) fn merged(model: &Model) -> (Sandbox, Hub) {
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &files(&model.split(&[2, 2, 2]))));
    sandbox.gguf("merge hf://user/repo").ok();
    (sandbox, hub)
}

/// `set/` has three shards and their list.
fn listed_set(model: &Model) -> Sandbox {
    let sandbox = Sandbox::new();
    put(&sandbox, "set", &files(&model.split(&[2, 2, 2])));
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    sandbox
}

/// The model passes by its record, and fails with one wrong bit at the end of `file`.
#[track_caller]
pub(super) fn assert_vouched_for(sandbox: &Sandbox, file: &str) {
    sandbox.gguf(&format!("verify {file} --require-checksums -v")).ok().says(".origin");
    sandbox.corrupt(file);
    assert!(verdict(sandbox, file).contains(&MISMATCH[0].into()));
    sandbox.corrupt(file);
}

fn replace_text(sandbox: &Sandbox, file: &str, old: &str, new: &str) {
    sandbox.edit(file, |bytes| {
        let at = bytes.windows(old.len()).position(|found| found == old.as_bytes()).unwrap();
        bytes[at..at + new.len()].copy_from_slice(new.as_bytes());
    });
}

#[test]
fn a_merged_download_is_verified_offline() {
    let (sandbox, hub) = merged(&small_model(1));
    assert_only(&sandbox, "m.gguf m.gguf.origin");
    hub.play(|_| None);
    sandbox.gguf("verify m.gguf --strict -v").ok().says("all 3 published files");
    sandbox.gguf("verify . --quick -v").ok().never_says("published").says("reads headers only");
    assert_vouched_for(&sandbox, "m.gguf");
    assert!(hub.state().requests.is_empty());
    sandbox.gguf("merge hf://user/repo -o -").ok();
    assert_only(&sandbox, "m.gguf m.gguf.origin");
}

#[test]
fn no_flipped_bit_passes() {
    let mut model = Model::of(3).with_key("general.name", "a name");
    model.tensors = ["a", "b", "c"].map(|name| Tensor::new(name, &[5, 2], 0, 40)).into();
    let sandbox = Sandbox::new();
    put(&sandbox, "set", &files(&model.split(&[1, 1, 1])));
    sandbox.shell("cd set && sha256sum *.gguf > SHA256SUMS").ok();
    sandbox.gguf("merge set").ok();
    let good = sandbox.read("m.gguf");
    let options = VerifyOptions::new([sandbox.path("m.gguf")]);
    let fails = || verify(&options, &()).unwrap().any(|verdict| verdict.failure().is_some());
    assert!(!fails());
    for byte in 0..good.len() {
        sandbox.edit("m.gguf", |bytes| bytes[byte] ^= 1 << (byte % 7));
        assert!(fails(), "byte {byte}");
        sandbox.write("m.gguf", &good);
    }
}

#[test]
fn the_record_is_handed_on_and_none_is_left_behind() {
    for flag in ["--in-place", "--delete"] {
        let sandbox = listed_set(&small_model(1));
        let (of_merge, of_split) = match flag {
            "--delete" => ("--delete-splits", "--delete-input"),
            _ => (flag, flag),
        };
        sandbox.gguf(&format!("merge set {of_merge}")).ok();
        sandbox.shell("rm -r set").ok();
        assert_vouched_for(&sandbox, "m.gguf");
        sandbox.gguf(&format!("split m.gguf --shards 2 {of_split} -v")).ok().says("1 of 1 match");
        let first = "m-00001-of-00002.gguf";
        assert_eq!(sandbox.files(), format!(".{first}.origin {first} m-00002-of-00002.gguf"));
        assert_vouched_for(&sandbox, "m-00002-of-00002.gguf");
        // The middle of the three listed files is in both shards.
        sandbox.corrupt(first);
        sandbox.gguf("verify . -v").exits(1).says("shards 1 to 2").never_says("shard 1 of 2");
        sandbox.corrupt(first);
        sandbox.gguf(&format!("merge {first} -o n.gguf {of_merge}")).ok();
        assert_eq!(sandbox.files(), "n.gguf n.gguf.origin");
        assert_vouched_for(&sandbox, "n.gguf");
    }
}

#[test]
fn damage_is_found_before_an_input_is_released() {
    let (sandbox, _hub) = merged(&small_model(1));
    sandbox.corrupt("m.gguf");
    for flag in ["--in-place", "--delete-input"] {
        sandbox.refuses(&format!("split m.gguf --shards 2 {flag}"), 1, MISMATCH[0]);
    }
    sandbox.gguf("edit m.gguf --write-checksum").exits(1).says("different data");
    sandbox.corrupt("m.gguf");
    replace_text(&sandbox, "m.gguf", "a model for", "A");
    sandbox.refuses_first("split m.gguf --shards 2", 1, MISMATCH[0]);
    sandbox.gguf("verify m.gguf").exits(1).says("has another header");
}

#[test]
fn a_job_that_is_killed_at_any_point_ends_with_its_record() {
    let model = small_model(1);
    for (flag, call) in [("--in-place", "fsync"), ("--delete-splits", "fsync")] {
        for nth in 1.. {
            let sandbox = listed_set(&model);
            sandbox.gguf("split set --shards 2 -o two/ --set general.name=mine").ok();
            sandbox.shell("rm -r set").ok();
            let merge = format!("merge two -o m.gguf {flag}");
            let inject = format!("-e trace={call} -e inject={call}:signal=KILL:when={nth}");
            let run = sandbox.shell(&format!("strace -o /dev/null {inject} $GGUF {merge}"));
            if run.0.status.success() {
                assert!(nth > 5);
                break;
            }
            if sandbox.files() != "m.gguf m.gguf.origin m.gguf.undo" {
                sandbox.gguf(&merge).ok();
            }
            assert_eq!(sandbox.files(), "m.gguf m.gguf.origin m.gguf.undo", "{flag} {nth}");
            sandbox.gguf("verify m.gguf -v").ok().says("all 3 original files");
        }
    }
}

#[test]
fn edits_are_allowed_for_and_a_vocabulary_is_not_stored() {
    let model = small_model(1).with_key("general.description", &*"word ".repeat(40_000));
    let (sandbox, _hub) = merged(&model);
    assert!(sandbox.read(RECORD).len() < 4000);
    for change in ["--set general.name=mine", "--set general.description=short"] {
        sandbox.gguf(&format!("edit m.gguf {change}")).ok();
        sandbox.gguf("verify m.gguf --strict -v").ok().says(EDITED);
        assert_vouched_for(&sandbox, "m.gguf");
    }
    sandbox.gguf("split m.gguf --shards 2 -o two/").ok();
    assert_vouched_for(&sandbox, "two/m-00001-of-00002.gguf");
    sandbox.gguf("edit m.gguf --undo").ok();
    sandbox.gguf("verify m.gguf --strict --require-checksums").ok();

    sandbox.gguf("merge hf://user/repo -o a.gguf --set general.name=mine").ok();
    sandbox.gguf("edit a.gguf -o b.gguf --set general.author=me").ok();
    for file in ["a.gguf", "b.gguf"] {
        sandbox.gguf(&format!("verify {file} --strict -v")).ok().says(EDITED);
        assert_vouched_for(&sandbox, file);
    }
    sandbox.gguf("edit a.gguf --undo").ok();
    sandbox.gguf("verify a.gguf --strict --require-checksums").ok();
    sandbox.remove("b.gguf.undo");
    sandbox.gguf("verify b.gguf --strict -v").ok().says(EDITED);
}

#[test]
fn a_listed_checksum_may_be_from_before_an_edit_or_after_it() {
    for edit in ["", " --write-checksum"] {
        let sandbox = listed_set(&small_model(1));
        sandbox.gguf(&format!("edit set --set general.name=mine{edit}")).ok();
        sandbox.gguf("merge set --in-place").ok();
        assert_vouched_for(&sandbox, "m.gguf");
    }
}

#[test]
fn raw_parts_and_odd_layouts_are_put_together_again() {
    let sandbox = Sandbox::new();
    for (folder, list) in [("each", "sha256sum m.gguf.*"), ("whole", "sha256sum m.gguf")] {
        sandbox.write(format!("{folder}/m.gguf"), whole());
        let cut = format!("split -b 900 -d m.gguf m.gguf.part && {list} > SHA256SUMS && rm m.gguf");
        sandbox.shell(&format!("cd {folder} && {cut}")).ok();
        sandbox.gguf(&format!("merge {folder} -o {folder}.gguf --in-place")).ok();
        assert_vouched_for(&sandbox, &format!("{folder}.gguf"));
    }
    for name in ["aligned-64-by-gguf-py", "aligned-64-by-llama"] {
        let copy =
            format!("cp -r {} set && cd set && sha256sum * > SHA256SUMS", fixture(name).display());
        sandbox.shell(&format!("rm -rf set && {copy}")).ok();
        sandbox.gguf("merge set -o m.gguf --force").ok();
        assert_vouched_for(&sandbox, "m.gguf");
    }
    // Bytes that the output lacks would make a sound model fail.
    let sandbox = listed_set(&small_model(1));
    sandbox
        .shell(&format!("echo more >> {} && cd set && sha256sum *f > SHA256SUMS", shard(2)))
        .ok();
    sandbox.gguf("merge set").ok();
    assert!(!sandbox.exists(RECORD));
}

#[test]
fn another_model_with_the_same_name_does_not_fail() {
    let (sandbox, _hub) = merged(&small_model(1));
    let mut fine_tuned = small_model(1).with_key("general.finetune", "chat");
    fine_tuned.tensors[2] = small_model(2).tensors.remove(2);
    for other in [small_model(2).bytes(), fine_tuned.bytes(), Model::of(2).bytes()] {
        sandbox.write("m.gguf", other);
        assert_eq!(verdict(&sandbox, "m.gguf"), UNUSED_RECORD);
        sandbox.gguf("verify m.gguf").says("is the record of another model");
        sandbox.gguf("split m.gguf --shards 2 -o two/ --force").ok();
        assert!(!sandbox.exists("two/.m-00001-of-00002.gguf.origin"));
    }
    // A new version may have the same tensors, and then its own checksum shows what it is.
    let new_version = small_model(1).with_key("general.version", "2").bytes();
    sandbox.write("m.gguf", &new_version);
    assert_eq!(verdict(&sandbox, "m.gguf"), MISMATCH);
    sandbox.write("m.gguf.sha256", sha256(&new_version));
    assert_eq!(verdict(&sandbox, "m.gguf"), UNUSED_RECORD);

    sandbox.remove("m.gguf.sha256");
    put(&sandbox, "set", &files(&small_model(3).split(&[2, 2, 2])));
    sandbox.gguf("merge set --force").ok();
    assert!(!sandbox.exists(RECORD));
}

#[test]
fn wide_damage_and_a_foreign_shard_are_not_taken_for_another_model() {
    let (sandbox, _hub) = merged(&small_model(1));
    sandbox.gguf("split hf://user/repo --max-tensors 2 -o set/").ok();
    let other = small_model(2).with_key("general.finetune", "chat");
    for (number, foreign) in (1..).zip(files(&other.split(&[2, 2, 2]))) {
        let own = sandbox.read(shard(number));
        sandbox.write(shard(number), foreign);
        assert!(verdict(&sandbox, "set").contains(&MISMATCH[0].into()));
        sandbox.write(shard(number), own);
    }
    let (good, other) = (sandbox.read("m.gguf"), small_model(2).bytes());
    let start = good.len() - 24_000;
    for filler in [&other[start..start + 20_000], &[0; 24_000], &[1; 24_000]] {
        sandbox.write("m.gguf", &good);
        sandbox.edit("m.gguf", |bytes| bytes[start..][..filler.len()].copy_from_slice(filler));
        assert!(verdict(&sandbox, "m.gguf").contains(&MISMATCH[0].into()));
    }
}

#[test]
fn data_in_another_order_than_was_published_is_checked_too() {
    let mut model = small_model(1);
    model.tensors.truncate(2);
    (model.tensors[0].false_offset, model.tensors[1].false_offset) = (Some(4000), Some(0));
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    sandbox.write("m.gguf.sha256", sha256(&model.bytes()));
    sandbox.gguf("split m.gguf --shards 2 -o two/").ok();
    assert_vouched_for(&sandbox, "two/m-00001-of-00002.gguf");
    sandbox.gguf("merge two -o n.gguf --in-place").ok();
    assert_vouched_for(&sandbox, "n.gguf");
}

#[test]
fn a_model_from_the_cache_remembers_its_repository() {
    let sandbox = Sandbox::new();
    let repo = "cache/models--user--repo";
    let blob = format!("{repo}/blobs/{}", sha256(&whole()));
    let link = format!("{repo}/snapshots/{}/tiny.gguf", commit_id(0));
    sandbox.write(&blob, whole());
    sandbox.symlink(&link, sandbox.path(&blob));
    sandbox.gguf(&format!("split {link} --shards 2 -o two/")).ok();
    assert_vouched_for(&sandbox, "two/tiny-00002-of-00002.gguf");
    let record = sandbox.read("two/.tiny-00001-of-00002.gguf.origin");
    let record = String::from_utf8_lossy(&record);
    assert!(record.contains("hf://user/repo/tiny.gguf") && record.contains(&commit_id(0)));
}

#[test]
fn a_record_that_cannot_be_used_is_a_warning() {
    let (sandbox, _hub) = merged(&small_model(1));
    let good = sandbox.read(RECORD);
    let mut later = good[..good.len() - 16].to_vec();
    later[12] = 3;
    later.extend(twox_hash::XxHash3_128::oneshot(&later).to_le_bytes());
    let mut flipped = good.clone();
    flipped[200] ^= 1;
    for (bytes, cause) in
        [(&good[..100], "damaged"), (&flipped, "damaged"), (&later, "later version")]
    {
        sandbox.write(RECORD, bytes);
        assert_eq!(verdict(&sandbox, "m.gguf"), UNUSED_RECORD);
        sandbox.gguf("verify m.gguf").says(cause);
    }
    sandbox.shell("truncate -s 1T m.gguf.origin").ok();
    sandbox.gguf("verify m.gguf").ok().says("too long");
    sandbox.gguf("merge hf://user/repo").ok();
    assert_eq!(sandbox.read(RECORD), good);
}

#[test]
fn no_changed_record_causes_a_panic_or_vouches_for_damage() {
    let (sandbox, _hub) = merged(&small_model(1));
    sandbox.corrupt("m.gguf");
    let good = sandbox.read(RECORD);
    let mut options = VerifyOptions::new([sandbox.path("m.gguf")]);
    options.require_checksums = true;
    for byte in 16..good.len() - 16 {
        let mut record = good[..good.len() - 16].to_vec();
        record[byte] ^= 1 << (byte % 3);
        record.extend(twox_hash::XxHash3_128::oneshot(&record).to_le_bytes());
        sandbox.write(RECORD, record);
        assert!(verify(&options, &()).unwrap().all(|v| v.failure().is_some()), "byte {byte}");
    }
}

#[test]
fn a_file_of_the_user_is_kept_and_costs_no_job() {
    let sandbox = listed_set(&small_model(1));
    sandbox.write(RECORD, "my notes");
    sandbox.gguf("merge set --in-place --force").ok().says("cannot remember where it came from");
    assert_eq!(sandbox.read(RECORD), b"my notes");
    assert_eq!(verdict(&sandbox, "m.gguf"), [""; 0]);
    sandbox.gguf("split m.gguf --shards 2 --in-place").ok();
    assert_eq!(sandbox.read(RECORD), b"my notes");
}

#[test]
fn the_record_has_no_secret_and_the_mode_of_its_model() {
    let sandbox = listed_set(&small_model(1));
    sandbox.shell("chmod 600 set/*.gguf").ok();
    sandbox.gguf(&format!("merge {}", sandbox.path("set").display())).ok();
    assert_eq!(sandbox.path(RECORD).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&sandbox.read(RECORD)).contains("set/"));

    let (sandbox, hub) = serving(|sandbox| sandbox.write("hub/m.gguf", whole()));
    let url = hub.files_url.replace("//", "//me:password@");
    sandbox.gguf(&format!("merge {url}/plain/m.gguf?key=secret")).ok();
    let record = String::from_utf8_lossy(&sandbox.read(RECORD)).into_owned();
    assert!(record.contains(&format!("{}/plain/m.gguf", hub.files_url)));
    assert!(!record.contains("password") && !record.contains("secret"));
}

#[test]
fn a_renamed_or_linked_model_keeps_its_record() {
    let (sandbox, _hub) = merged(&small_model(1));
    sandbox.shell("mkdir moved && mv m.gguf* moved").ok();
    sandbox.symlink("link.gguf", "moved/m.gguf");
    assert_vouched_for(&sandbox, "link.gguf");
    sandbox.gguf("split link.gguf --shards 2 -o two/ --delete-input").ok();
    sandbox.rename("moved/m.gguf", "moved/mine.gguf");
    assert_vouched_for(&sandbox, "moved/mine.gguf");
    sandbox.write("moved/other.gguf", small_model(2).bytes());
    assert_eq!(verdict(&sandbox, "moved/other.gguf"), [""; 0]);
    sandbox.gguf("split moved/mine.gguf --shards 3 -o three/ --in-place").ok();
    assert_eq!(sandbox.shell("ls moved").stdout(), "other.gguf\n");
    assert_vouched_for(&sandbox, "three/mine-00003-of-00003.gguf");
}

#[test]
fn the_stored_sample_still_opens() {
    let sandbox = Sandbox::new();
    sandbox.write("tiny.gguf", whole());
    sandbox
        .write("tiny.gguf.origin", std::fs::read(fixture("origin-v1/tiny.gguf.origin")).unwrap());
    sandbox.gguf("verify tiny.gguf -v").ok().says("all 3 published files");
    assert_vouched_for(&sandbox, "tiny.gguf");
}
