//! `verify` on the misbehaving disk.

use std::io::ErrorKind;

use super::{SHARDS, SUMS};
use crate::Code;
use crate::ops::VerifyOptions;
use crate::ops::verify::verify_on;
use crate::storage::simulated::{Disk, Fault, SimulatedFileSystem};

#[test]
fn verify_never_passes_what_it_could_not_read() {
    let mut options = VerifyOptions::new(["/in"]);
    options.require_checksums = true;
    let verified = |fault| {
        let mut disk = Disk::default();
        SHARDS.iter().for_each(|(path, data)| disk.put(path, data));
        disk.put("/in/SHA256SUMS", SUMS);
        disk.edit(SHARDS[2].0, |data| data[2000] ^= 1);
        disk.fault = fault;
        let fs = SimulatedFileSystem::new(disk);
        let verdicts: Vec<_> = verify_on(&fs, &options, &()).unwrap().collect();
        (verdicts[0].failure().map(|failure| failure.code), fs.disk().calls)
    };
    let (code, calls) = verified(Fault::None);
    assert_eq!(code, Some(Code::ChecksumMismatch));
    for (number, call) in calls.iter().enumerate() {
        let code = verified(Fault::FailCall(number, ErrorKind::Other)).0;
        assert!(
            matches!(code, Some(Code::Io | Code::ChecksumMismatch)),
            "{call} {number}: {code:?}"
        );
    }
}
