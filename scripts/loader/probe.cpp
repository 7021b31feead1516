// Asks llama.cpp's loader about models. It reads one question from each line of standard input, and
// ends each answer with a line that starts with "ok" or "refused".
//
//   architectures             Lists the architectures that llama.cpp knows.
//   trace FILE PATTERN...     Runs the loader on the keys of FILE, and lists the keys and tensors that
//                             it asks for. Optional tensors that match a PATTERN count as absent.
//   load FILE                 Loads a real file, then builds its graph, as every program does first.
//
// This file includes a copy of the loader's source, into which build.py has put calls to the
// functions in the namespace `probe`. The linker prefers this copy to the one in libllama.

#include "ggml.h"
#include "gguf.h"
#include "llama-ext.h"
#include "llama-model-loader.h"
#include "llama.h"

#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <deque>
#include <iostream>
#include <iterator>
#include <map>
#include <set>
#include <sstream>
#include <unistd.h>

namespace probe {

bool is_tracing = false;
std::set<std::string> absent_patterns;
std::string key_lines;
std::string last_error;
// The requests for the tensors of each block, on one line. Block -1 has the tensors of no block.
std::map<int, std::string> tensor_lines;
std::deque<ggml_tensor> tensors;
int key_read_depth = 0;
sigjmp_buf after_signal;

// These are not std::exceptions, so the loader does not catch them.
struct AllTensorsRequested {};
struct AssertionFailed {};

// Replaces each number in a tensor's name with '#'. `block` gets the first of them.
std::string pattern_of(const std::string & name, int & block) {
    std::string pattern;
    block = -1;
    for (size_t start = 0; start <= name.size();) {
        const size_t end = std::min(name.find('.', start), name.size());
        const bool is_number = end > start && name.find_first_not_of("0123456789", start) >= end;
        if (is_number && block < 0) {
            block = atoi(name.c_str() + start);
        }
        pattern += is_number ? "#" : name.substr(start, end - start);
        pattern += end < name.size() ? "." : "";
        start = end + 1;
    }
    return pattern;
}

ggml_tensor * new_tensor(const std::string & name, const std::vector<int64_t> & dims) {
    ggml_tensor & tensor = tensors.emplace_back();
    for (size_t dim = 0; dim < GGML_MAX_DIMS; dim++) {
        tensor.ne[dim] = dim < dims.size() ? dims[dim] : 1;
    }
    ggml_set_name(&tensor, name.c_str());
    return &tensor;
}

// Records the read of a key, but not the reads that it makes itself.
struct KeyRead {
    KeyRead(const std::string & key, const char * form, const char * function, uint32_t length, bool required) {
        if (key_read_depth++ == 0 && is_tracing) {
            key_lines += "key\t" + key + "\t" + form + "\t" + std::to_string(length) + "\t" +
                         (required ? "1" : "0") + "\t" + strstr(function, "T = ") + "\n";
        }
    }
    ~KeyRead() { key_read_depth--; }
};

ggml_tensor * request_tensor(const std::string & name, const std::vector<int64_t> & dims, int flags) {
    int block;
    const std::string pattern = pattern_of(name, block);
    const bool is_optional = flags & llama_model_loader::TENSOR_NOT_REQUIRED;
    std::string & line = tensor_lines[block];
    line += "\t" + pattern + (is_optional ? " optional" : " required");
    line += flags & llama_model_loader::TENSOR_ALLOW_RESHAPE ? " reshaped" : " exact";
    for (const int64_t dim : dims) {
        line += " " + std::to_string(dim);
    }
    const bool is_skipped = flags & llama_model_loader::TENSOR_SKIP;
    return is_skipped || (is_optional && absent_patterns.count(pattern)) ? nullptr : new_tensor(name, dims);
}

// The loader looks at some tensors before it requests them, and may take sizes from them. The dims
// do not follow any key, so that no rule can explain those sizes.
ggml_tensor * look_at_tensor(const std::string & name, const char * purpose) {
    int block;
    const std::string pattern = pattern_of(name, block);
    key_lines += std::string(purpose) + "\t" + pattern + "\n";
    // Some loaders take only small sizes. The choice must differ between samples, but not with a key.
    static const int64_t primes[] = {3, 10061, 5, 10067, 7};
    const size_t at = absent_patterns.size();
    return absent_patterns.count(pattern) ? nullptr : new_tensor(name, {primes[(at + 1) % 5], primes[at % 5]});
}

const llama_model_loader::llama_tensor_weight * look_at_weight(const std::string & name) {
    // The constructor of this type wants a real file, and the callers use only the field `tensor`.
    using Weight = llama_model_loader::llama_tensor_weight;
    static Weight * weight = static_cast<Weight *>(calloc(1, sizeof(Weight)));
    weight->tensor = look_at_tensor(name, "presence");
    return weight->tensor ? weight : nullptr;
}

}  // namespace probe

#include "traced-loader.cpp"

extern "C" void ggml_abort(const char * file, int line, const char * format, ...) {
    char message[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    probe::last_error = std::string(strrchr(file, '/') + 1) + ":" + std::to_string(line) + " " + message;
    throw probe::AssertionFailed{};
}

static bool trace(const std::string & path, std::istream & patterns) {
    probe::is_tracing = true;
    probe::absent_patterns = {std::istream_iterator<std::string>(patterns), {}};
    gguf_context_ptr keys(gguf_init_from_file(path.c_str(), {true, nullptr}));
    try {
        llama_model_init_from_user(keys.get(), nullptr, nullptr, llama_model_default_params());
    } catch (const probe::AllTensorsRequested &) {
        return true;
    }
    return false;
}

static bool load(const std::string & path) {
    probe::is_tracing = false;
    llama_model_params model_params = llama_model_default_params();
    model_params.use_extra_bufts = false;
    llama_model * model = llama_model_load_from_file(path.c_str(), model_params);
    if (model == nullptr) {
        return false;
    }
    std::cout << "loaded" << std::endl;
    llama_context_params context_params = llama_context_default_params();
    context_params.n_ctx = 256;
    context_params.n_batch = context_params.n_ubatch = 32;
    llama_context * context = llama_init_from_model(model, context_params);
    const bool has_graph = context != nullptr;
    llama_free(context);
    llama_model_free(model);
    return has_graph;
}

static bool answer(const std::string & question) {
    std::istringstream words(question);
    std::string verb, path;
    words >> verb >> path;
    if (verb == "architectures") {
        for (const llm_arch architecture : llama_arch_all()) {
            std::cout << llama_arch_name(architecture) << "\n";
        }
        return true;
    }
    try {
        return verb == "trace" ? trace(path, words) : load(path);
    } catch (const probe::AssertionFailed &) {
    } catch (const std::exception & error) {
        probe::last_error = error.what();
    }
    return false;
}

int main() {
    llama_log_set([](ggml_log_level level, const char * text, void *) {
        if (level == GGML_LOG_LEVEL_ERROR && probe::last_error.empty()) {
            probe::last_error = text;
        }
    }, nullptr);
    llama_backend_init();
    // A key of 0 often leads to a division by zero. After any other signal, the caller starts a new probe.
    signal(SIGFPE, [](int) { siglongjmp(probe::after_signal, 1); });

    static std::string question;
    while (std::getline(std::cin, question)) {
        probe::key_lines = probe::last_error = "";
        probe::tensor_lines.clear();
        probe::tensors.clear();
        probe::key_read_depth = 0;
        // Some values make the loader run for ever.
        alarm(20);
        if (sigsetjmp(probe::after_signal, 1) != 0) {
            std::cout << probe::key_lines << "refused\tdivision by zero" << std::endl;
        } else if (answer(question)) {
            std::cout << probe::key_lines;
            for (const auto & [block, line] : probe::tensor_lines) {
                std::cout << "block\t" << block << line << "\n";
            }
            std::cout << "ok" << std::endl;
        } else {
            const std::string first_line = probe::last_error.substr(0, probe::last_error.find('\n'));
            std::cout << probe::key_lines << "refused\t" << first_line << std::endl;
        }
        alarm(0);
    }
}
