//! `gguf list` on a repository.
