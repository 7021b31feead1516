//! The manual as a whole: its links lead somewhere, and it leaves out no flag.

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

/// The name by which GitHub lets a link point at a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    heading.trim().to_lowercase().chars().filter(is_kept).collect::<String>().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let mut broken = Vec::new();
    for page in [".", "docs", "docs/verbs", "docs/contributing"].into_iter().flat_map(pages_in) {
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
fn each_verb_has_a_page_with_all_its_flags() {
    let sandbox = Sandbox::new();
    let help = sandbox.gguf("-h").ok().stdout();
    let commands = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let verbs = commands.map_while(|line| line.split_whitespace().next());
    let verbs: Vec<_> = verbs.take_while(|&verb| verb != "completions").collect();
    assert_eq!(verbs.len(), pages_in("docs/verbs").count());

    for verb in verbs {
        let page = fs::read_to_string(project().join(format!("docs/verbs/{verb}.md"))).unwrap();
        let usage = sandbox.gguf(&format!("{verb} -h")).ok().stdout();
        let options = usage.lines().filter(|line| line.trim_start().starts_with('-'));
        let flags = options.filter_map(|line| line.split(' ').find(|word| word.starts_with("--")));
        // The flags that every verb has are on the page about scripting.
        let common = ["--help", "--json", "--quiet", "--color", "--limit-rate"];
        for flag in flags.filter(|flag| !common.contains(flag)) {
            assert!(page.contains(&format!("`{flag}")), "docs/verbs/{verb}.md lacks {flag}");
        }
    }
}
