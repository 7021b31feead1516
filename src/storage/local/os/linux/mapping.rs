//! A mapped window of a file that survives the file shrinking.
//!
//! Touching a mapped page that no longer exists, or that the disk cannot read, raises SIGBUS. The
//! handler here puts zero pages over the faulting thread's window and notes the fault, so the run
//! ends with an ordinary error, clean-up and JSON included.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, compiler_fence};

use memmap2::{Advice, Mmap, MmapOptions};

thread_local! {
    // Constant initialisers and no destructors: reading these in a signal handler runs no code.
    /// The first page and the length of this thread's mapping; the length is 0 if it has none.
    static GUARDED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    static FAULTED: Cell<bool> = const { Cell::new(false) };
}

static PREVIOUS_HANDLER: OnceLock<Option<libc::sigaction>> = OnceLock::new();

pub(crate) struct Mapping {
    map: Mmap,
    /// The guard is per thread, so the window must stay on the thread that made it.
    _not_send: PhantomData<*const ()>,
}

impl Mapping {
    /// `None` if the window cannot be mapped and guarded. The caller reads it instead, which also
    /// gives the true cause if the file is at fault.
    pub fn new(file: &File, offset: u64, len: usize) -> Option<Self> {
        PREVIOUS_HANDLER.get_or_init(install_handler).as_ref()?;
        if len == 0 || GUARDED.get().1 != 0 {
            return None;
        }
        // SAFETY: the mapping is read-only and its bytes are only hashed and copied, never used as
        // lengths or indexes, so a change by another process cannot make us touch other memory.
        // Such a change fails the identity check before commit; truncation is handled below.
        let map = unsafe { MmapOptions::new().offset(offset).len(len).map(file) }.ok()?;
        let _ = map.advise(Advice::Sequential);
        // Reads then come in 2 MiB pieces, which costs the kernel far less per byte.
        let _ = map.advise(Advice::HugePage);
        // One call is much cheaper than a fault for every few pages. Linux before 5.14 lacks it.
        if map.advise(Advice::PopulateRead).is_err_and(|e| e.kind() != io::ErrorKind::InvalidInput)
        {
            return None;
        }
        let skew = map.as_ptr().addr() % rustix::param::page_size();
        GUARDED.set((map.as_ptr().addr() - skew, skew + len));
        FAULTED.set(false);
        compiler_fence(Ordering::SeqCst);
        Some(Self { map, _not_send: PhantomData })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn check(&self) -> io::Result<()> {
        // The kernel's own reads of a lost page give EFAULT and no signal. The end goes first.
        std::hint::black_box(self.map.last().copied());
        compiler_fence(Ordering::SeqCst);
        if FAULTED.get() {
            let cause = "it shrank, or the disk failed, while it was being read";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
        }
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        compiler_fence(Ordering::SeqCst);
        GUARDED.set((0, 0));
    }
}

/// Returns the handler that was there before, or `None` on failure.
fn install_handler() -> Option<libc::sigaction> {
    // SAFETY: all zeros is a valid `sigaction` with an empty mask, both pointers outlive the call,
    // and the handler has the signature that SA_SIGINFO calls for.
    unsafe {
        let (mut ours, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        ours.sa_sigaction = on_bus_error as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        (libc::sigaction(libc::SIGBUS, &ours, &mut previous) == 0).then_some(previous)
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    let (start, len) = GUARDED.get();
    // SAFETY: the kernel passes a valid `info`. The range replaced is this thread's live mapping,
    // which nothing else uses and which stays readable. mmap, sigaction, signal and raise are bare
    // system calls that take no lock.
    unsafe {
        if (start..start + len).contains(&(*info).si_addr().addr()) {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if libc::mmap(start as _, len, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                FAULTED.set(true);
                return;
            }
        }
        // Not our fault to handle: pass it to whoever would have had it.
        match PREVIOUS_HANDLER.get() {
            Some(Some(previous)) => drop(libc::sigaction(signal, previous, std::ptr::null_mut())),
            _ => drop(libc::signal(signal, libc::SIG_DFL)),
        }
        libc::raise(signal);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn a_file_that_shrinks_under_its_mapping_is_an_error_not_a_crash() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 1 << 20]).unwrap();
        let mapping = Mapping::new(&file, 100, 1 << 19).unwrap();
        assert!(mapping.bytes().iter().all(|&byte| byte == 7));
        mapping.check().unwrap();

        file.set_len(8192).unwrap();
        assert_eq!(mapping.check().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);

        drop(mapping);
        Mapping::new(&file, 0, 8192).unwrap().check().unwrap();
    }
}
