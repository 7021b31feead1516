//! Empties one file into the other side, from its tail. This is the only place that cuts one short.

use std::collections::BTreeSet;
use std::time::Duration;

use super::budget::longest_window;
use crate::engine::context::Engine;
use crate::engine::workspace::{FileContents, JobFiles, Workspace, is_foreign};
use crate::error::{IoContext, Result};
use crate::job::{Access, Evidence, JobRecord, Verified, claim, lack_of_space, release_tail};
use crate::plan::{Side, digest};
use crate::progress::stop_if_cancelled;
use crate::storage::{Buffer, IoMode, Sink, Volume, first_nonzero};
use crate::threads::try_each;
use crate::{Code, Error, Finding};

/// These are milliseconds. Together they are twice the five seconds that ZFS may take to free space.
const WAITS_FOR_SPACE: [u64; 8] = [0, 100, 400, 1000, 2000, 2000, 2000, 2500];

pub(super) struct Drain<'a> {
    /// The side whose files are emptied.
    from: Side,
    /// For each piece, this says whether this run has read it from the other side's disk.
    is_across: &'a mut [bool],
    /// The files of the other side that this job has taken nothing from, and gives nothing to.
    left_alone: &'a BTreeSet<usize>,
    /// Whether space has been freed that is worth waiting for.
    expects_space: bool,
    /// How much may have been written since the file system last brought its figures up to date.
    uncounted: u64,
}

/// The pieces that a cut would take off a file.
struct Tail<'a> {
    pieces: &'a [usize],
    is_across: &'a [bool],
}

impl Evidence for Tail<'_> {
    fn allows_commit(&self) -> bool {
        self.pieces.iter().all(|&piece| self.is_across[piece])
    }
}

impl<'a> Drain<'a> {
    pub fn new(from: Side, is_across: &'a mut [bool], left_alone: &'a BTreeSet<usize>) -> Self {
        // An undo has just given up the reserve. A run that was killed may have written any amount.
        let (expects_space, uncounted) = (from == Side::Output, u64::MAX);
        Self { from, is_across, left_alone, expects_space, uncounted }
    }

    /// Any step may be the one that finds the disk full, even a record in the journal.
    pub fn empty(&mut self, workspace: &mut Workspace<'_>, file: usize) -> Result<()> {
        self.move_windows(workspace, file).map_err(|error| match workspace.volume() {
            Ok(volume) => error.map(|problem| blame_snapshots(problem, &volume)),
            Err(_) => error,
        })
    }

    fn move_windows(&mut self, workspace: &mut Workspace<'_>, file: usize) -> Result<()> {
        let (from, to) = (self.from, self.from.other());
        let mut left = workspace.files.pieces.in_file(from, file).to_vec();
        left.retain(|&piece| !self.is_across[piece]);
        // Where a header would hold on to the whole extent that it starts, the header goes too.
        let keeps_header = workspace.volume()?.traits.held_past_end == 0;
        let least = if keeps_header { workspace.job.plan.files[from][file].header_len } else { 0 };
        let mut most = usize::MAX;
        loop {
            let keep = left.last().map_or(least, |&piece| workspace.files.pieces[piece].end(from));
            self.cut(workspace, file, keep)?;
            if left.is_empty() {
                return Ok(());
            }
            let count = self.wait_for_room(workspace, &left)?.min(most);
            let window = &left[left.len() - count..];
            let target = workspace.files.pieces[window[0]].at[to].file;
            match write_window(workspace, from, window) {
                // Another program may have taken some of the space. Nothing has been synced, so
                // this is no retry of a failed sync.
                Err(error) if error.code() == Code::NoSpace && count > 1 => {
                    most = count / 2;
                    reclaim_space(workspace, 0)?;
                }
                written => {
                    verify_window(workspace, to, window, written?)?;
                    window.iter().for_each(|&piece| self.is_across[piece] = true);
                    left.truncate(left.len() - count);
                }
            }
            workspace.files.refresh(to, target)?;
        }
    }

    /// Shortens the file to `keep` bytes.
    fn cut(&self, workspace: &mut Workspace<'_>, file: usize, keep: u64) -> Result<()> {
        let (side, files) = (self.from, &workspace.files);
        let going = files.pieces.in_range(side, file, keep..u64::MAX);
        if going.is_empty() {
            return Ok(());
        }
        let is_recorded = workspace.progress().moved_from.get(&file).is_some_and(|&at| at <= keep);
        if side == Side::Input && !is_recorded {
            workspace.journal.append(JobRecord::Moved { input: file, len: keep })?;
        }
        // A cut inside a block zeroes the rest of it, which can reach the disk before the length.
        let len = keep.next_multiple_of(workspace.volume()?.block.max(1));
        let (path, old_len) = (&files.path(side, file), files.len_of(side, file));
        if len >= old_len {
            return Ok(());
        }
        let (stat, stage) = (files.check(side, file)?, workspace.progress().stage);
        if side == Side::Output && is_foreign(files.engine.fs, &workspace.job, stage, file, &stat)?
        {
            return Ok(());
        }
        let writable = claim(files.engine.fs, path, Access::MoveOn)?;
        let sink = writable.open(IoMode::Buffered)?;
        files.check(side, file)?;
        workspace.check_journal()?;
        let going = files.pieces.in_range(side, file, keep..old_len);
        self.check_holders(files, going)?;
        if side == Side::Input {
            // The part that goes may have been written to since it was read.
            files.check_unmodified(side, file)?;
        }
        let verified = Verified::by(&Tail { pieces: going, is_across: self.is_across })?;
        release_tail(&verified, &writable, sink, len)?;
        workspace.files.refresh(side, file)
    }

    /// Fails unless the files that hold the other copy of these pieces are still there.
    fn check_holders(&self, files: &JobFiles<'_>, going: &[usize]) -> Result<()> {
        let to = self.from.other();
        let holders: BTreeSet<_> =
            going.iter().map(|&piece| files.pieces[piece].at[to].file).collect();
        for &holder in holders.difference(self.left_alone) {
            files.check(to, holder)?;
        }
        Ok(())
    }

    /// btrfs reports space as free for up to 30 seconds after it has been written and synced. A window
    /// that was sized by that figure would fill the disk with its first pieces. Its last piece would
    /// then never fit, and nothing can be cut before that one is across.
    fn update_figures(&mut self, workspace: &Workspace<'_>) -> Result<()> {
        let (volume, tuning) = (workspace.volume()?, workspace.engine.tuning);
        let surely_free = volume.available.unwrap_or(u64::MAX).saturating_sub(self.uncounted);
        if volume.traits.frees_late && surely_free < 2 * longest_window(&volume, tuning) {
            reclaim_space(workspace, 0)?;
            self.uncounted = 0;
        }
        Ok(())
    }

    /// How many pieces from the end of `left` to move next.
    fn wait_for_room(&mut self, workspace: &Workspace<'_>, left: &[usize]) -> Result<usize> {
        let Engine { observer, tuning, .. } = workspace.engine;
        let mut waits = WAITS_FOR_SPACE.into_iter();
        self.update_figures(workspace)?;
        loop {
            stop_if_cancelled(observer)?;
            let volume = workspace.volume()?;
            let free = volume.available.unwrap_or(u64::MAX);
            let costs = costs(&workspace.files, self.from.other(), left, &volume);
            let count = costs.iter().take_while(|&&cost| cost + tuning.slack <= free).count();
            if count > 0 {
                self.expects_space = true;
                self.uncounted = self.uncounted.saturating_add(costs[count - 1]);
                return Ok(count);
            }
            let is_worth_waiting = self.expects_space && volume.traits.frees_late;
            match waits.next().filter(|&wait| wait == 0 || is_worth_waiting) {
                Some(wait) => reclaim_space(workspace, wait)?,
                // An interrupted window has its space already. And undoing is the way out of a full
                // disk, so it tries whatever the figures say.
                None if free >= tuning.slack / 2 || self.from == Side::Output => {
                    self.expects_space = false;
                    self.uncounted = self.uncounted.saturating_add(costs[0]);
                    return Ok(1);
                }
                None => {
                    let needed = costs[0] + tuning.slack;
                    let problem =
                        lack_of_space(&volume, needed, " to continue", "the next step needs");
                    return Err(problem.expect("no piece fits").into());
                }
            }
        }
    }
}

pub(crate) fn reclaim_space(workspace: &Workspace<'_>, wait_ms: u64) -> Result<()> {
    let (folder, wait) = (workspace.job.folder(), Duration::from_millis(wait_ms));
    workspace.engine.fs.reclaim_space(folder, wait).or_cannot("sync", folder)
}

/// The space on the side `to` that the last piece of `left` would take, then the last two, and so
/// on up to a window.
fn costs(files: &JobFiles<'_>, to: Side, left: &[usize], volume: &Volume) -> Vec<u64> {
    let longest = longest_window(volume, files.engine.tuning);
    let target = files.pieces[left[left.len() - 1]].at[to].file;
    let (mut costs, mut bytes, mut cost, mut next_start) = (Vec::new(), 0, 0, None);
    for piece in left.iter().rev().map(|&piece| files.pieces[piece]) {
        bytes += piece.len;
        let is_window_full = bytes > longest && !costs.is_empty();
        if piece.at[to].file != target || is_window_full {
            break;
        }
        let is_apart = next_start.replace(piece.at[to].offset) != Some(piece.end(to));
        if volume.traits.has_holes {
            cost += piece.len + u64::from(is_apart) * volume.block;
        } else {
            cost = cost.max(piece.end(to).saturating_sub(files.len_of(to, target)));
        }
        costs.push(cost);
    }
    costs
}

/// All of `window` is in one file, and goes to one file.
fn write_window(workspace: &Workspace<'_>, from: Side, window: &[usize]) -> Result<Box<dyn Sink>> {
    let (Engine { fs, observer, tuning }, files) = (workspace.engine, &workspace.files);
    let (to, at, digests) =
        (from.other(), files.pieces[window[0]].at, &workspace.progress().digests);
    let (source_path, path) = (&files.path(from, at[from].file), &files.path(to, at[to].file));
    let traits = workspace.volume()?.traits;
    let io = tuning.io.for_moving(&traits);
    let source = fs.open(source_path, io).or_cannot("open", source_path)?;
    let sink = files.open(to, at[to].file, io)?;
    // XFS claims space ahead of a file that grows by being written to.
    let full_len = files.plan.files[to][at[to].file].len;
    if traits.has_holes && files.len_of(to, at[to].file) < full_len {
        sink.set_len(full_len).or_cannot("write", path)?;
    }
    let is_zeros_in_target = |range| {
        let target = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
        Result::<_>::Ok(first_nonzero(&*target, range).or_cannot("read", path)?.is_none())
    };
    try_each(tuning.threads, window, |index, buffer: &mut Buffer| {
        stop_if_cancelled(observer)?;
        let piece = files.pieces[*index];
        let bytes = source.window(piece.at[from].offset, piece.len as usize, buffer);
        let bytes = bytes.or_cannot("read", source_path)?;
        if digest(&bytes) != digests[index] {
            let predicate = "has changed since the job began";
            let problem = Finding::about(source_path, Code::InputChanged, predicate);
            let hint = "run the command again: it will say what to download";
            return Err(problem.at(piece.at[from].offset).hint(hint).into());
        }
        // A hole stays a hole, or a sparse file would need more space than it frees.
        let may_be_hole =
            traits.has_holes && bytes.chunks(4096).all(|block| block == &[0; 4096][..block.len()]);
        if !(may_be_hole && is_zeros_in_target(piece.range(to))?) {
            sink.write_at(piece.at[to].offset, &bytes).or_cannot("write", path)?;
        }
        source.forget(piece.at[from].offset, piece.len);
        Ok::<_, Error>(())
    })?;
    Ok(sink)
}

fn verify_window(
    workspace: &Workspace<'_>,
    to: Side,
    window: &[usize],
    sink: Box<dyn Sink>,
) -> Result<()> {
    let files = &workspace.files;
    let file = files.pieces[window[0]].at[to].file;
    let path = &files.path(to, file);
    sink.sync().or_cannot("sync", path)?;
    let contents = FileContents::of_synced(files, to, file, sink);
    match contents.wrong_pieces(window, &workspace.progress().digests)?.first() {
        Some(&wrong) => {
            Err(Finding::read_back_mismatch(path).at(files.pieces[wrong].at[to].offset).into())
        }
        None => Ok(()),
    }
}

fn blame_snapshots(problem: Finding, volume: &Volume) -> Finding {
    if problem.code == Code::NoSpace && volume.traits.has_snapshots {
        let cause =
            "this file system can keep the space of a shortened file, for example in a snapshot";
        return problem.detail(cause);
    }
    problem
}
