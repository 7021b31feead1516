//! Puts published files together again from their prefixes and the local data.

use super::likeness::Outline;
use super::prefixes::{LongKeys, PublishedPrefix};
use crate::record::{OriginRecord, Recipe};

/// Takes the recipes out of the record, for the model as it is now. It is `None` if they do not fit.
pub(crate) fn recipes_for(
    record: &mut OriginRecord,
    outline: &Outline,
) -> Option<Vec<Recipe<PublishedPrefix>>> {
    let keys = LongKeys::in_any([&outline.shard(0)?.header].into_iter().chain(&outline.unedited));
    let mut recipes = Vec::new();
    for Recipe { prefixes, data_len, mut runs } in std::mem::take(&mut record.recipes) {
        for run in &mut runs {
            run.offset = outline.present_offset(record, run.shard, run.offset)?;
            if run.local_range().end > outline.shard(run.shard)?.len {
                return None;
            }
        }
        let restored = prefixes.into_iter().map(|parts| PublishedPrefix::restore(parts, &keys));
        recipes.push(Recipe { prefixes: restored.collect::<Option<_>>()?, data_len, runs });
    }
    Some(recipes)
}
