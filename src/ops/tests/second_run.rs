//! Two runs at once, each of which finds its output there already, and deletes the other's.

use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};

use super::scenario::{Files, Form, Scenario, Way};
use crate::job::journal::Mode;
use crate::storage::simulated::{Disk, SimulatedFileSystem};

/// The second run makes `head_start` calls, and the first makes `pause`. Then the second runs to
/// its end, and then the first.
fn interleave(
    start: &Disk,
    [first, second]: [&Scenario; 2],
    head_start: usize,
    pause: usize,
) -> Disk {
    let fs = SimulatedFileSystem::new(start.clone());
    let (tell_first, second_has_stopped) = sync_channel(2);
    let (tell_second, may_go_on) = sync_channel(2);
    let (second_has_stopped, may_go_on) = (Mutex::new(second_has_stopped), Mutex::new(may_go_on));
    let (has_ended, first_has_ended) = (tell_first.clone(), tell_second.clone());
    let of_second = fs.for_process(Arc::new(move |call| {
        if call == head_start {
            tell_first.send(()).unwrap();
            may_go_on.lock().unwrap().recv().unwrap();
        }
    }));
    let of_first = fs.for_process(Arc::new(move |call| {
        if call == pause {
            tell_second.send(()).unwrap();
        }
        if call == 0 || call == pause {
            second_has_stopped.lock().unwrap().recv().unwrap();
        }
    }));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _ = second.run_on(&of_second, Way::Finish, &());
            // The first run waits twice, and this may have ended before its pause.
            let _ = (has_ended.try_send(()), has_ended.try_send(()));
        });
        let _ = first.run_on(&of_first, Way::Finish, &());
        first_has_ended.send(()).unwrap();
    });
    fs.disk()
}

fn explore(root: &str) {
    let mut merge = Scenario::merge(Mode::Delete);
    let mut split = Scenario::new(Form::Whole, Form::Shards(2), Mode::Delete);
    let mut start = merge.start.clone();
    merge.outputs.iter().for_each(|(path, data)| start.put(path, data));
    merge.folders = ["in", "out/"].map(|folder| format!("{root}/{folder}").into());
    split.folders = ["out", "in/"].map(|folder| format!("{root}/{folder}").into());

    let step = if std::env::var_os("GGUF_TEST_THOROUGH").is_some() { 1 } else { 29 };
    let calls = |scenario: &Scenario| {
        let (disk, result) = scenario.run(start.clone(), Way::Finish);
        assert!(!result.unwrap().deleted.is_empty());
        disk.calls.len()
    };
    for runs in [[&merge, &split], [&split, &merge]] {
        let pauses = calls(runs[0]);
        for head_start in (0..calls(runs[1])).step_by(step) {
            for pause in 1..pauses {
                let disk = interleave(&start, runs, head_start, pause);
                let holds =
                    |files: &Files| files.iter().all(|(path, data)| disk.get(path) == Some(data));
                assert!(
                    holds(&merge.inputs) || holds(&merge.outputs),
                    "lost at {head_start} and {pause}"
                );
            }
        }
    }
}

#[test]
fn a_second_run_never_costs_the_model() {
    explore("");
}

#[test]
fn a_second_run_never_costs_the_model_where_there_are_no_locks() {
    explore("/share");
}
