//! The library, as a program that depends on it sees it.

#[cfg(feature = "network")]
#[path = "portable/emulator.rs"]
mod emulator;
#[cfg(feature = "network")]
#[allow(dead_code, reason = "most of the mock's faults are for the tests of the command")]
#[path = "cli/support/hub.rs"]
mod hub;

use std::error::Error as _;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gguf_toolkit::format::{Encoding, Header, HeaderWriter, TensorType};
use gguf_toolkit::ops::{self, InspectOptions, MergeOptions};
use gguf_toolkit::{Code, Error, Failure, Finding, Model, TensorReader};
use tempfile::TempDir;

const WHOLE: &str = "fixtures/whole/tiny.gguf";

fn shard(folder: impl AsRef<Path>, number: u32) -> PathBuf {
    folder.as_ref().join(format!("tiny-0000{number}-of-00003.gguf"))
}

fn copy_of_shards() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for number in 1..=3 {
        fs::copy(shard("fixtures/tiny", number), shard(&folder, number)).unwrap();
    }
    folder
}

/// Seven parts, so that the header and several tensors are cut in two.
fn raw_parts() -> TempDir {
    let (folder, whole) = (tempfile::tempdir().unwrap(), fs::read(WHOLE).unwrap());
    for (number, part) in (1..).zip(whole.chunks(whole.len().div_ceil(7))) {
        fs::write(folder.path().join(format!("tiny.gguf.part{number}of7")), part).unwrap();
    }
    folder
}

/// A file whose tensors each have this type, `elements` elements and `len` bytes.
fn file_of(names: &[&str], kind: TensorType, elements: u64, len: usize) -> Vec<u8> {
    let mut writer = HeaderWriter::new(Encoding::default());
    for (index, name) in names.iter().enumerate() {
        writer.add_tensor(name.as_bytes(), &[elements], kind, (index * len) as u64).unwrap();
    }
    let mut bytes = writer.finish();
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    bytes.extend((0..names.len() * len).map(|at| (at % 251) as u8));
    bytes
}

fn shorten(path: &Path, by: u64) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() - by).unwrap();
}

/// Each way of reading gives the bytes that are in the unsplit file.
#[track_caller]
fn assert_same_tensors(location: impl AsRef<Path>, unsplit: &str) {
    let (model, whole) = (Model::open(location).unwrap(), fs::read(unsplit).unwrap());
    let header = Header::parse(&whole).unwrap();
    assert!(model.tensors().map(|t| t.name()).eq(header.tensors().map(|t| t.name())));
    assert_eq!(model.find("general.architecture"), header.get("general.architecture"));
    for entry in header.tensors() {
        let start = (header.data_start() + entry.offset()) as usize;
        let expected = &whole[start..][..entry.byte_size().unwrap() as usize];
        let tensor = model.tensor(entry.name()).unwrap();
        assert_eq!(tensor.dims(), Vec::from_iter(entry.dims()));
        assert!(tensor.read_all().unwrap() == expected);

        let mut bytes = vec![0; expected.len() - 3];
        tensor.read_at(3, &mut bytes).unwrap();
        assert!(bytes == expected[3..]);

        bytes.clear();
        tensor.reader().unwrap().read_to_end(&mut bytes).unwrap();
        assert!(bytes == expected);
    }
}

#[test]
fn every_kind_of_local_model_gives_the_same_tensors() {
    assert_same_tensors(WHOLE, WHOLE);
    assert_same_tensors("fixtures/tiny", WHOLE);
    assert_same_tensors(shard("fixtures/tiny", 2), WHOLE);
    let parts = raw_parts();
    assert_same_tensors(&parts, WHOLE);
    assert_same_tensors(parts.path().join("tiny.gguf.part4of7"), WHOLE);
    assert_same_tensors("fixtures/aligned-64-by-gguf-py", "fixtures/whole/aligned-64.gguf");
}

#[test]
fn tensors_are_placed_where_inspect_says() {
    let parts = raw_parts();
    for location in [Path::new("fixtures/tiny"), parts.path()] {
        let model = Model::open(location).unwrap();
        let inspection = ops::inspect(&InspectOptions::new([location]), &()).unwrap();
        let ours: Vec<_> = model.tensors().map(|t| format!("{:?}", t.placement())).collect();
        let theirs: Vec<_> = inspection.tensors().map(|t| format!("{t:?}")).collect();
        assert_eq!(ours, theirs);
        assert_eq!(model.keys(), inspection.keys());
    }
}

#[test]
fn a_message_names_options_as_the_library_does() {
    let mut options = MergeOptions::new(["fixtures/tiny"]);
    (options.write.reflink, options.write.in_place) = (true, true);
    let refusal = |options: &MergeOptions| ops::merge(options, &()).unwrap_err().to_string();
    assert_eq!(refusal(&options), "`reflink` cannot be used with `in_place`");
    options.output = ops::MergeOutput::Stdout;
    assert_eq!(refusal(&options), "inputs cannot be deleted with `stdout`");
}

/// What looks like a flag of `gguf` below the command line, and is none.
const NOT_FLAGS: [(&str, &[&str]); 9] = [
    // Journals and edit records store these words.
    ("src/model/edits/record.rs", &["--from", "--no-padding", "--undo", "--abort"]),
    (
        "src/ops/changes/change.rs",
        &[
            "--set",
            "--remove",
            "--chat-template",
            "--fix-template",
            "--token",
            "--rename",
            "--drop",
            "--drop-blocks",
            "--take",
            "--from",
        ],
    ),
    // These are the flags of other programs.
    ("src/check/data/checks.rs", &["--no-layer"]),
    ("src/discover/not_gguf.rs", &["--modelfile"]),
    ("src/storage/local/os/linux/durability.rs", &["-o"]),
    ("src/code.rs", &["-f"]),
    ("src/finding/io_advice.rs", &["-f", "-n"]),
    ("src/job/space.rs", &["-f"]),
    ("src/storage/metadata.rs", &["-f"]),
];

/// The flags that the code in this file or folder names, outside comments and tests.
fn flags_named_in(path: &Path) -> Vec<(PathBuf, String)> {
    if path == Path::new("src/cli") || path.file_stem() == Some("tests".as_ref()) {
        return Vec::new();
    }
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.flat_map(|entry| flags_named_in(&entry.unwrap().path())).collect();
    }
    let is_flag = |word: &&str| match word.strip_prefix("--") {
        Some(name) => name.starts_with(char::is_lowercase),
        None => ["-c", "-f", "-n", "-o", "-q", "-r"].contains(word),
    };
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    let code = lines.filter(|line| !line.trim_start().starts_with("//"));
    let words = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '-'));
    words.filter(is_flag).map(|flag| (path.to_owned(), flag.to_owned())).collect()
}

#[test]
fn only_the_command_line_names_flags() {
    let is_known = |(path, word): &(PathBuf, String)| {
        NOT_FLAGS.iter().any(|(file, words)| path == Path::new(file) && words.contains(&&**word))
    };
    let (known, named): (Vec<_>, Vec<_>) =
        flags_named_in("src".as_ref()).into_iter().partition(is_known);
    assert!(!known.is_empty(), "the search finds nothing");
    assert!(named.is_empty(), "use `Flag` for these: {named:?}");
}

#[test]
fn a_wrong_name_gets_a_suggestion() {
    let model = Model::open(WHOLE).unwrap();
    for name in ["output_norm", "output_nrom.weight"] {
        assert!(model.find_tensor(name).is_none());
        let error = model.tensor(name).unwrap_err();
        assert_eq!(error.code(), Code::TensorMissing);
        assert!(error.to_string().ends_with("did you mean 'output_norm.weight'?"), "{error}");
    }
    assert!(!model.tensor("zebra").unwrap_err().to_string().contains("did you mean"));
    assert!(model.get("n_layer").unwrap_err().to_string().contains("llama.block_count"));
}

#[test]
fn reads_stay_inside_the_tensor() {
    let model = Model::open(WHOLE).unwrap();
    let tensor = model.tensors().next().unwrap();
    for offset in [tensor.size() - 1, u64::MAX] {
        assert_eq!(tensor.read_at(offset, &mut [0; 2]).unwrap_err().code(), Code::Usage);
    }

    let (bytes, mut reader) = (tensor.read_all().unwrap(), tensor.reader().unwrap());
    let mut four = [0; 4];
    reader.seek(SeekFrom::End(-2)).unwrap();
    assert_eq!(reader.read(&mut four).unwrap(), 2);
    assert_eq!(four[..2], bytes[bytes.len() - 2..]);
    reader.seek(SeekFrom::Start(u64::MAX)).unwrap();
    assert_eq!(reader.read(&mut four).unwrap(), 0);
    reader.rewind().unwrap();
    assert!(reader.seek(SeekFrom::Current(-1)).is_err());
    reader.read_exact(&mut four).unwrap();
    assert_eq!(four, bytes[..4]);
}

#[test]
fn an_incomplete_set_gives_only_the_tensors_that_it_holds() {
    let (folder, sound) = (copy_of_shards(), Model::open("fixtures/tiny").unwrap());
    fs::remove_file(shard(&folder, 2)).unwrap();
    shorten(&shard(&folder, 3), 40);
    let model = Model::open(&folder).unwrap();
    let codes: Vec<_> = model.findings().iter().map(|finding| finding.code).collect();
    assert_eq!(codes, [Code::ShardMissing, Code::Truncated]);

    let last = sound.tensors().last().unwrap().name();
    for original in sound.tensors() {
        let tensor = model.tensor(original.name());
        if original.placement().file_number == 2 {
            assert!(tensor.unwrap_err().to_string().contains("a shard that is missing"));
        } else if original.name() == last {
            let tensor = tensor.unwrap();
            assert_eq!(tensor.read_at(0, &mut [0]).unwrap_err().code(), Code::Truncated);
            assert_eq!(tensor.reader().unwrap_err().code(), Code::Truncated);
        } else {
            assert!(tensor.unwrap().read_all().unwrap() == original.read_all().unwrap());
        }
    }
}

#[test]
fn a_cut_tensor_of_unknown_type_or_of_absurd_size_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    fs::write(&path, file_of(&["a", "b"], TensorType(500), 256, 640)).unwrap();
    shorten(&path, 320);
    let model = Model::open(&path).unwrap();
    assert_eq!(model.tensor("a").unwrap().read_all().unwrap().len(), 640);
    assert_eq!(model.tensor("b").unwrap().read_all().unwrap_err().code(), Code::Truncated);

    fs::write(&path, file_of(&["a"], TensorType::F32, 1 << 62, 32)).unwrap();
    let model = Model::open(&path).unwrap();
    assert_eq!(model.tensor("a").unwrap().read_all().unwrap_err().code(), Code::Truncated);
}

#[test]
fn bytes_that_may_be_the_wrong_ones_are_refused() {
    let parts = raw_parts();
    shorten(&parts.path().join("tiny.gguf.part4of7"), 64);
    let model = Model::open(&parts).unwrap();
    assert_eq!(model.tensors().filter(|tensor| tensor.read_all().is_err()).count(), 21);

    let folder = copy_of_shards();
    fs::write(shard(&folder, 2).with_extension("gguf.aria2"), "").unwrap();
    for tensor in Model::open(&folder).unwrap().tensors() {
        let expected = (tensor.placement().file_number == 2).then_some(Code::DownloadUnfinished);
        assert_eq!(tensor.read_all().err().map(|error| error.code()), expected);
    }
}

#[test]
fn a_file_that_changes_after_opening_is_not_read() {
    let changes: [fn(&Path); 4] = [
        |path| fs::remove_file(path).unwrap(),
        |path| shorten(path, 1),
        |path| {
            let file = File::options().write(true).open(path).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        },
        |path| {
            fs::copy(path, path.with_extension("new")).unwrap();
            fs::rename(path.with_extension("new"), path).unwrap();
        },
    ];
    for change in changes {
        let folder = copy_of_shards();
        let model = Model::open(&folder).unwrap();
        let tensor = model.tensors().next().unwrap();
        let mut reader = tensor.reader().unwrap();
        change(tensor.placement().file);
        assert_eq!(tensor.read_all().unwrap_err().code(), Code::InputChanged);
        // The second try must not find the bytes of the first in the buffer.
        for _ in 0..2 {
            let error = reader.read(&mut [0]).unwrap_err().downcast::<Error>().unwrap();
            assert_eq!(error.code(), Code::InputChanged);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_open_model_holds_no_file_open() {
    let folder = copy_of_shards();
    let model = Model::open(&folder).unwrap();
    assert!(model.tensors().all(|tensor| tensor.read_all().is_ok()));
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let mut files = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    assert!(!files.any(|file| file.starts_with(folder.path().canonicalize().unwrap())));
}

#[test]
fn an_error_gives_its_io_error_and_keeps_its_traits() {
    fn is_plain_data<T: Clone + Send + Sync + Unpin>() {}
    fn can_be_shared<T: Send + Sync + 'static>() {}
    is_plain_data::<(Finding, Error, Failure<()>)>();
    can_be_shared::<(Model, TensorReader<'static>)>();

    let error = Model::open("no-such-file.gguf").unwrap_err();
    let failure = ops::merge(&MergeOptions::new(["no-such-file.gguf"]), &()).unwrap_err();
    for source in [error.source(), failure.source()] {
        let cause = source.unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(cause.kind(), io::ErrorKind::NotFound);
        assert!(cause.raw_os_error().is_some());
    }
    assert_eq!(error.principal(), failure.error.principal());

    let not_gguf = Model::open("Cargo.toml").unwrap_err();
    assert_eq!(not_gguf.code(), Code::NotGguf);
    assert!(not_gguf.source().is_none());
}

/// The Hub and the proxy are set by the environment, which the threads of a test program share. So
/// each of these tests starts a mock, and then runs again in a process of its own that uses it.
#[cfg(feature = "network")]
mod on_a_server {
    use super::emulator::program;
    use super::hub::Hub;
    use super::*;

    /// Set only in the second process, to the address of the mock's plain web server.
    const PLAIN_URL: &str = "GGUF_TEST_PLAIN_URL";

    fn run_with_mock(test: &str, served: &Path) -> Hub {
        let hub = Hub::start();
        hub.publish(served);
        let output = program(std::env::current_exe().unwrap())
            .args(["--exact", &format!("on_a_server::{test}")])
            .env(PLAIN_URL, format!("{}/plain", hub.files_url))
            .env("HF_ENDPOINT", &hub.url)
            .envs([("HF_TOKEN", "test"), ("HF_HUB_OFFLINE", ""), ("no_proxy", "127.0.0.1")])
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{report}");
        hub
    }

    #[test]
    fn addresses_give_the_same_tensors() {
        let Ok(url) = std::env::var(PLAIN_URL) else {
            run_with_mock("addresses_give_the_same_tensors", Path::new("fixtures"));
            return;
        };
        assert_same_tensors("hf://user/repo/tiny", WHOLE);
        assert_same_tensors("hf://user/repo/whole/tiny.gguf", WHOLE);
        assert_same_tensors(format!("{url}/tiny/tiny-00002-of-00003.gguf"), WHOLE);
    }

    #[test]
    fn small_reads_make_few_requests() {
        const LEN: usize = 4 << 20;
        let file = file_of(&["a"], TensorType::F32, LEN as u64 / 4, LEN);
        if std::env::var(PLAIN_URL).is_err() {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("m.gguf"), file).unwrap();
            let hub = run_with_mock("small_reads_make_few_requests", folder.path());
            let state = hub.state();
            // One is for the header. The others have 64 KiB, 128 KiB, and so on.
            assert_eq!(state.requests.iter().filter(|request| request.is_for_files).count(), 8);
            assert_eq!(state.bytes_sent, LEN as u64 + (64 << 10));
            return;
        }
        let model = Model::open("hf://user/repo").unwrap();
        let mut reader = model.tensor("a").unwrap().reader().unwrap();
        for expected in file[file.len() - LEN..].chunks(64) {
            let mut start = [0; 16];
            reader.read_exact(&mut start).unwrap();
            assert_eq!(start, expected[..16]);
            reader.seek(SeekFrom::Current(48)).unwrap();
        }
    }
}
