//! Every call of a job fails in turn, and the power goes after each; then the same is done to the
//! run that finishes the job and to the one that undoes it. With `GGUF_TEST_THOROUGH` set, that is
//! done from every state, and otherwise from a few, or from `GGUF_TEST_CRASH_STATES` of them.

use std::collections::HashSet;
use std::io::ErrorKind;

use super::scenario::Way;
use super::{every_power_cut, worst_power_cut};
use crate::storage::simulated::{Disk, Fault, SimulatedFileSystem};

/// A command, and what must be true when it has been interrupted and run again.
pub trait Subject {
    /// Returns whether the run succeeded.
    fn run(&self, fs: &SimulatedFileSystem, way: Way) -> bool;
    /// Checks the disk that a successful run has left.
    fn assert_ended(&self, disk: &Disk, way: Way, when: &str);
    /// Checks the disk as it is, runs the command, and checks the disk again.
    fn assert_recovers(&self, fs: &SimulatedFileSystem, way: Way);
}

struct Explorer<'a> {
    subject: &'a dyn Subject,
    visited: HashSet<(u64, u64)>,
}

impl Explorer<'_> {
    /// The states among these that are new, by what they hold now and what of that is durable.
    fn unseen(&mut self, states: impl IntoIterator<Item = Disk>) -> Vec<Disk> {
        let key = |disk: &Disk| (disk.fingerprint(), worst_power_cut(disk).fingerprint());
        states.into_iter().filter(|disk| self.visited.insert(key(disk))).collect()
    }

    /// What a kill or a power cut can leave of one run, which must itself end well.
    fn crashes(&mut self, disk: &Disk, way: Way) -> Vec<Disk> {
        let fs = SimulatedFileSystem::with_history(disk.clone());
        self.subject.assert_recovers(&fs, way);
        let kills = self.unseen(fs.history());
        let cuts = self.unseen(kills.iter().flat_map(every_power_cut));
        [kills, cuts].concat()
    }

    /// What one run leaves when any one of its calls fails.
    fn failures(&mut self, disk: &Disk, way: Way) -> Vec<Disk> {
        let mut states = Vec::new();
        for (number, call) in self.run(disk.clone(), way).0.calls.into_iter().enumerate() {
            let kind = if number % 2 == 0 { ErrorKind::Other } else { ErrorKind::StorageFull };
            let mut disk = disk.clone();
            disk.fault = Fault::FailCall(number, kind);
            let (disk, has_succeeded) = self.run(disk, way);
            if has_succeeded {
                // Not every failure matters, but none may turn into a wrong result.
                self.subject.assert_ended(&disk, way, &format!("after {call} {number} failed"));
            }
            states.extend(self.unseen([disk.after_kill(), worst_power_cut(&disk)]));
        }
        states
    }

    fn run(&self, disk: Disk, way: Way) -> (Disk, bool) {
        let fs = SimulatedFileSystem::new(disk);
        let has_succeeded = self.subject.run(&fs, way);
        (fs.disk(), has_succeeded)
    }
}

pub fn explore(subject: &dyn Subject, start: &Disk) {
    let mut explorer = Explorer { subject, visited: HashSet::new() };
    let first = explorer.crashes(start, Way::Finish);
    let mut second = explorer.failures(start, Way::Finish);
    // Interrupting every recovery takes minutes, and failing its every call takes longer.
    let is_thorough = std::env::var_os("GGUF_TEST_THOROUGH").is_some();
    let states = std::env::var("GGUF_TEST_CRASH_STATES").map_or(4, |count| count.parse().unwrap());
    let (crash_from, fail_from) =
        if is_thorough { (first.len(), 8) } else { (first.len().min(states), 1) };
    let spread =
        |count: usize| first.iter().skip(first.len() / count / 3).step_by(first.len() / count);
    for way in [Way::Finish, Way::Abort] {
        spread(crash_from).for_each(|state| second.extend(explorer.crashes(state, way)));
        spread(fail_from).for_each(|state| second.extend(explorer.failures(state, way)));
    }
    assert!(first.len() > 20 && !second.is_empty(), "the job is too short to show much");
    for state in first.iter().chain(&second) {
        for way in [Way::Finish, Way::Abort] {
            subject.assert_recovers(&SimulatedFileSystem::new(state.clone()), way);
        }
    }
    println!("{} states after one fault, {} more after two", first.len(), second.len());
}
