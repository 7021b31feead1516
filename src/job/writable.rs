//! The permission to change a file. No other code can reach the half of `storage` that writes.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use super::metadata::Metadata;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::record::{OwnFile, is_remnant_of};
use crate::storage::{
    FileSystem, HasKey, IoMode, Lock, Open, Sink, Writer, folder_of, if_exists, write_verified,
};
use crate::{Code, Finding};

/// Its field is private, so only this file can reach the half of `storage` that writes.
pub(crate) struct WriteKey(());

impl HasKey for dyn Writer {
    type Key = WriteKey;
}

fn writer<'a>(fs: &'a dyn FileSystem, path: &Path) -> io::Result<&'a dyn Writer> {
    fs.writer(path, WriteKey(()))
}

/// What a run means to do with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Give this name to a new file, in the place of any file that has it.
    Replace,
    /// The same, with the bytes that the file should have had. A store's blob allows that.
    Refill,
    /// Remove the name. The caller holds the lock on the first file of the model.
    Delete,
    /// Write other bytes into the file.
    Overwrite,
    /// Write the bytes into the file that it should have had. A store's blob allows that.
    Mend,
    /// Begin to move bytes out of the file. The caller holds the lock on the first file of the model.
    Move,
    /// Go on with that, or move them back. Only what would harm other files forbids it, because the
    /// model stays in pieces until its job has ended.
    MoveOn,
    /// Give new text to a small file that is no model, such as a checksum list.
    Renew,
}

impl Access {
    pub(super) fn writes_into_file(self) -> bool {
        matches!(self, Self::Overwrite | Self::Mend | Self::Move | Self::MoveOn)
    }

    /// The words for a message: what cannot be done, as a verb and as its participle.
    pub(super) fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Replace | Self::Refill => ("replace", "replaced"),
            Self::Delete => ("delete", "deleted"),
            Self::Overwrite | Self::Mend => ("write to", "changed in place"),
            Self::Move | Self::MoveOn => ("write to", "moved in place"),
            Self::Renew => ("renew", "renewed"),
        }
    }
}

/// A user's file that [`claim`](super::claim) has found safe to change. Only `commit` and `release` can
/// take its bytes away.
pub(crate) struct Writable<'a> {
    pub(super) fs: &'a dyn FileSystem,
    path: PathBuf,
    access: Access,
    /// This keeps other runs away from the file.
    pub lock: Option<Lock>,
    /// Whether a program that gguf cannot see may have the file open.
    pub may_be_in_use: bool,
}

impl<'a> Writable<'a> {
    pub(super) fn new(fs: &'a dyn FileSystem, path: &Path, access: Access) -> Self {
        Self { fs, path: path.to_owned(), access, lock: None, may_be_in_use: false }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn open(&self, io: IoMode) -> Result<Box<dyn Sink>> {
        assert!(self.access.writes_into_file(), "the file was claimed for something else");
        let how = if self.access == Access::Mend { Open::UpdateReadOnly } else { Open::Update };
        self.open_sink(how, io).or_cannot("open", &self.path)
    }

    /// For a run that claims more files than a process may open, or that takes the lock itself.
    pub fn without_lock(self) -> Self {
        Self { lock: None, ..self }
    }

    /// The path must not exist. A failure leaves no file.
    pub fn create(&self, metadata: &Metadata) -> Result<Box<dyn Sink>> {
        let sink = self.open_sink(metadata.way_to_create(), IoMode::Buffered);
        let sink = sink.or_cannot("create", &self.path)?;
        self.keep_only_if(metadata.give_to(&*sink, &self.path))?;
        Ok(sink)
    }

    /// Removes a file that this run has just made, if its first step has failed. A later run could not
    /// tell it from a user's. If the removal fails too, the first failure is the one worth reporting.
    fn keep_only_if<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|_| drop(self.unlink()))
    }

    /// Gives a small file new bytes, or makes it. After a crash it is either the old or the new one.
    pub fn replace_with(&self, bytes: &[u8], metadata: &Metadata) -> Result<()> {
        self.write_whole(bytes, self.fs.exists(&self.path)?, metadata)
    }

    /// The same, but unless `replaces` is set, the name must be free.
    pub fn write_whole(&self, bytes: &[u8], replaces: bool, metadata: &Metadata) -> Result<()> {
        let partial = own_file(self.fs, &OwnFile::Partial.of(&self.path));
        if check_partial_of(self.fs, &self.path, bytes)? {
            partial.remove()?;
        }
        let fill = |sink: &dyn Sink| write_verified(sink, partial.path(), 0, bytes);
        self.replace_through([partial.path().to_owned()], replaces, metadata, fill)
    }

    /// Makes a file under the first of the `temporary_names` that is free, has `fill` write and sync it, and gives it this name.
    pub fn replace_through<T>(
        &self,
        temporary_names: impl IntoIterator<Item = PathBuf>,
        replaces: bool,
        metadata: &Metadata,
        fill: impl FnOnce(&dyn Sink) -> Result<T>,
    ) -> Result<T> {
        let mut names = temporary_names.into_iter().peekable();
        let (temporary, sink) = loop {
            let temporary =
                Self::new(self.fs, &names.next().expect("there is a name"), Access::Overwrite);
            match temporary.create(metadata) {
                // Another run, or the user, has this name.
                Err(_) if names.peek().is_some() && self.fs.exists(&temporary.path)? => {}
                created => break (temporary, created?),
            }
        };
        let filled = fill(&*sink);
        drop(sink);
        let filled = temporary.keep_only_if(filled)?;
        temporary
            .keep_only_if(temporary.rename(&self.path, replaces).or_cannot("write", &self.path))?;
        self.fs.sync_folder(folder_of(&self.path)).map_err(|error| {
            Finding::io("sync the folder of", &self.path, &error)
                .detail("the file was written, but a power failure could still undo that")
        })?;
        Ok(filled)
    }

    /// Gives the file another name, which must be free. The permission goes with it.
    pub fn move_to(&mut self, free_name: &Path) -> io::Result<()> {
        self.rename(free_name, false)?;
        self.path = free_name.to_owned();
        Ok(())
    }

    fn open_sink(&self, how: Open, io: IoMode) -> io::Result<Box<dyn Sink>> {
        writer(self.fs, &self.path)?.open_sink(&self.path, how, io)
    }

    pub(super) fn rename(&self, to: &Path, replaces: bool) -> io::Result<()> {
        writer(self.fs, to)?.rename(&self.path, to, replaces)
    }

    pub(super) fn unlink(&self) -> io::Result<()> {
        writer(self.fs, &self.path)?.remove(&self.path)
    }
}

/// A file with one of our own suffixes, which no output may have. Its engine knows when it is of no more
/// use, and how to tell it from a user's file that has the same name.
pub(crate) struct OwnWritable<'a>(Writable<'a>);

pub(crate) fn own_file<'a>(fs: &'a dyn FileSystem, path: &Path) -> OwnWritable<'a> {
    let access = match OwnFile::named(path).expect("a user's file has to be claimed") {
        // It has the mode of the file that it is to replace, which may be read-only.
        OwnFile::RepairOutput | OwnFile::DownloadOutput => Access::Mend,
        _ => Access::Overwrite,
    };
    OwnWritable(Writable::new(fs, path, access))
}

impl<'a> Deref for OwnWritable<'a> {
    type Target = Writable<'a>;

    fn deref(&self) -> &Writable<'a> {
        &self.0
    }
}

impl<'a> From<OwnWritable<'a>> for Writable<'a> {
    fn from(own: OwnWritable<'a>) -> Self {
        own.0
    }
}

impl OwnWritable<'_> {
    /// Opens the file to add to it. All that follows `len` is cut off.
    pub fn open_after(&self, len: u64) -> Result<Box<dyn Sink>> {
        let sink = self.open(IoMode::Buffered)?;
        sink.set_len(len).or_cannot("write", &self.path).map(|()| sink)
    }

    /// Makes the file, and has `begin` take its first steps. A failure leaves no file.
    pub fn create_and<T>(
        &self,
        metadata: &Metadata,
        begin: impl FnOnce(Box<dyn Sink>) -> Result<T>,
    ) -> Result<T> {
        let sink = self.create(metadata)?;
        self.keep_only_if(begin(sink))
    }

    /// Makes the file with these bytes, verified.
    pub fn create_with(&self, bytes: &[u8]) -> Result<Box<dyn Sink>> {
        let write =
            |sink: Box<dyn Sink>| write_verified(&*sink, &self.path, 0, bytes).map(|()| sink);
        self.create_and(&Metadata::default(), write)
    }

    /// It is no failure if the file is gone already.
    pub fn remove(&self) -> Result<()> {
        if_exists(self.unlink()).or_cannot("remove", &self.path).map(drop)
    }

    pub fn remove_durably(&self) -> Result<()> {
        self.remove()?;
        self.fs.sync_folder_of(&self.path)
    }

    /// Gives the file a name that must be free.
    pub fn rename_to(&self, free_name: &Path) -> io::Result<()> {
        self.rename(free_name, false)
    }

    pub fn rename_over(&self, other: &OwnWritable<'_>) -> Result<()> {
        self.rename(&other.path, true).or_cannot("write", &other.path)
    }
}

/// Returns whether the small file at `path` has a `.partial`. It fails unless that is what a crash has
/// left of a write of `bytes`, perhaps with an earlier checksum or an earlier time in them.
pub(crate) fn check_partial_of(fs: &dyn FileSystem, path: &Path, bytes: &[u8]) -> Result<bool> {
    let partial = &OwnFile::Partial.of(path);
    let found = if_exists(fs.read_start(partial, bytes.len() as u64 + 1));
    let Some(mut found) = found.or_cannot("read", partial)? else { return Ok(false) };
    for (byte, expected) in found.iter_mut().zip(bytes) {
        if byte.is_ascii_hexdigit() && expected.is_ascii_hexdigit() {
            *byte = *expected;
        }
    }
    if !is_remnant_of(&found, bytes) {
        return Err(Finding::in_the_way(partial).hint("move it away").into());
    }
    Ok(true)
}

/// Makes a folder, and those above it that are missing.
pub(crate) fn create_folders(fs: &dyn FileSystem, folder: &Path) -> Result<()> {
    if folder.file_name().is_none() || fs.target(folder)?.is_some() {
        return Ok(());
    }
    create_folders(fs, folder_of(folder))?;
    writer(fs, folder)
        .and_then(|writer| writer.create_folder(folder))
        .or_cannot("create", folder)?;
    fs.sync_folder_of(folder)
}

/// Removes up to `count` folders, from this one upwards. A folder that holds anything stays.
pub(crate) fn remove_empty_folders(fs: &dyn FileSystem, folder: &Path, count: usize) {
    for folder in folder.ancestors().take(count) {
        let remove = || writer(fs, folder)?.remove_folder(folder);
        if folder.file_name().is_none() || remove().is_err() {
            return;
        }
    }
}

/// The first name for a file of this kind beside `file` that no other file has.
pub(crate) fn first_free_name(fs: &dyn FileSystem, kind: OwnFile, file: &Path) -> Result<PathBuf> {
    for path in kind.series(file) {
        if fs.entry(&path)?.is_none() {
            return Ok(path);
        }
    }
    unreachable!("the series has no end")
}

/// Makes way for the undo file of a new `file`, and returns the warning. The one that is there may have the
/// only copy of a header, and its model may only have been moved.
pub(crate) fn set_aside_undo_file(fs: &dyn FileSystem, file: &Path) -> Result<Finding> {
    let (undo, aside) =
        (&OwnFile::EditUndo.of(file), first_free_name(fs, OwnFile::EditUndo, file)?);
    own_file(fs, undo).rename_to(&aside).or_cannot("rename", undo)?;
    let aside = Escaped::path(&aside);
    let predicate = format!("belonged to an earlier file of that name, and is now called {aside}");
    let warning = Finding::about(undo, Code::UndoLost, predicate);
    Ok(warning.hint("delete it, unless you still have that file").into_warning())
}
