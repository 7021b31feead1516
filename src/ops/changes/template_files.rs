//! Finds the files that hold a repository's chat templates, on this machine or on the Hub.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::storage::{FileSystem, if_exists};

pub(super) const DEFAULT_TEMPLATE: &str = "chat_template.jinja";
pub(super) const NAMED_TEMPLATES: &str = "additional_chat_templates";

/// The first of these that has a template decides, as in transformers and llama.cpp's converter.
pub(super) const BY_PRECEDENCE: [&str; 3] =
    [DEFAULT_TEMPLATE, "chat_template.json", "tokenizer_config.json"];

/// The template files that the folder has, the one that counts most first.
pub(super) fn template_files(fs: &dyn FileSystem, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in BY_PRECEDENCE.map(|name| folder.join(name)) {
        // A link that leads nowhere is an error later. Skipping it would give an older template.
        if if_exists(fs.stat_link(&path)).or_cannot("read", &path)?.is_some() {
            files.push(path);
        }
    }
    Ok(files)
}

/// The name and the file of each template in the folder's `additional_chat_templates`.
pub(super) fn named_template_files(
    fs: &dyn FileSystem,
    folder: &Path,
) -> Result<Vec<(String, PathBuf)>> {
    let folder = folder.join(NAMED_TEMPLATES);
    let files = if_exists(fs.list(&folder)).or_cannot("read", &folder)?.unwrap_or_default();
    let with_name = |file: &OsString| {
        // macOS leaves a hidden `._NAME` beside each file on some disks.
        let name = file.to_str()?.strip_suffix(".jinja").filter(|name| !name.starts_with('.'))?;
        Some((name.to_owned(), folder.join(file)))
    };
    Ok(files.iter().filter_map(with_name).collect())
}
