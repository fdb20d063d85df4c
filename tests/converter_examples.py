"""For each ONNX converter, the inputs and the values of each attribute on which it is tried.

An input is written as its sizes. A letter is a size that changes from run to run. In front may stand what it holds:
`ids`, `places` (ids that MXNet does not clip), `lengths`, `steps` (lengths from 1), `positive`, `boxes`, `rois`, or
`weight` for a constant. `?` is a weight whose shape MXNet infers.
"""

from mxfix.graph.operators import OPERATORS

X, IMAGE, FLAG = "b h w", "b 4 h w", [False, True]
TYPES = ["float32", "float64", "int32"]
AXIS = [0, 1, -1]
EXAMPLES = {}


def example(names, *inputs, **attributes):
    for name in names.split():
        listed = {key: each if isinstance(each, list) else [each] for key, each in attributes.items()}
        EXAMPLES.setdefault(name, []).append((inputs, listed))


for name, info in OPERATORS.items():
    if info.scalar:
        example(name, X, scalar=[0.5, -2, 3, 0], is_int=FLAG)
    elif info.arithmetic and name != "add_n":
        example(name, X, "b 1 w" if name.startswith("broadcast") else X)

example("abs ceil cos cosh erf exp floor log reciprocal relu sigmoid sign sin sinh softsign sqrt tan tanh", X)
example("arccos arccosh arcsin arcsinh arctan arctanh negative square rsqrt cbrt rcbrt log2 log10 log1p expm1", X)
example("degrees radians round rint trunc fix logical_not _contrib_round_ste _contrib_sign_ste", X)
example("_contrib_div_sqrt_dim _copy BlockGrad zeros_like ones_like shape_array size_array Flatten", X)
example("_grad_add _identity_with_attr_like_rhs", X, X)
example("add_n", X, X, X, num_args=3)
example("_contrib_gradientmultiplier", X, scalar=[2, -1], is_int=FLAG)
example("smooth_l1", X, scalar=[1, 2])
example("Cast", X, dtype=[*TYPES, "float16", "int64"])
example("amp_cast", X, dtype=["float32", "float16"])
example("amp_multicast", X, X, num_outputs=2, cast_narrow=FLAG)
example("cast_storage", "b w", stype=["default", "csr", "row_sparse"])
example("Dropout", X, p=[0, 0.5], axes=[(), (1,)])
example("Activation", X, act_type=["relu", "sigmoid", "softrelu", "softsign", "tanh"])
example("LeakyReLU", X, act_type=["elu", "gelu", "leaky", "rrelu", "selu"], slope=[0.25, 2])
example("LeakyReLU", X, act_type="rrelu", lower_bound=[0.1, 0.2], upper_bound=[0.3, 0.9])
for shapes in [(IMAGE, "4"), (IMAGE, "1"), ("b 4", "4"), ("b 4 4", "4")]:
    example("LeakyReLU", *shapes, act_type="prelu")
example("hard_sigmoid", X, alpha=[0.2, -1], beta=[0.5, 0])
example("clip", X, a_min=[-1, 0.5], a_max=[1, 3.4028234663852886e38])
example("where", X, X, X)
example("where", "b", X, X)

example("_contrib_arange_like", X, start=[0, 2], step=[1, -3], repeat=[1, 2], axis=[None, *AXIS])
# These take their shapes from a reader, which the test adds.
example("_zeros _ones", shape=[(0, 3), (0, 0), ()], dtype=TYPES)
example("_full", shape=[(0, 3), (0, 0)], dtype=TYPES, value=[2, -0.5])
example("_arange", start=[0, 2], stop=[None, 9], step=[1, 2], repeat=[1, 2], infer_range=FLAG, dtype=TYPES)
example("_random_uniform", low=[0, -3], high=[1, 5], shape=[(40, 50), (3000,)], dtype=["float32", "float64"])
example("_random_normal", loc=[0, -3], scale=[1, 5], shape=[(40, 50), (3000,)], dtype=["float32", "float64"])
example("_random_uniform_like", "b 999", low=[0, -3], high=[1, 5])
example("_random_normal_like", "b 999", loc=[0, -3], scale=[1, 5])
example("_sample_multinomial", "chances: 3000 w", shape=[(), (2,), (2, 3)], dtype=["int32", "float32"])

AXES = [None, 0, -1, (0, 2), (0, 1, 2)]
example("sum mean max min nansum", X, axis=AXES, keepdims=FLAG, exclude=FLAG)
example("prod", "b 2 2", axis=AXES, keepdims=FLAG, exclude=FLAG)
example("_square_sum", "sparse: b w", axis=[0, 1], keepdims=FLAG)
example("norm", X, ord=[1, 2], axis=AXES[:4], keepdims=FLAG)
example("norm", X, axis=1, out_dtype="float32")
example("moments", X, axes=AXES[1:], keepdims=FLAG)
for shape in (X, "w"):
    example("argmax argmin", shape, axis=[0, -1], keepdims=FLAG)
    example("_np_cumsum", shape, axis=[None, 0, len(shape.split()) - 1], dtype=[None, "float64"])
example("argmax_channel", "b w")
example("sort", X, axis=[None, *AXIS], is_ascend=FLAG)
example("argsort", X, axis=AXIS, is_ascend=FLAG, dtype=TYPES)
example("argsort", "b 4", axis=None)
example("topk", X, axis=AXIS, k=[0, 1, 2], ret_typ=["both", "indices", "mask", "value"], is_ascend=FLAG, dtype=TYPES)
example("topk", "b 4", axis=None, k=3, ret_typ=["both", "mask"])
example("softmax log_softmax softmin", X, axis=AXIS, temperature=[None, 0.1, 3], dtype=[None, "float64"])
example("softmax", X, "lengths: b h", axis=[-1, 2], temperature=[None, 0.1], use_length=True)
example("softmax", "b w h", "lengths: b h", axis=1, temperature=[None, 3], use_length=True)
example("SoftmaxActivation", X, mode=["instance", "channel"])

CODES = [(0, -1), (-1,), (0, -3, -2), (-3, -3), (0, -4, -1, 2, 0, 0), (-1, 0, 0), (-2,), (0, 2, -1)]
example("Reshape", IMAGE, shape=CODES)
example("Reshape", IMAGE, shape=[(-1, 0), (-2, -3, 0), (0, 0, -1)], reverse=FLAG)
example("reshape_like", X, "w h b")
example("reshape_like", IMAGE, "b 2 2 3", lhs_begin=[1, -3], lhs_end=[2, -2], rhs_begin=[1, -3], rhs_end=[3, -1])
example("expand_dims", X, axis=[*AXIS, 3, -4])
example("squeeze", "b 1 w 1", axis=[None, 1, -1, (1, 3)])
example("squeeze", "1 1", axis=[None, 0])
example("transpose", X, axes=[(), (1, 0, 2), (2, 0, 1)])
example("SwapAxis", X, dim1=AXIS, dim2=[0, 2])
example("reverse", X, axis=[0, 2, (0, 1)])
example("slice", X, begin=[(0, 1), (None, -3)], end=[(2, None), (None, -1)], step=[(), (1, 2), (None, None)])
example("slice", X, begin=[(None, None, -1), (1, 3, 4)], end=[(None, None, None), (None, 0, -4)], step=(-1, -2, -1))
example("slice_axis", X, axis=[1, -1], begin=[0, 1, -5], end=[None, -1, 4])
example("slice_like", X, "2 b 3", axes=[(), (1,), (0, -1)])
example("Crop", IMAGE, num_args=1, offset=[(0, 0), (1, 2)], h_w=[(2, 3), (3, 2)], center_crop=FLAG)
example("Crop", IMAGE, "b 1 b 3", num_args=2, offset=[(0, 0), (1, 2)], center_crop=FLAG)
example("SliceChannel", "b 4 4", num_outputs=[1, 2], axis=[1, -1])
example("SliceChannel", "b 4 4", num_outputs=4, axis=[1, -1], squeeze_axis=FLAG)
example("_split_v2", X, indices=[(0, 1), (0, 2, 3)], axis=[1, -1])
example("_split_v2", X, indices=(), sections=[2, 4], axis=[1, -1])
example("_split_v2", "b 4 4", indices=(), sections=4, axis=[1, -1], squeeze_axis=FLAG)
example("Concat _rnn_param_concat", X, X, num_args=2, dim=AXIS)
example("stack", X, X, num_args=2, axis=[*AXIS, 3])
example("broadcast_to", "b 1 1", shape=[(0, 3, 0), (0, 2, 5)])
example("broadcast_axis", "b 1 1", axis=[1, 2], size=[3, 1])
example("broadcast_axis", "1 h 1", axis=(0, 2), size=(3, 2))
example("broadcast_like", "b 1 1", X)
example("broadcast_like", "b 1 1", "h w", lhs_axes=[(1, 2), (-1, 1)], rhs_axes=[(0, 1), (-1, 0)])
example("tile", X, reps=[(2,), (2, 1, 3), (2, 1, 1, 2), ()])
example("repeat", X, repeats=[1, 3], axis=[None, *AXIS])
example("depth_to_space", "b 8 h w", block_size=[1, 2])
example("space_to_depth", "b h 4 6", block_size=[1, 2])
WIDTHS = [(0, 0, 0, 0, 1, 2, 3, 0), (0, 0, 0, 0, 0, 0, 1, 1)]
example("Pad", IMAGE, mode=["constant", "edge", "reflect"], pad_width=WIDTHS, constant_value=[0, -2])
example("Pad", "b 2 3 h w", mode=["constant", "edge", "reflect"], pad_width=(0, 0, 0, 0, 1, 2, 0, 1, 2, 0))

example("Embedding", "ids: b h", "?", input_dim=[3, 7], output_dim=[1, 4], dtype=["float32", "float64"])
example("_contrib_SparseEmbedding", "places: b h", "sparse: 7 4", input_dim=7, output_dim=4, dtype="float32")
example("take", X, "ids: b 2", axis=AXIS, mode=["clip", "wrap"])
example("take", X, "places: b 2", axis=AXIS, mode="raise")
example("pick", X, "ids: b h", axis=[2, -1], keepdims=FLAG, mode=["clip", "wrap"])
example("pick", X, "ids: b 1 w", axis=1, keepdims=FLAG)
example("pick", "w", "ids: 1", axis=0, keepdims=FLAG)
example("batch_take", "b w", "whole: b")
for shape in ("places: 2 h", "places: 3 b h", "places: 1 w"):
    example("gather_nd", X, shape)
example("one_hot", "ids: b h", depth=[1, 4], on_value=[1, 2.5], off_value=[0, -1], dtype=TYPES)
example("SequenceMask", "w b h", "lengths: b", use_sequence_length=True, axis=0, value=[0, -3])
example("SequenceMask", "b w", "lengths: b", use_sequence_length=True, axis=1)
example("SequenceLast", "w b h", "steps: b", use_sequence_length=True, axis=0)
example("SequenceLast", "b w", "steps: b", use_sequence_length=True, axis=1)
example("SequenceReverse", "w b h", "steps: b", use_sequence_length=True)
example("SequenceMask SequenceLast", X, use_sequence_length=False, axis=[0, 1])
example("SequenceReverse", X, use_sequence_length=False)

for shape in ("b 4", "b 3 4", "4"):
    example("FullyConnected", shape, "?", "?", num_hidden=[1, 5], flatten=FLAG)
    example("FullyConnected", shape, "?", num_hidden=3, no_bias=True, flatten=FLAG)
example("dot", "4 4", "4 4", transpose_a=FLAG, transpose_b=FLAG)
example("dot", "w h w", "w b w", transpose_a=FLAG, transpose_b=FLAG)
example("dot", X, "w 3")
example("dot", X, "w")
example("dot", "w", "w")
example("batch_dot", "b w w", "b w w", transpose_a=FLAG, transpose_b=FLAG)
example("batch_dot", "b 2 h w", "b 2 h w", transpose_b=True)
example("_linalg_gemm2", "b w w", "b w w", transpose_a=FLAG, transpose_b=FLAG, alpha=[1, -0.5])
example("_contrib_interleaved_matmul_selfatt_qk", "h b 12", heads=[1, 2])
example("_contrib_interleaved_matmul_encdec_qk", "h b 4", "w b 8", heads=[1, 2])
for heads in (1, 2):
    example("_contrib_interleaved_matmul_selfatt_valatt", "h 3 12", f"{3 * heads} h h", heads=heads)
    example("_contrib_interleaved_matmul_encdec_valatt", "w 3 8", f"{3 * heads} h w", heads=heads)
STATISTICS, EPS = ("4", "4", "4", "positive: 4"), [0.001, 0.5]
for shape in (IMAGE, "b 4"):
    example("BatchNorm BatchNorm_v1 _contrib_BatchNormWithReLU", shape, *STATISTICS, eps=EPS, fix_gamma=FLAG)
    example("_contrib_SyncBatchNorm", shape, *STATISTICS, eps=EPS, fix_gamma=FLAG, key="a")
example("BatchNorm", "4 h 4 4", *STATISTICS, axis=[0, 2, -1], fix_gamma=FLAG)
example("LayerNorm", "b 4 4 4", "4", "4", axis=[1, 2, -1, -2], eps=EPS)
example("InstanceNorm", IMAGE, "4", "4", eps=EPS)
example("GroupNorm", IMAGE, "?", "?", num_groups=[1, 2, 4], eps=EPS)
example("L2Normalization", IMAGE, mode=["instance", "channel", "spatial"], eps=[1e-10, 0.5])
example("LRN", IMAGE, nsize=[3, 5], alpha=[1e-4, 0.5], beta=[0.75, 1], knorm=[2, 1])

WINDOW = {"kernel": [(3, 3), (2, 1)], "stride": [(), (2, 3)], "pad": [(), (1, 0), (2, 2)]}
FILTERS = {**WINDOW, "dilate": [(), (2, 1)], "num_filter": [2, 4], "num_group": [1, 2], "layout": [None, "NCHW"]}
example("Convolution Convolution_v1", IMAGE, "?", "?", no_bias=False, **FILTERS)
example("Convolution Convolution_v1", IMAGE, "?", no_bias=True, kernel=(1, 1), num_filter=2)
example("Deconvolution", IMAGE, "?", "?", no_bias=False, **FILTERS)
example("Deconvolution", IMAGE, "?", no_bias=True, kernel=(3, 3), stride=(2, 2), num_filter=2, adj=[(0, 0), (1, 0)])
# With MKLDNN, the operator runs only if its `pad` gives the target's shape too.
example(
    "Deconvolution",
    "b 4 4 5",
    "?",
    kernel=(3, 3),
    stride=2 * (2,),
    pad=(1, 1),
    num_filter=2,
    target_shape=[(0, 0), (7, 9)],
)
for operator, inputs in [("Convolution", "??"), ("Deconvolution", "?")]:
    example(operator, "b 4 w", *inputs, kernel=(3,), stride=[(), (2,)], pad=[(), (1,)], num_filter=2)
example("Convolution", "b 2 3 h w", "?", "?", kernel=(2, 3, 1), pad=(1, 0, 0), num_filter=2)
POOLS = {"pool_type": ["max", "avg", "sum"], "pooling_convention": ["valid", "full"]}
for convention in ("valid", "full"):
    for kind in ("max", "avg", "sum"):
        example("Pooling", IMAGE, pool_type=kind, pooling_convention=convention, **WINDOW)
        example("Pooling_v1", IMAGE, pool_type=kind, pooling_convention=convention, **{**WINDOW, "kernel": (3, 3)})
    example("Pooling", IMAGE, pool_type="avg", pooling_convention=convention, count_include_pad=FLAG, **WINDOW)
    example("Pooling", IMAGE, pool_type="lp", pooling_convention=convention, p_value=[1, 2, 3], **WINDOW)
example("Pooling Pooling_v1", IMAGE, kernel=(1, 1), global_pool=FLAG, **POOLS)
example("Pooling", IMAGE, global_pool=True, pool_type="lp", p_value=[1, 2, 3])
example("Pooling", "b h w 4", kernel=(2, 3), stride=(2, 2), layout="NHWC", global_pool=FLAG, **POOLS)
example("Pooling", "b 4 w", kernel=[(2,), (3,)], stride=[(1,), (2,)], pad=[(0,), (1,)], **POOLS)
example("Pooling", "b 2 3 h w", kernel=(2, 3, 2), stride=(2, 3, 2), pad=[(), (0, 1, 0)], **POOLS)

example("UpSampling", IMAGE, num_args=1, sample_type="nearest", scale=[1, 2, 3])
example(
    "UpSampling", "b 2 4 6", "b 2 2 3", num_args=2, sample_type="nearest", scale=3, multi_input_mode=["concat", "sum"]
)
example("UpSampling", IMAGE, "?", num_args=2, sample_type="bilinear", scale=[2, 3], num_filter=4)
RESIZE = "_contrib_BilinearResize2D"
example(RESIZE, IMAGE, height=[1, 4, 13], width=[1, 3, 16], align_corners=FLAG)
example(RESIZE, IMAGE, scale_height=[0.5, 2.3], scale_width=[0.7, 2], mode=["size", "odd_scale"], align_corners=FLAG)
example(RESIZE, IMAGE, mode=["to_even_down", "to_even_up", "to_odd_down", "to_odd_up"], align_corners=FLAG)
example(RESIZE, IMAGE, "b 1 w 9", mode="like", align_corners=FLAG)
example("_contrib_AdaptiveAvgPooling2D", IMAGE, output_size=[(), (1,), (3,), (2, 4), (1, 9)])
REGIONS = {"pooled_size": [(1, 1), (2, 3)], "spatial_scale": [1, 0.5]}
example("ROIPooling", IMAGE, "rois: w 5", **REGIONS)
example("_contrib_ROIAlign", IMAGE, "rois: w 5", sample_ratio=[-1, 2], **REGIONS)

ANCHORS = {"sizes": [(1,), (0.2, 0.5)], "ratios": [(1,), (2, 1, 0.5)], "offsets": [(0.5, 0.5), (0, 0.25)]}
example("_contrib_MultiBoxPrior", IMAGE, clip=FLAG, steps=[(-1, -1), (0.1, 0.3)], **ANCHORS)
SPREADS = {f"std{at}": [1, 0.1 * (at + 1)] for at in range(4)}
example("_contrib_box_decode", "b w 4", "boxes: 1 w 4", clip=[-1, 0.5], format=["center", "corner"], **SPREADS)
SUPPRESSION = {"overlap_thresh": [0.5, 0.1, 0, 2], "valid_thresh": [0, -9, 0.3], "topk": [-1, 0, 5, 400]}
FORMATS = {"in_format": ["corner", "center"], "out_format": ["corner", "center"]}
for shape in ("boxes: b n 6", "boxes: n 6", "boxes: b 2 n 6", "b n 6"):
    example("_contrib_box_nms", shape, id_index=[-1, 0], background_id=[-1, 1], force_suppress=FLAG, **SUPPRESSION)
example("_contrib_box_nms", "boxes: b n 7", coord_start=3, score_index=2, id_index=[0, 1], **FORMATS)
example("_contrib_box_nms", "b n 6", coord_start=[0, 1], score_index=5, **FORMATS)
DETECTION = {"threshold": [0.01, 0.6], "nms_threshold": [0.5, 0.1, 0, 1], "nms_topk": [-1, 5, 400], "clip": FLAG}
VARIANCES = [(0.1, 0.1, 0.2, 0.2), (0.3, 0.1, 0.1, 0.3)]
example(
    "_contrib_MultiBoxDetection",
    "b 4 30",
    "b 120",
    "boxes: 1 30 4",
    force_suppress=FLAG,
    variances=VARIANCES,
    **DETECTION,
)

RECURRENT = {"state_size": [2, 3], "num_layers": [1, 3], "bidirectional": FLAG, "state_outputs": FLAG, "p": [0, 0.5]}
example("RNN", "h 3 4", "?", "?", mode=["gru", "rnn_relu", "rnn_tanh"], **RECURRENT)
example("RNN", "h 3 4", "?", "?", "?", mode="lstm", **RECURRENT)
# MXNet crashes on a projection without the final states.
example("RNN", "h 3 4", "?", "?", "?", mode="lstm", projection_size=[1, 2], **{**RECURRENT, "state_outputs": True})
