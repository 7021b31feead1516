//! The few words at the end of a row: what is wrong with the model, or where it is already.

use crate::Code;
use crate::display::{Count, Escaped, Size};
use crate::ops::{ListedModel, LocalCopy, Location};

pub fn note(model: &ListedModel) -> String {
    let same = model
        .same_files_as
        .as_ref()
        .map(|name| format!("the same as {}", Escaped::new(name.as_bytes())));
    let copies = model.copies.iter().map(|copy| copy_note(copy, model.expected_files));
    Vec::from_iter(problem(model).into_iter().chain(same).chain(copies)).join("; ")
}

/// A warning has said the rest.
fn problem(model: &ListedModel) -> Option<String> {
    let missing = model.expected_files.saturating_sub(model.files);
    let words = match model.problem.as_ref()?.code {
        Code::ShardMissing | Code::DownloadUnfinished if missing > 0 => {
            return Some(format!(
                "lacks {} of {}",
                Count::from(missing),
                Count::from(model.expected_files).of("file")
            ));
        }
        Code::ShardMissing => "a file is missing",
        Code::DownloadUnfinished | Code::UnfinishedJob => "unfinished",
        Code::Truncated => "a file is too short",
        Code::NotGguf => "not a GGUF file",
        Code::BadHeader | Code::LimitExceeded => "damaged header",
        Code::UnsupportedVersion => "unknown GGUF version",
        Code::PermissionDenied => "may not be read",
        code if code.exit_status() > 1 => "cannot be read",
        _ => "damaged",
    };
    Some(words.into())
}

fn copy_note(copy: &LocalCopy, all_files: usize) -> String {
    let (place, begun) = (place(copy.location), Size(copy.unfinished_bytes));
    let files = format!("{} of {}", Count::from(copy.files), Count::from(all_files).of("file"));
    if copy.files == all_files {
        format!("in {place}")
    } else if copy.files == 0 {
        format!("{begun} downloaded so far in {place}")
    } else if copy.unfinished_bytes == 0 {
        format!("{files} in {place}")
    } else {
        format!("{files} and {begun} in {place}")
    }
}

pub fn place(location: Location) -> &'static str {
    match location {
        Location::CurrentFolder => "this folder",
        Location::HubCache => "the Hub's cache",
        Location::Ollama => "Ollama's store",
        Location::LlamaCpp => "llama.cpp's folder",
        Location::LmStudio => "LM Studio's folder",
    }
}
