"""A model as MXNet's symbols, modules and batches."""

import functools
from types import SimpleNamespace

import mxnet as mx
import numpy as np

import mxfix
from differential.model import DEFAULT_LENGTH, HEADS, NORM_EPSILON, NORM_MOMENTUM, WIDTH, WORDS


def body(model, length):
    data, axis = mx.sym.var("data"), model.layout.index("T")
    steps = mx.sym.split(data, length, axis, True) if model.is_unrolled else [mx.sym.mean(data, axis=axis)]
    hidden, weight = mx.sym.var("state") if model.states else mx.sym.zeros_like(steps[0]), mx.sym.var("cell_weight")
    for x in steps:
        hidden = mx.sym.tanh(mx.sym.FullyConnected(x + hidden, weight, num_hidden=WIDTH, no_bias=True))
    if model.more_inputs:
        hidden = hidden * mx.sym.var("gain") + mx.sym.var("shift")
    if model.sparse:
        table = mx.sym.var("table_weight", stype="row_sparse")
        hidden = hidden + mx.sym.Embedding(mx.sym.var("word"), table, WORDS, WIDTH, sparse_grad=True)
    return hidden


def top(model, hidden, head):
    if model.batch_norm:
        hidden = mx.sym.BatchNorm(hidden, fix_gamma=False, eps=NORM_EPSILON, momentum=NORM_MOMENTUM, name="norm")
    if model.dropout:
        hidden = mx.sym.Dropout(hidden, p=0.3)
    features = {"left": hidden, "right": hidden * hidden}
    score = mx.sym.add_n(*[mx.sym.FullyConnected(features[side], num_hidden=1, name=side) for side in HEADS[head]])
    return mx.sym.LinearRegressionOutput(score, mx.sym.var("label"), name="loss")


def subclassed(kind):
    class Subclass(kind):
        """Overrides with signatures of their own, which have to be given the caller's own batch."""

        def bind(self, *args, **kwargs):
            super().bind(*args, **kwargs)

        def forward(self, batch, is_train=None):
            assert all(each.itself is each for each in (batch if isinstance(batch, list) else [batch]))
            super().forward(batch, is_train=is_train)

        def update(self):
            super().update()

        def get_params(self):
            return tuple(dict(each) for each in super().get_params())

    return Subclass


SUBCLASSES = {kind: subclassed(kind) for kind in (mx.mod.Module, mx.mod.BucketingModule, mx.mod.SequentialModule)}


def new_module(model):
    def make(kind, *args, **kwargs):
        return (SUBCLASSES[kind] if model.subclass else kind)(*args, **kwargs)

    def sym_gen(key):
        length, head = model.length_and_head(key)
        return top(model, body(model, length), head), names, ["label"]

    names, default_key = list(model.input_shapes(1, 1)), model.key(DEFAULT_LENGTH, "both")
    options = {"context": [mx.cpu(n) for n in range(model.devices)], "state_names": ["state"] if model.states else None}
    if model.kind == "buckets":
        module = make(mx.mod.BucketingModule, sym_gen, default_key, **options)
        if model.evicts:
            mxfix.limit_buckets(module, 2)
        return module
    if model.kind == "chain":
        first = mx.mod.Module(mx.sym.identity(body(model, DEFAULT_LENGTH), name="body"), names, [], **options)
        second = mx.mod.Module(top(model, mx.sym.var("body_output"), "both"), ["body_output"], ["label"], **options)
        return make(mx.mod.SequentialModule).add(first).add(second, take_labels=True)
    return make(mx.mod.Module, *sym_gen(default_key), **options)


def descriptions(model, rows, length):
    dtype = np.dtype(model.dtype).type
    data = [
        mx.io.DataDesc(name, shape, dtype, model.layout if name == "data" else "NC"[: len(shape)])
        for name, shape in model.input_shapes(rows, length).items()
    ]
    return data, [mx.io.DataDesc("label", (rows, 1), dtype, "NC")]


def on_device(values, dtype):
    return _on_device(values.tobytes(), values.shape, dtype)


@functools.lru_cache(maxsize=4096)
def _on_device(content, shape, dtype):
    """Making arrays would take a fifth of the time. Nothing may write to them, or the reference will disagree."""
    return mx.nd.array(np.frombuffer(content).reshape(shape), dtype=dtype)


def new_batch(model, feed):
    dtype = {"float32": "float64", "float64": "float32"}[model.dtype] if feed.form == "other dtype" else model.dtype
    inputs, labels = model.inputs(feed), model.label(feed)
    if feed.form == "wrong width":
        inputs["data"] = np.ones((*inputs["data"].shape[:2], WIDTH + 1))
    if feed.form == "wrong label rows":
        labels = np.ones((feed.rows + 1, 1))
    data, label = [on_device(values, dtype) for values in inputs.values()], [on_device(labels, dtype)]
    if feed.form == "one for each device":
        halves = zip(*(mx.nd.split(array, 2, axis=0) for array in data + label))
        return [_marked(mx.io.DataBatch(list(half[:-1]), [half[-1]])) for half in halves]
    stale = feed.form == "stale description"
    provide_data, provide_label = descriptions(model, feed.rows + stale, feed.length + stale)
    if feed.form == "wrong label rows":  # described as fewer, they would be the start of a buffer
        provide_label = descriptions(model, feed.rows + 1, feed.length)[1]
    fields = {"data": data, "label": label, "provide_data": provide_data, "provide_label": provide_label}
    changes = {
        "tuples": {name: tuple(value) for name, value in fields.items()},
        "surplus label": {"label": [*label, data[0]]},
        "wrong key": {"bucket_key": model.key(feed.length + 1, feed.head)},
        "no key": {"bucket_key": None},
        "no description": {"provide_data": None, "provide_label": None},
        "no label": {"label": None, "provide_label": None},
        "inputs swapped": {"data": _swapped(data), "provide_data": _swapped(provide_data)},
    }
    fields.update(pad=feed.pad, bucket_key=model.key(feed.length, feed.head))
    fields.update(changes.get(feed.form, {}))
    return _marked(SimpleNamespace(**fields) if feed.form == "any object" else mx.io.DataBatch(**fields))


def _swapped(inputs):
    """The gain and the shift, which have one shape."""
    return [inputs[0], *reversed(inputs[1:3]), *inputs[3:]]


def _marked(batch):
    batch.itself = batch  # which a copy cannot say
    return batch


class Feeds(mx.io.DataIter):
    def __init__(self, model, feeds):
        super().__init__()
        self.batches = [new_batch(model, feed) for feed in feeds]
        self.provide_data, self.provide_label = descriptions(model, feeds[0].rows, DEFAULT_LENGTH)
        self.reset()

    def reset(self):
        self.remaining = iter(self.batches)

    def next(self):
        return next(self.remaining)


class Errors(mx.metric.EvalMetric):
    """Keeps each row's error, so that a label paired with another row shows."""

    def __init__(self):
        super().__init__("errors")
        self.rows = []

    def update(self, labels, preds):
        self.rows.append(preds[0].asnumpy() - labels[0].asnumpy())
