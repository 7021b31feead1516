"""usage: make_many_tensors.py COUNT FILE [FLOATS]

Writes a model of COUNT tensors, each of FLOATS numbers or else of 64 KiB.
"""

import sys

import gguf
import numpy as np

floats = int(sys.argv[3]) if len(sys.argv) > 3 else 16_384
writer = gguf.GGUFWriter(sys.argv[2], "llama")
for number in range(int(sys.argv[1])):
    writer.add_tensor(f"t{number}", np.full(floats, number + 1, dtype=np.float32))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
