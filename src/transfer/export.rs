//! Writes a file that is not a model, so that it is either whole or absent.

use std::io::{self, Write};
use std::path::Path;

use crate::display::{Escaped, Size};
use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::storage::{
    FileKind, FileSystem, IoMode, Open, Sink, Stat, folder_of, if_exists, with_suffix,
};
use crate::transfer::engine::output_exists;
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
            let mut out = Appender { len: 0, append: |_, bytes: &[u8]| stdout.write_all(bytes) };
            return produce(&mut out, name).map(|()| out.len);
        };
        let replaces = self.check_output(path, least_len)?;
        // Two runs with one output must not write into the same file.
        let partial = &with_suffix(path, &format!(".{}.partial", std::process::id()));
        let sink =
            fs.open_sink(partial, Open::Create, IoMode::Buffered).or_cannot("create", path)?;
        let outcome = write_whole(sink, path, produce).and_then(|len| {
            fs.rename(partial, path, replaces).or_cannot("write", path).map(|()| len)
        });
        if outcome.is_err() {
            // The failure to write is the one worth reporting.
            let _ = fs.remove(partial);
        }
        let len = outcome?;
        fs.sync_folder(folder_of(path)).or_cannot("sync the folder of", path).map(|()| len)
    }

    pub fn failure(path: &Path, error: &io::Error) -> Error {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return Finding::error(Code::PipeClosed, "standard output was closed").into();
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

    /// Returns whether a file is replaced.
    fn check_output(&self, path: &Path, least_len: u64) -> Result<bool> {
        let (fs, folder) = (self.fs, folder_of(path));
        if let Some(stat) = if_exists(fs.stat(path)).or_cannot("check", path)? {
            self.check_is_no_input(&stat)?;
        }
        let existing = if_exists(fs.stat_link(path)).or_cannot("check", path)?;
        if existing.is_some_and(|stat| stat.kind != FileKind::File) {
            let problem = Finding::about(path, Code::NotAFile, "is a folder, a link or a device");
            return Err(problem
                .hint("give the name of a plain file, or - for standard output")
                .into());
        }
        if existing.is_some() && !self.force {
            return Err(output_exists(path).into());
        }
        let volume = fs.volume(folder).or_cannot("write to", folder)?;
        if let Some(available) = volume.available.filter(|&available| available < least_len) {
            let message = format!("not enough space on {}", Escaped::path(&volume.mount_point));
            let problem = Finding::error(Code::NoSpace, message).detail(format!(
                "{} is needed, but only {} is free",
                Size(least_len),
                Size(available)
            ));
            return Err(problem.hint("choose another output with -o").into());
        }
        Ok(existing.is_some())
    }
}

fn write_whole(
    sink: Box<dyn Sink>,
    path: &Path,
    produce: impl FnOnce(&mut (dyn Write + Send), &Path) -> Result<()>,
) -> Result<u64> {
    let mut out = Appender { len: 0, append: |offset, bytes: &[u8]| sink.write_at(offset, bytes) };
    produce(&mut out, path)?;
    sink.sync().or_cannot("sync", path).map(|()| out.len)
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
