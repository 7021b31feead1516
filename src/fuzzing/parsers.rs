//! The fuzz targets that give bytes straight to one parser.

use std::hint::black_box;
use std::path::{Component, Path};

use twox_hash::XxHash3_128;

use crate::checksums::{ChecksumList, ListChanges, Manifest, renewed_list, split_into_lines};
use crate::format::{Endian, Header, HeaderWriter, TensorType};
use crate::job::journal::{Contents, reseal};
use crate::model::edits::StoredRecord;
use crate::plan::{Pieces, Side};
use crate::record::log::{START_LEN, frame, start_of_log};
use crate::record::repair_journal::{self, RecordVisitor};
use crate::record::{kept, old, signature};
use crate::source::{HubAddress, MemberName, OllamaName, paths_on_page};
use crate::storage::remote::Url;
use crate::storage::{InMemory, is_address};

/// A header that is accepted can be shown, and is written back as it was.
pub fn header(bytes: &[u8]) {
    let Ok(header) = Header::parse(bytes) else { return };
    let mut writer = HeaderWriter::new(header.encoding());
    for key in header.keys() {
        assert!(!format!("{0} {0:#}", key.value()).contains('\x1b'));
        writer.copy_key(key).unwrap();
    }
    for tensor in header.tensors() {
        black_box((tensor.byte_size(), tensor.element_count()));
        writer.copy_tensor(tensor, tensor.offset()).unwrap();
    }
    assert_eq!(writer.finish(), header.as_bytes());
}

/// A job that is accepted accounts for every byte of its files, and writes to one folder.
pub fn journal(bytes: &[u8]) {
    // Otherwise no changed record would get past its checksum.
    for bytes in [bytes.to_vec(), reseal(bytes)] {
        let contents = Contents::parse(&bytes, Path::new("out/m.journal"), Path::new("/out")).0;
        let Contents::Job(job, progress) = contents else { continue };
        assert!(job.outputs().iter().all(|file| file.path.parent() == Some(Path::new("out"))));
        if job.plan.piece_count() > 10_000 {
            continue;
        }
        let pieces = Pieces::of(&job.plan);
        assert!(progress.bytes_done(&job) <= job.plan.bytes(Side::Output));
        for side in [Side::Input, Side::Output] {
            for (index, file) in job.plan.files[side].iter().enumerate() {
                let gaps = pieces
                    .gaps(side, index, file, 0..file.len)
                    .into_iter()
                    .map(|gap| gap.end - gap.start);
                let data = pieces.bytes(pieces.in_file(side, index).iter().copied());
                assert_eq!(file.header_len + data + gaps.sum::<u64>(), file.len);
            }
        }
    }
}

/// A record of an edit that is accepted can be shown, and is written back as it was.
pub fn edit_record(bytes: &[u8]) {
    // Otherwise no changed record would get past its checksum.
    let content = &bytes[..bytes.len().saturating_sub(16)];
    let sealed = [content, &XxHash3_128::oneshot(content).to_le_bytes()].concat();
    let StoredRecord::Whole(record) = StoredRecord::from_bytes(&sealed) else { return };
    for (_, record) in record.records() {
        black_box(record.changes_since(&record.before));
        assert_eq!(record.bytes_of(&record.after).len() as u64, record.after.len());
    }
    assert_eq!(record.encode(), sealed);
}

/// The bytes are a log. They are also one record, which is sealed here so that its fields are reached.
pub fn repair_journal(bytes: &[u8]) {
    let Some((&kind, content)) = bytes.split_first() else { return };
    for (version, sealed) in [(1, old::frame(kind, content)), (2, frame(kind, content, START_LEN))]
    {
        for records in [bytes, &sealed] {
            let log = [&start_of_log(signature::REPAIR_JOURNAL, version)[..], records].concat();
            let visit: RecordVisitor<'_> = &mut |_, record| drop(black_box(record));
            let (job, ..) =
                repair_journal::replay(&InMemory(&log), version == 1, Some(visit)).unwrap();
            assert!(job.is_none_or(|job| job.len <= log.len() as u64));
        }
    }
    black_box(kept::KeptRecord::decode(kind, content));
}

/// Any text can be asked about any file. A new checksum never changes the length of a list.
pub fn checksum_list(bytes: &[u8]) {
    let Ok(lines) = split_into_lines(bytes) else { return };
    let (list, file) = (ChecksumList::parse(&lines), Path::new("/a/tiny-00001-of-00003.gguf"));
    let _ = black_box((list.look_up(file), list.unnamed(true), list.unnamed(false)));
    black_box((list.names_with_folders(file, 1), Manifest::parse(file, &lines).is_some()));
    let (path, now) = (Path::new("/a/SHA256SUMS"), vec![(file.to_owned(), [0xE1; 32])]);
    if let Ok(new) =
        renewed_list(path, bytes, &ListChanges { listed: now, ..ListChanges::default() })
    {
        assert_eq!(new.len(), bytes.len());
    }
    let (gone, unlisted) = (vec![file.to_owned()], vec![("/a/new.gguf".into(), [0xE1; 32])]);
    let _ = black_box(renewed_list(path, bytes, &ListChanges { listed: vec![], gone, unlisted }));
}

/// What is shown of an address means the same address, and holds no secret.
pub fn address(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Some(name) = MemberName::of(Path::new(text)) {
        black_box((name.sibling(name.index + 1), name.family.merged_name()));
    }
    if let Some(url) = Url::parse(text) {
        let shown = url.public().display().to_string();
        assert!(!shown.contains('?') && Url::parse(&shown).unwrap().has_origin_of(&url));
        black_box(text.get(text.len() / 2..).and_then(|half| url.join(half)).is_some());
    }
    if let Some(name) = text.strip_prefix("ollama://").and_then(OllamaName::parse) {
        let address = name.address();
        assert_eq!(OllamaName::parse(&address.to_str().unwrap()["ollama://".len()..]), Some(name));
    }
    let endpoint = Url::parse("http://mirror/hf");
    if let Some(HubAddress { repo, path, .. }) = HubAddress::parse(text, endpoint.as_ref()) {
        let root = repo.root();
        assert!(is_address(&root) && root.join(path).starts_with(&root));
        assert_eq!(HubAddress::parse(root.to_str().unwrap(), None).unwrap().repo, repo);
    }
}

/// No file in a listing of the Hub lies outside its repository.
pub fn hub_listing(bytes: &[u8]) {
    for path in paths_on_page(bytes) {
        assert!(Path::new(&path).components().all(|part| matches!(part, Component::Normal(_))));
    }
}

/// Any whole blocks decode to as many values as they hold. The first byte is the type.
pub fn tensor_data(bytes: &[u8]) {
    let Some((&id, data)) = bytes.split_first() else { return };
    let kind = TensorType(id.into());
    let Some(block_length) = kind.block_length().filter(|_| kind.can_decode()) else { return };
    let block_bytes = kind.row_bytes(block_length).unwrap() as usize;
    let blocks = data.len() / block_bytes;
    for endian in [Endian::Little, Endian::Big] {
        let mut values = Vec::new();
        kind.decode(&data[..blocks * block_bytes], endian, &mut values).unwrap();
        assert_eq!(values.len(), blocks * block_length as usize);
    }
}
