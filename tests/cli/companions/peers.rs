//! The faults and the harmless changes of the other files, given to llama.cpp itself.

use super::*;

/// Whether llama-server starts with the pair, and takes the companion.
fn llama_cpp_takes(companion: &Model, flags: &str) -> bool {
    let script = format!(
        "GGML_NO_BACKTRACE=1 timeout 60 llama-server -m m.gguf {flags} c.gguf \
           --host ./socket.sock -c 256 -t 1 --no-warmup --fit off >log 2>&1 &
         while kill -0 $! 2>/dev/null && ! grep -q 'server is listening' log; do sleep 0.02; done
         kill $! 2>/dev/null; wait; cat log"
    );
    let log = pair(&llama(), companion).shell(&script).stdout();
    log.contains("server is listening") && !log.contains("not compatible")
}

fn assert_agrees(good: fn() -> Model, flags: &str, refused: &[Fault], harmless: &[fn(&mut Model)]) {
    for (index, &change) in harmless.iter().enumerate() {
        assert!(llama_cpp_takes(&changed(good(), change), flags), "harmless change {index}");
    }
    for &(change, words) in refused {
        assert!(!llama_cpp_takes(&changed(good(), change), flags), "{words:?}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_agrees_on_projectors() {
    assert_agrees(|| projector(32), "--mmproj", projectors::REFUSED, projectors::HARMLESS);
    assert!(!llama_cpp_takes(&projector(48), "--mmproj"));
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_agrees_on_adapters() {
    let refused = [adapters::REFUSED, adapters::FOR_ANOTHER_MODEL].concat();
    assert_agrees(lora, "--lora", &refused, adapters::HARMLESS);
    assert!(llama_cpp_takes(&adapters::control_vector(), "--control-vector"));
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_agrees_on_plain_drafts() {
    let flags = "--spec-type draft-simple --model-draft";
    assert_agrees(drafts::narrow, flags, drafts::REFUSED, drafts::HARMLESS);
}
