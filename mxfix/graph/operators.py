"""What mxfix knows of MXNet's operators, in one table.

To teach it another operator, add a row here and an example in `tests/operator_examples.py`. The tests hold each row
against MXNet's registry and against what the operator computes, and write the length into each of its numbers.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from mxfix.graph.op_info import Action, OpInfo, Role, Trait

OPERATORS: dict[str, OpInfo] = {}


def _row(names: str, action: Action, *traits: Trait, inputs: str = "", **fields: Any) -> None:
    roles = tuple(Role[word.upper()] for word in inputs.split())
    OPERATORS.update(dict.fromkeys(names.split(), OpInfo(action, frozenset(traits), roles, **fields)))


def _arithmetic(function: str, elementwise: str, stem: str, *traits: Trait) -> None:
    """The three forms of a function of two values, such as `elemwise_sub`, `broadcast_sub` and `_minus_scalar`."""
    _row(elementwise, Action.ELEMENTWISE, *traits, arithmetic=function)
    _row(f"broadcast_{function}", Action.BROADCAST, *traits, arithmetic=function)
    _row(f"_{stem}_scalar", Action.ELEMENTWISE, *traits, arithmetic=function, scalar="right")


def _also(names: str, *traits: Trait, **fields: Any) -> None:
    """More about operators that have a row."""
    for name in names.split():
        OPERATORS[name] = OPERATORS[name]._replace(traits=OPERATORS[name].traits.union(traits), **fields)


_MASKS = Trait.MAKES_MASKS, Trait.NO_GRADIENT
_LAYER = Trait.LINEAR, Trait.BATCH_FIRST, Trait.ADDS_TO_GRADIENT
_LAST_AXIS, _ALL_AXES = {"axis": -1}, {"axis": None}
_WINDOW = "kernel", "stride", "pad"
_SCALES = "scale_height", "scale_width"
_SET_UP = Trait.ANY_SIZE, Trait.ONLY_SETTINGS

_row("_copy", Action.COPY, Trait.ADDS_TO_GRADIENT)
_row("BlockGrad", Action.COPY, Trait.ADDS_TO_GRADIENT, Trait.NO_GRADIENT)
_row("Cast amp_cast", Action.COPY, Trait.CONVERTS)
_row("Dropout", Action.COPY, Trait.RANDOM, defaults={"p": "0.5"})
_row("_identity_with_attr_like_rhs", Action.COPY, inputs="data shape")

_row("Activation abs cbrt clip erfinv exp expm1 gamma gammaln hard_sigmoid log log10 log1p log2", Action.ELEMENTWISE)
_row("negative rcbrt reciprocal relu rsqrt sigmoid smooth_l1 sqrt square degrees radians", Action.ELEMENTWISE)
_row("sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh", Action.ELEMENTWISE)
_row("round rint ceil floor trunc fix", Action.ELEMENTWISE, Trait.NO_GRADIENT)
_row("_contrib_round_ste _contrib_sign_ste", Action.ELEMENTWISE, Trait.SHARES_GRADIENT)
_row("erf softsign", Action.ELEMENTWISE)
_row("sign", Action.ELEMENTWISE, Trait.MAKES_MASKS)
_row("logical_not", Action.ELEMENTWISE, *_MASKS)
_row("zeros_like ones_like", Action.ELEMENTWISE, Trait.NO_GRADIENT, inputs="shape")
_row("where", Action.ELEMENTWISE, inputs="condition")
_row("add_n", Action.ELEMENTWISE, Trait.VARIADIC, Trait.SHARES_GRADIENT, arithmetic="add")
_row("_grad_add", Action.ELEMENTWISE)
_row("LeakyReLU", Action.ELEMENTWISE, inputs="data weight")
_row(
    "BatchNorm BatchNorm_v1 _contrib_SyncBatchNorm _contrib_BatchNormWithReLU",
    Action.ELEMENTWISE,
    inputs="data weight weight statistic statistic",
    defaults={"fix_gamma": "True", "momentum": "0.9", "eps": "0.001"},
)
_also("BatchNorm", Trait.COPIES_WEIGHTS)
_also("clip", Trait.MAKES_MASKS)

_arithmetic("add", "elemwise_add", "plus")
_arithmetic("sub", "elemwise_sub", "minus")
_arithmetic("mul", "elemwise_mul", "mul")
_arithmetic("div", "elemwise_div", "div")
for _name in ("mod", "power", "maximum", "minimum", "hypot"):
    _arithmetic(_name, f"_{_name}", _name)
for _name in ("logical_and", "logical_or", "logical_xor"):
    _arithmetic(_name, f"_{_name}", _name, *_MASKS)
_arithmetic("equal", "_equal", "equal", *_MASKS)
_arithmetic("not_equal", "_not_equal", "not_equal", *_MASKS)
_arithmetic("greater", "_greater", "greater", *_MASKS)
_arithmetic("greater_equal", "_greater_equal", "greater_equal", *_MASKS)
_arithmetic("lesser", "_lesser", "lesser", *_MASKS)
_arithmetic("lesser_equal", "_lesser_equal", "lesser_equal", *_MASKS)
_row("_rminus_scalar", Action.ELEMENTWISE, arithmetic="sub", scalar="left")
_row("_rdiv_scalar", Action.ELEMENTWISE, arithmetic="div", scalar="left")
_row("_rpower_scalar", Action.ELEMENTWISE, arithmetic="power", scalar="left")
_row("_rmod_scalar", Action.ELEMENTWISE, arithmetic="mod", scalar="left")
_row("_npi_add_scalar _npi_subtract_scalar _npi_rsubtract_scalar _npi_multiply_scalar", Action.ELEMENTWISE)
_row("_npi_true_divide_scalar _npi_rtrue_divide_scalar _npi_power_scalar _npi_rpower_scalar", Action.ELEMENTWISE)
_also("elemwise_add", Trait.SHARES_GRADIENT)

_row("Embedding _contrib_SparseEmbedding", Action.EMBED, Trait.REJECTS_INDEX_GRADIENT, inputs="index weight")
_row("one_hot", Action.EMBED, Trait.NO_GRADIENT, inputs="index", sizes=("depth",))
_also("Embedding", Trait.ADDS_TO_GRADIENT)

_row("Reshape", Action.RESHAPE, sizes=("shape", "target_shape"), divisors="shape")
_row("Flatten", Action.RESHAPE)
_row("expand_dims squeeze", Action.RESHAPE, axes=_ALL_AXES)
_row("reshape_like", Action.RESHAPE, inputs="data shape")
_row("transpose", Action.TRANSPOSE)
_row("SwapAxis", Action.TRANSPOSE, axes={"dim1": 0, "dim2": 0})
_row("reverse", Action.REVERSE, axes=_ALL_AXES)
_row("slice", Action.SLICE, sizes=("begin", "end", "step"))
_row("slice_axis", Action.SLICE, axes=_ALL_AXES, sizes=("begin", "end"))
_row("slice_like", Action.CROP, inputs="data shape")
_row("SliceChannel", Action.SPLIT, axes={"axis": 1}, sizes=("num_outputs",))
_row("_split_v2", Action.SPLIT, axes={"axis": 1}, sizes=("sections", "indices"))
_row("Concat", Action.JOIN, Trait.VARIADIC, axes={"dim": 1})
_row("stack", Action.JOIN, Trait.VARIADIC, axes={"axis": 0})
_row("broadcast_to", Action.EXPAND, sizes=("shape",))
_row("broadcast_axis", Action.EXPAND, sizes=("size",))
_row("broadcast_like", Action.EXPAND, inputs="data shape")
_row("tile", Action.REPEAT, sizes=("reps",))
_row("repeat", Action.REPEAT, sizes=("repeats",))

_row("sum mean max min prod norm nansum nanprod", Action.REDUCE, axes=_ALL_AXES)
_row("argmax argmin", Action.REDUCE, Trait.NO_GRADIENT, axes=_ALL_AXES)
_row("pick", Action.REDUCE, inputs="data index", axes=_LAST_AXIS)
_row("softmax", Action.NORMALISE, inputs="data lengths", axes=_LAST_AXIS)
_row("log_softmax softmin", Action.NORMALISE, axes=_LAST_AXIS)
_row("LayerNorm", Action.NORMALISE, inputs="data weight weight", axes=_LAST_AXIS)
_row("InstanceNorm", Action.NORMALISE, Trait.BATCH_FIRST, inputs="data weight weight")
_row("L2Normalization SoftmaxActivation", Action.NORMALISE, Trait.BATCH_FIRST)
_row("LRN", Action.NORMALISE, Trait.BATCH_FIRST, defaults={"knorm": "2"})
_row("sort", Action.SORT, axes=_LAST_AXIS, divisors="axis")
_row("argsort", Action.SORT, Trait.NO_GRADIENT, axes=_LAST_AXIS, divisors="axis")
_row("topk", Action.SORT, axes=_LAST_AXIS, sizes=("k",), divisors="axis")

_row("Convolution Convolution_v1", Action.SLIDE, *_LAYER, inputs="data weight weight", sizes=(*_WINDOW, "dilate"))
_row(
    "Deconvolution",
    Action.SLIDE,
    *_LAYER,
    inputs="data weight weight",
    sizes=(*_WINDOW, "dilate", "adj", "target_shape"),
)
_row("Pooling Pooling_v1", Action.SLIDE, Trait.BATCH_FIRST, sizes=_WINDOW)
_row("Pad", Action.PAD, Trait.BATCH_FIRST, sizes=("pad_width",))
_row("UpSampling", Action.RESIZE, Trait.BATCH_FIRST, sizes=("scale",), divisors=(2, 3))
_row("Crop", Action.RESIZE, Trait.BATCH_FIRST, sizes=("h_w", "offset"))
_row("_contrib_AdaptiveAvgPooling2D", Action.RESIZE, Trait.BATCH_FIRST, sizes=("output_size",))
_row("_contrib_BilinearResize2D", Action.RESIZE, Trait.BATCH_FIRST, sizes=("height", "width", *_SCALES))
_row("GridGenerator SpatialTransformer", Action.RESIZE, Trait.BATCH_FIRST, sizes=("target_shape",))
_row("depth_to_space space_to_depth", Action.UNKNOWN, *_SET_UP, Trait.BATCH_FIRST)
_row("FullyConnected", Action.PRODUCT, *_LAYER, inputs="data weight weight")
_row("dot", Action.PRODUCT, Trait.LINEAR, Trait.ADDS_TO_GRADIENT)
_row("batch_dot", Action.PRODUCT, Trait.BATCH_FIRST, Trait.ADDS_TO_GRADIENT)
_row("_sg_mkldnn_conv _sg_mkldnn_fully_connected", Action.UNKNOWN, Trait.COPIES_WEIGHTS, *_SET_UP)
_also("Convolution", Trait.COPIES_WEIGHTS)
_also("Deconvolution", defaults={"no_bias": "True"})
_also("FullyConnected", Trait.COPIES_WEIGHTS, defaults={"flatten": "True"})

_row("take", Action.GATHER, Trait.ADDS_TO_GRADIENT, Trait.REJECTS_INDEX_GRADIENT, inputs="data index", axes={"axis": 0})
_row("gather_nd", Action.GATHER, inputs="data index")
_row("scatter_nd", Action.GATHER, inputs="data index", sizes=("shape",))
_row("batch_take", Action.GATHER, inputs="data index", divisors=(-1,))
_row("SequenceLast SequenceMask SequenceReverse", Action.SEQUENCE, inputs="data lengths", axes={"axis": 0})
_row("RNN", Action.SCAN, inputs="data weight state state lengths", optional={3: ("mode", "lstm")})
_row("_foreach", Action.SCAN)

_row("SoftmaxOutput Softmax", Action.LOSS, inputs="data label", predicts="softmax", divisors=(0, 1))
_row("WarpCTC", Action.LOSS, inputs="data label", predicts="softmax")
_row("LogisticRegressionOutput", Action.LOSS, inputs="data label", predicts="sigmoid")
_row("LinearRegressionOutput MAERegressionOutput SVMOutput", Action.LOSS, inputs="data label", predicts="_copy")
_row("MakeLoss make_loss", Action.LOSS, Trait.NO_GRADIENT, Trait.GIVES_THE_LOSS, predicts="_copy")
_row("IdentityAttachKLSparseReg", Action.LOSS, predicts="_copy")
_row("softmax_cross_entropy", Action.LOSS, Trait.GIVES_THE_LOSS, Trait.REJECTS_INDEX_GRADIENT, inputs="data label")
_row(
    "CTCLoss _contrib_CTCLoss",
    Action.LOSS,
    Trait.GIVES_THE_LOSS,
    inputs="data label lengths label",  # the last holds the lengths of the labels
    optional={2: ("use_data_lengths", "True")},
)

_row("_zeros _ones _full", Action.FILL, sizes=("shape",))
_row("_random_normal _random_uniform", Action.FILL, Trait.RANDOM, Trait.NO_GRADIENT, sizes=("shape",))
_row("_random_normal_like _random_uniform_like _sample_multinomial", Action.UNKNOWN, Trait.RANDOM, Trait.NO_GRADIENT)
_row("_arange", Action.FILL, sizes=("stop", "start"))
_row("shape_array size_array _contrib_arange_like", Action.MEASURE, Trait.NO_GRADIENT, inputs="shape")
_row("argmax_channel _ravel_multi_index _unravel_index _contrib_index_array", Action.UNKNOWN, Trait.NO_GRADIENT)

# Of these it is known only that they take inputs of any size.
_row(
    "_rnn_param_concat _contrib_div_sqrt_dim _contrib_gradientmultiplier amp_multicast", Action.UNKNOWN, Trait.ANY_SIZE
)
_row("cast_storage moments BilinearSampler _contrib_box_iou _image_to_tensor", Action.UNKNOWN, Trait.ANY_SIZE)
_row("_npi_add _npi_subtract _npi_multiply _npi_true_divide _npi_tanh _npx_relu", Action.UNKNOWN, Trait.ANY_SIZE)
_row("_npx_sigmoid _np_transpose _npi_concatenate _npi_mean _np_max", Action.UNKNOWN, Trait.ANY_SIZE)
_row("_square_sum _np_sum", Action.UNKNOWN, Trait.ANY_SIZE, Trait.SUMS)
_row("_np_cumsum", Action.UNKNOWN, Trait.ANY_SIZE, Trait.SUMS, axes=_ALL_AXES)
_row("_contrib_DeformableConvolution", Action.UNKNOWN, *_SET_UP, sizes=("stride", "pad", "dilate"))
_row("_linalg_gemm2", Action.PRODUCT)
_row("GroupNorm", Action.UNKNOWN, *_SET_UP, Trait.SATURATES, Trait.BATCH_FIRST)
_row("ROIPooling _contrib_ROIAlign _contrib_PSROIPooling _image_normalize", Action.UNKNOWN, *_SET_UP)
_row("_contrib_DeformablePSROIPooling", Action.UNKNOWN, *_SET_UP)
_also("ROIPooling _contrib_ROIAlign _contrib_PSROIPooling _contrib_DeformablePSROIPooling", Trait.READS_REGIONS)
_row("_contrib_index_copy", Action.UNKNOWN, inputs="data index data")
_row("_contrib_Proposal _contrib_MultiProposal _contrib_box_decode", Action.UNKNOWN, *_SET_UP)
_row("_contrib_MultiBoxPrior", Action.UNKNOWN, *_SET_UP, sizes=("steps",))
# These turn the boxes of a label into targets for the losses.
_row("_contrib_MultiBoxTarget", Action.UNKNOWN, *_SET_UP, inputs="data label data")
_row("_contrib_box_encode", Action.UNKNOWN, *_SET_UP, inputs="data data data label")
_row("_contrib_MultiBoxDetection _contrib_box_nms", Action.UNKNOWN, *_SET_UP, Trait.RANKS)
for _name in ("selfatt_qk", "selfatt_valatt", "encdec_qk", "encdec_valatt"):
    _row(f"_contrib_interleaved_matmul_{_name}", Action.UNKNOWN, *_SET_UP, Trait.SATURATES)
_row("_contrib_quantize _contrib_quantize_v2 _contrib_dequantize _contrib_requantize", Action.UNKNOWN, *_SET_UP)

_also("sum prod norm nansum nanprod softmax_cross_entropy CTCLoss _contrib_CTCLoss", Trait.SUMS)
_also("argmax argmin argsort topk _arange shape_array size_array _contrib_arange_like", Trait.GIVES_POSITIONS)
_also("softmax softmin log_softmax SoftmaxActivation L2Normalization", Trait.GIVES_SHARES)
_also("sigmoid hard_sigmoid tanh softsign erf sin cos RNN", Trait.SATURATES)
_also("BatchNorm _contrib_SyncBatchNorm _contrib_BatchNormWithReLU LRN", Trait.ONLY_SETTINGS)

# For the export to ONNX: the operators that have a counterpart there, and the attributes that each converter honours.
for _name in "abs ceil cos cosh erf exp floor log reciprocal relu sign sin sinh softsign sqrt tan tanh".split():  # noqa: SIM905
    _also(_name, onnx=_name.title())
for _name in ("cos", "cosh", "sin", "sinh", "tan", "tanh"):
    _also(f"arc{_name}", onnx=f"A{_name}")
for _name in ("sum", "mean", "max", "min", "prod"):
    _also(_name, onnx=f"Reduce{_name.title()}")
for _name, _onnx in {"negative": "Neg", "_grad_add": "Add", "_contrib_sign_ste": "Sign"}.items():
    _also(_name, onnx=_onnx)
_also("depth_to_space", onnx="DepthToSpace")
_also("space_to_depth", onnx="SpaceToDepth")
_FILTERS = "kernel stride dilate pad num_filter num_group no_bias layout"
_POOLS = "kernel stride pad pool_type global_pool pooling_convention"
for _names, _attributes in {
    " ".join(name for name, info in OPERATORS.items() if info.scalar): "scalar is_int",
    "_contrib_gradientmultiplier": "scalar is_int",
    "smooth_l1": "scalar",
    "Cast amp_cast": "dtype",
    "amp_multicast": "num_outputs cast_narrow",
    "cast_storage": "stype",
    "Dropout": "p axes",
    "Activation": "act_type",
    "LeakyReLU": "act_type slope lower_bound upper_bound",
    "hard_sigmoid": "alpha beta",
    "clip": "a_min a_max",
    "_zeros _ones": "shape dtype",
    "_full": "shape dtype value",
    "_arange": "start stop step repeat infer_range dtype",
    "_contrib_arange_like": "start step repeat axis",
    "_random_uniform": "low high shape dtype",
    "_random_uniform_like": "low high",
    "_random_normal": "loc scale shape dtype",
    "_random_normal_like": "loc scale",
    "_sample_multinomial": "shape dtype",
    "sum mean max min prod nansum": "axis keepdims exclude",
    "_square_sum argmax argmin": "axis keepdims",
    "norm": "ord axis keepdims out_dtype",
    "moments": "axes keepdims",
    "_np_cumsum": "axis dtype",
    "sort": "axis is_ascend",
    "argsort": "axis is_ascend dtype",
    "topk": "axis k ret_typ is_ascend dtype",
    "softmax": "axis temperature dtype use_length",
    "log_softmax softmin": "axis temperature dtype",
    "SoftmaxActivation": "mode",
    "Reshape": "shape reverse",
    "reshape_like": "lhs_begin lhs_end rhs_begin rhs_end",
    "expand_dims squeeze reverse stack": "axis",
    "transpose slice_like": "axes",
    "SwapAxis": "dim1 dim2",
    "slice": "begin end step",
    "slice_axis": "axis begin end",
    "Crop": "offset h_w center_crop",
    "SliceChannel": "num_outputs axis squeeze_axis",
    "_split_v2": "indices sections axis squeeze_axis",
    "Concat _rnn_param_concat": "dim",
    "broadcast_to": "shape",
    "broadcast_axis": "axis size",
    "broadcast_like": "lhs_axes rhs_axes",
    "tile": "reps",
    "repeat": "repeats axis",
    "depth_to_space space_to_depth": "block_size",
    "Pad": "mode pad_width constant_value",
    "Embedding _contrib_SparseEmbedding": "input_dim output_dim dtype",
    "take": "axis mode",
    "pick": "axis keepdims mode",
    "one_hot": "depth on_value off_value dtype",
    "SequenceMask": "use_sequence_length axis value",
    "SequenceLast": "use_sequence_length axis",
    "SequenceReverse": "use_sequence_length",
    "FullyConnected": "num_hidden no_bias flatten",
    "dot batch_dot": "transpose_a transpose_b",
    "_linalg_gemm2": "transpose_a transpose_b alpha",
    " ".join(name for name in OPERATORS if "interleaved" in name): "heads",
    "BatchNorm": "eps fix_gamma axis",
    "BatchNorm_v1 _contrib_SyncBatchNorm _contrib_BatchNormWithReLU": "eps fix_gamma",
    "LayerNorm": "axis eps",
    "InstanceNorm": "eps",
    "GroupNorm": "num_groups eps",
    "L2Normalization": "mode eps",
    "LRN": "nsize alpha beta knorm",
    "Convolution Convolution_v1": _FILTERS,
    "Deconvolution": f"{_FILTERS} adj target_shape",
    "Pooling": f"{_POOLS} p_value count_include_pad layout",
    "Pooling_v1": _POOLS,
    "UpSampling": "scale sample_type num_filter multi_input_mode",
    "_contrib_BilinearResize2D": "height width scale_height scale_width mode align_corners",
    "_contrib_AdaptiveAvgPooling2D": "output_size",
    "ROIPooling": "pooled_size spatial_scale",
    "_contrib_ROIAlign": "pooled_size spatial_scale sample_ratio",
    "_contrib_MultiBoxPrior": "sizes ratios clip steps offsets",
    "_contrib_box_decode": "std0 std1 std2 std3 clip format",
    "_contrib_box_nms": "overlap_thresh valid_thresh topk coord_start score_index id_index background_id "
    "force_suppress in_format out_format",
    "_contrib_MultiBoxDetection": "clip threshold nms_threshold force_suppress variances nms_topk",
    "RNN": "mode state_size num_layers bidirectional state_outputs projection_size p",
}.items():
    _also(_names, honours=tuple(_attributes.split()))
# These change no result in inference, in any operator, but for outputs and beside attributes that are not converted.
WITHOUT_EFFECT = frozenset(
    """
    ctx workspace cudnn_tune cudnn_off forward_stype sparse_grad num_args momentum use_global_stats ndev key
    min_calib_range max_calib_range output_mean_var keep_highest lstm_state_clip_nan
    """.split()  # noqa: SIM905
)

# Other names under which MXNet loads an operator. It writes only the name in the table.
ALIASES = {
    alias: name
    for name, aliases in {
        "_copy": "identity",
        "BlockGrad": "stop_gradient",
        "Cast": "cast",
        "add_n": "ElementWiseSum",
        "elemwise_add": "_add _plus _Plus",
        "elemwise_sub": "_sub _minus _Minus",
        "elemwise_mul": "_mul _Mul",
        "elemwise_div": "_div _Div",
        "_plus_scalar": "_PlusScalar",
        "_minus_scalar": "_MinusScalar",
        "_rminus_scalar": "_RMinusScalar",
        "_mul_scalar": "_MulScalar",
        "_div_scalar": "_DivScalar",
        "_rdiv_scalar": "_RDivScalar",
        "broadcast_add": "broadcast_plus",
        "broadcast_sub": "broadcast_minus",
        "broadcast_axis": "broadcast_axes",
        "Reshape": "reshape",
        "Flatten": "flatten",
        "SwapAxis": "swapaxes",
        "reverse": "flip",
        "slice": "crop",
        "SliceChannel": "split",
        "Concat": "concat",
        "Pad": "pad",
        "sum": "sum_axis",
        "max": "max_axis",
        "min": "min_axis",
        "CTCLoss": "ctc_loss",
        "_contrib_CTCLoss": "_contrib_ctc_loss",
    }.items()
    for alias in aliases.split()
}

# Attributes that hold an axis, a mode, a width that a weight pins down or the setting of a layer, in any operator.
SETTINGS = frozenset(
    """
    axes axis dim dim1 dim2 keepdims exclude num_args ord reverse squeeze_axis ctx lhs_axes rhs_axes lhs_begin lhs_end
    rhs_begin rhs_end num_hidden num_filter num_group input_dim output_dim state_size num_layers projection_size
    workspace eps momentum p slope lower_bound upper_bound ignore_label smooth_alpha nsize knorm p_value
    lr_mult wd_mult ctx_group mirror_stage force_mirroring
    """.split()  # noqa: SIM905
)

# The codes in a reshape's `shape`.
COPY, INFER, REST, MERGE, SPLIT = 0, -1, -2, -3, -4

FOREACH, COND, WHILE = "_foreach", "_cond", "_while_loop"
# These attributes of a `foreach` say which variables of its body stand for its sequences, states and other inputs.
FOREACH_LOCS = ("in_data_locs", "in_state_locs", "remain_locs")
# Those of a `cond` say which of its inputs the condition and each branch read.
COND_LOCS = ("cond_input_locs", "then_input_locs", "else_input_locs")

# The gates of each mode of the RNN operator, in its order and as the weights of cells name them.
GATES = {"lstm": "ifco", "gru": "rzo", "rnn_tanh": "", "rnn_relu": ""}

_SAMPLER = re.compile(r"_?(random|sample)_")
_RANDOM = re.compile(r"random|sample|shuffle|_npi_(uniform|normal)")
_DYNAMIC = re.compile(r"_contrib_|_np[ix]?_|_while_loop|_foreach|_cond|Custom")


@functools.lru_cache(maxsize=1024)
def info_of(op: str) -> OpInfo:
    """An operator's row. MXNet has dozens that draw random numbers, and those are told by their names."""
    if op in OPERATORS or not _RANDOM.search(op):
        return OPERATORS.get(op, OpInfo())
    return OpInfo(traits=frozenset([Trait.RANDOM, *([Trait.NO_GRADIENT] if _SAMPLER.match(op) else [])]))


def gate_count(mode: str) -> int:
    return len(GATES.get(mode, "")) or 1


def may_have_dynamic_shape(op: str) -> bool:
    """Whether the shape of its output may be known only when it runs."""
    return bool(_DYNAMIC.match(op))
