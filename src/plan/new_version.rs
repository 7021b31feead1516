//! The files that an update makes when tensors have changed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::builder::header_with_keys;
use super::derived;
use super::fetch::{ShardPlan, SourceModel};
use super::types::Plan;
use crate::discover::InputFile;
use crate::error::Result;
use crate::format::{Header, SPLIT_COUNT};
use crate::model::edits::{KeyChange, with_changes};
use crate::model::{Model, ModelKind, Shard};
use crate::record::{OldFile, Replacement};
use crate::remedy::{Flag, phrase, verb};
use crate::source::{MemberName, without_gguf_extension};
use crate::storage::folder_of;
use crate::{Code, Error, Finding};

/// A model that is one file stays one file. Any other gets the source's division.
fn shard_plans(source: &Model, replacement: &Replacement) -> Option<Vec<ShardPlan>> {
    if replacement.new_names.len() == 1 {
        return Some(vec![derived::merged(source, replacement.keeps_split_keys)?]);
    }
    Some(source.shards.iter().map(ShardPlan::exact_copy).collect())
}

fn cannot_replace(model: &Path, reason: &str) -> Error {
    Finding::about(model, Code::NotEditable, format!("cannot be updated: {reason}"))
        .hint(phrase![
            "download the new version with ",
            verb("merge").flag("SOURCE").flag(Flag::Output).flag("FILE")
        ])
        .into()
}

/// `places` are where the files of the local `model` are or should be.
pub(crate) fn choose_replacement(
    source: &Model,
    (model, places): (&Model, &[PathBuf]),
    edits: &[KeyChange],
) -> Result<Replacement> {
    if places.iter().any(|place| folder_of(place) != folder_of(&places[0])) {
        return Err(cannot_replace(&model.label, "its files are in several folders"));
    }
    let mut replacement = Replacement {
        old_files: model.files.iter().map(|file| OldFile::new(&file.path, &file.stat)).collect(),
        new_names: new_names(source, model, places),
        keeps_split_keys: model.kind == ModelKind::Single && model.get(SPLIT_COUNT).is_some(),
        edited_prefix: Vec::new(),
    };
    let Some(record) = model.edits_of(0) else { return Ok(replacement) };
    let first = shard_plans(source, &replacement).map(|mut shards| shards.swap_remove(0));
    let header = first.and_then(|first| Header::parse_shared(first.prefix).ok());
    let header = header.filter(|new| new.encoding() == model.shards[0].header.encoding());
    let header = header
        .ok_or_else(|| cannot_replace(&model.label, "your edits do not fit the new header"))?;
    if record.original.starts_with(header.as_bytes()) {
        // The first file may need no change at all.
        replacement.edited_prefix = record.after.to_vec(&record.original);
    } else if !edits.is_empty() {
        let mut prefix = header_with_keys(&header, &with_changes(header.keys(), edits)).finish();
        prefix.resize(prefix.len().next_multiple_of(header.alignment() as usize), 0);
        replacement.edited_prefix = prefix;
    }
    Ok(replacement)
}

fn new_names(source: &Model, model: &Model, places: &[PathBuf]) -> Vec<OsString> {
    let keeps_names = model.kind == ModelKind::Single
        || (model.kind, places.len()) == (source.kind, source.files.len());
    if keeps_names {
        return places.iter().map(|path| path.file_name().unwrap_or_default().into()).collect();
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

pub(crate) struct NewFiles {
    pub plan: Plan,
    /// The first file's prefix without the user's edits, if it is to have any.
    pub original: Option<Arc<Vec<u8>>>,
}

impl NewFiles {
    /// `beside` is any file in the model's folder.
    pub fn plan(
        source: &SourceModel<'_>,
        replacement: &Replacement,
        beside: &Path,
    ) -> Result<Self> {
        let unfit = || cannot_replace(beside, "the files of the source cannot be put in its form");
        let (names, files) = (replacement.new_names.len(), source.model.files.len());
        if names != 1 && names != files {
            let predicate =
                format!("is for a version of {names} files, but the source now has {files}");
            let problem = Finding::about(beside, Code::NotEditable, predicate)
                .detail("if that version is gone, download the new one into another folder");
            return Err(problem
                .hint(phrase!["give the version that the update began with, after ", Flag::From])
                .into());
        }
        let mut shards = shard_plans(source.model, replacement).ok_or_else(unfit)?;
        let mut original = None;
        if !replacement.edited_prefix.is_empty() {
            let published = Header::parse_shared(shards[0].prefix.clone()).map_err(|_| unfit())?;
            // The prefix is from the journal, and the source may have changed since then.
            let edited_prefix = Arc::new(replacement.edited_prefix.clone());
            let edited = Header::parse_shared(edited_prefix.clone()).map_err(|_| unfit())?;
            if !edited.has_table_of(&published) {
                let reason = "the source has changed since this update began; give the version that it began with";
                return Err(cannot_replace(beside, reason));
            }
            let mut prefix = published.as_bytes().to_vec();
            prefix.resize(published.data_start().min(shards[0].len) as usize, 0);
            shards[0] = shards[0].with_other_prefix(prefix.len() as u64, edited_prefix);
            original = Some(prefix.into());
        }
        let are_raw_parts = replacement.new_names.len() > shards.len();
        let mut paths = replacement.new_names.iter().map(|name| beside.with_file_name(name));
        let with_files = |(shard, theirs): (ShardPlan, &Shard)| {
            let parts = source.model.files[theirs.files.clone()].iter().map(|file| file.stat.len);
            let lens = if are_raw_parts { parts.collect() } else { vec![shard.len] };
            (shard, lens.into_iter().zip(&mut paths).map(|(len, path)| (path, len)).collect())
        };
        let shards = shards.into_iter().zip(&source.model.shards).map(with_files);
        Ok(Self { plan: source.plan(shards.collect()).ok_or_else(unfit)?, original })
    }
}
