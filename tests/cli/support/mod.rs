//! A scratch folder for each test, and ways to run `gguf` in it.

#[cfg(feature = "network")]
pub mod hub;
pub mod interrupt;
pub mod llama;
pub mod model;
pub mod mount;
pub mod strategies;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use sha2::{Digest, Sha256};

pub const GGUF: &str = env!("CARGO_BIN_EXE_gguf");

/// The shards that [`Sandbox::with_set`] makes.
pub const SHARDS: [&str; 3] = [
    "set/tiny-00001-of-00003.gguf",
    "set/tiny-00002-of-00003.gguf",
    "set/tiny-00003-of-00003.gguf",
];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// What [`SHARDS`] were cut from.
pub fn whole() -> Vec<u8> {
    fs::read(fixture("whole/tiny.gguf")).unwrap()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A folder, and variables for the commands that run in it.
pub struct Sandbox(tempfile::TempDir, Vec<(String, String)>);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), Vec::new())
    }

    /// It has the same path after a restart, so only one can exist at a time.
    #[cfg(feature = "guest")]
    pub fn with_fixed_path() -> Self {
        let folder = tempfile::Builder::new().prefix("sandbox").rand_bytes(0).tempdir();
        Self(folder.unwrap(), Vec::new())
    }

    #[cfg(feature = "network")]
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.1.push((name.into(), value.into()));
    }

    /// With the set that llama-gguf-split cut, and no checksums.
    pub fn with_set() -> Self {
        let sandbox = Self::new();
        sandbox.add_set("set");
        sandbox
    }

    pub fn add_set(&self, folder: &str) -> [String; 3] {
        SHARDS.map(|shard| {
            let path = shard.replace("set", folder);
            self.write(&path, fs::read(fixture(&shard.replace("set", "tiny"))).unwrap());
            path
        })
    }

    /// Writes `set/m-0000N-of-0000M.gguf`, and returns the names.
    pub fn add_shards(&self, shards: &[Vec<u8>]) -> Vec<String> {
        let write = |(index, shard): (usize, &Vec<u8>)| {
            let name = format!("set/m-{:05}-of-{:05}.gguf", index + 1, shards.len());
            self.write(&name, shard);
            name
        };
        shards.iter().enumerate().map(write).collect()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn make_room_for(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::write(self.make_room_for(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.read(name);
        change(&mut bytes);
        self.write(name, bytes);
    }

    /// Flips one bit of tensor data.
    pub fn corrupt(&self, name: &str) {
        self.edit(name, |bytes| *bytes.iter_mut().nth_back(100).unwrap() ^= 1);
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.make_room_for(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn symlink(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.make_room_for(name)).unwrap();
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    /// The paths of all regular files, sorted, with spaces between them.
    pub fn files(&self) -> String {
        self.shell("find . -type f | LC_ALL=C sort | cut -c3- | xargs").stdout().trim().into()
    }

    /// Every file, with a hash of its content or its link's target.
    pub fn state(&self) -> Vec<(PathBuf, String)> {
        let (mut state, mut folders) = (Vec::new(), vec![self.path("")]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                let (path, kind) = (entry.path(), entry.file_type().unwrap());
                let content = match fs::read_link(&path) {
                    Ok(target) => target.display().to_string(),
                    // The system writes to a mounted image when it likes. Its files are compared by themselves.
                    Err(_) if path == self.path("image") => String::new(),
                    Err(_) if kind.is_file() => sha256(&fs::read(&path).unwrap()),
                    Err(_) => String::new(),
                };
                folders.extend(kind.is_dir().then(|| path.clone()));
                state.push((path, content));
            }
        }
        state.sort();
        state
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env("GGUF", GGUF).env_remove("CLICOLOR_FORCE");
        // No test may use its user's login or models, or go through their proxy.
        for (name, _) in std::env::vars_os() {
            let lower = name.to_string_lossy().to_lowercase();
            let is_setting = ["hf_", "hugging", "llama_cache"].iter().any(|s| lower.starts_with(s));
            if is_setting || lower.ends_with("_proxy") {
                command.env_remove(name);
            }
        }
        command.env("OLLAMA_MODELS", self.path("ollama"));
        command.env("HF_HOME", self.path("no-home")).envs(self.1.clone());
        command
    }

    /// Runs `gguf` with arguments that are split at spaces.
    pub fn gguf(&self, arguments: &str) -> Run {
        Run(self.command(GGUF).args(arguments.split(' ')).output().unwrap())
    }

    /// Runs `gguf` with a terminal as its stdout, and returns what that received.
    pub fn in_terminal(&self, arguments: &str, columns: u16, env: &[(&str, &str)]) -> String {
        self.run_in_terminal(arguments, columns, env, false)
    }

    /// The same with stderr in that terminal too.
    pub fn all_in_terminal(&self, arguments: &str, columns: u16) -> String {
        self.run_in_terminal(arguments, columns, &[], true)
    }

    fn run_in_terminal(
        &self,
        arguments: &str,
        columns: u16,
        env: &[(&str, &str)],
        has_stderr: bool,
    ) -> String {
        use rustix::{pty, termios};
        let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
        let screen = pty::openpt(flags).unwrap();
        pty::unlockpt(&screen).unwrap();
        let size = termios::Winsize { ws_row: 50, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&screen, size).unwrap();
        let terminal = || Stdio::from(pty::ioctl_tiocgptpeer(&screen, flags).unwrap());
        let mut child = (self.command(GGUF).args(arguments.split(' ')))
            .env_remove("NO_COLOR")
            .env("TERM", "xterm")
            .envs(env.iter().copied())
            .stdout(terminal())
            .stderr(if has_stderr { terminal() } else { Stdio::inherit() })
            .spawn()
            .unwrap();
        let mut bytes = Vec::new();
        // A terminal that has been closed gives an error instead of an end.
        let _ = std::io::Read::read_to_end(&mut fs::File::from(screen), &mut bytes);
        child.wait().unwrap();
        String::from_utf8(bytes).unwrap().replace("\r\n", "\n")
    }

    /// Runs a script, in which the binary is `$GGUF`.
    pub fn shell(&self, script: &str) -> Run {
        Run(self.command("sh").args(["-c", script]).output().unwrap())
    }

    /// Runs a command that must fail with this status and code and change nothing, and must do the
    /// same as a dry run. Returns its JSON.
    #[track_caller]
    pub fn refuses_first(&self, arguments: &str, status: i32, code: &str) -> Value {
        self.refuses(&format!("{arguments} --dry-run"), status, code);
        self.refuses(arguments, status, code)
    }

    /// Runs a command that must fail with this status and code and change nothing.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, status: i32, code: &str) -> Value {
        let before = self.state();
        let json = self.gguf(&format!("{arguments} --json")).exits(status).json();
        assert_eq!(
            (&json["ok"], &json["error"]["code"]),
            (&false.into(), &code.into()),
            "{json:#}"
        );
        assert_eq!(self.state(), before);
        json
    }
}

pub struct Run(pub Output);

impl Run {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.0.status.code(), Some(status), "{}{}", self.stdout(), self.stderr());
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Checks stdout and stderr together.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let all = self.stdout() + &self.stderr();
        assert!(all.contains(text), "expected {text:?} in:\n{all}");
        self
    }

    /// Checks stdout and stderr together.
    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        let all = self.stdout() + &self.stderr();
        assert!(!all.contains(text), "did not expect {text:?} in:\n{all}");
        self
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.0.stdout).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.0.stdout).expect("stdout is one JSON object")
    }
}

/// Compares with `tests/snapshots/NAME.txt`, or with `UPDATE_SNAPSHOTS` set, writes that.
#[track_caller]
pub fn assert_snapshot(name: &str, text: &str) {
    let path = fixture(&format!("../tests/snapshots/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, text).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == text, "{name} is now:\n{text}");
}

/// The codes that `gguf verify` finds, those of warnings as `warning CODE`.
#[track_caller]
pub fn verdict(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let run = sandbox.gguf(&format!("verify {arguments} --json"));
    let json = run.json();
    let findings =
        json["models"].as_array().unwrap().iter().flat_map(|m| m["findings"].as_array().unwrap());
    let label = |finding: &Value| {
        let severity = if finding["severity"] == "warning" { "warning " } else { "" };
        format!("{severity}{}", finding["code"].as_str().unwrap())
    };
    let codes: Vec<_> = findings.map(label).collect();
    run.exits(codes.iter().any(|code| !code.starts_with("warning ")).into());
    codes
}

#[track_caller]
pub fn verdict_on(model: &model::Model) -> Vec<String> {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    verdict(&sandbox, "m.gguf")
}

/// The code and file of each finding.
pub fn findings(json: &Value) -> Vec<(&str, &str)> {
    let all = json["findings"].as_array().unwrap().iter();
    all.map(|f| (f["code"].as_str().unwrap(), f["file"].as_str().unwrap_or(""))).collect()
}

#[track_caller]
pub fn assert_mentions(json: &Value, text: &str) {
    assert!(json.to_string().contains(text), "expected {text:?} in {json:#}");
}
