"""Random nests of `cond`, `foreach` and `while_loop`, as symbols and as plain Python on NumPy."""

import collections
import random

import mxnet as mx
import numpy as np
from models import VERSION

SHAPE, LIMIT, SLOPES = (2, 3), 3, 53
INPUTS = {"x": SHAPE, "rows": (3, *SHAPE), "flags": (2,)}


class Symbols:
    F = mx.sym
    # Looked up at the call, since MXNet has neither before 1.3.
    cond = staticmethod(lambda *args: mx.sym.contrib.cond(*args))
    foreach = staticmethod(lambda *args: mx.sym.contrib.foreach(*args))

    @staticmethod
    def while_loop(goes_on, step, states):
        return mx.sym.contrib.while_loop(goes_on, step, states, LIMIT)


class Dual:
    """An array with its derivatives, which lie along one more axis at the end."""

    def __init__(self, value, slopes=0):
        self.value = np.asarray(value, float)
        self.slopes = np.broadcast_to(slopes, (*self.value.shape, SLOPES))

    def __add__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value + other.value, self.slopes + other.slopes)

    def __mul__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(
            self.value * other.value, self.slopes * other.value[..., None] + other.slopes * self.value[..., None]
        )

    def __lt__(self, other):
        return bool(self.value < other.value)

    def __gt__(self, number):
        return bool(self.value > number)

    def mapped(self, function):
        return Dual(function(self.value), function(self.slopes))


class Arrays:
    """The operators that the programs use, on NumPy."""

    elemwise_add = broadcast_add = staticmethod(Dual.__add__)
    elemwise_mul = staticmethod(Dual.__mul__)
    BlockGrad = staticmethod(lambda x: Dual(x.value))
    zeros_like = staticmethod(lambda x: Dual(0 * x.value))
    zeros, ones = staticmethod(lambda shape: Dual(np.zeros(shape))), staticmethod(lambda shape: Dual(np.ones(shape)))
    tanh = staticmethod(lambda x: Dual(np.tanh(x.value), x.slopes * (1 - np.tanh(x.value) ** 2)[..., None]))
    sum = staticmethod(lambda x: Dual(x.value.sum(), x.slopes.reshape(-1, SLOPES).sum(0)))
    mean = staticmethod(lambda x, axis: x.mapped(lambda each: each.mean(axis)))
    slice_axis = staticmethod(lambda x, axis, begin, end: x.mapped(lambda each: each[begin:end]))
    stack = staticmethod(lambda *xs: Dual([x.value for x in xs], np.stack([x.slopes for x in xs])))

    @staticmethod
    def FullyConnected(x, w, **_):
        slopes = np.einsum("nis,oi->nos", x.slopes, w.value) + np.einsum("ni,ois->nos", x.value, w.slopes)
        return Dual(x.value.dot(w.value.T), slopes)


class Python:
    F = Arrays

    @staticmethod
    def cond(holds, then, otherwise):
        return then() if holds else otherwise()

    @staticmethod
    def foreach(step, rows, states):
        outputs = []
        for value, slopes in zip(rows.value, rows.slopes):
            output, states = step(Dual(value, slopes), states)
            outputs.append(output)
        return Arrays.stack(*outputs), states

    @staticmethod
    def while_loop(goes_on, step, states):
        outputs = []
        while len(outputs) < LIMIT and goes_on(*states):
            output, states = step(*states)
            outputs.append(output)
        return (Arrays.stack(*outputs) if outputs and outputs[0] != [] else []), states


class Program:
    """Each block draws from a seed of its own, so it is the same however often it runs."""

    def __init__(self, flow, variable):
        self.flow, self.F, self.variable = flow, flow.F, variable

    def run(self, seed):
        first = self.layer(self.variable("x"), 0)
        result = self.operator(random.Random(seed), [self.variable("x"), first], depth=0)
        uses_all = self.F.sum(self.variable("rows")) * 0.1 + self.F.sum(self.variable("flags")) * 0
        uses_all = uses_all + self.F.sum(self.variable("x")) * 0
        return self.F.broadcast_add(self.block(seed + 0.5, [first, result], 1) + result, uses_all)

    def layer(self, x, number):
        return self.F.FullyConnected(x, self.variable(f"w{number}_weight"), num_hidden=3, no_bias=True)

    def flag(self, draw):
        number = draw.randrange(2)
        return self.F.slice_axis(self.variable("flags"), axis=0, begin=number, end=number + 1)

    def block(self, seed, values, depth):
        draw, values, F = random.Random(seed), list(values), self.F
        for _ in range(draw.randint(1, 3)):
            one, other, kind = values[-1], draw.choice(values), draw.random()
            if kind < 0.3 and depth < 3:
                values.append(self.operator(draw, values, depth))
            elif kind < 0.6:
                values.append(F.tanh(self.layer(draw.choice([one, other]), draw.randrange(3))))
            elif kind < 0.9:
                values.append(draw.choice([F.elemwise_add, F.elemwise_mul])(one, other))
            else:
                values.append(draw.choice([F.zeros_like, F.BlockGrad, lambda _: F.ones(SHAPE)])(one))
        return values[-1]

    def operator(self, draw, values, depth):
        seeds = draw.random(), draw.random()
        blocks = [lambda *own, seed=seed: self.block(seed, [*values, *own], depth + 1) for seed in seeds]
        return draw.choice([self.branch, self.scan, self.loop])(draw, draw.choice(values), *blocks)

    def branch(self, draw, value, then, otherwise):
        holds = self.flag(draw) > 0 if draw.random() < 0.7 else self.F.sum(value) > 0.1234
        return self.flow.cond(holds, then, otherwise)

    def scan(self, draw, value, advance, emit):
        def step(row, states):
            mixed = self.F.tanh(row + states[0])
            return emit(mixed), [advance(mixed) + (self.F.BlockGrad(mixed) if is_cut else mixed)]

        is_cut = draw.random() < 0.2
        rows = self.variable("rows") if draw.random() < 0.6 else self.F.stack(value, value * 2)
        outputs, (last,) = self.flow.foreach(step, rows, [value])
        return [last, self.F.mean(outputs, axis=0), last + self.F.mean(outputs, axis=0)][draw.randrange(3)]

    def loop(self, draw, value, advance, emit):
        def step(count, state):
            return emit(state) if emits else [], [count + 1, self.F.tanh(advance(state) + state)]

        emits = draw.random() < 0.25  # only a loop that runs to its limit has defined outputs
        limit = self.F.ones((1,)) * LIMIT if emits else self.flag(draw)
        outputs, (_, last) = self.flow.while_loop(lambda count, _: count < limit, step, [self.F.zeros((1,)), value])
        return last + self.F.mean(outputs, axis=0) if emits else last


class Trial:
    """One program, and three calls of it. Each way returns the output and the gradients of every call."""

    def __init__(self, seed):
        self.seed, made, draw = seed, {}, np.random.RandomState(seed)
        self.symbol = Program(Symbols, lambda name: made.setdefault(name, mx.sym.var(name))).run(seed)
        self.weights = {n: draw.uniform(-1, 1, (3, 3)) for n in self.symbol.list_arguments() if n not in INPUTS}
        self.calls = [
            {"x": draw.uniform(-1, 1, SHAPE), "rows": draw.uniform(-1, 1, INPUTS["rows"]), "flags": np.array(flags)}
            for flags in draw.permutation([[0, 0], [2, 1], [0, 2], [1, 0]])[:3]
        ]
        self.head = mx.nd.array(draw.uniform(-1, 1, SHAPE))
        self.wanted = [*self.weights, *(["x", "rows"] if draw.rand() < 0.5 or not self.weights else [])]

    def arrays(self, call):
        return {name: mx.nd.array(value) for name, value in {**self.weights, **call}.items()}

    def in_python(self):
        found = []
        for call in self.calls:
            variables, places, start = collections.defaultdict(lambda: Arrays.zeros((3, 3))), {}, 0
            for name, value in {**self.weights, **call}.items():
                places[name], start = slice(start, start + value.size), start + value.size
                variables[name] = Dual(value, np.eye(SLOPES)[places[name]].reshape(*value.shape, SLOPES))
            output = Program(Python, variables.__getitem__).run(self.seed)
            slopes = np.einsum("no,nos->s", self.head.asnumpy(), output.slopes)
            found.append([output.value, *(slopes[places[n]].reshape(variables[n].value.shape) for n in self.wanted)])
        return found

    def cached(self):
        operator, found = mx.nd.CachedOp(self.symbol), []
        for arrays in map(self.arrays, self.calls):
            for name in self.wanted:
                arrays[name].attach_grad()
                arrays[name].grad[:] = 7
            with mx.autograd.record():
                output = operator(*map(arrays.get, self.symbol.list_inputs()))
            output.backward(self.head)
            found.append([each.asnumpy() for each in (output, *(arrays[name].grad for name in self.wanted))])
        return found

    def executed(self, request="write"):
        arrays = self.arrays(self.calls[0])
        gradients = {name: arrays[name].zeros_like() for name in self.wanted}
        executor, found = self.symbol.bind(mx.cpu(), arrays, gradients, dict.fromkeys(gradients, request)), []
        for call in self.calls:
            for gradient in gradients.values():
                gradient[:] = 7
            if VERSION >= (1, 4) and call is self.calls[1]:  # as a validation between two steps
                executor.forward(**self.calls[2])[0].wait_to_read()
            output = executor.forward(is_train=True, **call)[0].asnumpy()
            executor.backward(self.head)
            found.append([output, *(each.asnumpy() - 7 * (request == "add") for each in gradients.values())])
        return found

    def accumulated(self):
        return self.executed("add")

    def in_module(self):
        module, found = mx.mod.Module(self.symbol, list(INPUTS), None), []
        layouts = {"x": "NC", "rows": "TNC", "flags": "N"}
        descriptions = [mx.io.DataDesc(name, shape, layout=layouts[name]) for name, shape in INPUTS.items()]
        module.bind(descriptions, inputs_need_grad="x" in self.wanted)
        module.set_params({name: mx.nd.array(value) for name, value in self.weights.items()}, {})
        for call in self.calls:
            module.forward(mx.io.DataBatch([mx.nd.array(call[name]) for name in INPUTS]))
            output = module.get_outputs()[0].asnumpy()
            module.backward([self.head])
            found.append([output, *(module._exec_group.execs[0].grad_dict[name].asnumpy() for name in self.wanted)])
        return found


# Before 1.7, grad_req="add" is wrong for any variable that has five readers.
WAYS = ["executed", "accumulated" if VERSION >= (1, 7) else "executed", "cached", "in_module"]


def error(actual, expected):
    pairs = [pair for ours, theirs in zip(actual, expected) for pair in zip(ours, theirs)]
    assert [a.shape for a, _ in pairs] == [b.shape for _, b in pairs]
    return np.max([np.abs(a - b).max() / max(np.abs(b).max(), 1) for a, b in pairs])
