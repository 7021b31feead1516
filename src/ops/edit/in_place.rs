//! The steps of an edit that changes the model's own file, in their order.

use std::collections::{BTreeMap, HashMap};

use super::checks::check_set_stays_one;
use super::checksum_lists::{
    NamedFile, check_can_renew_for_original, check_can_write_checksum, names_of, outdated_lists,
    renew_lists,
};
use super::editor::{Editor, open_model};
use super::new_prefix::replace_prefixes;
use super::new_record::NewPrefixes;
use super::undo_file::check_undo_file;
use super::unfinished::{Earlier, Prefixes, take_up_edit};
use crate::engine::{Engine, FileLayout};
use crate::error::Result;
use crate::format::Header;
use crate::model::edits::{
    PADDING_KEY, changes_between, changes_for_later_shard, renames_between, with_changes,
};
use crate::model::{Model, Shard};
use crate::ops::changes::{Change, Rename, Resolved, Resolver, Sources, with_token_texts};
use crate::ops::report::Outcome;
use crate::plan::header_with_names;
use crate::source::{Attempt, store_of};

pub(super) fn edit_in_place(editor: &mut Editor<'_>) -> Result<()> {
    let options = editor.options;
    if let Some(refusal) =
        options.model.iter().find_map(|path| store_of(path).refusal(path, Attempt::Edit))
    {
        return Err(refusal.into());
    }
    let (earlier, file) = take_up_edit(editor)?;
    let arguments = file.map_or_else(|| options.model.clone(), |file| vec![file]);
    let mut fixed_prefixes = None;
    match (&earlier, options.write.abort) {
        (Earlier::Described, _) => return Ok(()),
        (Earlier::FinishedInstead(before), true) => fixed_prefixes = Some(before.clone()),
        (Earlier::None, true) => {
            open_model(editor, &arguments)?;
            editor.reporter.report.outcome = Outcome::NothingToUndo;
            return Ok(());
        }
        (_, true) => {
            editor.reporter.report.outcome = Outcome::Undone;
            return Ok(());
        }
        (Earlier::RolledBack, false) if options.undo => {
            editor.reporter.report.outcome = Outcome::Undone
        }
        _ => {}
    }

    let model = open_model(editor, &arguments)?;
    if options.undo {
        editor.report.unused_undo_file = check_undo_file(editor.engine.fs, &model)?;
        let originals = model.edits.iter().map(|(&index, record)| (index, record.original.clone()));
        fixed_prefixes = model.is_edited().then(|| originals.collect());
    }
    let mut asked_for = options.write.changes.clone();
    if let Some(shared) = editor.shared {
        (asked_for, editor.report.other_kind) = shared.changes_for(&model, &asked_for);
        editor.report.is_passed_over =
            editor.report.other_kind.is_some() && asked_for.is_empty() && !options.no_padding;
    }
    let writes_checksum = editor.writes_checksum();
    if writes_checksum {
        check_can_write_checksum(editor, &model)?;
    } else if options.undo {
        check_can_renew_for_original(editor, &model)?;
    }
    let resumed = with_token_texts(&model, std::mem::take(&mut editor.reporter.report.changes));
    let resumed_renames = std::mem::take(&mut editor.reporter.report.tensors);
    let outcome = match fixed_prefixes {
        Some(prefixes) => restore(editor, &model, &prefixes),
        None if options.undo || options.write.resume => Ok(()),
        None => {
            let was_resumed = matches!(earlier, Earlier::Finished { has_same_sources: true });
            change(editor, &model, asked_for, was_resumed)
        }
    };
    editor.reporter.report.changes.splice(..0, resumed);
    editor.reporter.report.tensors.splice(..0, resumed_renames);
    outcome?;
    if editor.reporter.report.outcome == Outcome::Unfinished {
        editor.reporter.report.outcome =
            editor.outcome(Outcome::AlreadyThere, Outcome::NothingToUndo);
    }
    if options.write.dry_run {
        return Ok(());
    }
    if writes_checksum {
        let model = open_model(editor, &arguments)?;
        return renew_lists(editor, &model);
    }
    if editor.report.undo_file.is_some() {
        let mut files = NamedFile::all(editor, &model);
        files.retain(|file| {
            model.edits_of(file.index).is_some() || editor.to_change.contains(&file.index)
        });
        editor.report.outdated_lists = outdated_lists(editor.engine.fs, &names_of(&files));
    }
    Ok(())
}

/// After an edit has been resumed, this finds nothing to do, unless a file with a value has changed.
fn change(
    editor: &mut Editor<'_>,
    model: &Model,
    mut asked_for: Vec<Change>,
    was_resumed: bool,
) -> Result<()> {
    let (Engine { fs, observer, tuning }, options) = (editor.engine, editor.options);
    // The other models of a run need the source anyway, and all must get the same version of it.
    if was_resumed && !editor.shared.is_some_and(|shared| shared.has_several_models) {
        asked_for.retain(|change| !change.is_from_an_address());
    }
    if has_renamed_already(editor, model) {
        // A key that was removed may have given its name to another, which must stay.
        asked_for.retain(|change| !matches!(change, Change::Rename { .. } | Change::Remove(_)));
    }
    let own_sources = Sources::default();
    let sources = editor.shared.map_or(&own_sources, |shared| &shared.sources);
    let allows_unloadable = options.write.allow_unloadable;
    let resolver = Resolver { fs, observer, model, donor: None, sources, allows_unloadable };
    let Resolved { keys, tensors, warnings } = match resolver.resolve(&asked_for) {
        // The journal had the values, so the files that they came from were not needed.
        Err(_) if was_resumed => return Ok(()),
        other => other?,
    };
    assert!(!tensors.iter().any(|tensor| tensor.moves_data()), "a header cannot move data");
    // Other values go only into the first shard, which is the one that llama.cpp reads.
    let reaches_later_shards = !Rename::among(&asked_for).is_empty();
    if !reaches_later_shards {
        check_set_stays_one(model, &keys)?;
    }
    let changes_of = |(index, shard): (usize, &Shard)| match index {
        0 => keys.clone(),
        _ if reaches_later_shards => changes_for_later_shard(&shard.header, &keys),
        _ => Vec::new(),
    };
    let by_shard = Vec::from_iter(model.shards.iter().enumerate().map(changes_of));
    editor.reporter.note(warnings);

    let names: HashMap<_, _> =
        tensors.iter().filter_map(|it| it.old_name().zip(it.new_name())).collect();
    let may_change = |&index: &usize| {
        let header = &model.shards[index].header;
        let loses_padding = options.no_padding && (index == 0 || header.get(PADDING_KEY).is_some());
        loses_padding
            || !by_shard[index].is_empty()
            || header.tensors().any(|tensor| names.contains_key(tensor.name()))
    };
    let files = Vec::from_iter((0..model.shards.len()).filter(may_change));
    if files.is_empty() {
        return Ok(());
    }
    (editor.reporter.report.changes, editor.reporter.report.tensors) = (keys, tensors.clone());
    let new_prefix = |index: usize, layout: &FileLayout<'_>| {
        let old = &model.shards[index].header;
        let header = header_with_names(old, &with_changes(old.keys(), &by_shard[index]), &names);
        // A later shard never gets a template, and the undo file has the room of every shard in it.
        let room =
            if index == 0 { tuning.header_room } else { tuning.header_room.min(header.len()) };
        if options.no_padding {
            layout.unpadded_prefix(header)
        } else {
            layout.padded_prefix(header, room)
        }
    };
    replace_prefixes(editor, model, NewPrefixes { files: &files, of: &new_prefix })
}

/// Whether the last edit was this very command, and it has a rename. A swap of two names fits its own
/// result. A run that was killed after its commit looks finished, so no second run may rename again.
fn has_renamed_already(editor: &Editor<'_>, model: &Model) -> bool {
    let identity = editor.options.flags().identity;
    !Rename::among(&editor.options.write.changes).is_empty()
        && model.edits.values().any(|record| record.flags.identity == identity)
}

fn restore(editor: &mut Editor<'_>, model: &Model, prefixes: &Prefixes) -> Result<()> {
    let (mut changes, mut renames) = (BTreeMap::new(), Vec::new());
    for (&index, prefix) in prefixes {
        let Ok(header) = Header::parse_shared(prefix.clone()) else { continue };
        let now = &model.shards[index].header;
        for change in changes_between(now, &header) {
            changes.entry(change.name().to_vec()).or_insert(change);
        }
        renames.extend(renames_between(now, &header));
    }
    editor.reporter.report.changes = with_token_texts(model, changes.into_values().collect());
    editor.reporter.report.tensors = renames;
    let files = Vec::from_iter(prefixes.keys().copied());
    replace_prefixes(
        editor,
        model,
        NewPrefixes { files: &files, of: &|index, _| prefixes[&index].clone() },
    )
}
