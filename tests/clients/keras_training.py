"""Trains, evaluates and predicts with keras-mxnet, whose bucket keys are "train", "test" and "pred"."""

import sys

import keras
import mxnet as mx
import numpy as np

np.random.seed(0)
mx.random.seed(0)
x, y = np.random.randint(0, 20, (70, 6)), np.random.randint(0, 2, (70, 1))
model = keras.Sequential(
    [
        keras.layers.Embedding(20, 8, input_length=6),
        keras.layers.LSTM(8, unroll=True),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy")
history = model.fit(x, y, batch_size=16, epochs=3, validation_split=0.2, verbose=0).history
results = [*model.get_weights(), model.predict(x, batch_size=32), history["loss"], history["val_loss"]]
np.savez(sys.argv[1], *results)
