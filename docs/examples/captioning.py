"""A captioning network is unrolled for 47 steps, and its validation captions need 78.

Stock MXNet trains one epoch and stops. mxfix recovers the loop from the graph and unrolls it again. A Predictor then
writes captions from the checkpoint, word by word, by beam search.
The data is made up: each image shows one of five scenes, and its caption says so again and again.
"""

import mxfix

# isort: split
import os
import re
import sys
import tempfile

import mxnet as mx
import numpy as np

SCENES = ["a dog runs on grass", "a cat sleeps on sand", "two dogs play in snow", "a boat sails at sea", "two cats sit"]
VOCABULARY = [".", *sorted({word for scene in SCENES for word in scene.split()})]
FULL_STOP, FEATURES, WIDTH, BEAM = 0, 12, 32, 3
INPUTS = ["image", "words"]


def network(words):
    """The image is one step, in front of the words. After each word, the next is predicted."""
    image = mx.sym.FullyConnected(mx.sym.var("image"), num_hidden=WIDTH, name="image_embed")
    text = mx.sym.Embedding(mx.sym.var("words"), input_dim=len(VOCABULARY), output_dim=WIDTH, name="embed")
    sequence = mx.sym.concat(mx.sym.expand_dims(image, axis=1), text, dim=1)
    outputs, _ = mx.rnn.LSTMCell(WIDTH, prefix="lstm_").unroll(words + 1, sequence, merge_outputs=False)
    scores = mx.sym.FullyConnected(mx.sym.concat(*outputs[1:], dim=0), num_hidden=len(VOCABULARY), name="next")
    return mx.sym.SoftmaxOutput(scores, mx.sym.var("softmax_label").transpose().reshape((-1,)), name="softmax")


def images(scenes, random):
    return np.eye(FEATURES)[scenes] + random.normal(0, 0.1, (len(scenes), FEATURES))


def captions(count, words):
    random = np.random.RandomState(words)
    scenes = random.randint(len(SCENES), size=count)
    sentences = [[FULL_STOP, *map(VOCABULARY.index, scene.split())] for scene in SCENES]
    text = np.array([np.resize(sentences[scene], words + 1) for scene in scenes])
    data = {"image": images(scenes, random), "words": text[:, :-1]}
    return mx.io.NDArrayIter(data, {"softmax_label": text[:, 1:]}, batch_size=20)


def accuracy(labels, chances):
    return np.mean(chances.argmax(axis=1) == labels.T.ravel())


def train():
    np.random.seed(0)
    mx.random.seed(0)
    module = mx.mod.Module(network(46), INPUTS)
    module.fit(
        captions(200, 46),
        eval_data=captions(100, 77),
        eval_metric=accuracy,
        initializer=mx.init.Xavier(),
        optimizer="adam",
        optimizer_params={"learning_rate": 0.02},
        num_epoch=4,
        eval_end_callback=lambda end: print(f"  epoch {end.epoch + 1}: accuracy {end.eval_metric.get()[1]:.2f}"),
    )
    return module


def predictions(symbol, weights):
    validation, module = captions(100, 77), mx.mod.Module(symbol, INPUTS)
    module.bind(validation.provide_data, validation.provide_label, for_training=False)
    module.set_params(weights, {})
    return module.predict(validation).asnumpy()


def describe(predictor, image):
    """The likeliest sentence. The image is read once, and each caption in the beam has its own row of the states."""
    chances, states = predictor.step(None, image=[image], words=[[FULL_STOP]])
    beam, scores, finished = np.zeros((1, 0), int), np.zeros(1), []
    for _ in range(10):
        totals = (scores[:, None] + np.log(chances)).ravel()
        best = np.argsort(-totals)[:BEAM]
        rows, words = np.divmod(best, len(VOCABULARY))
        finished += [(totals[at], list(beam[row])) for at, row, word in zip(best, rows, words) if word == FULL_STOP]
        beam, scores = np.column_stack([beam[rows], words]), np.where(words == FULL_STOP, -np.inf, totals[best])
        chances, states = predictor.step({name: state[rows] for name, state in states.items()}, words=words[:, None])
    return " ".join(VOCABULARY[word] for word in max(finished)[1])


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
        module.save_checkpoint(os.path.join(folder, "captions"), 4)
        symbol, weights, _ = mx.model.load_checkpoint(os.path.join(folder, "captions"), 4)
        predictor = mxfix.Predictor.load(os.path.join(folder, "captions"), 4)
    unrolled = mxfix.unroll(symbol, image=(20, FEATURES), words=(20, 77))
    difference = np.abs(predictions(unrolled, weights) - predictions(network(77), weights)).max()
    print(f"\nLargest difference from the network built by hand for 78 steps: {difference}")

    print("\nCaptions for five new images:")
    written = [describe(predictor, image) for image in images(range(len(SCENES)), np.random.RandomState(0))]
    print("".join(f"  {caption}\n" for caption in written), end="")
    return int(difference > 1e-6 or written != SCENES)


if __name__ == "__main__":
    sys.exit(main())
