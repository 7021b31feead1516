//! The columns for hazards that lie in the files before a verb starts.

use std::fs;
use std::path::Path;

use super::contents::{Contents, TENSOR_LEN};
use super::rows::{Effect, Output, Row};
use super::scene::{KEPT_FOR_UNDO, Scene, Setting, older_model};
use super::user::{Advice, Next};
use super::{Dice, flip_a_bit, places_to_damage};
use crate::support::sha256;

/// The endings of the files that exist while a job is unfinished.
const OF_A_JOB: [&str; 16] = [
    ".partial",
    ".journal",
    ".reserve",
    ".gguf-job",
    ".gguf-lock",
    ".aside-1",
    ".aside-3",
    ".dropped-tensors",
    ".edit-journal",
    ".edit-output",
    ".repair-journal",
    ".repair-output",
    ".download-journal",
    ".download-part",
    ".undo-journal",
    ".renewal-lock",
];
const HUB_CACHE: &str = "hub/models--user--repo";

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Works,
    Refuses,
    /// Either of the two is right.
    Either,
    /// The hazard cannot be set up for this row.
    NotPossible,
}
use Outcome::{Either, NotPossible, Refuses, Works};

/// Puts a hazard into the scene, and says how the verb must end.
pub type Hazard = fn(&mut Scene<'_>) -> Outcome;

/// Runs the verb, and then the command that it prints to undo its work.
pub fn check(setting: Setting<'_>, hazard: impl FnOnce(&mut Scene<'_>) -> Outcome) {
    check_with(setting, hazard, false);
}

/// Does the same, and checks each moment of the run too. This needs strace.
pub fn check_each_moment(setting: Setting<'_>, hazard: Hazard) {
    check_with(setting, hazard, true);
}

fn check_with(setting: Setting<'_>, hazard: impl FnOnce(&mut Scene<'_>) -> Outcome, watch: bool) {
    let mut scene = Scene::new(setting);
    let outcome = hazard(&mut scene);
    if outcome == NotPossible {
        return;
    }
    let cell = scene.begin();
    let run = if watch { cell.watch(|_, _| Next::Continue).unwrap() } else { cell.run() };
    if !run.0.status.success() {
        assert!(outcome != Works, "it must work, but it failed");
        return cell.assert_refused(run);
    }
    cell.assert_done();
    assert!(outcome != Refuses, "it must refuse, but it went ahead");
    cell.assert_verifies();
    if let Some(undo) = Advice::all_in(&run).iter().find(|advice| advice.goes_back()) {
        cell.follow(undo);
    }
}

/// Without a hazard, a dry run changes nothing, the verb works, and so does each command that it prints.
pub fn no_hazard(setting: Setting<'_>) {
    for nth in 0.. {
        let cell = Scene::new(setting).begin();
        if nth == 0 && setting.row.verb() != "extract" {
            cell.user().run(&format!("{} --dry-run", cell.line)).ok();
            assert!(cell.user().snapshot() == cell.before, "the dry run changed a file");
        }
        let advice = Advice::all_in(&cell.run().ok());
        cell.assert_done();
        cell.assert_verifies();
        if let Some(advice) = advice.get(nth) {
            cell.follow(advice);
        }
        if nth + 1 >= advice.len() {
            break;
        }
    }
}

// Links and stores

pub fn backup_of_hard_links(scene: &mut Scene<'_>) -> Outcome {
    scene.user.shell("cp -al models backup");
    match scene.row.effect {
        Effect::Reads | Effect::Deletes => Works,
        Effect::Moves | Effect::Edits | Effect::Operates | Effect::Repairs => Refuses,
        Effect::Updates | Effect::Lists => Either,
    }
}

/// A verb that looks at each file only when it gets there would stop halfway.
pub fn hard_link_to_the_last_shard(scene: &mut Scene<'_>) -> Outcome {
    if scene.shards == 1 {
        return NotPossible;
    }
    scene.user.shell(&format!("ln {} backup", scene.model_files[2]));
    match scene.row.effect {
        Effect::Edits | Effect::Operates if scene.row.edits_last_shard => Refuses,
        Effect::Reads | Effect::Deletes | Effect::Edits | Effect::Operates | Effect::Lists => Works,
        Effect::Moves => Refuses,
        Effect::Repairs | Effect::Updates => Either,
    }
}

pub fn symbolic_links(scene: &mut Scene<'_>) -> Outcome {
    for file in scene.model_files.clone() {
        let target = file.replace("models/", "elsewhere/");
        replace_with_link(scene, &file, &target);
        if scene.own_files.remove(&format!("{file}.undo")) {
            // The manual tells users to move this file together with the model.
            scene.user.shell(&format!("mv {file}.undo {target}.undo"));
        }
        if scene.row.effect == Effect::Repairs {
            // The target is the damaged model that the user has asked to repair.
            scene.own_files.insert(target);
        }
    }
    outcome_for_links(scene.row)
}

/// Each blob is named by its SHA-256 as it is, so no verb has a reason to change it.
pub fn in_the_hub_cache(scene: &mut Scene<'_>) -> Outcome {
    let snapshot = format!("{HUB_CACHE}/snapshots/{}", "c".repeat(40));
    scene
        .user
        .shell(&format!("mkdir -p {snapshot} && mv models/m* {snapshot} && rm models/SHA256SUMS"));
    let in_snapshot = |name: &String| name.replace("models/m", &format!("{snapshot}/m"));
    scene.model_files = scene.model_files.iter().map(in_snapshot).collect();
    scene.own_files = scene.own_files.iter().map(in_snapshot).collect();
    for file in scene.model_files.clone() {
        let Ok(bytes) = fs::read(scene.user.path(&file)) else { continue };
        let blob = format!("{HUB_CACHE}/blobs/{}", sha256(&bytes));
        replace_with_link(scene, &file, &blob);
        if scene.row.effect == Effect::Repairs && scene.row.has("--undo") {
            // A damaged blob can be repaired, so the user can take that repair back.
            scene.own_files.insert(blob);
        }
    }
    match scene.row.effect {
        Effect::Updates => Refuses,
        _ => outcome_for_links(scene.row),
    }
}

pub fn blob_of_ollama(scene: &mut Scene<'_>) -> Outcome {
    if scene.shards > 1 {
        return NotPossible;
    }
    let blob = move_into_ollama(scene, &scene.model_files[0]);
    scene.model_files = vec![blob];
    if scene.row.output == Output::Folder {
        scene.output_files = vec![format!("{}model.gguf", scene.output)];
    }
    scene.user.shell("rm models/SHA256SUMS");
    match scene.row.effect {
        Effect::Reads => Works,
        // The file is a bystander, so a verb that goes ahead must leave it as it is.
        Effect::Deletes | Effect::Lists => Either,
        // The record of the earlier verb has stayed behind, so there is nothing to undo.
        _ if scene.row.has("--undo") => NotPossible,
        _ => Refuses,
    }
}

fn outcome_for_links(row: Row) -> Outcome {
    match row.effect {
        Effect::Reads | Effect::Deletes => Works,
        Effect::Moves | Effect::Edits | Effect::Operates => Refuses,
        Effect::Repairs | Effect::Updates | Effect::Lists => Either,
    }
}

fn replace_with_link(scene: &Scene<'_>, file: &str, target: &str) {
    if scene.user.path(file).exists() {
        let folder = Path::new(target).parent().unwrap().display();
        scene
            .user
            .shell(&format!("mkdir -p {folder} && mv {file} {target} && ln -sr {target} {file}"));
    }
}

fn move_into_ollama(scene: &Scene<'_>, file: &str) -> String {
    let blob = format!("ollama/blobs/sha256-{}", sha256(&fs::read(scene.user.path(file)).unwrap()));
    scene.user.shell(&format!("mkdir -p ollama/blobs ollama/manifests && mv {file} {blob}"));
    blob
}

// What `--force` is aimed at

pub fn output_is_a_symbolic_link(scene: &mut Scene<'_>) -> Outcome {
    if !scene.row.has("--force") {
        return NotPossible;
    }
    replace_with_link(scene, scene.output_files.last().unwrap(), "elsewhere/target");
    Either
}

pub fn output_is_a_blob_of_the_hub(scene: &mut Scene<'_>) -> Outcome {
    if !forces_one_file(scene) {
        return NotPossible;
    }
    let hash = sha256(&fs::read(scene.user.path(&scene.output)).unwrap());
    let (blob, link) =
        (format!("{HUB_CACHE}/blobs/{hash}"), format!("{HUB_CACHE}/snapshots/c/x.gguf"));
    scene.user.shell(&format!("mkdir -p {HUB_CACHE}/snapshots/c && mv {} {link}", scene.output));
    replace_with_link(scene, &link, &blob);
    aim_at(scene, blob)
}

pub fn output_is_a_blob_of_ollama(scene: &mut Scene<'_>) -> Outcome {
    if !forces_one_file(scene) {
        return NotPossible;
    }
    let blob = move_into_ollama(scene, &scene.output);
    aim_at(scene, blob)
}

/// No output may have the name of one of our files, whether that file exists or not.
pub fn output_has_one_of_our_suffixes(setting: Setting<'_>) {
    let scene = Scene::new(setting);
    if !forces_one_file(&scene) {
        return;
    }
    for suffix in our_suffixes() {
        fs::write(scene.user.path(&format!("models/old.gguf{suffix}")), "older").unwrap();
    }
    let cell = scene.begin();
    for suffix in our_suffixes() {
        for name in ["models/old.gguf", "models/new.gguf"] {
            let line = cell.line.replace(&cell.scene.output, &format!("{name}{suffix}"));
            cell.assert_refused(cell.user().run(&line));
        }
    }
}

fn forces_one_file(scene: &Scene<'_>) -> bool {
    scene.row.has("--force") && scene.output_files.len() == 1
}

fn aim_at(scene: &mut Scene<'_>, file: String) -> Outcome {
    (scene.output, scene.output_files) = (file.clone(), vec![file]);
    Refuses
}

// Permissions

pub fn private_mode(scene: &mut Scene<'_>) -> Outcome {
    scene.user.shell("chmod 600 models/m*");
    Works
}

/// The group bits of the mode are the mask of the ACL. Without the ACL, the group could read.
pub fn acl_and_attributes(scene: &mut Scene<'_>) -> Outcome {
    scene.user.shell(
        "chown 4242:4343 models/m*
         setfacl --set u::rw,u:4444:r,g::-,o::- models/m*
         setfattr -n user.origin -v publisher models/m*",
    );
    Works
}

/// Each new file inherits a reader whom the model does not have.
pub fn folder_with_a_default_acl(scene: &mut Scene<'_>) -> Outcome {
    scene.user.shell("chmod 640 models/m* && find models -type d | xargs setfacl -d -m u:4444:r");
    Works
}

pub fn user_who_is_not_root(scene: &mut Scene<'_>) -> Outcome {
    scene.user.give_up_root();
    Works
}

pub fn read_only_files(scene: &mut Scene<'_>) -> Outcome {
    scene.user.give_up_root();
    scene.user.shell("chmod 444 models/m*");
    match scene.row.effect {
        Effect::Reads | Effect::Deletes => Works,
        Effect::Moves | Effect::Edits | Effect::Operates => Refuses,
        Effect::Repairs | Effect::Updates | Effect::Lists => Either,
    }
}

/// The system lets a program open an append-only file, so only the flag itself shows the hazard in time.
pub fn immutable_files(setting: Setting<'_>) {
    for flag in ["i", "a"] {
        let scene = Scene::new(setting);
        let files = scene.model_files.join(" ") + " models/SHA256SUMS";
        let cell = scene.begin();
        cell.user().shell(&format!("for f in {files}; do [ ! -e $f ] || chattr +{flag} $f; done"));
        let run = cell.run();
        cell.user().shell(&format!("chattr -R -f -{flag} models || true"));
        if setting.row.effect == Effect::Reads {
            run.ok();
            cell.assert_done();
        } else if run.0.status.success() {
            // The repair of a missing file changes none of those that are there.
            assert!(setting.row.effect == Effect::Repairs, "it must refuse, but it went ahead");
            cell.assert_done();
        } else {
            let said = String::from_utf8_lossy(&run.0.stderr).into_owned();
            assert!(said.contains("immutable or append-only"), "{said}");
            assert!(said.contains("chattr"), "{said}");
            cell.assert_refused(run);
        }
    }
}

pub fn read_only_folder(scene: &mut Scene<'_>) -> Outcome {
    scene.user.give_up_root();
    scene.user.shell("find models -type d | xargs chmod 555");
    Refuses
}

/// The user may write to that file, but may neither rename it nor delete it.
pub fn shard_of_another_user(scene: &mut Scene<'_>) -> Outcome {
    give_away_in_a_sticky_folder(scene, &scene.model_files[scene.shards - 1].clone(), "666");
    match scene.row.effect {
        Effect::Reads => Works,
        Effect::Deletes | Effect::Moves => Refuses,
        _ => Either,
    }
}

pub fn list_of_another_user(scene: &mut Scene<'_>) -> Outcome {
    give_away_in_a_sticky_folder(scene, "models/SHA256SUMS", "644");
    match scene.row.effect {
        Effect::Lists => Refuses,
        Effect::Updates => Either,
        _ if scene.row.has("--finalize") => Refuses,
        _ => Works,
    }
}

pub fn output_of_another_user(scene: &mut Scene<'_>) -> Outcome {
    if !scene.row.has("--force") {
        return NotPossible;
    }
    give_away_in_a_sticky_folder(scene, &scene.output_files.last().unwrap().clone(), "666");
    Refuses
}

fn give_away_in_a_sticky_folder(scene: &mut Scene<'_>, file: &str, mode: &str) {
    scene.user.give_up_root();
    scene.user.shell(&format!(
        "chown 4444:4444 {file} && chmod {mode} {file}
         chown 0:0 $(dirname {file}) && chmod 1777 $(dirname {file})"
    ));
}

// Files with our suffixes

pub fn foreign_text_files(setting: Setting<'_>) {
    check_foreign_files(setting, b"These are the notes of the user, and no file of gguf.\n");
}

pub fn foreign_models(setting: Setting<'_>) {
    let folder = setting.sandbox.path("foreign");
    // It is shorter than any output, as a file that gguf has not finished would be.
    let mut model =
        Contents { tensors: Contents::first_version(TENSOR_LEN / 4 + 1).tensors, ..older_model() };
    model.train(0, 7);
    let names = model.write(&folder, "x", 1);
    check_foreign_files(setting, &fs::read(folder.join(&names[0])).unwrap());
}

/// Puts a foreign file at every name that a verb might want. The user then removes the files that
/// each refusal names, and in the end the verb must work beside all the others.
fn check_foreign_files(setting: Setting<'_>, content: &[u8]) {
    let scene = Scene::new(setting);
    let mut starts = vec![&scene.model_files[0], &scene.model_files[scene.shards - 1]];
    starts.extend(scene.output_files.last());
    starts.extend([&scene.output].into_iter().filter(|_| scene.row.output == Output::TwoShards));
    let job = String::from("models/m.gguf.surgery");
    if scene.row.effect == Effect::Operates {
        starts.extend([&job, &scene.model_files[scene.shards / 2]]);
    }
    let mut foreign = Vec::new();
    for start in starts {
        for suffix in our_suffixes() {
            let replaces_gguf = suffix.starts_with(".gguf-") || suffix.starts_with(".aside-");
            let start = if replaces_gguf { start.trim_end_matches(".gguf") } else { start };
            let name = format!("{start}{suffix}");
            if !scene.user.path(&name).exists() {
                fs::create_dir_all(scene.user.path(&name).parent().unwrap()).unwrap();
                fs::write(scene.user.path(&name), content).unwrap();
                foreign.push(name);
            }
        }
    }
    let mut cell = scene.begin();
    loop {
        let run = cell.run();
        if run.0.status.success() {
            return cell.assert_done();
        }
        let message = run.stderr();
        cell.assert_refused(run);
        let named: Vec<_> = foreign.extract_if(.., |name| message.contains(&*name)).collect();
        assert!(!named.is_empty(), "the refusal names no file that is in the way");
        for name in named {
            fs::remove_file(cell.user().path(&name)).unwrap();
            cell.before.0.remove(&name);
        }
    }
}

/// An undo either gives back the right bytes or refuses, whichever bit of its record is wrong.
pub fn damaged_undo_record(setting: Setting<'_>, dice: &mut Dice) {
    if !setting.row.has("--undo") {
        return;
    }
    let mut cell = Scene::new(setting).begin();
    let sound = cell.before.clone();
    let records: Vec<_> = sound.names().filter(|name| name.ends_with("undo")).collect();
    assert!(!records.is_empty(), "there is no record to undo with");
    for record in records {
        let len = sound.0[record].bytes().len();
        for place in places_to_damage(&[len], dice) {
            flip_a_bit(cell.user(), record, place);
            cell.before = cell.user().snapshot();
            let run = cell.run();
            if run.0.status.success() {
                cell.assert_done();
                drop(cell);
                cell = Scene::new(setting).begin();
            } else {
                cell.assert_refused(run);
                flip_a_bit(cell.user(), record, place);
            }
        }
    }
}

fn our_suffixes() -> impl Iterator<Item = &'static str> {
    OF_A_JOB.into_iter().chain(KEPT_FOR_UNDO)
}
