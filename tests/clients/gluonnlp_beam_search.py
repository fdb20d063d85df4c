"""Searches with a random language model, by both of GluonNLP's samplers. The hybrid one is a `while_loop`."""

import gluonnlp
import mxnet as mx

WORDS, WIDTH, ROWS, BEAMS = 12, 6, 2, 3


class Decoder(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.embedding = mx.gluon.nn.Embedding(WORDS, WIDTH)
            self.cell = mx.gluon.rnn.LSTMCell(WIDTH, input_size=WIDTH)
            self.scores = mx.gluon.nn.Dense(WORDS, in_units=WIDTH)

    def hybrid_forward(self, F, words, states):
        output, states = self.cell(self.embedding(words), states)
        return F.log_softmax(self.scores(output)), states


class BestScores(mx.gluon.HybridBlock):
    """The sampler's other outputs pass through a `cond` on an integer, which stock MXNet rejects from 1.6."""

    def __init__(self, sampler):
        super().__init__()
        self.sampler = sampler

    def hybrid_forward(self, F, words, states):
        return self.sampler(words, states)[1]


decoder = Decoder()
decoder.initialize(mx.init.Uniform(1))
common = {"beam_size": BEAMS, "decoder": decoder, "eos_id": 0, "max_length": 5}
start = mx.nd.array([1, 2]), [mx.nd.random.uniform(shape=(ROWS, WIDTH)) for _ in range(2)]

hybrid = BestScores(gluonnlp.model.HybridBeamSearchSampler(batch_size=ROWS, vocab_size=WORDS, **common))
hybrid.hybridize()
hybrid_scores = hybrid(*start)
_, stepwise_scores, _ = gluonnlp.model.BeamSearchSampler(**common)(*start)
assert abs((hybrid_scores - stepwise_scores).asnumpy()).max() < 1e-4
