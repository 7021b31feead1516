//! File systems that are made of folders in a sandbox. They need root.

use std::process::Child;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Sandbox;

/// A script that brings the free space of the current folder up to date. A sync does not make ZFS
/// count, and ZFS holds freed blocks back for two more transactions. On NFS, a sync goes on failing
/// after a write has found the disk full.
pub const SETTLE: &str = "case $(stat -f -c %T .) in
    zfs) zpool sync && zpool sync && zpool sync ;;
    nfs) sync ;;
    *) sync -f . ;;
esac";

/// Unmounted when it is dropped.
pub struct Mount<'a> {
    sandbox: &'a Sandbox,
    at: String,
}

impl<'a> Mount<'a> {
    /// `command` mounts something at the folder that is added to its end.
    #[track_caller]
    pub fn new(sandbox: &'a Sandbox, at: &str, command: &str) -> Self {
        sandbox.shell(&format!("mkdir -p {at} && {command} {at}")).ok();
        Self { sandbox, at: at.into() }
    }

    pub fn tmpfs(sandbox: &'a Sandbox, at: &str, size: &str) -> Self {
        Self::new(sandbox, at, &format!("mount -t tmpfs -o size={size} none"))
    }

    /// A second view of `folder`, with other inode numbers and with times in whole seconds. The
    /// SFTP server is run directly, so no network is used.
    pub fn sshfs(sandbox: &'a Sandbox, folder: &str, at: &str, more_options: &str) -> Self {
        sandbox.write("ssh", "#!/bin/sh\nexec /usr/lib/openssh/sftp-server\n");
        let options = format!("ssh_command=$PWD/ssh{more_options}");
        let mount = format!("chmod +x ssh && sshfs -o {options} local:$PWD/{folder} >&- 2>&-");
        Self::new(sandbox, at, &mount)
    }

    /// As in a container: `image/` is the lower layer, and `upper/` takes what is written.
    pub fn overlay(sandbox: &'a Sandbox, at: &str) -> Self {
        Self::overlay_with(sandbox, at, "")
    }

    pub fn overlay_with(sandbox: &'a Sandbox, at: &str, more_options: &str) -> Self {
        let layers = format!("lowerdir=image,upperdir=upper,workdir=work{more_options}");
        Self::new(
            sandbox,
            at,
            &format!("mkdir -p image upper work && mount -t overlay x -o {layers}"),
        )
    }

    pub fn mergerfs(sandbox: &'a Sandbox, branches: &[&str], at: &str) -> Self {
        let branches: Vec<_> = branches.iter().map(|branch| format!("$PWD/{branch}")).collect();
        Self::new(sandbox, at, &format!("mergerfs -o minfreespace=1M {}", branches.join(":")))
    }
}

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        self.sandbox.shell(&format!("umount {0} || umount -l {0}", self.at));
    }
}

/// A ZFS pool in an image file, which zfs-fuse mounts at `disk/`.
pub struct ZfsPool<'a> {
    sandbox: &'a Sandbox,
    daemon: Child,
    _only_pool: MutexGuard<'static, ()>,
}

/// A machine can have only one zfs-fuse daemon, so the tests that need it take turns.
static ZFS_DAEMON: Mutex<()> = Mutex::new(());

impl<'a> ZfsPool<'a> {
    /// The pool is destroyed at the end, so its name must not be that of anyone else's pool.
    pub fn name() -> String {
        format!("gguf-test-{}", std::process::id())
    }

    pub fn new(sandbox: &'a Sandbox) -> Self {
        let only_pool = ZFS_DAEMON.lock().unwrap_or_else(PoisonError::into_inner);
        // If the machine runs the daemon as a service, this one exits, and the service is used.
        let daemon = sandbox.command("zfs-fuse").args(["--no-daemon", "--no-kstat-mount"]).spawn();
        let daemon = daemon.expect("zfs-fuse is installed");
        let pool = Self { sandbox, daemon, _only_pool: only_pool };
        let create = format!(
            "for try in $(seq 100); do zpool list && break; sleep 0.1; done
             truncate -s 320M image && zpool create -o cachefile=none -m $PWD/disk {} $PWD/image",
            Self::name()
        );
        sandbox.shell(&create).ok();
        pool
    }
}

impl Drop for ZfsPool<'_> {
    fn drop(&mut self) {
        self.sandbox.shell(&format!("zpool destroy -f {} || umount -l disk", Self::name()));
        let _ = self.daemon.kill();
        let _ = self.daemon.wait();
    }
}
