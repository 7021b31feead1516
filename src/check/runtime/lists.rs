//! Reads `lists.txt`, which `scripts/runtime-rules` makes from the source of each runtime.

const LISTS: &str = include_str!("lists.txt");

/// One list, by the start of its lines: `vllm types`.
#[derive(Clone, Copy)]
pub(super) struct List(pub &'static str);

impl List {
    pub fn items(self) -> impl Iterator<Item = &'static str> {
        let rest_of = move |line: &'static str| line.strip_prefix(self.0)?.strip_prefix(' ');
        let mut items =
            LISTS.lines().filter_map(rest_of).flat_map(|rest| rest.split(' ')).peekable();
        assert!(items.peek().is_some(), "there is no list '{}'", self.0);
        items
    }

    pub fn has(self, item: &str) -> bool {
        self.items().any(|listed| listed == item)
    }

    /// For a list with one item, such as a version.
    pub fn only_item(self) -> &'static str {
        self.items().next().unwrap_or_default()
    }
}

/// llama.cpp's name for an architecture that has another name in Ollama's own models.
pub(super) fn usual_name_of_ollamas(architecture: &str) -> Option<&'static str> {
    let mut pairs =
        List("ollama own-architectures").items().filter_map(|pair| pair.split_once('='));
    pairs.find(|(own, _)| *own == architecture).map(|(_, usual)| usual)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::TensorType;

    #[test]
    fn every_listed_type_has_the_same_name_here() {
        let lists = ["gguf-py types", "transformers types", "transformers new-reader-types"];
        let lists = lists.into_iter().chain(["vllm types", "sglang types", "ollama types"]);
        for name in lists.flat_map(|list| List(list).items()) {
            assert_eq!(TensorType::from_name(name).and_then(TensorType::name), Some(name));
        }
    }

    #[test]
    fn the_manual_names_the_versions_that_the_lists_describe() {
        let manual = include_str!("../../../docs/runtimes.md");
        for line in LISTS.lines().filter(|line| !line.starts_with('#') && line.contains("version "))
        {
            assert!(manual.contains(line.rsplit(' ').next().unwrap()), "{line}");
        }
    }
}
