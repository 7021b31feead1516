//! A bar for a terminal, and a plain line now and then for a log.

use std::io::IsTerminal;
use std::num::NonZeroU64;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

use super::console::Console;
use super::figures::duration;
use super::page::Page;
use super::signals;
use crate::Finding;
use crate::display::Size;
use crate::progress::{Event, Observer, Phase};

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const TIME_TO_KNOW_RATE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A pass may download more than it counts, such as the other model of a comparison.
const MOST_AHEAD: u64 = 128 << 20;

pub struct Progress<'a> {
    console: &'a Console,
    /// What this verb calls its work: `merging`.
    activity: &'static str,
    meter: Mutex<Option<Meter>>,
    /// Warnings about tensors or about loading come in groups. They wait for the next event of
    /// another kind, so that they can be folded, and can share one hint.
    held_warnings: Mutex<Vec<Finding>>,
}

struct Meter {
    /// Hidden off a terminal, where it still keeps the count and the rate.
    bar: ProgressBar,
    last_logged: Instant,
    /// The bar shows these downloaded bytes already, although their chunks are not done.
    ahead: u64,
    last_download: Option<Instant>,
}

impl Meter {
    /// Returns how far the bar moves.
    fn count(&mut self, event: Event<'_>) -> u64 {
        match event {
            Event::Downloaded(bytes) => {
                let last = self.last_download.replace(Instant::now());
                if last.is_none_or(|last| last.elapsed() > LONGEST_PAUSE) {
                    // Neither the speed of the disk so far nor an outage says how fast the line is.
                    self.bar.reset_elapsed();
                    self.bar.set_prefix("downloading");
                }
                let shown = bytes.min(MOST_AHEAD - self.ahead);
                self.ahead += shown;
                shown
            }
            Event::Advanced(bytes) => {
                let shown = bytes.min(self.ahead);
                self.ahead -= shown;
                bytes - shown
            }
            _ => 0,
        }
    }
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
        let target = if std::io::stderr().is_terminal() {
            ProgressDrawTarget::stderr()
        } else {
            ProgressDrawTarget::hidden()
        };
        let figures = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let total = state.len().unwrap_or(0);
            let rate = known_rate(state.per_sec(), state.elapsed());
            let _ = out.write_str(&figures(state.pos(), total, rate));
        };
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {figures}")
            .expect("the template is valid")
            .with_key("figures", figures);
        // Nothing is drawn yet, because only the first bytes show whether this is a download.
        let bar = ProgressBar::with_draw_target(Some(bytes), target).with_style(style);
        let bar = bar.with_prefix(match phase {
            Phase::Comparing => "comparing",
            Phase::Checking => "checking",
            Phase::Restoring => "restoring",
            Phase::Fetching => "fetching",
            Phase::Writing | Phase::Reading => self.activity,
        });
        Meter { bar, last_logged: Instant::now(), ahead: 0, last_download: None }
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
            && (warning.tensor.is_some() || warning.stops_llama_cpp)
            && let Ok(mut held) = self.held_warnings.lock()
        {
            return held.push(warning.clone());
        }
        if !matches!(event, Event::Downloaded(_)) {
            self.print_held_warnings();
        }
        let Ok(mut meter) = self.meter.lock() else { return };
        match (event, &mut *meter) {
            (Event::Warning(warning), Some(Meter { bar, .. })) => {
                bar.suspend(|| self.console.findings(std::slice::from_ref(warning)));
            }
            (Event::Warning(warning), None) => self.console.findings(std::slice::from_ref(warning)),
            (Event::Resumed { done, bytes }, _) if !self.console.quiet => {
                let (done, bytes) = (Size(done), Size(bytes));
                self.console.eprint(&format!("resuming: {done} of {bytes} is written already\n"));
            }
            (Event::Companion { path, bytes }, _) if !self.console.quiet => {
                let (path, size) = (crate::display::Escaped::path(path), Size(bytes));
                let mut page = Page::on_stderr(self.console);
                page.line(&format!("the download includes the projector {path} ({size})"));
                page.line("  --no-projector leaves it out");
            }
            (Event::AlreadyHere { here, bytes }, _) if !self.console.quiet => {
                let (here, bytes) = (Size(here), Size(bytes));
                self.console.eprint(&format!("{here} of {bytes} is on this machine already\n"));
            }
            (Event::Started { phase, bytes }, _) if !self.console.quiet => {
                *meter = (bytes > 0).then(|| self.start(phase, bytes));
            }
            (Event::Advanced(_) | Event::Downloaded(_), Some(meter)) => {
                let bytes = meter.count(event);
                let Meter { bar, last_logged, .. } = meter;
                bar.inc(bytes);
                if bytes > 0 && bar.is_hidden() && last_logged.elapsed() >= LOG_INTERVAL {
                    *last_logged = Instant::now();
                    let rate = known_rate(bar.per_sec(), bar.elapsed());
                    let figures = figures(bar.position(), bar.length().unwrap_or(0), rate);
                    self.console.eprint(&format!("{} {figures}\n", bar.prefix()));
                }
            }
            (Event::Ended, meter) => {
                if let Some(Meter { bar, .. }) = meter.take() {
                    bar.finish_and_clear();
                }
            }
            _ => {}
        }
    }

    fn is_cancelled(&self) -> bool {
        signals::received().is_some()
    }

    fn rate_limit(&self) -> Option<NonZeroU64> {
        self.console.rate_limit
    }
}

/// The first moments say little about the bytes a second.
fn known_rate(per_second: f64, elapsed: Duration) -> Option<u64> {
    Some(per_second as u64).filter(|&rate| rate > 0 && elapsed >= TIME_TO_KNOW_RATE)
}

fn figures(done: u64, total: u64, rate: Option<u64>) -> String {
    let done = done.min(total);
    let percent = u128::from(done) * 100 / u128::from(total.max(1));
    let amount = format!("{percent:>3}%  {} of {}", Size(done), Size(total));
    let Some(rate) = rate else { return amount };
    let left = Duration::try_from_secs_f64((total - done) as f64 / rate as f64);
    format!("{amount}  {}/s  {} left", Size(rate), duration(left.unwrap_or(Duration::MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_progress_line_has_share_rate_and_time_left() {
        let line = figures(423_400_000_000, 432_100_000_000, Some(13_890_000));
        assert_eq!(line, " 97%  423.4 GB of 432.1 GB  13.9 MB/s  10 min 26 s left");
    }

    #[test]
    fn no_rate_or_time_is_shown_until_there_is_a_rate() {
        for (per_second, millis) in [(0.0, 5000), (f64::NAN, 5000), (9e9, 3)] {
            let rate = known_rate(per_second, Duration::from_millis(millis));
            assert_eq!(figures(0, 2000, rate), "  0%  0 bytes of 2,000 bytes");
        }
    }

    #[test]
    fn downloaded_bytes_move_the_bar_once() {
        use Event::{Advanced, Downloaded};
        let console = Console::new(Default::default());
        let mut meter = Progress::new(&console, "splitting").start(Phase::Writing, 300);
        assert_eq!((meter.count(Advanced(100)), meter.bar.prefix()), (100, "splitting".into()));
        let events = [Downloaded(70), Downloaded(60), Advanced(100), Downloaded(50), Advanced(100)];
        assert_eq!(events.map(|event| meter.count(event)), [70, 60, 0, 50, 20]);
        assert_eq!(meter.bar.prefix(), "downloading");
    }
}
