"""Runs the steps as a user's script would."""

import mxnet as mx
import numpy as np
from models import refused

import mxfix
from differential.model import DEFAULT_LENGTH, LEARNING_RATE, OPTIMIZERS, WORDS
from differential.networks import Errors, Feeds, descriptions, new_batch, new_module, on_device
from mxfix.settings import SWITCHABLE


class OnMXNet:
    def __init__(self, model, folder, *, stock=False):
        self.model, self.prefix, self.stock = model, f"{folder}/model", stock
        self.module = self.partner = None
        settings = {"learning_rate": LEARNING_RATE, **OPTIMIZERS[model.optimizer]}
        self.optimizer = {"kvstore": model.kvstore, "optimizer": model.optimizer, "optimizer_params": settings}
        # Sparse weights that a kvstore updates reach the devices only on request.
        pulls = model.sparse and model.sums_gradients
        self.pull = {"sparse_row_id_fn": lambda batch: {"table_weight": mx.nd.arange(WORDS)}} if pulls else {}

    def held(self):
        """Straight from the devices, since `get_params` would itself bring things up to date."""
        module = self.module
        parts = module._modules if self.model.kind == "chain" else [module]
        parts = [module._buckets[module._default_bucket_key]] if self.model.kind == "buckets" else parts
        return {
            f"{name} {device}": array.asnumpy()
            for group in (part._exec_group for part in parts)
            for name, copies in zip(group.param_names + group.aux_names, group.param_arrays + group.aux_arrays)
            for device, array in enumerate(copies)
        }

    def _parameters(self, seed, partial=False):
        weights, statistics = self.model.weights(seed, partial), self.model.statistics(seed, partial)
        arguments = {name: on_device(value, self.model.dtype) for name, value in weights.items()}
        if "table_weight" in arguments:
            arguments["table_weight"] = arguments["table_weight"].tostype("row_sparse")
        return arguments, {name: on_device(value, self.model.dtype) for name, value in statistics.items()}

    def _renew(self, rows):
        self.module = new_module(self.model)
        self.bind(rows, True)
        self.module.init_params(mx.init.Uniform())

    def only_groups(self, groups):
        if not self.stock:
            off = SWITCHABLE.difference(groups)
            for switch, chosen in ((mxfix.disable, off), (mxfix.enable, groups)):
                if chosen:
                    switch(*chosen)

    def start(self, rows, seed):
        self._renew(rows)
        if seed is not None:
            self.set_params(seed, partial=False)
        self.init_optimizer()

    def bind(self, rows, trains):
        shapes, self.partner = descriptions(self.model, rows, DEFAULT_LENGTH), None
        self.module.bind(*shapes, for_training=trains, force_rebind=self.module.binded)

    def init_optimizer(self):
        self.partner = None
        self.module.init_optimizer(**self.optimizer, force_init=True)

    def forward(self, feed, is_train):
        batch = new_batch(self.model, feed)
        if self.pull:
            self.module.prepare(batch, **self.pull)
        self.module.forward(batch, is_train)
        return self.get_outputs()

    def get_outputs(self):
        return {"output": self.module.get_outputs()[0].asnumpy()}

    def backward(self):
        self.module.backward()
        mx.nd.waitall()  # BatchNorm may move its statistics in this pass, unknown to the engine

    def update(self):
        self.module.update()

    def through_partner(self, feed, trains):
        if self.partner is None:
            self.partner = new_module(self.model)
            shapes = descriptions(self.model, feed.rows, feed.length)
            self.partner.bind(*shapes, for_training=self.module.for_training, shared_module=self.module)
        self.partner.forward(new_batch(self.model, feed), trains)
        seen = {"output": self.partner.get_outputs()[0].asnumpy()}
        if trains:
            self.partner.backward()
            self.partner.update()
            mx.nd.waitall()
        return seen

    def fit(self, feeds, validation, **options):
        training, held_out = Errors(), Errors()
        self.module.fit(
            Feeds(self.model, feeds),
            Feeds(self.model, validation) if validation else None,
            training,
            validation_metric=held_out,
            batch_end_callback=lambda _: mx.nd.waitall(),
            num_epoch=1,
            **self.pull,
            **options,
        )
        seen = {"training errors": training.rows, "errors": held_out.rows}
        return {name: np.concatenate(rows) for name, rows in seen.items() if rows}

    def fit_afresh(self, seed, feeds):
        self.module, self.partner = new_module(self.model), None
        arguments, statistics = self._parameters(seed)
        return self.fit(feeds, (), arg_params=arguments, aux_params=statistics, **self.optimizer)

    def score(self, feeds):
        errors = Errors()
        self.module.score(Feeds(self.model, feeds), errors, **self.pull)
        return {"errors": np.concatenate(errors.rows)}

    def predict(self, feeds):
        return {"predictions": self.module.predict(Feeds(self.model, feeds), **self.pull).asnumpy()}

    def prepare(self, feed):
        self.module.prepare(new_batch(self.model, feed))

    def move_to(self, rows, length, head):
        if self.model.kind == "buckets":
            self.module.switch_bucket(self.model.key(length, head), *descriptions(self.model, rows, length))
        else:
            self.module.reshape(*descriptions(self.model, rows, length))

    def bad_batch(self, feed, reshapes, is_train):
        batch, before = new_batch(self.model, feed), self.held()
        with refused("unchanged"):
            if reshapes:
                described = zip(batch.provide_data + batch.provide_label, batch.data + batch.label)
                *data, label = (mx.io.DataDesc(each.name, x.shape, each.dtype, each.layout) for each, x in described)
                self.module.reshape(data, [label])
            elif is_train:
                self.module.forward_backward(batch)
            else:
                self.module.forward(batch, is_train)
        np.testing.assert_equal(self.held(), before)

    def set_params(self, seed, partial):
        extra = {"allow_extra": True} if self.model.kind == "chain" else {}
        self.module.set_params(*self._parameters(seed, partial), allow_missing=partial, **extra)

    def get_params(self):
        return {name: array.asnumpy() for name, array in self.module.get_params()[0].items()}

    def set_states(self, value):
        self.module.set_states(value=value)

    def save(self, with_optimizer):
        self.module.save_params(f"{self.prefix}.params")
        if with_optimizer:
            self.module.save_optimizer_states(f"{self.prefix}.states")

    def load(self, rows, with_optimizer):
        self._renew(rows)
        self.module.load_params(f"{self.prefix}.params")
        self.init_optimizer()
        if with_optimizer:
            self.module.load_optimizer_states(f"{self.prefix}.states")
