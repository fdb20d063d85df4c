"""Measures the peak memory and the time of `mxfix export` on large networks, each in a process of its own. Linux only.

Exits with 1 if a peak misses its target.
"""

import os
import subprocess
import sys
import tempfile
import time

from workloads import mx

from mxfix.tables import table

TARGET = 4  # times the size of the weights


def from_the_zoo(name):
    return mx.gluon.model_zoo.vision.get_model(name)(mx.sym.var("data")), (1, 3, 224, 224)


def lstm():
    cells = mx.rnn.SequentialRNNCell()
    for depth in range(3):
        cells.add(mx.rnn.LSTMCell(2200, prefix=f"lstm{depth}_"))
    return cells.unroll(10, mx.sym.var("data"), merge_outputs=True)[0], (2, 10, 2200)


NETWORKS = {
    "embedding": lambda: (mx.sym.Embedding(mx.sym.var("data"), input_dim=500_000, output_dim=256), (2, 10)),
    "LSTM": lstm,
    "VGG-16": lambda: from_the_zoo("vgg16"),
    "ResNet-152": lambda: from_the_zoo("resnet152_v1"),
}


def save(name, prefix):
    symbol, shape = NETWORKS[name]()
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", shape)], for_training=False)
    module.init_params(mx.init.Xavier())
    module.save_checkpoint(prefix, 0)


def measure(name):
    """The size of the weights and the peak, in MB, and the seconds."""
    shape = ",".join(map(str, NETWORKS[name]()[1]))
    with tempfile.TemporaryDirectory() as folder:
        prefix = os.path.join(folder, "net")
        # A child's peak starts from its parent's, so this process holds no weights.
        subprocess.run([sys.executable, __file__, name, prefix], check=True, capture_output=True)
        files = [f"{prefix}-symbol.json", "--params", f"{prefix}-0000.params", "-o", f"{prefix}.onnx"]
        start = time.perf_counter()
        command = [sys.executable, "-m", "mxfix", "export", *files, "--shape", f"data={shape}"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        return os.path.getsize(files[2]) / 2**20, usage.ru_maxrss / 2**10, time.perf_counter() - start


def main():
    found = {name: measure(name) for name in NETWORKS}
    rows = [
        (name, f"{weights:.0f} MB", f"{peak:.0f} MB", f"{peak / weights:.2f}", str(TARGET), f"{seconds:.0f} s")
        for name, (weights, peak, seconds) in found.items()
    ]
    print(table(["network", "weights", "peak", "ratio", "target", "time"], rows))
    return int(any(peak > TARGET * weights for weights, peak, _ in found.values()))


if __name__ == "__main__":
    sys.exit(save(*sys.argv[1:]) if sys.argv[1:] else main())
