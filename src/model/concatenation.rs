//! Files that hold a second header: shards that were joined with `cat`, and downloads that were
//! resumed from the start.

use super::hints::DOWNLOAD_AGAIN;
use super::{Model, Shard, joined};
use crate::display::Count;
use crate::format::MAGIC;
use crate::storage::{FileSystem, Source, command_to_copy_start};
use crate::{Code, Finding};

/// A header is recognised by this much of its start, which has its counts and its first keys.
const ENOUGH_OF_A_HEADER: usize = 256;

/// Both kinds look like a sound file with trailing bytes, so this replaces that warning.
pub(super) fn detect(fs: &dyn FileSystem, model: &mut Model) {
    for shard in model.shards.iter().filter(|shard| shard.len > shard.full_len) {
        let source = joined(fs, &model.files[shard.files.clone()]);
        let (path, is_alone) = (&model.files[shard.files.start].path, model.files.len() == 1);
        let second_header = |at| format!("a second header starts at byte {}", Count(at));
        let problem = if let Some(at) = find_restart(&source, shard) {
            let predicate =
                "is damaged: its download started again, and was appended to the incomplete file";
            Finding::about(path, Code::DownloadRestarted, predicate)
                .detail(format!("{}, where tensor data should be", second_header(at)))
                .hint(format!("delete it and {DOWNLOAD_AGAIN}"))
                .at(at)
        } else if let Some(at) = find_next_file(&source, shard) {
            // The other shards are not missing: they are inside this file.
            model.findings.retain(|finding| finding.code != Code::ShardMissing || !is_alone);
            let predicate = "is several GGUF files end to end, as if shards were joined with cat";
            let hint = match shard.files.len() {
                1 => {
                    format!("to get the first back, run: {}", command_to_copy_start(path, at))
                }
                _ => "leave out the parts that belong to another file".into(),
            };
            Finding::about(path, Code::ShardsConcatenated, predicate)
                .detail(format!("{}; loaders see only the first", second_header(at)))
                .hint(hint)
                .at(at)
        } else {
            continue;
        };
        model.findings.retain(|finding| {
            finding.code != Code::TrailingBytes || finding.file.as_ref() != Some(path)
        });
        model.findings.push(problem);
    }
}

/// When a server ignores a range, the whole file is appended to the part that had arrived. So the
/// second header is one whole file before the end, with or without the final padding.
fn find_restart(source: &dyn Source, shard: &Shard) -> Option<u64> {
    let header = shard.header.as_bytes();
    let start = &header[..header.len().min(ENOUGH_OF_A_HEADER)];
    let places = [shard.len - shard.full_len, shard.len - shard.least_len];
    places.into_iter().find(|&at| holds(source, at, start))
}

fn find_next_file(source: &dyn Source, shard: &Shard) -> Option<u64> {
    [shard.full_len, shard.least_len].into_iter().find(|&at| holds(source, at, &MAGIC))
}

fn holds(source: &dyn Source, at: u64, expected: &[u8]) -> bool {
    let mut found = vec![0; expected.len()];
    source.read_at(at, &mut found).is_ok() && found == expected
}
