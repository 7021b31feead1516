// Asks llama.cpp what it wants of a projector, and how it treats a tokenizer. learn_companions.py
// builds this with a copy of mtmd-model.cpp, in which the reading of keys and tensors comes here.
//
//   companion-probe projector EMPTY.gguf TYPE ENCODER RUNS
//   companion-probe tokenizers FILE...

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "ggml.h"
#include "gguf.h"
#include "llama.h"

namespace probe {

std::string type, encoder, answer;
std::mt19937 random;
int blocks = 0;
// The chance that an optional key or tensor is there.
double chance = 0;
std::map<std::string, ggml_tensor *> tensors;
// No two dims are equal, and none is a small multiple of another. So a width shows where it is from.
int64_t next_dim = 100000;
const int PROJECTION_DIM = 99991;

bool coin() { return std::bernoulli_distribution(chance)(random); }

int small_number() { return std::vector<int>{0, 1, 1, 2, 2, 3, 8}[random() % 7]; }

bool has_key(const std::string & key, const char * kind, bool required, int value = 0) {
    const bool is_there = required || coin();
    answer += "key\t" + key + "\t" + kind + "\t" + std::to_string(required) + "\t" +
              std::to_string(is_there ? value : 0) + "\n";
    return is_there;
}

void read(const std::string & key, const char * kind, int & output, bool required) {
    int value = small_number();
    if (key == "clip." + encoder + ".block_count") value = blocks;
    if (key == "clip." + encoder + ".projection_dim") value = PROJECTION_DIM;
    if (has_key(key, kind, required, value)) output = value;
}

void read(const std::string & key, const char * kind, bool & output, bool required) {
    if (has_key(key, kind, required)) output = random() % 2;
}

void read(const std::string & key, const char * kind, float & output, bool required) {
    if (has_key(key, kind, required)) output = 1;
}

void read(const std::string & key, const char * kind, std::string & output, bool required) {
    if (key == "clip.projector_type") {
        output = type;
    } else if (has_key(key, kind, required)) {
        output = "text";
    }
}

void read(const std::string & key, const char * kind, std::vector<int> & output, bool required) {
    const int length = coin() ? blocks : 2 * small_number();
    if (has_key(key, kind, required, length)) output.assign(length, 1);
}

// The loader reads three items of these, whatever it was given.
void read(const std::string & key, const char * kind, std::vector<float> & output, bool required) {
    has_key(key, kind, required);
    output.assign(3, 1);
}

ggml_tensor * tensor(const std::string & name, bool required) {
    const bool is_new = !tensors.count(name);
    ggml_tensor *& made = tensors[name];
    if (!made && (required || (is_new && coin()))) {
        made = new ggml_tensor{};
        for (int64_t & dim : made->ne) dim = next_dim++;
    }
    answer += "tensor\t" + name + "\t" + std::to_string(required) + "\t" +
              std::to_string(made ? made->ne[0] : 0) + "\n";
    return made;
}

// The made-up sizes fail most of the loader's tests, and it has to go on in spite of that.
void ignore(const std::string &) {}

}  // namespace probe

#undef GGML_ASSERT
#define GGML_ASSERT(condition)
#define gguf_find_tensor(file, name) (probe::tensor(name, false) ? 0 : -1)
#define ggml_get_tensor(file, name) probe::tensor(name, false)
#include "traced-mtmd-model.cpp"

// The loader needs these two from mtmd.cpp, whose library does not export them.
mtmd_logger_state g_logger_state = {[](ggml_log_level, const char *, void *) {}, nullptr};

std::string mtmd_format(const char * format, ...) {
    char text[1000];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    return text;
}

static void print_answer() {
    fputs(probe::answer.c_str(), stdout);
    fflush(stdout);
    probe::answer.clear();
}

// Prints nothing if the loader crashes, and no width if only that cannot be found.
static void trace_projector(const char * empty_file, int seed) {
    probe::random.seed(seed);
    probe::blocks = std::vector<int>{0, 1, 2, 5}[seed % 4];
    probe::chance = std::vector<double>{0.15, 0.5, 0.85}[seed % 3];
    probe::answer = "run\t" + std::to_string(probe::blocks) + "\n";
    const auto modality = probe::encoder == "vision"  ? MTMD_MODALITY_VISION
                          : probe::encoder == "audio" ? MTMD_MODALITY_AUDIO
                                                      : MTMD_MODALITY_GEN_AUDIO;
    mtmd_model_loader loader(empty_file);
    mtmd_model & model = *new mtmd_model;
    loader.load_hparams(model, modality);
    loader.load_tensors(model, nullptr, true);
    print_answer();
    probe::answer = "width\t" + std::to_string(model.n_mmproj_embd()) + "\n";
    print_answer();
}

static void describe_tokenizer(const char * path) {
    llama_model_params settings = llama_model_default_params();
    settings.vocab_only = true;
    const llama_vocab * vocab = llama_model_get_vocab(llama_model_load_from_file(path, settings));
    printf("%s\t%d\t%d\t%d\t%d\t%d\n", path, llama_vocab_type(vocab), llama_vocab_get_add_bos(vocab),
           llama_vocab_get_add_eos(vocab), llama_vocab_bos(vocab), llama_vocab_eos(vocab));
    fflush(stdout);
}

// Each question has a process of its own, because the loader may crash or never end.
template <typename Question> static void ask(Question question) {
    if (fork() == 0) {
        signal(SIGABRT, _exit);
        signal(SIGSEGV, _exit);
        signal(SIGFPE, _exit);
        alarm(5);
        question();
        _exit(0);
    }
    wait(nullptr);
}

int main(int count, char ** arguments) {
    // ggml would start a debugger for each crash.
    setenv("GGML_NO_BACKTRACE", "1", 1);
    std::set_terminate([] { _exit(1); });
    if (std::string(arguments[1]) == "tokenizers") {
        for (int i = 2; i < count; i++) ask([&] { describe_tokenizer(arguments[i]); });
        return 0;
    }
    probe::type = arguments[3];
    probe::encoder = arguments[4];
    for (int seed = 0; seed < atoi(arguments[5]); seed++) {
        ask([&] { trace_projector(arguments[2], seed); });
    }
}
