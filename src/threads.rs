//! Runs work on several threads, and lets them take one step of it in order.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// Runs `work` on this thread and up to `count - 1` more. If one panics, `release_others` must free
/// any that wait for it.
pub(crate) fn run_on_threads(
    count: usize,
    work: impl Fn() + Sync,
    release_others: impl Fn() + Sync,
) {
    let guarded = || {
        catch_unwind(AssertUnwindSafe(&work)).unwrap_or_else(|panic| {
            release_others();
            resume_unwind(panic)
        });
    };
    std::thread::scope(|scope| {
        for _ in 1..count {
            // Where no more threads may be started, fewer do the work.
            let _ = std::thread::Builder::new().spawn_scoped(scope, guarded);
        }
        guarded();
    });
}

/// Gives each item to `work`, with memory that is its thread's own, until one fails.
pub(crate) fn try_each<T: Sync, Memory: Default, E: Send>(
    threads: usize,
    items: &[T],
    work: impl Fn(&T, &mut Memory) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let (items_left, outcome) = (Mutex::new(items.iter()), Mutex::new(Ok(())));
    let next = || lock(&outcome).is_ok().then(|| lock(&items_left).next()).flatten();
    let run = || {
        let mut memory = Memory::default();
        if let Err(error) = std::iter::from_fn(next).try_for_each(|item| work(item, &mut memory)) {
            let mut outcome = lock(&outcome);
            if outcome.is_ok() {
                *outcome = Err(error);
            }
        }
    };
    run_on_threads(threads.min(items.len()), run, || {});
    outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
}

/// Each waiting thread holds one chunk, so this is a queue bounded by the number of threads.
pub(crate) struct Turnstile<T> {
    /// The ticket that is next, or `None` once the run has failed.
    serving: Mutex<Option<u64>>,
    moved: Condvar,
    guarded: Mutex<T>,
}

impl<T> Turnstile<T> {
    pub fn new(guarded: T) -> Self {
        Self { serving: Mutex::new(Some(0)), moved: Condvar::new(), guarded: Mutex::new(guarded) }
    }

    /// Runs `step` after every earlier ticket's has succeeded. Once the turnstile is closed, it does
    /// nothing and returns `false`.
    pub fn in_turn<E>(
        &self,
        ticket: u64,
        step: impl FnOnce(&mut T) -> Result<(), E>,
    ) -> Result<bool, E> {
        let is_early = |serving: &mut Option<u64>| serving.is_some_and(|next| next != ticket);
        let serving = self.moved.wait_while(lock(&self.serving), is_early);
        if serving.unwrap_or_else(PoisonError::into_inner).is_none() {
            return Ok(false);
        }
        step(&mut lock(&self.guarded))?;
        if let Some(next) = &mut *lock(&self.serving) {
            *next += 1;
        }
        self.moved.notify_all();
        Ok(true)
    }

    /// Frees the threads that wait for a ticket that will never come.
    pub fn close(&self) {
        *lock(&self.serving) = None;
        self.moved.notify_all();
    }
}

/// A panic in one thread ends the run when they are joined; the others need not panic too.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Memory that threads borrow and give back, so that it is not allocated again for each chunk.
#[derive(Default)]
pub(crate) struct Pool<T>(Mutex<Vec<T>>);

impl<T: Default> Pool<T> {
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let mut borrowed = lock(&self.0).pop().unwrap_or_default();
        let result = work(&mut borrowed);
        lock(&self.0).push(borrowed);
        result
    }
}
