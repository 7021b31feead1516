//! How a long operation reports its progress and learns that it should stop.

use std::num::NonZeroU64;

use crate::error::Result;
use crate::{Code, Finding};

/// A pass over the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Writing the output, with the read-back one batch behind.
    Writing,
    /// Comparing the inputs with an output that was there already.
    Comparing,
    /// Reading a model, to check or hash it.
    Reading,
    /// Checking all the data, wherever it lies, before any is moved or deleted.
    Checking,
    /// Moving data back into the inputs.
    Restoring,
    /// Reading the source of a repair or an update.
    Fetching,
}

/// Something that happened during an operation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A warning, as soon as it is known. The report lists it again, unless it is about a wait for a
    /// server.
    Warning(&'a Finding),
    /// An interrupted job is taken up again.
    Resumed {
        /// How many bytes its journal says were written and verified.
        done: u64,
        /// How many it has to write in all.
        bytes: u64,
    },
    /// A download also takes this file, which a runtime loads together with the model.
    Companion {
        /// Where it goes.
        path: &'a std::path::Path,
        /// Its length.
        bytes: u64,
    },
    /// A download need not fetch everything.
    AlreadyHere {
        /// How many bytes are on this machine.
        here: u64,
        /// How many the files have in all.
        bytes: u64,
    },
    /// A pass begins.
    Started {
        /// Which pass.
        phase: Phase,
        /// How many bytes it covers.
        bytes: u64,
    },
    /// This many more bytes of the pass are done.
    Advanced(u64),
    /// This many bytes of a file have come from a server, or with 0, some have been asked for. In a
    /// pass, `Advanced` counts them later, when their whole chunk is done.
    Downloaded(u64),
    /// The pass is over, done or not.
    Ended,
}

/// Watches an operation, from any of its threads. `()` watches nothing and never cancels.
pub trait Observer: Sync {
    /// Receives each event.
    fn on_event(&self, _event: Event<'_>) {}

    /// Polled for each chunk and during a download, and never once the output is being committed.
    fn is_cancelled(&self) -> bool {
        false
    }

    /// The most bytes a second that the operation may download, over all its connections. This is
    /// asked once, before the first request.
    fn rate_limit(&self) -> Option<NonZeroU64> {
        None
    }
}

impl Observer for () {}

pub(crate) fn stop_if_cancelled(observer: &dyn Observer) -> Result<()> {
    if observer.is_cancelled() {
        let stopped = Finding::error(Code::Interrupted, "interrupted");
        return Err(stopped.hint("run the same command again").into());
    }
    Ok(())
}

/// Runs `work` between the events that start and end a pass.
pub(crate) fn in_phase<T>(
    observer: &dyn Observer,
    phase: Phase,
    bytes: u64,
    work: impl FnOnce() -> T,
) -> T {
    observer.on_event(Event::Started { phase, bytes });
    let outcome = work();
    observer.on_event(Event::Ended);
    outcome
}
