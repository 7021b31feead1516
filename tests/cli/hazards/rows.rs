//! The rows of the table: each way to run a verb that writes.

use std::fs;

use super::contents::{BLOCK_COUNT, Contents, NAMES, SECRET, TENSOR_LEN, file_names};
use super::scene::Scene;
use crate::support::Sandbox;

/// What a verb does to the files of the model. The columns expect their outcomes by this.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    Deletes,
    Moves,
    Edits,
    /// It drops or takes tensors in the files of the model.
    Operates,
    Repairs,
    Updates,
    /// It changes only the checksum list, and any undo file.
    Lists,
}

/// What a verb leaves under the name that `OUTPUT` starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// The result is in the files of the model.
    None,
    /// One model file, with this ending.
    File(&'static str),
    TwoShards,
    /// A file for a single file, and a folder for a set.
    Copy,
    /// A folder, with files that have the names of the model's.
    Folder,
    /// The bytes of the tensor `blk.0.t1`.
    Tensor,
}

#[derive(Clone, Copy)]
pub struct Row {
    /// `MODEL`, its `FOLDER`, `OUTPUT` and `SOURCE` stand for paths, and `LONG` for a text that is longer than a disk block.
    pub command: &'static str,
    pub effect: Effect,
    pub output: Output,
    /// Gives the verb something to do, if the first version of the model as it is gives it nothing.
    pub prepare: Option<fn(&Scene<'_>)>,
    /// Turns the first version of the model into what the user must have afterwards.
    pub result: fn(&mut Contents),
    /// Whether an edit has to write to the last shard of a set.
    pub edits_last_shard: bool,
}

const fn row(effect: Effect, output: Output, command: &'static str) -> Row {
    Row { command, effect, output, prepare: None, result: |_| {}, edits_last_shard: false }
}

impl Row {
    const fn after(self, prepare: fn(&Scene<'_>)) -> Self {
        Self { prepare: Some(prepare), ..self }
    }

    const fn gives(self, result: fn(&mut Contents)) -> Self {
        Self { result, ..self }
    }

    const fn in_last_shard_too(self) -> Self {
        Self { edits_last_shard: true, ..self }
    }

    pub fn verb(&self) -> &'static str {
        self.command.split(' ').next().unwrap()
    }

    pub fn has(&self, flag: &str) -> bool {
        self.command.split(' ').any(|word| word == flag)
    }
}

pub const ROWS: &[Row] = {
    use Effect::*;
    use Output::{Copy, File, Folder, None, Tensor, TwoShards};
    &[
        row(Reads, File(".bin"), "merge MODEL -o OUTPUT --force"),
        row(Deletes, File(".gguf"), "merge MODEL -o OUTPUT --delete-splits"),
        row(Moves, File(".gguf"), "merge MODEL -o OUTPUT --in-place"),
        row(Reads, TwoShards, "split MODEL -o OUTPUT --shards 2 --force"),
        row(Deletes, TwoShards, "split MODEL -o OUTPUT --shards 2 --delete-input")
            .after(edit)
            .gives(|model| model.set("general.name", &long_text())),
        row(Moves, TwoShards, "split MODEL -o OUTPUT --shards 2 --in-place --set general.name=cut")
            .gives(|model| model.set("general.name", "cut")),
        // The method is `overwrite`.
        row(Edits, None, "edit MODEL --set general.name=other")
            .gives(|model| model.set("general.name", "other")),
        // The method is `shift` on ext4 and XFS, `clone` on btrfs, and `copy` elsewhere.
        row(Edits, None, "edit MODEL --set general.name=LONG")
            .gives(|model| model.set("general.name", &long_text())),
        REWRITING_EDIT,
        row(Reads, Copy, "edit MODEL -o OUTPUT --force --set general.name=copy")
            .gives(|model| model.set("general.name", "copy")),
        row(Edits, None, "edit MODEL --undo").after(edit),
        row(Lists, None, "edit MODEL --write-checksum")
            .after(edit)
            .gives(|model| model.set("general.name", &long_text())),
        row(Lists, None, "edit MODEL --finalize")
            .after(edit)
            .gives(|model| model.set("general.name", &long_text())),
        row(Edits, None, "edit MODEL --set general.name=final --finalize")
            .gives(|model| model.set("general.name", "final")),
        row(Edits, None, RENAME).in_last_shard_too().gives(rename_two),
        row(Edits, None, "edit --undo MODEL").in_last_shard_too().after(rename),
        // In a set, the middle shard is moved, and the others get new headers.
        row(Operates, None, "edit MODEL --drop-blocks 1 --in-place --allow-unloadable")
            .in_last_shard_too()
            .gives(drop_middle_block),
        // In a set, the middle shard is moved, and the others are not touched.
        row(Operates, None, "edit MODEL --take t2 --from ../../tensors --in-place")
            .gives(|model| model.train(2, 2)),
        row(Reads, Copy, "edit MODEL --drop t5 --take t2 --from ../../tensors -o OUTPUT --force")
            .gives(drop_and_take),
        row(
            Moves,
            TwoShards,
            "split MODEL --drop t5 --take t2 --from ../../tensors -o OUTPUT --shards 2 --in-place",
        )
        .gives(drop_and_take),
        row(Reads, Folder, "download MODEL -o OUTPUT"),
        row(Repairs, None, "download SOURCE -o FOLDER").after(cut_off_the_end),
        row(Repairs, None, "repair MODEL --from ../../first").after(damage_files),
        row(Repairs, None, "repair MODEL --from ../../first-unlisted").after(cut_off_the_end),
        row(Repairs, None, "repair MODEL --undo").after(damage_and_repair).gives(damage),
        row(Updates, None, "update MODEL --from ../../keys").gives(change_keys),
        row(Updates, None, "update MODEL --from ../../tensors").gives(change_tensors),
        row(Updates, None, "update MODEL --from ../../tensors --in-place").gives(change_tensors),
        row(Updates, None, "update MODEL --from ../../tensors-unlisted").after(edit).gives(
            |model| {
                change_tensors(model);
                model.set("general.name", &long_text());
            },
        ),
        row(Updates, None, "update MODEL --undo").after(update_without_checksums),
        row(Reads, Tensor, "extract MODEL blk.0.t1 --raw -o OUTPUT --force"),
    ]
};

/// The method is `copy`, or `move` if there is no room for a copy.
pub const REWRITING_EDIT: Row =
    row(Effect::Edits, Output::None, "edit MODEL --set general.author=LONG --no-padding")
        .gives(|model| model.set("general.author", &long_text()));

/// In a set, this changes the first shard and the last.
const RENAME: &str = "edit MODEL --rename blk.0.t0=blk.0.first --rename blk.2.t4=blk.2.u4";

pub fn long_text() -> String {
    "long".repeat(1_100)
}

/// Writes the sources that the rows name. Each is a set of three shards, except the last.
pub fn publish(sandbox: &Sandbox) {
    let publish = |folder: &str, change: fn(&mut Contents)| {
        let mut model = Contents::first_version(TENSOR_LEN);
        change(&mut model);
        model.write_with_list(&sandbox.path(folder), 3);
        model.write(&sandbox.path(format!("{folder}-unlisted")), "m", 3);
    };
    publish("first", |_| {});
    publish("keys", change_keys);
    publish("tensors", change_tensors);
    Contents::first_version(TENSOR_LEN).write_with_list(&sandbox.path("first-file"), 1);
}

fn change_keys(model: &mut Contents) {
    model.set(
        "general.description",
        &format!("a {SECRET} model, now with a much longer description"),
    );
}

/// A tensor of each shard changes.
fn change_tensors(model: &mut Contents) {
    for tensor in [0, 2, 4] {
        model.train(tensor, 2);
    }
}

fn rename_two(model: &mut Contents) {
    model.rename("blk.0.t0", "blk.0.first");
    model.rename("blk.2.t4", "blk.2.u4");
}

pub fn drop_middle_block(model: &mut Contents) {
    model.tensors.remove("blk.1.t3");
    let tensors = std::mem::take(&mut model.tensors).into_iter();
    model.tensors = tensors.map(|(name, data)| (name.replace("blk.2.", "blk.1."), data)).collect();
    model.set(BLOCK_COUNT, "2");
}

/// Another row may have given the last block another number.
fn drop_and_take(model: &mut Contents) {
    model.tensors.retain(|name, _| !name.ends_with("t5"));
    model.train(2, 2);
}

/// A tensor of the first shard and one of the last get a few wrong bytes.
fn damage(model: &mut Contents) {
    let wrong = format!("{SECRET} work of the user");
    for tensor in [NAMES[1], NAMES[4]] {
        model.tensors.get_mut(tensor).unwrap()[5_000..][..wrong.len()]
            .copy_from_slice(wrong.as_bytes());
    }
}

fn edit(scene: &Scene<'_>) {
    scene.user.run(&scene.expand("edit MODEL --set general.name=LONG")).ok();
}

fn rename(scene: &Scene<'_>) {
    scene.user.run(&scene.expand(RENAME)).ok();
}

fn damage_files(scene: &Scene<'_>) {
    let mut model = Contents::first_version(TENSOR_LEN);
    damage(&mut model);
    model.write(&scene.user.path("models"), "m", scene.shards);
}

fn damage_and_repair(scene: &Scene<'_>) {
    damage_files(scene);
    scene.user.run(&scene.expand("repair MODEL --from ../../first")).ok();
}

/// The first file loses its end, and a set loses its second shard too.
fn cut_off_the_end(scene: &Scene<'_>) {
    let files = file_names("models/m", scene.shards);
    scene.user.shell(&format!("truncate -s -5000 {}", files[0]));
    if let Some(second) = files.get(1) {
        fs::remove_file(scene.user.path(second)).unwrap();
    }
}

fn update_without_checksums(scene: &Scene<'_>) {
    scene.user.run(&scene.expand("update MODEL --from ../../tensors-unlisted")).ok();
}
