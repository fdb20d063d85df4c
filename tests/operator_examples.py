"""One example of each operator in the table."""

from mxfix.host.registry import registered

X, IMAGE = (2, 3, 4), (2, 2, 4, 4)
WINDOW = {"kernel": (3, 3), "num_filter": 2}
# The attributes and input shapes with which each operator is run; None is a shape that MXNet infers. An operator
# that is not listed takes inputs of shape X and needs no attribute but `scalar`.
EXAMPLES = {
    "Activation": ({"act_type": "tanh"}, X),
    "clip": ({"a_min": 0.3, "a_max": 0.6}, X),
    "smooth_l1": ({"scalar": 1}, X),
    "Cast amp_cast": ({"dtype": "float32"}, X),
    "LeakyReLU": ({"act_type": "prelu"}, X, None),
    "add_n Concat stack": ({"num_args": 2}, X, X),
    "BatchNorm BatchNorm_v1 _contrib_BatchNormWithReLU": ({}, IMAGE, None, None, None, None),
    "_contrib_SyncBatchNorm": ({"key": "a"}, IMAGE, None, None, None, None),
    "LayerNorm InstanceNorm": ({}, X, None, None),
    "LRN": ({"nsize": 3}, IMAGE),
    "Embedding": ({"input_dim": 5, "output_dim": 2}, X, None),
    "one_hot": ({"depth": 5}, X),
    "Reshape": ({"shape": (4, -1)}, X),
    "expand_dims reverse": ({"axis": 1}, X),
    "squeeze": ({"axis": 1}, (2, 1, 4)),
    "reshape_like": ({}, X, (6, 4)),
    "SwapAxis": ({"dim1": 1}, X),
    "slice": ({"begin": (0, 1), "end": (2, 3)}, X),
    "slice_axis": ({"axis": 1, "begin": 1, "end": 3}, X),
    "slice_like": ({}, X, (2, 2, 2)),
    "SliceChannel": ({"num_outputs": 3}, X),
    "_split_v2": ({"indices": (), "sections": 3}, X),
    "broadcast_to": ({"shape": X}, (2, 1, 4)),
    "broadcast_axis": ({"axis": 1, "size": 3}, (2, 1, 4)),
    "broadcast_like": ({}, (2, 1, 4), X),
    "tile": ({"reps": (1, 2)}, X),
    "repeat": ({"repeats": 2}, X),
    "sum mean max min prod norm nansum nanprod argmax argmin": ({"axis": 1}, X),
    "pick": ({}, X, (2, 3)),
    "take gather_nd": ({}, X, (2, 2)),
    "batch_take": ({}, (2, 3), (2,)),
    "scatter_nd": ({"shape": (3,)}, (1,), (1, 1)),
    "softmax": ({}, X),
    "Convolution Convolution_v1": (WINDOW, IMAGE, None, None),
    "Deconvolution": (WINDOW, IMAGE, None),
    "Pooling Pooling_v1": ({"kernel": (2, 2), "pool_type": "max"}, IMAGE),
    "Pad": ({"mode": "edge", "pad_width": (0, 0, 0, 0, 1, 1, 1, 1)}, IMAGE),
    "UpSampling": ({"scale": 2, "sample_type": "nearest", "num_args": 1}, IMAGE),
    "FullyConnected": ({"num_hidden": 5}, X, None, None),
    "dot": ({}, (2, 3), (3, 4)),
    "batch_dot": ({"transpose_b": True}, X, X),
    "SequenceLast SequenceMask SequenceReverse": ({"use_sequence_length": True}, X, (3,)),
    "RNN": ({"mode": "lstm", "state_size": 2, "num_layers": 1}, X, None, None, None),
    "SoftmaxOutput Softmax SVMOutput softmax_cross_entropy": ({}, (2, 3), (2,)),
    "CTCLoss _contrib_CTCLoss": ({}, (4, 2, 3), (2, 1)),
    "IdentityAttachKLSparseReg": ({}, (2, 3), None),
    "_zeros _ones _random_normal _random_uniform": ({"shape": X},),
    "_sample_multinomial": ({"shape": (50,)}, (2, 2)),
    "_full": ({"shape": X, "value": 2},),
    "_arange": ({"start": 0, "stop": 4},),
    "_ravel_multi_index": ({"shape": (3, 4)}, (2, 3)),
    "_unravel_index": ({"shape": (3, 4)}, (2,)),
    "Crop": ({"h_w": (2, 2), "num_args": 1}, IMAGE),
    "_contrib_AdaptiveAvgPooling2D": ({"output_size": (2, 2)}, IMAGE),
    "_contrib_BilinearResize2D": ({"height": 3, "width": 3}, IMAGE),
    "depth_to_space space_to_depth": ({"block_size": 2}, (2, 4, 4, 4)),
    "GridGenerator": ({"transform_type": "affine", "target_shape": (3, 3)}, (2, 6)),
    "SpatialTransformer": (
        {"transform_type": "affine", "sampler_type": "bilinear", "target_shape": (3, 3)},
        IMAGE,
        (2, 6),
    ),
    "_contrib_DeformableConvolution": ({"kernel": (1, 1), "num_filter": 2}, IMAGE, IMAGE, None, None),
    "softmin": ({}, X),
    "BilinearSampler": ({}, IMAGE, IMAGE),
    "_rnn_param_concat _npi_concatenate": ({"num_args": 2}, X, X),
    "amp_multicast": ({"num_outputs": 2}, X, X),
    "cast_storage": ({"stype": "default"}, X),
    "moments": ({"axes": (1,)}, X),
    "_linalg_gemm2": ({"transpose_b": True}, X, X),
    "GroupNorm": ({}, X, None, None),
    "_image_normalize": ({"mean": (0.5,), "std": (2,)}, (3, 4, 4)),
    "ROIPooling _contrib_ROIAlign": ({"pooled_size": (2, 2), "spatial_scale": 1}, IMAGE, (1, 5)),
    "_contrib_PSROIPooling": ({"pooled_size": 1, "spatial_scale": 1, "output_dim": 2}, IMAGE, (1, 5)),
    "_contrib_Proposal _contrib_MultiProposal": ({"scales": (1,), "ratios": (1,)}, (1, 2, 4, 4), (1, 4, 4, 4), (1, 3)),
    "_contrib_DeformablePSROIPooling": (
        {"pooled_size": 1, "group_size": 1, "spatial_scale": 1, "output_dim": 2, "no_trans": True},
        IMAGE,
        (1, 5),
    ),
    "_contrib_index_copy": ({}, (3, 4), (1,), (1, 4)),
    "_contrib_box_decode": ({}, X, (1, 3, 4)),
    "_contrib_box_nms": ({}, (2, 3, 6)),
    "_contrib_MultiBoxPrior": ({"steps": (-1, -1)}, IMAGE),
    "_contrib_MultiBoxTarget": ({}, (1, 3, 4), (2, 1, 5), (2, 2, 3)),
    "_contrib_box_encode": ({}, (2, 3), (2, 3), X, (2, 1, 4), (4,), (4,)),
    "_contrib_MultiBoxDetection": ({}, (2, 2, 3), (2, 12), (1, 3, 4)),
    "_contrib_interleaved_matmul_selfatt_qk": ({"heads": 1}, (2, 3, 6)),
    "_contrib_interleaved_matmul_selfatt_valatt": ({"heads": 1}, (2, 3, 6), (3, 2, 2)),
    "_contrib_interleaved_matmul_encdec_qk": ({"heads": 1}, (2, 3, 2), X),
    "_contrib_interleaved_matmul_encdec_valatt": ({"heads": 1}, X, (3, 2, 2)),
    "_contrib_quantize": ({}, X, (1,), (1,)),
}
EXAMPLES = {op: example for names, example in EXAMPLES.items() for op in names.split()}
# These need a subgraph, sparse or quantized arrays, or a plugin.
NOT_RUN = ("_foreach", "_sg_mkldnn_conv", "_sg_mkldnn_fully_connected", "_contrib_SparseEmbedding", "WarpCTC")
NOT_RUN += ("_square_sum", "_contrib_dequantize", "_contrib_requantize")


def example_of(op):
    """The attributes, and the shape of each input."""
    if op in EXAMPLES:
        return EXAMPLES[op][0], list(EXAMPLES[op][1:])
    count = sum(kind.startswith("NDArray") for kind in registered(op).arguments.values())
    return ({"scalar": 0.5} if op.endswith("_scalar") else {}), [X] * count
