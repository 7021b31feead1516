//! Whatever name goes into a checksum list or a manifest is read back as the same name.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use proptest::prelude::*;

use crate::support::model::{Model, Tensor};
use crate::support::strategies::seeded;
use crate::support::{GGUF, Run, Sandbox};

/// Each of these means something to some form of list, or to a terminal.
const PIECES: [&[u8]; 27] = [
    b" ",
    b"  ",
    b"\t",
    b"\n",
    b"\r",
    b"\x0c",
    b"\\",
    b"\\n",
    b"\\x41",
    b"=",
    b"*",
    b"#",
    b";",
    b",",
    b":",
    b"|",
    b"\"",
    b"'",
    b"`",
    b"(",
    b")",
    b"-",
    b"\x1b[2J",
    b"\xff",
    b"\xc2\x9b",
    b"m",
    b"M",
];

fn odd_text() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(&PIECES[..]), 0..3).prop_map(|parts| parts.concat())
}

/// Names that differ only in what is around `m.gguf`, and that plain name too.
fn similar_names() -> impl Strategy<Value = BTreeSet<Vec<u8>>> {
    let name = (odd_text(), odd_text()).prop_map(|(a, b)| [&a[..], b"m.gguf", &b].concat());
    prop::collection::btree_set(name, 1..5).prop_map(|mut names| {
        names.insert(b"m.gguf".into());
        names
    })
}

fn run_on(sandbox: &Sandbox, arguments: &str, names: &[OsString]) -> Run {
    Run(sandbox.command(GGUF).args(arguments.split(' ')).arg("--").args(names).output().unwrap())
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn lists_and_manifests_of_odd_names_are_read_back(names in similar_names()) {
        let sandbox = Sandbox::new();
        let names: Vec<_> = names.into_iter().map(OsString::from_vec).collect();
        for (count, name) in (1..).zip(&names) {
            sandbox.write(name, Model::of(count).bytes());
        }
        for hash in ["hash --tensors", "hash"] {
            sandbox.write("list", run_on(&sandbox, hash, &names).ok().0.stdout);
            run_on(&sandbox, "verify --checksums list --require-checksums", &names).ok();
        }
        sandbox.shell("sha256sum --strict -c list").ok();
        sandbox.write(&names[0], Model::of(2).bytes());
        run_on(&sandbox, "hash --check list", &names[..1]).exits(1).says("does not match");
    }

    #[test]
    fn a_written_checksum_is_found_again(before in odd_text(), after in odd_text()) {
        let sandbox = Sandbox::with_set();
        let name = OsString::from_vec([&before[..], b"m.gguf", &after].concat());
        let mut output = OsString::from("--output=");
        output.push(&name);
        let merge = sandbox.command(GGUF).args(["merge", "set", "--write-checksum"]).arg(output).output();
        Run(merge.unwrap()).ok();
        sandbox.shell("sha256sum --strict -c ./*.sha256 && cat ./*.sha256 > list").ok();
        let names = [name];
        run_on(&sandbox, "verify --require-checksums --strict", &names).ok();
        run_on(&sandbox, "verify --require-checksums --checksums list", &names).ok();
    }

    #[test]
    fn odd_tensor_names_are_escaped_and_read_back(ends in prop::collection::btree_set(odd_text(), 1..5)) {
        let tensor = |(count, end): (usize, &Vec<u8>)| Tensor {
            name: [b"t", &end[..]].concat(),
            ..Tensor::floats("", 8 * count)
        };
        let mut model = Model::new((1..).zip(&ends).map(tensor).collect());
        let sandbox = Sandbox::new();
        sandbox.write("m.gguf", model.bytes());
        let run = sandbox.gguf("hash m.gguf --tensors").ok();
        prop_assert_eq!(run.stdout().matches(char::is_control).count(), ends.len() + 1);
        sandbox.write("list", run.0.stdout);
        sandbox.gguf("verify m.gguf --checksums list --require-checksums").ok();
        model.tensors[0].data[0] ^= 1;
        sandbox.write("m.gguf", model.bytes());
        sandbox.gguf("hash m.gguf --check list").exits(1).says("has tensor t");
    }
}
