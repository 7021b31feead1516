//! Shards that someone has joined with `cat`, as if they were raw parts.

use super::{Model, joined};
use crate::format::MAGIC;
use crate::storage::{FileSystem, Source};
use crate::{Code, Finding};

/// Such a file looks like shard 1 with trailing bytes and no siblings, which would mislead.
pub(super) fn detect(fs: &dyn FileSystem, model: &mut Model) {
    for shard in model.shards.iter().filter(|shard| shard.len > shard.full_len) {
        let source = joined(fs, &model.files[shard.files.clone()]);
        let has_magic = |&at: &u64| {
            let mut found = [0; MAGIC.len()];
            source.read_at(at, &mut found).is_ok() && found == MAGIC
        };
        let Some(at) = [shard.full_len, shard.least_len].into_iter().find(has_magic) else {
            continue;
        };
        let (path, is_alone) = (&model.files[shard.files.start].path, model.files.len() == 1);
        model.findings.retain(|finding| match finding.code {
            Code::TrailingBytes => finding.file.as_ref() != Some(path),
            Code::ShardMissing => !is_alone,
            _ => true,
        });
        let predicate = "is several GGUF files end to end, as if shards were joined with cat";
        let problem = Finding::about(path, Code::ShardsConcatenated, predicate)
            .detail(format!(
                "a second header starts at byte {}; loaders see only the first",
                crate::display::Count(at)
            ))
            .hint("each shard has a header of its own, so merge them with `gguf merge`");
        model.findings.push(problem.at(at));
    }
}
