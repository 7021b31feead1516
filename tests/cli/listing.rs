//! `gguf list`.
