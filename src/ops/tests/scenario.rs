//! Jobs small enough to interrupt at every step, each with what it should leave.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::checksums::origin_path;
use crate::engine::Tuning;
use crate::format::{Encoding, HeaderWriter, TensorType, Value, pad};
use crate::ops::merge::merge_on;
use crate::ops::split::split_on;
use crate::ops::{MergeOptions, MergeOutput, SplitOptions, WriteOptions, WriteReport};
use crate::progress::Observer;
use crate::storage::simulated::{Disk, SimulatedFileSystem};
use crate::storage::with_suffix;
use crate::{Error, job::journal::Mode};

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn files(disk: &Disk) -> Files {
    disk.files().into_iter().map(|path| (path.into(), disk.get(path).unwrap().into())).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Whole,
    /// With this many tensors in each.
    Shards(usize),
    Parts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Finish,
    Abort,
}

#[derive(Clone)]
pub struct Scenario {
    pub to: Form,
    pub options: WriteOptions,
    pub start: Disk,
    pub inputs: Files,
    pub outputs: Files,
    pub threads: usize,
    /// The paths by which the command names the folders of its inputs and outputs.
    pub folders: [PathBuf; 2],
}

/// It lacks its last padding, so that an output has bytes that no input has.
pub fn whole() -> Vec<u8> {
    let mut writer = HeaderWriter::new(Encoding::default());
    writer.add_key(b"general.architecture", Value::String(b"llama")).unwrap();
    let mut data = Vec::new();
    for (name, floats) in [(b'a', 45), (b'b', 90), (b'c', 3), (b'd', 61)] {
        data.resize(pad(data.len() as u64, 32) as usize, 0);
        writer.add_tensor(&[name], &[floats], TensorType(0), data.len() as u64).unwrap();
        data.extend((0..4 * floats).map(|at| 1 + (at * 7 + at / 31) as u8 % 199 + name % 8));
    }
    // A whole piece of zeros, which is moved without being written.
    data[200..460].fill(0);
    let mut bytes = writer.finish();
    bytes.resize(pad(bytes.len() as u64, 32) as usize, 0);
    [bytes, data].concat()
}

fn disk_with(files: &Files) -> Disk {
    let mut disk = Disk::default();
    files.iter().for_each(|(path, data)| disk.put(path, data));
    disk.put("/out/other", b"not ours");
    disk
}

impl Scenario {
    /// From `/in` to `/out`. The outputs to expect are those of a plain, undisturbed copy.
    pub fn new(from: Form, to: Form, mode: Mode) -> Self {
        let inputs = match from {
            Form::Whole => [("/in/m.gguf".into(), whole())].into(),
            Form::Parts => {
                let (bytes, cuts) = ([whole(), vec![0; 12]].concat(), [0, 100, 600, 1088]);
                let name = |part| format!("/in/m.gguf.part{part}of3").into();
                (1..=3).map(|part| (name(part), bytes[cuts[part - 1]..cuts[part]].into())).collect()
            }
            Form::Shards(_) => {
                let shards = Self::new(Form::Whole, from, Mode::Keep).outputs.into_iter();
                let moved = |path: &Path| Path::new("/in").join(path.file_name().unwrap());
                shards.map(|(path, data)| (moved(&path), data)).collect()
            }
        };
        let (start, options, outputs) = (disk_with(&inputs), Default::default(), Files::new());
        let folders = ["/in", "/out/"].map(PathBuf::from);
        let mut scenario = Self { to, options, start, inputs, outputs, threads: 1, folders };
        let (disk, report) = scenario.run(scenario.start.clone(), Way::Finish);
        let made = |path: PathBuf| (path.clone(), disk.get(path).unwrap().into());
        scenario.outputs = report.unwrap().outputs.into_iter().map(|o| made(o.path)).collect();
        if to == Form::Whole {
            assert!(scenario.outputs[Path::new("/out/m.gguf")].starts_with(&whole()));
        }
        scenario.options.delete_inputs = mode == Mode::Delete;
        scenario.options.in_place = mode == Mode::InPlace;
        scenario
    }

    pub fn merge(mode: Mode) -> Self {
        Self::new(Form::Shards(2), Form::Whole, mode)
    }

    /// For options that change the bytes of the outputs.
    pub fn with_outputs_of_its_options(mut self) -> Self {
        let disk = self.run(self.start.clone(), Way::Finish).0;
        for (path, data) in &mut self.outputs {
            assert!(disk.get(path).unwrap() != data, "the options have no effect on {path:?}");
            *data = disk.get(path).unwrap().into();
        }
        let undo =
            disk.files().into_iter().find(|path| path.extension().is_some_and(|end| end == "undo"));
        self.outputs.extend(undo.map(|path| (path.to_owned(), disk.get(path).unwrap().to_vec())));
        self
    }

    /// The inputs get a list, and so the outputs get an origin record.
    pub fn with_checksums(mut self) -> Self {
        for (path, data) in &self.inputs {
            let list = hex::encode(Sha256::digest(data));
            self.start.put(with_suffix(path, ".sha256"), list.as_bytes());
        }
        let record = origin_path(self.outputs.keys().next().unwrap());
        let bytes = self.run(self.start.clone(), Way::Finish).0.get(&record).unwrap().to_vec();
        self.outputs.insert(record, bytes);
        self
    }

    /// Leaves the least free space that the pre-flight accepts.
    pub fn nearly_full(mut self) -> Self {
        let fits = |free: &u64| {
            let mut dry = self.clone();
            (dry.options.dry_run, dry.start.capacity) = (true, Some(self.start.used() + free));
            dry.run(dry.start.clone(), Way::Finish).1.is_ok()
        };
        let sizes: Vec<u64> = (0..20_000).collect();
        let least = sizes[sizes.partition_point(|free| !fits(free))];
        self.start.capacity = Some(self.start.used() + least);
        self
    }

    pub fn run(&self, disk: Disk, way: Way) -> (Disk, Result<WriteReport, Error>) {
        let fs = SimulatedFileSystem::new(disk);
        let result = self.run_on(&fs, way, &());
        (fs.disk(), result)
    }

    pub fn run_on(
        &self,
        fs: &SimulatedFileSystem,
        way: Way,
        observer: &dyn Observer,
    ) -> Result<WriteReport, Error> {
        let tuning = Tuning {
            threads: self.threads,
            chunk: 128,
            chunks_per_batch: 2,
            shortest_piece: 64,
            slack: 48,
            ..Tuning::default()
        };
        let write = match way {
            Way::Finish => self.options.clone(),
            Way::Abort => WriteOptions { abort: true, ..WriteOptions::default() },
        };
        // The first input is the first to go.
        let model =
            vec![self.folders[0].join(self.inputs.keys().next().unwrap().file_name().unwrap())];
        let result = if let Form::Shards(tensors) = self.to {
            let (output, max_tensors) = (Some(self.folders[1].clone()), NonZeroUsize::new(tensors));
            let options = SplitOptions { model, output, max_tensors, write, ..Default::default() };
            split_on(fs, tuning, &options, observer)
        } else {
            let output = MergeOutput::Path(self.folders[1].clone());
            let options = MergeOptions { model, output, write, ..Default::default() };
            merge_on(fs, tuning, &options, observer)
        };
        result.map_err(|failure| failure.error)
    }

    /// Every file that should be there at the end.
    pub fn end(&self) -> Files {
        let mut end = files(&self.start);
        end.retain(|path, _| self.options.mode() == Mode::Keep || !self.inputs.contains_key(path));
        end.extend(self.outputs.clone());
        end
    }
}
