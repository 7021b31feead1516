//! Downloads from the mock Hub, and stopping them.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use tempfile::TempDir;

use crate::hub::{Fault, Hub};
use crate::model::{Model, Tensor};
use crate::support::{
    WHOLE, assert_has_the_set, assert_holds, assert_says, command, run, shard, text, with_set,
};

fn hub_with(folder: &TempDir) -> Hub {
    let hub = Hub::start();
    hub.publish(folder.path());
    hub
}

fn online(hub: &Hub, folder: &TempDir, arguments: &str) -> Command {
    let mut command = command(folder, arguments.split(' '));
    command.env("HF_ENDPOINT", &hub.url).env("HF_HOME", folder.path().join("home"));
    command.env("no_proxy", "127.0.0.1").env_remove("HF_HUB_OFFLINE").env_remove("HF_TOKEN");
    command
}

#[test]
fn a_set_is_downloaded_into_one_file_and_repaired_from_the_hub() {
    let (published, folder) = (with_set(), with_set());
    let hub = hub_with(&published);
    run(&mut online(&hub, &folder, "merge hf://user/repo/tiny --require-checksums"), 0);
    assert_holds(&folder, "tiny.gguf", WHOLE);
    run(&mut online(&hub, &folder, "verify tiny.gguf --against hf://user/repo/tiny"), 0);

    fs::remove_file(folder.path().join(shard(2))).unwrap();
    run(&mut online(&hub, &folder, "repair tiny --from hf://user/repo/tiny"), 0);
    assert_has_the_set(&folder);

    let url = format!("{}/plain/{}", hub.files_url, shard(1));
    run(&mut online(&hub, &folder, &format!("merge {url} -o from-url.gguf")), 0);
    assert_holds(&folder, "from-url.gguf", WHOLE);
}

#[test]
fn an_address_is_shown_with_forward_slashes() {
    let (published, folder) = (with_set(), with_set());
    fs::remove_file(published.path().join(shard(2))).unwrap();
    let hub = hub_with(&published);
    for flags in ["", " --json"] {
        let output =
            run(&mut online(&hub, &folder, &format!("verify hf://user/repo/tiny{flags}")), 1);
        assert_says(&output, &format!("hf://user/repo/{}", shard(2)));
        assert!(!text(&output).contains('\\'), "{}", text(&output));
    }
}

/// Starts a command, and returns when it waits for a range after `offset` that never comes.
fn start_and_stall(hub: &Hub, mut command: Command, offset: u64) -> Child {
    let (stalled, has_stalled) = mpsc::channel();
    hub.play(move |request| {
        request.range().filter(|range| request.is_for_files && range.start >= offset)?;
        let _ = stalled.send(());
        Some(Fault::Stall)
    });
    ctrl_c::prepare(&mut command);
    let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    has_stalled.recv_timeout(Duration::from_secs(120)).unwrap();
    hub.play(|_| None);
    child
}

#[test]
fn a_download_goes_on_after_ctrl_c_and_after_a_kill() {
    ctrl_c::act_if_this_is_the_sender();
    let published = tempfile::tempdir().unwrap();
    let model = Model::new((0..3).map(|n| Tensor::floats(&format!("t{n}"), 2 << 20)).collect());
    let bytes = model.bytes();
    fs::write(published.path().join("m.gguf"), &bytes).unwrap();
    let hub = hub_with(&published);
    let folder = tempfile::tempdir().unwrap();
    let merge = || online(&hub, &folder, "merge hf://user/repo -o m.gguf");

    let mut child = start_and_stall(&hub, merge(), 16 << 20);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(folder.path().join("m.gguf.partial").exists());

    ctrl_c::press_and_expect_its_status(start_and_stall(&hub, merge(), 16 << 20));
    assert!(!folder.path().join("m.gguf").exists());

    run(&mut merge(), 0);
    assert!(fs::read(folder.path().join("m.gguf")).unwrap() == bytes);

    // This verb has nothing to finish, and so takes another way out.
    let stats = online(&hub, &folder, "inspect hf://user/repo --stats");
    ctrl_c::press_and_expect_its_status(start_and_stall(&hub, stats, 16 << 20));
}

#[cfg(unix)]
mod ctrl_c {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command};

    use rustix::process::{Pid, Signal, kill_process};

    pub fn act_if_this_is_the_sender() {}

    /// A test that a shell has started in the background ignores SIGINT, and its children would
    /// too. A handler is not passed on in that way.
    pub fn prepare(_command: &mut Command) {
        let always = std::sync::Arc::new(true.into());
        signal_hook::flag::register_conditional_default(libc::SIGINT, always).unwrap();
    }

    pub fn press_and_expect_its_status(mut child: Child) {
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
    }
}

/// Windows sends Ctrl-C to a whole console, and only from a process that is attached to it. So
/// `gguf` gets a console of its own, and a second run of the test joins that and sends the event.
#[cfg(windows)]
mod ctrl_c {
    use std::os::windows::process::CommandExt;
    use std::process::{Child, Command};

    use windows_sys::Win32::System::Console as console;

    const RECEIVER: &str = "GGUF_TEST_CTRL_C_RECEIVER";
    const CREATE_NO_WINDOW: u32 = 0x0800_0000;

    #[allow(unsafe_code, reason = "the standard library cannot send Ctrl-C")]
    pub fn act_if_this_is_the_sender() {
        let Ok(receiver) = std::env::var(RECEIVER) else { return };
        // SAFETY: these calls take no pointers, and this process does not use its console.
        unsafe {
            console::FreeConsole();
            assert!(console::AttachConsole(receiver.parse().unwrap()) != 0);
            assert!(console::SetConsoleCtrlHandler(None, 1) != 0);
            assert!(console::GenerateConsoleCtrlEvent(console::CTRL_C_EVENT, 0) != 0);
        }
        std::process::exit(0);
    }

    pub fn prepare(command: &mut Command) {
        command.creation_flags(CREATE_NO_WINDOW);
    }

    pub fn press_and_expect_its_status(mut child: Child) {
        let mut sender = Command::new(std::env::current_exe().unwrap());
        sender.arg("a_download_goes_on_after_ctrl_c").env(RECEIVER, child.id().to_string());
        crate::support::run(&mut sender, 0);
        assert_eq!(child.wait().unwrap().code(), Some(130));
    }
}
