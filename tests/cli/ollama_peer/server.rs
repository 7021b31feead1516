//! An Ollama server of a test's own, which keeps everything in the test's folder.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::support::{Run, Sandbox};

const PROMPT: &str = "Monday, Tuesday, Wednesday,";
const LOG: &str = "ollama.log";
const PATIENCE: Duration = Duration::from_secs(60);

/// Ollama has two readers of GGUF, and chooses one by the architecture unless it is told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    LlamaCpp,
    Own,
}

/// Each token of a greedy answer with its log probability, which shows even a small change of a
/// weight that leaves the text as it was.
#[derive(Debug, PartialEq)]
pub struct Answer(Vec<(String, f64)>);

impl Answer {
    pub fn text(&self) -> String {
        self.0.iter().map(|(token, _)| token.as_str()).collect()
    }
}

pub struct Ollama<'a> {
    sandbox: &'a Sandbox,
    host: String,
    server: Child,
}

impl<'a> Ollama<'a> {
    pub fn start(sandbox: &'a Sandbox, engine: Engine) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let host = free.to_string();
        // A test that is killed drops nothing, so the kernel must then end the server.
        let server = command(sandbox, &host, "setpriv")
            .args(["--pdeathsig", "TERM", "ollama", "serve"])
            .env("OLLAMA_NEW_ENGINE", (engine == Engine::Own).to_string())
            .stdout(Stdio::null())
            .stderr(File::create(sandbox.path(LOG)).unwrap())
            // The server starts a process for each model, and those must end with it.
            .process_group(0)
            .spawn()
            .unwrap();
        let mut ollama = Self { sandbox, host, server };
        // Only its own log proves that the port is this server's, and was not taken meanwhile.
        let start = Instant::now();
        while !ollama.log().contains(&format!("Listening on {}", ollama.host)) {
            let is_alive = ollama.server.try_wait().unwrap().is_none();
            assert!(is_alive && start.elapsed() < PATIENCE, "Ollama did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        ollama
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.sandbox.read(LOG)).into()
    }

    /// Runs `ollama create`, as a user would. The error is what it prints.
    pub fn import(&self, name: &str, file: &str) -> Result<(), String> {
        self.sandbox.write("Modelfile", format!("FROM ./{file}\n"));
        let mut ollama = command(self.sandbox, &self.host, "ollama");
        let output = ollama.args(["create", name]).output().unwrap();
        if output.status.success() { Ok(()) } else { Err(Run(output).stderr()) }
    }

    /// Continues a fixed text. An import alone proves little, because it loads no tensor.
    pub fn run(&self, name: &str) -> Result<Answer, String> {
        let reply = self.ask("generate", name, json!({ "prompt": PROMPT, "raw": true }))?;
        let token = |entry: &Value| {
            (entry["token"].as_str().unwrap().into(), entry["logprob"].as_f64().unwrap())
        };
        let tokens = reply["logprobs"].as_array().expect("the answer has a token");
        Ok(Answer(tokens.iter().map(token).collect()))
    }

    /// Imports a file under its own name, and runs it.
    pub fn answer_of(&self, file: &str) -> Result<Answer, String> {
        self.import(file, file)?;
        self.run(file)
    }

    /// What Ollama has read from the model's header.
    #[track_caller]
    pub fn show(&self, name: &str) -> Value {
        self.ask("show", name, json!({})).unwrap()
    }

    /// The prompt into which Ollama turns a user's message.
    #[track_caller]
    pub fn chat_prompt(&self, name: &str, message: &str) -> String {
        let messages = json!([{ "role": "user", "content": message }]);
        let question = json!({ "messages": messages, "_debug_render_only": true });
        let reply = self.ask("chat", name, question).unwrap();
        reply["_debug_info"]["rendered_template"].as_str().unwrap().into()
    }

    fn ask(&self, path: &str, name: &str, mut question: Value) -> Result<Value, String> {
        // A model is unloaded at once, so that no answer comes from an earlier one or its cache.
        let settings = json!({
            "model": name, "stream": false, "keep_alive": 0, "logprobs": true,
            "options": { "temperature": 0, "num_predict": 8, "num_ctx": 256, "num_thread": 1 },
        });
        question.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let output = (self.sandbox.command("curl").args(["--disable", "--silent", "--show-error"]))
            .args(["--max-time", &PATIENCE.as_secs().to_string(), "--data", &question.to_string()])
            .arg(format!("http://{}/api/{path}", self.host))
            .output();
        let reply = Run(output.unwrap()).ok().json();
        match reply["error"].as_str() {
            Some(error) => Err(error.into()),
            None => Ok(reply),
        }
    }
}

impl Drop for Ollama<'_> {
    fn drop(&mut self) {
        // The group is gone already if the server could not start.
        let _ = kill_process_group(Pid::from_child(&self.server), Signal::KILL);
        let _ = self.server.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("Ollama's log ends:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

/// Ollama gets none of the user's settings, and the store that `gguf` reads in this sandbox.
fn command(sandbox: &Sandbox, host: &str, program: &str) -> Command {
    let mut command = sandbox.command(program);
    (command.env_clear().stdin(Stdio::null()))
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", sandbox.path("home"))
        .env("OLLAMA_MODELS", sandbox.path("ollama"))
        .env("OLLAMA_HOST", host)
        .env("OLLAMA_NO_CLOUD", "1");
    command
}
