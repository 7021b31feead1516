//! Pools of disks and the disk images of virtual machines, whose free space is not what it seems.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{major, minor};

use super::posix_volume;
use crate::storage::{Backing, Volume};

/// WSL 2 and Docker Desktop keep Linux's disk in a file on the host. Each has a kernel of its own.
pub(super) static HAS_DISK_IMAGE: LazyLock<bool> = LazyLock::new(|| {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    ["microsoft-standard", "WSL2", "linuxkit"].iter().any(|name| release.contains(name))
});

/// `volume` is a FUSE file system, and `path` is on it.
pub(super) fn of_fuse(path: &Path, volume: &Volume) -> Backing {
    if !has_fuse_driver(volume.device, "mergerfs") {
        return Backing::Disk;
    }
    // In a container, the pool may be there without its settings or its disks.
    let Some(branches) = branches(path, volume) else {
        return Backing::Pool { most_free_on_one_disk: None };
    };
    let disks: HashSet<_> = branches.iter().map(|branch| branch.volume.device).collect();
    if disks.len() == 1 {
        return Backing::Disk;
    }
    let takers = branches.iter().filter(|branch| branch.takes_new_files);
    Backing::Pool { most_free_on_one_disk: takers.filter_map(|b| b.volume.available).max() }
}

/// Every FUSE file system has the same magic number, so only the list of mounts names its driver.
pub(super) fn has_fuse_driver(device: u64, driver: &str) -> bool {
    let kind = format!(" - fuse.{driver} ");
    let device = format!("{}:{}", major(device), minor(device));
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&mounts)
        .lines()
        .any(|line| line.split(' ').nth(2) == Some(&device) && line.contains(&kind))
}

/// One of the folders that a pool shows as one.
struct Branch {
    volume: Volume,
    /// Whether a new file in the folder that was asked about may go here.
    takes_new_files: bool,
}

fn branches(path: &Path, pool: &Volume) -> Option<Vec<Branch>> {
    let setting = |name: &str| {
        let mut value = vec![0; 64 << 10];
        let len =
            rustix::fs::getxattr(pool.mount_point.join(".mergerfs"), name, &mut value).ok()?;
        String::from_utf8(value[..len].into()).ok()
    };
    // The "existing path" policies use only the branches that have the folder already.
    let needs_folder = setting("user.mergerfs.func.create")?.starts_with("ep");
    let real_path = fs::canonicalize(path).ok()?;
    let in_pool = real_path.strip_prefix(&pool.mount_point).ok()?;
    let branch = |entry: &str| {
        let (root, mode) = entry.rsplit_once('=')?;
        let has_folder = Path::new(root).join(in_pool).exists();
        let takes_new_files = mode.starts_with("RW") && (has_folder || !needs_folder);
        Some(Branch { volume: posix_volume(root.as_ref()).ok()?, takes_new_files })
    };
    setting("user.mergerfs.branches")?.split(':').map(branch).collect()
}
