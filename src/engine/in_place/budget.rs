//! How much spare space an in-place job takes, and the window that fits in what there is.

use std::cmp::Reverse;

use crate::engine::context::Tuning;
use crate::engine::workspace::reserve_len;
use crate::job::{Job, JobRecord, Journal};
use crate::plan::{Side, Span};
use crate::storage::{IoMode, Volume};

#[derive(Clone, Copy, Debug)]
pub(crate) struct SpaceBudget {
    /// How much is moved between one cut and the next.
    pub window: u64,
    pub piece_len: u64,
    /// The most by which free space drops.
    pub needed: u64,
    /// How the inputs are read on this file system.
    pub io: IoMode,
}

impl SpaceBudget {
    /// The longest window that fits, or the shortest if none does.
    pub fn new(job: &Job, volume: &Volume, tuning: Tuning) -> Self {
        // What comes from a donor frees nothing, so it counts with the headers of the outputs.
        let moved = job.plan.spans.iter().filter(|span| !job.plan.is_from_donor(span));
        let data: u64 = moved.map(|span| span.len).sum();
        let largest = job.inputs().iter().map(|file| file.len).max().unwrap_or(0);
        // The journal of a copy has no headers, but the same job in place would save them.
        let headers: u64 = job.inputs().iter().map(|file| file.header_len).sum();
        let unsaved_headers = if job.is_in_place() { 0 } else { headers };
        let files = (job.inputs().len() + job.new_files().len()) as u64;
        let fixed = Journal::len_for(job)
            + unsaved_headers
            + (job.plan.bytes(Side::Output) - data)
            + (2 * files + 4) * volume.block
            + volume.traits.held_past_end.min(largest)
            + tuning.slack;
        let ahead = match (volume.traits.has_holes, job.inputs().len().min(job.new_files().len())) {
            (true, _) => 0,
            (false, 1) => peak_without_holes(job),
            // Undoing a reshard fills an input while a half-filled output still holds its space.
            (false, _) => 2 * peak_without_holes(job),
        };
        let with = |window: u64| {
            let piece_len = (window / 4).next_power_of_two();
            let piece_len = piece_len.clamp(tuning.shortest_piece, tuning.chunk as u64);
            let records = job.plan.bytes(Side::Output) / piece_len * JobRecord::LEN_PER_DIGEST
                + (data / window + job.plan.spans.len() as u64) * JobRecord::MOVED_LEN;
            let needed = fixed + records + reserve_len(window, tuning) + window.max(ahead);
            Self { window, piece_len, needed, io: tuning.io.for_moving(&volume.traits) }
        };
        let mut budget = with(longest_window(volume, tuning).min(largest).max(1));
        while budget.window > tuning.shortest_piece
            && volume.available.is_some_and(|free| free < budget.needed)
        {
            budget = with((budget.window / 2).max(tuning.shortest_piece));
        }
        budget
    }

    /// The most data that takes space on both sides at once, apart from a window.
    pub fn held_while_moving(job: &Job, volume: &Volume) -> u64 {
        let largest = job.inputs().iter().map(|file| file.len).max().unwrap_or(0);
        let ahead = if volume.traits.has_holes { 0 } else { peak_without_holes(job) };
        volume.traits.held_past_end.min(largest) + ahead
    }
}

/// The window is halved where cut files hold on to space, to keep the whole need about the same.
pub(crate) fn longest_window(volume: &Volume, tuning: Tuning) -> u64 {
    if volume.traits.held_past_end > 0 { tuning.batch_len() / 2 } else { tuning.batch_len() }
}

/// Writing the end of an output first claims all that lies before it.
fn peak_without_holes(job: &Job) -> u64 {
    let mut spans = job.plan.spans.clone();
    let is_moved = |span: &Span| !job.plan.is_from_donor(span);
    spans.sort_by_key(|span| (is_moved(span), span.at.input.file, Reverse(span.at.input.offset)));
    let mut lens: Vec<_> = job.new_files().iter().map(|file| file.header_len).collect();
    let (mut claimed, mut freed, mut peak) = (0, 0, 0);
    for span in spans {
        let len = &mut lens[span.at.output.file];
        claimed += span.end(Side::Output).saturating_sub(*len);
        *len = span.end(Side::Output).max(*len);
        peak = u64::max(peak, claimed - freed);
        freed += span.len;
    }
    peak
}
