//! Moves the data back into the inputs, which lack their magic until they are whole.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;

use super::drain::Drain;
use crate::engine::context::Engine;
use crate::engine::workspace::{
    FileContents, JobFiles, Survey, Workspace, guard_of, magic_len, release_reserve, seal,
};
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{InputRecord, JobStage, create_folders, wait_for_space};
use crate::plan::Side;
use crate::progress::{Phase, in_phase};
use crate::storage::{FileKind, IoMode, Volume, folder_of, write_verified};
use crate::{Code, Finding};

/// What undoing a job did.
#[derive(Default)]
pub(crate) struct Undone {
    /// The inputs that were given their data back.
    pub restored: Vec<PathBuf>,
    pub warnings: Vec<Finding>,
}

/// `survey` must show that nothing is lost. Of the job's files, this leaves the journal and the pointers.
pub(crate) fn move_back(workspace: &mut Workspace<'_>, survey: Survey) -> Result<Undone> {
    let (left_alone, to_fill): (BTreeSet<_>, BTreeSet<_>) = (workspace.files.all(Side::Input))
        .filter(|&input| !survey.is_whole(&workspace.files, input))
        .partition(|&input| survey.is_beyond_help(workspace, input));
    let guards =
        &to_fill.iter().map(|&input| guard_of(&workspace.job.plan, input)).collect() - &left_alone;
    // The donor has never given up its own pieces.
    let donor = workspace.job.inputs().len()..workspace.job.plan.files.input.len();
    let not_filled = BTreeSet::from_iter(left_alone.iter().copied().chain(donor));
    let mut is_home = survey.holds.input;
    for &input in &not_filled {
        workspace
            .files
            .pieces
            .in_file(Side::Input, input)
            .iter()
            .for_each(|&piece| is_home[piece] = true);
    }

    release_reserve(workspace.engine.fs, &workspace.job)?;
    wait_for_reserved_space(workspace)?;
    workspace.journal.reach(JobStage::Undoing)?;
    let files = &mut workspace.files;
    to_fill.iter().try_for_each(|&input| create_if_gone(files, input))?;
    guards.iter().try_for_each(|&input| set_magic(files, input, &[0; MAGIC.len()]))?;
    to_fill.iter().try_for_each(|&input| restore_header(files, input))?;
    let bytes = files.pieces.bytes(files.pieces.all().filter(|&piece| !is_home[piece]));
    in_phase(workspace.engine.observer, Phase::Restoring, bytes, || {
        let mut drain = Drain::new(Side::Output, &mut is_home, &not_filled);
        for output in workspace.files.all(Side::Output) {
            if workspace.files.seen(Side::Output)[output]
                .is_some_and(|stat| stat.kind == FileKind::File)
            {
                drain.empty(workspace, output)?;
            }
        }
        Result::<_>::Ok(())
    })?;
    let files = &mut workspace.files;
    to_fill.iter().try_for_each(|&input| seal(files, Side::Input, input))?;
    guards.iter().try_for_each(|&input| set_magic(files, input, &MAGIC))?;
    let restored = &to_fill | &guards;
    for &input in &restored {
        restore_attributes(files, input, &workspace.job.records[input])?;
    }
    workspace.remove_partials()?;

    let path_of = |&input: &usize| workspace.files.path(Side::Input, input);
    let warning = |path: PathBuf| {
        let predicate = "is missing or has changed, and this job did not do that";
        let problem = Finding::about(&path, Code::DataLost, predicate);
        problem.hint("if you moved it, put it back; if not, download it again").into_warning()
    };
    Ok(Undone {
        restored: restored.iter().map(path_of).collect(),
        warnings: left_alone.iter().map(path_of).map(warning).collect(),
    })
}

/// The next write may need the space of the reserve, and ZFS frees that only with its next transaction.
fn wait_for_reserved_space(workspace: &Workspace<'_>) -> Result<()> {
    let Engine { fs, observer, tuning } = workspace.engine;
    let is_full = |volume: Volume| {
        volume.traits.frees_late && volume.available.is_some_and(|free| free < tuning.slack)
    };
    let may_go_on = || observer.is_cancelled() || !workspace.volume().is_ok_and(is_full);
    wait_for_space(fs, workspace.job.folder(), may_go_on)
}

fn create_if_gone(files: &mut JobFiles<'_>, input: usize) -> Result<()> {
    if files.seen(Side::Input)[input].is_some() {
        return Ok(());
    }
    let path = files.path(Side::Input, input);
    create_folders(files.engine.fs, folder_of(&path))?;
    files.create(Side::Input, input)?.sync().or_cannot("sync", &path)?;
    files.engine.fs.sync_folder_of(&path)
}

fn set_magic(files: &mut JobFiles<'_>, input: usize, magic: &[u8]) -> Result<()> {
    let (path, len) = (files.path(Side::Input, input), magic_len(&files.plan, Side::Input, input));
    write_verified(&*files.open(Side::Input, input, IoMode::Buffered)?, &path, 0, &magic[..len])?;
    files.refresh(Side::Input, input)
}

/// This is done before any data, so that the header tells a later run that the file is ours.
fn restore_header(files: &mut JobFiles<'_>, input: usize) -> Result<()> {
    let (header, from) =
        (&files.plan.files.input[input].header, magic_len(&files.plan, Side::Input, input));
    let is_cut_short = files.len_of(Side::Input, input) < header.len() as u64;
    if header.len() > from
        && (is_cut_short || !FileContents::open(files, Side::Input, input)?.has_header()?)
    {
        let sink = files.open(Side::Input, input, IoMode::Buffered)?;
        write_verified(&*sink, &files.path(Side::Input, input), from as u64, &header[from..])?;
    }
    files.refresh(Side::Input, input)
}

fn restore_attributes(files: &JobFiles<'_>, input: usize, record: &InputRecord) -> Result<()> {
    let (path, sink) =
        (&files.path(Side::Input, input), files.open(Side::Input, input, IoMode::Buffered)?);
    // A downloader's record of a checksum holds only for a file that is no newer than the record.
    if let Some(time) = record.times.modified() {
        match sink.set_modified(time) {
            // Only the file's owner may do this.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            other => other.or_cannot("set the time of", path)?,
        }
    }
    // An input that had been deleted was made anew, by this user. An old journal does not have
    // its permissions, so it keeps those that it was made with.
    let now = files.seen(Side::Input)[input].and_then(|stat| stat.permissions);
    if let Some(permissions) = record.permissions.filter(|&recorded| Some(recorded) != now) {
        sink.set_permissions(permissions).or_cannot("set the permissions of", path)?;
    }
    Ok(())
}
