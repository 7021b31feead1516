//! The files and addresses that values come from. Each is read once, however many models get its
//! value, because a pipe has nothing the second time and a server may have another version by then.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::templates::{Templates, read_templates};
use super::text::read_content;
use crate::Finding;
use crate::error::Result;
use crate::source::Overlay;

type Remembered<T> = RefCell<HashMap<PathBuf, Result<T>>>;

#[derive(Default)]
pub(crate) struct Sources {
    contents: Remembered<Rc<Vec<u8>>>,
    templates: Remembered<(Templates, Vec<Finding>)>,
}

impl Sources {
    pub(super) fn content(&self, fs: &Overlay<'_>, path: &Path) -> Result<Rc<Vec<u8>>> {
        let read = || read_content(fs, path).map(Rc::new);
        self.contents.borrow_mut().entry(path.into()).or_insert_with(read).clone()
    }

    /// The templates, and warnings about their source.
    pub(super) fn templates(
        &self,
        fs: &Overlay<'_>,
        source: &Path,
    ) -> Result<(Templates, Vec<Finding>)> {
        let read = || {
            let mut warnings = Vec::new();
            read_templates(fs, source, &mut warnings).map(|templates| (templates, warnings))
        };
        self.templates.borrow_mut().entry(source.into()).or_insert_with(read).clone()
    }
}
