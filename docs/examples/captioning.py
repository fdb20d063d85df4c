"""A captioning network is unrolled for 47 steps, and its validation captions need 78.

Stock MXNet trains one epoch and stops. mxfix recovers the loop from the graph and unrolls it again.
The data is made up: each image shows one topic, and that topic is the word to predict after the caption.
"""

import mxfix

# isort: split
import os
import re
import sys
import tempfile

import mxnet as mx
import numpy as np

TOPICS, WORDS_PER_TOPIC, FEATURES, WIDTH = 5, 4, 12, 16
INPUTS = ["image", "words"]


def network(words):
    """The image is one step, in front of the words."""
    image = mx.sym.FullyConnected(mx.sym.var("image"), num_hidden=WIDTH, name="image_embed")
    text = mx.sym.Embedding(mx.sym.var("words"), input_dim=TOPICS * WORDS_PER_TOPIC, output_dim=WIDTH, name="embed")
    sequence = mx.sym.concat(mx.sym.expand_dims(image, axis=1), text, dim=1)
    outputs, _ = mx.rnn.LSTMCell(WIDTH, prefix="lstm_").unroll(words + 1, sequence, merge_outputs=False)
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(outputs[-1], num_hidden=TOPICS, name="next"), name="softmax")


def captions(count, words):
    random = np.random.RandomState(words)
    topic = random.randint(TOPICS, size=count)
    spoken = np.where(random.rand(count, words) < 0.6, topic[:, None], random.randint(TOPICS, size=(count, words)))
    data = {
        "image": np.eye(FEATURES)[topic] + random.normal(0, 0.3, (count, FEATURES)),
        "words": spoken * WORDS_PER_TOPIC + random.randint(WORDS_PER_TOPIC, size=(count, words)),
    }
    return mx.io.NDArrayIter(data, {"softmax_label": topic}, batch_size=20)


def train():
    np.random.seed(0)
    mx.random.seed(0)
    module = mx.mod.Module(network(46), INPUTS)
    module.fit(
        captions(200, 46),
        eval_data=captions(100, 77),
        initializer=mx.init.Xavier(),
        optimizer="adam",
        optimizer_params={"learning_rate": 0.02},
        num_epoch=3,
        eval_end_callback=lambda end: print(f"  epoch {end.epoch + 1}: accuracy {end.eval_metric.get()[1]:.2f}"),
    )
    return module


def predictions(symbol, weights):
    validation, module = captions(100, 77), mx.mod.Module(symbol, INPUTS)
    module.bind(validation.provide_data, validation.provide_label, for_training=False)
    module.set_params(weights, {})
    return module.predict(validation).asnumpy()


def main():
    os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")  # or MXNet logs a line at every bind
    print("On stock MXNet:")
    try:
        with mxfix.disabled():
            train()
    except (mx.base.MXNetError, AssertionError) as error:
        print("  stopped:", re.search(r"\d+ does not evenly divide \d+|$", str(error)).group() or error)

    print("\nUnder mxfix, validated on 78 steps:", flush=True)
    module = train()

    # A checkpoint holds the 47-step graph and no source. It can be unrolled outright.
    with tempfile.TemporaryDirectory() as folder:
        module.save_checkpoint(os.path.join(folder, "captions"), 3)
        symbol, weights, _ = mx.model.load_checkpoint(os.path.join(folder, "captions"), 3)
    unrolled = mxfix.unroll(symbol, image=(20, FEATURES), words=(20, 77))
    difference = np.abs(predictions(unrolled, weights) - predictions(network(77), weights)).max()
    print(f"\nLargest difference from the network built by hand for 78 steps: {difference}")
    return int(difference > 1e-6)


if __name__ == "__main__":
    sys.exit(main())
