//! Whether a file can be changed where it is, without harm to any other name or program.

use std::path::Path;

use crate::error::{IoContext, Result};
use crate::storage::{FileKind, FileSystem, Lock, LockKind, STOP_THAT_PROGRAM, Usage, folder_of};
use crate::transfer::engine::Engine;
use crate::{Code, Finding};

const USE_OUTPUT: &str = "write an edited copy with -o";

/// Locks the file, and gives a warning if its use cannot be ruled out. This process must not have
/// the file open itself.
pub(crate) fn check_editable(
    engine: Engine<'_>,
    path: &Path,
) -> Result<(Option<Lock>, Option<Finding>)> {
    let fs = engine.fs;
    if let Some(reason) = reason_to_refuse(fs, path)? {
        let predicate = format!("cannot be edited in place: {reason}");
        return Err(Finding::about(path, Code::NotEditable, predicate).hint(USE_OUTPUT).into());
    }
    let writable = fs.check_writable(path).or_cannot("write to", path);
    let writable = writable
        .and_then(|()| fs.check_writable(folder_of(path)).or_cannot("write to", folder_of(path)));
    writable.map_err(|error| {
        error.map(|problem| problem.hint(format!("make it writable, or {USE_OUTPUT}")))
    })?;
    // This is asked first, because our own lock keeps the file open.
    let usage = fs.usage(path).or_cannot("check", path)?;
    let lock = engine.lock(path, LockKind::Exclusive)?;
    let warning = match usage {
        Usage::Unused => None,
        Usage::InUse => {
            let predicate = "is open in another program, which could crash or give wrong results if the file changes";
            let hint = format!("{STOP_THAT_PROGRAM}, or {USE_OUTPUT}");
            return Err(Finding::about(path, Code::InUse, predicate).hint(hint).into());
        }
        Usage::Unknown => {
            let warning = Finding::about(
                path,
                Code::UseUnknown,
                "may be open in a program that gguf cannot see",
            );
            Some(
                warning
                    .hint("if a server has this model loaded, restart it after the edit")
                    .into_warning(),
            )
        }
    };
    Ok((lock, warning))
}

fn reason_to_refuse(fs: &dyn FileSystem, path: &Path) -> Result<Option<&'static str>> {
    let entry = fs.stat_link(path).or_cannot("check", path)?;
    let real = fs.canonical(path).or_cannot("check", path)?;
    Ok(if is_in_cache(&real) {
        Some("it is in the cache of Hugging Face or Ollama, which knows the file by its checksum")
    } else if entry.kind == FileKind::Symlink {
        Some("it is a symbolic link, and other programs may use its target")
    } else if entry.links > 1 {
        Some("it has other hard links, which would be changed too")
    } else if fs.is_in_lower_layer(path) {
        Some(
            "it is in a container's image or another read-only layer, so any change would copy all of it",
        )
    } else {
        None
    })
}

/// A blob is named by a hash. Where links are not possible, the Hub's cache has plain files instead.
pub(crate) fn is_in_cache(real: &Path) -> bool {
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let hash = name.strip_prefix("sha256-").or(name.strip_prefix("sha256:"));
    let is_hash = |text: &str| {
        [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let is_in_blobs = real.ancestors().take(3).any(|folder| folder.ends_with("blobs"));
    hash.is_some_and(is_hash)
        || is_in_blobs && is_hash(&name)
        || crate::model::cached_repo(real).is_some()
}
