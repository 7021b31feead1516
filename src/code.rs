//! The one table of error and finding codes, with their stable names and exit statuses.

macro_rules! codes {
    ($($variant:ident $name:literal $status:literal $meaning:literal,)*) => {
        /// What kind of thing went wrong. Names and statuses never change; codes are only added.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $meaning] $variant,)*
        }

        impl Code {
            #[cfg(test)]
            const ALL: &[Code] = &[$(Self::$variant,)*];

            /// The name used in JSON, such as `shard-missing`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The exit status when this is an error: 1 data, 2 usage, 3 environment.
            pub fn exit_status(self) -> u8 {
                match self { $(Self::$variant => $status,)* }
            }
        }
    };
}

codes! {
    NotGguf "not-gguf" 1 "The file is something else: empty, a web page, another format.",
    UnsupportedVersion "unsupported-version" 1 "The GGUF version is not 1, 2 or 3.",
    BadHeader "bad-header" 1 "The header holds something that the format forbids.",
    LimitExceeded "limit-exceeded" 1 "A count or length is beyond the stated limits.",
    Truncated "truncated" 1 "The file is shorter than its header says.",
    DownloadUnfinished "download-unfinished" 1 "A downloader has not finished the file.",
    DownloadRestarted "download-restarted" 1 "A download was resumed from the start, so the file has a second header.",
    NoModel "no-model" 1 "The folder holds no model that the command can use.",
    ShardMissing "shard-missing" 1 "A shard or raw part of the set, or a file of a given list of checksums, is not there.",
    ShardSwapped "shard-swapped" 1 "A file holds another shard than its name says.",
    ShardMisnamed "shard-misnamed" 1 "A shard is whole, but llama.cpp cannot find it under its name. Only a warning.",
    ShardDuplicate "shard-duplicate" 1 "Two files hold the same shard or part.",
    ShardForeign "shard-foreign" 1 "A file does not belong to this set.",
    MixedNames "mixed-names" 1 "A shard has lost a rename that the other shards still have.",
    OneShard "one-shard" 1 "The model is within the limits of a split, so it makes only one shard. Only a warning.",
    OldSetRemains "old-set-remains" 1 "The shards from before a reshard are still in the folder. Only a warning.",
    BadSplitKey "bad-split-key" 1 "A `split.*` key is not a usable number.",
    CountMismatch "count-mismatch" 1 "Counts of shards or tensors disagree.",
    ExpectationFailed "expectation-failed" 1 "The model is not as the caller expected.",
    DuplicateTensor "duplicate-tensor" 1 "Two tensors have the same name.",
    DuplicateKey "duplicate-key" 1 "Two keys of one file have the same name.",
    ExtraKey "extra-key" 1 "A later shard has a key that the first lacks.",
    TensorOverlap "tensor-overlap" 1 "Two tensors claim the same bytes.",
    TensorGap "tensor-gap" 1 "The tensors' data has gaps, or is not in the order of the header's list.",
    TensorMisaligned "tensor-misaligned" 1 "An offset is not a multiple of the alignment.",
    BadRowLength "bad-row-length" 1 "A row is not a whole number of its type's blocks.",
    UnknownType "unknown-type" 1 "A tensor type is not one of llama.cpp's.",
    CannotDecode "cannot-decode" 1 "The values of a tensor are not known, because its type is a fork's or is unknown.",
    AlignmentMismatch "alignment-mismatch" 1 "A shard is not laid out at its declared alignment.",
    AlignmentAmbiguous "alignment-ambiguous" 1 "It cannot be determined where a shard's data starts.",
    TrailingBytes "trailing-bytes" 1 "The file goes on after its last tensor.",
    LengthUnconfirmed "length-unconfirmed" 1 "Only a checksum can show that the file is whole.",
    BytesOmitted "bytes-omitted" 1 "An input holds non-zero bytes that the output lacks.",
    ChecksumMismatch "checksum-mismatch" 1 "A file does not match its published SHA-256. As a warning: it matches only without its edit.",
    ChecksumMissing "checksum-missing" 1 "Checksums are required, and a file has none.",
    BadChecksumList "bad-checksum-list" 1 "A checksum list is malformed or covers no file.",
    UnsafePath "unsafe-path" 1 "A server gives a file a path that could lead outside its folder.",
    StoredCopy "stored-copy" 1 "The copy in the Hub's cache or Ollama's store is damaged, old, or has more files. Only a warning.",
    StaleSplitKeys "stale-split-keys" 1 "A merged file still has `split.*` keys.",
    ShardsConcatenated "shards-concatenated" 1 "Shards were joined end to end, as by `cat`.",
    LlamaIncompatible "llama-incompatible" 1 "The format allows it, but llama.cpp refuses it.",
    BlockMissing "block-missing" 1 "A block that the metadata declares has no tensors.",
    BlockUnexpected "block-unexpected" 1 "A block lies beyond the declared count.",
    TensorMissing "tensor-missing" 1 "A tensor is missing, although related tensors show that it is needed.",
    TensorUnused "tensor-unused" 1 "The architecture does not use a tensor, so llama.cpp refuses the model. Only a warning.",
    VocabularyMismatch "vocabulary-mismatch" 1 "Token arrays and the embedding disagree.",
    BadTokenizer "bad-tokenizer" 1 "llama.cpp refuses the tokenizer, or would use it wrongly. Only a warning.",
    BadTemplate "bad-template" 1 "A chat template does not parse, or fails when it runs. Only a warning.",
    MessageDropped "message-dropped" 1 "A chat template leaves a message out of the prompt. Only a warning.",
    MarkerSplit "marker-split" 1 "A marker of the chat template would be split into plain tokens. Only a warning.",
    MarkerMissing "marker-missing" 1 "The vocabulary lacks a marker of the chat template. Only a warning.",
    StopMissing "stop-missing" 1 "A turn ends in a token at which llama.cpp does not stop. Only a warning.",
    StopIsText "stop-is-text" 1 "A token at which llama.cpp stops is ordinary text. Only a warning.",
    DoubleBos "double-bos" 1 "A chat starts with two BOS tokens. Only a warning.",
    RerankerHeadMissing "reranker-head-missing" 1 "A reranker lacks the tensors that give its score. Only a warning.",
    ShapeMismatch "shape-mismatch" 1 "A shape contradicts the model's own keys.",
    ProjectorMismatch "projector-mismatch" 1 "A projector does not fit the model. Only a warning, unless it was named as a companion.",
    CompanionMismatch "companion-mismatch" 1 "An adapter or a draft model does not fit the model.",
    RuntimeRefuses "runtime-refuses" 1 "The runtime that was named would refuse the model.",
    OutlierWeight "outlier-weight" 1 "A weight is far larger than all comparable ones, as after a flipped bit. Only a warning.",
    NotFinite "not-finite" 1 "A tensor holds NaN or Inf.",
    ZeroRun "zero-run" 1 "The data has 64 KiB or more of zeros in a row.",
    ZeroNorm "zero-norm" 1 "The weights of a norm are all zeros. Only a warning.",
    ModelsDiffer "models-differ" 1 "A key or tensor is not as in the other model.",
    SameFile "same-file" 1 "Two models that are compared share a file.",
    KeyMissing "key-missing" 1 "The model has no such key.",
    KeyType "key-type" 1 "A key has another type or length than llama.cpp needs. Only a warning.",
    KeyValue "key-value" 1 "A key has a value that cannot work. Only a warning.",
    ChangeOverridden "change-overridden" 1 "Another key may be used instead of the one that was changed. Only a warning.",
    UnfinishedJob "unfinished-job" 1 "The files belong to a merge, split, edit, repair or update that has not finished.",
    BadJournal "bad-journal" 1 "A journal is damaged, missing, or from a later version.",
    DataLost "data-lost" 1 "Data that a job had moved is gone or damaged.",
    UndoLost "undo-lost" 1 "An undo file was renamed, or belongs to files that are deleted. Only a warning.",
    Usage "usage" 2 "The arguments are wrong, or cannot be combined.",
    AmbiguousModel "ambiguous-model" 2 "The arguments point at more than one model.",
    NotSplit "not-split" 2 "The model is a single file already.",
    CannotSplit "cannot-split" 2 "The model cannot be split within the given limits.",
    OutputIsInput "output-is-input" 2 "An output would overwrite an input.",
    NoSuchPath "no-such-path" 3 "A path does not exist.",
    NotAFile "not-a-file" 3 "A path is a folder, pipe or device where a file is needed.",
    PermissionDenied "permission-denied" 3 "This user may not read, write or delete there.",
    NoSpace "no-space" 3 "The output does not fit on its file system, or in the quota.",
    FileTooLarge "file-too-large" 3 "The file system or `ulimit -f` allows no file that large.",
    OutputExists "output-exists" 3 "Something else is at the output's path.",
    Locked "locked" 3 "Another run is using the output or the inputs, or gguf cannot lock them.",
    JobConflict "job-conflict" 3 "Another job has to finish first, or this job can no longer be undone and has to be finished.",
    NotMovable "not-movable" 3 "Shortening an input would free no space, or would harm another file.",
    NotEditable "not-editable" 3 "Changing, replacing or deleting the file would harm another file or a store, or cannot be done.",
    CannotClone "cannot-clone" 3 "The file system cannot share blocks between the inputs and the outputs.",
    EditMovesData "edit-moves-data" 3 "The new header does not fit, so the edit writes the whole file again. Only a warning.",
    OldVersionGoes "old-version-goes" 3 "An update in place deletes the old files one by one. Only a warning.",
    WouldNotLoad "would-not-load" 3 "A change would make llama.cpp refuse the model, or give wrong results.",
    OutputInMemory "output-in-memory" 3 "The inputs would be deleted or shortened, but the output might not survive a restart.",
    HostSpaceNotFreed "host-space-not-freed" 3 "Working in place saves no space on the host of this virtual machine. Only a warning.",
    InUse "in-use" 3 "Another program has a file open that would be edited or shortened.",
    UseUnknown "use-unknown" 3 "Another program may have a file open that would be edited or shortened. Only a warning.",
    InputChanged "input-changed" 3 "An input changed while it was being used.",
    OutputChanged "output-changed" 3 "Something else changed or removed an output.",
    ReadBackMismatch "read-back-mismatch" 3 "The output does not hold what was written to it.",
    Io "io-error" 3 "Reading or writing failed.",
    Network "network-error" 3 "A server cannot be reached, or does not answer as it should.",
    VersionUnknown "version-unknown" 3 "A server gives no way to notice that a file changes. Only a warning.",
    Interrupted "interrupted" 3 "The run was cancelled.",
    PipeClosed "pipe-closed" 3 "The program that was reading standard output closed the pipe.",
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_code_with_its_status() {
        let manual = include_str!("../docs/reference.md");
        for code in Code::ALL {
            let row = format!("| `{}` | {} |", code.name(), code.exit_status());
            assert!(manual.contains(&row), "docs/reference.md lacks {row}");
        }
    }
}
