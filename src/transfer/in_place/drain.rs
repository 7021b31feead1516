//! Empties one file into the other side, from its tail. This is the only place that cuts one short.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Budget, movable};
use crate::display::{Escaped, Size};
use crate::error::{IoContext, Result};
use crate::job::{Record, Side, digest};
use crate::progress::{Event, stop_if_cancelled};
use crate::storage::{Buffer, IoMode, Sink, Volume, first_nonzero};
use crate::threads::try_each;
use crate::transfer::leftover::is_foreign;
use crate::transfer::{Engine, Workspace};
use crate::{Code, Error, Finding};

/// In milliseconds: twice the five seconds that ZFS may take to free space.
const WAITS_FOR_SPACE: [u64; 8] = [0, 100, 400, 1000, 2000, 2000, 2000, 2500];

impl Workspace<'_> {
    /// `is_across` tells, by piece, which ones the other side has been seen to hold. `left_alone`
    /// are files of the other side that this job has taken nothing from, and gives nothing to.
    pub(super) fn drain(
        &mut self,
        from: Side,
        file: usize,
        is_across: &[bool],
        left_alone: &BTreeSet<usize>,
    ) -> Result<()> {
        let all = self.pieces.in_file(from, file).iter().copied();
        let mut left: Vec<_> = all.filter(|&piece| !is_across[piece]).collect();
        // Where a header would hold on to the whole extent that it starts, that goes too.
        let keeps_head = self.volume()?.traits.held_past_end == 0;
        let least = if keeps_head { self.job.files[from][file].head_len } else { 0 };
        let mut most = usize::MAX;
        loop {
            let keep = left.last().map_or(least, |&piece| self.pieces[piece].end(from));
            self.cut(from, file, keep, left_alone)?;
            if left.is_empty() {
                return Ok(());
            }
            let count = self.wait_for_room(from, &left)?.min(most);
            let window = &left[left.len() - count..];
            match self.write_window(from, window) {
                // btrfs counts its free space late. Nothing has been synced, so this is no retry
                // of a failed sync.
                Err(error) if error.code() == Code::NoSpace && count > 1 => {
                    most = count / 2;
                    self.refresh(from.other(), self.pieces[window[0]].at[from.other()].file)?;
                    self.reclaim_space(0)?;
                }
                Err(error) if error.code() == Code::NoSpace => {
                    let volume = self.volume()?;
                    return Err(error.map(|problem| blame_snapshots(problem, &volume)));
                }
                written => {
                    self.verify_window(from.other(), window, written?)?;
                    left.truncate(left.len() - count);
                }
            }
        }
    }

    fn reclaim_space(&self, wait_ms: u64) -> Result<()> {
        let (folder, wait) = (self.job.folder(), Duration::from_millis(wait_ms));
        self.engine.fs.reclaim_space(folder, wait).or_cannot("sync", folder)
    }

    /// The other side must hold, durably and verified, every piece of this file from `keep` on.
    fn cut(
        &mut self,
        side: Side,
        file: usize,
        keep: u64,
        left_alone: &BTreeSet<usize>,
    ) -> Result<()> {
        let all = self.pieces.in_file(side, file);
        let beyond = &all[all.partition_point(|&piece| self.pieces[piece].end(side) <= keep)..];
        if beyond.is_empty() {
            return Ok(());
        }
        let (path, old_len) = (&self.path(side, file), self.len_of(side, file));
        let going = beyond.iter().map(|&piece| self.pieces[piece].at);
        let going = going.take_while(|at| at[side].offset < old_len);
        let holders: BTreeSet<_> = going.map(|at| at[side.other()].file).collect();
        if side == Side::Input && self.progress().moved_from.get(&file).is_none_or(|&at| at > keep)
        {
            self.journal.append(Record::Moved { input: file, len: keep })?;
        }
        // A cut inside a block zeroes the rest of it, which can reach the disk before the length.
        let len = keep.next_multiple_of(self.volume()?.block.max(1));
        if len >= old_len {
            return Ok(());
        }
        let stat = self.check(side, file)?;
        if side == Side::Output && is_foreign(self.engine.fs, &self.job, file, &stat)? {
            return Ok(());
        }
        let sink = self.open(side, file, IoMode::Buffered)?;
        movable::check_names(path, &stat)?;
        self.check_journal()?;
        for &holder in holders.difference(left_alone) {
            self.check(side.other(), holder)?;
        }
        if side == Side::Input {
            // The part that goes may have been written to since it was read.
            self.check_unmodified(side, file)?;
        }
        sink.set_len(len).or_cannot("shorten", path)?;
        sink.sync().or_cannot("sync", path)?;
        drop(sink);
        self.refresh(side, file)
    }

    /// How many pieces from the end of `left` to move next.
    fn wait_for_room(&mut self, from: Side, left: &[usize]) -> Result<usize> {
        let Engine { observer, tuning, .. } = self.engine;
        let mut waits = WAITS_FOR_SPACE.into_iter();
        loop {
            stop_if_cancelled(observer)?;
            let volume = self.volume()?;
            let free = volume.available.unwrap_or(u64::MAX);
            let fits = |cost: &u64| cost + tuning.slack <= free;
            let costs = self.costs(from, left, &volume);
            if let count @ 1.. = costs.iter().copied().take_while(fits).count() {
                self.expects_space = true;
                return Ok(count);
            }
            match waits
                .next()
                .filter(|&wait| wait == 0 || self.expects_space && volume.traits.frees_late)
            {
                Some(wait) => self.reclaim_space(wait)?,
                // An interrupted window has its space already. And undoing is the way out of a full
                // disk, so it tries whatever the figures say.
                None if free >= tuning.slack / 2 || from == Side::Output => {
                    self.expects_space = false;
                    return Ok(1);
                }
                None => return Err(no_room(&volume, costs[0] + tuning.slack, free)),
            }
        }
    }

    /// The space that the last piece of `left` would take, then the last two, up to a window.
    fn costs(&self, from: Side, left: &[usize], volume: &Volume) -> Vec<u64> {
        let (to, longest) = (from.other(), Budget::longest_window(volume, self.engine.tuning));
        let target = self.pieces[left[left.len() - 1]].at[to].file;
        let (mut costs, mut bytes, mut cost, mut next_start) = (Vec::new(), 0, 0, None);
        for piece in left.iter().rev().map(|&piece| self.pieces[piece]) {
            bytes += piece.len;
            if piece.at[to].file != target || bytes > longest && !costs.is_empty() {
                break;
            }
            let is_apart = next_start.replace(piece.at[to].offset) != Some(piece.end(to));
            cost = match volume.traits.has_holes {
                true => cost + piece.len + u64::from(is_apart) * volume.block,
                false => cost.max(piece.end(to).saturating_sub(self.len_of(to, target))),
            };
            costs.push(cost);
        }
        costs
    }

    /// All of `window` is in one file, and goes to one file.
    fn write_window(&self, from: Side, window: &[usize]) -> Result<Box<dyn Sink>> {
        let Engine { fs, observer, tuning } = self.engine;
        let (to, at) = (from.other(), self.pieces[window[0]].at);
        let (source_path, path) = (&self.path(from, at[from].file), &self.path(to, at[to].file));
        let traits = self.volume()?.traits;
        let io = tuning.io.for_moving(&traits);
        let source = fs.open(source_path, io).or_cannot("open", source_path)?;
        let sink = self.open(to, at[to].file, io)?;
        // XFS claims space ahead of a file that grows by being written to.
        let full_len = self.job.files[to][at[to].file].len;
        if traits.has_holes && self.len_of(to, at[to].file) < full_len {
            sink.set_len(full_len).or_cannot("write", path)?;
        }
        let (pieces, digests) = (&self.pieces, &self.journal.progress.digests);
        try_each(tuning.threads, window, |index, buffer: &mut Buffer| {
            stop_if_cancelled(observer)?;
            let (at, len) = (pieces[*index].at, pieces[*index].len);
            let bytes = source.window(at[from].offset, len as usize, buffer);
            let bytes = bytes.or_cannot("read", source_path)?;
            if digest(&bytes) != digests[index] {
                let predicate = "no longer holds what it did when the job began";
                let problem = Finding::about(source_path, Code::InputChanged, predicate);
                let hint = "run the command again: it will say what to download";
                return Err(problem.at(at[from].offset).hint(hint).into());
            }
            // A hole stays a hole, or a sparse file would need more space than it frees.
            let is_hole = traits.has_holes
                && bytes.chunks(4096).all(|block| block == &[0; 4096][..block.len()])
                && (fs.open(path, IoMode::Buffered))
                    .and_then(|target| first_nonzero(&*target, at[to].offset..at[to].offset + len))
                    .or_cannot("read", path)?
                    .is_none();
            if !is_hole {
                sink.write_at(at[to].offset, &bytes).or_cannot("write", path)?;
            }
            source.forget(at[from].offset, len);
            Ok::<_, Error>(())
        })?;
        Ok(sink)
    }

    fn verify_window(&mut self, to: Side, window: &[usize], sink: Box<dyn Sink>) -> Result<()> {
        let (Engine { observer, tuning, .. }, file) =
            (self.engine, self.pieces[window[0]].at[to].file);
        let (path, pieces, digests) =
            (&self.path(to, file), &self.pieces, &self.progress().digests);
        sink.sync().or_cannot("sync", path)?;
        try_each(tuning.threads, window, |index, buffer: &mut Buffer| {
            let (offset, len) = (pieces[*index].at[to].offset, pieces[*index].len);
            let bytes =
                sink.read_back(offset, len as usize, buffer).or_cannot("read back", path)?;
            if digest(bytes) != digests[index] {
                return Err(Finding::read_back_mismatch(path).at(offset).into());
            }
            observer.on_event(Event::Advanced(len));
            Ok::<_, Error>(())
        })?;
        drop(sink);
        self.refresh(to, file)
    }
}

fn no_room(volume: &Volume, needed: u64, free: u64) -> Error {
    let mount = Escaped::path(&volume.mount_point);
    let problem = Finding::error(Code::NoSpace, format!("not enough space on {mount} to go on"))
        .detail(format!("the next step needs {}, {} free", Size(needed), Size(free)));
    blame_snapshots(problem, volume).into()
}

fn blame_snapshots(problem: Finding, volume: &Volume) -> Finding {
    match volume.traits.name {
        "btrfs" | "zfs" | "nfs" => problem.detail("a snapshot keeps what is cut from a file"),
        _ => problem,
    }
}
