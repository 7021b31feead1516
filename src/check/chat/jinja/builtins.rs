//! The functions, tests, filters and methods that llama.cpp gives to a template. It has fewer than
//! Jinja, and each type has its own.

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value, functions};
use minijinja_contrib::pycompat::unknown_method_callback as python_method;

use super::budget::{FUEL, PAY, STORE, pay, store};
use super::failure::{Objection, refuse};
use super::json::to_json;
use super::syntax::ONE;
use super::values::{
    LOOP_OVER, OPERATORS, format, is_list, is_null, loop_over, operate, print, text_of, type_name,
};

const OF_A_STRING: &str = "capitalize default endswith float format indent int length lower lstrip \
    replace rsplit rstrip safe slice split startswith string strip title tojson upper";
const OF_A_LIST: &str = "append default first join last length list map max min pop reject \
    rejectattr reverse select selectattr slice sort string sum tojson unique";
const OF_AN_OBJECT: &str = "dictsort get items keys length list string tojson values";
const OF_A_NUMBER: &str = "abs default float int safe string tojson";
const OF_NONE: &str = "default items map reject rejectattr safe select selectattr string tojson \
    unique";
const OF_UNDEFINED: &str = "capitalize default first items join last length list lower map max min \
    reject rejectattr replace reverse safe select selectattr sort string strip sum title truncate \
    unique upper wordcount";

/// These take any value, by way of its text.
const OF_ANY_TEXT: &str = "capitalize lower replace strip title upper";
/// These give an empty list for none and for an undefined value.
const LIST_MAKERS: &str = "items list map reject rejectattr reverse select selectattr sort unique";
/// These are Python's methods, and not Jinja's filters.
const OF_PYTHON: &str = "endswith get keys lstrip rstrip split startswith strip values";

const TESTS_ONLY_IN_JINJA: &str =
    "!= < <= == > >= endingwith escaped filter int le safe startingwith";

fn has(names: &str, name: &str) -> bool {
    names.split_ascii_whitespace().any(|listed| listed == name)
}

pub(super) fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_formatter(print);
    environment.set_unknown_method_callback(call_method);
    environment.set_fuel(Some(FUEL));
    environment.add_filter("tojson", to_json);
    environment.add_filter(LOOP_OVER, loop_over);
    environment.add_filter(PAY, pay);
    environment.add_filter(STORE, store);

    environment.add_global(ONE, 1);
    environment.remove_global("debug");
    environment.add_function("tojson", to_json);
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("range", range);
    environment.add_function("strftime_now", strftime_now);

    TESTS_ONLY_IN_JINJA.split_ascii_whitespace().for_each(|name| environment.remove_test(name));
    environment.add_test("iterable", is_iterable);
    environment.add_test("sequence", is_iterable);
    environment.add_test("callable", |value: &Value| value.kind() == ValueKind::Plain);
    environment
}

fn is_iterable(value: &Value) -> bool {
    is_list(value)
        || matches!(value.kind(), ValueKind::Map | ValueKind::String | ValueKind::Undefined)
}

fn raise_exception(message: Rest<Value>) -> Result<Value, Error> {
    let message = message.first().and_then(Value::as_str).unwrap_or_default().to_owned();
    Err(Error::new(ErrorKind::InvalidOperation, message).with_source(Objection::OfTemplate))
}

/// llama.cpp makes the whole list, however long it is.
fn range(first: i64, second: Option<i64>, step: Option<i64>) -> Result<Value, Error> {
    if step == Some(0) {
        return refuse("range() has a step of 0".into());
    }
    // No sum of two such numbers overflows, and a range that reaches one is too long in any case.
    let narrow = |number: i64| number.clamp(-1 << 29, 1 << 29) as isize;
    functions::range(narrow(first), second.map(narrow), step.map(narrow))
        .map_err(|_| ErrorKind::OutOfFuel.into())
}

pub fn strftime_now(format: &str) -> Result<String, Error> {
    let unsure = |cause: String| Error::new(ErrorKind::InvalidOperation, cause);
    // A long format could ask for any amount of padding. llama.cpp has room for 100 bytes.
    if format.len() > 100 {
        return Err(unsure("the format of a date is too long".into()));
    }
    jiff::fmt::strtime::format(format, jiff::Timestamp::now()).map_err(|e| unsure(e.to_string()))
}

/// Every filter, method and operator of a template comes here.
fn call_method(
    state: &mut State<'_, '_>,
    value: &Value,
    written_name: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    if let [right] = arguments
        && OPERATORS.contains(&written_name)
    {
        return operate(state, value, written_name, right);
    }
    let name = match written_name {
        "count" if arguments.is_empty() => "length",
        "d" => "default",
        "trim" => "strip",
        other => other,
    };
    let is_text_needed = has(OF_ANY_TEXT, name) && !value.is_undefined();
    let value = &if is_text_needed { text_of(state, value)? } else { value.clone() };
    let names = match value.kind() {
        ValueKind::Undefined => OF_UNDEFINED,
        ValueKind::None => OF_NONE,
        ValueKind::Bool | ValueKind::Number => OF_A_NUMBER,
        ValueKind::String => OF_A_STRING,
        ValueKind::Seq | ValueKind::Iterable => OF_A_LIST,
        _ => OF_AN_OBJECT,
    };
    if has(names, name) {
        return apply(state, value, name, arguments);
    }
    if value.kind() == ValueKind::Map && !value.get_attr(name)?.is_undefined() {
        // An object may hold a macro under this name, which minijinja then calls.
        return Err(ErrorKind::UnknownMethod.into());
    }
    refuse(format!("llama.cpp has no filter or method '{written_name}' for {}", type_name(value)))
}

/// llama.cpp has a method of this name for this value.
fn apply(
    state: &mut State<'_, '_>,
    value: &Value,
    name: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    match name {
        "default" => {
            let value = if value.is_none() { Value::UNDEFINED } else { value.clone() };
            state.apply_filter(name, &[&[value], arguments].concat())
        }
        "safe" | "string" => text_of(state, value),
        _ if is_null(value) && has(LIST_MAKERS, name) => Ok(Vec::<Value>::new().into()),
        "length" | "sum" | "wordcount" if value.is_undefined() => Ok(0.into()),
        "first" | "last" | "max" | "min" if value.is_undefined() => Ok(Value::UNDEFINED),
        _ if value.is_undefined() => Ok("".into()),
        "append" | "pop" | "rsplit" | "slice" => {
            Err(Error::new(ErrorKind::InvalidOperation, format!("it has no '{name}'")))
        }
        "format" => format(state, value.as_str().unwrap_or_default(), arguments),
        "map" if arguments.first().is_some_and(|first| first.as_str().is_some()) => {
            let (filter, rest) = (arguments[0].as_str().unwrap_or_default(), &arguments[1..]);
            let apply_to =
                |item| call_method(state, &item, filter, rest).and_then(|new| pay(state, new));
            value.try_iter()?.map(apply_to).collect::<Result<Vec<_>, _>>().map(Value::from)
        }
        _ if has(OF_PYTHON, name) => {
            // `strip` compares each letter of the text with each letter of its argument.
            let len = |value: &Value| value.as_str().map_or(0, str::len) as u64;
            state.consume_fuel(len(value) * arguments.first().map_or(0, len) / 256)?;
            python_method(state, value, name, arguments)
        }
        _ => state.apply_filter(name, &[std::slice::from_ref(value), arguments].concat()),
    }
}
