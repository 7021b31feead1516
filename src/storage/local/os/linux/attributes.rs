//! Extended attributes. A file's access list is one of them.

use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, lgetxattr, llistxattr, lsetxattr};
use rustix::io::Errno;

/// Linux allows no longer list of names, and no longer value.
const LONGEST: usize = 64 << 10;

pub(crate) fn copy_attributes(from: &Path, to: &Path) -> io::Result<()> {
    let (mut names, mut value) = (vec![0; LONGEST], vec![0; LONGEST]);
    let names_len = match llistxattr(from, &mut names[..]) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => return Ok(()),
        listed => listed?,
    };
    // The other kinds belong to the system, which gives a new file its own.
    let is_the_users = |name: &&[u8]| name.starts_with(b"user.") || name.starts_with(b"system.");
    for name in names[..names_len].split(|&byte| byte == 0).filter(is_the_users) {
        let copied = lgetxattr(from, name, &mut value[..])
            .and_then(|len| lsetxattr(to, name, &value[..len], XattrFlags::empty()));
        match copied {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::PERM | Errno::ACCESS | Errno::NODATA) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
