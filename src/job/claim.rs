//! Whether a run may change a file. Every hazard to a user's bytes has its check here.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::find::find;
use super::found::Nearby;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::job::journal::is_same_place;
use crate::job::journal::paths::{absolute, unless_out_of_reach};
use crate::model::{MemberName, cached_repo};
use crate::record::OwnFile;
use crate::storage::{
    FileKind, FileSystem, Lock, LockKind, STOP_THAT_PROGRAM, Stat, Usage, folder_of, if_exists,
};
use crate::{Code, Finding};

/// What a run means to do with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Give this name to a new file, in the place of any file that has it.
    Replace,
    /// The same, with the bytes that the file should have had. A store's blob allows that.
    Refill,
    /// Remove the name. The caller holds the lock on the first file of the model.
    Delete,
    /// Write other bytes into the file.
    Overwrite,
    /// Write the bytes into the file that it should have had. A store's blob allows that.
    Mend,
}

/// Shows that a file may be changed. If it has a lock, that keeps other runs away from the file.
#[derive(Default)]
pub(crate) struct Writable {
    pub lock: Option<Lock>,
    /// Whether a program that gguf cannot see may have the file open.
    pub may_be_in_use: bool,
}

/// One run, with the unfinished jobs that lie near its files.
pub(crate) struct Claimant<'a> {
    fs: &'a dyn FileSystem,
    others: Nearby,
}

impl<'a> Claimant<'a> {
    /// `own_journals` are those of the jobs that this run begins or takes up.
    pub fn near(
        fs: &'a dyn FileSystem,
        files: &[PathBuf],
        own_journals: &[PathBuf],
    ) -> Result<Self> {
        let mut folders = Vec::new();
        for folder in BTreeSet::from_iter(files.iter().map(|file| folder_of(file))) {
            // A run may make the folder of its outputs.
            let exists = unless_out_of_reach(fs.stat(folder), folder)?.is_some();
            folders.extend(exists.then(|| folder.to_owned()));
        }
        let mut others = find(fs, &folders, ".".as_ref())?;
        for own in own_journals {
            let is_own = |journal: &Path| is_same_place(fs, journal, own).or_cannot("check", own);
            let mut kept = Nearby::default();
            for found in others.jobs {
                kept.jobs.extend((!is_own(&found.job.journal)?).then_some(found));
            }
            for job in others.in_place_jobs {
                kept.in_place_jobs.extend((!is_own(&job.journal)?).then_some(job));
            }
            others = kept;
        }
        Ok(Self { fs, others })
    }

    /// This process must not have the file open, or it would be taken for another program.
    pub fn claim(&self, path: &Path, access: Access) -> Result<Writable> {
        let fs = self.fs;
        let entry = if_exists(fs.stat_link(path)).or_cannot("check", path)?;
        let mut writable = Writable::default();
        match (access, &entry) {
            (Access::Overwrite | Access::Mend, _) => {
                let entry = entry.ok_or(ErrorKind::NotFound.into()).or_cannot("open", path)?;
                check_may_write_into(fs, path, &entry, access)?;
                // This is asked first, because our own lock keeps the file open.
                let usage = fs.usage(path).or_cannot("check", path)?;
                writable.lock = lock(fs, path, LockKind::Exclusive)?;
                if usage == Usage::InUse {
                    let predicate = "is open in another program, which could crash or give wrong results if the file changes";
                    return Err(Finding::about(path, Code::InUse, predicate)
                        .hint(STOP_THAT_PROGRAM)
                        .into());
                }
                writable.may_be_in_use = usage == Usage::Unknown;
            }
            (Access::Replace | Access::Refill, Some(entry)) => {
                check_may_remove(fs, path, access)?;
                if entry.kind == FileKind::File {
                    check_set_is_not_locked(fs, path)?;
                    writable.lock = lock(fs, path, LockKind::Exclusive)?;
                }
            }
            (Access::Delete, Some(_)) => check_may_remove(fs, path, access)?,
            (_, None) => {}
        }
        self.check_no_job_needs(path)?;
        Ok(writable)
    }

    /// Like `claim`, for a name that the user has chosen for an output. Unless `may_replace` is set,
    /// the caller leaves any file with that name alone.
    pub fn claim_output(&self, path: &Path, may_replace: bool) -> Result<Writable> {
        self.check_no_job_needs(path)?;
        let reason = if OwnFile::named(path).is_some() {
            "gguf uses that ending for its journals and undo files"
        } else if is_blob(&absolute(self.fs, path).or_cannot("check", path)?) {
            STORE
        } else if may_replace {
            return self.claim(path, Access::Replace);
        } else {
            return Ok(Writable::default());
        };
        let problem =
            Finding::about(path, Code::NotEditable, format!("cannot be an output: {reason}"));
        Err(problem.hint("choose another output with -o").into())
    }

    /// Fails if another unfinished job counts on the file as it is.
    pub fn check_no_job_needs(&self, path: &Path) -> Result<()> {
        let (fs, Nearby { jobs, in_place_jobs, .. }) = (self.fs, &self.others);
        // An update may have an edit inside it, and an edit a copy. The outermost job is named.
        let in_place = in_place_jobs.iter().filter(|job| job.involves(fs, path));
        let explanation = match in_place.min_by_key(|job| job.kind == OwnFile::EditJournal) {
            Some(job) => job.explanation.clone(),
            None => match jobs.iter().find(|found| found.involves(fs, path)) {
                Some(found) => found.explain(fs),
                None => return Ok(()),
            },
        };
        if explanation.code != Code::UnfinishedJob {
            return Err(explanation.into());
        }
        let hint = "finish or undo that job first; if it is still running, wait for it";
        Err(explanation.into_conflict().hint(hint).into())
    }
}

const STORE: &str =
    "it is in the cache of Hugging Face or Ollama, which knows the file by its checksum";

fn check_may_write_into(
    fs: &dyn FileSystem,
    path: &Path,
    entry: &Stat,
    access: Access,
) -> Result<()> {
    let is_stored = is_in_store(&fs.canonical(path).or_cannot("check", path)?);
    let refusal = if is_stored && access != Access::Mend {
        Some((STORE, "copy the file to another folder, and change the copy"))
    } else if entry.kind == FileKind::Symlink {
        Some((
            "it is a symbolic link, and other programs may use its target",
            "give the file that it leads to",
        ))
    } else if entry.links > 1 {
        let hint =
            "replace the file with a copy of itself; the other links then keep the old bytes";
        Some(("it has other hard links, which would be changed too", hint))
    } else if fs.is_in_lower_layer(path) {
        let reason = "it is in a container's image or another read-only layer, so any change would copy all of it";
        Some((reason, "copy the model to a volume, and change it there"))
    } else {
        None
    };
    if let Some((reason, hint)) = refusal {
        let predicate = format!("cannot be changed in place: {reason}");
        return Err(Finding::about(path, Code::NotEditable, predicate).hint(hint).into());
    }
    match fs.check_writable(path) {
        // The Hub's cache makes its blobs read-only, so that mode is not the user's choice.
        Err(error)
            if error.kind() == ErrorKind::PermissionDenied
                && is_stored
                && is_in_our_hands(entry) =>
        {
            Ok(())
        }
        checked => checked.or_cannot("write to", path),
    }
}

fn check_may_remove(fs: &dyn FileSystem, path: &Path, access: Access) -> Result<()> {
    let real = absolute(fs, path).or_cannot("check", path)?;
    let (verb, done) =
        if access == Access::Delete { ("delete", "deleted") } else { ("replace", "replaced") };
    // A store notices that an entry of a snapshot is gone, but not that it has other bytes.
    let belongs_to_store = match access {
        Access::Delete => is_blob(&real),
        Access::Refill => false,
        _ => is_in_store(&real),
    };
    if belongs_to_store {
        let problem = Finding::about(path, Code::NotEditable, format!("cannot be {done}: {STORE}"));
        return Err(problem
            .hint("leave that file to `hf` or `ollama`, and write to another folder")
            .into());
    }
    check_is_not_protected(fs, path, verb)
}

/// In a sticky folder such as `/tmp`, a user can remove only their own files. `verb` is for the message.
pub(crate) fn check_is_not_protected(fs: &dyn FileSystem, path: &Path, verb: &str) -> Result<()> {
    let folder = folder_of(path);
    let of_folder = fs.stat(folder).or_cannot("check", folder)?.permissions;
    if of_folder.is_some_and(|of| of.protect_files_of_others())
        && !is_in_our_hands(&fs.stat_link(path).or_cannot("check", path)?)
    {
        let problem = Finding::io(verb, path, &ErrorKind::PermissionDenied.into()).detail(format!(
            "it belongs to another user, and in {} only its owner may {verb} a file",
            Escaped::path(folder)
        ));
        return Err(problem.hint("run the command as that user").into());
    }
    Ok(())
}

fn is_in_our_hands(entry: &Stat) -> bool {
    entry.permissions.is_none_or(|permissions| permissions.are_in_our_hands())
}

/// A run locks only the first file of a set, so that its open files do not grow with the set.
fn check_set_is_not_locked(fs: &dyn FileSystem, path: &Path) -> Result<()> {
    let Some(member) = MemberName::of(path).filter(|member| member.index > 1) else {
        return Ok(());
    };
    lock(fs, &path.with_file_name(member.sibling(1)), LockKind::Exclusive).map(drop)
}

/// Fails with `locked` if another run has the file. It is `None` if there is no file to lock.
pub(crate) fn lock(fs: &dyn FileSystem, path: &Path, kind: LockKind) -> Result<Option<Lock>> {
    match if_exists(fs.lock(path, kind)) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Finding::locked(path).into()),
        // Reading the file reports this, in better words.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
        other => other.or_cannot("lock", path),
    }
}

/// Whether Hugging Face's cache or Ollama's store believes this file without reading it. Where links
/// are not possible, the cache has plain files in its snapshots.
pub(crate) fn is_in_store(real: &Path) -> bool {
    is_blob(real) || cached_repo(real).is_some()
}

/// A blob is named by a hash.
fn is_blob(real: &Path) -> bool {
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let hash = name.strip_prefix("sha256-").or(name.strip_prefix("sha256:"));
    let is_hash = |text: &str| {
        [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let is_in_blobs = real.ancestors().take(3).any(|folder| folder.ends_with("blobs"));
    hash.is_some_and(is_hash) || is_in_blobs && is_hash(&name)
}
