//! Whether the disks have room for several edits, one after another.

use std::collections::BTreeMap;

use crate::Finding;
use crate::display::Count;
use crate::job::lack_of_space;
use crate::storage::Volume;

/// The space that one edit takes.
pub(super) struct Cost {
    pub volume: Volume,
    /// While it runs. This has any copy of the file.
    pub at_peak: u64,
    /// When it has ended. This is its undo file, and what the model has grown by.
    pub afterwards: u64,
}

/// What the edits that have been rehearsed will take, by the device of each file system.
#[derive(Default)]
pub(super) struct Room(BTreeMap<u64, (Cost, usize)>);

impl Room {
    /// What will be gone there when the next edit begins.
    pub fn taken_on(&self, volume: &Volume) -> u64 {
        self.0.get(&volume.device).map_or(0, |(total, _)| total.afterwards)
    }

    pub fn add(&mut self, cost: Cost) {
        let nothing = Cost { volume: cost.volume.clone(), at_peak: 0, afterwards: 0 };
        let (total, count) = self.0.entry(cost.volume.device).or_insert((nothing, 0));
        total.at_peak = total.at_peak.max(total.afterwards + cost.at_peak);
        total.afterwards += cost.afterwards;
        *count += 1;
    }

    /// One error for each file system that is too full.
    pub fn shortages(&self) -> Vec<Finding> {
        let shortage = |(total, count): &(Cost, usize)| {
            let purpose = format!(" to edit {}", Count::from(*count).of("model"));
            lack_of_space(&total.volume, total.at_peak, &purpose, "with the undo files, that needs")
        };
        self.0.values().filter_map(shortage).collect()
    }
}
