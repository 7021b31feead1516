//! Reads a range of a shard outside the lanes, for a stage that compares two models.

use std::ops::Range;

use crate::error::{IoContext, Result};
use crate::model::{Model, Shard, joined};
use crate::storage::{Buffer, FileSystem, IoMode, Source};

/// Shows `visit` the bytes. Like the pass of `verify`, it reads the disk and not the cache.
pub(crate) fn with_bytes(
    fs: &dyn FileSystem,
    (model, shard): (&Model, &Shard),
    range: Range<u64>,
    buffer: &mut Buffer,
    visit: impl FnOnce(&[u8]),
) -> Result<()> {
    let ((first, offset), len) = (model.locate(shard, range.start), range.end - range.start);
    let path = &model.files[first].path;
    let source: Box<dyn Source + '_> = if offset + len <= model.files[first].stat.len {
        fs.open(path, IoMode::Direct).or_cannot("open", path)?
    } else {
        Box::new(joined(fs, &model.files[first..shard.files.end]))
    };
    let window = source.window(offset, len as usize, buffer).or_cannot("read", path)?;
    visit(&window);
    window.check().or_cannot("read", path)?;
    drop(window);
    source.forget(offset, len);
    Ok(())
}
