//! The manual as a whole: it is short, its links lead somewhere, and its flags exist.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::Sandbox;

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(project().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
}

/// The pages for users, without those for contributors.
fn user_pages() -> impl Iterator<Item = PathBuf> {
    pages_in("docs").chain([project().join("README.md")])
}

/// The name by which GitHub lets a link point at a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    heading.trim().to_lowercase().chars().filter(is_kept).collect::<String>().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let mut broken = Vec::new();
    for page in [".", "docs", "docs/contributing"].into_iter().flat_map(pages_in) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let leads_somewhere = fs::read_to_string(target).is_ok_and(|target| {
                let mut headings = target.lines().filter(|line| line.starts_with('#'));
                wanted.is_empty() || headings.any(|h| anchor(h.trim_start_matches('#')) == wanted)
            });
            if !leads_somewhere {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_manual_has_at_most_15_000_words() {
    let pages = user_pages().filter(|page| !page.ends_with("reference.md"));
    let texts = pages.map(|page| fs::read_to_string(page).unwrap());
    let words: usize = texts.map(|text| text.split_whitespace().count()).sum();
    assert!(words <= 15_000, "the manual has {words} words");
}

/// Each line of a page's code blocks, and each piece of code in its text.
fn code_in(page: &str) -> Vec<&str> {
    let mut code = Vec::new();
    for (index, part) in page.split("```").enumerate() {
        let is_block = index % 2 == 1;
        if is_block {
            code.extend(part.lines());
        } else {
            code.extend(part.split('`').skip(1).step_by(2));
        }
    }
    code
}

/// Each long flag in a line of code, with the word that follows `gguf` in its command.
fn flags_in(code: &str) -> Vec<(&str, &str)> {
    let words: Vec<&str> = code.split_whitespace().take_while(|&word| word != "#").collect();
    let mut flags = Vec::new();
    for command in words.split(|word| ["|", "||", "&&", ";"].contains(word)) {
        let mut words = command.iter().copied().skip_while(|&word| word != "gguf").skip(1);
        let Some(verb) = words.next() else { continue };
        for word in words.filter(|word| word.starts_with("--")) {
            flags.push((verb, word.split('=').next().unwrap()));
        }
    }
    flags
}

fn lists_flag(help: &str, flag: &str) -> bool {
    let options = help.lines().filter(|line| line.trim_start().starts_with('-'));
    let mut words = options.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '-'));
    words.any(|word| word == flag)
}

#[test]
fn each_flag_that_the_manual_shows_is_in_the_help_of_its_verb() {
    let sandbox = Sandbox::new();
    let overview = sandbox.gguf("-h").ok().stdout();
    let mut helps: HashMap<String, String> = HashMap::new();
    let mut unknown = Vec::new();
    for page in user_pages() {
        let text = fs::read_to_string(&page).unwrap();
        for (verb, flag) in code_in(&text).into_iter().flat_map(flags_in) {
            // In a message that the guide shows, `gguf` may be the subject of a sentence.
            let row = format!("  {verb} ");
            if !overview.lines().any(|line| line.starts_with(&row)) {
                continue;
            }
            let ask = || sandbox.gguf(&format!("{verb} --help")).ok().stdout();
            let help = helps.entry(verb.to_owned()).or_insert_with(ask);
            if !lists_flag(help, flag) {
                unknown.push(format!("{}: gguf {verb} {flag}", page.display()));
            }
        }
    }
    assert!(unknown.is_empty(), "{unknown:#?}");
    assert!(helps.len() >= 10, "only these verbs were found: {:?}", helps.keys());
}
