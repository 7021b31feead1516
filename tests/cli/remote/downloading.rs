//! `gguf download`.
