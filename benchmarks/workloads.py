"""The networks and batches that the benchmarks run."""

import mxfix  # noqa: F401

# isort: split
import mxnet as mx
import numpy as np

VOCAB = 200


def lstm_outputs(length, width, layers):
    stack = mx.rnn.SequentialRNNCell()
    for layer in range(layers):
        stack.add(mx.rnn.LSTMCell(width, prefix=f"lstm{layer}_"))
    embedded = mx.sym.Embedding(mx.sym.var("data"), input_dim=VOCAB, output_dim=width, name="embed")
    return stack.unroll(length, embedded, merge_outputs=True)[0]


def language_model(length, width=64, layers=2):
    rows = mx.sym.reshape(lstm_outputs(length, width, layers), (-1, width))
    scores = mx.sym.FullyConnected(rows, num_hidden=VOCAB, name="out")
    return mx.sym.SoftmaxOutput(scores, mx.sym.reshape(mx.sym.var("label"), (-1,))), ["data"], ["label"]


def fused_language_model(length):
    """Its graph does not grow with the length, so a thousand buckets are within reach."""
    embedded = mx.sym.Embedding(mx.sym.var("data"), input_dim=VOCAB, output_dim=16, name="embed")
    steps, _ = mx.rnn.FusedRNNCell(16, num_layers=2, prefix="lstm_").unroll(length, embedded, merge_outputs=True)
    scores = mx.sym.FullyConnected(mx.sym.reshape(steps, (-1, 16)), num_hidden=VOCAB, name="out")
    return mx.sym.SoftmaxOutput(scores, mx.sym.reshape(mx.sym.var("label"), (-1,))), ["data"], ["label"]


def translator(lengths):
    """An encoder and a decoder, with a bucket for each pair of lengths."""
    states = None
    for name, length in zip(("source", "target"), lengths):
        embedded = mx.sym.Embedding(mx.sym.var(name), input_dim=VOCAB, output_dim=8, name=f"{name}_embed")
        steps, states = mx.rnn.RNNCell(8, prefix=f"{name}_").unroll(length, embedded, states, merge_outputs=True)
    return steps, ["source", "target"], []


def sentence_pairs(lengths):
    described = [mx.io.DataDesc(name, (4, length)) for name, length in zip(("source", "target"), lengths)]
    return mx.io.DataBatch(
        [mx.nd.ones(each.shape) for each in described], None, bucket_key=lengths, provide_data=described
    )


def small_lstm(length):
    return lstm_outputs(length, 8, 1), ["data"], []


def mobilenet():
    with mx.name.NameManager():
        return mx.gluon.model_zoo.vision.mobilenet0_25()(mx.sym.var("data"))


def batch(*shape, labelled=False):
    data = mx.nd.array(np.random.randint(0, VOCAB, shape))
    labels = {"label": [data], "provide_label": [mx.io.DataDesc("label", shape)]} if labelled else {"label": None}
    return mx.io.DataBatch([data], bucket_key=shape[1], provide_data=[mx.io.DataDesc("data", shape)], **labels)


def ready(module, example):
    trains = example.label is not None
    module.bind(example.provide_data, example.provide_label, for_training=trains)
    module.init_params(mx.init.Xavier())
    if trains:
        module.init_optimizer()
    return module


def predict(module, example):
    module.forward(example, is_train=False)
    module.get_outputs()[0].wait_to_read()


def train(module, example):
    module.forward_backward(example)
    module.update()
    mx.nd.waitall()
