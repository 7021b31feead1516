//! `gguf update --in-place`.
