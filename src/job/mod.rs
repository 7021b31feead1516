//! A plan in the form that outlives its process: what a journal holds, and how it is found again.
//!
//! Inputs and outputs are described alike. Each file is a head, then pieces that the other side
//! has too, with zeros between them. So undoing a job is doing it with the sides swapped.

mod codec;
mod explain;
mod fields;
mod find;
mod journal;
mod paths;
mod pieces;
mod pointer;
mod record;
mod remnant;
mod request;

use std::ffi::OsString;
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use twox_hash::XxHash3_128;

use crate::format::MAGIC;
use crate::model::ModelKind;
use crate::model::checksums::Published;
use crate::plan::{Plan, Step};
use crate::storage::{Permissions, Stat, folder_of, with_suffix};

pub(crate) use find::{Found, Nearby};
#[cfg(any(test, fuzzing))]
pub(crate) use journal::reseal;
pub(crate) use journal::{Contents, Journal};
pub(crate) use paths::{is_same_place, partial_path};
pub(crate) use pieces::Pieces;
pub(crate) use pointer::JournalPointer;
pub(crate) use record::{Progress, Record, Stage};
pub(crate) use remnant::{is_remnant_of, is_text};
pub(crate) use request::{Checks, Layout, Mode, RecordedChecksum, Request, Verb};

/// In the magic's place, it says that a `.partial` may hold the only copy of its data.
pub(crate) const MOVING_MARK: [u8; 4] = *b"MOVE";

pub(crate) type Digest = u128;

pub(crate) fn digest(bytes: &[u8]) -> Digest {
    XxHash3_128::oneshot(bytes)
}

/// The magic is left out, as it is hidden while a file is incomplete.
pub(crate) fn digest_of_head(head: &[u8]) -> Digest {
    digest(head.get(MAGIC.len()..).unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Input,
    Output,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Input { Self::Output } else { Self::Input }
    }
}

/// Something that the inputs and the outputs each have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sides<T> {
    pub input: T,
    pub output: T,
}

impl<T> Sides<T> {
    pub fn each(mut make: impl FnMut(Side) -> T) -> Self {
        Self { input: make(Side::Input), output: make(Side::Output) }
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        if side == Side::Input { &self.input } else { &self.output }
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        if side == Side::Input { &mut self.input } else { &mut self.output }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Job {
    /// The digest of the plan as its journal has it, which holds the inputs' times. 0 until then.
    pub id: Digest,
    /// `NAME.journal`, in the outputs' folder.
    pub journal: PathBuf,
    pub request: Request,
    pub kind: ModelKind,
    pub merged_name: OsString,
    /// How many inputs must match a published checksum before any is released.
    pub vouched_for: usize,
    /// The checksum of the file that raw parts were cut from.
    pub joined_checksum: Option<RecordedChecksum>,
    /// The pointer that stayed behind when the inputs were moved. The journal does not store this.
    pub former_pointer: Option<PathBuf>,
    /// How many folders, from the outputs' upwards, were made for this job.
    pub new_folders: usize,
    /// Spans are cut into pieces at each multiple of this in their output.
    pub piece_len: u64,
    pub files: Sides<Vec<JobFile>>,
    /// In the order of the outputs.
    pub spans: Vec<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JobFile {
    pub path: PathBuf,
    pub len: u64,
    /// How much of its start is header.
    pub head_len: u64,
    pub head_digest: Digest,
    /// The header itself, for an input of an in-place job. Otherwise empty.
    pub head: Vec<u8>,
    /// Of an output.
    pub tensor_count: u64,
    /// Of an input, when the job began.
    pub times: Times,
    /// Only an input has one, and never in a version 1 journal.
    pub checksum: Option<RecordedChecksum>,
    /// Only an input has them, and never in a version 1 journal.
    pub permissions: Option<Permissions>,
}

/// Nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Times {
    pub modified: i128,
    pub changed: i128,
}

impl Times {
    pub fn of(stat: &Stat) -> Self {
        let since = stat.modified.duration_since(SystemTime::UNIX_EPOCH);
        let modified =
            since.map_or_else(|e| -(e.duration().as_nanos() as i128), |d| d.as_nanos() as i128);
        Self { modified, changed: stat.changed }
    }

    pub fn modified(&self) -> Option<SystemTime> {
        let since = Duration::from_nanos(self.modified.try_into().ok()?);
        SystemTime::UNIX_EPOCH.checked_add(since)
    }
}

/// Bytes that an input and an output both hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub at: Sides<Place>,
    pub len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub file: usize,
    pub offset: u64,
}

impl Span {
    pub fn end(&self, side: Side) -> u64 {
        self.at[side].offset + self.len
    }
}

impl Job {
    pub fn new(plan: &Plan<'_>, request: Request, journal: PathBuf, piece_len: u64) -> Self {
        let (mut heads, mut spans) = (vec![&[][..]; plan.inputs.len()], Vec::new());
        for (file, output) in plan.outputs.iter().enumerate() {
            let mut offset = output.header.len() as u64;
            for step in &output.steps {
                match *step {
                    Step::Copy(extent) => {
                        let input = Place { file: extent.input, offset: extent.offset };
                        let at = Sides { input, output: Place { file, offset } };
                        spans.push(Span { at, len: extent.len });
                    }
                    Step::Saved(extent, head) => {
                        assert_eq!(extent.offset, 0, "a header starts its file");
                        heads[extent.input] = head;
                    }
                    Step::Zeros(_) | Step::ExpectZeros(_) => {}
                    Step::Literal(_) => unreachable!("an output's only literal is its header"),
                }
                offset += step.output_len();
            }
        }
        let file = |path: &Path, len, head: &[u8]| JobFile {
            path: path.to_owned(),
            len,
            head_len: head.len() as u64,
            head_digest: digest_of_head(head),
            head: Vec::new(),
            tensor_count: 0,
            times: Times::default(),
            checksum: None,
            permissions: None,
        };
        let record = |published: &Option<Published>| {
            let &Published { sha256, may_be_git_id, .. } = published.as_ref()?;
            Some(RecordedChecksum { sha256, may_be_git_id })
        };
        let inputs = plan.inputs.iter().zip(heads).zip(&plan.checksums.per_file);
        let inputs = inputs.map(|((input, head), published)| JobFile {
            checksum: record(published),
            permissions: input.stat.permissions,
            head: if request.mode == Mode::InPlace { head.into() } else { Vec::new() },
            times: Times::of(&input.stat),
            ..file(&input.path, input.stat.len, head)
        });
        let outputs = plan.outputs.iter().map(|output| JobFile {
            tensor_count: output.tensors.len() as u64,
            ..file(&output.path, output.len, &output.header)
        });
        Self {
            id: 0,
            files: Sides { input: inputs.collect(), output: outputs.collect() },
            journal,
            request,
            kind: plan.model.kind,
            merged_name: plan.model.merged_name.clone(),
            vouched_for: plan.checksums.covered(),
            joined_checksum: record(&plan.checksums.joined),
            former_pointer: None,
            new_folders: 0,
            piece_len,
            spans,
        }
    }

    pub fn is_in_place(&self) -> bool {
        self.request.mode == Mode::InPlace
    }

    pub fn folder(&self) -> &Path {
        folder_of(&self.journal)
    }

    pub fn bytes(&self, side: Side) -> u64 {
        self.files[side].iter().map(|file| file.len).sum()
    }

    /// Whether both make the same outputs, in the same pieces, of inputs with the same headers.
    pub fn has_plan_of(&self, other: &Job) -> bool {
        let shape = |job: &Job, side: Side| -> Vec<_> {
            let name = |file: &JobFile| file.path.file_name().map(OsString::from);
            job.files[side].iter().map(|file| (name(file), file.len, file.head_digest)).collect()
        };
        [Side::Input, Side::Output].into_iter().all(|side| shape(self, side) == shape(other, side))
            && (self.piece_len, &self.spans) == (other.piece_len, &other.spans)
    }

    /// Whether the inputs of both have the same names and lengths, wherever they are.
    pub fn has_input_names_of(&self, other: &Job) -> bool {
        let mut pairs = self.files.input.iter().zip(&other.files.input);
        self.files.input.len() == other.files.input.len()
            && pairs.all(|(a, b)| (a.path.file_name(), a.len) == (b.path.file_name(), b.len))
    }

    /// Whether both hold their inputs against the same checksums.
    pub fn has_checksums_of(&self, other: &Job) -> bool {
        let mut pairs = self.files.input.iter().zip(&other.files.input);
        (self.vouched_for, self.joined_checksum) == (other.vouched_for, other.joined_checksum)
            && pairs.all(|(ours, theirs)| ours.checksum == theirs.checksum)
    }

    /// `None` if the inputs are public, so that the usual permissions of a new file will do.
    pub fn output_permissions(&self) -> Option<Permissions> {
        Permissions::strictest(self.files.input.iter().filter_map(|file| file.permissions))
    }

    /// The name that an input has in the moment before it is deleted.
    pub fn aside_path(&self, input: usize) -> PathBuf {
        paths::with_short_stem(&self.files.input[input].path, &format!(".aside-{}", input + 1))
    }

    /// Holds space that is given up when an in-place job is undone.
    pub fn reserve_path(&self) -> PathBuf {
        self.journal.with_extension("reserve")
    }

    /// The first input in each folder that has any.
    pub fn first_in_each_folder(&self) -> Vec<&Path> {
        let mut seen = std::collections::HashSet::new();
        let paths = self.files.input.iter().map(|file| &*file.path);
        paths.filter(|path| seen.insert(folder_of(path))).collect()
    }

    /// The files that lead from the inputs' folders to the journal, if the job will change those.
    pub fn pointers(&self) -> Vec<PathBuf> {
        let firsts = self.first_in_each_folder().into_iter();
        firsts.filter(|_| self.request.mode != Mode::Keep).map(JournalPointer::beside).collect()
    }
}

/// `NAME.journal`, where NAME is the merged file or the prefix of the shards.
pub(crate) fn journal_path(name: &Path) -> PathBuf {
    with_suffix(name, ".journal")
}
