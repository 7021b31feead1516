//! The steps of an edit that changes the model's own file, in their order.

use std::sync::Arc;

use super::checks::{check_set_stays_one, check_undo_file};
use super::checksum_lists::{
    check_can_renew_for_original, check_can_write_checksum, names_of, outdated_lists, renew_lists,
};
use super::editor::{Earlier, Editor, open_model, take_up_edit};
use super::new_prefix::replace_prefix;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::Header;
use crate::model::Model;
use crate::model::edits::{changes_between, with_changes};
use crate::ops::changes::{Change, Resolved, Resolver, Sources, with_token_texts};
use crate::ops::report::Outcome;
use crate::plan::header_with_keys;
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
    let mut fixed_prefix = None;
    match (&earlier, options.write.abort) {
        (Earlier::Described, _) => return Ok(()),
        (Earlier::FinishedInstead(before), true) => fixed_prefix = Some(before.clone()),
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
        fixed_prefix = model.edits_of(0).map(|record| record.original.clone());
    }
    let mut asked_for = options.write.changes.clone();
    if let Some(shared) = editor.shared {
        (asked_for, editor.report.other_kind) = shared.changes_for(&model, &asked_for);
        editor.report.is_passed_over =
            editor.report.other_kind.is_some() && asked_for.is_empty() && !options.no_padding;
    }
    // Edits that become final have their lists renewed in a later step.
    let writes_checksum =
        options.write.write_checksum && !options.finalize && !editor.report.is_passed_over;
    if writes_checksum {
        check_can_write_checksum(editor, &model)?;
    } else if options.undo {
        check_can_renew_for_original(editor, &model)?;
    }
    let resumed = with_token_texts(&model, std::mem::take(&mut editor.reporter.report.changes));
    let outcome = match fixed_prefix {
        Some(prefix) => restore(editor, &model, prefix),
        None if options.undo || options.write.resume => Ok(()),
        None => {
            let was_resumed = matches!(earlier, Earlier::Finished { has_same_sources: true });
            change(editor, &model, asked_for, was_resumed)
        }
    };
    editor.reporter.report.changes.splice(..0, resumed);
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
        editor.report.outdated_lists = outdated_lists(editor.engine.fs, &names_of(editor, &model));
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
    let own_sources = Sources::default();
    let sources = editor.shared.map_or(&own_sources, |shared| &shared.sources);
    let allows_unloadable = options.write.allow_unloadable;
    let resolver = Resolver { fs, observer, model, donor: None, sources, allows_unloadable };
    let Resolved { keys: changes, tensors, warnings } = match resolver.resolve(&asked_for) {
        // The journal had the values, so the files that they came from were not needed.
        Err(_) if was_resumed => return Ok(()),
        other => other?,
    };
    if !tensors.is_empty() {
        return crate::ops::write_options::misuse(
            "tensors cannot be renamed in place",
            "write a copy",
        );
    }
    check_set_stays_one(model, &changes)?;
    editor.reporter.note(warnings);
    if changes.is_empty() && !options.no_padding {
        return Ok(());
    }
    editor.reporter.report.changes = changes.clone();
    let old = &model.shards[0].header;
    replace_prefix(editor, model, &|layout| {
        let header = header_with_keys(old, &with_changes(old.keys(), &changes));
        if options.no_padding {
            layout.unpadded_prefix(header)
        } else {
            layout.padded_prefix(header, tuning.header_room)
        }
    })
}

fn restore(editor: &mut Editor<'_>, model: &Model, prefix: Arc<Vec<u8>>) -> Result<()> {
    let changes = Header::parse_shared(prefix.clone())
        .map(|header| changes_between(&model.shards[0].header, &header));
    editor.reporter.report.changes = with_token_texts(model, changes.unwrap_or_default());
    replace_prefix(editor, model, &|_| prefix.clone())
}
