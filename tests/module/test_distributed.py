import json
import os
import socket
import subprocess
import sys

import numpy as np
from models import ROOT, assert_same_weights

SECONDS = 120


def run_job(folder, keys):
    """A scheduler, a server and two workers, on loopback."""
    folder.mkdir()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = {
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_NODE_HOST": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": str(port),
        "DMLC_NUM_SERVER": "1",
        "DMLC_NUM_WORKER": "2",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
    }
    command = [sys.executable, str(ROOT / "tests" / "module" / "distributed_worker.py"), str(folder), keys]
    roles = ["worker", "worker", "server", "scheduler"]
    processes = [subprocess.Popen(command, env={**os.environ, **settings, "DMLC_ROLE": role}) for role in roles]
    try:
        assert [worker.wait(SECONDS) for worker in processes[:2]] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_wrong_keys_on_one_worker_end_with_the_weights_of_right_ones(tmp_path):
    right, wrong = run_job(tmp_path / "right", "right"), run_job(tmp_path / "wrong", "wrong")
    expected = {name: np.array(value) for name, value in right[0]["weights"].items()}
    for worker in wrong:
        assert_same_weights({name: np.array(value) for name, value in worker["weights"].items()}, expected)
    of_servers = ["states not saved", "weights not in the kvstore", "workers may wait"]
    assert [worker["causes"] for worker in wrong] == [of_servers, [*of_servers, "wrong bucket key"]]
    assert sorted(path.suffix for path in (tmp_path / "right").glob("model0-0001.*")) == [".params"]
