//! The flags that the verbs that write share: how to write, how to read, and what to change.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::ops::{Change, IoMode, WriteOptions};

#[derive(Args)]
pub struct WriteArgs {
    /// Use up the inputs, so that little space is needed
    ///
    /// This needs about 0.6 GB free on most disks. Each input is shortened as its data is verified
    /// in the output, and is deleted at the end.
    /// After an interruption, the same command continues. Until the output is complete, --abort
    /// restores the inputs. On exFAT, FAT32 and FUSE, it needs room for the largest file.
    #[arg(long)]
    in_place: bool,
    /// Undo an interrupted run
    ///
    /// This restores the inputs, and removes what the run has written.
    #[arg(long)]
    abort: bool,
    /// Finish an interrupted run, with the changes that it began with
    #[arg(long)]
    resume: bool,

    /// Only check the headers and the free space
    ///
    /// Nothing is written or deleted. It fails if the real run would be refused at its start.
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Replace an existing output
    ///
    /// The old file stays until the new one is complete. This turns off no other check.
    #[arg(short, long)]
    force: bool,
    /// Do not read the output again to verify it
    ///
    /// The output is still synced, and published checksums are still checked. This does not work
    /// with deleting or with --in-place.
    #[arg(long)]
    no_verify: bool,
    /// Write the SHA-256 of the output to NAME.sha256, for `sha256sum -c`
    #[arg(long)]
    write_checksum: bool,
    /// Share disk blocks with the inputs instead of copying them: for XFS, btrfs and OpenZFS 2.3
    ///
    /// This takes almost no time and no space. Shards get a padding key so that their blocks can
    /// be shared, and such shards can be merged in the same way. Shared data is not read, unless
    /// the inputs are deleted or a flag asks for checksums. What cannot be shared is copied.
    #[arg(long)]
    reflink: bool,

    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    changes: ChangeArgs,
}

impl WriteArgs {
    pub fn into_options(self, delete_inputs: bool) -> WriteOptions {
        WriteOptions {
            dry_run: self.dry_run,
            force: self.force,
            in_place: self.in_place,
            abort: self.abort,
            resume: self.resume,
            allow_unloadable: self.changes.allow_unloadable,
            no_verify: self.no_verify,
            write_checksum: self.write_checksum,
            reflink: self.reflink,
            delete_inputs,
            changes: self.changes.into_changes(),
            ..self.read.into_options()
        }
    }
}

#[derive(Args)]
pub struct ReadArgs {
    /// Do not look for runs of zeros and NaNs in the data
    ///
    /// The data is scanned as it is read. Without this flag, damage that `gguf verify` would call an
    /// error stops the run.
    #[arg(long)]
    no_scan: bool,
    /// Check the inputs against this list of SHA-256 checksums; - reads stdin
    ///
    /// Without it, checksums are taken from Hugging Face's download records and cache, Ollama's
    /// blob names, and NAME.sha256 or SHA256SUMS beside the files.
    #[arg(long, value_name = "FILE")]
    checksums: Option<PathBuf>,
    /// Refuse unless every input has a published checksum
    #[arg(long)]
    require_checksums: bool,
    /// How to read and write
    #[arg(long, value_name = "MODE", default_value = "auto")]
    io: Io,
    /// How many chunks to work on at once; for an address, the most connections
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
    threads: Option<u8>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Io {
    /// The fastest way that is safe on each file system
    Auto,
    /// Map the inputs a window at a time
    Mmap,
    /// Bypass the page cache
    Direct,
    /// Plain reads and writes
    Buffered,
}

impl ReadArgs {
    /// The other options have their defaults.
    pub fn into_options(self) -> WriteOptions {
        let io = match self.io {
            Io::Auto => IoMode::Auto,
            Io::Mmap => IoMode::Mmap,
            Io::Direct => IoMode::Direct,
            Io::Buffered => IoMode::Buffered,
        };
        WriteOptions {
            no_scan: self.no_scan,
            checksums: self.checksums,
            require_checksums: self.require_checksums,
            threads: self.threads.and_then(|threads| NonZeroUsize::new(threads.into())),
            io,
            ..WriteOptions::default()
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Changes")]
pub struct ChangeArgs {
    /// Give a key a value; KEY=@FILE reads a file
    ///
    /// The key keeps its type, and a new key gets the type that llama.cpp expects. For any other
    /// key, write KEY:TYPE=VALUE. The types are u8 to u64, i8 to i64, f32, f64, bool and string.
    /// An array has a type such as [i32], and a value such as 1,2,3 or a list in JSON.
    /// 'KEY[2]=VALUE' sets one item of an array, and 'KEY[-1]=VALUE' sets the last.
    #[arg(long, value_name = "KEY=VALUE")]
    #[arg(value_parser = |text: &str| Change::parse_set(text).map_err(|problem| problem.message))]
    set: Vec<Change>,
    /// Remove a key
    ///
    /// KEY may be a pattern such as 'general.base_model.*'. It is an error if no key matches.
    #[arg(long, value_name = "KEY")]
    remove: Vec<String>,
    /// Take the chat template from a file or a model
    ///
    /// SOURCE is a .jinja file, a JSON file, a repository or another model.
    ///
    /// A JSON file is a tokenizer_config.json or a chat_template.json. A repository is a folder or
    /// hf://USER/REPO. Any of them may be an address, and then only the templates or the headers are
    /// fetched. A .jinja file replaces only the default template; the others replace all.
    #[arg(long, value_name = "SOURCE")]
    chat_template: Option<PathBuf>,
    /// Correct what `gguf verify` has found in the chat template, where it says to use this
    ///
    /// That is a template with the escapes of a JSON string, a misspelled marker, or a second BOS
    /// that stays in a chat.
    #[arg(long, conflicts_with = "chat_template")]
    fix_template: bool,
    /// Choose a special token by its text or its id: eos='<|im_end|>'
    #[arg(long, value_name = "NAME=TEXT")]
    #[arg(value_parser = |text: &str| Change::parse_token(text).map_err(|problem| problem.message))]
    token: Vec<Change>,
    /// Rename tensors or keys
    ///
    /// The text that a * matches is kept, as in 'gptoss.*=gpt-oss.*'. OLD must match the whole name. All renames are
    /// made at once, so two tensors can swap their names.
    #[arg(long, value_name = "OLD=NEW")]
    #[arg(value_parser = |text: &str| Change::parse_rename(text).map_err(|problem| problem.message))]
    rename: Vec<Change>,
    /// Remove tensors
    ///
    /// PATTERN is a name, a pattern such as 'v.*', or the group mtp or vision.
    #[arg(long, value_name = "PATTERN")]
    drop: Vec<String>,
    /// Remove blocks, such as 3,24-27
    ///
    /// The other blocks are numbered again.
    #[arg(long, value_name = "LIST")]
    #[arg(value_parser = |text: &str| Change::parse_drop_blocks(text).map_err(|e| e.message))]
    drop_blocks: Vec<Change>,
    /// Add or replace tensors from another model; PATTERN is as for --drop
    #[arg(long, value_name = "PATTERN", requires = "from")]
    take: Vec<String>,
    /// The model for --take: a file, a shard, a folder or an address; it is only read
    #[arg(long, value_name = "DONOR", requires = "take")]
    from: Option<PathBuf>,
    /// Make the changes even if llama.cpp will refuse the model, or give wrong results
    #[arg(long)]
    pub allow_unloadable: bool,
}

impl ChangeArgs {
    pub fn into_changes(self) -> Vec<Change> {
        let mut changes: Vec<_> = self.remove.into_iter().map(Change::Remove).collect();
        changes.extend(self.set);
        changes.extend(self.chat_template.map(Change::ChatTemplate));
        changes.extend(self.fix_template.then_some(Change::FixTemplate));
        changes.extend(self.token);
        changes.extend(self.rename);
        changes.extend(self.drop.into_iter().map(Change::Drop));
        changes.extend(self.drop_blocks);
        if let Some(donor) = self.from {
            let take = |pattern| Change::Take { pattern, donor: donor.clone() };
            changes.extend(self.take.into_iter().map(take));
        }
        changes
    }
}
