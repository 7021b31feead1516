//! Chat templates that are taken from a repository.
