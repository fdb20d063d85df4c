import codecs
import json
import logging
import os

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
    weights,
)

import mxfix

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


def contents(prefix):
    folder = os.path.dirname(prefix)
    return {name: open(os.path.join(folder, name), "rb").read() for name in os.listdir(folder)}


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


def test_stock_and_mxfix_read_each_others_files_and_an_outdated_companion_is_ignored(prefix):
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
    os.remove(prefix + "-0001.states.mxfix.json")
    assert_same_weights(resume(prefix), on_stock)


def test_the_companion_may_be_resaved_by_an_editor_and_damage_is_named(prefix, tmp_path):
    module = trainer()
    train(module, ["both"] * 3)
    module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    companion = tmp_path / "model-0001.states.mxfix.json"
    text = companion.read_text()
    companion.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n\r\n").encode())
    assert resume(prefix)._optimizer.num_update == 4
    damaged = {
        "valid JSON": text[:-9],
        "version 2": json.dumps({**json.loads(text), "version": 2}),
        "incomplete": json.dumps({**json.loads(text), "states": [{}]}),
        "NaN": json.dumps({**json.loads(text), "num_update": float("nan")}),
        "lacks": text.replace('"key": 0', '"key": 99'),
        "format": "[]",
    }
    for named, content in damaged.items():
        companion.write_text(content)
        with refused(named, "model-0001.states.mxfix.json", error=mxfix.CheckpointError):
            resume(prefix)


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


SAVES = {
    "module": lambda module, prefix: module.save_checkpoint(prefix, 1, save_optimizer_states=True),
    "params": lambda module, prefix: module.save_params(prefix + ".params"),
    "callback": lambda module, prefix: mx.callback.do_checkpoint(prefix)(0, module.symbol, *module.get_params()),
}


@mends("save_checkpoint", "BaseModule.save_params", "Module.save_checkpoint")
@pytest.mark.parametrize("moment", ["writing", "moving"])
def test_an_interrupted_save_leaves_the_previous_files_whole(moment, prefix, monkeypatch):
    module, other = trainer(), trainer(key="swapped")
    train(other, ["both"])
    for save in SAVES.values():
        save(module, prefix)
    before = contents(prefix)
    rename, renames = os.replace, []

    def half_written(name, arrays):
        with open(name, "wb") as stream:
            stream.write(b"half")
        raise KeyboardInterrupt

    def renamed_once(source, target):
        rename(source, target)
        renames.append(target)
        if len(renames) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(*((mx.nd, "save", half_written) if moment == "writing" else (os, "replace", renamed_once)))
    for save in SAVES.values():
        del renames[:]
        with pytest.raises(KeyboardInterrupt):
            save(other, prefix)
        assert contents(prefix) == before


def test_saving_logs_the_final_name_and_writes_through_a_link(prefix, tmp_path, caplog):
    module = trainer()
    (tmp_path / "real").write_bytes(b"")
    (tmp_path / "model-0001.params").symlink_to(tmp_path / "real")
    with caplog.at_level(logging.INFO):
        module.save_checkpoint(prefix, 1)
    assert f'"{prefix}-0001.params"' in caplog.text
    close(mx.nd.load(str(tmp_path / "real"))["arg:left_weight"], weights(module)["left_weight"])
