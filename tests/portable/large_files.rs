//! Offsets and lengths that do not fit in 32 bits.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use crate::model::{Model, Tensor};
use crate::support::gguf;

const LARGE_LEN: u64 = (4 << 30) + (8 << 20);
const MARK_EVERY: usize = 512 << 20;

/// Writes a large tensor, which is a hole with a few marks in it, and then `last`.
fn write_large_model(path: &Path, last: &Tensor) {
    let large = Tensor::new("large", &[1024, LARGE_LEN / 4096], 0, 0);
    let placed = Tensor { false_offset: Some(LARGE_LEN), ..last.clone() };
    let header = Model::new(vec![large, placed]).header();
    let data_start = header.len().next_multiple_of(32) as u64;

    let mut file = File::create(path).unwrap();
    file.write_all(&header).unwrap();
    for offset in (0..LARGE_LEN).step_by(MARK_EVERY) {
        file.seek(SeekFrom::Start(data_start + offset)).unwrap();
        file.write_all(format!("mark {offset}").as_bytes()).unwrap();
    }
    file.seek(SeekFrom::Start(data_start + LARGE_LEN)).unwrap();
    file.write_all(&last.data).unwrap();
}

#[track_caller]
fn assert_same_bytes(one: &Path, other: &Path) {
    let mut left = fs::metadata(one).unwrap().len();
    assert_eq!(left, fs::metadata(other).unwrap().len());
    let mut files = [one, other].map(|path| (File::open(path).unwrap(), vec![0; 8 << 20]));
    while left > 0 {
        let len = left.min(8 << 20) as usize;
        for (file, buffer) in &mut files {
            file.read_exact(&mut buffer[..len]).unwrap();
        }
        assert!(files[0].1[..len] == files[1].1[..len], "they differ {left} bytes from the end");
        left -= len as u64;
    }
}

#[test]
#[ignore = "writes more than 4 GiB"]
fn a_file_of_over_4_gib_is_split_and_merged_again() {
    let folder = tempfile::tempdir().unwrap();
    let (original, last) = (folder.path().join("large.gguf"), Tensor::floats("last", 1024));
    write_large_model(&original, &last);

    assert!(gguf(&folder, "extract large.gguf last --raw -o -", 0).stdout == last.data);
    // The scan would take the hole for an incomplete download.
    gguf(&folder, "split large.gguf --max-tensors 1 -o set/ --no-scan", 0);
    gguf(&folder, "merge set -o merged.gguf --in-place --no-scan", 0);
    assert_same_bytes(&original, &folder.path().join("merged.gguf"));
}
