//! The kernel's list of mounts, which has what `statfs` lacks: the driver, the source and the options.

use std::ffi::OsString;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

// `statfs` names the kind of a mount by such a number.
pub(super) const FAT_MAGIC: u32 = 0x4D44;
pub(super) const EXFAT_MAGIC: u32 = 0x2011_BAB0;
pub(super) const TMPFS_MAGIC: u32 = 0x0102_1994;
pub(super) const RAMFS_MAGIC: u32 = 0x8584_58F6;
pub(super) const OVERLAY_MAGIC: u32 = 0x794C_7630;
pub(super) const FUSE_MAGIC: u32 = 0x6573_5546;

pub(super) struct Mount {
    id: u64,
    pub point: PathBuf,
    /// A FUSE file system may add its driver, as in `fuse.rclone`.
    pub kind: String,
    /// What was mounted, such as a device, a ZFS dataset or an address.
    pub source: PathBuf,
    options: Vec<Vec<u8>>,
}

impl Mount {
    /// The list is empty where `/proc` is not mounted.
    pub fn all() -> Vec<Self> {
        let list = fs::read("/proc/self/mountinfo").unwrap_or_default();
        list.split(|&byte| byte == b'\n').filter_map(Self::parse).collect()
    }

    /// The device of a file would not find its mount, because each subvolume of btrfs and each layer
    /// of an overlay has a device of its own.
    pub fn of(path: &Path) -> Option<Self> {
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
        let id = about.lines().find_map(|line| line.strip_prefix("mnt_id:"))?;
        let id: u64 = id.trim().parse().ok()?;
        Self::all().into_iter().find(|mount| mount.id == id)
    }

    /// A line has the id, three other fields and the mount point. After a dash, it has the kind, the
    /// source and the options.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let path = |field| PathBuf::from(OsString::from_vec(unescape(field)));
        let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let point = path(fields.nth(3)?);
        let mut fields = fields.skip_while(|&field| field != b"-").skip(1);
        let kind = String::from_utf8_lossy(fields.next()?).into_owned();
        let source = path(fields.next()?);
        let options = fields.next()?.split(|&byte| byte == b',').map(unescape).collect();
        Some(Self { id, point, kind, source, options })
    }

    pub fn has_option(&self, wanted: &str) -> bool {
        self.options.iter().any(|option| option == wanted.as_bytes())
    }

    /// The folder that takes what is written to an overlay, as it was named to `mount`.
    pub fn upper_layer(&self) -> Option<PathBuf> {
        let path = self.options.iter().find_map(|option| option.strip_prefix(b"upperdir="))?;
        Some(OsString::from_vec(path.into()).into())
    }
}

/// The kernel writes a space, a comma and the like as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let digits = part.get(..3).and_then(|digits| str::from_utf8(digits).ok());
        match digits.and_then(|digits| u8::from_str_radix(digits, 8).ok()) {
            Some(byte) => bytes.extend([&[byte], &part[3..]].concat()),
            None => bytes.extend([b"\\", part].concat()),
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_with_its_optional_fields_and_its_escapes() {
        let line = br"52 32 0:44 / /my\040models rw shared:1 master:2 - overlay a\b rw,upperdir=/x\054volatile";
        let mount = Mount::parse(line).unwrap();
        assert_eq!((mount.id, &*mount.kind), (52, "overlay"));
        assert_eq!([&*mount.point, &*mount.source], ["/my models", r"a\b"].map(Path::new));
        assert_eq!(mount.upper_layer().unwrap(), Path::new("/x,volatile"));
        assert!(mount.has_option("rw") && !mount.has_option("volatile"));
    }
}
