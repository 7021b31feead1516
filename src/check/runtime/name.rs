//! The runtimes that a model can be judged for.

use std::fmt::{self, Display, Formatter};

use super::lists::List;
use crate::check::loader;

/// A program that runs models. It is displayed with its version: `vLLM 0.36.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Runtime {
    /// llama.cpp, and above all its server.
    LlamaCpp,
    /// Ollama.
    Ollama,
    /// Hugging Face's library transformers.
    Transformers,
    /// vLLM, with its plugin for GGUF.
    Vllm,
    /// SGLang.
    Sglang,
}

impl Runtime {
    /// Its name in lower case, such as `vllm`.
    pub fn name(self) -> &'static str {
        match self {
            Self::LlamaCpp => "llama.cpp",
            Self::Ollama => "ollama",
            Self::Transformers => "transformers",
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
        }
    }

    /// The version that models are judged for.
    pub fn version(self) -> String {
        let list = match self {
            Self::LlamaCpp => return loader::llama_cpp().replace("llama.cpp ", ""),
            Self::Ollama => "ollama version",
            Self::Transformers => "transformers version",
            Self::Vllm => "vllm version",
            Self::Sglang => "sglang version",
        };
        List(list).only_item().into()
    }
}

impl Display for Runtime {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Ollama => "Ollama",
            Self::Vllm => "vLLM",
            Self::Sglang => "SGLang",
            Self::LlamaCpp | Self::Transformers => self.name(),
        };
        write!(f, "{name} {}", self.version())
    }
}
