//! `gguf diff`.

use serde_json::json;

use crate::support::model::{Model, Tensor, Value, files};
use crate::support::{Sandbox, assert_snapshot, whole};

fn with_pair(a: &Model, b: &Model) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.gguf", a.bytes());
    sandbox.write("b.gguf", b.bytes());
    sandbox
}

#[test]
fn sharding_order_and_padding_do_not_count() {
    let sandbox = Sandbox::with_set();
    sandbox.write("whole.gguf", whole());
    sandbox.shell("split -b 9001 -d whole.gguf parts.gguf.part").ok();
    sandbox.gguf("diff set whole.gguf").ok().says("The weights were not compared");
    sandbox.gguf("diff parts.gguf.part00 set --data").ok().says("or in their data");
    sandbox.gguf("edit whole.gguf --set x:u8=1").ok();
    sandbox.gguf("edit whole.gguf --remove x").ok();
    sandbox.gguf("diff whole.gguf set --data").ok();
    sandbox.refuses("diff whole.gguf set --match nothing", 2, "usage");
    sandbox.remove("set/tiny-00002-of-00003.gguf");
    sandbox.refuses("diff whole.gguf set", 1, "shard-missing");

    let model =
        Model::of(5).with_key("a", 1).with_key("b", Value::Number(6, f32::NAN.to_bits().into()));
    let mut reversed = Model { version: 1, ..model.clone() };
    reversed.keys.reverse();
    reversed.tensors.reverse();
    with_pair(&model, &reversed).gguf("diff a.gguf b.gguf --data").ok();
}

#[test]
fn every_kind_of_change_in_the_headers_is_shown() {
    let tokens = |last: &str| Value::Array(8, vec!["<s>".into(), "a".into(), last.into()]);
    let template = |line: &str| {
        format!(
            "{{% for m in messages %}}\n{line}\n{{% endfor %}}\n{{{{ eos_token }}}} and the end\n"
        )
    };
    let blocks = |kind: &dyn Fn(usize) -> (u32, usize)| -> Vec<_> {
        (0..6)
            .map(|n| Tensor::new(&format!("blk.{n}.ffn.weight"), &[32], kind(n).0, kind(n).1))
            .collect()
    };
    let mut a = Model::new(blocks(&|_| (1, 64)))
        .with_key("general.file_type", 1)
        .with_key("gone", 1)
        .with_key("retyped", 7)
        .with_key("tokenizer.ggml.tokens", tokens("b"))
        .with_key("tokenizer.chat_template", &*template("{{ m.content }}"));
    a.tensors.extend([
        Tensor::floats("old", 8),
        Tensor::floats("reshaped", 8),
        Tensor::floats("same", 8),
    ]);
    let mut b = Model::new(blocks(&|n| if n < 4 { (2, 18) } else { (8, 34) }))
        .with_key("general.file_type", 2)
        .with_key("retyped", Value::Number(10, 7))
        .with_key("tokenizer.ggml.tokens", tokens("b "))
        .with_key("tokenizer.chat_template", &*template("{{ m.role }}: {{ m.content }}"))
        .with_key("new", "yes");
    b.tensors.extend([
        Tensor::floats("reshaped", 16),
        Tensor::floats("same", 8),
        Tensor::floats("added", 8),
    ]);
    let sandbox = with_pair(&a, &b);
    assert_snapshot("diff", &sandbox.gguf("diff a.gguf b.gguf").exits(1).stdout());
    assert_snapshot(
        "diff-data",
        &sandbox.gguf("diff a.gguf b.gguf --data --match blk").exits(1).stdout(),
    );
    let json = sandbox.refuses("diff a.gguf b.gguf", 1, "models-differ");
    assert_eq!(
        (&json["data_compared"], &json["keys"][1]["a"], &json["keys"][1]["b"]),
        (&json!(false), &json!(1), &json!(null))
    );
    assert_eq!(
        (&json["tensors"][0]["b"]["type"], &json["tensors"][0]["rmse"]),
        (&json!("Q4_0"), &json!(null))
    );
    sandbox.gguf("diff a.gguf b.gguf --match same").ok();
}

#[test]
fn the_figures_cover_the_equal_parts_of_a_tensor_too() {
    let long = vec![2.0; 500_000];
    let mut changed = long.clone();
    changed[400_000] = -2.0;
    let model = |long: &[f32], short: &[f32], odd: f32, byte: u8| {
        let fork = Tensor { data: vec![byte; 64], ..Tensor::new("fork", &[64], 9999, 0) };
        let values = [("long", long), ("short", short), ("odd", &[odd, 1.0]), ("nan", &[f32::NAN])];
        Model::new(
            values.iter().map(|(name, of)| Tensor::of_values(name, of)).chain([fork]).collect(),
        )
    };
    let sandbox =
        with_pair(&model(&long, &[3.0, 4.0], 0.0, 1), &model(&changed, &[3.0, 0.0], f32::NAN, 2));
    sandbox.gguf("diff a.gguf b.gguf").ok();
    let json = sandbox.refuses("diff a.gguf b.gguf --data", 1, "models-differ");
    let tensors = json["tensors"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(tensors.iter().map(|t| &t["name"])),
        ["odd", "short", "long", "fork"]
    );
    let expected = [
        (1, [8_f64.sqrt(), 0.8, 4.0, 0.6]),
        (2, [(16.0 / 5e5_f64).sqrt(), (4.0 / 5e5_f64).sqrt(), 4.0, 1.0 - 2.0 / 5e5]),
    ];
    for (index, figures) in expected {
        for (name, expected) in
            ["rmse", "relative_error", "max_error", "cosine"].iter().zip(figures)
        {
            assert!(
                (tensors[index][name].as_f64().unwrap() - expected).abs() < 1e-8,
                "{name}: {json:#}"
            );
        }
    }
    assert_eq!((&tensors[0]["not_finite"], &tensors[3]["rmse"]), (&json!(1), &json!(null)));
}

#[test]
fn the_other_byte_order_is_compared_by_value() {
    let model = Model::new(vec![Tensor::of_values("t", &[1.5, -2.0])]);
    let mut big = Model { big_endian: true, ..model.clone() };
    big.tensors[0].data.chunks_mut(4).for_each(<[u8]>::reverse);
    let json = with_pair(&model, &big).refuses("diff a.gguf b.gguf --data", 1, "models-differ");
    assert_eq!(
        (&json["keys"], &json["tensors"], &json["byte_orders"][1]),
        (&json!([]), &json!([]), &json!("big"))
    );
}

#[test]
fn checksums_show_what_headers_cannot() {
    let sandbox = Sandbox::new();
    sandbox.add_shards(&files(&Model::of(6).split(&[3, 3])));
    let list = "for d in set copy; do (cd $d && sha256sum *.gguf >SHA256SUMS); done";
    sandbox.shell(&format!("cp -r set copy && {list}")).ok();
    sandbox.gguf("diff set copy").ok().says("The same checksums are recorded");
    sandbox.corrupt("copy/m-00002-of-00002.gguf");
    sandbox.shell(list).ok();
    sandbox.gguf("diff set copy").exits(1).says("The data differs");
}

#[test]
fn keys_do_not_count_when_only_the_tensors_are_compared() {
    let sandbox = with_pair(&Model::of(3).with_key("a", 1), &Model::of(3).with_key("b", 2));
    sandbox.gguf("diff a.gguf b.gguf --data").exits(1);
    let json = sandbox.gguf("diff a.gguf b.gguf --tensors --data --json").ok().json();
    assert_eq!((&json["keys"], &json["key_count"]), (&json!([]), &json!(0)));
    sandbox.corrupt("b.gguf");
    sandbox
        .gguf("diff a.gguf b.gguf --tensors")
        .ok()
        .says("No difference in the headers: 3 tensors.");
    sandbox.gguf("diff a.gguf b.gguf --tensors --data").exits(1).says("keys were not compared");
    sandbox.write("b.gguf", Model::of(4).bytes());
    sandbox.gguf("diff a.gguf b.gguf --tensors").exits(1);
}
