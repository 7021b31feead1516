//! All that a user could notice about the files below a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::contents::SECRET;

const ACL: &str = "system.posix_acl_access";

/// Who may use a file, and its extended attributes. Its ACL is one of those.
#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    pub mode: u32,
    pub owner: (u32, u32),
    pub attributes: BTreeMap<String, Vec<u8>>,
}

impl Metadata {
    /// Follows a link.
    pub fn of(path: &Path) -> Option<Self> {
        let stat = fs::metadata(path).ok()?;
        let mut names = [0; 1024];
        let len = rustix::fs::listxattr(path, &mut names[..]).unwrap_or(0);
        let mut attributes = BTreeMap::new();
        for name in str::from_utf8(&names[..len]).unwrap().split_terminator('\0') {
            let mut value = [0; 1024];
            let len = rustix::fs::getxattr(path, name, &mut value[..]).unwrap();
            attributes.insert(name.to_owned(), value[..len].to_vec());
        }
        Some(Self { mode: stat.mode() & 0o777, owner: (stat.uid(), stat.gid()), attributes })
    }

    pub fn is_more_readable_than(&self, other: &Self) -> bool {
        let readers = |m: &Self| (m.mode & 0o044, m.owner.1, m.attributes.get(ACL).cloned());
        let (is_private, other_is_public) = (self.mode & 0o044 == 0, other.mode & 0o004 != 0);
        !is_private && !other_is_public && readers(self) != readers(other)
    }
}

#[derive(Clone, PartialEq)]
pub enum Entry {
    File(Vec<u8>, Metadata),
    Link(PathBuf),
}

impl Entry {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::File(bytes, _) => bytes,
            Self::Link(_) => &[],
        }
    }

    pub fn holds_part_of_a_model(&self) -> bool {
        memchr::memmem::find(self.bytes(), SECRET.as_bytes()).is_some()
    }
}

/// The files and links, by their paths from the folder.
#[derive(Clone, Default, PartialEq)]
pub struct Snapshot(pub BTreeMap<String, Entry>);

impl Snapshot {
    pub fn of(root: &Path) -> Self {
        let (mut entries, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
        while let Some(folder) = folders.pop() {
            for found in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                let (path, kind) = (found.path(), found.file_type().unwrap());
                let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
                // NFS gives this name to a deleted file until it is closed.
                if found.file_name().as_encoded_bytes().starts_with(b".nfs") {
                    continue;
                }
                if kind.is_dir() {
                    folders.push(path);
                } else if kind.is_symlink() {
                    entries.insert(name, Entry::Link(fs::read_link(&path).unwrap()));
                } else {
                    let (bytes, metadata) =
                        (fs::read(&path).unwrap(), Metadata::of(&path).unwrap());
                    entries.insert(name, Entry::File(bytes, metadata));
                }
            }
        }
        Self(entries)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The names that were added, changed or removed.
    pub fn changes_since(&self, earlier: &Self) -> BTreeSet<String> {
        let names = self.names().chain(earlier.names());
        names.filter(|&name| self.0.get(name) != earlier.0.get(name)).cloned().collect()
    }

    /// Leaves out what a killed run may leave although it has no job: its lock files, and a journal
    /// that it has only just made. The next run may remove those.
    pub fn without_remnants(&self) -> Self {
        let (mut rest, journals) = (self.clone(), self.journals());
        let is_empty_journal =
            |name: &String| name.ends_with("journal") && !journals.contains(&name);
        rest.0.retain(|name, _| !name.ends_with("-lock") && !is_empty_journal(name));
        rest
    }

    /// The changes that a verb must not make when it meets a job. It may remove remnants, and it may
    /// mark the journal of an edit as whole.
    pub fn interference_since(&self, earlier: &Self) -> BTreeSet<String> {
        let len_in = |files: &Self, name: &str| files.0.get(name).map(|file| file.bytes().len());
        let is_marked = |name: &str| {
            name.ends_with(".edit-journal") && len_in(self, name) == len_in(earlier, name)
        };
        let mut changes = self.without_remnants().changes_since(&earlier.without_remnants());
        changes.retain(|name| !is_marked(name));
        changes
    }

    /// The journals that hold more than their signature. Each of them is an unfinished job.
    pub fn journals(&self) -> Vec<&String> {
        let is_begun =
            |name: &&String| name.ends_with("journal") && self.0[*name].bytes().len() > 32;
        self.names().filter(is_begun).collect()
    }
}
