"""Wrote the files in each folder, with the code of the commit that it is named for on the path: `module` on MXNet
1.1.0, so that every version reads it, and `buckets` on 1.6.0. The files stand for what users have stored, so they are
never written again.

`<name>.expected.json` holds the weights that the same code reached after it had resumed from them.
"""

import json
import sys
from pathlib import Path

import mxfix  # noqa: F401

# isort: split
import mxnet as mx
import numpy as np

FOLDER = Path(__file__).parent
# The schedules at the save and after it. The first release restored the counts under any; the second compares
# schedulers, whose attributes differ between versions of MXNet.
HALVE_EVERY = {"946adae": (2, 4), "4376fbc": (None, None)}
SHAPES = [("data", (2, 3))], [("label", (2, 1))]
KEYS = ["both", ("right", 1), "a/b"]


def sym_gen(key):
    data = mx.sym.var("data")
    names = ["left", "right"] if key == "both" else ["right"] if isinstance(key, tuple) else ["right", "left"]
    scores = [mx.sym.FullyConnected(data * len(name), num_hidden=1, no_bias=True, name=name) for name in names]
    return mx.sym.LinearRegressionOutput(mx.sym.add_n(*scores), mx.sym.var("label"), name="out"), ["data"], ["label"]


def start(module, halve_every):
    module.bind(*SHAPES)
    if not module.params_initialized:
        module.init_params(mx.init.Constant(0.25))
    schedule = halve_every and mx.lr_scheduler.FactorScheduler(halve_every, 0.5)
    module.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": 0.1, "lr_scheduler": schedule})
    return module


def train(module):
    for number, key in enumerate(KEYS):
        data, label = mx.nd.array(np.cos(np.arange(6) + number).reshape(2, 3)), mx.nd.ones((2, 1))
        module.forward_backward(mx.io.DataBatch([data], [label], 0, None, key, *SHAPES))
        module.update()
    return {name: array.asnumpy().tolist() for name, array in module.get_params()[0].items()}


def resume(release, name):
    prefix, halve_every = str(FOLDER / release / name), HALVE_EVERY[release][1]
    if name == "module":
        module = mx.mod.Module.load(prefix, 1, load_optimizer_states=True, label_names=["label"])
        return train(start(module, halve_every))
    module = start(mx.mod.BucketingModule.load(prefix, 1, sym_gen, "both"), halve_every)
    module.load_optimizer_states(prefix + "-0001.states")
    return train(module)


def write(release, name):
    module = mx.mod.Module(*sym_gen("both")) if name == "module" else mx.mod.BucketingModule(sym_gen, "both")
    train(start(module, HALVE_EVERY[release][0]))
    module.save_checkpoint(str(FOLDER / release / name), 1)
    module.save_optimizer_states(str(FOLDER / release / f"{name}-0001.states"))
    (FOLDER / release / f"{name}.expected.json").write_text(json.dumps(resume(release, name)) + "\n")


if __name__ == "__main__":
    write(*sys.argv[1:])
