//! Finds the journal of an edit, a repair or an update by its name.

use std::path::{Path, PathBuf};

use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::model::edits::SetRecord;
use crate::record::OwnFile;
use crate::source::{DirCache, MemberName};
use crate::storage::{FileKind, FileSystem, folder_of, if_exists};
use crate::{Code, Finding};

/// The file among the arguments' models that has a journal of this kind. Such a file may not
/// open, and may even be absent, so this goes by names alone. `job` names the work in a message.
pub(crate) fn file_with_journal(
    fs: &dyn FileSystem,
    arguments: &[PathBuf],
    kind: OwnFile,
    job: &str,
) -> Result<Option<PathBuf>> {
    let mut found = Vec::new();
    let mut listed = (PathBuf::new(), Vec::new());
    let dirs = DirCache::new(fs);
    for argument in arguments {
        let stat = fs.target(argument)?;
        let is_folder = stat.is_some_and(|stat| stat.kind == FileKind::Folder);
        let argument = &if is_folder { argument.clone() } else { dirs.as_listed(argument) };
        let folder = if is_folder { argument } else { folder_of(argument) };
        if listed.0 != folder {
            let names = if_exists(fs.list(folder)).or_cannot("read", folder)?;
            listed = (folder.to_owned(), names.unwrap_or_default());
        }
        for name in listed.1.iter().filter(|n| OwnFile::named(n.as_ref()) == Some(kind)) {
            let path = if is_folder { argument.join(name) } else { argument.with_file_name(name) };
            let file = path.with_extension("");
            let is_meant = is_folder
                || is_of_same_model(argument, &file)
                || kind == OwnFile::EditJournal && is_in_edit(fs, &path, argument);
            if is_meant && !found.contains(&file) {
                found.push(file);
            }
        }
    }
    if found.len() > 1 {
        let message =
            format!("the arguments fit more than one unfinished {job}, so nothing was changed");
        let mut problem = Finding::error(Code::AmbiguousModel, message);
        problem.details =
            found.iter().map(|file| Escaped::path(&kind.of(file)).to_string()).collect();
        return Err(problem
            .hint("give one file; if gguf has not made one of these, move it away")
            .into());
    }
    Ok(found.pop())
}

fn is_of_same_model(one: &Path, other: &Path) -> bool {
    let family = |path| MemberName::of(path).map(|name| name.family);
    one.file_name() == other.file_name() || family(one).is_some() && family(one) == family(other)
}

/// Shards with unusual names are known only to the journal. One that cannot be read may be of
/// another model, so that is no failure here.
fn is_in_edit(fs: &dyn FileSystem, journal: &Path, file: &Path) -> bool {
    let Ok(Some(record)) = SetRecord::read(fs, journal) else { return false };
    record.later.iter().any(|shard| Some(&*shard.name) == file.file_name())
}
