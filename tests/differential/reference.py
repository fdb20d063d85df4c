"""What the steps should compute, in NumPy alone: it imports neither MXNet nor mxfix, and keeps every value by name."""

import copy

import numpy as np

from differential.model import HEADS, LEARNING_RATE, NORM_EPSILON, NORM_MOMENTUM, OPTIMIZERS, WORDS


class Pass:
    """The network on one device's rows."""

    def __init__(self, model, held, inputs, head, state, is_train):
        self.model, self.held, self.inputs, self.head = model, held, inputs, head
        data = inputs["data"]
        self.steps = list(data.swapaxes(0, 1)) if model.is_unrolled else [data.mean(axis=1)]
        self.hidden = [np.full_like(self.steps[0], state)]
        for x in self.steps:
            self.hidden.append(np.tanh((x + self.hidden[-1]) @ held["cell_weight"].T))
        top = self.hidden[-1]
        if model.more_inputs:
            top = top * inputs["gain"] + inputs["shift"]
        if model.sparse:
            top = top + held["table_weight"][inputs["word"].astype(int)]
        if model.batch_norm:
            moving = held["norm_moving_mean"], held["norm_moving_var"]
            self.mean, self.variance = (top.mean(axis=0), top.var(axis=0)) if is_train else moving
            self.normal = (top - self.mean) / np.sqrt(self.variance + NORM_EPSILON)
            top = self.normal * held["norm_gamma"] + held["norm_beta"]
        self.features = {"left": top, "right": top * top}
        self.output = sum(self.features[side] @ held[f"{side}_weight"].T + held[f"{side}_bias"] for side in HEADS[head])

    def gradients(self, label):
        """Of half the squared error. Also moves BatchNorm's statistics."""
        held, error, found, slope = self.held, self.output - label, {}, 0
        for side in HEADS[self.head]:
            found[f"{side}_weight"], found[f"{side}_bias"] = error.T @ self.features[side], error.sum(axis=0)
            slope = slope + error @ held[f"{side}_weight"] * (2 * self.features["left"] if side == "right" else 1)
        if self.model.batch_norm:
            found["norm_gamma"], found["norm_beta"] = (slope * self.normal).sum(axis=0), slope.sum(axis=0)
            centred = slope - slope.mean(axis=0) - self.normal * (slope * self.normal).mean(axis=0)
            slope = centred * held["norm_gamma"] / np.sqrt(self.variance + NORM_EPSILON)
            for name, value in {"norm_moving_mean": self.mean, "norm_moving_var": self.variance}.items():
                held[name] = NORM_MOMENTUM * held[name] + (1 - NORM_MOMENTUM) * value
        if self.model.sparse:
            found["table_weight"] = np.eye(WORDS)[self.inputs["word"].astype(int)].T @ slope
        if self.model.more_inputs:
            slope = slope * self.inputs["gain"]
        found["cell_weight"] = 0
        for x, before, after in reversed(list(zip(self.steps, self.hidden, self.hidden[1:]))):
            slope = slope * (1 - after * after)
            found["cell_weight"] += slope.T @ (x + before)
            slope = slope @ held["cell_weight"]
        return found


class Slot:
    """The optimizer's state for one weight on one device."""

    def __init__(self, weight):
        self.first, self.second, self.count = np.zeros_like(weight), np.zeros_like(weight), 0

    def moved(self, optimizer, name, weight, gradient, rows):
        """A sparse weight and its state change only in the `rows` that the batch used."""
        settings, self.count = OPTIMIZERS[optimizer], self.count + 1
        if name.endswith(("_weight", "_gamma")):
            gradient = gradient + settings.get("wd", 0) * weight
        if optimizer == "adam":
            first, second = 0.9 * self.first + 0.1 * gradient, 0.999 * self.second + 0.001 * gradient**2
            correction = np.sqrt(1 - 0.999**self.count) / (1 - 0.9**self.count)
            step = correction * first / (np.sqrt(second) + settings["epsilon"])
        else:
            first, second = settings["momentum"] * self.first + gradient, self.second
            step = gradient + settings["momentum"] * first if optimizer == "nag" else first
        weight = weight.copy()
        self.first[rows], self.second[rows] = first[rows], second[rows]
        weight[rows] -= LEARNING_RATE * step[rows]
        return weight


class Reference:
    def __init__(self, model):
        self.model, self.state = model, 0
        self.devices = [{} for _ in range(model.devices)]

    def held(self):
        return {f"{name} {n}": value for n, held in enumerate(self.devices) for name, value in held.items()}

    def _spread(self, values):
        for held in self.devices:
            held.update(values)

    def _averages(self):
        return {name: sum(held[name] for held in self.devices) / len(self.devices) for name in self.devices[0]}

    def _shares(self, rows):
        return [slice(None)] if self.model.devices == 1 else [slice(round(rows / 2)), slice(round(rows / 2), None)]

    def start(self, rows, seed):
        self.rows, self.state = rows, 0
        self.set_params(seed, partial=False)
        self.init_optimizer()

    def bind(self, rows, trains):
        self.rows, self.state = rows, 0
        self._spread(self._averages())

    def init_optimizer(self):
        self.scale, self.slots = 1 / self.rows, {}

    def forward(self, feed, is_train):
        inputs, self.label = self.model.inputs(feed), self.model.label(feed)
        if self.model.layout == "TNC":
            inputs["data"] = inputs["data"].swapaxes(0, 1)
        self.passes = [
            Pass(self.model, held, {name: x[share] for name, x in inputs.items()}, feed.head, self.state, is_train)
            for held, share in zip(self.devices, self._shares(feed.rows))
        ]
        return self.get_outputs()

    def get_outputs(self):
        return {"output": np.concatenate([each.output for each in self.passes])}

    def backward(self):
        shares = self._shares(len(self.label))
        self.gradients = [each.gradients(self.label[share]) for each, share in zip(self.passes, shares)]
        self.words = [each.inputs.get("word", np.zeros(0)).astype(int) for each in self.passes]
        if self.model.sums_gradients:
            total = {name: sum(found[name] for found in self.gradients) for name in self.gradients[0]}
            self.gradients = [total] * len(self.devices)

    def update(self):
        for device, held in enumerate(self.devices):
            for name, gradient in self.gradients[device].items():
                slot = self.slots.setdefault((name, device), Slot(held[name]))
                rows = np.unique(self.words[device]) if name == "table_weight" else slice(None)
                held[name] = slot.moved(self.model.optimizer, name, held[name], self.scale * gradient, rows)

    def through_partner(self, feed, trains):
        seen = self.forward(feed, trains)
        if trains:
            self.backward()
            self.update()
        return seen

    def fit(self, feeds, validation):
        errors = [self.through_partner(feed, trains=True)["output"] - self.label for feed in feeds]
        self._spread(self._averages())
        return {"training errors": np.concatenate(errors), **(self.score(validation) if validation else {})}

    def fit_afresh(self, seed, feeds):
        self.start(feeds[0].rows, seed)
        return self.fit(feeds, ())

    def score(self, feeds):
        return {"errors": np.concatenate([self.forward(feed, False)["output"] - self.label for feed in feeds])}

    def predict(self, feeds):
        outputs = [self.forward(feed, False)["output"][: feed.rows - feed.pad] for feed in feeds]
        return {"predictions": np.concatenate(outputs)}

    def set_params(self, seed, partial):
        self._spread({**self.model.weights(seed, partial), **self.model.statistics(seed, partial)})

    def get_params(self):
        averages = self._averages()
        return {name: averages[name] for name in self.model.weights(0)}

    def set_states(self, value):
        self.state = value

    def save(self, with_optimizer):
        self.saved_weights, self.saved_slots = self._averages(), copy.deepcopy(self.slots)

    def load(self, rows, with_optimizer):
        self.rows, self.state = rows, 0
        self._spread(self.saved_weights)
        self.init_optimizer()
        if with_optimizer:
            self.slots = copy.deepcopy(self.saved_slots)

    def _changes_nothing(self, *arguments):
        pass

    move_to = prepare = bad_batch = only_groups = _changes_nothing
