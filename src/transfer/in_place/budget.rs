//! How much spare space an in-place job takes, and the window that fits in what there is.

use crate::job::{Job, Journal, Record, Side};
use crate::storage::Volume;
use crate::transfer::Tuning;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub window: u64,
    pub piece_len: u64,
    /// The most by which free space drops.
    pub needed: u64,
}

impl Budget {
    /// The longest window that fits, or the shortest if none does.
    pub fn new(job: &Job, volume: &Volume, tuning: Tuning) -> Self {
        let data: u64 = job.spans.iter().map(|span| span.len).sum();
        let largest = job.files.input.iter().map(|file| file.len).max().unwrap_or(0);
        let unsaved_heads = job.files.input.iter().map(|f| f.head_len - f.head.len() as u64);
        let files = (job.files.input.len() + job.files.output.len()) as u64;
        let fixed = Journal::len_for(job)
            + unsaved_heads.sum::<u64>()
            + (job.bytes(Side::Output) - data)
            + (2 * files + 4) * volume.block
            + volume.traits.held_past_end.min(largest)
            + tuning.slack;
        let ahead =
            match (volume.traits.has_holes, job.files.input.len().min(job.files.output.len())) {
                (true, _) => 0,
                (false, 1) => peak_without_holes(job),
                // Undoing a reshard fills an input while a half-filled output still holds its space.
                (false, _) => 2 * peak_without_holes(job),
            };
        let with = |window: u64| {
            let piece_len = (window / 4).next_power_of_two();
            let piece_len = piece_len.clamp(tuning.shortest_piece, tuning.chunk as u64);
            let records = data / piece_len * Record::LEN_PER_DIGEST
                + (data / window + job.spans.len() as u64) * Record::MOVED_LEN;
            let needed = fixed + records + reserve_len(window, tuning) + window.max(ahead);
            Self { window, piece_len, needed }
        };
        let mut budget = with(Self::longest_window(volume, tuning).min(largest).max(1));
        while budget.window > tuning.shortest_piece
            && volume.available.is_some_and(|free| free < budget.needed)
        {
            budget = with((budget.window / 2).max(tuning.shortest_piece));
        }
        budget
    }

    /// Halved where cut files hold on to space, to keep the whole need about the same.
    pub fn longest_window(volume: &Volume, tuning: Tuning) -> u64 {
        let stretch = (tuning.chunk * tuning.chunks_per_stretch) as u64;
        if volume.traits.held_past_end > 0 { stretch / 2 } else { stretch }
    }
}

pub(super) fn reserve_len(window: u64, tuning: Tuning) -> u64 {
    window + 2 * tuning.slack
}

/// Writing the end of an output first claims all that lies before it.
fn peak_without_holes(job: &Job) -> u64 {
    let mut spans = job.spans.clone();
    spans.sort_by_key(|span| (span.at.input.file, std::cmp::Reverse(span.at.input.offset)));
    let mut lens: Vec<_> = job.files.output.iter().map(|file| file.head_len).collect();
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
