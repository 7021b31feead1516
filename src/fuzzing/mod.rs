//! What the fuzz targets run. Each may panic only on a fault of ours.

mod parsers;
mod verbs;

pub use parsers::*;
pub use verbs::*;

#[test]
fn the_seeds_and_all_their_beginnings_pass() {
    type FuzzTarget = fn(&[u8]);
    let targets: [(FuzzTarget, &[u8]); 8] = [
        (header, &include_bytes!("../../fixtures/whole/tiny.gguf")[..2000]),
        (journal, include_bytes!("../../fixtures/job-v1/out/tiny.gguf.journal")),
        (journal, include_bytes!("../../fixtures/job-v2/out/tiny.gguf.journal")),
        (edit_record, include_bytes!("../../fixtures/edit-v1/unfinished/tiny.gguf.edit-journal")),
        (checksum_list, include_bytes!("../../fixtures/tiny/SHA256SUMS")),
        (address, b"https://me@huggingface.co/u/r/blob/refs/pr/1/a%20b.gguf.part1of2?x#y"),
        (hub_listing, br#"[{"type":"file","path":"../a","size":1}]"#),
        (tensor_data, &[8; 100]),
    ];
    for (target, seed) in targets {
        (0..=seed.len()).for_each(|len| target(&seed[..len]));
    }
}

#[test]
fn the_targets_that_run_verbs_accept_their_seeds() {
    model(include_bytes!("../../fixtures/whole/tiny.gguf"));
    argument(b"my.list:[[u8]]=[[1,2],[]]");
    text_file(br#"{"chat_template":[{"name":"default","template":"{{ x }}"}]}"#);
    chat_template(b"{% for m in messages %}<|im_start|>{{ m.content | trim }}{% endfor %}");
    download_record(br#"{"format_version":1,"files":{}}"#);
    file_names(b"a-00001-of-00003 (1).gguf\na-2-of-3.gguf.1\nCopy of a-00003-of-00003.gguf");
}
