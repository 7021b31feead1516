//! Who may read a file, on systems that have owners and modes.

const READ_BY_ALL: u32 = 0o044;
const READ_AND_WRITE_BY_ALL: u32 = 0o666;
pub(super) const OWNER_ONLY: u32 = 0o600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Permissions {
    /// `None` leaves the file with the user who made it.
    pub user: Option<u32>,
    /// `None` means that there is no group to share the file with.
    pub group: Option<u32>,
    pub mode: u32,
}

impl Permissions {
    /// The permissions for a file that holds the data of all these files. It is `None` if everyone
    /// may read them all, since a new file's usual permissions then give nothing away.
    pub fn strictest(files: impl IntoIterator<Item = Self>) -> Option<Self> {
        let shared = files.into_iter().reduce(|one, other| Self {
            user: one.user.filter(|_| one.user == other.user),
            group: one.group.filter(|_| one.group == other.group),
            mode: one.mode & other.mode,
        })?;
        if shared.mode & READ_BY_ALL == READ_BY_ALL {
            return None;
        }
        // The owner must be able to write, or an interrupted job could not be resumed.
        Some(Self { mode: shared.mode & READ_AND_WRITE_BY_ALL | OWNER_ONLY, ..shared })
    }
}
