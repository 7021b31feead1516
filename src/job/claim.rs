//! Whether a run may change a file. `check_hazards` has every reason that lies in the file itself, and
//! the rest of this file asks who else is using it.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::find::find;
use super::found::Nearby;
use super::journal::{absolute, is_same_place, unless_out_of_reach};
use super::writable::{Access, Writable};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::record::OwnFile;
use crate::remedy::{Flag, Phrase, phrase};
use crate::source::{MemberName, holds_blobs, is_blob, is_in_store};
use crate::storage::{
    FileKind, FileSystem, Lock, LockKind, STOP_THAT_PROGRAM, Stat, Usage, folder_of, if_exists,
};
use crate::{Code, Finding};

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

    /// Like [`claim`], and it also fails if another unfinished job counts on the file.
    pub fn claim(&self, path: &Path, access: Access) -> Result<Writable<'a>> {
        let writable = claim(self.fs, path, access)?;
        self.check_no_job_needs(path)?;
        Ok(writable)
    }

    /// Fails unless the user may choose this name for an output. Unless `may_replace` is set, the
    /// caller leaves any file with that name alone.
    pub fn check_output(&self, path: &Path, may_replace: bool) -> Result<()> {
        self.check_no_job_needs(path)?;
        let real = absolute(self.fs, path).or_cannot("check", path)?;
        let reason = if OwnFile::named(path).is_some() {
            "gguf uses that suffix for its journals and undo files"
        } else if is_blob(&real) {
            STORE
        } else if real.ancestors().any(|folder| holds_blobs(self.fs, folder)) {
            "it is among Ollama's blobs, where Ollama deletes every file that it does not know"
        } else if may_replace {
            return claim(self.fs, path, Access::Replace).map(drop);
        } else {
            return Ok(());
        };
        let problem =
            Finding::about(path, Code::NotEditable, format!("cannot be an output: {reason}"));
        Err(problem.hint(phrase!["choose another output with ", Flag::Output]).into())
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

/// The permission to change a file. A job asks for it at the step that needs it, since hours may have
/// passed since its start. A job that has no journal yet asks through a [`Claimant`].
///
/// This process must not have the file open, or it would be taken for another program.
pub(crate) fn claim<'a>(
    fs: &'a dyn FileSystem,
    path: &Path,
    access: Access,
) -> Result<Writable<'a>> {
    let mut writable = Writable::new(fs, path, access);
    let Some(entry) = fs.entry(path)? else {
        if matches!(access, Access::Overwrite | Access::Mend) {
            return Err(ErrorKind::NotFound.into()).or_cannot("open", path);
        }
        return Ok(writable);
    };
    check_hazards(fs, path, &entry, access)?;
    // Another run may count on the file by way of a link, so the lock follows that.
    let leads_to_file = || fs.target(path).map(|of| of.is_some_and(|of| of.kind == FileKind::File));
    match access {
        Access::Overwrite | Access::Mend => {
            // This is asked first, because our own lock keeps the file open. Another run of gguf is
            // the better explanation, so its error comes first.
            let usage = check_not_in_use(fs, path, access);
            writable.lock = lock(fs, path, LockKind::Exclusive)?;
            writable.may_be_in_use = usage? == Usage::Unknown;
        }
        Access::Replace | Access::Refill if leads_to_file()? => {
            check_set_is_not_locked(fs, path)?;
            writable.lock = lock(fs, path, LockKind::Exclusive)?;
        }
        _ => {}
    }
    Ok(writable)
}

/// `entry` is of the name itself, and not of what it may link to.
fn check_hazards(fs: &dyn FileSystem, path: &Path, entry: &Stat, access: Access) -> Result<()> {
    let (verb, participle) = access.words();
    let is_move = matches!(access, Access::Move | Access::MoveOn);
    let refuse = |reason: &str, hint: Phrase| {
        let code = if is_move { Code::NotMovable } else { Code::NotEditable };
        let predicate = format!("cannot be {participle}: {reason}");
        Err(Finding::about(path, code, predicate).hint(hint).into())
    };

    let follows_link = matches!(access, Access::Overwrite | Access::Mend);
    let real = if follows_link { fs.canonical(path) } else { absolute(fs, path) };
    let real = real.or_cannot("check", path)?;
    let leave_it = "let only `hf` or `ollama` change that file, and write to another folder";
    match access {
        Access::Overwrite if is_in_store(&real) => {
            return refuse(STORE, "copy the file to another folder, and change the copy".into());
        }
        Access::Replace if is_in_store(&real) => return refuse(STORE, leave_it.into()),
        // A store notices that an entry of a snapshot is gone, but not that it has other bytes.
        Access::Delete if is_blob(&real) => return refuse(STORE, leave_it.into()),
        _ => {}
    }

    if fs.is_immutable(path) {
        let how = if cfg!(target_os = "macos") {
            "`sudo chflags nouchg,nouappnd,noschg,nosappnd`"
        } else {
            "`sudo chattr -i -a`"
        };
        let predicate = format!("cannot be {participle}: it is marked as immutable or append-only");
        let problem = Finding::about(path, Code::PermissionDenied, predicate)
            .detail(format!("{how} on the file removes that mark"));
        return Err(problem.hint("remove the mark, if you want to change this file").into());
    }
    if !access.writes_into_file() {
        // In a sticky folder such as `/tmp`, a user can remove only their own files.
        let folder = folder_of(path);
        let of_folder = fs.stat(folder).or_cannot("check", folder)?.permissions;
        if of_folder.is_some_and(|of| of.protect_files_of_others()) && !is_in_our_hands(entry) {
            let folder = Escaped::path(folder);
            let why = format!(
                "it belongs to another user, and in {folder} only its owner may {verb} a file"
            );
            let problem = Finding::io(verb, path, &ErrorKind::PermissionDenied.into()).detail(why);
            return Err(problem.hint("run the command as that user").into());
        }
        return Ok(());
    }

    if entry.kind == FileKind::Symlink {
        let hint = if is_move {
            "replace the link with the file that it points to"
        } else {
            "use the path of the link's target"
        };
        return refuse("it is a symbolic link, and other programs may use its target", hint.into());
    }
    if entry.links > 1 {
        let hint = if is_move {
            "remove the other links (`find -samefile` lists them)"
        } else {
            "replace the file with a copy of itself; the other links then keep the old bytes"
        };
        return refuse("it has other hard links, which would be changed too", hint.into());
    }
    if access == Access::MoveOn {
        return Ok(());
    }
    if fs.is_in_lower_layer(path) {
        let (effect, hint) = if is_move {
            ("shortening it would free no space", phrase!["leave out ", Flag::InPlace])
        } else {
            (
                "any change would copy all of it",
                "copy the model to a volume, and change it there".into(),
            )
        };
        let reason =
            format!("it is in a container's image or another read-only layer, so {effect}");
        return refuse(&reason, hint);
    }
    // The Hub's cache makes its blobs read-only, so that mode is not the user's choice.
    let may_ignore_mode = access == Access::Mend && is_in_store(&real) && is_in_our_hands(entry);
    match fs.check_writable(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied && may_ignore_mode => Ok(()),
        checked => checked.or_cannot(verb, path),
    }
}

/// Fails if another program has the file open. This process must not have it open itself.
pub(crate) fn check_not_in_use(fs: &dyn FileSystem, path: &Path, access: Access) -> Result<Usage> {
    let usage = fs.usage(path).or_cannot("check", path)?;
    if usage != Usage::InUse {
        return Ok(usage);
    }
    let harm = match access {
        Access::Move => "crash when the file is shortened",
        _ => "crash or give wrong results if the file changes",
    };
    let predicate = format!("is open in another program, which could {harm}");
    Err(Finding::about(path, Code::InUse, predicate).hint(STOP_THAT_PROGRAM).into())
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
