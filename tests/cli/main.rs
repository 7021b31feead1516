//! The real binary on a real file system, on Linux. Tests that need llama.cpp, Ollama, gguf-py or
//! root are ignored by default; `.ci/run` runs them.

#![cfg(target_os = "linux")]

mod bad_merges;
mod chat;
mod checksum_lists;
mod checksums;
mod companions;
mod completeness;
mod containers;
mod damaged_downloads;
mod deleting;
mod diffing;
mod edit;
mod file_systems;
mod finding;
#[cfg(feature = "guest")]
mod guest;
#[cfg(feature = "network")]
mod guide;
mod hardening;
mod hashing;
mod hazards;
mod headers;
mod identity;
mod in_place;
mod inspecting;
mod interruption;

mod layouts;
mod leftovers;
mod listing;
mod loader;
mod long_lists;
mod looking_inside;
mod manual;
mod memory;
mod mistakes;
mod mounts;
mod odd_names;
mod ollama;
mod ollama_peer;
mod other_files;
mod outliers;
mod outputs;
mod parts;
mod peers;
mod permissions;
mod random_walk;
mod recovery_advice;
mod reflink;
mod refusing;
mod released;
#[cfg(feature = "network")]
mod remote;
mod renamed_shards;
mod reports;
mod resumed_checks;
mod resuming;
mod runtimes;
mod scanning;
mod scanning_first;
mod screens;
mod sequences;
mod splitting;
mod support;
mod surgery;
mod torture;
mod trees;
mod values;
mod verifying;
mod zeros;
mod zfs_sshfs_overlay;
