"""Programs as lists of steps, and two ways to run one: on a module, or by binding afresh at every step.

A step is the name of a method and its arguments. It returns the arrays that a user would see.
"""

import copy
from typing import NamedTuple

import mxnet as mx
import numpy as np

WIDTH, DEFAULT_LENGTH = 3, 5
OPTIMIZERS = {
    "sgd": {"momentum": 0.9, "wd": 0.01},
    "nag": {"momentum": 0.5},
    "adam": {"epsilon": 1e-2},  # or rounding in a gradient near zero would become a whole step
}


class Model(NamedTuple):
    kind: str  # "pooled" and "unrolled" are plain Modules; the third is "buckets"
    layout: str
    dtype: str
    devices: int
    optimizer: str
    kvstore: object
    states: bool
    batch_norm: bool
    dropout: bool

    def symbol(self, length):
        data, axis = mx.sym.var("data"), self.layout.index("T")
        steps = [mx.sym.mean(data, axis=axis)] if self.kind == "pooled" else mx.sym.split(data, length, axis, True)
        hidden, weight = mx.sym.var("state") if self.states else mx.sym.zeros_like(steps[0]), mx.sym.var("cell_weight")
        for x in steps:
            hidden = mx.sym.tanh(mx.sym.FullyConnected(x + hidden, weight, num_hidden=WIDTH, no_bias=True))
        if self.batch_norm:
            hidden = mx.sym.BatchNorm(hidden, fix_gamma=False, eps=0.1, name="norm")
        if self.dropout:
            hidden = mx.sym.Dropout(hidden, p=0.3)
        score = mx.sym.FullyConnected(hidden, num_hidden=1, name="out")
        return mx.sym.LinearRegressionOutput(score, mx.sym.var("label"), name="loss")

    def options(self):
        return {"context": [mx.cpu(n) for n in range(self.devices)], "state_names": ["state"] if self.states else None}

    def plain_module(self, length):
        return mx.mod.Module(self.symbol(length), ["data"], ["label"], **self.options())

    def shapes(self, rows, length, width=WIDTH, label_rows=None):
        shape = (rows, length, width) if self.layout == "NTC" else (length, rows, width)
        dtype = np.dtype(self.dtype).type
        label = mx.io.DataDesc("label", (label_rows or rows, 1), dtype, "NC")
        return [mx.io.DataDesc("data", shape, dtype, self.layout)], [label]

    def batch(self, seed, rows, length, **wrong):
        data, label = self.shapes(rows, length, **wrong)
        arrays = [[self.random(seed, each.shape)] for each in data + label]
        return mx.io.DataBatch(*arrays, pad=0, bucket_key=length, provide_data=data, provide_label=label)

    def random(self, seed, shape):
        return mx.nd.array(np.random.RandomState(seed).uniform(-1, 1, shape), dtype=self.dtype)

    def weights(self, seed, partial):
        shapes = {"cell_weight": (WIDTH, WIDTH), "out_weight": (1, WIDTH), "out_bias": (1,)}
        shapes.update({"norm_gamma": (WIDTH,), "norm_beta": (WIDTH,)} if self.batch_norm else {})
        return {name: self.random(seed, shape) for name, shape in list(shapes.items())[: 1 if partial else None]}

    def statistics(self, seed, partial):
        names = ["norm_moving_mean", "norm_moving_var"] if self.batch_norm and not partial else []
        return {name: mx.nd.abs(self.random(seed, (WIDTH,))) for name in names}

    def optimizer_settings(self):
        return {"learning_rate": 0.05, **OPTIMIZERS[self.optimizer]}


def _on_devices(group):
    """Each weight and auxiliary state, as a list with one array for each device."""
    return dict(zip(group.param_names + group.aux_names, group.param_arrays + group.aux_arrays))


def _values(arrays):
    return [array.asnumpy() for name in sorted(arrays) for array in arrays[name]]


class OnModule:
    """Runs the steps as a user's script would."""

    def __init__(self, model, folder):
        self.model, self.prefix = model, f"{folder}/model"
        self.module = self._new()

    def _new(self):
        if self.model.kind != "buckets":
            return self.model.plain_module(DEFAULT_LENGTH)
        return mx.mod.BucketingModule(
            lambda key: (self.model.symbol(key), ["data"], ["label"]), DEFAULT_LENGTH, **self.model.options()
        )

    def held(self):
        module = self.module._buckets[DEFAULT_LENGTH] if self.model.kind == "buckets" else self.module
        return _values(_on_devices(module._exec_group))

    def bind(self, rows, trains):
        self.module.bind(*self.model.shapes(rows, DEFAULT_LENGTH), for_training=trains, force_rebind=self.module.binded)
        if not self.module.params_initialized:
            self.module.init_params(mx.init.Xavier())

    def init_optimizer(self):
        self.module.init_optimizer(self.model.kvstore, self.model.optimizer, self.model.optimizer_settings(), True)

    def forward(self, seed, rows, length, is_train, flaw):
        batch = self.model.batch(seed, rows, length)
        stale = dict(zip(["provide_data", "provide_label"], self.model.shapes(rows + 1, length + 1)))
        flaws = {
            "wrong key": {"bucket_key": length + 1},
            "no key": {"bucket_key": None},
            "stale description": stale,
            "no description": {"provide_data": None, "provide_label": None},
            "no label": {} if is_train else {"label": None, "provide_label": None},
        }
        vars(batch).update(flaws.get(flaw, {}))
        self.module.forward(batch, is_train)
        return [self.module.get_outputs()[0].asnumpy()]

    def backward(self):
        self.module.backward()
        mx.nd.waitall()  # BatchNorm may move its statistics in this pass, unknown to the engine

    def update(self):
        self.module.update()

    def move_to(self, rows, length):
        if self.model.kind == "buckets":
            self.module.switch_bucket(length, *self.model.shapes(rows, length))
        else:
            self.module.reshape(*self.model.shapes(rows, length))

    def set_params(self, seed, partial):
        self.module.set_params(self.model.weights(seed, partial), self.model.statistics(seed, partial), partial)

    def get_params(self):
        return _values({name: [array] for name, array in self.module.get_params()[0].items()})

    def set_states(self, value):
        self.module.set_states(value=value)

    def save(self, with_optimizer):
        self.module.save_params(f"{self.prefix}.params")
        if with_optimizer:
            self.module.save_optimizer_states(f"{self.prefix}.states")

    def load(self, rows, with_optimizer):
        self.module = self._new()
        self.bind(rows, True)
        self.module.load_params(f"{self.prefix}.params")
        self.init_optimizer()
        if with_optimizer:
            self.module.load_optimizer_states(f"{self.prefix}.states")


class Afresh:
    """The oracle. It keeps all values itself, by name, and uses each executor once, for exactly its own shapes."""

    def __init__(self, model):
        self.model, self.arrays, self.state = model, {}, 0

    def held(self):
        return _values(self.arrays)

    def _spread(self, arrays):
        self.arrays.update({name: [array.copy() for _ in range(self.model.devices)] for name, array in arrays.items()})

    def _averages(self):
        return {name: sum(arrays) / len(arrays) for name, arrays in self.arrays.items()}

    def bind(self, rows, trains):
        self.rows = rows
        self._spread(self._averages())

    def init_optimizer(self):
        names = {f"{name} {n}": name for name in self.model.weights(0, False) for n in range(self.model.devices)}
        settings = {"rescale_grad": 1 / self.rows, "param_idx2name": names, **self.model.optimizer_settings()}
        self.updater = mx.optimizer.get_updater(mx.optimizer.create(self.model.optimizer, **settings))

    def forward(self, seed, rows, length, is_train, flaw):
        self.module = module = self.model.plain_module(length)
        module.bind(*self.model.shapes(rows, length))
        module.init_params()
        devices = _on_devices(module._exec_group)
        for name, arrays in self.arrays.items():
            for array, device in zip(arrays, devices[name]):
                array.copyto(device)
        module.set_states(value=self.state)
        module.forward(self.model.batch(seed, rows, length), is_train)
        self._keep_statistics()
        return [module.get_outputs()[0].asnumpy()]

    def _keep_statistics(self):
        group = self.module._exec_group
        for name, arrays in zip(group.aux_names, group.aux_arrays):
            self.arrays[name] = [array.copyto(mx.cpu()) for array in arrays]

    def backward(self):
        self.module.backward()
        mx.nd.waitall()
        group = self.module._exec_group
        self.gradients = {}
        for name, arrays in zip(group.param_names, group.grad_arrays):
            own = [array.copyto(mx.cpu()) for array in arrays]
            self.gradients[name] = [sum(own)] * len(own) if self.model.kvstore else own
        self._keep_statistics()

    def update(self):
        for name, gradients in self.gradients.items():
            for device, gradient in enumerate(gradients):
                self.updater(f"{name} {device}", gradient.copy(), self.arrays[name][device])

    def move_to(self, rows, length):
        pass

    def set_params(self, seed, partial):
        self._spread({**self.model.weights(seed, partial), **self.model.statistics(seed, partial)})

    def get_params(self):
        return _values({name: [self._averages()[name]] for name in self.model.weights(0, False)})

    def set_states(self, value):
        self.state = value

    def save(self, with_optimizer):
        optimizer = self.updater.optimizer
        self.saved = self._averages(), copy.deepcopy(self.updater.states), dict(optimizer._index_update_count)

    def load(self, rows, with_optimizer):
        self.rows, self.state = rows, 0
        self._spread(self.saved[0])
        self.init_optimizer()
        if with_optimizer:
            self.updater.states = copy.deepcopy(self.saved[1])
            self.updater.states_synced = dict.fromkeys(self.updater.states, True)
            self.updater.optimizer._index_update_count.update(self.saved[2])
