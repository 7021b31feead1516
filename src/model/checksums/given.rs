//! The list that the user gave with `--checksums`.

use std::path::Path;

use super::list::OpenList;
use super::{ChecksumList, Manifest, read_lines};
use crate::model::Candidate;
use crate::model::remote::without_secrets;
use crate::storage::{FileSystem, is_address};
use crate::{Code, Finding};

/// The list is read once, as it may be a pipe.
pub(crate) struct GivenList {
    pub(super) list: OpenList,
    manifest: Option<Manifest>,
    /// It covers some model of this run, so it need not cover each.
    pub(super) is_shared: bool,
}

impl GivenList {
    pub fn read(fs: &dyn FileSystem, path: &Path) -> Result<Self, Finding> {
        if is_address(path) {
            let problem =
                Finding::about(&without_secrets(path), Code::Usage, "is not a local file");
            return Err(problem.hint("download the list, or give it as <(curl -L ...)"));
        }
        let lines = read_lines(fs, path)?;
        let list = OpenList { path: path.to_owned(), content: ChecksumList::parse(&lines) };
        Ok(Self { list, manifest: Manifest::parse(path, &lines), is_shared: false })
    }

    pub fn share_among(&mut self, models: &[Candidate]) {
        let mut files = models.iter().flat_map(|model| &model.paths);
        self.is_shared = files.any(|file| self.list.content.look_up(file) != Ok(None));
    }

    /// A list may have lines for files, for tensors, or both.
    pub fn is_about_files(&self) -> bool {
        self.manifest.is_none() || !self.list.content.is_empty()
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.manifest.as_ref()
    }
}
