// Runs a model on a fixed prompt. It uses only llama.cpp's public interface, so that it builds
// with any version.
//
//   logits MODEL OUT   Writes the logits of every token to OUT, or an encoder's embeddings.

#include "ggml-backend.h"
#include "llama.h"

#include <cstdio>
#include <cstring>

// Newer versions have another way to run a batch, which older ones lack.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// The made-up models have a shorter sliding window than this.
static const int TOKENS = 20;

int main(int, char ** arguments) {
    llama_log_set([](ggml_log_level level, const char * text, void *) {
        if (level == GGML_LOG_LEVEL_ERROR) {
            fputs(text, stderr);
        }
    }, nullptr);
    llama_backend_init();
    ggml_backend_dev_t no_devices[] = {nullptr};
    llama_model_params model_params = llama_model_default_params();
    model_params.devices = no_devices;
    model_params.use_extra_bufts = false;
    llama_model * model = llama_model_load_from_file(arguments[1], model_params);
    if (model == nullptr) {
        return 1;
    }
    llama_context_params params = llama_context_default_params();
    params.n_ctx = 256;
    params.n_batch = params.n_ubatch = TOKENS;
    params.n_threads = params.n_threads_batch = 1;
    params.pooling_type = LLAMA_POOLING_TYPE_NONE;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_context * context = llama_init_from_model(model, params);
    if (context == nullptr) {
        return 1;
    }
    char architecture[64];
    llama_model_meta_val_str(model, "general.architecture", architecture, sizeof architecture);
    const bool is_encoder = llama_get_memory(context) == nullptr || !llama_model_has_decoder(model) ||
                            strcmp(architecture, "llama-embed") == 0;
    llama_set_embeddings(context, is_encoder);

    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    llama_batch batch = llama_batch_init(TOKENS, 0, 1);
    for (int at = 0; at < TOKENS; at++) {
        batch.token[at] = (at * 37 + 5) % vocabulary;
        batch.pos[at] = at;
        batch.n_seq_id[at] = 1;
        batch.seq_id[at][0] = 0;
        batch.logits[at] = true;
    }
    batch.n_tokens = TOKENS;
    if (llama_model_has_encoder(model) && llama_encode(context, batch) != 0) {
        return 1;
    }
    if (llama_model_has_decoder(model) && llama_decode(context, batch) != 0) {
        return 1;
    }
    const float * values = is_encoder ? llama_get_embeddings(context) : llama_get_logits(context);
    const size_t width = is_encoder ? llama_model_n_embd_out(model) : vocabulary;
    FILE * out = fopen(arguments[2], "wb");
    return values == nullptr || fwrite(values, sizeof(float) * width, TOKENS, out) != TOKENS || fclose(out) != 0;
}
