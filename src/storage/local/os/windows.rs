//! Windows.

#[path = "windows_processes.rs"]
mod processes;

use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::time::SystemTime;

use windows_sys::Win32::Foundation::{
    ERROR_INVALID_FUNCTION, ERROR_LOCK_VIOLATION, ERROR_NOT_SUPPORTED, ERROR_SHARING_VIOLATION,
};
use windows_sys::Win32::Storage::FileSystem as win;
use windows_sys::Win32::System::IO::{DeviceIoControl, OVERLAPPED};
use windows_sys::Win32::System::Ioctl::FSCTL_SET_SPARSE;

use super::OpenFor;
pub(crate) use super::fallback::{
    Mapping, allocate, attributes, clone_range, collapse_range, complete_rename, evict, false_sync,
    insert_range, is_immutable, is_in_lower_layer, remove_access_list, set_attributes,
    shares_blocks, stored_ranges, sync_volume, watch, write_back,
};
use crate::storage::{Backing, FileKind, Permissions, Stat, Traits, Usage, Volume};
pub(crate) use processes::{has_ended, machine, start_of};

const DRIVE_REMOTE: u32 = 4;
const DRIVE_RAMDISK: u32 = 6;
const LOCAL: Traits = Traits { reads_past_cache: true, ..Traits::UNKNOWN };
const KINDS: [Traits; 4] = [
    Traits { name: "NTFS", has_holes: true, ..LOCAL },
    Traits { name: "ReFS", has_holes: true, frees_late: true, ..LOCAL },
    Traits { name: "exFAT", stable_inodes: false, ..LOCAL },
    Traits { name: "FAT32", stable_inodes: false, ..LOCAL },
];

fn checked(succeeded: i32) -> io::Result<()> {
    if succeeded != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn is_code(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code as i32)
}

fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

fn from_wide(text: &[u16]) -> OsString {
    OsString::from_wide(text.split(|&unit| unit == 0).next().unwrap_or_default())
}

pub(crate) fn name_from_bytes(bytes: &[u8]) -> OsString {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// The final path as a user would write it: `C:\x` or `\\nas\x`, without `\\?\` before it.
///
/// A long path loses that prefix too, because a file's path must start with its folder's. The
/// standard library adds the prefix again where the system needs it.
pub(crate) fn canonical(path: &Path) -> io::Result<PathBuf> {
    let verbatim = verbatim(path)?;
    let Some(rest) = verbatim.to_str().and_then(|text| text.strip_prefix(r"\\?\")) else {
        return Ok(verbatim);
    };
    let plain = match rest.strip_prefix(r"UNC\") {
        Some(share) => format!(r"\\{share}"),
        None => rest.to_owned(),
    };
    // Without the prefix, a name such as `NUL` or one that ends in a dot means another file.
    let means_the_same = std::path::absolute(&plain).is_ok_and(|read| read.as_os_str() == &*plain);
    Ok(if means_the_same { plain.into() } else { verbatim })
}

/// The final path with the prefix `\\?\`, which lets it have over 260 characters. The drivers of
/// some RAM disks and cloud drives cannot give a file's final path.
fn verbatim(path: &Path) -> io::Result<PathBuf> {
    std::fs::canonicalize(path)
        .or_else(|e| if path.exists() { std::path::absolute(path) } else { Err(e) })
}

pub(crate) fn options(access: OpenFor) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(access != OpenFor::Read);
    options
}

/// Here a new file takes its access rights from its folder.
pub(crate) fn private(options: OpenOptions) -> OpenOptions {
    options
}

pub(crate) fn set_permissions(_file: &File, _wanted: Permissions) -> io::Result<()> {
    Ok(())
}

pub(crate) fn open(path: &Path, access: OpenFor) -> io::Result<File> {
    // The flag against following would open the link itself, or the stub of a deduplicated file.
    if access == OpenFor::Write && path.is_symlink() {
        return Err(io::Error::other("it is a link"));
    }
    match options(access).open(path) {
        // Syncing takes the right to write. Without it, only a sync fails, not the reading.
        Err(_) if access == OpenFor::Sync => options(OpenFor::Read).open(path),
        opened => opened,
    }
}

pub(crate) fn read_at(file: &File, into: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(into, offset)
}

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    file.seek_write(bytes, offset)
}

/// Opens a file or a folder, with no more than these rights.
fn open_any(path: &Path, rights: u32, flags: u32) -> io::Result<File> {
    let flags = flags | win::FILE_FLAG_BACKUP_SEMANTICS;
    OpenOptions::new().access_mode(rights).custom_flags(flags).open(path)
}

pub(crate) fn stat(path: &Path, follows_link: bool) -> io::Result<Stat> {
    let flags = if follows_link { 0 } else { win::FILE_FLAG_OPEN_REPARSE_POINT };
    match open_any(path, 0, flags) {
        // A name with `*` or `:` in it is a name that nothing has.
        Err(error) if error.kind() == ErrorKind::InvalidFilename => Err(ErrorKind::NotFound.into()),
        opened => stat_of(&opened?),
    }
}

pub(crate) fn stat_of(file: &File) -> io::Result<Stat> {
    let handle = file.as_raw_handle();
    // SAFETY: the call takes no pointers, and `file` keeps the handle open.
    if unsafe { win::GetFileType(handle) } != win::FILE_TYPE_DISK {
        let (kind, modified) = (FileKind::Other, SystemTime::UNIX_EPOCH);
        return Ok(Stat {
            kind,
            len: 0,
            allocated: 0,
            device: 0,
            inode: 0,
            links: 1,
            modified,
            changed: 0,
            permissions: None,
        });
    }
    let mut ids = win::BY_HANDLE_FILE_INFORMATION::default();
    let (mut times, mut sizes) =
        (win::FILE_BASIC_INFO::default(), win::FILE_STANDARD_INFO::default());
    let (times_len, sizes_len) = (size_of_val(&times) as u32, size_of_val(&sizes) as u32);
    // SAFETY: each call is given the structure that its class fills, and that structure's size.
    unsafe {
        use win::{FileBasicInfo, FileStandardInfo, GetFileInformationByHandleEx as ask};
        checked(win::GetFileInformationByHandle(handle, &raw mut ids))?;
        checked(ask(handle, FileBasicInfo, (&raw mut times).cast(), times_len))?;
        checked(ask(handle, FileStandardInfo, (&raw mut sizes).cast(), sizes_len))?;
    }
    let short_id = u128::from(ids.nFileIndexHigh) << 32 | u128::from(ids.nFileIndexLow);
    let metadata = file.metadata()?;
    Ok(Stat {
        kind: FileKind::of(&metadata),
        len: metadata.len(),
        allocated: sizes.AllocationSize as u64,
        device: ids.dwVolumeSerialNumber.into(),
        inode: long_id(file).unwrap_or(short_id),
        links: ids.nNumberOfLinks.into(),
        modified: metadata.modified()?,
        changed: i128::from(times.ChangeTime) * 100,
        permissions: None,
    })
}

/// On ReFS, two files can have the same id of 64 bits. FAT and some servers have no longer one, and
/// then the call fails or gives zero.
fn long_id(file: &File) -> Option<u128> {
    let (handle, mut id) = (file.as_raw_handle(), win::FILE_ID_INFO::default());
    let len = size_of_val(&id) as u32;
    // SAFETY: the call is given the structure that its class fills, and that structure's size.
    checked(unsafe {
        win::GetFileInformationByHandleEx(handle, win::FileIdInfo, (&raw mut id).cast(), len)
    })
    .ok()?;
    Some(u128::from_le_bytes(id.FileId.Identifier)).filter(|&id| id != 0)
}

pub(crate) fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_handle().try_clone_to_owned()?.into())
}

/// For a folder, the right to write data is the right to add a file.
pub(crate) fn check_writable(path: &Path) -> io::Result<()> {
    open_any(path, win::FILE_WRITE_DATA, 0).map(drop)
}

/// Fails with `WouldBlock` if another process holds a lock that conflicts. Locks here bar reading and
/// writing too, so this one is on a byte that no file has.
pub(crate) fn try_lock(file: &File, is_shared: bool) -> io::Result<()> {
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.OffsetHigh = 1 << 30;
    let kind = if is_shared { 0 } else { win::LOCKFILE_EXCLUSIVE_LOCK };
    let flags = kind | win::LOCKFILE_FAIL_IMMEDIATELY;
    // SAFETY: the handle is synchronous, so the call is done with `place` when it returns.
    let locked = unsafe { win::LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &raw mut place) };
    match checked(locked) {
        Err(error) if is_code(&error, ERROR_LOCK_VIOLATION) => Err(ErrorKind::WouldBlock.into()),
        other => other,
    }
}

pub(crate) fn lock_needs_writing(_error: &io::Error) -> bool {
    false
}

pub(crate) fn usage(path: &Path) -> io::Result<Usage> {
    // Indexers and virus scanners look at a file for a moment only.
    for wait in [0, 50, 500] {
        std::thread::sleep(std::time::Duration::from_millis(wait));
        match OpenOptions::new().read(true).share_mode(0).open(path) {
            Err(error) if is_code(&error, ERROR_SHARING_VIOLATION) => {}
            // A program that has mapped the file may have closed it, as llama.cpp does.
            opened => {
                let is_mapped = processes::is_mapped(&opened?);
                return Ok(if is_mapped { Usage::InUse } else { Usage::Unused });
            }
        }
    }
    Ok(Usage::InUse)
}

pub(crate) fn sync(file: &File) -> io::Result<()> {
    file.sync_data()
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    match open_any(folder, win::FILE_WRITE_DATA, 0).and_then(|folder| folder.sync_data()) {
        // Not every file system or share lets a folder be flushed.
        Err(e) if is_code(&e, ERROR_INVALID_FUNCTION) || is_code(&e, ERROR_NOT_SUPPORTED) => Ok(()),
        Err(e) if matches!(e.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => {
            Ok(())
        }
        done => done,
    }
}

pub(crate) fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    let long = |path: &Path| {
        let folder = verbatim(crate::storage::folder_of(path))?;
        io::Result::Ok(wide(folder.join(path.file_name().unwrap_or_default())))
    };
    let (from, to) = (long(from)?, long(to)?);
    // SAFETY: both strings end in a NUL, and outlive the call.
    checked(unsafe { win::MoveFileExW(from.as_ptr(), to.as_ptr(), win::MOVEFILE_WRITE_THROUGH) })
}

/// Unless a file is marked sparse, growing it claims the space and writes every zero.
pub(crate) fn prepare_to_grow(file: &File) -> io::Result<()> {
    let (handle, mut returned) = (file.as_raw_handle(), 0);
    // SAFETY: this request has no input or output, and `returned` outlives the call.
    checked(unsafe {
        DeviceIoControl(
            handle,
            FSCTL_SET_SPARSE,
            null(),
            0,
            null_mut(),
            0,
            &raw mut returned,
            null_mut(),
        )
    })
}

pub(crate) fn reopen_direct(path: &Path, write: bool) -> Option<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(write).custom_flags(win::FILE_FLAG_NO_BUFFERING).open(path).ok()
}

pub(crate) fn traits(file: &File) -> io::Result<Traits> {
    let (handle, mut name) = (file.as_raw_handle(), [0; 64]);
    let (room, nothing) = (name.len() as u32, null_mut());
    // SAFETY: `name` has `room` units, and the other outputs are optional.
    let is_known = 0
        != unsafe {
            win::GetVolumeInformationByHandleW(
                handle,
                null_mut(),
                0,
                nothing,
                nothing,
                nothing,
                name.as_mut_ptr(),
                room,
            )
        };
    let name = from_wide(&name);
    Ok(KINDS.into_iter().find(|kind| is_known && name == kind.name).unwrap_or(Traits::UNKNOWN))
}

pub(crate) fn volume(path: &Path) -> io::Result<Volume> {
    let (file, real) = (open_any(path, 0, 0)?, verbatim(path)?);
    let folder = wide(if real.is_dir() { &real } else { real.parent().unwrap_or(&real) }.join(""));
    let mut root = vec![0; folder.len() + 1];
    let (mut available, mut counts) = (0, [0; 4]);
    let [per_cluster, per_sector, free, all] = counts.each_mut();
    // SAFETY: the strings end in a NUL, `root` has the stated room, and each number has a place.
    let drive = unsafe {
        checked(win::GetVolumePathNameW(folder.as_ptr(), root.as_mut_ptr(), root.len() as u32))?;
        // This counts the user's quota.
        checked(win::GetDiskFreeSpaceExW(
            folder.as_ptr(),
            &raw mut available,
            null_mut(),
            null_mut(),
        ))?;
        checked(win::GetDiskFreeSpaceW(root.as_ptr(), per_cluster, per_sector, free, all))?;
        win::GetDriveTypeW(root.as_ptr())
    };
    let traits = match drive {
        DRIVE_REMOTE => {
            Traits { name: "smb", stable_inodes: false, is_networked: true, ..Traits::UNKNOWN }
        }
        _ => traits(&file)?,
    };
    let root = PathBuf::from(from_wide(&root));
    let volume = Volume {
        mount_point: canonical(&root).unwrap_or(root),
        device: stat_of(&file)?.device,
        traits,
        available: Some(available),
        block: u64::from(counts[0]) * u64::from(counts[1]),
        longest_file: None,
        backing: if drive == DRIVE_RAMDISK { Backing::Memory } else { Backing::Disk },
    };
    Ok(volume.with_fat32_limit(traits.name == "FAT32"))
}
