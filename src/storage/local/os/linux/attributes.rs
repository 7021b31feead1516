//! Extended attributes. A file's access list is one of them.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr, listxattr};
use rustix::io::Errno;

use crate::storage::Attributes;

/// Linux allows no longer list of names, and no longer value.
const LONGEST: usize = 64 << 10;
const POSIX_ACCESS_LIST: &[u8] = b"system.posix_acl_access";

pub(crate) fn attributes(path: &Path) -> io::Result<Attributes> {
    let (mut names, mut value) = (vec![0; LONGEST], vec![0; LONGEST]);
    let mut found = Attributes::default();
    let names_len = match listxattr(path, &mut names[..]) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => return Ok(found),
        listed => listed?,
    };
    for name in names[..names_len].split(|&byte| byte == 0) {
        let kind = match name {
            POSIX_ACCESS_LIST | b"system.nfs4_acl" => &mut found.access_list,
            _ if name.starts_with(b"user.") => &mut found.of_user,
            // The other kinds belong to the system, which gives a new file its own.
            _ => continue,
        };
        match getxattr(path, name, &mut value[..]) {
            Ok(len) => drop(kind.insert(name.into(), value[..len].into())),
            Err(Errno::OPNOTSUPP | Errno::PERM | Errno::ACCESS | Errno::NODATA) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(found)
}

pub(crate) fn set_attributes(file: &File, attributes: &Attributes) -> io::Result<bool> {
    let set = |name: &[u8], value| match fsetxattr(file, name, value, XattrFlags::empty()) {
        Ok(()) => Ok(true),
        // This file system cannot store it, or the file belongs to another user.
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::PERM | Errno::ACCESS) => Ok(false),
        Err(Errno::INVAL | Errno::TOOBIG | Errno::RANGE) => Ok(false),
        Err(error) => Err(error),
    };
    // These come first, because the access list may take away the right to set them.
    for (name, value) in &attributes.of_user {
        set(name, value)?;
    }
    let mut has_access_list = true;
    for (name, value) in &attributes.access_list {
        has_access_list &= set(name, value)?;
    }
    Ok(has_access_list)
}

pub(crate) fn remove_access_list(file: &File) -> io::Result<()> {
    match fremovexattr(file, POSIX_ACCESS_LIST) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::NODATA | Errno::PERM | Errno::ACCESS) => {
            Ok(())
        }
        removed => Ok(removed?),
    }
}

/// These are the flags that `chattr +i` and `chattr +a` set.
pub(crate) fn is_immutable(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty()).is_ok_and(|found| {
        found.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND)
    })
}
