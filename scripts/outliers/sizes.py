"""How far each tensor's largest weight stands out, worked out with gguf-py and not with gguf."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

# These two are as in src/check/data/outliers.rs, and so are the limits in `Tensor.margin`.
KEPT, FEWEST_VALUES = 9, 32

# The offsets of the scales in a block, for the types that do not simply start with one.
SCALES = {"Q2_K": [80, 82], "Q3_K": [108], "Q6_K": [208], "TQ1_0": [52], "TQ2_0": [64]}
SCALES |= dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], [0, 2])
# The bytes in a scale, and the bits of its exponent, for the types whose scale is not an F16.
FORMATS = {"F32": (4, range(23, 31)), "BF16": (2, range(7, 15)), "MXFP4": (1, range(8))}


@dataclass
class Tensor:
    name: str
    kind: gguf.GGMLQuantizationType
    is_matrix: bool
    start: int
    # One row of bytes for each block. A plain float is a block too.
    blocks: NDArray[np.uint8]
    peak: float = 0.0
    usual: float = 0.0
    peers: int = 0
    peak_of_peers: float = 0.0

    @property
    def scales(self) -> list[int]:
        return SCALES.get(self.kind.name, [0])

    @property
    def scale_format(self) -> tuple[int, range]:
        return FORMATS.get(self.kind.name, (2, range(10, 15)))

    @property
    def margin(self) -> int:
        is_well_known = self.peers >= 3 or self.name in ("token_embd.weight", "output.weight")
        return 32 if self.is_matrix and is_well_known else 256

    def ratio(self, size: float) -> float:
        usual = max(self.usual, self.peak_of_peers)
        return size / usual if usual else 0.0

    def size_of(self, block: NDArray[np.uint8]) -> float:
        with np.errstate(all="ignore"):
            return float(np.abs(gguf.dequantize(np.array(block), self.kind)).max())

    def measure(self) -> None:
        width = self.scale_format[0]
        for at in self.scales:
            bits = np.ascontiguousarray(self.blocks[:, at : at + width]).view(f"<u{width}").ravel()
            levels = bits if width == 1 else bits & ((1 << (8 * width - 1)) - 1)
            # A sample gives a floor, which spares sorting the whole tensor.
            sample = np.sort(levels[::101])
            large = np.flatnonzero(levels >= max(1, sample[-KEPT] if len(sample) > KEPT else 0))
            if kept := list(large[np.argsort(levels[large], kind="stable")[-KEPT:]]):
                self.peak = max(self.peak, *(self.size_of(self.blocks[n]) for n in kept))
                self.usual = max(self.usual, self.size_of(self.blocks[kept[0]]))


def tensors_of(path: Path) -> list[Tensor]:
    roles = defaultdict(list)
    for entry in gguf.GGUFReader(path).tensors:
        if entry.n_elements >= FEWEST_VALUES:
            block_len = gguf.GGML_QUANT_SIZES[entry.tensor_type][1]
            blocks = np.asarray(entry.data).reshape(-1).view(np.uint8).reshape(-1, block_len)
            is_matrix = sum(dim > 1 for dim in entry.shape) > 1
            tensor = Tensor(entry.name, entry.tensor_type, is_matrix, entry.data_offset, blocks)
            tensor.measure()
            roles[re.sub(r"\.\d+\.", ".", entry.name)].append(tensor)
    for group in roles.values():
        for tensor in group:
            tensor.peers = len(group) - 1
            tensor.peak_of_peers = max((t.peak for t in group if t is not tensor), default=0.0)
    return [tensor for group in roles.values() for tensor in group]
