"""Serves MobileNetV2 and ResNet-18 on one image: from a Predictor, a Module bound for inference, and ONNX Runtime.

All get one thread, take a NumPy array and give one back. They take turns request by request, first at 224 by 224 and
then over 50 sizes, twice. The Module runs on stock. Exits with 1 if the predictor misses a target. Needs MXNet 1.9.
"""

import contextlib
import os
import sys
import tempfile
import time

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

from exported import session_of
from workloads import mx, mxfix, np

from mxfix.tables import table

MODELS = {"MobileNetV2": "mobilenetv2_1.0", "ResNet-18": "resnet18_v1"}
SHAPE = (1, 3, 224, 224)
# The sides of the images, the time that stands for them, and the most that the predictor may take of the Module's.
TRAFFIC = {"224 by 224": ([224] * 300, np.median, 1.1), "50 sizes in turn": ([*range(128, 328, 4)] * 2, np.mean, 1.0)}


def servers(name):
    symbol = mx.gluon.model_zoo.vision.get_model(name)(mx.sym.var("data"))
    with mxfix.disabled():
        module = mx.mod.Module(symbol, label_names=None)
        module.bind([("data", SHAPE)], for_training=False)
        module.init_params(mx.init.Xavier(magnitude=4))
    predictor = mxfix.Predictor(symbol, module.get_params())
    with tempfile.TemporaryDirectory() as folder:
        session = session_of(predictor, folder, data=SHAPE)

    def bound(image):
        module.forward(mx.io.DataBatch([mx.nd.array(image)]))
        return module.get_outputs()[0].asnumpy()

    return [predictor, bound, lambda image: session.run(None, {"data": image})[0]]


def milliseconds(serving, sides):
    """For each request and each server."""
    times = np.zeros((len(sides), len(serving)))
    for turn, side in enumerate(sides):
        image, answers = np.random.rand(1, 3, side, side).astype("float32"), []
        for position in np.roll(range(len(serving)), turn):
            with mxfix.disabled() if position == 1 else contextlib.nullcontext():
                start = time.perf_counter()
                answers.append(serving[position](image))
                times[turn, position] = time.perf_counter() - start
        np.testing.assert_allclose(answers[1:], answers[:-1], atol=1e-3 * np.abs(answers[0]).max())
    return times * 1e3


def main():
    rows, is_met = [], True
    for model, name in MODELS.items():
        serving = servers(name)
        for traffic, (sides, typical, target) in TRAFFIC.items():
            times = typical(milliseconds(serving, sides), axis=0)
            rows.append([model, traffic, *(f"{each:.1f}" for each in times), f"{times[0] / times[1]:.2f}", target])
            is_met &= times[0] / times[1] <= target
    print(table(["", "", "Predictor, ms", "Module", "ONNX Runtime", "over the Module", "target"], rows))
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
