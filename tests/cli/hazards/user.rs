//! Runs command lines as a user would, and can stop a run after each change that it makes.

use std::cell::RefCell;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::fs::{FsWord, NFS_SUPER_MAGIC, statfs};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::contents::Contents;
use super::snapshot::Snapshot;
use crate::support::mount::SETTLE;
use crate::support::{GGUF, Run, Sandbox};

/// The calls that change a file, or that follow closely on a change by another thread.
const STEPS: &str =
    "/^(pwrite|rename|unlink|link|fch|fsetxattr|ftruncate|fallocate|fsync|fdatasync)";
/// Without `-f`, a lock that another thread takes would still work.
const FAIL_LOCKS: &str = "-f -e inject=flock:error=ENOLCK";
const ZFS_MAGIC: FsWord = 0x2FC1_2FC1;
/// The user and the group of [`User::give_up_root`].
pub const UNPRIVILEGED: u32 = 4242;

/// What [`User::run_in_steps`] does with a run that it has stopped.
#[derive(PartialEq)]
pub enum Next {
    Continue,
    Kill,
}

/// A command that `gguf` has printed, in a line such as `to finish: gguf merge ...`.
#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub label: String,
    pub command: String,
}

impl Advice {
    pub fn all_in(run: &Run) -> Vec<Self> {
        let mut all = Vec::new();
        for line in (run.stdout() + &run.stderr()).lines() {
            let line = line.trim().trim_start_matches("hint: ");
            let Some((label, command)) = line.split_once(": ") else { continue };
            let advice = Self { label: label.into(), command: command.trim().into() };
            let is_command = ["gguf ", "rm "].iter().any(|start| advice.command.starts_with(start));
            if label.starts_with("to ") && is_command && !all.contains(&advice) {
                all.push(advice);
            }
        }
        all
    }

    pub fn finishes(&self) -> bool {
        self.label == "to finish"
    }

    /// The commands that finish or undo an unfinished job.
    pub fn for_the_job(run: &Run) -> Vec<Self> {
        let mut advice = Self::all_in(run);
        advice.retain(|advice| advice.finishes() || advice.command.ends_with(" --abort"));
        advice
    }

    pub fn goes_back(&self) -> bool {
        self.command.ends_with(" --abort") || self.command.ends_with(" --undo")
    }
}

/// Works in `disk/home` of a sandbox, which it empties first. `disk` may be a mount.
pub struct User<'a> {
    pub sandbox: &'a Sandbox,
    pub is_unprivileged: bool,
    pub has_locks: bool,
    /// This is printed if the test fails.
    transcript: RefCell<String>,
}

impl<'a> User<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        let user = Self::returning(sandbox);
        if user.path("").exists() {
            user.free_the_disk();
            fs::remove_dir_all(user.path("")).unwrap();
        }
        fs::create_dir_all(user.path("")).unwrap();
        user
    }

    /// This user finds the files as they were left.
    pub fn returning(sandbox: &'a Sandbox) -> Self {
        if !sandbox.exists("bin/gguf") {
            sandbox.symlink("bin/gguf", GGUF);
        }
        Self { sandbox, is_unprivileged: false, has_locks: true, transcript: RefCell::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path("disk/home").join(name)
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.path(""))
    }

    pub fn load(&self, first_file: &str) -> Option<Contents> {
        Contents::load(&self.path(first_file))
    }

    pub fn note(&self, text: &str) {
        self.transcript.borrow_mut().push_str(&format!("{text}\n"));
    }

    /// From now on, `gguf` runs as a user who is not root, and who owns all the files so far.
    pub fn give_up_root(&mut self) {
        // That user may be unable to reach the folder of the build.
        let copy = "if [ -L bin/gguf ]; then rm bin/gguf && cp $GGUF bin/gguf; fi";
        self.sandbox.shell(&format!("{copy} && chmod 755 . bin/gguf")).ok();
        self.shell(&format!("chown -R {UNPRIVILEGED}:{UNPRIVILEGED} ."));
        self.is_unprivileged = true;
    }

    /// Fills the disk, which must be a mount of the test's own, until only `bytes` are free.
    pub fn leave_free(&self, bytes: u64) {
        // Near its quota, ZFS waits after each write. Elsewhere, only small writes take the last blocks.
        let is_on_zfs = statfs(self.path("")).unwrap().f_type == ZFS_MAGIC;
        let step = if is_on_zfs { "1M" } else { "4K" };
        // Reserving only saves time, and it does nothing on ZFS, where zeros take no space either.
        self.shell(&format!(
            "mountpoint -q ..
             : > ../filler && {SETTLE}
             free=$(df -B1 --output=avail . | tail -1)
             fallocate -l $((free - {bytes} - 1000000)) ../filler || true
             free=$(df -B1 --output=avail . | tail -1)
             head -c $((free - {bytes})) /dev/urandom | dd bs={step} iflag=fullblock >> ../filler || true
             {SETTLE}"
        ));
    }

    pub fn free_the_disk(&self) {
        // XFS frees a deleted file in the background, and a truncated one at once. ZFS may refuse to
        // truncate a file when it is at its quota.
        if self.sandbox.exists("disk/filler") {
            self.shell(&format!("truncate -s 0 ../filler || true; rm ../filler && {SETTLE}"));
        }
    }

    /// Runs a script that sets something up. It has the rights of the test, and it must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) {
        let output = self.command(&format!("set -e\n{script}")).output().unwrap();
        self.record(script, Run(output)).ok();
    }

    pub fn run(&self, line: &str) -> Run {
        let strace = format!("strace -o /dev/null -e trace=flock {FAIL_LOCKS}");
        let strace = if self.has_locks { "" } else { &strace };
        let output = self.command(&format!("exec {strace} {}", self.as_user(line))).output();
        self.record(line, Run(output.unwrap()))
    }

    /// Stops the run at each **moment**, which is each new state of the files, and calls `at_moment`
    /// with the number of that moment. Returns `None` if the run was killed.
    pub fn run_in_steps(
        &self,
        line: &str,
        mut at_moment: impl FnMut(usize, &Snapshot) -> Next,
    ) -> Option<Run> {
        // NFS starts a lock again whenever a signal is pending, so a run would never get past it.
        let is_on_nfs = statfs(self.path("")).unwrap().f_type == NFS_SUPER_MAGIC;
        let stop_at_locks = if is_on_nfs { "" } else { "-e inject=flock:signal=STOP" };
        let locks = if self.has_locks { stop_at_locks } else { FAIL_LOCKS };
        // With -D, gguf is the child of the test, so the test learns when it has stopped.
        let strace = format!(
            "strace -D -o /dev/null -e 'trace={STEPS},flock' -e 'inject={STEPS}:signal=STOP' {locks}"
        );
        let (mut last, mut moment) = (self.snapshot(), 0);
        let mut command = self.command(&format!("exec {strace} {}", self.as_user(line)));
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        self.note(&format!("$ {line} &"));
        let running = Running(Pid::from_child(&child));
        while running.waits_at_a_step() {
            let (now, mut next) = (self.snapshot(), Next::Continue);
            if now != last {
                next = at_moment(moment, &now);
                (last, moment) = (self.snapshot(), moment + 1);
            }
            let signal = if next == Next::Kill { Signal::KILL } else { Signal::CONT };
            kill_process(running.0, signal).unwrap();
        }
        drop(running);
        let run = self.record("wait", Run(child.wait_with_output().unwrap()));
        if run.0.status.signal() == Some(Signal::KILL.as_raw()) {
            self.note(&format!("# killed at moment {}, with: {}", moment - 1, listing(&last)));
            return None;
        }
        Some(run)
    }

    fn as_user(&self, line: &str) -> String {
        if self.is_unprivileged {
            return format!(
                "setpriv --reuid {UNPRIVILEGED} --regid {UNPRIVILEGED} --clear-groups {line}"
            );
        }
        line.into()
    }

    fn command(&self, script: &str) -> Command {
        let path =
            format!("{}:{}", self.sandbox.path("bin").display(), std::env::var("PATH").unwrap());
        let mut command = self.sandbox.command("sh");
        command.args(["-c", &format!("umask 022; {script}")]);
        command.current_dir(self.path("")).env("PATH", path).stdin(Stdio::null());
        command
    }

    fn record(&self, line: &str, run: Run) -> Run {
        let (stderr, stdout) = (run.stderr(), run.stdout());
        self.note(&format!("$ {line:.300}\n{stderr}{stdout}# {}", run.0.status));
        run
    }
}

impl Drop for User<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let files = self.sandbox.shell("find disk/home ! -type d -printf '%P(%s) '").stdout();
            println!("{}# now there is: {files}", self.transcript.borrow());
        }
    }
}

/// A child that has not been reaped. It is killed on a drop, so a failed test leaves none stopped.
struct Running(Pid);

impl Running {
    /// Waits until the child stops or ends.
    fn waits_at_a_step(&self) -> bool {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.0), options).unwrap().unwrap().stopped()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

fn listing(snapshot: &Snapshot) -> String {
    snapshot.0.iter().map(|(name, entry)| format!("{name}({}) ", entry.bytes().len())).collect()
}
