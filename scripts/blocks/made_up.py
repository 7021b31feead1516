"""Makes models with random weights and any number of blocks, from llama.cpp's test models."""

import re
import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import header
import learn
import numpy as np
import sampling
from build import LlamaCpp
from header import Keys, Tensor, Tensors, Value
from oracle import Oracle
from probe import NO_BLOCK
from sample import ARCHITECTURE, Sample, try_model
from sampling import BLOCK_COUNT

MTP_COUNT = ".nextn_predict_layers"
WINDOW = ".attention.sliding_window"
NOISE = np.random.default_rng(1).standard_normal(1 << 21, np.float32)

# With these at zero, a block adds nothing to what passes through it.
OUTPUTS = re.compile(
    r"(vis_|cross_)?attn_o(utput)?(_b)?\.|(vis_)?ffn_(down|latent_up|routed_up)|vis_down|ssm_out\."
    r"|shortconv\.out_proj|time_mix_output|channel_mix_value|ple_value|mudd_up|post_\w+norm\.bias"
    r"|\w+_resid_scale\.bias"
)
# These multiply all that passes through a block.
SCALES = re.compile(r"layer_output_scale|_resid_alpha|_resid_scale|router_eda")
# Smaller sizes make the campaign several times as fast. They are used where llama.cpp runs them.
SIZES = re.compile(
    r"(embedding|feed_forward|key|value)_length|rope\.dimension|inner_size|lora_rank"
)
# Optional tensors that older versions of llama.cpp do not know, or that need further inputs.
UNWANTED = re.compile(r"\.(\w+_)?scale$|_ada_")
# Optional tensors that a model gets only if its test model has them.
UNUSUAL = re.compile(r"attn_qkv|gate_up|#.*#|^cls|rope_f|^dense_|attn_[qk]_norm|time_mix_first")
OTHER_ARRAYS = re.compile(r"sections|\.ple\.|^tokenizer|source_layers|token_|labels|capping|target")

# The keys that a model of these architectures needs in order to run.
RWKV = {".wkv.head_size": 32, ".attention.head_count": 8, ".attention.head_count_kv": 8}
RWKV7 = RWKV | {
    f".attention.{part}_lora_rank": 32 for part in ["decay", "iclr", "gate", "value_residual_mix"]
}
EXPERTS = {".expert_count": 2, ".expert_used_count": 2, ".expert_feed_forward_length": 128}
EXPERTS |= {".expert_shared_feed_forward_length": 128}
MORE_KEYS = {
    "nemotron_h": EXPERTS,
    "nemotron_h_moe": EXPERTS,
    "rwkv6": RWKV | {".token_shift_count": 2, ".attention.head_count_kv": 0},
    "rwkv6qwen2": RWKV | {".token_shift_count": 1},
    "rwkv7": RWKV7 | {".token_shift_count": 2},
    "arwkv7": RWKV7 | {".token_shift_count": 1},
    "t5": {".attention.relative_buckets_count": 32},
    "t5encoder": {".attention.relative_buckets_count": 32},
    "chameleon": {".vocab_size": 8200},
    # With another step, llama.cpp has no weights for the blocks between the experts.
    "ernie4_5-moe": {".interleave_moe_layer_step": 1},
    "gemma4": {".attention.shared_kv_layers": 2},
}


@dataclass(frozen=True)
class Recipe:
    """The keys of a model, with a leading dot for the architecture."""

    llama: LlamaCpp
    keys: Keys
    # The tensors of the test model, by their names with "#" for the block. Others are left out.
    known_tensors: Tensors

    @property
    def architecture(self) -> str:
        return str(self.keys[ARCHITECTURE].content)

    @property
    def block_count(self) -> int:
        return int(self.keys[BLOCK_COUNT].content)

    def with_keys(self, changes: dict[str, Value | None]) -> "Recipe":
        keys = {name: value for name, value in (self.keys | changes).items() if value is not None}
        return replace(self, keys=keys)

    def smaller(self) -> "Recipe":
        def shrunk(value: Value) -> Value:
            if value.is_array:
                return Value(value.type, tuple(item // 4 for item in value.content))
            return Value(value.type, value.content // 4)

        sizes = [name for name in self.keys if SIZES.search(name)]
        return self.with_keys({name: shrunk(self.keys[name]) for name in sizes})

    def with_blocks(self, count: int, heads: int = 0) -> "Recipe":
        """The blocks repeat those of the test model. `heads` more are MTP blocks."""
        changes: dict[str, Value | None] = {BLOCK_COUNT: Value("u32", count + heads)}
        changes[MTP_COUNT] = Value("u32", heads) if heads else None
        for name, value in self.keys.items():
            if value.is_array and not OTHER_ARRAYS.search(name):
                changes[name] = Value(value.type, self.items_for(name, count, heads))
        return self.with_keys(changes)

    def items_for(self, name: str, count: int, heads: int) -> tuple[float, ...]:
        items: tuple[float, ...] = self.keys[name].content
        old = self.block_count
        if name == ".mudd.tap_indices":
            # Only the last block has taps.
            taps = int(self.keys[".mudd.tap_count"].content)
            last = (min(tap * 3, count - 1) for tap in range(taps))
            return (-1,) * taps * (count - 1) + tuple(last)
        if name == ".attention.kv_source_map":
            return tuple(items[at % old] + at // old * old for at in range(count))
        if name == ".attention.compress_ratios" and ".attention.kv_source_layers" in self.keys:
            return (items + items[-1:] * count)[:count]
        # An MTP block has full attention, which does not compress, and a feed-forward part.
        of_head = 0 if re.search("recurrent|compress", name) else max(items)
        of_heads = () if name == ".attention.indexer.types" else (of_head,) * heads
        return tuple(items[at % old] for at in range(count)) + of_heads

    def trace(self) -> Sample:
        probe = learn.tools(self.llama)[0]
        absent: frozenset[str] = frozenset()
        # The absence of one tensor can make the loader ask for others.
        while True:
            sample = try_model(probe, self.keys, absent)
            optional = {n for n, request in sampling.requests_of(sample) if not request.is_required}
            unwanted = {name for name in optional if not self.wants(name)}
            # The loader takes some sizes from the file. Without those tensors, it has defaults.
            unwanted |= sample.trace.sized_by_file
            unwanted |= {n for n in sample.trace.looked_at if n in (sample.trace.refusal or "")}
            if unwanted <= absent:
                return sample
            absent |= unwanted

    def wants(self, pattern: str) -> bool:
        """Whether the model gets this optional tensor."""
        if UNWANTED.search(pattern):
            return False
        # llama.cpp loads this one's attention with a fused QKV, but has no graph for that.
        if self.architecture == "qwen4exp" and re.search("attn_(qkv|gate)|ssm_in", pattern):
            return "ssm_in" in pattern
        # llama.cpp counts this one twice if there is an MTP block.
        if self.architecture == "exaone-moe" and pattern == "rope_freqs.weight":
            return False
        if ".nextn." in pattern or pattern in self.known_tensors:
            return True
        return not self.known_tensors and not UNUSUAL.search(pattern)

    def tensors(self) -> Tensors:
        sample = self.trace()
        if not sample.is_accepted:
            raise ValueError(sample.trace.refusal)
        tensors: Tensors = {}
        for block, requests in sorted(sample.trace.blocks.items()):
            for pattern, request in requests.items():
                if not request.is_required and pattern in sample.absent_tensors:
                    continue
                # Only the first block of a real T5 has the position bias.
                if self.architecture.startswith("t5") and "attn_rel_b" in pattern and block > 0:
                    continue
                known = self.known_tensors.get(pattern, Tensor(()))
                dims = request.dims or known.dims
                if dims and all(dims):
                    name = pattern if block == NO_BLOCK else pattern.replace("#", str(block))
                    tensors[name] = Tensor(dims, known.type if known.type == 26 else 0)
        return tensors


class ModelFile:
    """A recipe's model, which can be written many times with different blocks silenced."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.tensors = recipe, recipe.tensors()
        own = recipe.architecture
        self.keys = {own * name.startswith(".") + name: v for name, v in recipe.keys.items()}

    def write(self, path: Path, silenced: Collection[int] = ()) -> Path:
        path.unlink(missing_ok=True)
        header.write(path, self.keys, self.tensors)
        data = sum(header.padded(tensor.size) for tensor in self.tensors.values())
        with path.open("r+b") as file:
            file.seek(-data, 2)
            for name, tensor in self.tensors.items():
                values = values_of(self.recipe.architecture, name, tensor, silenced)
                file.write(values.ljust(header.padded(tensor.size), b"\0"))
        return path


def values_of(architecture: str, name: str, tensor: Tensor, silenced: Collection[int]) -> bytes:
    count = tensor.size // 4
    if tensor.type != 0:
        return (np.arange(count, dtype=np.int32) % 2).tobytes()
    if (in_block := re.match(r"(?:\w+\.)?blk\.(\d+)\.(.*)", name)) and int(in_block[1]) in silenced:
        # In zaya1, each block's router also adds to a state that passes through all blocks.
        if OUTPUTS.match(in_block[2]) or (architecture == "zaya1" and "ffn_gate_inp" in name):
            return b""
        if SCALES.search(in_block[2]):
            # In talkie, this one scales the embedding that is added after each block.
            return np.full(count, architecture != "talkie", np.float32).tobytes()
    start = zlib.crc32(name.encode()) % (len(NOISE) // 2)
    noise = NOISE[start : start + count]
    noise = noise if len(noise) == count else np.resize(noise, count)
    if re.search(r"ssm_a\b", name):
        values = -np.abs(noise)
    elif re.search(r"rope_f|ffn\.act|norm(_\d)?\.weight|scale", name):
        values = 1 + 0.1 * np.abs(noise)
    else:
        values = noise * (tensor.dims[0] ** -0.5 if len(tensor.dims) > 1 else 0.1)
    return values.astype(np.float32).tobytes()


def recipes(llama: LlamaCpp, architecture: str) -> list[Recipe]:
    """One for each of its test models, or one from a plain model if it has none."""
    probe, texts, _ = learn.tools(llama)
    own = [path for path in llama.test_models if path.stem.rpartition("-")[0] == architecture]
    # llama.cpp loads refact with experts, but has no graph for them.
    own = [path for path in own if path.stem != "refact-moe"]
    found = []
    for path in own:
        tensors = header.read(path)[1].items()
        patterns = {re.sub(r"\.\d+\.", ".#.", name): tensor for name, tensor in tensors}
        found.append(Recipe(llama, learn.keys_of(path), patterns))
    for seed in [] if own else learn.seeds(llama, architecture):
        sample = sampling.Sampler(probe, architecture, texts.for_sampling).start_from(seed)
        found += [Recipe(llama, sample.keys, {})] if sample and not found else []
    return [tidied(recipe) for recipe in found]


def tidied(recipe: Recipe) -> Recipe:
    """The test models have every key. A real model has only those that llama.cpp reads."""
    reads = recipe.trace().trace.reads
    kept = {
        ARCHITECTURE,
        *(name for name in reads if not name.startswith("tokenizer.ggml.") or "type_count" in name),
    }
    changes: dict[str, Value | None] = {name: None for name in recipe.keys if name not in kept}
    # Older versions of llama.cpp do not know the tokenizer of the test models.
    changes["tokenizer.ggml.model"] = Value("string", "none")
    changes[".vocab_size"] = Value("u32", len(recipe.keys[sampling.TOKENS].content))
    # If the window or the indexer saw the whole prompt, their blocks would be like the others.
    for name, size in {WINDOW: 6, ".attention.indexer.top_k": 8}.items():
        if name in reads and (name == WINDOW or name in recipe.keys):
            changes[name] = Value("u32", size)
    for name, size in MORE_KEYS.get(recipe.architecture, {}).items():
        changes[name] = Value("u32", size)
    return recipe.with_keys(changes)


def runnable(
    recipe: Recipe, oracle: Oracle, path: Path, blocks: int, heads: int = 0
) -> Recipe | None:
    """The recipe in the smallest sizes in which llama.cpp runs it with so many blocks."""
    for candidate in (recipe.smaller(), recipe):
        try:
            model = ModelFile(candidate.with_blocks(blocks, heads))
        except ValueError:
            continue
        if oracle.run(model.write(path)).logits:
            return candidate
    return None
