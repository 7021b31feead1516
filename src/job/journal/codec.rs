//! A job as the bytes of a journal's first record.
//! docs/contributing/formats.md gives the layout.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::job::{Checks, InputRecord, Job, JobRequest, Layout, Mode, StayingFile, Times, Verb};
use super::paths::{follow, to_bytes};
use crate::format::MAX_SHARDS;
use crate::model::ModelKind;
use crate::model::edits::{
    ChangeFlags, EditMethod, EditRecord, TensorChange, decode_changes, encode_changes,
};
use crate::plan::{
    Discard, MOST_PIECES, Plan, PlanFile, Position, Role, Sides, Span, digest_of_header,
};
use crate::record::{Decoder, Encoder, OwnFile, RecordedChecksum};
use crate::storage::{Capabilities, Permissions, name_from_bytes};

const VERBS: [Verb; 5] = [Verb::Merge, Verb::Split, Verb::Edit, Verb::Rewrite, Verb::Surgery];
const MODES: [Mode; 3] = [Mode::Keep, Mode::Delete, Mode::InPlace];
const KINDS: [ModelKind; 3] = [ModelKind::Single, ModelKind::Shards, ModelKind::Parts];
const FLAGS: [bool; 2] = [false, true];

// These bound the memory that a journal can ask for.
const LONGEST_PIECE: u64 = 64 << 20;
const LONGEST_HEADER: u64 = 2 << 30;
const MOST_FIELDS: u64 = 1 << 16;
const LONGEST_FILE: u64 = 1 << 47;

/// The parts of a job, or of one of its files, that not all have. Each is a name and a value.
///
/// A new kind of job adds fields and needs no new version. An older release refuses a field that it
/// does not know, because it could not finish that job correctly.
#[derive(Default)]
struct Fields(Vec<(Vec<u8>, Vec<u8>)>);

impl Fields {
    fn add(&mut self, name: &str, value: Option<&[u8]>) {
        self.0.extend(value.map(|value| (name.into(), value.into())));
    }

    fn add_unless_empty(&mut self, name: &str, value: &[u8]) {
        self.add(name, Some(value).filter(|value| !value.is_empty()));
    }

    fn add_flag(&mut self, name: &str, is_set: bool) {
        self.add(name, is_set.then_some(&[]));
    }

    fn add_number(&mut self, name: &str, number: Option<u64>) {
        self.0.extend(number.map(|number| (name.into(), number.to_le_bytes().into())));
    }

    fn add_checksum(&mut self, checksum: Option<RecordedChecksum>) {
        if let Some(RecordedChecksum { sha256, may_be_git_id, is_from_publisher }) = checksum {
            self.add("sha256", Some(&sha256));
            self.add_flag("may-be-git-id", may_be_git_id);
            self.add_flag("from-publisher", is_from_publisher);
        }
    }

    fn encode(&self, out: &mut Encoder) {
        out.list(&self.0, |out, (name, value)| {
            out.bytes(name);
            out.bytes(value);
        });
    }

    fn decode(from: &mut Decoder<'_>) -> Option<Self> {
        let field = |from: &mut Decoder<'_>| Some((from.bytes()?.into(), from.bytes()?.into()));
        from.list_of_at_most(MOST_FIELDS, field).map(Self)
    }

    /// Takes a field out, if its value is of this form. One that is never taken is an unknown field.
    fn take<Value: TryFrom<Vec<u8>>>(&mut self, name: &str) -> Option<Value> {
        let index = self.0.iter().position(|field| field.0 == name.as_bytes())?;
        let value = self.0[index].1.clone().try_into().ok()?;
        self.0.remove(index);
        Some(value)
    }

    fn flag(&mut self, name: &str) -> bool {
        self.take::<[u8; 0]>(name).is_some()
    }

    fn number(&mut self, name: &str) -> Option<u64> {
        self.take(name).map(u64::from_le_bytes)
    }

    fn checksum(&mut self) -> Option<RecordedChecksum> {
        Some(RecordedChecksum {
            sha256: self.take("sha256")?,
            may_be_git_id: self.flag("may-be-git-id"),
            is_from_publisher: self.flag("from-publisher"),
        })
    }
}

/// `ways` lead from the journal's folder to each input, and `list` to the checksum list.
pub(super) fn encode(job: &Job, ways: &[PathBuf], list: Option<&Path>) -> Vec<u8> {
    fn index_in<T: PartialEq>(choices: &[T], chosen: T) -> u8 {
        choices.iter().position(|choice| *choice == chosen).expect("every choice is listed") as u8
    }
    let (out, request) = (&mut Encoder::default(), &job.request);
    let (verb, mode) = (index_in(&VERBS, request.verb), index_in(&MODES, request.mode));
    let kind = index_in(&KINDS, job.plan.kind);
    out.raw(&[verb, mode, request.force.into(), request.write_checksum.into(), kind]);
    fields_of_job(job, list).encode(out);
    out.bytes(request.commit.as_bytes());
    out.name(&job.merged_name);
    for number in [job.vouched_for as u64, job.new_folders as u64, job.plan.piece_len] {
        out.number(number);
    }
    out.number(job.plan.files.input.len() as u64);
    for ((file, way), record) in job.plan.files.input.iter().zip(ways).zip(&job.records) {
        // Only an in-place job cuts its inputs' headers off, and so may have to put them back.
        let is_cut = job.is_in_place() && file.role == Role::Consumed;
        encode_file(out, way, file, record, if is_cut { &file.header } else { &[] });
    }
    out.list(job.new_files(), |out, file| {
        let name = file.path.file_name().unwrap_or_default();
        encode_file(out, name.as_ref(), file, &InputRecord::default(), &[]);
    });
    out.list(&job.plan.spans, |out, &Span { at: Sides { input, output }, len }| {
        for number in [input.file as u64, input.offset, output.file as u64, output.offset, len] {
            out.number(number);
        }
    });
    std::mem::take(&mut out.0)
}

fn fields_of_job(job: &Job, list: Option<&Path>) -> Fields {
    let JobRequest { layout, checks, changes, change_flags, unedited_header, .. } = &job.request;
    let mut fields = Fields::default();
    fields.add_flag("keep-split-keys", layout.keep_split_keys);
    fields.add_number("max-size", layout.max_size);
    fields.add_number("max-tensors", layout.max_tensors);
    fields.add_number("shards", layout.shards);
    fields.add_flag("no-tensor-first-split", layout.no_tensor_first_split);
    fields.add_flag("reflink", layout.reflink);
    fields.add_number("clone-block", job.plan.clone_block);
    fields.add("changes", (!changes.is_empty()).then(|| encode_changes(changes)).as_deref());
    let JobRequest { tensors, staying, .. } = &job.request;
    fields.add(
        "tensors",
        (!tensors.is_empty()).then(|| TensorChange::encode_all(tensors)).as_deref(),
    );
    fields.add("staying", (!staying.is_empty()).then(|| encode_staying(staying)).as_deref());
    fields.add_unless_empty("change-flags", change_flags.for_a_shell.as_bytes());
    fields.add_unless_empty("change-identity", change_flags.identity.as_bytes());
    fields.add_unless_empty("unedited-header", unedited_header);
    fields.add_unless_empty("history", &job.request.history);
    fields.add("checksum-list", list.map(to_bytes).as_deref());
    fields.add_flag("require-checksums", checks.require_checksums);
    fields.add_number("expect-tensors", checks.expect_tensors);
    fields.add_flag("no-verify", checks.skips_read_back);
    fields.add_flag("no-scan", checks.skips_scan);
    fields.add_flag("read-cloned", checks.reads_cloned_bytes);
    fields.add_flag("scan", job.has_scan);
    fields.add_checksum(job.joined_checksum);
    let mut discarded = Encoder::default();
    for Discard { name, at, len } in &job.plan.discarded {
        discarded.bytes(name);
        [at.file as u64, at.offset, *len].into_iter().for_each(|number| discarded.number(number));
    }
    fields.add_unless_empty("discarded", &discarded.0);
    fields
}

fn encode_staying(files: &[StayingFile]) -> Vec<u8> {
    let mut out = Encoder::default();
    out.list(files, |out, file| {
        out.number(file.index as u64);
        out.name(&file.name);
        out.list(file.patch.as_slice(), |out, record| out.bytes(&record.encode()));
    });
    out.0
}

fn decode_staying(bytes: &[u8]) -> Option<Vec<StayingFile>> {
    let patch = |from: &mut Decoder<'_>| {
        EditRecord::decode(from.bytes()?).filter(|record| {
            record.method == EditMethod::Overwrite && record.before.len() == record.after.len()
        })
    };
    Decoder(bytes).list_of_at_most(MAX_SHARDS, |from| {
        let (index, name) = (from.up_to(MAX_SHARDS)? as usize, from.plain_name()?);
        Some(StayingFile { index, name, patch: from.list_of_at_most(1, patch)?.pop() })
    })
}

fn encode_file(
    out: &mut Encoder,
    way: &Path,
    file: &PlanFile,
    record: &InputRecord,
    header: &[u8],
) {
    out.bytes(&to_bytes(way));
    for number in [file.len, file.header_len, file.tensor_count] {
        out.number(number);
    }
    out.raw(&file.header_digest.to_le_bytes());
    out.raw(&record.times.modified.to_le_bytes());
    out.raw(&record.times.changed.to_le_bytes());
    out.bytes(header);
    let mut fields = Fields::default();
    fields.add_checksum(record.checksum);
    fields.add_flag("read-only", file.role == Role::ReadOnly);
    fields.add_flag("dropped", file.role == Role::Dropped);
    if let Some(Permissions { user, group, mode }) = record.permissions {
        fields.add_number("mode", Some(mode.into()));
        fields.add_number("user", user.map(u64::from));
        fields.add_number("group", group.map(u64::from));
    }
    fields.encode(out);
}

/// Why a first record gives no job that can be run.
pub(super) enum Unreadable {
    Damaged,
    /// It has a verb or a field that this release does not know.
    TooNew,
}

/// `real_folder` is the journal's, without links. The job gets no id. If its `inputs` are in memory
/// already, it shares their headers.
pub(super) fn decode(
    bytes: &[u8],
    journal: &Path,
    real_folder: &Path,
    inputs: &[PlanFile],
) -> Result<Job, Unreadable> {
    let mut reader = JobReader { journal, real_folder, inputs: inputs.iter(), is_too_new: false };
    let job = reader.job(&mut Decoder(bytes));
    if reader.is_too_new { Err(Unreadable::TooNew) } else { job.ok_or(Unreadable::Damaged) }
}

struct JobReader<'a> {
    journal: &'a Path,
    real_folder: &'a Path,
    inputs: std::slice::Iter<'a, PlanFile>,
    is_too_new: bool,
}

impl JobReader<'_> {
    fn choice<T: Copy>(&mut self, from: &mut Decoder<'_>, choices: &[T]) -> Option<T> {
        let chosen = choices.get(usize::from(from.raw::<1>()?[0])).copied();
        self.is_too_new |= chosen.is_none();
        chosen
    }

    fn job(&mut self, from: &mut Decoder<'_>) -> Option<Job> {
        let (verb, mode) = (self.choice(from, &VERBS)?, self.choice(from, &MODES)?);
        let (force, write_checksum) = (self.choice(from, &FLAGS)?, self.choice(from, &FLAGS)?);
        let (kind, mut fields) = (self.choice(from, &KINDS)?, Fields::decode(from)?);
        let list = fields.take::<Vec<u8>>("checksum-list").map(|way| name_from_bytes(&way));
        let changes = fields.take::<Vec<u8>>("changes");
        let [tensors, staying] = ["tensors", "staying"].map(|name| fields.take::<Vec<u8>>(name));
        let request = JobRequest {
            verb,
            mode,
            layout: Layout {
                keep_split_keys: fields.flag("keep-split-keys"),
                max_size: fields.number("max-size"),
                max_tensors: fields.number("max-tensors"),
                shards: fields.number("shards"),
                no_tensor_first_split: fields.flag("no-tensor-first-split"),
                reflink: fields.flag("reflink"),
            },
            changes: changes.map_or(Some(Vec::new()), |bytes| decode_changes(&bytes))?,
            tensors: tensors.map_or(Some(Vec::new()), |bytes| TensorChange::decode_all(&bytes))?,
            staying: staying.map_or(Some(Vec::new()), |bytes| decode_staying(&bytes))?,
            change_flags: ChangeFlags {
                for_a_shell: fields.take("change-flags").unwrap_or_default(),
                identity: fields.take("change-identity").unwrap_or_default(),
            },
            history: fields.take("history").unwrap_or_default(),
            unedited_header: fields.take("unedited-header").unwrap_or_default(),
            checks: Checks {
                checksum_list: list.map(|way| follow(self.real_folder, way.as_ref())),
                require_checksums: fields.flag("require-checksums"),
                expect_tensors: fields.number("expect-tensors"),
                skips_read_back: fields.flag("no-verify"),
                skips_scan: fields.flag("no-scan"),
                reads_cloned_bytes: fields.flag("read-cloned"),
            },
            force,
            write_checksum,
            commit: from.text()?,
        };
        let (joined_checksum, has_scan) = (fields.checksum(), fields.flag("scan"));
        let clone_block = fields.number("clone-block");
        let discarded: Vec<u8> = fields.take("discarded").unwrap_or_default();
        self.is_too_new |= !fields.0.is_empty();

        let merged_name = from.plain_name()?;
        let (vouched_for, new_folders) = (from.up_to(MAX_SHARDS)?, from.up_to(4096)?);
        let (plan, records) = self.plan(from, kind, &mut Decoder(&discarded))?;
        let can_release =
            plan.consumed_inputs().iter().all(|file| Capabilities::of(&file.path).can_change);
        let can_be_run = match mode {
            Mode::Keep => true,
            Mode::Delete => can_release,
            Mode::InPlace => {
                can_release
                    && plan.discarded.is_empty()
                    && plan.consumed_inputs().iter().all(has_its_header)
            }
        };
        let fits_verb = match verb {
            Verb::Surgery => mode == Mode::InPlace && has_an_output_for_each_input(&plan),
            _ => request.staying.is_empty(),
        };
        (can_be_run && fits_verb && from.0.is_empty()).then(|| Job {
            id: 0,
            journal: self.journal.to_owned(),
            request,
            plan: Arc::new(Plan { clone_block, ..plan }),
            records,
            merged_name,
            vouched_for: vouched_for as usize,
            joined_checksum,
            has_scan,
            new_folders: new_folders as usize,
            former_pointer: None,
        })
    }

    fn plan(
        &mut self,
        from: &mut Decoder<'_>,
        kind: ModelKind,
        discards: &mut Decoder<'_>,
    ) -> Option<(Plan, Vec<InputRecord>)> {
        let piece_len = from.up_to(LONGEST_PIECE).filter(|&len| len > 0)?;
        let inputs = from.list_of_at_most(MAX_SHARDS, |from| {
            let way = PathBuf::from(name_from_bytes(from.bytes()?));
            way.file_name()?;
            self.file(from, follow(self.real_folder, &way))
        })?;
        let (input, records): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        let output = from.list_of_at_most(MAX_SHARDS, |from| {
            // A plain name keeps the output in the journal's folder.
            let path = self.journal.with_file_name(from.plain_name()?);
            Some(self.file(from, path)?.0)
        })?;
        let has_files = !input.is_empty() && !output.is_empty();
        let position = |from: &mut Decoder<'_>, files: &[PlanFile]| {
            let file = from.number()? as usize;
            Some(Position { file, offset: from.up_to(files.get(file)?.len)? })
        };
        let spans = from.list_of_at_most(MOST_PIECES, |from| {
            let at = Sides { input: position(from, &input)?, output: position(from, &output)? };
            Some(Span { at, len: from.up_to(LONGEST_FILE)? })
        })?;
        let mut plan = Plan::new(kind, Sides { input, output }, spans, piece_len);
        while !discards.0.is_empty() {
            let (name, at) = (discards.bytes()?.into(), position(discards, &plan.files.input)?);
            plan.discarded.push(Discard { name, at, len: discards.up_to(LONGEST_FILE)? });
        }
        (has_files && plan.is_consistent() && plan.piece_count() <= MOST_PIECES)
            .then_some((plan, records))
    }

    fn file(&mut self, from: &mut Decoder<'_>, path: PathBuf) -> Option<(PlanFile, InputRecord)> {
        let len = from.up_to(LONGEST_FILE)?;
        let header_len = from.up_to(len.min(LONGEST_HEADER))?;
        let tensor_count = from.up_to(u32::MAX.into())?;
        let header_digest = u128::from_le_bytes(from.raw()?);
        let modified = i128::from_le_bytes(from.raw()?);
        let times = Times { modified, changed: i128::from_le_bytes(from.raw()?) };
        let (stored, mut fields) = (from.bytes()?, Fields::decode(from)?);
        let header = match self.inputs.next() {
            Some(input) if *input.header == stored => input.header.clone(),
            _ => stored.to_vec().into(),
        };
        let [user, group] = ["user", "group"].map(|name| fields.number(name).map(|id| id as u32));
        // A journal may have come with a download, so it must not be able to set the setuid bit.
        let mode = fields.number("mode").map(|mode| mode as u32 & 0o777);
        let permissions = mode.map(|mode| Permissions { user, group, mode });
        let record = InputRecord { times, checksum: fields.checksum(), permissions };
        let role = match (fields.flag("read-only"), fields.flag("dropped")) {
            (true, _) => Role::ReadOnly,
            (_, true) => Role::Dropped,
            _ => Role::Consumed,
        };
        self.is_too_new |= !fields.0.is_empty();
        let file = PlanFile { path, len, header_len, header_digest, header, tensor_count, role };
        Some((file, record))
    }
}

fn has_its_header(file: &PlanFile) -> bool {
    file.header.len() as u64 == file.header_len
        && digest_of_header(&file.header) == file.header_digest
}

/// A journal may have come with a download, so it must not be able to give an output any other name.
fn has_an_output_for_each_input(plan: &Plan) -> bool {
    let expected = plan.consumed_inputs().iter().map(|input| OwnFile::EditOutput.of(&input.path));
    let name = |path: &Path| path.file_name().map(ToOwned::to_owned);
    expected.map(|path| name(&path)).eq(plan.model_outputs().iter().map(|file| name(&file.path)))
}
