//! Leaves a job unfinished at a chosen point, through the library, for the binary to take up.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use gguf_toolkit::Code;
use gguf_toolkit::ops::{self, MergeOptions, MergeOutput, SplitOptions, WriteOptions};
use gguf_toolkit::progress::{Event, Observer, Phase};

use super::{Run, Sandbox};

/// Cancels once this many bytes of a phase are done.
struct StopAfter {
    phase: Phase,
    bytes: u64,
    is_in_phase: AtomicBool,
    done: AtomicU64,
}

impl StopAfter {
    fn new(phase: Phase, bytes: u64) -> Self {
        Self { phase, bytes, is_in_phase: false.into(), done: 0.into() }
    }
}

impl Observer for StopAfter {
    fn on_event(&self, event: Event<'_>) {
        match event {
            Event::Started { phase, .. } => self.is_in_phase.store(phase == self.phase, SeqCst),
            Event::Advanced(n) if self.is_in_phase.load(SeqCst) => {
                self.done.fetch_add(n, SeqCst);
            }
            _ => {}
        }
    }

    fn is_cancelled(&self) -> bool {
        self.done.load(SeqCst) >= self.bytes
    }
}

/// Lets this many more polls pass. A small copy polls once for each chunk that it reads back.
struct StopLater(StopAfter, AtomicU64);

impl Observer for StopLater {
    fn on_event(&self, event: Event<'_>) {
        self.0.on_event(event);
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled() && self.1.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1)).is_err()
    }
}

/// Runs a shell script, as another program would, at the point where [`StopAfter`] would cancel.
struct RunScript<'a> {
    when: StopAfter,
    sandbox: &'a Sandbox,
    script: &'a str,
    has_run: AtomicBool,
}

impl Observer for RunScript<'_> {
    fn on_event(&self, event: Event<'_>) {
        self.when.on_event(event);
        if self.when.is_cancelled() && !self.has_run.swap(true, SeqCst) {
            self.sandbox.shell(self.script).ok();
        }
    }
}

fn options(flag: &str) -> WriteOptions {
    let mut options = WriteOptions::default();
    options.threads = Some(1.try_into().unwrap());
    (options.in_place, options.abort) = (flag == "--in-place", flag == "--abort");
    options.delete_inputs = flag == "--delete-splits";
    options
}

impl Sandbox {
    /// The options of `gguf merge MODEL -o OUTPUT FLAG`, on one thread.
    pub fn merge_options(&self, model: &str, output: &str, flag: &str) -> MergeOptions {
        let mut merge = MergeOptions::new([self.path(model)]);
        (merge.output, merge.write) = (MergeOutput::Path(self.path(output)), options(flag));
        merge
    }

    /// Runs a merge, and runs `script` once `bytes` have been written. Returns the merge's error.
    #[track_caller]
    pub fn disturb_merge(&self, merge: &MergeOptions, bytes: u64, script: &str) -> Option<Code> {
        let when = StopAfter::new(Phase::Writing, bytes);
        let observer = RunScript { when, sandbox: self, script, has_run: false.into() };
        let result = ops::merge(merge, &observer);
        assert!(observer.has_run.into_inner(), "the merge did not get that far: {result:?}");
        result.err().map(|failure| failure.error.code())
    }

    /// `gguf merge MODEL -o OUTPUT FLAG`, stopped once `bytes` have been written.
    #[track_caller]
    pub fn interrupt_merge(&self, model: &str, output: &str, flag: &str, bytes: u64) {
        self.interrupt_merge_with(&self.merge_options(model, output, flag), bytes);
    }

    #[track_caller]
    pub fn interrupt_merge_with(&self, merge: &MergeOptions, bytes: u64) {
        let phase = if merge.write.abort { Phase::Restoring } else { Phase::Writing };
        let failure = ops::merge(merge, &StopAfter::new(phase, bytes)).unwrap_err();
        assert_eq!(failure.error.code(), Code::Interrupted, "{}", failure.error);
    }

    /// `gguf merge set FLAG`, stopped once it has read `chunks` chunks back.
    #[track_caller]
    pub fn interrupt_copy(&self, flag: &str, chunks: u64) {
        self.interrupt_copy_with(&self.merge_options("set", "", flag), chunks);
    }

    #[track_caller]
    pub fn interrupt_copy_with(&self, merge: &MergeOptions, chunks: u64) {
        let model = ops::inspect(&ops::InspectOptions::new(&merge.model), &()).unwrap();
        let written = StopAfter::new(Phase::Writing, model.tensors().map(|t| t.bytes).sum());
        let failure = ops::merge(merge, &StopLater(written, chunks.into())).unwrap_err();
        assert_eq!(failure.error.code(), Code::Interrupted, "{}", failure.error);
    }

    /// `gguf split MODEL -o OUTPUT --max-tensors 8 --in-place`, likewise.
    #[track_caller]
    pub fn interrupt_split(&self, model: &str, output: &str, bytes: u64) {
        let mut split = SplitOptions::new([self.path(model)]);
        (split.output, split.write) = (Some(self.path(output)), options("--in-place"));
        split.max_tensors = 8.try_into().ok();
        self.interrupt_split_with(&split, bytes);
    }

    #[track_caller]
    pub fn interrupt_split_with(&self, split: &SplitOptions, bytes: u64) {
        let failure = ops::split(split, &StopAfter::new(Phase::Writing, bytes)).unwrap_err();
        assert_eq!(failure.error.code(), Code::Interrupted, "{}", failure.error);
    }

    /// Runs `gguf`, and runs `script` while `gguf` waits just after the `nth` such system call.
    #[track_caller]
    pub fn pause_after(&self, call: &str, nth: usize, arguments: &str, script: &str) -> Run {
        self.shell(&format!(
            "trace=$(mktemp)
             strace -o $trace -e trace={call} -e inject={call}:signal=STOP:when={nth} \
               $GGUF {arguments} & tracer=$!
             until grep -q 'stopped by' $trace; do kill -0 $tracer || exit 99; sleep 0.02; done
             rm $trace
             ({script})
             pkill -CONT -P $tracer; wait $tracer"
        ))
    }

    /// Runs `gguf`, and kills it as it enters the `nth` such system call.
    #[track_caller]
    pub fn kill_at(&self, call: &str, nth: usize, arguments: &str) {
        let inject = format!("-e trace={call} -e inject={call}:signal=KILL:when={nth}");
        self.shell(&format!("strace -f -o /dev/null {inject} $GGUF {arguments}; exit $?"))
            .exits(137);
    }
}
