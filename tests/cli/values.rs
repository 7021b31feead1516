//! Values as `inspect --get` writes them, and as people paste them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::edit::value_of;
use crate::support::llama::{F32, STRING, float, llama, numbers, texts};
use crate::support::model::{Model, Tensor, Value, WIDTHS, files};
use crate::support::strategies::seeded;
use crate::support::{Sandbox, assert_mentions};

const BOOL: u32 = 7;
const ARRAY: u32 = 9;
const F64: u32 = 12;

fn holding(model: &Model) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    sandbox
}

/// Pieces of text that mean something to a reader of lists, of JSON or of encodings.
#[rustfmt::skip]
const PIECES: [&[u8]; 36] = [
    b"a", b"1", b" ", b"\t", b"\n", b"\r", b"\r\n", b"\0", b"\\", b"\\n", b"\\x41", b"\"", b"'", b",",
    b"[", b"]", b"[]", b"[PAD]", b"[\"a\"]", b"['a']", b"{", b"{\"", b"```", b"~~~", b"- ", b"* ", b"@",
    b"\xff", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"\xc2\xa0", b"\xe2\x80\x9c", b"\xe2\x80\xa8",
    b"\xf0\x9f\x98\x80", b"\xf3\xa0\x80\x81",
];

fn value_of_type(id: u32, depth: u32) -> BoxedStrategy<Value> {
    let bits = match id {
        STRING => {
            let pieces = vec(select(&PIECES[..]), 0..4);
            return pieces.prop_map(|pieces| Value::String(pieces.concat())).boxed();
        }
        ARRAY => {
            let item_type = prop_oneof![2 => 0..13_u32, 3 => Just(STRING), 1 => Just(ARRAY)];
            return item_type
                .prop_filter("nesting ends", move |&item| item != ARRAY || depth < 2)
                .prop_flat_map(move |item| {
                    let items = vec(value_of_type(item, depth + 1), 0..4);
                    items.prop_map(move |items| Value::Array(item, items))
                })
                .boxed();
        }
        BOOL => (0..2_u64).boxed(),
        F32 | F64 => {
            // These are -0.0, the infinities and NaNs, and the smallest number.
            let (sign, infinity) =
                if id == F32 { (1 << 31, 0xff << 23) } else { (1 << 63, 0x7ff << 52) };
            let nan = infinity | infinity >> 1;
            let special = vec![sign, infinity, sign | infinity, nan, sign | nan, infinity | 1, 1];
            prop_oneof![select(special), any::<u64>()].boxed()
        }
        _ => any::<u64>().boxed(),
    };
    let mask = u64::MAX >> (64 - 8 * WIDTHS[id as usize]);
    bits.prop_map(move |bits| Value::Number(id, bits & mask)).boxed()
}

fn values() -> impl Strategy<Value = Vec<Value>> {
    let id = prop_oneof![1 => 0..13_u32, 1 => Just(STRING), 3 => Just(ARRAY)];
    vec(id.prop_flat_map(|id| value_of_type(id, 0)), 30)
}

/// Another value of the same type, so that `--set` has to read everything from the file.
fn placeholder(value: &Value) -> Value {
    match value {
        Value::Number(id, bits) => Value::Number(*id, u64::from(*bits == 0)),
        Value::String(_) => "old".into(),
        Value::Array(ARRAY, items) => Value::Array(ARRAY, items.iter().map(placeholder).collect()),
        Value::Array(STRING, _) => texts(&["old"]),
        Value::Array(id, _) => Value::Array(*id, vec![Value::Number(*id, 0); 5]),
    }
}

fn with_keys(values: impl IntoIterator<Item = Value>) -> Model {
    let named = values.into_iter().enumerate();
    named.fold(Model::of(1), |model, (index, value)| model.with_key(&format!("k{index}"), value))
}

/// Saves each value with `--get` and these flags, and sets it in a model that has other values.
#[track_caller]
fn assert_round_trip(values: &[Value], flags: &str) {
    let source = with_keys(values.to_vec());
    let sandbox = holding(&with_keys(values.iter().map(placeholder)));
    sandbox.write("source.gguf", source.bytes());
    let mut command = "edit m.gguf -o out.gguf --no-padding".to_owned();
    for index in 0..values.len() {
        let saved = sandbox.gguf(&format!("inspect source.gguf --get k{index}{flags}")).ok();
        sandbox.write(format!("{index}.txt"), saved.0.stdout);
        command += &format!(" --set k{index}=@{index}.txt");
    }
    sandbox.gguf(&command).ok();
    let differences = || sandbox.gguf("diff source.gguf out.gguf").stdout();
    assert!(sandbox.read("out.gguf") == source.bytes(), "{}", differences());
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn set_reads_back_exactly_what_get_writes(values in values()) {
        assert_round_trip(&values, "");
    }
}

#[test]
fn every_odd_piece_survives_alone_first_and_later_in_a_list() {
    let string = |piece: &[u8]| Value::String(piece.into());
    let list = |items: &[&[u8]]| Value::Array(STRING, items.iter().copied().map(string).collect());
    let forms = |piece| [string(piece), list(&[piece]), list(&[piece, b"x", piece, b"y", piece])];
    assert_round_trip(&Vec::from_iter(PIECES.into_iter().flat_map(forms)), "");
}

#[test]
fn set_reads_what_get_writes_as_json() {
    let values = [
        "two\r\nlines\n".into(),
        texts(&["\n", "\\n", " ", ""]),
        Value::Array(F32, [f32::NAN, f32::NEG_INFINITY, -0.0, 1e-5].map(float).into()),
        Value::Number(F64, 2.638_344_616_030_823e-256_f64.to_bits()),
        Value::Number(10, u64::MAX),
        Value::Array(ARRAY, vec![numbers(&[]), numbers(&[1])]),
    ];
    assert_round_trip(&values, " --json");

    let sandbox = holding(&Model::of(1).with_key("k", Value::String(b"\xff".into())));
    sandbox.shell("$GGUF inspect m.gguf --get k --json > k.json").ok();
    let refusal = sandbox.refuses_first("edit m.gguf --set k=@k.json", 2, "usage");
    assert_mentions(&refusal, "without --json");
}

#[test]
fn two_different_values_are_never_shown_alike() {
    let long = |end: &str| "x".repeat(100) + end;
    let nested = |item: Value| Value::Array(ARRAY, vec![numbers(&[1]), item]);
    let floats = |last: u32| {
        let items = [f32::NAN; 10].into_iter().chain([f32::from_bits(last)]);
        Value::Array(F32, items.map(float).collect())
    };
    let cases: [(Value, Value, &str); 10] = [
        ("\n".into(), "\\n".into(), r#""\n" -> "\\n""#),
        ("a".into(), "a ".into(), r#"a -> "a ""#),
        ("a".into(), "a\u{200b}".into(), r#"a -> "a\u200b""#),
        (texts(&["\n"]), texts(&["\\n"]), r#"["\n"] -> ["\\n"]"#),
        (texts(&["a\", \"b"]), texts(&["a", "b"]), r#"["a\", \"b"] -> ["a", "b"]"#),
        (texts(&[&long("a")]), texts(&[&long("b")]), r#"xa" -> ..."#),
        (long("a").as_str().into(), long("b").as_str().into(), "at line 1, column 101"),
        (floats(0), floats(1 << 31), "item 10: 0.0 -> -0.0"),
        (float(f32::NAN), float(-f32::NAN), "NaN -> NaN(0xffc00000)"),
        (nested(numbers(&[])), nested(texts(&[])), "[] ([u32]) -> [] ([string])"),
    ];
    for (old, new, shown) in cases {
        let sandbox = holding(&with_keys([old]));
        sandbox.write("new.gguf", with_keys([new]).bytes());
        sandbox.gguf("diff m.gguf new.gguf").exits(1).says(shown);
        let script = "$GGUF inspect new.gguf --get k0 > v && $GGUF edit m.gguf --set k0=@v";
        sandbox.shell(script).ok().says(shown);
    }

    let sandbox = holding(&with_keys([long("\n\ta\nsame\nb\nend").as_str().into()]));
    let new = with_keys([long("\n\\ta\nsame\nb \nend\n").as_str().into()]);
    sandbox.write("new.gguf", new.bytes());
    let run = sandbox.gguf("diff m.gguf new.gguf").exits(1);
    run.says("- \"\\ta\"\n    + \\ta\n").says("+ \"b \"\n").says("+ \"end\\n\"\n");
}

fn with_arrays() -> Model {
    llama()
        .with_key("a.list", numbers(&[0, 1, 2, 9]))
        .with_key("a.grid", Value::Array(ARRAY, vec![numbers(&[1, 2]), numbers(&[3])]))
        .with_key("a.words", texts(&["x", "y"]))
}

#[test]
fn an_index_sets_that_item_in_every_verb() {
    let flags = "--set a.list[3]=3 --set a.list[-4]:u32=7 --set a.list[-1]=3 --set a.grid[0][1]=5 \
                 --set a.grid[1]=8,9 --set a.words[2]=c,d --set a.words=a,b,c";
    let expected = with_arrays()
        .with_key("a.list", numbers(&[7, 1, 2, 3]))
        .with_key("a.grid", Value::Array(ARRAY, vec![numbers(&[1, 5]), numbers(&[8, 9])]))
        .with_key("a.words", texts(&["a", "b", "c,d"]))
        .bytes();
    let sandbox = holding(&with_arrays());
    sandbox.add_shards(&files(&with_arrays().split(&[0, 10, 20])));
    sandbox.gguf(&format!("merge set -o merged.gguf {flags}")).ok();
    sandbox.gguf(&format!("split m.gguf --shards 2 -o new/ {flags}")).ok();
    sandbox.gguf(&format!("edit m.gguf --no-padding {flags}")).ok();
    let two_items = "--set tokenizer.ggml.tokens[50]=A --set tokenizer.ggml.tokens[60]=B";
    sandbox.gguf(&format!("edit m.gguf -n {two_items}")).ok().says("2 of 263 items change");
    assert!(sandbox.read("merged.gguf") == expected);
    assert!(sandbox.gguf("merge new -o -").ok().0.stdout == expected);
    assert!(sandbox.read("m.gguf") == expected);
}

#[test]
fn an_item_that_cannot_be_set_never_becomes_a_key() {
    let sandbox = holding(&with_arrays());
    for (flags, words) in [
        ("a.list[4]=1", "has no item 4: it has 4 items"),
        ("a.list[-5]:u32=1", "has no item -5"),
        ("a.list[x]:u32=1", "is not a whole number"),
        ("a.list[]:u32=1", "is not a whole number"),
        ("a.list[0][0]=1", "not an array"),
        ("a.lisst[0]:u32=1", "did you mean a.list"),
        ("a.list[0]=-1", "from 0 to 4294967295"),
        ("a.list[0]:u8=1", "has the type u32, and not u8"),
        ("a.list[3]=1 --set a.list[-1]=2", "two different values"),
        ("a.list[0]=1 --remove a.list", "is removed"),
    ] {
        let refusal = sandbox.refuses_first(&format!("edit m.gguf --set {flags}"), 2, "usage");
        assert_mentions(&refusal, words);
    }
}

#[test]
fn a_special_token_is_looked_up_in_the_new_vocabulary() {
    let sandbox = holding(&llama());
    let flags = "--token eos=<end> --set tokenizer.ggml.tokens[5]=<end>";
    sandbox.gguf(&format!("edit m.gguf {flags}")).ok().says("2 </s> -> 5 <end>");
}

#[test]
fn a_pasted_list_gives_the_value_that_was_meant() {
    let sandbox = Sandbox::new();
    let assert_gives = |kind: &str, text: &str, expected: serde_json::Value| {
        sandbox.write("m.gguf", Model::of(1).bytes());
        sandbox.write("v.txt", text);
        sandbox.gguf(&format!("edit m.gguf -o out.gguf -f --set k:{kind}=@v.txt")).ok();
        assert_eq!(value_of(&sandbox, "out.gguf", "k"), expected, "{text:?}");
    };
    for text in [
        "a\rb c\r",
        "\u{feff}a\r\nb c\n\n",
        " a , b c\n",
        "\"a\",\n\"b c\",\n",
        "\"a\", \"b c\"",
        "'a',\n'b c'\n",
        "['a', 'b c',]",
        "```json\r\n[\"a\", \"b c\"]\r\n```\r\n",
        "~~~\na\nb c\n~~~",
    ] {
        assert_gives("[string]", text, json!(["a", "b c"]));
    }
    assert_gives("[string]", "[PAD]\n\"\nC:\\new\na,b\n", json!(["[PAD]", "\"", "C:\\new", "a,b"]));
    for text in [
        "1.5\r2\r3",
        "\"1.5\"\n\"2\"\n\"3\"",
        "1.5,2,\n3\n",
        "1.5,\n\n2,\n3,\n",
        "```\n1.5, 2, 3\n```",
    ] {
        assert_gives("[f32]", text, json!([1.5, 2.0, 3.0]));
    }
    assert_gives("u32", "```\n8\n```\n", json!(8));
}

#[test]
fn a_list_that_could_mean_two_things_is_refused() {
    let sandbox = holding(&Model::of(1));
    for (kind, text, words) in [
        ("[f32]", "1,5\n2,25\n", "in line 1, a comma in '1,5'"),
        ("[f32]", "1\r2,25\r", "in line 2"),
        ("[f32]", "1,5, 2,25", "could be part of a number"),
        ("[f32]", "1,5\n", "decimal comma"),
        ("f32", "1,5\n", "decimal comma"),
        ("[u32]", "1,024\n", "could be part of a number"),
        ("[u32]", "1\nx\n", "in line 2, 'x'"),
        ("[u32]", "\n", "is empty"),
        ("[u32]", "[1, // one\n2]", "a comment is not allowed"),
        ("[string]", "a,\nb,\n", "ends with a comma"),
        ("[string]", "a\n\nb\n", "line 2 is empty"),
        ("[string]", "- a\n- b\n", "each line starts with"),
        ("[string]", "tags = [\"a\", \"b\"]", "other text around a JSON array"),
        ("[string]", "Here:\n```\na\nb\n```\n", "Markdown code block"),
        ("[string]", "\"tags\": [\"a\"],", "not valid"),
        ("[string]", "{\n\"a\": 1\n}", "JSON object"),
        ("[string]", "“a”, “b”", "curly quotes"),
    ] {
        sandbox.write("v.txt", text);
        let refusal = sandbox.refuses(&format!("edit m.gguf --set k:{kind}=@v.txt"), 2, "usage");
        assert_mentions(&refusal, words);
        assert_mentions(&refusal, "v.txt");
    }
}

#[test]
fn a_standard_key_takes_an_unlikely_string_only_if_its_type_is_named() {
    let sandbox = holding(&llama());
    let cases: [(&str, &[u8], &str); 4] = [
        ("general.name", b"", "is empty"),
        ("general.name", b"caf\xe9", "UTF-8"),
        ("tokenizer.chat_template", b"```\n{{ 1 }}\n```", "--chat-template v.txt"),
        ("tokenizer.chat_template", b"{\"chat_template\": \"{{ 1 }}\"}", "--chat-template v.txt"),
    ];
    for (key, content, words) in cases {
        sandbox.write("v.txt", content);
        let command = format!("edit m.gguf --set {key}=@v.txt");
        assert_mentions(&sandbox.refuses_first(&command, 2, "usage"), words);
        sandbox.gguf(&format!("edit m.gguf --set {key}:string=@v.txt")).ok();
        assert_eq!(sandbox.gguf(&format!("inspect m.gguf --get {key}")).ok().0.stdout, content);
        sandbox.gguf(&command).ok().says("has these values already");
    }
}

#[test]
fn the_name_of_a_file_does_not_become_the_value() {
    let sandbox = holding(&llama());
    sandbox.write("t.jinja", "{{ 1 }}");
    for (setting, right) in [
        ("tokenizer.chat_template=t.jinja", "--chat-template t.jinja"),
        ("tokenizer.chat_template:string=absent.jinja", "--chat-template absent.jinja"),
        ("tokenizer.chat_template.rag=t.jinja", "--set tokenizer.chat_template.rag=@t.jinja"),
        ("tokenizer.chat_template=\"{{1}}\"", "give only the template"),
        ("general.tags=t.jinja", "--set general.tags=@t.jinja"),
    ] {
        let refusal = sandbox.refuses_first(&format!("edit m.gguf --set {setting}"), 2, "usage");
        assert_mentions(&refusal, right);
    }
}

#[test]
fn extract_refuses_a_suffix_that_names_another_format() {
    let sandbox = holding(&Model::new(vec![Tensor::floats("w", 8)]));
    for (output, advice) in [
        ("x.safetensors", "-o x.npy"),
        ("x.CSV --force", "-o x.npy"),
        ("x.npy.gz", "writes only NumPy files"),
        ("x.bin", "add --raw"),
        ("x.f32", "add --raw"),
        ("x.npy --raw", "leave out --raw"),
        ("x.pt --raw", "-o x.bin"),
        ("x.f16 --raw", "stored as F32"),
    ] {
        let refusal = sandbox.refuses(&format!("extract m.gguf w -o {output}"), 2, "usage");
        assert_mentions(&refusal, advice);
    }
    for output in ["x.NPY", "x", "blk.0.attn_q.weight", "x.bin --raw", "x.f32 --raw"] {
        sandbox.gguf(&format!("extract m.gguf w -o {output}")).ok();
    }
}
