//! Syncs, with the extra steps that Linux's drivers of FAT32 and exFAT need. Both lack a journal, and
//! keep a file's name and the place of its data in its entries in the folder.

use std::fs::File;
use std::io;
use std::path::Path;

use super::mounts::{EXFAT_MAGIC, FAT_MAGIC};
use super::{fallback, unix};

pub(crate) fn sync(file: &File) -> io::Result<()> {
    write_out_if_fat32(file)?;
    fallback::sync(file)
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    write_out_if_fat32(&File::open(folder)?)?;
    unix::sync_folder(folder)
}

/// On FAT32, the sync of a file stores only its short name, such as `M-0000~1.EDI`. The sync of a
/// folder that was made since the disk was mounted can leave out long names too. A journal that has
/// lost its name would never be found, so the whole volume is written out. That does not flush the
/// drive's cache, so a sync has to follow.
fn write_out_if_fat32(file: &File) -> io::Result<()> {
    if rustix::fs::fstatfs(file).is_ok_and(|about| about.f_type as u32 == FAT_MAGIC) {
        rustix::fs::syncfs(file)?;
    }
    Ok(())
}

/// A rename leaves the file's entry unfinished until the file itself is synced: FAT32's has no data,
/// and exFAT's may have a wrong checksum. If it were stored like that, a power cut would lose the file.
pub(crate) fn complete_rename(new_name: &Path) -> io::Result<()> {
    let is_fat = |magic| [FAT_MAGIC, EXFAT_MAGIC].contains(&magic);
    if !rustix::fs::statfs(new_name).is_ok_and(|about| is_fat(about.f_type as u32)) {
        return Ok(());
    }
    let file = File::open(new_name)?;
    write_out_if_fat32(&file)?;
    file.sync_all()
}
