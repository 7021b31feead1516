//! Finds the data of a file whose patch may have been interrupted. Nothing is changed.
//!
//! A shift has a short layout and a long one. The file system moves one extent after another, and
//! the file has the long length all that time. So a shift that is half done, in either direction,
//! is the short layout with one gap in it. The gap is a hole that is as long as the shift.

use std::ops::Range;
use std::path::Path;

use crate::error::{IoContext, Result};
use crate::model::edits::{EditMethod, EditRecord, samples_match};
use crate::storage::{FileSystem, push_joined};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct DataPlace {
    /// Where the data starts.
    pub start: u64,
    /// A hole in the middle or at the end of the data, which is no part of it.
    pub gap: Option<Range<u64>>,
}

/// `None` if the file does not hold the record's data in any of the possible ways.
pub(super) fn locate(
    fs: &dyn FileSystem,
    path: &Path,
    record: &EditRecord,
    file_len: u64,
) -> Result<Option<DataPlace>> {
    let (before, after) = (record.before.len(), record.after.len());
    let (short, long) = (before.min(after), before.max(after));
    if record.data_len == 0 {
        return Ok((file_len <= long).then_some(DataPlace { start: file_len, gap: None }));
    }
    let place = if file_len == short + record.data_len {
        Some(DataPlace { start: short, gap: None })
    } else if file_len == long + record.data_len && record.method == EditMethod::Shift {
        locate_in_long_file(fs, path, record, short, long)?
    } else {
        None
    };
    let Some(place) = place else { return Ok(None) };
    let offset_of = |in_data: u64| match &place.gap {
        Some(gap) if place.start + in_data >= gap.start => {
            place.start + in_data + (gap.end - gap.start)
        }
        _ => place.start + in_data,
    };
    Ok(samples_match(fs, path, &record.samples, offset_of)?.then_some(place))
}

fn locate_in_long_file(
    fs: &dyn FileSystem,
    path: &Path,
    record: &EditRecord,
    short: u64,
    long: u64,
) -> Result<Option<DataPlace>> {
    let starts_at =
        |start: u64| samples_match(fs, path, &record.samples[..1], |in_data| start + in_data);
    let long_layout = DataPlace { start: long, gap: None };
    // If the first block of the data has left its short place, then so has every later block.
    if !starts_at(short)? {
        return Ok(Some(long_layout));
    }

    // Zeros look the same in any place, so only the holes can show where the gap is. The first block
    // of the data is left out, because the patch may have written the end of a header into it.
    let (distance, block) = (long - short, record.block);
    let area = (short / block + 1) * block..(short + record.data_len).next_multiple_of(block);
    let expected = within(&record.stored_ranges, &area, record.before.len() - short);
    let stored = fs.stored_ranges(path).or_cannot("check", path)?;
    if within(&stored, &area, distance) == expected && starts_at(long)? {
        return Ok(Some(long_layout));
    }
    let found = within(&stored, &(area.start..area.end + distance), 0);
    let gap_start = first_missing(&expected, &found).unwrap_or(area.end);
    let gap = gap_start..gap_start + distance;
    Ok((with_gap(&expected, &gap) == found).then_some(DataPlace { start: short, gap: Some(gap) }))
}

/// The parts of the ranges that are in `area` when they have been moved back by `distance`.
fn within(ranges: &[Range<u64>], area: &Range<u64>, distance: u64) -> Vec<Range<u64>> {
    let clamp = |offset: u64| offset.saturating_sub(distance).clamp(area.start, area.end);
    ranges
        .iter()
        .map(|range| clamp(range.start)..clamp(range.end))
        .filter(|range| !range.is_empty())
        .collect()
}

/// The first offset that was stored, and is in a hole now.
fn first_missing(expected: &[Range<u64>], found: &[Range<u64>]) -> Option<u64> {
    let (index, range) =
        expected.iter().enumerate().find(|&(index, range)| found.get(index) != Some(range))?;
    match found.get(index) {
        Some(other) if other.start == range.start => Some(other.end.min(range.end)),
        _ => Some(range.start),
    }
}

fn with_gap(ranges: &[Range<u64>], gap: &Range<u64>) -> Vec<Range<u64>> {
    let (mut moved, distance) = (Vec::new(), gap.end - gap.start);
    for range in ranges {
        push_joined(&mut moved, range.start..range.end.min(gap.start));
        push_joined(&mut moved, range.start.max(gap.start) + distance..range.end + distance);
    }
    moved
}
