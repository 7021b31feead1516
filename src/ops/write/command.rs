//! What a command that writes asks for, as far as that can be told without its model.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::engine::Engine;
use crate::error::{IoContext, Result};
use crate::job::journal::{Job, Layout, Verb, is_same_place, journal_path};
use crate::model::edits::ChangeFlags;
use crate::ops::write_options::WriteOptions;
use crate::storage::{FileKind, FileSystem, folder_of};

/// Where the outputs of a run go.
pub(crate) struct Destination {
    /// The merged file, or the prefix of the shards.
    pub name: PathBuf,
    pub may_create_folder: bool,
}

/// Whether `-o` names a folder: one that exists, or by how it is written.
pub(crate) fn is_folder(fs: &dyn FileSystem, path: &Path) -> bool {
    let written = path.as_os_str().as_encoded_bytes();
    written.last().is_some_and(|&last| std::path::is_separator(last.into()))
        || written.ends_with(b"/.")
        || path.file_name().is_none()
        || fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::Folder)
}

#[derive(Clone, Copy)]
pub(crate) struct OutputRequest<'a> {
    pub verb: Verb,
    pub layout: Layout,
    pub change_flags: &'a ChangeFlags,
    /// This says where a model with a given name would go. It is `None` for a stream.
    pub destination: Option<&'a dyn Fn(&OsStr) -> Destination>,
    /// Whether the user said where the outputs go.
    pub names_output: bool,
    pub expect_tensors: Option<u64>,
}

impl OutputRequest<'_> {
    /// The folder that the outputs go into.
    pub fn folder(&self) -> PathBuf {
        let example = self.destination.map(|destination| destination("model.gguf".as_ref()).name);
        example.as_deref().map_or(Path::new("."), folder_of).into()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Command<'a> {
    pub engine: Engine<'a>,
    pub options: &'a WriteOptions,
    pub output: OutputRequest<'a>,
}

impl Command<'_> {
    /// Whether this command would put a model with this name where `job` puts its outputs.
    pub fn has_destination_of(&self, job: &Job, merged_name: &OsStr) -> Result<bool> {
        let Some(destination) = self.output.destination else { return Ok(false) };
        let journal = journal_path(&destination(merged_name).name);
        is_same_place(self.engine.fs, &journal, &job.journal).or_cannot("check", &journal)
    }
}
