//! Writes a file that is not a model, so that it is either whole or absent.

use std::io::{self, Write};
use std::path::Path;

use crate::discover::is_named_as_model_data;
use crate::error::{IoContext, Result};
use crate::job::{Access, Claimant, Metadata, claim, lack_of_space, output_exists};
use crate::model::Model;
use crate::remedy::{Flag, phrase};
use crate::storage::{FileKind, FileSystem, Stat, folder_of};
use crate::{Code, Error, Finding};

pub(crate) struct Export<'a> {
    pub fs: &'a dyn FileSystem,
    /// None of its files may be written over.
    pub model: &'a Model,
    /// `None` is standard output.
    pub path: Option<&'a Path>,
    pub force: bool,
}

impl Export<'_> {
    /// `produce` is given the writer, and its name for messages. Returns how many bytes it wrote.
    pub fn write(
        &self,
        least_len: u64,
        produce: impl FnOnce(&mut (dyn Write + Send), &Path) -> Result<()>,
    ) -> Result<u64> {
        let fs = self.fs;
        let Some(path) = self.path else {
            let name = Path::new("standard output");
            let (mut stdout, stat) = fs.stdout().or_cannot("write to", name)?;
            self.check_is_no_input(&stat)?;
            self.check_is_no_neighbour(&stat)?;
            let mut out = Appender { len: 0, append: |_, bytes: &[u8]| stdout.write_all(bytes) };
            return produce(&mut out, name).map(|()| out.len);
        };
        let replaces = self.check_output(path, least_len)?;
        Claimant::near(fs, &[path.into()], &[])?.check_output(path, replaces)?;
        let mut output = claim(fs, path, Access::Replace)?;
        // Windows cannot replace a file that is open, and a lock keeps it open.
        output.lock.take_if(|_| cfg!(windows));
        let sources = self.model.files.iter().map(|file| (&*file.path, file.stat.permissions));
        let metadata = Metadata::of_sources(fs, sources)?;
        // These names do not depend on the output's, which may be as long as a name can be.
        let names =
            (1..).map(|number: u64| path.with_file_name(format!("gguf-extract-{number}.tmp")));
        output.replace_through(names, replaces, &metadata, |sink| {
            let append = |offset, bytes: &[u8]| sink.write_at(offset, bytes);
            let mut out = Appender { len: 0, append };
            produce(&mut out, path)?;
            sink.sync().or_cannot("sync", path).map(|()| out.len)
        })
    }

    pub fn failure(path: &Path, error: &io::Error) -> Error {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return Finding::pipe_closed().into();
        }
        Finding::io("write", path, error).into()
    }

    fn check_is_no_input(&self, output: &Stat) -> Result<()> {
        let Some(input) = self.model.files.iter().find(|input| input.stat.is_same_file(output))
        else {
            return Ok(());
        };
        let problem = Finding::about(
            &input.path,
            Code::OutputIsInput,
            "is a file of the model, so it cannot be the output",
        );
        Err(problem.hint("choose another output").into())
    }

    /// A shell can append standard output to a shard that was not given, or to a journal.
    fn check_is_no_neighbour(&self, output: &Stat) -> Result<()> {
        let Some(first) = self.model.files.first() else { return Ok(()) };
        if output.kind != FileKind::File || output.len == 0 || self.model.has_costly_reads() {
            return Ok(());
        }
        for name in self.fs.list(folder_of(&first.path)).unwrap_or_default() {
            let path = first.path.with_file_name(name);
            if self.fs.stat(&path).is_ok_and(|stat| stat.is_same_file(output)) {
                check_name(&path)?;
            }
        }
        Ok(())
    }

    /// Returns whether a file is replaced.
    fn check_output(&self, path: &Path, least_len: u64) -> Result<bool> {
        let (fs, folder) = (self.fs, folder_of(path));
        if let Some(stat) = fs.target(path)? {
            self.check_is_no_input(&stat)?;
        }
        check_name(path)?;
        let existing = fs.entry(path)?;
        if existing.is_some_and(|stat| stat.kind != FileKind::File) {
            let problem = Finding::about(path, Code::NotAFile, "exists, and is not a plain file");
            return Err(problem
                .hint("give the name of a plain file, or - for standard output")
                .into());
        }
        if existing.is_some() && !self.force {
            return Err(output_exists(path).into());
        }
        fs.check_writable(folder).or_cannot("write to", folder)?;
        let volume = fs.volume(folder).or_cannot("write to", folder)?;
        if let Some(problem) = lack_of_space(&volume, least_len, "", "it needs") {
            return Err(problem.hint(phrase!["choose another output with ", Flag::Output]).into());
        }
        Ok(existing.is_some())
    }
}

fn check_name(path: &Path) -> Result<()> {
    if !is_named_as_model_data(path) {
        return Ok(());
    }
    let predicate = "is named like a model or one of its journals, so it cannot be the output";
    let problem = Finding::about(path, Code::OutputIsInput, predicate);
    Err(problem.hint("choose a name that ends in .npy or .bin").into())
}

/// Counts what is written, and gives `append` each piece with its offset.
struct Appender<F> {
    len: u64,
    append: F,
}

impl<F: FnMut(u64, &[u8]) -> io::Result<()>> Write for Appender<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.append)(self.len, bytes)?;
        self.len += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
