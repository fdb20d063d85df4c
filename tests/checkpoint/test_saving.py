"""Files are replaced only by whole ones, and otherwise behave as on stock."""

import contextlib
import itertools
import logging
import os
import resource
import signal
import sys
import tempfile
import threading
from pathlib import Path

import mxnet as mx
import pytest
from models import batch, close, dense, draw, mends, python, ready, refused, regression, step, weights

import mxfix
from mxfix.checkpoint import replacing, saving, stages

NOBODY = 65534
SAVES = {
    "module": lambda module, prefix: module.save_checkpoint(prefix, 1, save_optimizer_states=True),
    "params": lambda module, prefix: module.save_params(prefix + "-0001.params"),
    "callback": lambda module, prefix: mx.callback.do_checkpoint(prefix)(0, module.symbol, *module.get_params()),
}
each_way_to_save = pytest.mark.parametrize("save", SAVES.values(), ids=list(SAVES))


@pytest.fixture
def folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        yield Path(name)
        os.chmod(name, 0o777)


@pytest.fixture
def prefix(folder):
    return str(folder / "model")


def trained(name="fc", kind=mx.mod.Module, width=3):
    """With plain SGD, whose file of states is small."""
    module = ready(kind(*regression(dense(mx.sym.var("data"), name))), (2, width), (2, 1))
    module.init_optimizer()
    step(module, batch(draw(2, width), draw(2, 1)))
    return module


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def assert_holds(path, module):
    ((name, value),) = weights(module).items()
    close(mx.nd.load(str(path))["arg:" + name], value)


@contextlib.contextmanager
def as_an_ordinary_user():
    """Root may write any file."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@contextlib.contextmanager
def files_no_larger_than(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@mends("save_checkpoint", "BaseModule.save_params", "Module.save_checkpoint")
def test_an_interrupt_while_writing_leaves_the_previous_files_whole(folder, prefix, monkeypatch):
    def half_written(name, arrays):
        Path(name).write_bytes(b"half")
        raise KeyboardInterrupt

    SAVES["module"](trained(), prefix)
    before, other = contents(folder), trained("other")
    monkeypatch.setattr(mx.nd, "save", half_written)
    for save in SAVES.values():
        with pytest.raises(KeyboardInterrupt):
            save(other, prefix)
        assert contents(folder) == before


def interrupted_at(line, action):
    """Raises KeyboardInterrupt at that many lines into the code that moves files. False if there are not so many."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename in (saving.__file__, replacing.__file__, stages.__file__) else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


def test_an_interrupt_at_any_line_leaves_all_old_files_or_all_new_ones_and_no_folder(folder, prefix):
    old, new = trained(), trained("other")
    new.save_checkpoint(prefix, 1)
    os.link(prefix + "-0001.params", prefix + "-served")
    after = contents(folder)
    old.save_checkpoint(prefix, 1)
    before = contents(folder)
    for line in itertools.count():
        if not interrupted_at(line, lambda: new.save_checkpoint(prefix, 1)):
            break
        assert contents(folder) in (before, after)
        old.save_checkpoint(prefix, 1)
    assert line > 50
    assert logging.root.filters == []


@each_way_to_save
@pytest.mark.parametrize("lost", [1, 200])
def test_a_full_disk_is_an_error_and_keeps_the_good_checkpoint(lost, save, folder, prefix):
    save(trained(width=1500), prefix)
    before, module = contents(folder), trained(width=1500)
    limit = files_no_larger_than(len(before["model-0001.params"]) - lost)
    with refused("model-0001.params", error=mxfix.CheckpointError) as caught, limit:
        save(module, prefix)
    assert isinstance(caught.value, OSError)
    assert contents(folder) == before


def test_a_graph_that_is_cut_short_is_noticed_too(folder, prefix):
    module = trained()
    module.save_checkpoint(prefix, 1)
    before = contents(folder)
    with refused("model-symbol.json"), files_no_larger_than(len(before["model-symbol.json"]) - 1):
        module.save_checkpoint(prefix, 1)
    assert contents(folder) == before


@each_way_to_save
def test_links_and_modes_are_kept(save, folder, prefix):
    target = Path(prefix + "-0001.params")
    (folder / "real").touch()
    (folder / "real").chmod(0o640)
    target.symlink_to("real")
    for _ in range(2):
        module = trained()
        save(module, prefix)
        assert_holds(folder / "real", module)
        assert target.is_symlink() and target.stat().st_mode & 0o777 == 0o640
        if not (folder / "served").exists():
            os.link(folder / "real", folder / "served")
    assert_holds(folder / "served", module)


@each_way_to_save
def test_a_protected_file_or_a_folder_in_its_place_fails_as_on_stock(save, folder, prefix):
    module, target = trained(), Path(prefix + "-0001.params")
    with as_an_ordinary_user():
        target.write_bytes(b"kept")
        target.chmod(0o444)
        with pytest.raises(mx.base.MXNetError, match="0001"):
            save(module, prefix)
        assert target.read_bytes() == b"kept"
        target.unlink()
        target.mkdir()
        with pytest.raises(mx.base.MXNetError, match="0001"):
            save(module, prefix)
        assert not list(target.iterdir())


@each_way_to_save
def test_a_file_is_overwritten_in_a_folder_that_takes_no_new_ones(save, folder, prefix):
    with mxfix.disabled():
        save(trained(), prefix)
    for path in folder.iterdir():
        path.chmod(0o666)
    folder.chmod(0o555)
    module = trained()
    with as_an_ordinary_user():
        save(module, prefix)
    assert_holds(prefix + "-0001.params", module)


def test_a_missing_folder_and_too_long_a_name_raise_stocks_errors(folder):
    module = trained()
    with pytest.raises(FileNotFoundError):
        module.save_optimizer_states(str(folder / "absent" / "states"))
    with pytest.raises(mx.base.MXNetError, match="n" * 256):
        module.save_params(str(folder / ("n" * 256)))
    assert contents(folder) == {}


def test_a_pipe_is_written_once_and_never_read(folder):
    module, pipe, received = trained(), folder / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    module.save_optimizer_states(str(pipe))
    reader.join(10)
    assert received == [module._updater.get_states()]
    assert list(contents(folder)) == ["pipe"]


def test_a_file_that_cannot_be_renamed_over_is_overwritten(prefix, monkeypatch):
    def in_use(source, target):
        raise PermissionError("another process has the file open")

    trained().save_params(prefix)
    monkeypatch.setattr(os, "replace", in_use)
    module = trained()
    module.save_params(prefix)
    assert_holds(prefix, module)


def test_overrides_and_the_log_see_the_real_names(prefix, caplog):
    seen = []

    class Watching(mx.mod.Module):
        def save_params(self, fname):
            super().save_params(fname)
            seen.append((fname, os.path.exists(fname)))

    trained(kind=Watching).save_checkpoint(prefix, 1)
    assert seen == [(prefix + "-0001.params", True)]
    with caplog.at_level(logging.INFO):
        trained().save_checkpoint(prefix, 2)
    assert f'"{prefix}-0002.params"' in caplog.text


def test_a_file_is_in_place_when_the_log_says_that_it_is_saved(prefix, caplog):
    found = []
    caplog.set_level(logging.INFO)
    module, handler = trained(), logging.Handler()
    handler.emit = lambda record: found.append(os.path.exists(record.args[0]))
    logging.root.addHandler(handler)
    try:
        module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    finally:
        logging.root.removeHandler(handler)
    assert found == [True, True]


@each_way_to_save
def test_a_replaced_writer_of_arrays_gets_the_real_name(save, prefix, monkeypatch):
    names, original = [], mx.nd.save
    monkeypatch.setattr(mx.nd, "save", lambda name, arrays: names.append(name) or original(name, arrays))
    module = trained()
    save(module, prefix)
    assert names == [prefix + "-0001.params"]
    assert_holds(names[0], module)


def test_an_override_of_get_params_finds_the_new_graph(prefix):
    class Looking(mx.mod.Module):
        def get_params(self):
            found.append(os.path.exists(prefix + "-symbol.json"))
            return super().get_params()

    found = []
    trained(kind=Looking).save_checkpoint(prefix, 1)
    assert found[-1]


@pytest.mark.parametrize("method", ["save_params", "save_optimizer_states"])
@pytest.mark.parametrize("how", ["name", "descriptor", "link to a deleted file"])
def test_a_save_reaches_a_file_that_the_program_holds_open(method, how, folder):
    module = trained()
    getattr(module, method)(str(folder / "expected"))
    with open(folder / "held", "w+b") as held:
        name = held.name if how == "name" else f"/dev/fd/{held.fileno()}"
        if how.startswith("link"):
            os.symlink(name, folder / "link")
            os.remove(held.name)
            name = folder / "link"
        for _ in range(2):
            getattr(module, method)(str(name))
            held.seek(0)
            assert held.read() == (folder / "expected").read_bytes()
            os.pwrite(held.fileno(), b"older", 0)
    assert len(list(folder.iterdir())) == 2


def test_a_save_reaches_an_empty_file_that_another_process_made(folder):
    (folder / "empty").touch()
    before = (folder / "empty").stat()
    trained().save_params(str(folder / "empty"))
    assert os.path.samestat(before, (folder / "empty").stat())


def test_a_save_clears_what_dead_processes_left_and_spares_the_living(folder, prefix):
    code = f"""
import mxfix, mxnet as mx, os, signal
os.replace = os.rename = lambda *names: os.kill(os.getpid(), signal.SIGKILL)
mx.model.save_checkpoint({prefix!r}, 1, mx.sym.var("w"), {{"w": mx.nd.ones((2,))}}, {{}})
"""
    assert python("-c", code).returncode == -signal.SIGKILL
    (dead,) = folder.iterdir()
    living = stages.Stage(prefix)
    living.make()
    trained().save_checkpoint(prefix + "-of-another-run", 1)
    assert dead.exists()
    trained().save_params(prefix + "-0002.params")
    assert [str(path) for path in folder.glob(".*")] == [living.root]
    living.remove()


@pytest.mark.parametrize("name", ["model-symbol.json", "model-0001.params", "model-0001.states"])
def test_a_disk_that_fills_in_the_middle_of_a_large_file_names_it(name, folder, prefix):
    note = {"__note__": "n" * (90_000 if "symbol" in name else 1)}
    module = ready(mx.mod.Module(*regression(dense(mx.sym.var("data", attr=note)))), (2, 9000), (2, 1), "adam")
    step(module, batch(draw(2, 9000), draw(2, 1)))
    SAVES["module"](module, prefix)
    before = contents(folder)
    with refused(name, error=mxfix.CheckpointError), files_no_larger_than(len(before[name]) * 2 // 3):
        SAVES["module"](module, prefix)
    assert contents(folder) == before


def test_what_a_kill_leaves_makes_no_later_save_write_in_place(folder, prefix):
    path, module = prefix + "-0001.params", trained()
    module.save_params(path)
    dead, lockless = stages.Stage(prefix), stages.Stage(prefix)
    dead.make()
    os.link(path, dead.spare(0))
    os.mkdir(lockless.root)
    os.utime(lockless.root, (0, 0))
    before = os.stat(path)
    module.save_params(path)
    assert not os.path.samestat(before, os.stat(path))
    assert not os.path.exists(lockless.root)
    dead.remove()


def test_states_are_replaced_before_weights(prefix, monkeypatch):
    module, replaced, replace = trained(), [], os.replace
    module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    monkeypatch.setattr(os, "replace", lambda old, new: replaced.append(Path(new).suffix) or replace(old, new))
    module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    assert replaced == [".json", ".states", ".params"]


def test_a_save_reaches_a_file_that_the_parent_process_holds(prefix):
    code = f"import mxfix, mxnet as mx; mx.model.save_checkpoint({prefix!r}, 1, None, {{'w': mx.nd.ones(2)}}, {{}})"
    trained().save_params(prefix + "-0001.params")
    with open(prefix + "-0001.params", "rb") as held:
        assert python("-c", code).returncode == 0
        assert b"arg:w" in held.read()


def test_the_programs_own_writer_and_reader_may_use_another_format_and_finish_later(prefix, monkeypatch):
    module, save, load, streams = trained(), mx.nd.save, mx.nd.load, []

    def begin_to_save(name, arrays):
        save(name + ".plain", arrays)
        streams.append(open(name, "w"))  # noqa: SIM115

    monkeypatch.setattr(mx.nd, "save", begin_to_save)
    module.save_checkpoint(prefix, 1)
    with streams[0] as stream:
        stream.write(stream.name + ".plain")
    monkeypatch.setattr(mx.nd, "load", lambda name: load(Path(name).read_text()))
    close(mx.model.load_checkpoint(prefix, 1)[1]["fc_weight"], weights(module)["fc_weight"])
