//! Finds the unfinished jobs near what the user pointed at, without opening a model.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobMatcher};

use super::found::{Found, Nearby};
use super::in_place_jobs::InPlaceJob;
use super::journal::{
    Contents, Job, JobProgress, JournalPointer, PathSet, partial_path, paths, pointer_path,
    unless_out_of_reach,
};
use crate::display::Escaped;
use crate::error::Result;
use crate::plan::PlanFile;
use crate::record::OwnFile;
use crate::remedy::{Flag, phrase};
use crate::source::DirCache;
use crate::storage::{FileKind, FileSystem, folder_of};
use crate::{Code, Finding};

/// What the arguments name, as absolute paths.
#[derive(Default)]
struct Named {
    files: HashSet<PathBuf>,
    folders: BTreeSet<PathBuf>,
    /// A shell passes a pattern on as it is, once the last file that matched is gone.
    patterns: Vec<(PathBuf, GlobMatcher)>,
    /// Those folders, and the ones that the files are in.
    places: BTreeSet<PathBuf>,
}

impl Named {
    fn by(fs: &dyn FileSystem, arguments: &[PathBuf]) -> Result<Self> {
        let (mut named, dirs) = (Self::default(), DirCache::new(fs));
        for argument in arguments {
            let kind = unless_out_of_reach(fs.stat(argument), argument)?.map(|stat| stat.kind);
            if kind == Some(FileKind::Folder) {
                named.folders.extend(unless_out_of_reach(fs.canonical(argument), argument)?);
            } else if let Some(path) = unless_out_of_reach(paths::absolute(fs, argument), argument)?
            {
                // A journal has the name as its folder lists it. The typed name is added too, further
                // down, because that is what a journal of the first release has.
                named.files.insert(dirs.as_listed(&path));
                // What is not there may have been a folder.
                named.folders.extend(kind.is_none().then(|| path.clone()));
                let name = path.file_name().and_then(OsStr::to_str).filter(|_| kind.is_none());
                let pattern = name.and_then(|name| Glob::new(name).ok());
                named
                    .patterns
                    .extend(pattern.map(|p| (folder_of(&path).into(), p.compile_matcher())));
                named.places.insert(folder_of(&path).to_owned());
                named.files.insert(path);
            }
        }
        named.places.extend(named.folders.iter().cloned());
        Ok(named)
    }

    fn covers(&self, path: &Path) -> bool {
        let fits = |(folder, pattern): &(PathBuf, GlobMatcher)| {
            folder == folder_of(path) && path.file_name().is_some_and(|name| pattern.is_match(name))
        };
        self.files.contains(path)
            || self.folders.contains(folder_of(path))
            || self.patterns.iter().any(fits)
    }
}

/// Looks beside the arguments, in `output_folder`, and wherever a pointer there leads.
pub(crate) fn find(
    fs: &dyn FileSystem,
    arguments: &[PathBuf],
    output_folder: &Path,
) -> Result<Nearby> {
    let named = Named::by(fs, arguments)?;
    let real = |folder: &Path| unless_out_of_reach(fs.canonical(folder), folder);
    let (here, output_folder) = (real(Path::new("."))?, real(output_folder)?);
    let shorten = |path: &Path| match here.as_ref().map(|here| path.strip_prefix(here)) {
        Some(Ok(short)) if short.file_name().is_some() => short.to_owned(),
        _ => path.to_owned(),
    };
    let mut nearby = Nearby::default();
    let (mut journals, mut pointed_to) = (BTreeSet::new(), BTreeSet::new());
    for folder in named.places.iter().chain(&output_folder).collect::<BTreeSet<_>>() {
        for name in unless_out_of_reach(fs.list(folder), folder)?.unwrap_or_default() {
            let path = folder.join(&name);
            match OwnFile::named(&path) {
                Some(OwnFile::Journal) => drop(journals.insert(path)),
                Some(OwnFile::Pointer) => {
                    if let Some(JournalPointer { journal, .. }) = JournalPointer::read(fs, &path)? {
                        pointed_to.extend(named.places.contains(folder).then(|| journal.clone()));
                        journals.insert(journal);
                    }
                }
                Some(kind) => {
                    if let Some(mut job) = InPlaceJob::read(fs, kind, &path, &shorten(&path))? {
                        job.is_pointed_at = named.covers(&path)
                            || named.files.iter().any(|file| job.involves(fs, file));
                        nearby.in_place_jobs.push(job);
                    }
                }
                None => {}
            }
        }
    }

    for path in &journals {
        let contents = match Contents::read(fs, &shorten(path)) {
            // A run on another model in this folder has just ended.
            Err(error) if error.code() == Code::NoSuchPath => continue,
            Err(error) if error.code() == Code::PermissionDenied => {
                nearby.bad_journals.extend(error.into_problems());
                continue;
            }
            other => other?,
        };
        let (mut job, progress) = match contents {
            Some(Contents::Job(job, progress)) => (*job, Ok(progress)),
            Some(Contents::Damaged(problem, Some(job))) => (*job, Err(problem)),
            Some(Contents::Damaged(problem, None)) => {
                nearby.bad_journals.push(problem);
                continue;
            }
            _ => {
                nearby.bad_journals.extend(pointed_to.contains(path).then(|| lost(&shorten(path))));
                continue;
            }
        };
        // Outputs that replace their inputs must stay in one folder with them.
        let may_have_moved = !job.replaces_inputs();
        if may_have_moved {
            follow_moved_inputs(fs, &mut job, &named)?;
        }
        if may_have_moved && output_folder.as_deref() == Some(folder_of(path)) {
            follow_inputs_without_pointer(fs, &mut job, &named)?;
        }
        let mut found = relate(fs, job, progress, path, &named)?;
        let list = &mut found.job.request.checks.checksum_list;
        *list = list.as_deref().map(shorten);
        found.job.move_inputs(shorten);
        nearby.jobs.push(found);
    }
    Ok(nearby)
}

fn lost(journal: &Path) -> Finding {
    let partials = format!("{}*.partial", Escaped::path(&journal.with_extension("")));
    Finding::about(journal, Code::BadJournal, "is missing, and its job had not finished")
        .detail(format!("{partials} may hold the only copy of some of the inputs' data"))
        .hint(phrase![
            "if it was moved, give its new folder with ",
            Flag::Output,
            "; if not, download the inputs again"
        ])
}

/// `journal` and the job's inputs are absolute.
fn relate(
    fs: &dyn FileSystem,
    job: Job,
    progress: Result<JobProgress, Finding>,
    journal: &Path,
    named: &Named,
) -> Result<Found> {
    let has_moved = progress.as_ref().is_ok_and(|progress| !progress.moved_from.is_empty());
    let inputs = || job.inputs().iter().map(|file| &*file.path);
    let staying = job.request.staying.iter().map(|file| journal.with_file_name(&file.name));
    let model = Vec::from_iter(inputs().map(Path::to_owned).chain(staying));
    // So a journal that came with a download can never reach beyond the folders that were named.
    let has_these_inputs = model.iter().any(|path| named.covers(path))
        && model.iter().all(|path| named.places.contains(folder_of(path)))
        && !(has_moved && inputs_are_anothers(fs, &job)?);
    let beside = |name: Option<&OsStr>| journal.with_file_name(name.unwrap_or_default());
    let outputs = job.new_files().iter().map(|file| beside(file.path.file_name()));
    let files: PathSet = (outputs.flat_map(|output| [partial_path(&output), output]))
        .chain([journal.to_owned(), beside(job.reserve_path().file_name())])
        .chain(model)
        .chain(job.pointers())
        .collect();
    let is_pointed_at = files.iter().any(|path| named.covers(path));
    Ok(Found { job, progress, has_these_inputs, is_pointed_at, files })
}

/// Whether another job's namesakes have taken the inputs' place.
fn inputs_are_anothers(fs: &dyn FileSystem, job: &Job) -> Result<bool> {
    let pointer = JournalPointer::read(fs, &pointer_path(&job.inputs()[0].path))?;
    pointer.map_or(Ok(false), |pointer| pointer.is_anothers(fs, job))
}

/// If the inputs' folder and the journal's have been moved apart, the arguments say where the
/// inputs are now. Their content is checked before anything is done to them.
fn follow_moved_inputs(fs: &dyn FileSystem, job: &mut Job, named: &Named) -> Result<()> {
    let exists =
        |path: &Path| Result::<_>::Ok(unless_out_of_reach(fs.stat_link(path), path)?.is_some());
    let any_in = |folder: &Path| -> Result<bool> {
        let mut names = job.inputs().iter().filter_map(|file| file.path.file_name());
        names.try_fold(false, |any, name| Result::<_>::Ok(any || exists(&folder.join(name))?))
    };
    let &[first] = &job.first_in_each_folder()[..] else { return Ok(()) };
    // The pointer shows that these are the job's own inputs, and not namesakes.
    let has_pointer = |folder: &Path| {
        let path = pointer_path(&folder.join(first.file_name().unwrap_or_default()));
        JournalPointer::read(fs, &path).map(|pointer| pointer.is_some_and(|s| s.job_id == job.id))
    };
    for new in named.places.iter().filter(|&place| place != folder_of(first)) {
        if has_pointer(new)? && !(has_pointer(folder_of(first))? && any_in(folder_of(first))?) {
            move_inputs_to(job, new);
            break;
        }
    }
    Ok(())
}

/// `mv *.gguf` leaves the pointer behind. The files in a named folder are taken for the inputs if
/// those have all left their own folder, and these are not a whole model, as another download
/// with the same names would be. Their content is checked before anything is done to them.
fn follow_inputs_without_pointer(fs: &dyn FileSystem, job: &mut Job, named: &Named) -> Result<()> {
    let &[first] = &job.first_in_each_folder()[..] else { return Ok(()) };
    let (old_folder, old_pointer) = (folder_of(first).to_owned(), pointer_path(first));
    if !job.releases_inputs() || named.places.contains(&old_folder) {
        return Ok(());
    }
    if lengths_in(fs, job, &old_folder)?.iter().any(Option::is_some) {
        return Ok(());
    }
    for new in &named.places {
        let lengths = lengths_in(fs, job, new)?;
        let is_any_there = lengths.iter().any(Option::is_some);
        let are_whole = lengths.iter().zip(job.inputs()).all(|(len, f)| *len == Some(f.len));
        // A job shortens its inputs only if it works in place, and never makes one longer.
        let can_be_ours = lengths.iter().zip(job.inputs()).all(|(len, file)| {
            len.is_none_or(|len| len == file.len || len < file.len && job.is_in_place())
        });
        let pointer = new.join(old_pointer.file_name().unwrap_or_default());
        if is_any_there
            && can_be_ours
            && !are_whole
            && JournalPointer::read(fs, &pointer)?.is_none()
        {
            move_inputs_to(job, new);
            job.former_pointer = Some(old_pointer);
            break;
        }
    }
    Ok(())
}

/// The length of each input's namesake in this folder, if it has one.
fn lengths_in(fs: &dyn FileSystem, job: &Job, folder: &Path) -> Result<Vec<Option<u64>>> {
    let length = |file: &PlanFile| {
        let path = folder.join(file.path.file_name().unwrap_or_default());
        Ok(unless_out_of_reach(fs.stat(&path), &path)?.map(|stat| stat.len))
    };
    job.inputs().iter().map(length).collect()
}

fn move_inputs_to(job: &mut Job, folder: &Path) {
    job.move_inputs(|old| folder.join(old.file_name().unwrap_or_default()));
}
