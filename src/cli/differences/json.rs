//! The fields `keys` and `tensors`.

use std::borrow::Cow;

use crate::ops::{Differences, Distance, KeyChange, TensorDifference, TensorForm};
use serde::Serialize;

use crate::cli::figures::rounded;
use crate::cli::key_changes::type_name;
use crate::cli::value_json::ValueJson;

#[derive(Serialize)]
pub struct DifferencesJson<'a> {
    keys: Vec<KeyJson<'a>>,
    tensors: Vec<TensorJson<'a>>,
}

#[derive(Serialize)]
struct KeyJson<'a> {
    key: Cow<'a, str>,
    a: Option<ValueJson<'a>>,
    b: Option<ValueJson<'a>>,
    a_type: Option<String>,
    b_type: Option<String>,
}

#[derive(Serialize)]
struct TensorJson<'a> {
    name: Cow<'a, str>,
    a: Option<FormJson<'a>>,
    b: Option<FormJson<'a>>,
    rmse: Option<f64>,
    relative_error: Option<f64>,
    max_error: Option<f64>,
    cosine: Option<f64>,
    not_finite: Option<u64>,
}

#[derive(Serialize)]
struct FormJson<'a> {
    r#type: String,
    type_id: u32,
    shape: &'a [u64],
    bytes: u64,
}

pub fn to_json(differences: &Differences) -> DifferencesJson<'_> {
    let keys = differences.keys.iter().map(key_json).collect();
    DifferencesJson { keys, tensors: differences.tensors.iter().map(tensor_json).collect() }
}

fn key_json(change: &KeyChange) -> KeyJson<'_> {
    let in_full = |value| ValueJson { value, most_items: usize::MAX };
    KeyJson {
        key: String::from_utf8_lossy(change.name()),
        a: change.old_value().map(in_full),
        b: change.new_value().map(in_full),
        a_type: change.old_value().map(type_name),
        b_type: change.new_value().map(type_name),
    }
}

fn tensor_json(tensor: &TensorDifference) -> TensorJson<'_> {
    let figure =
        |of: fn(&Distance) -> Option<f64>| tensor.distance.as_ref().and_then(of).map(rounded);
    TensorJson {
        name: String::from_utf8_lossy(&tensor.name),
        a: tensor.a.as_ref().map(form_json),
        b: tensor.b.as_ref().map(form_json),
        rmse: figure(Distance::rmse),
        relative_error: figure(Distance::relative_error),
        max_error: figure(Distance::max_error),
        cosine: figure(Distance::cosine),
        not_finite: tensor.distance.as_ref().map(Distance::not_finite),
    }
}

fn form_json(form: &TensorForm) -> FormJson<'_> {
    let kind = form.tensor_type;
    FormJson { r#type: kind.to_string(), type_id: kind.0, shape: &form.dims, bytes: form.bytes }
}
