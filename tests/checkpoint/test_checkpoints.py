import codecs
import collections
import json
import os
import pickle
import shutil
import warnings

import mxnet as mx
import numpy as np
import pytest
from models import (
    ONE,
    TWO,
    Batches,
    assert_same_weights,
    batch,
    close,
    dense,
    draw,
    infer,
    mends,
    needs,
    on_one_and_two_devices,
    ready,
    refused,
    regression,
    step,
    sum_of_steps,
    two_heads,
    warned,
    weights,
)
from released import write as released

import mxfix
from mxfix.checkpoint import saved_keys

OPTIMIZERS = sorted(set(mx.optimizer.Optimizer.opt_registry) - {"ccsgd", "test", "sgld", "groupadagrad"})


@pytest.fixture
def prefix(tmp_path):
    return str(tmp_path / "model")


def examples(key, seed=0):
    random = np.random.RandomState(seed)
    return batch(random.rand(4, 5, 3), random.rand(4, 1), key)


def halving():
    return {"learning_rate": 0.1, "lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5)}


def trainer(bucketing=False, context=ONE, optimizer="adam", key="both"):
    module = mx.mod.BucketingModule(two_heads, key, context=context) if bucketing else None
    module = ready(module or mx.mod.Module(*two_heads(key), context=context), (4, 5, 3), (4, 1))
    module.init_optimizer(optimizer=optimizer, optimizer_params=halving())
    return module


def train(module, keys):
    for seed, key in enumerate(keys):
        step(module, examples(key, seed))


@mends("BucketingModule.save_optimizer_states", "BucketingModule.load_optimizer_states", raises=AttributeError)
@mends("Module.save_optimizer_states", "Module.load_optimizer_states")
@on_one_and_two_devices
@pytest.mark.parametrize("bucketing", [True, False])
@pytest.mark.parametrize("optimizer", sorted(OPTIMIZERS, key=lambda name: name != "adam"))
def test_resumed_training_matches_training_never_stopped(optimizer, bucketing, context, prefix):
    unstopped, resumed = (trainer(bucketing, context, optimizer) for _ in range(2))
    train(unstopped, ["left", "swapped", "left"])
    unstopped.save_params(prefix + ".params")
    unstopped.save_optimizer_states(prefix + ".states")
    resumed.load_params(prefix + ".params")
    resumed.load_optimizer_states(prefix + ".states")
    for module in (unstopped, resumed):
        train(module, ["right", "both", "left"])
    assert_same_weights(resumed, unstopped)


@pytest.mark.parametrize(("context", "key"), [(ONE, "both"), (TWO, "both"), (ONE, "swapped")])
def test_states_are_restored_by_name_on_other_devices_too(context, key, prefix):
    unstopped = trainer()
    train(unstopped, ["both"] * 3)
    unstopped.save_checkpoint(prefix, 1, save_optimizer_states=True)
    resumed = trainer(context=context, key=key)
    resumed.load_params(prefix + "-0001.params")
    resumed.load_optimizer_states(prefix + "-0001.states")
    for module in (unstopped, resumed):
        train(module, ["both"] * 2)
    assert_same_weights(resumed, unstopped)


def resume(prefix):
    module = mx.mod.Module.load(prefix, 1, load_optimizer_states=True, label_names=["label"])
    module.bind([("data", (4, 5, 3))], [("label", (4, 1))])
    module.init_optimizer(optimizer="adam", optimizer_params=halving())
    step(module, examples(None))
    return module


def test_stock_and_mxfix_read_each_others_files(prefix):
    module = trainer()
    train(module, ["both"] * 3)
    module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    with mxfix.disabled():
        assert resume(prefix)._optimizer.num_update == 1
    assert resume(prefix)._optimizer.num_update == 4
    with mxfix.disabled():
        train(module, ["both"])
        module.save_checkpoint(prefix, 1, save_optimizer_states=True)
        on_stock = resume(prefix)
    assert_same_weights(resume(prefix), on_stock)


def test_a_checkpoint_has_stocks_files_and_they_begin_with_stocks_bytes(tmp_path):
    module = trainer()
    train(module, ["both"] * 3)
    written = {}
    for name, mode in [("stock", mxfix.disabled), ("ours", mxfix.strict)]:
        (tmp_path / name).mkdir()
        with mode():
            module.save_checkpoint(str(tmp_path / name / "model"), 1, save_optimizer_states=True)
        written[name] = {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
    ours, stocks = (written[name].pop("model-0001.states") for name in ("ours", "stock"))
    assert written["ours"] == written["stock"]
    assert ours.startswith(stocks)
    assert json.loads(ours[len(stocks) :])["version"] == 2


def damaged(text):
    document = json.loads(text)
    return {
        "valid JSON": text[:-9],
        "version 3": json.dumps({**document, "version": 3}),
        "field 'name'": json.dumps({**document, "states": [{"key": 0}]}),
        "NaN": json.dumps({**document, "num_update": float("nan")}),
        "lacks": text.replace('"key": 0', '"key": 99'),
    }


def test_a_damaged_trailer_is_named_and_the_states_load_as_on_stock(prefix, tmp_path):
    module = trainer()
    train(module, ["both"] * 3)
    module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    with mxfix.disabled():
        on_stock = resume(prefix)
    states = tmp_path / "model-0001.states"
    pickled, _, trailer = states.read_bytes()[:-1].rpartition(b"\n")
    for named, content in damaged(trailer.decode()).items():
        states.write_bytes(pickled + b"\n" + content.encode())
        with warned(named, "model-0001.states"):
            assert_same_weights(resume(prefix), on_stock)


def test_a_companion_may_be_resaved_by_an_editor_and_is_ignored_once_it_is_outdated_or_damaged(tmp_path, monkeypatch):
    shutil.copytree(released.FOLDER / "4376fbc", tmp_path / "4376fbc")
    monkeypatch.setattr(released, "FOLDER", tmp_path)
    companion = tmp_path / "4376fbc" / "module-0001.states.mxfix.json"
    text, exact = companion.read_text(), released.resume("4376fbc", "module")
    with mxfix.disabled():
        on_stock = released.resume("4376fbc", "module")
    assert on_stock != exact
    companion.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n\r\n").encode())
    assert released.resume("4376fbc", "module") == exact
    companion.write_text(json.dumps({**json.loads(text), "sha256": "of an earlier file"}))
    assert released.resume("4376fbc", "module") == on_stock
    for named, content in {**damaged(text), "format": "[]"}.items():
        companion.write_text(content)
        with warned(named, companion.name):
            assert released.resume("4376fbc", "module") == on_stock


def test_a_renamed_weight_resumes_with_the_state_at_its_position(prefix):
    def start(name):
        return ready(mx.mod.Module(*regression(dense(mx.sym.var("data"), name))), (2, 3), (2, 1), "adam")

    module, resumed, data_batch = start("old"), start("new"), batch(draw(2, 3), draw(2, 1))
    for _ in range(3):
        step(module, data_batch)
    module.save_optimizer_states(prefix)
    resumed.set_params({"new_weight": module.get_params()[0]["old_weight"]}, {})
    resumed.load_optimizer_states(prefix)
    for each in (module, resumed):
        step(each, batch(-data_batch.data[0].asnumpy(), data_batch.label[0].asnumpy()))
    close(weights(resumed)["new_weight"], weights(module)["old_weight"])


def unnamed(key):
    return dense(mx.sym.mean(mx.sym.var("data"), axis=1) * len(str(key)), None), ["data"], []


def saved_buckets(keys, prefix):
    module = ready(mx.mod.BucketingModule(unnamed, keys[0]), (2, 5, 3), for_training=False)
    x = draw(2, 4, 3)
    outputs = [infer(module, batch(x, key=key)) for key in keys]
    module.save_checkpoint(prefix, 1)
    return x, outputs


def loaded_outputs(keys, prefix, x):
    loaded = mx.mod.BucketingModule.load(prefix, 1, sym_gen=unnamed, default_bucket_key=keys[0])
    assert list(loaded._buckets) == keys
    loaded.bind([("data", (2, 5, 3))], for_training=False)
    return np.array([infer(loaded, batch(x, key=key)) for key in keys])


@needs(1, 6)
@mends("BucketingModule.save_checkpoint", "BucketingModule.load")
@pytest.mark.parametrize("keys", [["long", "a/b", "é"], [5, 40], [(5, 6), (4, 20)], [(5, ("a", 1)), 3, 2.5]])
def test_buckets_with_any_keys_and_unnamed_layers_are_saved_and_loaded(keys, prefix):
    x, outputs = saved_buckets(keys, prefix)
    close(loaded_outputs(keys, prefix, x), outputs)


@needs(1, 6)
@pytest.mark.parametrize("keys", [[5, 40], [(5, 6), (4, 20)]])
def test_buckets_that_stock_saved_load(keys, prefix):
    with mxfix.disabled():
        x, outputs = saved_buckets(keys, prefix)
    close(loaded_outputs(keys, prefix, x), outputs)


@needs(1, 6)
def test_integer_buckets_load_on_stock(prefix):
    x, outputs = saved_buckets([5, 40], prefix)
    with mxfix.disabled():
        close(loaded_outputs([5, 40], prefix, x), outputs)
    with refused(7, "default key"):
        mx.mod.BucketingModule.load(prefix, 1, sym_gen=unnamed, default_bucket_key=7)


def test_do_checkpoint_saves_the_default_buckets_graph(prefix):
    module = mx.mod.BucketingModule(lambda length: regression(sum_of_steps(length)[0]), 5)
    x, y = draw(2, 5, 3), draw(2, 1)
    source = Batches([batch(x, y, 5), batch(x[:, :3], y, 3)])
    module.fit(source, eval_metric="mse", num_epoch=1, epoch_end_callback=mx.callback.do_checkpoint(prefix))
    assert mx.sym.load(prefix + "-symbol.json").tojson() == module._buckets[5].symbol.tojson()


def test_the_programs_own_json_beside_the_states_is_left_alone(prefix, tmp_path):
    module, own = trainer(), tmp_path / "model.json"
    train(module, ["both"] * 3)
    for content in ('{"rate": 0.01}', "not JSON at all"):
        own.write_text(content)
        module.save_optimizer_states(prefix)
        assert updates_after_loading(prefix) == 3
        assert own.read_text() == content


def updates_after_loading(path, then=lambda optimizer: None, **settings):
    """The count from which the first update goes on."""
    module = trainer()
    module.init_optimizer(optimizer="adam", optimizer_params={**halving(), **settings}, force_init=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "states of other weights")
        module.load_optimizer_states(path)
        then(module._optimizer)
        train(module, ["both"])
    return module._optimizer.num_update - 1


def test_states_resume_exactly_through_a_link_and_under_the_longest_name(prefix, tmp_path):
    module, link, longest = trainer(), str(tmp_path / "latest"), str(tmp_path / ("n" * 255))
    train(module, ["both"] * 2)
    module.save_optimizer_states(prefix)
    os.symlink("model", link)
    assert updates_after_loading(link) == 2
    train(module, ["both"])
    for name in (link, longest):
        module.save_optimizer_states(name)
    assert [updates_after_loading(name) for name in (link, prefix, longest)] == [3, 3, 3]


class Shifted(mx.lr_scheduler.LRScheduler):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def __call__(self, num_update):
        return self.rate(num_update)


def test_counts_are_restored_only_under_the_schedule_that_was_saved(prefix):
    module = trainer()
    train(module, ["both"] * 5)
    module.save_optimizer_states(prefix)
    pickled = pickle.loads(pickle.dumps(module._optimizer.lr_scheduler))
    assert updates_after_loading(prefix) == 5
    assert updates_after_loading(prefix, lr_scheduler=pickled, learning_rate=pickled.base_lr) == 5
    assert updates_after_loading(prefix, learning_rate=0.025) == 0
    assert updates_after_loading(prefix, lr_scheduler=mx.lr_scheduler.MultiFactorScheduler([1, 3], 0.5)) == 0
    assert updates_after_loading(prefix, lr_scheduler=None) == 0
    assert updates_after_loading(prefix, begin_num_update=40) == 40


def test_counts_are_not_restored_if_the_program_sees_to_them_after_the_load(prefix):
    module = trainer()
    train(module, ["both"] * 5)
    module.save_optimizer_states(prefix)
    assert updates_after_loading(prefix, lambda optimizer: setattr(optimizer.lr_scheduler, "step", 1)) == 0
    assert updates_after_loading(prefix, lambda optimizer: setattr(optimizer, "lr_scheduler", None)) == 0
    assert updates_after_loading(prefix, lambda optimizer: setattr(optimizer, "begin_num_update", 40)) == 40


@needs(1, 3)
def test_reading_the_learning_rate_does_not_count_as_changing_the_schedule(prefix):
    def settings():
        return {"learning_rate": 0.1, "lr_scheduler": mx.lr_scheduler.PolyScheduler(100, 0.3)}

    module = trainer()
    module.init_optimizer(optimizer="adam", optimizer_params=settings(), force_init=True)
    train(module, ["both"] * 5)
    module.save_optimizer_states(prefix)
    assert updates_after_loading(prefix, lambda optimizer: optimizer.learning_rate, **settings()) == 5


def test_an_optimizer_that_has_run_counts_on(prefix):
    module = trainer()
    module.save_optimizer_states(prefix)
    for _ in range(2):
        train(module, ["both"] * 2)
        module.load_optimizer_states(prefix)
    train(module, ["both"])
    assert module._optimizer.num_update == 5


def test_counts_that_still_wait_are_saved_again(prefix):
    module, resumed = trainer(), trainer()
    train(module, ["both"] * 5)
    module.save_optimizer_states(prefix)
    resumed.set_params(*module.get_params())
    resumed.load_optimizer_states(prefix)
    resumed.save_optimizer_states(prefix)
    assert updates_after_loading(prefix) == 5


@mends("BaseModule.fit")
def test_a_fit_from_epoch_zero_runs_its_whole_schedule_as_on_stock(prefix):
    def next_day(**options):
        return fit(mx.mod.Module.load(prefix, 1, load_optimizer_states=True, label_names=["label"]), 2, **options)

    fit(mx.mod.Module(*two_heads("both")), 1).save_checkpoint(prefix, 1, save_optimizer_states=True)
    with mxfix.disabled():
        on_stock = next_day()
    assert_same_weights(next_day(), on_stock)
    assert next_day(begin_epoch=1)._optimizer.num_update == 8


def test_a_schedule_that_holds_another_function_counts_as_on_stock(prefix):
    module = trainer()
    module.init_optimizer(
        optimizer="adam", optimizer_params={"lr_scheduler": Shifted(lambda n: 1 / n)}, force_init=True
    )
    train(module, ["both"] * 2)
    module.save_optimizer_states(prefix)
    assert updates_after_loading(prefix, lr_scheduler=Shifted(lambda n: 1 / (n + 2))) == 0


SCHEDULES = {  # whether counts are restored if it is not moved, what its module holds, and what it adds to the count
    "a global": (True, "DONE = {0}", "DONE"),
    "a generator": (True, "DONE = {0}", "sum(1 for step in (1, 5) if DONE > step)"),
    "a literal": (True, "", "{0}"),
    "arguments": (True, "args = argparse.Namespace(done={0})", "args.done"),
    "a class": (True, "class Run: done = {0}\nrun = Run()", "run.done"),
    "a helper": (True, "def done(n={0}): return n", "done()"),
    "another module": (False, "other = types.ModuleType('other'); other.done = {0}", "other.done"),
    "the environment": (False, "", "int(__import__('os').getenv('DONE', 0))"),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_that_is_moved_from_outside_counts_as_on_stock(prefix, name):
    resumes, variables, shift = SCHEDULES[name]

    def options(done):
        module = {"__name__": "program", "mx": mx}
        code = f"import argparse, math, types\n{variables}\nclass Decay(mx.lr_scheduler.LRScheduler):\n"
        exec(f"{code} def __call__(self, n): return math.exp(-n - ({shift}))".format(done), module)
        return {"lr_scheduler": module["Decay"](), "learning_rate": 0.05}

    module = trainer()
    module.init_optimizer(optimizer="adam", optimizer_params=options(0), force_init=True)
    train(module, ["both"] * 2)
    module.save_optimizer_states(prefix)
    assert [updates_after_loading(prefix, **options(done)) for done in (0, 2)] == [2 * resumes, 0]


def test_weights_that_took_over_each_others_numbers_keep_their_positions(prefix):
    def start(first):
        hidden = dense(mx.sym.var("data"), f"fc{first}", 4)
        return ready(mx.mod.Module(*regression(dense(hidden, f"fc{first + 1}"))), (2, 3), (2, 1), "adam")

    module, resumed, data_batch = start(0), start(1), batch(draw(2, 3), draw(2, 1))
    step(module, data_batch)
    module.save_optimizer_states(prefix)
    trained = module.get_params()[0]
    resumed.set_params({"fc1_weight": trained["fc0_weight"], "fc2_weight": trained["fc1_weight"]}, {})
    resumed.load_optimizer_states(prefix)
    for each in (module, resumed):
        step(each, data_batch)
    close(weights(resumed)["fc1_weight"], weights(module)["fc0_weight"])


def test_a_damaged_states_file_is_refused_by_name_and_training_goes_on(prefix, tmp_path):
    module, twin = trainer(), trainer()
    for each in (module, twin):
        train(each, ["both"])
    module.save_optimizer_states(prefix)
    whole = (tmp_path / "model").read_bytes()
    for content, stock in [(whole[:200], Exception), (b"", EOFError), (pickle.dumps([1, 2, 3]), AttributeError)]:
        (tmp_path / "model").write_bytes(content)
        with refused("model", "optimizer states", error=mxfix.CheckpointError) as caught:
            module.load_optimizer_states(prefix)
        assert isinstance(caught.value, stock)
    for each in (module, twin):
        train(each, ["both"])
    assert_same_weights(module, twin)


def test_another_models_states_load_with_a_warning_that_names_the_file(prefix):
    other = ready(mx.mod.Module(*two_heads("both")), (4, 5, 7), (4, 1), "adam")
    step(other, batch(draw(4, 5, 7), draw(4, 1)))
    other.save_optimizer_states(prefix)
    with warned("model", "left_weight"):
        trainer().load_optimizer_states(prefix)


@pytest.mark.parametrize("release", released.HALVE_EVERY)
@pytest.mark.parametrize("name", ["module", pytest.param("buckets", marks=needs(1, 6))])
def test_what_a_release_wrote_resumes_as_it_did(name, release):
    expected = json.loads((released.FOLDER / release / f"{name}.expected.json").read_text())
    assert_same_weights(released.resume(release, name), expected)


def fit(module, epochs, **options):
    source = Batches([examples(key, seed) for seed, key in enumerate(["both", "left", "swapped", "left"])])
    settings = {"eval_metric": "mse", "optimizer": "adam", "optimizer_params": halving()}
    module.fit(source, num_epoch=epochs, initializer=mx.init.Constant(0.3), **settings, **options)
    return module


@needs(1, 6)
@mends("module_checkpoint", raises=FileNotFoundError)
@on_one_and_two_devices
@pytest.mark.parametrize("sym_gen", [two_heads, None], ids=["with sym_gen", "from the graphs"])
@pytest.mark.parametrize("force_rebind", [False, True])
def test_fit_resumes_buckets_as_if_it_had_never_stopped(force_rebind, sym_gen, context, prefix):
    module = mx.mod.BucketingModule(two_heads, "both", context=context)
    fit(module, 3, epoch_end_callback=mx.callback.module_checkpoint(module, prefix, save_optimizer_states=True))
    assert os.path.exists(prefix + "-0001.states")
    resumed = mx.mod.BucketingModule.load(prefix, 1, sym_gen, load_optimizer_states=True, context=context)
    assert_same_weights(fit(resumed, 3, begin_epoch=1, force_rebind=force_rebind), module)


@needs(1, 6)
def test_the_third_argument_keeps_its_meaning_and_an_override_gets_the_callbacks_call(prefix):
    calls = []

    class Logged(mx.mod.BucketingModule):
        def save_checkpoint(self, *arguments):
            calls.append(arguments)
            super().save_checkpoint(*arguments)

    module = fit(Logged(two_heads, "both"), 1)
    module.save_checkpoint(prefix, 1, True)
    mx.callback.module_checkpoint(module, prefix, save_optimizer_states=True)(1)
    assert calls == [(prefix, 1, True), (prefix, 2, True)]
    assert [os.path.exists(f"{prefix}-000{epoch}.states") for epoch in (1, 2)] == [False, True]


@needs(1, 6)
def test_without_sym_gen_the_graphs_on_disk_are_served(prefix):
    x, outputs = saved_buckets([5, 40, 600], prefix)
    os.remove(prefix + "-600-symbol.json")
    loaded = mx.mod.BucketingModule.load(prefix, 1)
    loaded.bind([("data", (2, 5, 3))], for_training=False)
    with refused(600, 40, "sym_gen", error=mxfix.BucketError):
        infer(loaded, batch(x, key=600))
    close([infer(loaded, batch(x, key=key)) for key in (5, 40)], outputs[:2])


@needs(1, 6)
def test_without_sym_gen_layers_that_stock_misnumbered_are_not_taken_for_inputs(prefix):
    with mxfix.disabled():
        saved_buckets([5, 40], prefix)
    with refused("fullyconnected0_weight", "sym_gen"):
        mx.mod.BucketingModule.load(prefix, 1)


@needs(1, 6)
def test_the_saved_graph_is_what_sym_gen_returns_at_that_time(prefix):
    head = [lambda score: mx.sym.MakeLoss(score, name="loss")]
    module = mx.mod.BucketingModule(lambda length: (head[0](sum_of_steps(length)[0]), ["data"], []), 5)
    ready(module, (2, 5, 3))
    head[0] = lambda score: mx.sym.sigmoid(score, name="served")
    module.save_checkpoint(prefix, 1)
    assert mx.sym.load(prefix + "-5-symbol.json").name == "served"


@needs(1, 6)
def test_keys_that_stock_can_store_are_stored_as_it_does(prefix):
    saved_buckets(["a", "b"], prefix)
    for keys in ([0, 1], [(5, 6), (4, 20)]):
        x, outputs = saved_buckets(keys, prefix)
        close(mx.nd.load(prefix + ".buckets")[0], keys)
        close(loaded_outputs(keys, prefix, x), outputs)


@needs(1, 6)
def test_named_tuples_that_stock_saved_load(prefix):
    keys = [collections.namedtuple("Key", "source target")(5, 6)]
    with mxfix.disabled():
        x, outputs = saved_buckets(keys, prefix)
    close(loaded_outputs(keys, prefix, x), outputs)


@mends("module_checkpoint", raises=FileNotFoundError)
def test_on_every_version_buckets_resume_from_the_callbacks_files(prefix):
    module = mx.mod.BucketingModule(two_heads, "both")
    module = ready(module, (4, 5, 3), (4, 1))
    module.init_optimizer(optimizer="adam", optimizer_params=halving())
    train(module, ["both", "left"])
    mx.callback.module_checkpoint(module, prefix, save_optimizer_states=True)(0)
    resumed = trainer(bucketing=True)
    resumed.load_params(prefix + "-0001.params")
    resumed.load_optimizer_states(prefix + "-0001.states")
    for each in (module, resumed):
        train(each, ["left", "both"])
    assert_same_weights(resumed, module)


@needs(1, 6)
def test_loaded_buckets_need_no_label_that_was_not_listed(prefix):
    def sym_gen(length, labels=()):
        steps = mx.sym.reshape(mx.sym.var("data"), shape=(-1, 3))
        label = mx.sym.reshape(mx.sym.var("label"), shape=(-1,))
        return mx.sym.SoftmaxOutput(dense(steps, width=4), label, name="out"), ["data"], labels

    saved, x = ready(mx.mod.BucketingModule(lambda key: sym_gen(key, ["label"]), 5), (2, 5, 3), (2, 5)), draw(3, 4, 3)
    expected = infer(saved, batch(x, key=4))
    saved.save_checkpoint(prefix, 1)
    loaded = mx.mod.BucketingModule.load(prefix, 1, sym_gen, 5)
    loaded.bind([("data", (2, 5, 3))], for_training=False)
    close(infer(loaded, batch(x, key=4)), expected)


Key = collections.namedtuple("Key", "source target")


@needs(1, 6)
@pytest.mark.parametrize("keys", [["5", "40"], [2.5, 2.75], [Key(5, 6), Key(4, 20)]], ids=["digits", "floats", "named"])
def test_keys_that_stock_turns_into_integers_get_stocks_array_and_file_names(keys, tmp_path):
    written = []
    for name, mode in [("stock", mxfix.disabled), ("ours", mxfix.strict)]:
        (tmp_path / name).mkdir()
        prefix = str(tmp_path / name / "model")
        with mode():
            x, outputs = saved_buckets(keys, prefix)
        written.append((sorted(os.listdir(tmp_path / name)), mx.nd.load(prefix + ".buckets")[0].asnumpy().tolist()))
    assert written[0] == written[1]
    close(loaded_outputs(keys, prefix, x), outputs)
    assert list(mx.mod.BucketingModule.load(prefix, 1)._buckets) == keys
    if keys[0] == "5":
        close(loaded_outputs([5, 40], prefix, x), outputs)


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize("kvstore", ["local", None])
def test_states_warn_of_other_weights_than_they_were_saved_with(devices, kvstore, prefix):
    def started(module):
        module.bind([("data", (6, 5, 3))], [("label", (6, 1))])
        module.init_params()
        module.init_optimizer(kvstore, "adam")
        return module

    def resumed():
        return started(mx.mod.Module.load(prefix, 1, load_optimizer_states=True, label_names=["label"], **options))

    options = {"context": [mx.cpu(device) for device in range(devices)]}
    module = started(mx.mod.Module(*two_heads("both"), **options))
    for epoch in (1, 2):
        step(module, batch(draw(6, 5, 3), draw(6, 1)))
        module.save_checkpoint(prefix, epoch, save_optimizer_states=True)
    going_on = resumed()
    step(going_on, batch(draw(6, 5, 3), draw(6, 1)))
    mx.nd.waitall()  # MXNet can crash if a kvstore is freed while it still has gradients to sum
    os.replace(prefix + "-0002.params", prefix + "-0001.params")
    with warned("model-0001.states", "left_weight"):
        assert_same_weights(resumed(), module)


@pytest.mark.parametrize("loads_weights", [True, False])
def test_weights_may_be_loaded_after_the_states_but_not_after_the_first_update(loads_weights, prefix):
    def started():
        norm = mx.sym.BatchNorm(mx.sym.mean(mx.sym.var("data"), axis=1), name="norm")
        module = mx.mod.Module(*regression(dense(norm)))
        module.bind([("data", (4, 5, 3))], [("label", (4, 1))])
        module.init_params()
        module.init_optimizer(optimizer_params={"momentum": 0.9, "wd": 0.1})
        return module

    module, resumed = started(), started()
    train(module, [None] * 2)
    module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    resumed.load_optimizer_states(prefix + "-0001.states")
    if loads_weights:
        resumed.load_params(prefix + "-0001.params")
    with mxfix.strict() if loads_weights else warned("fc_weight"):
        train(resumed, [None])
    assert resumed._optimizer.num_update == 3


@pytest.mark.parametrize("shares", ["scheduler", "optimizer", "weights"])
def test_modules_that_share_a_part_of_their_training_resume_together(shares, prefix):
    def pair():
        modules = [ready(mx.mod.Module(*regression(dense(mx.sym.var("data")))), (2, 3), (2, 1)) for _ in "ab"]
        if shares == "weights":
            modules[1].bind([("data", (2, 3))], [("label", (2, 1))], force_rebind=True, shared_module=modules[0])
        schedule, optimizer = mx.lr_scheduler.FactorScheduler(1, 0.5), mx.optimizer.Adam(0.1, rescale_grad=0.5)
        for module in modules:
            settings = {"lr_scheduler": schedule} if shares == "scheduler" else {}
            module.init_optimizer(None, optimizer if shares == "optimizer" else "adam", settings)
        return modules

    unstopped, resumed, data = pair(), pair(), batch(np.eye(2, 3), np.ones((2, 1)))
    for module in unstopped * 3:
        step(module, data)
    for number, (old, new) in enumerate(zip(unstopped, resumed)):
        old.save_optimizer_states(f"{prefix}{number}")
        new.load_optimizer_states(f"{prefix}{number}")
    for old, new in zip(unstopped, resumed):
        new.set_params(*old.get_params())
    with mxfix.strict():
        for module in unstopped + resumed:
            step(module, data)
    assert_same_weights(resumed[1], unstopped[1])


def test_an_edit_of_the_hosts_copy_is_no_mix_but_saving_a_mix_again_is(prefix):
    module, resumed = trainer(), trainer()
    train(module, ["both"])
    module.get_params()[0]["left_weight"][:] *= 0.5
    module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    with mxfix.strict():
        resumed.load_params(prefix + "-0001.params")
        resumed.load_optimizer_states(prefix + "-0001.states")
    mixed = trainer()
    mixed.load_optimizer_states(prefix + "-0001.states")
    with warned("left_weight"):
        mixed.save_checkpoint(prefix, 2, save_optimizer_states=True)


def test_a_key_never_reads_the_graph_of_one_whose_quoted_name_it_spells(prefix):
    for name, age in (("en%252Fde", 1), ("en%2Fde", 2)):
        mx.sym.var("data").save(f"{prefix}-{name}-symbol.json")
        os.utime(f"{prefix}-{name}-symbol.json", (age, age))
    assert saved_keys.graph_file(prefix, "en%2Fde") == f"{prefix}-en%252Fde-symbol.json"


@needs(1, 6)
def test_switching_off_warns_of_states_that_are_still_to_be_loaded(prefix):
    trainer(bucketing=True).save_checkpoint(prefix, 1, save_optimizer_states=True)
    loaded = mx.mod.BucketingModule.load(prefix, 1, two_heads, "both", load_optimizer_states=True)
    loaded.bind([("data", (4, 5, 3))], [("label", (4, 1))])
    with warned("will not be loaded"), mxfix.disabled():
        loaded.init_optimizer()
