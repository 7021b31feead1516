//! What the system says about a file, and about the file system that holds it.

use std::path::PathBuf;
use std::time::SystemTime;

use super::Permissions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    File,
    Folder,
    Symlink,
    /// A pipe, socket or device.
    Other,
}

impl FileKind {
    pub(super) fn of(metadata: &std::fs::Metadata) -> Self {
        match metadata.file_type() {
            kind if kind.is_file() => Self::File,
            kind if kind.is_dir() => Self::Folder,
            kind if kind.is_symlink() => Self::Symlink,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub kind: FileKind,
    pub len: u64,
    /// Bytes that it takes on disk: less than `len` if it is sparse or compressed.
    pub allocated: u64,
    pub device: u64,
    /// This has 128 bits on ReFS.
    pub inode: u128,
    pub links: u64,
    pub modified: SystemTime,
    /// When the inode last changed, in nanoseconds. Unlike `modified`, it cannot be set back.
    pub changed: i128,
    pub permissions: Option<Permissions>,
}

impl Stat {
    pub fn is_same_file(&self, other: &Stat) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }
}

/// A mounted file system, as this user sees it.
#[derive(Clone, Debug)]
pub(crate) struct Volume {
    pub mount_point: PathBuf,
    pub device: u64,
    pub traits: Traits,
    /// `None` if the file system keeps no count.
    pub available: Option<u64>,
    /// Files take space in multiples of this.
    pub block: u64,
    /// The longest file that can be written here, and what imposes that.
    pub longest_file: Option<(u64, SizeLimit)>,
    pub backing: Backing,
}

/// What limits the length of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(unix), allow(dead_code))]
pub(crate) enum SizeLimit {
    Fat32,
    Ulimit,
}

impl std::fmt::Display for SizeLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Fat32 => "FAT32",
            Self::Ulimit => "ulimit -f",
        })
    }
}

/// What holds a volume's data, where that changes what its free space means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(any(not(target_os = "linux"), feature = "portable-io"), allow(dead_code))]
pub(crate) enum Backing {
    Disk,
    /// The data is lost when the machine stops.
    Memory,
    /// A growing file on the host of a virtual machine. Space that is freed here stays in use there.
    DiskImage,
    /// Several disks are shown as one, but each file is on only one of them.
    Pool {
        most_free_on_one_disk: Option<u64>,
    },
}

/// Why a file system confirms a sync before the data is safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(any(not(target_os = "linux"), feature = "portable-io"), allow(dead_code))]
pub(crate) enum FalseSync {
    Rclone,
    WebDav,
    VolatileOverlay,
    Zfs,
    NoBarrier,
    NoStrictSync,
    /// A pool of disks may put a new file into memory.
    Pool {
        is_all_memory: bool,
    },
}

impl FalseSync {
    /// Whether a power failure loses the old files there as well as the new ones.
    pub fn loses_every_file(self) -> bool {
        matches!(self, Self::VolatileOverlay | Self::Pool { is_all_memory: true })
    }

    /// What the user can do to make a sync true, if anything.
    pub fn remedy(self) -> Option<&'static str> {
        match self {
            Self::Zfs => Some("run `zfs set sync=standard` for the dataset"),
            Self::NoBarrier => Some("mount the disk without `nobarrier`"),
            Self::NoStrictSync => Some("mount the share without `nostrictsync`"),
            Self::Rclone | Self::WebDav | Self::VolatileOverlay | Self::Pool { .. } => None,
        }
    }
}

impl std::fmt::Display for FalseSync {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Rclone => "rclone confirms a sync before it has uploaded the data",
            Self::WebDav => "davfs2 confirms a sync before it has uploaded the data",
            Self::VolatileOverlay => "an overlay with the option `volatile` ignores every sync",
            Self::Zfs => "a ZFS dataset with `sync=disabled` ignores every sync",
            Self::NoBarrier => "with the option `nobarrier`, data stays in the disk's own cache",
            Self::NoStrictSync => "with the option `nostrictsync`, no sync is sent to the server",
            Self::Pool { .. } => "this pool of disks may put a new file into memory",
        })
    }
}

impl Volume {
    #[cfg_attr(feature = "portable-io", allow(dead_code))]
    pub(super) fn with_fat32_limit(self, is_fat32: bool) -> Self {
        let by_format = is_fat32.then_some((u32::MAX.into(), SizeLimit::Fat32));
        Self { longest_file: self.longest_file.into_iter().chain(by_format).min(), ..self }
    }
}

/// What a kind of file system can be relied on for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Traits {
    pub name: &'static str,
    /// Mapping is fast, and does not turn a network fault into a signal.
    pub maps_well: bool,
    /// `fallocate` claims blocks without writing them.
    pub preallocates: bool,
    /// A read-back reaches the device.
    pub reads_past_cache: bool,
    /// A file keeps its inode number while it is closed.
    pub stable_inodes: bool,
    /// Space comes back some time after a file is deleted.
    pub frees_late: bool,
    /// No sync makes that happen sooner.
    pub frees_on_timer: bool,
    /// Writing far into a file takes no space for the part before.
    pub has_holes: bool,
    /// How much a file that is cut short may go on holding past its end.
    pub held_past_end: u64,
    /// Other machines use it too, so this one cannot tell who has a file open.
    pub is_networked: bool,
    /// A snapshot may go on holding what is cut from a file.
    pub has_snapshots: bool,
    /// It is an overlay, which shows the files of other folders as its own.
    pub is_layered: bool,
    /// It may be able to insert a range into a file, and a power cut then leaves at most one gap.
    pub may_shift: bool,
}

impl Traits {
    /// Nothing is assumed of a file system that is not known.
    pub const UNKNOWN: Self = Self {
        name: "unknown",
        maps_well: false,
        preallocates: false,
        reads_past_cache: false,
        stable_inodes: true,
        frees_late: false,
        frees_on_timer: false,
        has_holes: false,
        held_past_end: 0,
        is_networked: false,
        has_snapshots: false,
        is_layered: false,
        may_shift: false,
    };
}

/// Whether any program, this one included, has a file open or mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    #[cfg_attr(feature = "portable-io", allow(dead_code))]
    Unused,
    InUse,
    /// None was found, but not every program can be seen from here.
    Unknown,
}

/// How to stop a program that has a model open, and how to find it first.
pub(crate) const STOP_THAT_PROGRAM: &str = if cfg!(windows) {
    "stop that program (Resource Monitor names it, under Associated Handles)"
} else if cfg!(target_os = "macos") {
    "stop that program (`lsof` on the file names it)"
} else {
    "stop that program (`fuser -v` on the file names it)"
};

/// Tells when another process writes to some files.
pub(crate) trait WriteWatch: Send + Sync {
    /// Whether one may have written since the watch began, or since the last call.
    fn saw_another_writer(&self) -> bool;
}
