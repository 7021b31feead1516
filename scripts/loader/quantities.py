"""The formulas that are tried for the dims of tensors, and the tests that are tried as conditions.

These are only candidates. One becomes a rule of an architecture where it agrees with the loader in
every sample. If learn.py reports an unexplained dim, the cure is usually one more formula here.
"""

import re
from dataclasses import dataclass

from expression import (
    BLOCK,
    Expression,
    choice,
    define,
    first,
    has,
    has_tensor,
    has_text,
    key,
    length,
    lists_block,
    number,
)
from sampling import LARGE_KEYS, Sampler


def unless_given(name: str, default: Expression) -> Expression:
    return choice(has(name), key(name), default)


def unless_positive(name: str, default: Expression) -> Expression:
    return choice(key(name).to(">", 0), key(name), default)


def with_attention(size: Expression) -> Expression:
    return choice(first(heads).to("==", 0), number(0), size)


width = key(".embedding_length")
blocks = key(".block_count")
heads = key(".attention.head_count")
feed_forward = key(".feed_forward_length")
experts = key(".expert_count")
shared_experts = key(".expert_shared_count")
inner, state, groups, rank = (
    key(f".ssm.{name}") for name in ["inner_size", "state_size", "group_count", "time_step_rank"]
)
kv_rank = key(".attention.kv_lora_rank")
streams = key(".hyper_connection.count")

trunk = define("trunk_blocks", blocks - key(".nextn_predict_layers"))
tokens = define(
    "tokens",
    choice(has("tokenizer.ggml.tokens"), length("tokenizer.ggml.tokens"), key(".vocab_size")),
)
kv_heads = define("kv_heads", unless_given(".attention.head_count_kv", heads))
per_head = width // first(heads)
key_size = define("key_size", with_attention(unless_given(".attention.key_length", per_head)))
value_size = define("value_size", with_attention(unless_given(".attention.value_length", per_head)))
rope_size = define("rope_size", with_attention(unless_given(".rope.dimension_count", key_size)))
swa_key_size = define("swa_key_size", unless_given(".attention.key_length_swa", key_size))
swa_value_size = define("swa_value_size", unless_given(".attention.value_length_swa", value_size))
swa_rope_size = define("swa_rope_size", unless_given(".rope.dimension_count_swa", rope_size))
# Which blocks have a sliding window is often hard to learn, and in most models it changes no size.
has_one_head_size = define(
    "has_one_head_size", swa_key_size.to("==", key_size) & swa_value_size.to("==", value_size)
)
USUAL_MODELS = [has_one_head_size, swa_rope_size.to("==", rope_size)]
mla_keys = key(".attention.key_length_mla"), key(".attention.value_length_mla")
is_mla = define("is_mla", mla_keys[0].to(">", 0) & mla_keys[1].to(">", 0))
mla_key_size = define("mla_key_size", choice(is_mla, mla_keys[0], key_size))
mla_value_size = define("mla_value_size", choice(is_mla, mla_keys[1], value_size))
# The blocks that predict further tokens are published with the trunk, apart, or not at all.
has_own_side = choice(
    BLOCK.to("<", trunk),
    first(has_tensor("blk.#.attn_norm.weight")),
    has_tensor("blk.#.nextn.eh_proj.weight"),
)
is_stored = define("is_stored", key(".nextn_predict_layers").to("==", 0) | has_own_side)
RECURRENT, INTERVAL = ".attention.recurrent_layers", ".full_attention_interval"
is_between_full_attention = ((BLOCK + 1) % unless_given(INTERVAL, number(4))).to("!=", 0)
is_recurrent = define(
    "is_recurrent", unless_given(RECURRENT, BLOCK.to("<", trunk) & is_between_full_attention)
)
# The keys that may hold a number of blocks.
COUNTS_BLOCKS = re.compile(
    r"(?<!predict)_layers|layer_count|_block_count|interval|step$|pattern|period"
)
EXPERT_SIZE, SHARED_SIZE = ".expert_feed_forward_length", ".expert_shared_feed_forward_length"
share_of_expert = feed_forward // key(".expert_used_count")

DERIVED = [
    trunk,
    tokens,
    kv_heads,
    key_size,
    value_size,
    rope_size,
    swa_key_size,
    swa_value_size,
    swa_rope_size,
    mla_key_size,
    mla_value_size,
    define("expert_size", unless_positive(EXPERT_SIZE, share_of_expert)),
    define("expert_size_or_dense", unless_positive(EXPERT_SIZE, feed_forward)),
    define("shared_size", unless_positive(SHARED_SIZE, feed_forward)),
    define("shared_size_or_expert", unless_positive(SHARED_SIZE, key(EXPERT_SIZE))),
    define("latent_width", unless_positive(".moe_latent_size", width)),
    define("output_width", unless_positive(".embedding_length_out", width)),
]


def fused_qkv(key_length: Expression, value_length: Expression, q_copies: int = 1) -> Expression:
    q = heads * key_length if q_copies == 1 else heads * key_length * q_copies
    return q + kv_heads * (key_length + value_length)


unrotated = mla_key_size - rope_size
FORMULAS = [
    fused_qkv(key_size, value_size),
    fused_qkv(key_size, value_size, 2),
    fused_qkv(swa_key_size, swa_value_size),
    (heads + kv_heads * 2) * key_size,
    (heads + kv_heads * 2) * value_size,
    width + kv_heads * (key_size + value_size),
    heads * key_size + kv_heads * value_size * 2,
    per_head,
    unrotated,
    key_size - rope_size,
    heads * (unrotated + mla_value_size),
    heads * (key_size - rope_size + value_size),
    inner * 2 + groups * state * 2 + rank,
    inner // groups,
    inner // rank,
    (streams + 2) * streams,
]


used_experts, expert_groups = key(".expert_used_count"), key(".expert_group_count")
# The loader tests these in every architecture. One is left out only where a sample refutes it.
USUAL_REFUSALS = [
    blocks.to("==", 0),
    blocks.to(">", 512),
    key(".nextn_predict_layers").to(">", blocks),
    used_experts.to(">", experts),
    experts.to(">", 0) & used_experts.to("==", 0) & length(".expert_used_count").to("==", 0),
    expert_groups.to(">", 0) & expert_groups.to(">=", experts),
    (experts % expert_groups).to("!=", 0),
    expert_groups.to(">", 1) & key(".expert_group_used_count").to("==", 0),
    expert_groups.to(">", 1) & key(".expert_group_used_count").to(">=", expert_groups),
]
RARE_REFUSALS = [
    inner.to("!=", width * 2),
    inner.to("!=", state * rank),
    (width % heads).to("!=", 0),
    (key_size * heads).to("!=", width),
]
# Sizes of one kind: a pattern for the keys, and further sizes.
COMPARABLE = [
    (r"\.attention\.head_count$", [kv_heads]),
    (r"(key|value)_length_|indexer\.key_length|head_dim", [key_size, value_size, rope_size]),
    (r"\.ssm\.(inner_size|group_count|time_step_rank)", []),
    (r"expert_(used_|shared_)?count|experts_per", []),
    (r"shared_kv_layers|leading_dense_block_count", [trunk]),
]


@dataclass
class Variables:
    """What differs between the samples of an architecture, and has an effect on the loader."""

    # The types of each key. An array adds the type "array".
    keys: dict[str, set[str]]
    texts: dict[str, list[str]]
    tensors: list[str]
    special_sizes: list[dict[str, int]]
    # If the loader refuses most changes, each block keeps its kind, and its number seems to matter.
    blocks_vary: bool


def variables(sampler: Sampler, special_sizes: list[dict[str, int]]) -> Variables:
    samples = [sample for sample in sampler.samples if sample.is_accepted]
    names = sorted({name for sample in samples for name in sample.keys})
    values = {name: {sample.keys.get(name) for sample in samples} for name in names}
    given = {name: [v for v in values[name] if v is not None] for name in names}
    types = {name: {v.type for v in given[name]} for name in names}
    # Keys of one type, and tensors with one ending, are often all without effect.
    keys = sorted((n for n in names if len(values[n]) > 1), key=lambda name: max(types[name]))
    tensors = sorted(sampler.optional_tensors, key=lambda name: name[::-1])
    blocks_vary = len(values[".block_count"]) > 5 and len(samples) > 120
    found = Variables({}, {}, sampler.with_effect(tensors), special_sizes, blocks_vary)
    # A change to these is often refused, and then their effect can be missed.
    main_sizes = [name for name in keys if name in (".expert_count", ".attention.head_count")]
    for name in sorted(main_sizes + sampler.with_effect([n for n in keys if n not in main_sizes])):
        found.keys[name] = types[name] | {"array" for value in given[name] if value.is_array}
        if found.keys[name] == {"string"}:
            found.texts[name] = sorted(value.content for value in given[name])
    return found


def for_whole_model(tests: list[Expression], variables: Variables) -> list[Expression]:
    """Leaves out the tests of a block, and of keys that list blocks or say something of each."""
    per_block = {name for name in variables.keys if re.search("pattern|layers$|types$", name)}
    per_block = per_block - {".nextn_predict_layers"} | {"block"}
    return [t for t in tests if t.text.startswith("has ") or not t.subjects & per_block]


def is_whole_number(types: set[str]) -> bool:
    return not types & {"string", "f32"}


def sizes(keys: dict[str, set[str]]) -> list[Expression]:
    """The factors and terms from which dims are built, the likeliest first."""
    plain = [key(name) for name, types in keys.items() if is_whole_number(types - {"bool"})]
    found = [width, heads, *DERIVED[:6], *plain, *DERIVED[6:]]
    per_block = {name for name, types in keys.items() if "array" in types}
    found += [first(size) for size in found if size.subjects & per_block]
    return found + [length(name) for name in sorted(per_block)]


def conditions(variables: Variables) -> list[Expression]:
    """Tests of a model and a block, the likeliest first. A needless one may become a wrong rule."""
    keys = variables.keys
    found = [is_stored, is_mla, BLOCK.to("<", trunk)]
    found += [BLOCK.to("==", 0)] if variables.blocks_vary else []
    found += [is_recurrent] if keys.keys() & {RECURRENT, INTERVAL} else []
    numbers = [name for name in keys if is_whole_number(keys[name]) and name not in LARGE_KEYS]
    found += [size.to(">", 0) for size in [*map(key, numbers), kv_heads]]
    found += [has(name) for name in keys]
    found += [has_tensor(pattern) for pattern in variables.tensors]
    found += [has_text(name, text) for name, texts in variables.texts.items() for text in texts]
    found += [length(name).to(">", 0) for name, types in keys.items() if "array" in types]
    for name in numbers:
        size = key(name)
        found += [first(size).to(">", 0)] if "array" in keys[name] else []
        found += [lists_block(name)] if "array" in keys[name] and name.endswith("s") else []
        if variables.blocks_vary and COUNTS_BLOCKS.search(name):
            found += [BLOCK.to("<", size), (BLOCK + size).to("<", trunk)]
            found += [(BLOCK + size).to("<", blocks)]
            found += [(BLOCK % size).to("==", 0), ((BLOCK + 1) % size).to("==", 0)]
            found += [(BLOCK % size).to("==", 1)]
    for name, limit in sorted(
        {pair for sizes in variables.special_sizes for pair in sizes.items()}
    ):
        subject = trunk if name == ".block_count" else key(name)
        found += [subject.to("==", limit), subject.to(">=", limit)]
    return found
