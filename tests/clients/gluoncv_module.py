"""Exports networks of GluonCV with random weights; fine-tunes one as a Module, and serves both at several sizes."""

import gluoncv
import mxnet as mx
import numpy as np


def exported(name, size, **options):
    network = gluoncv.model_zoo.get_model(name, pretrained=False, **options)
    network.initialize(mx.init.Xavier())
    gluoncv.utils.export_block(name, network, data_shape=(3, size, size), preprocess=None, layout="CHW")
    return mx.model.load_checkpoint(name, 0)


def serve(symbol, weights, statistics, shapes):
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", shapes[0])], for_training=False)
    module.set_params(weights, statistics)
    for shape in shapes:
        module.forward(mx.io.DataBatch([mx.nd.random.uniform(shape=shape)]))


scores, weights, statistics = exported("cifar_resnet20_v1", 32)
classifier = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
images = mx.io.NDArrayIter(np.random.rand(4, 3, 32, 32), np.random.randint(0, 10, 4), batch_size=2)
classifier.fit(images, images, arg_params=weights, aux_params=statistics, num_epoch=1)
serve(scores, *classifier.get_params(), [(2, 3, 32, 32), (1, 3, 32, 32), (2, 3, 32, 32)])

detector = exported("yolo3_mobilenet1.0_voc", 64, pretrained_base=False)
serve(*detector, [(1, 3, 64, 64), (1, 3, 96, 64), (1, 3, 64, 64)])
