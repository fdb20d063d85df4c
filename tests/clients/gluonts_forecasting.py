"""Trains two of GluonTS's forecasters, saves and loads them as graphs, and forecasts."""

import tempfile
from pathlib import Path

import numpy as np
from gluonts.dataset.common import ListDataset
from gluonts.model.predictor import Predictor
from gluonts.mx import DeepAREstimator, SimpleFeedForwardEstimator, Trainer

series = ListDataset([{"start": "2020-01-01", "target": np.random.rand(60)} for _ in range(5)], freq="D")
common = {"prediction_length": 3, "batch_size": 4, "trainer": Trainer(epochs=1, num_batches_per_epoch=3)}
for estimator in (
    DeepAREstimator("D", num_layers=1, num_cells=4, lags_seq=[1, 2], num_parallel_samples=5, **common),
    SimpleFeedForwardEstimator(num_hidden_dimensions=[4], **common),
):
    predictor = estimator.train(series).as_symbol_block_predictor(dataset=series)
    with tempfile.TemporaryDirectory() as folder:
        predictor.serialize(Path(folder))
        forecasts = list(Predictor.deserialize(Path(folder)).predict(series))
    assert [forecast.mean.shape for forecast in forecasts] == [(3,)] * 5
