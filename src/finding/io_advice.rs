//! The code and the next step for each way in which a system call can fail.
//!
//! Every verb can meet these failures, so the advice names no flag.

use std::io::{self, ErrorKind};

use crate::Code;

const CHECK_THE_DISK: &str =
    "the disk may be failing: check it and the system's log, then run the command again";

/// What the system says of the error, as the end of a sentence.
pub(super) fn cause(error: &io::Error) -> String {
    // The standard library calls a file an "entity" in an error that has nothing but its kind.
    let has_only_a_kind = error.raw_os_error().is_none() && error.get_ref().is_none();
    match error.kind() {
        ErrorKind::NotFound if has_only_a_kind => return "No such file or directory".into(),
        ErrorKind::AlreadyExists if has_only_a_kind => return "File exists".into(),
        _ => {}
    }
    let text = error.to_string();
    // Windows ends its messages with a full stop.
    text.split(" (os error").next().unwrap_or_default().trim_end_matches('.').into()
}

pub(super) fn code_and_hint(error: &io::Error) -> (Code, &'static str) {
    let code = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Code::NoSuchPath,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Code::PermissionDenied,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Code::NoSpace,
        ErrorKind::FileTooLarge => Code::FileTooLarge,
        _ => Code::Io,
    };
    let by_number = error.raw_os_error().and_then(hint_for_number);
    (code, by_number.unwrap_or_else(|| hint_for_kind(error.kind())))
}

fn hint_for_kind(kind: ErrorKind) -> &'static str {
    use ErrorKind::*;
    match kind {
        NotFound | NotADirectory => "check the path",
        PermissionDenied => "check the permissions of the file and its folder",
        ReadOnlyFilesystem => "this disk is read-only: write the output to another disk",
        StorageFull => "free some space, or write the output to another disk",
        QuotaExceeded => "your disk quota is full: free some space, or use another disk",
        FileTooLarge => "check `ulimit -f`, or use a file system that allows larger files",
        InvalidFilename => "check the path: a name is too long, or has a forbidden character",
        IsADirectory => "this is a folder: give the path of a file",
        AlreadyExists | DirectoryNotEmpty => "something else has that name: move it away first",
        OutOfMemory => "close other programs or raise the memory limit, then run the command again",
        StaleNetworkFileHandle => {
            "the file was replaced or removed on the file server: run the command again, and if \
             that fails, mount the share again"
        }
        TimedOut | NotConnected | ConnectionAborted | ConnectionRefused | ConnectionReset
        | HostUnreachable | NetworkDown | NetworkUnreachable => {
            "check that the disk or the network share is still connected, then run the command again"
        }
        ResourceBusy | ExecutableFileBusy | WouldBlock => {
            "the file or the system is busy: wait, then run the command again"
        }
        UnexpectedEof => "the file became shorter: check that no other program is changing it",
        Unsupported | CrossesDevices | NotSeekable => {
            "this cannot be done there: use an ordinary file on a local disk"
        }
        _ => "run the command again; if it fails again, look for the cause in the system's log",
    }
}

/// For the errors that the standard library has no stable kind for.
#[cfg(unix)]
fn hint_for_number(number: i32) -> Option<&'static str> {
    Some(match number {
        libc::EIO => CHECK_THE_DISK,
        libc::EMFILE => "raise the limit on open files, for example with `ulimit -n 4096`",
        libc::ENFILE => "the system has too many open files: close other programs",
        libc::ELOOP => "check the symbolic links in this path: one may lead back to itself",
        libc::ENOLCK => "this file system has no working locks: use a local disk",
        libc::ENXIO | libc::ENODEV | libc::EHOSTDOWN => {
            "check that this is an ordinary file, and that its disk is still connected"
        }
        _ => return None,
    })
}

#[cfg(windows)]
fn hint_for_number(number: i32) -> Option<&'static str> {
    use windows_sys::Win32::Foundation as win;
    Some(match u32::try_from(number).ok()? {
        win::ERROR_CRC | win::ERROR_IO_DEVICE => CHECK_THE_DISK,
        win::ERROR_TOO_MANY_OPEN_FILES => "too many files are open: close other programs",
        win::ERROR_SHARING_VIOLATION | win::ERROR_LOCK_VIOLATION => {
            "close the program that is using the file, then run the command again"
        }
        win::ERROR_CANT_RESOLVE_FILENAME => {
            "check the symbolic links in this path: one may lead back to itself"
        }
        _ => return None,
    })
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_hint_fits_the_cause_and_names_no_flag() {
        for (number, expected) in [
            (libc::EIO, "the disk may be failing"),
            (libc::EMFILE, "ulimit -n"),
            (libc::ENFILE, "too many open files"),
            (libc::ELOOP, "links"),
            (libc::ENOMEM, "memory"),
            (libc::EISDIR, "folder"),
            (libc::ESTALE, "file server"),
            (libc::ENOTCONN, "connected"),
            (libc::ENAMETOOLONG, "too long"),
            (libc::EROFS, "read-only"),
            (libc::ENOSPC, "free some space"),
        ] {
            let hint = code_and_hint(&io::Error::from_raw_os_error(number)).1;
            assert!(hint.contains(expected) && !hint.contains(" -o"), "{number}: {hint}");
        }
    }
}
