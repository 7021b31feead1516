//! The files that an update makes when tensors have changed, and the old files that they replace.

use std::ffi::OsString;
use std::path::Path;

use super::derived;
use super::local::LocalModel;
use crate::engine::Engine;
use crate::engine::fetch::Keeper;
use crate::error::{IoContext, Result};
use crate::format::Header;
use crate::job::{Metadata, replace_small_file};
use crate::model::edits::{EditPaths, EditRecord, KeyChange, StoredRecord, with_changes};
use crate::model::{InputFile, MemberName, Model, ModelKind, SPLIT_COUNT, without_gguf_extension};
use crate::plan::{RepairPlan, ShardPlan, SourceModel, header_with_keys};
use crate::record::repair_journal::{OldFile, Replacement};
use crate::storage::{FileSystem, folder_of, if_exists};
use crate::{Code, Error, Finding};

/// A model that is one file stays one file. Any other gets the source's division.
fn shard_plans(source: &SourceModel<'_>, replacement: &Replacement) -> Option<Vec<ShardPlan>> {
    if replacement.new_names.len() == 1 {
        return Some(vec![derived::merged(source, replacement.keeps_split_keys)?]);
    }
    Some(source.model.shards.iter().map(|shard| ShardPlan::exact_copy(source, shard)).collect())
}

fn cannot_replace(model: &Path, reason: &str) -> Error {
    Finding::about(model, Code::NotEditable, format!("cannot be updated: {reason}"))
        .hint("download the new version with `gguf merge SOURCE -o FILE`")
        .into()
}

pub(super) fn choose_replacement(
    source: &SourceModel<'_>,
    local: &LocalModel,
    edits: &[KeyChange],
) -> Result<Replacement> {
    let model = &local.model;
    if local.places.iter().any(|place| folder_of(place) != folder_of(&local.places[0])) {
        return Err(cannot_replace(&model.label, "its files are in several folders"));
    }
    let mut replacement = Replacement {
        old_files: model.files.iter().map(|file| OldFile::new(&file.path, &file.stat)).collect(),
        new_names: new_names(source.model, local),
        keeps_split_keys: model.kind == ModelKind::Single && model.get(SPLIT_COUNT).is_some(),
        edited_prefix: Vec::new(),
    };
    let Some(record) = &model.edits else { return Ok(replacement) };
    let first = shard_plans(source, &replacement).map(|mut shards| shards.swap_remove(0));
    let header = first.and_then(|first| Header::parse(&first.prefix).ok());
    let header = header.filter(|new| new.encoding() == model.shards[0].header.encoding());
    let header = header
        .ok_or_else(|| cannot_replace(&model.label, "your edits do not fit the new header"))?;
    if record.original.starts_with(header.as_bytes()) {
        // The first file may need no change at all.
        replacement.edited_prefix = record.bytes_of(&record.after);
    } else if !edits.is_empty() {
        let mut prefix = header_with_keys(&header, &with_changes(header.keys(), edits)).finish();
        prefix.resize(prefix.len().next_multiple_of(header.alignment() as usize), 0);
        replacement.edited_prefix = prefix;
    }
    Ok(replacement)
}

fn new_names(source: &Model, local: &LocalModel) -> Vec<OsString> {
    let model = &local.model;
    let keeps_names = model.kind == ModelKind::Single
        || (model.kind, local.places.len()) == (source.kind, source.files.len());
    if keeps_names {
        return local
            .places
            .iter()
            .map(|path| path.file_name().unwrap_or_default().into())
            .collect();
    }
    let name_of = |file: &InputFile| {
        let Some(member) = MemberName::of(&file.path) else { return model.merged_name.clone() };
        // The names of raw parts go on after the extension, and those of shards before it.
        let has_extension = member.family.stem().len() == member.family.merged_name().len();
        let whole = Path::new(&model.merged_name);
        let stem = if has_extension { whole.to_owned() } else { without_gguf_extension(whole) };
        member.with_stem(stem.as_os_str().as_encoded_bytes()).sibling(member.index)
    };
    source.files.iter().map(name_of).collect()
}

pub(super) struct NewFiles {
    pub plan: RepairPlan,
    /// The first file's prefix without the user's edits, if it is to have any.
    original: Option<Vec<u8>>,
}

impl NewFiles {
    /// `beside` is any file in the model's folder.
    pub fn plan(
        source: &SourceModel<'_>,
        replacement: &Replacement,
        beside: &Path,
    ) -> Result<Self> {
        let unfit = || cannot_replace(beside, "the files of the source cannot be put in its form");
        let mut shards = shard_plans(source, replacement).ok_or_else(unfit)?;
        let mut original = None;
        if !replacement.edited_prefix.is_empty() {
            let published = Header::parse(&shards[0].prefix).map_err(|_| unfit())?;
            // The prefix is from the journal, and the source may have changed since then.
            let edited = Header::parse(&replacement.edited_prefix).map_err(|_| unfit())?;
            if !edited.has_table_of(&published) {
                let reason = "the source has changed since this update began; give the version that it began with";
                return Err(cannot_replace(beside, reason));
            }
            let mut prefix = published.as_bytes().to_vec();
            prefix.resize(published.data_start().min(shards[0].len) as usize, 0);
            shards[0] =
                shards[0].with_other_prefix(prefix.len() as u64, replacement.edited_prefix.clone());
            original = Some(prefix);
        }
        let mut paths = replacement.new_names.iter().map(|name| beside.with_file_name(name));
        let mut plan = RepairPlan::default();
        for (shard, theirs) in shards.iter().zip(&source.model.shards) {
            let mut lens = vec![shard.len];
            if replacement.new_names.len() > shards.len() {
                lens = source.model.files[theirs.files.clone()]
                    .iter()
                    .map(|file| file.stat.len)
                    .collect();
            }
            plan.add_shard(
                shard,
                lens.into_iter().zip(&mut paths).map(|(len, path)| (path, len)).collect(),
            );
        }
        if !plan.is_complete(source) {
            return Err(unfit());
        }
        Ok(Self { plan, original })
    }

    /// Whether the first file has the user's edits, and so is not as the source has it.
    pub fn has_edits(&self) -> bool {
        self.original.is_some()
    }

    /// Gives the new first file the undo file that describes it, or none. `old_first` is the name
    /// that the first file had. Its undo file goes the way of that file: to a `keeper`, or away.
    pub fn renew_undo_file(
        &self,
        engine: Engine<'_>,
        old_first: &Path,
        mut keeper: Option<&mut Keeper<'_>>,
    ) -> Result<()> {
        let (fs, first) = (engine.fs, &self.plan.targets[0]);
        let (undo, old_undo) = (EditPaths::of(&first.path).undo, EditPaths::of(old_first).undo);
        let read = |path: &Path| StoredRecord::read(fs, path).or_cannot("read", path);
        let mut new = None;
        if let Some(original) = &self.original {
            new = Some(EditRecord::of_new_file(fs, &first.path, &first.prefix, original.clone())?);
        }
        let is_outdated = match read(&old_undo)? {
            Some(StoredRecord::Whole(old)) => old_undo != undo || new.as_ref() != Some(&*old),
            _ => false,
        };
        if is_outdated
            && let Some(keeper) = &mut keeper
            && !keeper.has_set_aside(&old_undo)?
        {
            keeper.set_aside(&old_undo)?;
        }
        if let Some(record) = &new {
            let is_there_already = match read(&undo)? {
                None => false,
                Some(StoredRecord::Whole(present)) => *present == *record,
                Some(_) => return Err(Finding::in_the_way(&undo).hint("move it away").into()),
            };
            // An undo file that describes both versions must stay when the update is undone.
            if let Some(keeper) = keeper.filter(|keeper| keeper.exists() && !is_there_already) {
                keeper.note_added(&undo)?;
            }
            replace_small_file(
                fs,
                &undo,
                &record.encode(),
                &Metadata::of_replaced(fs, &first.path)?,
            )?;
        }
        let is_replaced = new.is_some() && undo == old_undo;
        if is_outdated && !is_replaced {
            if_exists(fs.remove(&old_undo)).or_cannot("remove", &old_undo)?;
        }
        engine.sync_folder_of(&undo)
    }
}

/// The files of the old model that are still as they were when the update began.
pub(super) fn surviving_files(
    fs: &dyn FileSystem,
    replacement: &Replacement,
    beside: &Path,
) -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    for old in &replacement.old_files {
        if let Some(stat) = old.find_beside(fs, beside)? {
            files.push(InputFile { path: beside.with_file_name(&old.name), stat, is_link: false });
        }
    }
    Ok(files)
}
