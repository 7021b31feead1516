//! A job as the bytes of a journal's first record.
//! docs/contributing/formats.md gives the layout.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use byteorder::{LE, ReadBytesExt};

use super::fields::Fields;
use super::job::{InputRecord, Job, Times};
use super::paths::{follow, to_bytes};
use super::request::{JobRequest, Mode, Verb};
use crate::model::{MAX_SHARDS, ModelKind};
use crate::plan::{MOST_PIECES, Plan, PlanFile, Position, Sides, Span, digest, digest_of_header};
use crate::storage::{Capabilities, is_address, name_from_bytes};

const VERBS: [Verb; 4] = [Verb::Merge, Verb::Split, Verb::Edit, Verb::Rewrite];
const MODES: [Mode; 3] = [Mode::Keep, Mode::Delete, Mode::InPlace];
const KINDS: [ModelKind; 3] = [ModelKind::Single, ModelKind::Shards, ModelKind::Parts];
const FLAGS: [bool; 2] = [false, true];

// These bound the memory that a journal can ask for.
const LONGEST_PIECE: u64 = 64 << 20;
const LONGEST_HEADER: u64 = 2 << 30;
const MOST_FIELDS: u64 = 1 << 16;
const LONGEST_FILE: u64 = 1 << 47;

#[derive(Default)]
struct Encoder(Vec<u8>);

impl Encoder {
    fn choice<T: PartialEq>(&mut self, choices: &[T], chosen: &T) {
        self.0.extend(choices.iter().position(|choice| choice == chosen).map(|at| at as u8));
    }

    fn numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        self.0.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.numbers([bytes.len() as u64]);
        self.0.extend_from_slice(bytes);
    }

    fn fields(&mut self, fields: Fields) {
        self.numbers([fields.0.len() as u64]);
        for (name, value) in fields.0 {
            self.bytes(&name);
            self.bytes(&value);
        }
    }

    fn file(&mut self, way: &Path, file: &PlanFile, record: &InputRecord, header: &[u8]) {
        self.bytes(&to_bytes(way));
        self.numbers([file.len, file.header_len, file.tensor_count]);
        self.0.extend(file.header_digest.to_le_bytes());
        self.0.extend(record.times.modified.to_le_bytes());
        self.0.extend(record.times.changed.to_le_bytes());
        self.bytes(header);
        self.fields(Fields::of_file(record));
    }
}

/// `ways` lead from the journal's folder to each input, and `list` to the checksum list.
pub(super) fn encode(job: &Job, ways: &[PathBuf], list: Option<&Path>) -> Vec<u8> {
    let (mut out, request) = (Encoder::default(), &job.request);
    out.choice(&VERBS, &request.verb);
    out.choice(&MODES, &request.mode);
    out.choice(&FLAGS, &request.force);
    out.choice(&FLAGS, &request.write_checksum);
    out.choice(&KINDS, &job.plan.kind);
    out.fields(Fields::of_job(job, list));
    out.bytes(request.commit.as_bytes());
    out.bytes(job.merged_name.as_encoded_bytes());
    out.numbers([job.vouched_for as u64, job.new_folders as u64, job.plan.piece_len]);
    out.numbers([job.inputs().len() as u64]);
    for ((file, way), record) in job.inputs().iter().zip(ways).zip(&job.records) {
        // Only an in-place job cuts its inputs' headers off, and so may have to put them back.
        out.file(way, file, record, if job.is_in_place() { &file.header } else { &[] });
    }
    out.numbers([job.outputs().len() as u64]);
    for file in job.outputs() {
        let name = file.path.file_name().unwrap_or_default();
        out.file(name.as_ref(), file, &InputRecord::default(), &[]);
    }
    out.numbers([job.plan.spans.len() as u64]);
    for Span { at: Sides { input, output }, len } in &job.plan.spans {
        out.numbers([input.file as u64, input.offset, output.file as u64, output.offset, *len]);
    }
    out.0
}

struct Decoder<'a> {
    rest: &'a [u8],
    version: u32,
}

fn ensure(holds: bool) -> io::Result<()> {
    if holds { Ok(()) } else { Err(ErrorKind::InvalidData.into()) }
}

impl<'a> Decoder<'a> {
    /// A later release may have more choices, such as more verbs.
    fn choice<T: Copy>(&mut self, choices: &[T]) -> io::Result<T> {
        choices.get(usize::from(self.rest.read_u8()?)).copied().ok_or(ErrorKind::Unsupported.into())
    }

    fn up_to(&mut self, most: u64) -> io::Result<u64> {
        let number = self.rest.read_u64::<LE>()?;
        ensure(number <= most).map(|()| number)
    }

    fn bytes(&mut self) -> io::Result<&'a [u8]> {
        let len = self.up_to(self.rest.len().saturating_sub(8) as u64)?;
        Ok(self.rest.split_off(..len as usize).unwrap_or_default())
    }

    /// A name with no folder in it, so that no output can land outside the journal's folder.
    fn name(&mut self) -> io::Result<OsString> {
        let name = name_from_bytes(self.bytes()?);
        ensure(Path::new(&name).file_name() == Some(&name)).map(|()| name)
    }

    fn list<T>(
        &mut self,
        most: u64,
        mut item: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<Vec<T>> {
        (0..self.up_to(most)?).map(|_| item(self)).collect()
    }

    fn fields(&mut self) -> io::Result<Fields> {
        self.list(MOST_FIELDS, |from| Ok((from.bytes()?.into(), from.bytes()?.into()))).map(Fields)
    }

    fn file(&mut self, path: PathBuf) -> io::Result<(PlanFile, InputRecord)> {
        let len = self.up_to(LONGEST_FILE)?;
        let header_len = self.up_to(len.min(LONGEST_HEADER))?;
        let tensor_count = self.up_to(u32::MAX.into())?;
        let header_digest = self.rest.read_u128::<LE>()?;
        let modified = self.rest.read_i128::<LE>()?;
        let times = Times { modified, changed: self.rest.read_i128::<LE>()? };
        let header = self.bytes()?.to_vec().into();
        let mut fields = if self.version > 1 { self.fields()? } else { Fields::default() };
        let (checksum, permissions) = (fields.take_checksum()?, fields.take_permissions()?);
        fields.finish()?;
        let file = PlanFile { path, len, header_len, header_digest, header, tensor_count };
        Ok((file, InputRecord { times, checksum, permissions }))
    }

    fn position(&mut self, files: &[PlanFile]) -> io::Result<Position> {
        let file = self.up_to(files.len() as u64 - 1)? as usize;
        Ok(Position { file, offset: self.up_to(files[file].len)? })
    }
}

/// `real_folder` is the journal's, without links. Fails unless the job is one that can be run,
/// and with `Unsupported` if it is of a kind that this release does not know.
pub(super) fn decode(
    bytes: &[u8],
    version: u32,
    journal: &Path,
    real_folder: &Path,
) -> io::Result<Job> {
    let mut from = Decoder { rest: bytes, version };
    let (verb, mode) = (from.choice(&VERBS)?, from.choice(&MODES)?);
    let (force, write_checksum) = (from.choice(&FLAGS)?, from.choice(&FLAGS)?);
    let kind = from.choice(&KINDS)?;
    let mut fields = match version {
        1 => Fields::of_flags(&String::from_utf8_lossy(from.bytes()?)),
        _ => from.fields()?,
    };
    let (layout, checks) = (fields.take_layout()?, fields.take_checks(real_folder)?);
    let (joined_checksum, has_scan) = (fields.take_checksum()?, fields.take_has_scan());
    let (clone_block, (changes, change_flags)) =
        (fields.take_clone_block()?, fields.take_changes()?);
    let unedited_header = fields.take_unedited_header();
    fields.finish()?;
    let commit = String::from_utf8_lossy(from.bytes()?).into_owned();
    let merged_name = from.name()?;
    let (vouched_for, new_folders) = (from.up_to(MAX_SHARDS)?, from.up_to(4096)?);
    let piece_len = from.up_to(LONGEST_PIECE)?;
    let inputs = from.list(MAX_SHARDS, |from| {
        let way = PathBuf::from(name_from_bytes(from.bytes()?));
        ensure(way.file_name().is_some())?;
        ensure(mode == Mode::Keep || Capabilities::of(&way).can_change)?;
        from.file(if is_address(&way) { way } else { follow(real_folder, &way) })
    })?;
    let (input, records): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
    let output = from.list(MAX_SHARDS, |from| {
        let name = from.name()?;
        Ok(from.file(journal.with_file_name(name))?.0)
    })?;
    ensure(piece_len > 0 && !input.is_empty() && !output.is_empty())?;
    let spans = from.list(MOST_PIECES, |from| {
        let at = Sides { input: from.position(&input)?, output: from.position(&output)? };
        Ok(Span { at, len: from.up_to(LONGEST_FILE)? })
    })?;
    let plan = Plan { clone_block, ..Plan::new(kind, Sides { input, output }, spans, piece_len) };
    ensure(from.rest.is_empty() && plan.is_consistent() && plan.piece_count() <= MOST_PIECES)?;
    ensure(mode != Mode::InPlace || plan.files.input.iter().all(has_its_header))?;
    Ok(Job {
        id: digest(bytes),
        journal: journal.to_owned(),
        has_scan,
        request: JobRequest {
            verb,
            mode,
            layout,
            changes,
            change_flags,
            unedited_header,
            checks,
            force,
            write_checksum,
            commit,
        },
        plan: Arc::new(plan),
        records,
        merged_name,
        vouched_for: vouched_for as usize,
        joined_checksum,
        new_folders: new_folders as usize,
        former_pointer: None,
    })
}

fn has_its_header(file: &PlanFile) -> bool {
    file.header.len() as u64 == file.header_len
        && digest_of_header(&file.header) == file.header_digest
}
