//! What kind of file system a path is on, and how much of it this user may use.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::process::geteuid;

use super::mounts::{EXFAT_MAGIC, FAT_MAGIC, FUSE_MAGIC, Mount, OVERLAY_MAGIC, TMPFS_MAGIC};
use super::{backing, durability};
use crate::storage::{Backing, Traits, Volume};

const DISK: Traits = Traits {
    maps_well: true,
    preallocates: true,
    reads_past_cache: true,
    has_holes: true,
    ..Traits::UNKNOWN
};
/// Preallocating here writes every zero, and inode numbers are made up at each look-up.
const FAT: Traits = Traits { preallocates: false, stable_inodes: false, has_holes: false, ..DISK };
const MEMORY: Traits = Traits { reads_past_cache: false, ..DISK };
const RENUMBERING: Traits = Traits { stable_inodes: false, ..Traits::UNKNOWN };

/// By the magic number that `statfs` gives.
const KINDS: &[(u32, Traits)] = &[
    (0xEF53, Traits { name: "ext4", may_shift: true, ..DISK }),
    (0x5846_5342, Traits { name: "xfs", may_shift: true, frees_late: true, ..DISK }),
    // btrfs frees an extent only when none of it is in use, and an extent can be this long.
    (
        0x9123_683E,
        Traits {
            name: "btrfs",
            has_snapshots: true,
            frees_late: true,
            held_past_end: 256 << 20,
            ..DISK
        },
    ),
    (0xF2F5_2010, Traits { name: "f2fs", ..DISK }),
    (0x7366_746E, Traits { name: "ntfs", preallocates: false, has_holes: false, ..DISK }),
    (FAT_MAGIC, Traits { name: "FAT32", ..FAT }),
    (EXFAT_MAGIC, Traits { name: "exFAT", ..FAT }),
    (TMPFS_MAGIC, Traits { name: "tmpfs", ..MEMORY }),
    // What lies beneath an overlay cannot be seen, and may be memory.
    (OVERLAY_MAGIC, Traits { name: "overlay", is_layered: true, may_shift: true, ..MEMORY }),
    // ZFS caches mapped data twice, and its fallocate only tests for 110% of the request.
    (
        0x2FC1_2FC1,
        Traits {
            name: "zfs",
            has_snapshots: true,
            frees_late: true,
            frees_on_timer: true,
            has_holes: true,
            ..Traits::UNKNOWN
        },
    ),
    (
        0x6969,
        Traits {
            name: "nfs",
            has_snapshots: true,
            frees_late: true,
            has_holes: true,
            is_networked: true,
            ..Traits::UNKNOWN
        },
    ),
    (0xFF53_4D42, Traits { name: "smb", is_networked: true, ..RENUMBERING }),
    (0xFE53_4D42, Traits { name: "smb", is_networked: true, ..RENUMBERING }),
    (0x0102_1997, Traits { name: "9p", is_networked: true, ..RENUMBERING }),
    (FUSE_MAGIC, Traits { name: "fuse", ..RENUMBERING }),
];

pub(crate) fn traits(file: &File) -> io::Result<Traits> {
    Ok(traits_by_magic(rustix::fs::fstatfs(file)?.f_type as u32))
}

pub(super) fn is_overlay(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|about| about.f_type as u32 == OVERLAY_MAGIC)
}

pub(super) fn is_fuse(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|about| about.f_type as u32 == FUSE_MAGIC)
}

fn traits_by_magic(magic: u32) -> Traits {
    KINDS.iter().find(|kind| kind.0 == magic).map_or(Traits::UNKNOWN, |kind| kind.1)
}

pub(crate) fn volume(path: &Path) -> io::Result<Volume> {
    let (volume, magic) = (super::posix_volume(path)?, rustix::fs::statfs(path)?.f_type as u32);
    let available = volume.available.into_iter().chain(left_in_quota(path)).min();
    let mut traits = traits_by_magic(magic);
    // Every FUSE file system has the same magic number, so only the list of mounts names its driver.
    let fuse = if magic == FUSE_MAGIC { Mount::of(path) } else { None };
    let driver = fuse.as_ref().map(|mount| &*mount.kind);
    if driver == Some("fuse.zfs") {
        traits = Traits { name: "zfs", has_snapshots: true, frees_late: true, ..traits };
    }
    let backing = match driver {
        Some("fuse.mergerfs") => backing::of_pool(path, &volume.mount_point),
        _ if durability::is_in_memory(path) => Backing::Memory,
        // The host's own folders are shared over 9p or FUSE, and are not in the image.
        _ if traits.maps_well && *backing::HAS_DISK_IMAGE => Backing::DiskImage,
        _ => Backing::Disk,
    };
    Ok(Volume { traits, available, backing, ..volume }.with_fat32_limit(magic == FAT_MAGIC))
}

/// Bytes left under this user's hard quota. Project and ZFS dataset quotas show in `statvfs`
/// already; a quota that cannot be asked for here (before Linux 5.14) fails the preallocation.
fn left_in_quota(path: &Path) -> Option<u64> {
    let user = geteuid();
    if user.is_root() {
        return None;
    }
    let file = File::open(path).ok()?;
    let command = libc::QCMD(libc::Q_GETQUOTA, libc::USRQUOTA);
    // SAFETY: all zeros is a valid `dqblk`, which is what Q_GETQUOTA writes through the pointer.
    let (status, quota) = unsafe {
        let mut quota: libc::dqblk = std::mem::zeroed();
        let (fd, user) = (file.as_raw_fd(), user.as_raw());
        (libc::syscall(libc::SYS_quotactl_fd, fd, command, user, &raw mut quota), quota)
    };
    let limit = quota.dqb_bhardlimit.saturating_mul(1024);
    (status == 0 && limit > 0).then(|| limit.saturating_sub(quota.dqb_curspace))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::SizeLimit;

    #[test]
    fn fat32_files_stop_one_byte_short_of_4_gib() {
        let limit = |own, magic| {
            let volume = Volume { longest_file: own, ..volume(Path::new(".")).unwrap() };
            volume.with_fat32_limit(magic as u32 == FAT_MAGIC).longest_file
        };
        assert_eq!(limit(None, libc::MSDOS_SUPER_MAGIC), Some(((4 << 30) - 1, SizeLimit::Fat32)));
        assert_eq!(
            limit(Some((512, SizeLimit::Ulimit)), libc::MSDOS_SUPER_MAGIC),
            Some((512, SizeLimit::Ulimit))
        );
        assert_eq!(limit(None, libc::EXT4_SUPER_MAGIC), None);
    }
}
