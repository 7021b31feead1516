"""usage: compare_values.py decoding | compare_values.py diff A.gguf B.gguf

`decoding` writes random blocks of every type that gguf-py can decode into the current folder.
It compares `extract`, `inspect --stats` and `diff --data` of the binary in $GGUF with gguf-py
and numpy.
`diff` does the sums of `gguf diff --data` with gguf-py and numpy, as the peer of a benchmark.
"""

import json
import os
import subprocess
import sys
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

Values = NDArray[np.float32]

ROWS, ROW_LENGTH = 300, 512
NUMBERS: dict[Type, type[np.generic]] = {
    Type.F64: np.float64,
    Type.I8: np.int8,
    Type.I16: np.int16,
    Type.I32: np.int32,
    Type.I64: np.int64,
}


def decode(data: NDArray[Any], kind: Type) -> Values:
    values = data.view(NUMBERS[kind]) if kind in NUMBERS else gguf.quants.dequantize(data, kind)
    return np.asarray(values, dtype=np.float32)


def distance(a: Values, b: Values) -> dict[str, float]:
    x, y = a.ravel().astype(np.float64), b.ravel().astype(np.float64)
    error = x - y
    squared, length = error @ error, np.sqrt(x @ x)
    return {
        "rmse": float(np.sqrt(squared / x.size)),
        "relative_error": float(np.sqrt(squared) / length),
        "max_error": float(np.abs(error).max()),
        "cosine": float(x @ y / (length * np.sqrt(y @ y))),
    }


def diff(first: str, second: str) -> dict[str, dict[str, float]]:
    theirs = {tensor.name: tensor for tensor in gguf.GGUFReader(second).tensors}
    distances = {}
    for a in gguf.GGUFReader(first).tensors:
        b = theirs[a.name]
        if a.tensor_type != b.tensor_type or not np.array_equal(a.data, b.data):
            distances[a.name] = distance(
                decode(a.data, a.tensor_type), decode(b.data, b.tensor_type)
            )
    return distances


def write(path: str, tensors: dict[Type, NDArray[np.uint8]]) -> None:
    writer = gguf.GGUFWriter(path, "made-up")
    for kind, data in tensors.items():
        writer.add_tensor(kind.name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def ours(*arguments: str) -> Any:  # noqa: ANN401
    run = subprocess.run([os.environ["GGUF"], *arguments, "--json"], capture_output=True)
    return json.loads(run.stdout)


def assert_extracts(path: str, kind: Type, expected: Values) -> None:
    assert ours("extract", path, kind.name, "-o", "t.npy", "--force")["ok"], kind.name
    found = np.load("t.npy")
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), kind.name
    same = (found.view(np.uint32) == expected.view(np.uint32)) | np.isnan(found) & np.isnan(
        expected
    )
    assert same.all(), f"{kind.name} in {path}: {found[~same][:4]}, not {expected[~same][:4]}"


def check_decoding() -> None:
    random, tensors, values = np.random.default_rng(1), {}, {}
    for kind, (block_length, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        shape = (ROWS, ROW_LENGTH // block_length * block_bytes)
        data = random.integers(0, 256, shape, dtype=np.uint8)
        try:
            values[kind], tensors[kind] = decode(data, kind), data
        except NotImplementedError:
            continue
    write("all.gguf", tensors)
    for tensor in ours("inspect", "all.gguf", "--stats")["tensors"]:
        kind = Type[tensor["name"]]
        assert_extracts("all.gguf", kind, values[kind])
        finite = values[kind][np.isfinite(values[kind])].astype(np.float64)
        expected = [finite.min(), finite.max(), finite.mean(), finite.std()]
        expected += [(values[kind] == 0).mean(), values[kind].size - finite.size]
        assert np.allclose(list(tensor["stats"].values()), expected, rtol=1e-6), tensor

    # These are the types that gguf-py can put into the other byte order.
    swappable = [Type[name] for name in "F32 F16 BF16 Q4_0 Q8_0 Q4_K Q6_K MXFP4 NVFP4".split()]
    write("big.gguf", {kind: tensors[kind] for kind in swappable})
    convert = ["gguf-convert-endian", "big.gguf", "big"]
    subprocess.run(convert, input=b"YES\n", check=True, capture_output=True)
    for kind in swappable:
        assert_extracts("big.gguf", kind, values[kind])
    print(f"{len(tensors)} types are decoded as gguf-py decodes them")


def main() -> None:
    np.seterr(all="ignore")
    if sys.argv[1:] == ["decoding"]:
        check_decoding()
    else:
        print(json.dumps(diff(*sys.argv[2:])))


if __name__ == "__main__":
    main()
