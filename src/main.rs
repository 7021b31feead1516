//! The `gguf` command.

fn main() -> std::process::ExitCode {
    gguf_toolkit::cli::run()
}
