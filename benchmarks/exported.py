"""Times a two-layer LSTM language model at batch 1: its cells on stock MXNet, and its export in ONNX Runtime.

Both get one thread, take a NumPy array and give one back. They run in one process, in short rounds that alternate,
and the medians are compared. Exits with 1 if the export misses its target.
"""

import os
import statistics
import sys
import tempfile
import time

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

import onnxruntime
from workloads import VOCAB, language_model, mx, mxfix, np

from mxfix.tables import table

WIDTHS, LENGTH, TARGET = (64, 200), 35, 8
ROUNDS, CALLS = 15, 20


def stock_module(symbol):
    module = mx.mod.Module(symbol, label_names=["label"])
    module.bind([("data", (1, LENGTH))], [("label", (1, LENGTH))], for_training=False)
    module.init_params(mx.init.Xavier())
    return module


def session_of(predictor, folder, **shapes):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    path = os.path.join(folder, "model.onnx")
    predictor.to_onnx(path, **shapes)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def seconds_per_call(call):
    call()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def measure(width):
    """The seconds that a request takes on stock, and exported."""
    symbol, ids = language_model(LENGTH, width)[0], np.random.randint(0, VOCAB, (1, LENGTH))
    with mxfix.disabled():
        module = stock_module(symbol)
    with tempfile.TemporaryDirectory() as folder:
        session = session_of(mxfix.Predictor(symbol, module.get_params()[0]), folder, data=(1, LENGTH))

    def on_stock():
        module.forward(mx.io.DataBatch([mx.nd.array(ids)]), is_train=False)
        return module.get_outputs()[0].asnumpy()

    def exported():
        return session.run(None, {"data": ids})[0]

    with mxfix.disabled():
        np.testing.assert_allclose(exported(), on_stock(), rtol=1e-3)
        rounds = [(seconds_per_call(on_stock), seconds_per_call(exported)) for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds)]


def main():
    times = {width: measure(width) for width in WIDTHS}
    rows = [
        (str(width), f"{stock * 1e3:.2f} ms", f"{exported * 1e3:.2f} ms", f"{stock / exported:.1f}", str(TARGET))
        for width, (stock, exported) in times.items()
    ]
    print(f"MXNet {mx.__version__}, ONNX Runtime {onnxruntime.__version__}; {LENGTH} steps, {VOCAB} words")
    print(table(["width", "stock", "exported", "times as fast", "target"], rows))
    return int(any(stock / exported < TARGET for stock, exported in times.values()))


if __name__ == "__main__":
    sys.exit(main())
