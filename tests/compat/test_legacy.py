"""`legacy()` cannot be undone, so it is only called in other interpreters."""

import numpy as np
import pytest
from models import python, run_code

from mxfix.compat.failures import missed_by

aliases_are_gone = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "1.24.0", reason="NumPy still has them")


def test_old_code_runs_and_nothing_that_exists_is_replaced(tmp_path):
    code = """
        import os, pickle
        import mxfix, numpy as np
        before = dict(vars(np))
        mxfix.legacy()
        mxfix.legacy()
        assert all(vars(np)[name] is value for name, value in before.items())

        from numpy import *
        assert (np.float, np.int, np.object, np.str, np.complex) == (float, int, object, str, complex)
        assert np.ones(1, np.bool).dtype == "bool" and np.float_ is np.float64 and isnan(NaN) and np.NINF < 0
        assert pickle.loads(pickle.dumps(np.product))([2, 3]) == 6 and np.asscalar(np.ones(1)) == 1
        assert np.asfarray([1]).dtype == "float64" and issubclass(np.VisibleDeprecationWarning, Warning)
        assert np.lib.pad([1], 1, "constant").tolist() == [0, 1, 0]

        import distutils.dir_util, distutils.spawn, distutils.util
        from distutils.version import LooseVersion
        assert LooseVersion("1.9.1") < "1.10" and distutils.util.strtobool("Yes") == 1
        distutils.dir_util.mkpath("old/inner")
        open("old/inner/file", "w").close()
        assert distutils.dir_util.copy_tree("old", "new") == [os.path.join("new", "inner", "file")]
        assert distutils.spawn.find_executable("file", os.path.join("new", "inner")).endswith("file")
        distutils.dir_util.remove_tree("old")
        print(os.listdir("."))
    """
    assert run_code(code, cwd=tmp_path) == "['new']\n"


def test_numpy_is_left_for_the_program_to_import():
    code = "import sys, mxfix; mxfix.legacy(); print('numpy' in sys.modules); import numpy; print(numpy.float(2))"
    assert run_code(code) == "False\n2.0\n"


@aliases_are_gone
def test_run_names_the_flag_and_the_flag_helps(tmp_path):
    (tmp_path / "old.py").write_text("import numpy as np\nprint(np.float(2))")
    failed = python("-m", "mxfix", "run", "old.py", cwd=tmp_path)
    assert (failed.returncode, "--legacy" in failed.stderr.splitlines()[-1]) == (1, True)
    assert python("-m", "mxfix", "run", "--legacy", "old.py", cwd=tmp_path).stdout == "2.0\n"


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "1.16.3", reason="np.load still unpickles")
@pytest.mark.parametrize(
    ("lines", "where"),
    [
        (["np.save('a.npy', [{}])", "np.load('a.npy')"], "the np.load at"),
        (["np.savez('a.npz', x=[{}])", "np.load('a.npz')['x']"], "the archive which is read at"),
        (["np.savez('a.npz', x=[{}])", "dict(np.load('a.npz').items())"], "the archive which is read at"),
        (["", "raise ValueError('allow_pickle')"], None),
    ],
)
def test_run_names_the_line_at_which_numpy_refuses_a_pickle(tmp_path, lines, where):
    (tmp_path / "resume.py").write_text("\n".join(["import numpy as np", *lines]))
    result = python("-m", "mxfix", "run", "resume.py", cwd=tmp_path)
    advice = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and advice.startswith("mxfix:") == bool(where)
    assert not where or (where in advice and "allow_pickle=True" in advice and advice.endswith("resume.py:3."))


@aliases_are_gone
@pytest.mark.parametrize(
    ("code", "missed"),
    [
        ("np.int", "np.int"),
        ("from numpy import asscalar", "np.asscalar"),
        ("try: np.float\nexcept AttributeError: raise ImportError('this library needs MXNet')", "np.float"),
        ("raise ModuleNotFoundError(name='distutils')", "distutils"),
        ("np.flaot", None),
        ("import no_such_module", None),
    ],
)
def test_the_flag_is_named_only_for_what_it_puts_back(code, missed):
    with pytest.raises((AttributeError, ImportError)) as failure:
        exec(code, {"np": np})
    assert missed_by(failure.value) == missed
