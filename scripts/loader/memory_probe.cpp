// Reads lines of "PATH TOKENS TYPE_ID", and prints for each the bytes of the cache that llama.cpp
// makes for one sequence, or "refused".

#include <cstdio>
#include <iostream>
#include <string>

#include <sys/wait.h>
#include <unistd.h>

#include "llama-ext.h"
#include "llama.h"

static bool print_cache_size(const std::string & path, uint32_t tokens, int type) {
    llama_model_params model_options = llama_model_default_params();
    // The buffers are only measured, so a context of any length fits.
    model_options.no_alloc = true;
    model_options.load_mode = LLAMA_LOAD_MODE_NONE;
    llama_model * model = llama_model_load_from_file(path.c_str(), model_options);
    if (model == nullptr) {
        return false;
    }
    llama_context_params options = llama_context_default_params();
    options.n_ctx = tokens;
    options.n_seq_max = 1;
    options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    options.swa_full = false;
    options.type_k = options.type_v = static_cast<ggml_type>(type);
    llama_context * context = llama_init_from_model(model, options);
    if (context == nullptr) {
        return false;
    }
    size_t bytes = 0;
    for (const auto & [buffer_type, sizes] : llama_get_memory_breakdown(context)) {
        bytes += sizes.context;
    }
    std::printf("%zu\n", bytes);
    std::fflush(stdout);
    return true;
}

int main() {
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_backend_init();
    std::string path;
    uint32_t tokens;
    int type;
    while (std::cin >> path >> tokens >> type) {
        // llama.cpp aborts on some models, so each gets a process of its own.
        if (fork() == 0) {
            _exit(print_cache_size(path, tokens, type) ? 0 : 1);
        }
        int status = 0;
        wait(&status);
        if (status != 0) {
            std::puts("refused");
            std::fflush(stdout);
        }
    }
}
