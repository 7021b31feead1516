//! The filter `tojson`, with the options and the spaces of Python's `json.dumps`.

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Error, State, Value};

use super::values::{is_list, text_of};

pub(super) fn to_json(
    state: &mut State<'_, '_>,
    value: &Value,
    arguments: Rest<ValueOrKwargs>,
) -> Result<String, Error> {
    let arguments = arguments.into_values();
    let (by_place, by_name): (&[Value], Kwargs) = from_args(&arguments)?;
    let option = |place: usize, name: &str| {
        by_name.peek::<Value>(name).ok().or(by_place.get(place).cloned()).unwrap_or_default()
    };
    let indent = option(1, "indent").as_usize();
    let separator = |place, default: &str| {
        let given = option(2, "separators").get_item_by_index(place).unwrap_or_default();
        given.as_str().unwrap_or(default).to_owned()
    };
    let mut writer = JsonWriter {
        json: String::new(),
        indent,
        comma: separator(0, if indent.is_some() { "," } else { ", " }),
        colon: separator(1, ": "),
        sorts_keys: option(3, "sort_keys").is_true(),
    };
    writer.write(state, value, 0)?;
    Ok(writer.json)
}

struct JsonWriter {
    json: String,
    indent: Option<usize>,
    comma: String,
    colon: String,
    sorts_keys: bool,
}

impl JsonWriter {
    fn write(
        &mut self,
        state: &mut State<'_, '_>,
        value: &Value,
        depth: usize,
    ) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        if !is_map && !is_list(value) {
            let text = serde_json::to_string(value).unwrap_or_default();
            return self.push(state, &text);
        }
        let mut items: Vec<_> = value.try_iter()?.collect();
        if is_map && self.sorts_keys {
            items.sort();
        }
        self.json.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.push(state, &self.comma.clone())?;
            }
            self.start_line(state, depth + 1)?;
            if is_map {
                let key = text_of(state, item)?;
                self.write(state, &key, depth)?;
                self.push(state, &self.colon.clone())?;
                self.write(state, &value.get_item(item)?, depth + 1)?;
            } else {
                self.write(state, item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.start_line(state, depth)?;
        }
        self.json.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn push(&mut self, state: &State<'_, '_>, text: &str) -> Result<(), Error> {
        state.consume_fuel(text.len() as u64 / 32)?;
        self.json += text;
        Ok(())
    }

    fn start_line(&mut self, state: &State<'_, '_>, depth: usize) -> Result<(), Error> {
        let Some(indent) = self.indent else { return Ok(()) };
        let spaces = indent.saturating_mul(depth);
        state.consume_fuel(spaces as u64 / 32)?;
        self.json.push('\n');
        self.json.extend(std::iter::repeat_n(' ', spaces));
        Ok(())
    }
}
