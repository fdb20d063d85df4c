"""A predictor behind threads, forks and copies, and with fused operators."""

import copy
import json
import multiprocessing
import pickle
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import mxnet as mx
import pytest
from models import draw, needs, refused, run_code
from oracles import assert_close, weights_for, written
from test_serving import serving, tagger, words

import mxfix
from mxfix import Predictor

S = mx.sym


def megabytes():
    with open("/proc/self/statm") as numbers:
        return int(numbers.read().split()[1]) * 4096 / 1e6


def test_memory_is_level_behind_a_server_that_starts_a_thread_for_each_request():
    predictor, weights = serving(tagger)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            answer = predictor(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer.tolist()).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(ids):
        with opener.open(f"http://127.0.0.1:{server.server_port}", json.dumps(ids.tolist()).encode(), 30) as reply:
            return json.load(reply)

    requests = [words(2, length) for length in (3, 5, 8, 4)]
    right = [written(tagger(ids.shape[1]), weights, data=ids) for ids in requests]
    try:
        with ThreadPoolExecutor(4) as clients:
            list(clients.map(post, requests * 3))
            before = megabytes()
            answers = list(clients.map(post, requests * 25))
    finally:
        server.shutdown()
        server.server_close()
    assert megabytes() - before < 100  # each thread that calls MXNet itself would leave 5 MB
    for answer, expected in zip(answers, right * 25):
        assert_close(answer, expected)


SCRIPT = """
import mxfix, mxnet as mx, numpy as np, os, signal, threading, time
predictor = mxfix.Predictor(mx.sym.tanh(mx.sym.var("data")), {})
request = np.ones((2, 3))
"""


def test_a_child_that_is_forked_during_a_request_is_served():
    code = """
def keep_busy():
    while not stop.is_set():
        predictor(request)
        is_busy.set()

def ask_on_a_thread():
    answers = []
    thread = threading.Thread(target=lambda: answers.append(predictor(request)))
    thread.start()
    thread.join()
    return answers[0]

stop, is_busy = threading.Event(), threading.Event()
thread = threading.Thread(target=keep_busy)
thread.start()
for _ in range(4):
    is_busy.clear()
    is_busy.wait()
    child = os.fork()
    if not child:
        signal.alarm(20)
        os._exit(int(not np.allclose([predictor(request), ask_on_a_thread()], np.tanh(1))))
    print("status", os.waitpid(child, 0)[1])
stop.set()
thread.join()
"""
    assert run_code(SCRIPT + code).count("status 0") == 4


def test_a_thread_is_served_after_the_main_thread_has_ended():
    code = """
def late():
    threading.main_thread().join()
    print("served", predictor(request).shape)

first = threading.Thread(target=predictor, args=[request])
first.start()
first.join()
threading.Thread(target=late).start()
"""
    assert "served (2, 3)" in run_code(SCRIPT + code)


def mean_of(length):
    return S.sum(S.reshape(tagger(length), (-1, length, 5)), axis=1) / length


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_has_the_buckets_and_options_of_its_original(copied):
    weights, ids = weights_for(mean_of(5), data=(2, 5)), words(3, 9)
    buckets = copied(Predictor({5: mean_of(5), 7: mean_of(7)}, weights))
    assert_close(buckets(ids), written(mean_of(9), weights, data=ids))
    layer = copied(copied(Predictor(tagger(5), weights, "embed", {"data": (2, 5)}, mx.cpu(1))))
    assert_close(layer(ids), weights["embed_weight"].asnumpy()[ids])


def test_a_pickle_holds_no_object_of_mxfix_but_the_predictor_and_names_its_format():
    predictor, _ = serving(tagger)
    assert pickle.dumps(predictor, 0).count(b"mxfix") == 1
    with refused("format 2", error=mxfix.CheckpointError):
        copy.copy(predictor).__setstate__({**predictor.__getstate__(), "version": 2})


def test_a_pool_of_processes_maps_a_predictor():
    predictor, weights = serving(tagger)
    requests = [words(1, 4), words(2, 7)]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        answers = pool.map(predictor, requests, 2)
    for answer, ids in zip(answers, requests):
        assert_close(answer, written(tagger(ids.shape[1]), weights, data=ids))


def residual(shares):
    data = S.var("data")
    first = S.Convolution(data, kernel=(3, 3), pad=(1, 1), num_filter=4, name="first")
    inner = S.clip(S.BatchNorm(first, fix_gamma=False, name="norm"), 0, 6)
    both = S.Convolution(inner, kernel=(1, 1), num_filter=4, name="second") + data
    return S.Group([S.Activation(both, "relu"), first * 2 if shares else S.mean(both, axis=(2, 3))])


@needs(1, 8)
@pytest.mark.parametrize("shares", [False, True])
def test_fused_operators_give_the_graph_s_values_at_shapes_in_any_order(shares, monkeypatch):
    weights = weights_for(residual(shares), data=(1, 4, 6, 6))
    predictor = Predictor(residual(shares), weights)
    requests = [draw(1 + side % 2, 4, side, 9) for side in [*range(4, 16), 5, 15, 15, 4]]
    answers = list(map(predictor, requests))
    (program,) = predictor._runner._programs.values()
    assert "_sg_mkldnn_conv" in program._fused._symbol.tojson() and len(program._fused._kept) == 9
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "NONE")
    for request, answer in zip(requests, answers):
        for found, right in zip(answer, written(residual(shares), weights, data=request)):
            assert_close(found, right)
    unfused = Predictor(residual(shares), weights)
    unfused(requests[0])
    assert [each._fused for each in unfused._runner._programs.values()] == [None]


@needs(1, 8)
def test_fused_operators_that_give_other_values_on_the_first_request_are_not_used(monkeypatch):
    def wrongly(symbol, _backend):
        return S.Group([each * 2 for each in symbol])

    monkeypatch.setattr("mxfix.tools.serving.fused.stock_partition", wrongly)
    monkeypatch.setattr("mxfix.subgraphs.partitioning.checking.faults", lambda *_: [])
    weights, data = weights_for(residual(False), data=(1, 4, 6, 6)), draw(1, 4, 6, 6)
    assert_close(Predictor(residual(False), weights)(data)[0], written(residual(False), weights, data=data)[0])
