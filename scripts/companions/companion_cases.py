"""Pairs of a model and a companion, good ones and changed ones. Their tensors are all zeros."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import header
from header import Keys, Tensor, Tensors, Value
from learn_companions import PROJECTORS

TOKENS = "tokenizer.ggml.tokens"
TEXTS = ("<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "ab")


class File(NamedTuple):
    keys: Keys
    tensors: Tensors

    def changed(self, keys: dict[str, Any] | None = None, **more: Any) -> "File":  # noqa: ANN401
        """With other keys, and with other `tensors`. None removes one."""
        all_keys = self.keys | {name: as_value(value) for name, value in (keys or {}).items()}
        shapes = more.get("tensors", {})
        tensors = self.tensors | {name: dims and Tensor(dims) for name, dims in shapes.items()}
        return File(
            {name: value for name, value in all_keys.items() if value is not None},
            {name: tensor for name, tensor in tensors.items() if tensor is not None},
        )


class Case(NamedTuple):
    name: str
    model: File
    companion: File
    # What llama-server is told, before the companion's path.
    flags: str


def as_value(content: Any) -> Any:  # noqa: ANN401
    if content is None or isinstance(content, Value):
        return content
    item = content[0] if isinstance(content, tuple) else content
    kind = {str: "string", bool: "bool", float: "f32", int: "u32"}[type(item)]
    return Value("i32" if kind == "u32" and isinstance(content, tuple) else kind, content)


def vocabulary(texts: tuple[str, ...] = TEXTS) -> dict[str, Any]:
    types = (2, 3, 3) + (6,) * 256 + (1,) * (len(texts) - 259)
    keys = {"model": "llama", "tokens": texts, "token_type": types, "scores": (0.0,) * len(texts)}
    return {f"tokenizer.ggml.{name}": value for name, value in keys.items()}


def llama(width: int, arch: str = "llama", blocks: int = 3, texts: tuple[str, ...] = TEXTS) -> File:
    sizes = {"block_count": blocks, "context_length": 256, "embedding_length": width}
    sizes |= {"feed_forward_length": 48, "attention.head_count": 2}
    keys: dict[str, Any] = {f"{arch}.{name}": size for name, size in sizes.items()}
    keys |= {"general.architecture": arch, f"{arch}.attention.layer_norm_rms_epsilon": 1e-5}
    block: dict[str, tuple[int, ...]] = {"attn_norm": (width,), "ffn_norm": (width,)}
    block |= {f"attn_{name}": (width, width) for name in ["q", "k", "v", "output"]}
    block |= {"ffn_gate": (width, 48), "ffn_up": (width, 48), "ffn_down": (48, width)}
    if arch in ("qwen3vl", "dflash"):
        block |= {"attn_q_norm": (width // 2,), "attn_k_norm": (width // 2,)}
    if arch == "eagle3":
        block |= {"attn_norm_2": (width,), **{f"attn_{it}": (2 * width, width) for it in "qkv"}}
    tensors = {
        f"blk.{n}.{name}.weight": dims for n in range(blocks) for name, dims in block.items()
    }
    tensors |= {"token_embd.weight": (width, len(texts)), "output_norm.weight": (width,)}
    return File({}, {}).changed(keys | vocabulary(texts), tensors=tensors)


def qwen3vl(width: int, layers: int) -> File:
    keys = {"qwen3vl.n_deepstack_layers": layers, "qwen3vl.rope.dimension_sections": (8, 8, 8, 0)}
    return llama(width, "qwen3vl").changed(keys)


def with_one_change(case: Case, count: int) -> Iterator[Case]:
    """Each has a key or a tensor of the companion dropped, added, retyped or resized."""
    rng, file = random.Random(case.name), case.companion
    for _ in range(count):
        key = rng.choice([name for name in file.keys if not name.startswith("general.")])
        name = rng.choice(list(file.tensors))
        dims = list(file.tensors[name].dims)
        dims[rng.randrange(len(dims))] *= 2
        changes = {
            f"no {key}": file.changed({key: None}),
            f"{key} as u64": file.changed({key: Value("u64", 2)}),
            f"no {name}": file.changed(tensors={name: None}),
            f"{name} as {dims}": file.changed(tensors={name: tuple(dims)}),
            f"{name}.more added": file.changed(tensors={f"{name}.more": (4,)}),
        }
        [change] = rng.choices(list(changes), [2, 1, 3, 2, 1])
        yield case._replace(name=f"{case.name}, {change}", companion=changes[change])


def converted_projectors(folder: Path) -> Iterator[Case]:
    for path in sorted(folder.glob("mmproj-*.gguf")):
        file, is_deep = File(*header.read(path)), path.stem == "mmproj-qwen3_vl"
        good = Case(path.stem, qwen3vl(96, 2) if is_deep else llama(96), file, "--mmproj")
        yield good
        yield good._replace(name=f"{path.stem}, narrower model", model=llama(32))
        yield good._replace(name=f"{path.stem}, one deepstack layer", model=qwen3vl(96, 1))
        yield from with_one_change(good, 8)


def smallest_projectors() -> Iterator[Case]:
    """For each type, a file with no more than our table asks for. Some fail tests of its shapes."""
    rules: dict[str, list[list[str]]] = {}
    for paragraph in PROJECTORS.read_text().split("\n\n")[1:]:
        rule, *holders = paragraph.split("\n  in ")
        for holder in " ".join(holders).split():
            rules.setdefault(holder, []).append(rule.split())
    samples = {"u32": 2, "i32": Value("i32", 2), "f32": 1.0, "bool": False, "string": "bicubic"}
    for holder, own_rules in rules.items():
        encoder, kind = holder.split("/")
        keys: dict[str, Any] = {"general.architecture": "clip", "clip.projector_type": kind}
        keys[f"clip.has_{encoder.replace('.', '_')}_encoder"] = True
        keys |= {f"clip.vision.image_{name}": (0.5,) * 3 for name in ["mean", "std"]}
        tensors: dict[str, tuple[int, ...]] = {}
        for what, name, *fields in own_rules:
            if what == "key" and "required" in fields:
                sample = samples[fields[1]]
                keys[name] = sample if fields[0] == "scalar" else Value(fields[1], (1, 1))
            elif (what == "tensor" or "dim" in fields) and "if" not in fields:
                tensors |= {name.replace("#", block): (32, 32) for block in "01"}
        keys |= {f"clip.{encoder}.{name}": 32 for name in ["embedding_length", "projection_dim"]}
        good = Case(holder, llama(32), File({}, {}).changed(keys, tensors=tensors), "--mmproj")
        if tensors:
            yield good
            yield good._replace(name=f"{holder}, wider model", model=llama(64))
            yield from with_one_change(good, 2)


def adapters(folder: Path) -> Iterator[Case]:
    paths = sorted(folder.glob("lora-*.gguf"))
    bases = [File(*header.read(path.with_name(f"base-{path.name[5:]}"))) for path in paths]
    for index, path in enumerate(paths):
        good = Case(path.stem, bases[index], File(*header.read(path)), "--lora")
        yield good
        yield good._replace(name=f"{path.stem}, another base", model=bases[index - 1])
        yield from with_one_change(good, 7)


def control_vectors() -> Iterator[Case]:
    changes: list[dict[str, Any]] = [{}, {"direction.1": None}, {"direction.1": (48,)}]
    changes += [{name: (32,)} for name in ["direction.0", "direction.3", "direction.4", "other"]]
    changes += [{"direction.2.weight": (32,)}, {"direction.2": (32, 1)}, {"direction.2": (16, 2)}]
    keys = {"general.architecture": "controlvector"}
    for change in changes:
        vector = File({}, {}).changed(keys, tensors={"direction.1": (32,)} | change)
        yield Case(f"control vector, {change}", llama(32), vector, "--control-vector")


def plain_drafts() -> Iterator[Case]:
    rng, flags = random.Random(1), "--spec-type draft-simple --model-draft"
    choices: dict[str, list[Any]] = {
        "add_bos_token": [True, False],
        "add_eos_token": [True, False],
        "bos_token_id": [1, 11, 9999],
        "eos_token_id": [2, 11, 9999],
        "pre": ["llama-bpe", "qwen2", "glm4", "tekken", "gemma4"],
    }

    def settings(kind: str) -> dict[str, Any]:
        chosen = {name: rng.choice(it) for name, it in choices.items() if rng.random() < 0.3}
        return {"model": kind} | chosen

    def with_tokenizer(file: File, keys: dict[str, Any]) -> File:
        keys = keys | {"merges": ("a b",)}
        return file.changed({f"tokenizer.ggml.{name}": value for name, value in keys.items()})

    for _ in range(60):
        kinds = rng.choice([("llama",) * 2, ("gpt2",) * 2] * 3 + [("gpt2", "llama")])
        ours, theirs = map(settings, kinds)
        model, draft = with_tokenizer(llama(32), ours), with_tokenizer(llama(16), theirs)
        yield Case(f"draft, {theirs} for {ours}", model, draft, flags)
    more = tuple(f"x{number}" for number in range(129))
    for texts in [TEXTS + more[:128], TEXTS + more, TEXTS[:-1], (*TEXTS[:-1], "z")]:
        yield Case(f"draft, last token {texts[-1]}", llama(32), llama(16, texts=texts), flags)
        yield Case(f"model, last token {texts[-1]}", llama(32, texts=texts), llama(16), flags)
    yield from with_one_change(Case("draft", llama(32), llama(16), flags), 20)


def eagle3_and_dflash() -> Iterator[Case]:
    for arch, width, stated, layers, is_whole in [
        (arch, *rest)
        for arch in ["eagle3", "dflash"]
        for rest in [
            (32, 32, (0, 1, 2), False),
            (32, 32, (0, 1, 2), True),
            (16, 32, (0, 1, 2), False),
            (16, 32, (0, 1, 2), True),
            (64, 64, (0, 1, 2), True),
            (16, 16, (0, 1, 2), True),
            (32, 32, (0, 1), False),
            (32, 32, (0, 1, 4), False),
        ]
    ]:
        keys: dict[str, Any] = {f"{arch}.target_layers": layers}
        keys |= {f"{arch}.target_hidden_size": stated, "tokenizer.ggml.mask_token_id": 0}
        table = (width, len(TEXTS)) if is_whole else None
        tensors: dict[str, Any] = {"token_embd.weight": table, "output.weight": table}
        tensors["fc.weight"] = (len(layers) * (stated if arch == "eagle3" else width), width)
        tensors["enc.output_norm.weight"] = (width,) if arch == "dflash" else None
        draft = llama(width, arch, blocks=1).changed(keys, tensors=tensors)
        name = f"{arch} of width {width} for {stated}, blocks {layers}, own tables {is_whole}"
        yield Case(name, llama(32), draft, f"--spec-type draft-{arch} --model-draft")


def mtp_drafts(test_model: Path) -> Iterator[Case]:
    """From llama.cpp's test model of Qwen 3.5: its width is 256, and block 1 has attention."""
    model = File(*header.read(test_model))
    tables = dict.fromkeys(["token_embd.weight", "output.weight"], (256, len(TEXTS)))
    unwanted = dict.fromkeys(name for name in model.tensors if "scale" in name or "cls" in name)
    model = model.changed(vocabulary() | {"qwen35.vocab_size": None}, tensors=tables | unwanted)
    block: dict[str, Any] = {"blk.2.nextn.eh_proj.weight": (512, 256)}
    block |= {f"blk.2.nextn.{name}.weight": (256,) for name in ["enorm", "hnorm"]}
    block |= {f"blk.2{n[5:]}": it.dims for n, it in model.tensors.items() if n.startswith("blk.1.")}
    keys = {"block_count": 3, "nextn_predict_layers": 1, "attention.recurrent_layers": (1, 0, 0)}
    whole = model.changed({f"qwen35.{name}": value for name, value in keys.items()}, tensors=block)
    trunk = dict.fromkeys(name for name in model.tensors if name.startswith("blk."))
    head = whole.changed(tensors=trunk)
    good = Case("MTP blocks alone", model, head, "--model-draft")
    yield good
    yield good._replace(name="MTP blocks with their trunk", companion=whole)
    yield good._replace(name="MTP blocks for a narrower model", model=llama(32))
    flags = "--spec-type draft-simple --model-draft"
    yield Case("a model with MTP blocks as a plain draft", llama(32), whole, flags)
    yield from with_one_change(good._replace(flags="--spec-type draft-mtp --model-draft"), 12)
