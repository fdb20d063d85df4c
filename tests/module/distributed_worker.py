"""One process of the distributed test. The scheduler and the server never return from importing MXNet."""

import json
import sys

import mxfix

# isort: split
import mxnet as mx
from models import Batches, batch, language_model, ready, refused, two_heads, weights, words

folder, keys_are_right = sys.argv[1], sys.argv[2] == "right"
kvstore = mx.kv.create("dist_sync")
lengths = [[6, 3, 4, 6], [4, 6, 3]][kvstore.rank]
keys = lengths if keys_are_right or kvstore.rank == 0 else [3, 4, 6]
examples = [words(4, length, seed + 10 * kvstore.rank) for seed, length in enumerate(lengths)]
source = Batches([batch(x, x, key) for x, key in zip(examples, keys)], batch_size=4)

module = ready(mx.mod.BucketingModule(language_model, 6), (4, 6), (4, 6))
evened = mx.io.ResizeIter(source, 4)
module.fit(evened, kvstore=kvstore, optimizer="adam", num_epoch=2, eval_metric=mx.metric.Perplexity(None))
mx.nd.waitall()  # the servers have one optimizer, and the next module must not replace it before the last step

heads = ready(mx.mod.BucketingModule(two_heads, "both"), (4, 5, 3), (4, 1))
heads.init_optimizer(kvstore)
heads.switch_bucket("left", [("data", (4, 5, 3))], [("label", (4, 1))])
mx.callback.module_checkpoint(module, f"{folder}/model{kvstore.rank}", save_optimizer_states=True)(0)
module.set_params({name: array + 1 for name, array in module.get_params()[0].items()}, {})
with refused("kvstore"):
    module.update()

result = {
    "weights": {name: value.tolist() for name, value in weights(module).items()},
    "causes": sorted({each["cause"] for each in mxfix.report().to_dict()["causes"]}),
}
with open(f"{folder}/{kvstore.rank}.json", "w") as stream:
    json.dump(result, stream)
