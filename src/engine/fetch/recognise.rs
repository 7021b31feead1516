//! Makes sure that a local file is a copy of the source at all, before anything is fetched for it.

use std::path::Path;
use std::sync::Mutex;

use super::context::Context;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::model::Model;
use crate::plan::Target;
use crate::storage::{Buffer, IoMode};
use crate::threads::{lock, try_each};
use crate::{Code, Finding};

const SAMPLES: u64 = 8;
const SAMPLE_LEN: u64 = 256;

pub(crate) fn not_a_copy(local: &Path, source: &Model, reason: String) -> Finding {
    let predicate = format!("is another model or version than {}", Escaped::path(&source.label));
    Finding::about(local, Code::ModelsDiffer, predicate).detail(reason)
}

impl Context<'_> {
    /// Whether the file at `path` has anything of `target` in it, or else nothing but zeros.
    pub(crate) fn recognises(&self, target: &Target, path: &Path) -> Result<bool> {
        let file = self.engine.fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
        let read = |offset: u64, len: u64| {
            let mut bytes = vec![0; len as usize];
            file.read_at(offset, &mut bytes).or_cannot("read", path).map(|()| bytes)
        };
        let (start, end) = (target.prefix.len() as u64, file.len().min(target.len));
        let mut samples = Vec::new();
        for index in 0..SAMPLES {
            let at = start + end.saturating_sub(start) / SAMPLES * index;
            let range = at..end.min(at + SAMPLE_LEN);
            let Some(part) = target.placements.iter().find_map(|p| p.within_file(&range)) else {
                continue;
            };
            let ours = read(part.offset, part.source.end - part.source.start)?;
            if ours.iter().filter(|&&byte| is_telling(byte)).count() >= 16 {
                samples.push((part.source.start, ours));
            }
        }
        if samples.is_empty() {
            let ours = read(0, end.min(start))?;
            let after_magic = ours.get(MAGIC.len()..).unwrap_or_default();
            let theirs = target.prefix.get(MAGIC.len()..).unwrap_or_default();
            return Ok(is_alike(after_magic, theirs, 2));
        }
        let is_recognised = Mutex::new(false);
        try_each(self.engine.tuning.threads, &samples, |(offset, ours), spare: &mut Buffer| {
            let mut theirs = vec![0; ours.len()];
            self.read_source(*offset, &mut theirs, spare)?;
            *lock(&is_recognised) |= is_alike(ours, &theirs, 8);
            Result::Ok(())
        })?;
        Ok(*lock(&is_recognised))
    }
}

/// Damage leaves bytes with all bits clear or all bits set, so those say nothing about a file.
fn is_telling(byte: u8) -> bool {
    byte != 0 && byte != 0xFF
}

/// Whether at most one in `one_in` of our telling bytes differs.
fn is_alike(ours: &[u8], theirs: &[u8], one_in: usize) -> bool {
    let pairs = || ours.iter().zip(theirs).filter(|&(&ours, _)| is_telling(ours));
    pairs().filter(|(a, b)| a != b).count() <= pairs().count() / one_in
}
