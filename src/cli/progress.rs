//! A bar for a terminal, and a plain line now and then for a log.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use super::console::Console;
use super::figures::duration;
use super::signals;
use crate::Finding;
use crate::display::Size;
use crate::progress::{Event, Observer, Phase};

const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress<'a> {
    console: &'a Console,
    /// What this verb calls its work: `merging`.
    activity: &'static str,
    meter: Mutex<Option<Meter>>,
    /// Warnings about tensors wait for the next event of another kind, so that they can be folded.
    held_warnings: Mutex<Vec<Finding>>,
}

struct Meter {
    /// Hidden off a terminal, where it still keeps the count and the rate.
    bar: ProgressBar,
    last_logged: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(console: &'a Console, activity: &'static str) -> Self {
        Self { console, activity, meter: Mutex::new(None), held_warnings: Mutex::default() }
    }

    fn print_held_warnings(&self) {
        if let Ok(mut held) = self.held_warnings.lock()
            && !held.is_empty()
        {
            self.console.findings(&std::mem::take(&mut *held));
        }
    }

    fn start(&self, phase: Phase, bytes: u64) -> Meter {
        let bar = if std::io::stderr().is_terminal() {
            ProgressBar::new(bytes)
        } else {
            ProgressBar::hidden()
        };
        let figures = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let total = state.len().unwrap_or(0);
            let _ = out.write_str(&figures(state.pos(), total, state.per_sec(), state.eta()));
        };
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {figures}")
            .expect("the template is valid")
            .with_key("figures", figures);
        bar.set_style(style);
        bar.set_length(bytes);
        bar.set_prefix(match phase {
            Phase::Comparing => "comparing",
            Phase::Checking => "checking",
            Phase::Restoring => "restoring",
            Phase::Fetching => "fetching",
            Phase::Writing | Phase::Reading => self.activity,
        });
        Meter { bar, last_logged: Instant::now() }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.print_held_warnings();
    }
}

impl Observer for Progress<'_> {
    fn on_event(&self, event: Event<'_>) {
        if let Event::Warning(warning) = event
            && warning.tensor.is_some()
            && let Ok(mut held) = self.held_warnings.lock()
        {
            return held.push(warning.clone());
        }
        self.print_held_warnings();
        let Ok(mut meter) = self.meter.lock() else { return };
        match (event, &mut *meter) {
            (Event::Warning(warning), _) => self.console.findings(std::slice::from_ref(warning)),
            (Event::Resumed { done, bytes }, _) if !self.console.quiet => {
                let (done, bytes) = (Size(done).decimal(), Size(bytes).decimal());
                self.console.eprint(&format!("resuming: {done} of {bytes} is written already\n"));
            }
            (Event::Started { phase, bytes }, _) if !self.console.quiet => {
                *meter = Some(self.start(phase, bytes));
            }
            (Event::Advanced(bytes), Some(Meter { bar, last_logged })) => {
                bar.inc(bytes);
                if bar.is_hidden() && last_logged.elapsed() >= LOG_INTERVAL {
                    *last_logged = Instant::now();
                    let figures = figures(
                        bar.position(),
                        bar.length().unwrap_or(0),
                        bar.per_sec(),
                        bar.eta(),
                    );
                    self.console.eprint(&format!("{} {figures}\n", bar.prefix()));
                }
            }
            (Event::Ended, Some(Meter { bar, .. })) => bar.finish_and_clear(),
            _ => {}
        }
    }

    fn is_cancelled(&self) -> bool {
        signals::received().is_some()
    }
}

fn figures(done: u64, total: u64, per_second: f64, left: Duration) -> String {
    let percent = u128::from(done) * 100 / u128::from(total.max(1));
    let (done, total, rate) = (Size(done), Size(total), Size(per_second as u64));
    let (done, total, rate) = (done.decimal(), total.decimal(), rate.decimal());
    format!("{percent:>3}%  {done} of {total}  {rate}/s  {} left", duration(left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_progress_line_has_share_rate_and_time_left() {
        let line = figures(423_400_000_000, 432_100_000_000, 690e6, Duration::from_secs(626));
        assert_eq!(line, " 97%  423.4 GB of 432.1 GB  690.0 MB/s  10 min 26 s left");
    }
}
