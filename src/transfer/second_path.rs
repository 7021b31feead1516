//! Finds an output that is one of the inputs, seen by a second path.
//!
//! A second mount of a share gives one file another inode number and other times, and some file
//! systems ignore letter case. So those prove nothing, and the folders themselves are tested.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::workspace::lock;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::job::Job;
use crate::model::InputFile;
use crate::storage::{FileSystem, LockKind, Stat, folder_of, if_exists, is_address, leads_to};
use crate::{Code, Finding};

/// An existing output with the name of an input, in any letter case.
struct Namesake<'a> {
    output: &'a Path,
    input: &'a Path,
    has_same_len: bool,
}

/// Fails if an output is an input. Returns a warning if one may be, and that cannot be tested.
pub(crate) fn check_namesakes(
    fs: &dyn FileSystem,
    inputs: &[InputFile],
    job: &Job,
    is_dry_run: bool,
) -> Result<Option<Finding>> {
    let (mut warning, mut by_folder) = (None, HashMap::new());
    for Namesake { output, input, has_same_len } in namesakes(fs, inputs, job)? {
        let is_same_folder = match by_folder.get(folder_of(input)) {
            Some(&known) => known,
            None => is_same_folder(fs, folder_of(input), &job.journal, is_dry_run)?,
        };
        by_folder.insert(folder_of(input), is_same_folder);
        let finding = |verb: &str| {
            let predicate = format!("{verb} the input {}, by another path", Escaped::path(input));
            Finding::about(output, Code::OutputIsInput, predicate)
        };
        match is_same_folder {
            Some(true) if !are_two_names(fs, output, input)? => {
                return Err(finding("is").hint("choose another output with -o").into());
            }
            None if has_same_len && warning.is_none() => {
                let doubt = finding("may be")
                    .detail("only a run that writes to the output's folder can test that")
                    .hint("do not delete either file yourself until you know that they are two");
                warning = Some(doubt.into_warning());
            }
            _ => {}
        }
    }
    Ok(warning)
}

fn namesakes<'a>(
    fs: &dyn FileSystem,
    inputs: &'a [InputFile],
    job: &'a Job,
) -> Result<Vec<Namesake<'a>>> {
    let name = |path: &Path| path.file_name().map(|name| name.to_string_lossy().to_lowercase());
    let local = inputs.iter().filter(|input| !is_address(&input.path));
    let by_name: HashMap<_, _> = local.map(|input| (name(&input.path), input)).collect();
    let mut found = Vec::new();
    for output in job.files.output.iter().map(|file| &*file.path) {
        let Some(input) = by_name.get(&name(output)) else { continue };
        let Some(stat) = if_exists(fs.stat(output)).or_cannot("check", output)? else { continue };
        if !inodes_settle_it(fs, output, &stat, &input.stat)? {
            found.push(Namesake {
                output,
                input: &input.path,
                has_same_len: stat.len == input.stat.len,
            });
        }
    }
    Ok(found)
}

/// The pre-flight has refused equal inode numbers. Different ones show two files only on one file
/// system that keeps its numbers.
fn inodes_settle_it(fs: &dyn FileSystem, path: &Path, output: &Stat, input: &Stat) -> Result<bool> {
    let has_stable_inodes = || Ok(fs.volume(path).or_cannot("check", path)?.traits.stable_inodes);
    if output.is_same_file(input) {
        Ok(true)
    } else if output.device == input.device {
        has_stable_inodes()
    } else {
        Ok(false)
    }
}

/// Whether `folder` is the journal's. That is so if the journal can be seen in it, both before and
/// after it is created. `None` if the journal cannot be created.
fn is_same_folder(
    fs: &dyn FileSystem,
    folder: &Path,
    journal: &Path,
    is_dry_run: bool,
) -> Result<Option<bool>> {
    if leads_to(fs, folder_of(journal), &fs.stat(folder).or_cannot("check", folder)?) {
        return Ok(Some(true));
    }
    if is_dry_run {
        return Ok(None);
    }
    let seen_from_inputs: PathBuf = folder.join(journal.file_name().unwrap_or_default());
    let read = |path: &Path| if_exists(fs.read_start(path, 1 << 20)).or_cannot("read", path);
    let before = read(journal)?;
    if read(&seen_from_inputs)? != before {
        return Ok(Some(false));
    }
    if before.is_some() {
        return Ok(Some(true));
    }
    let _lock = match lock(fs, journal, LockKind::Creating) {
        Ok(None) => return Ok(None),
        Err(error) if matches!(error.code(), Code::NoSpace | Code::PermissionDenied) => {
            return Ok(None);
        }
        locked => locked?,
    };
    let is_seen = read(&seen_from_inputs).map(|content| content.is_some());
    // Another run may have begun a job in it before we had the lock.
    if fs.stat(journal).or_cannot("check", journal)?.len == 0 {
        fs.remove(journal).or_cannot("remove", journal)?;
    }
    is_seen.map(Some)
}

/// Whether one folder lists two names that differ only in their letter case.
fn are_two_names(fs: &dyn FileSystem, output: &Path, input: &Path) -> Result<bool> {
    let names = fs.list(folder_of(output)).or_cannot("list", folder_of(output))?;
    let is_listed = |path: &Path| {
        names.binary_search(&OsString::from(path.file_name().unwrap_or_default())).is_ok()
    };
    Ok(output.file_name() != input.file_name() && is_listed(output) && is_listed(input))
}
