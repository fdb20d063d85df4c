"""A Module's `bind`, first or forced: it succeeds with everything carried over, or changes nothing."""

from __future__ import annotations

from typing import Any, NamedTuple

from mxfix import events
from mxfix.graph.analysis import Analysis
from mxfix.graph.early_pooling import ROUNDED_UP, rounding_up
from mxfix.graph.model import Shape
from mxfix.graph.symbols import symbol_of
from mxfix.host import mx
from mxfix.host.modules import ModuleParts, forget_host_copy, group_of
from mxfix.host.types import DataDesc, Method, Module
from mxfix.module.inputs.descriptions import Inputs, as_on_stock, is_bare, parsed
from mxfix.module.inputs.fitting import BATCH, UNDECIDED, WEIGHTS, ShapeMismatch, Target, fits
from mxfix.module.rebind import dtypes
from mxfix.module.rebind.carrying import leave_family, take_over
from mxfix.module.rebind.handoff import Opening, calls
from mxfix.module.rebind.labels import adopt_labels, unlisted_labels
from mxfix.module.rebind.monitors import move_monitors
from mxfix.module.rebind.notes import NEVER_RUN, notes_of
from mxfix.module.rebind.plan import Plan
from mxfix.module.rebind.planning import plan_shapes, variants_of, weight_shapes
from mxfix.module.rebind.record import Record, record_of
from mxfix.module.rebind.reshape import SUBJECT
from mxfix.module.rebind.transaction import transaction
from mxfix.module.rebind.variants import Variants
from mxfix.module.training.parameters import level_devices
from mxfix.settings import settings
from mxfix.subgraphs.ordering.notes import notes_on


class BindOptions(NamedTuple):
    """The arguments of `bind` after the shapes, in MXNet's order."""

    for_training: bool
    inputs_need_grad: bool
    force_rebind: bool
    shared_module: Module | None
    grad_req: Any


def bind(original: Method, module: Module, data_shapes: Any, label_shapes: Any, options: BindOptions) -> None:
    record, opening = record_of(module), calls.handoff.opening
    if opening is not None and opening.analysis.symbol is not ModuleParts(module).symbol:
        opening = None
    lender = options.shared_module if isinstance(options.shared_module, mx.mod.Module) else None
    if lender is not None and lender.binded:  # the bind may add to its executor's pool of memory
        notes_of(group_of(lender).execs[0]).may_be_kept = False
    with transaction(module):
        if opening is not None:
            record.analysis, record.share.family, record.share.is_bucket = opening.analysis, opening.family, True
            plan, options = opening.plan, options._replace(grad_req=opening.grad_req)
        else:
            record.follow_symbol(module)
            given = parsed(data_shapes, label_shapes, record.descriptions)
            data_shapes, label_shapes = given.data_shapes, given.label_shapes
            if lender is not None:
                record.share.family = record_of(lender).family
                record.share.is_bucket = record_of(lender).share.is_bucket
            plan = None if given.inputs is None else _plan(module, record, given.inputs, options)
        if plan is None:
            original(data_shapes, label_shapes, *options)
            return record.adopt_stock_bind(module)
        return _bind(original, module, record, plan, options, opening)


def _bind(
    original: Method, module: Module, record: Record, plan: Plan, options: BindOptions, opening: Opening | None
) -> None:
    parts, lender, family = ModuleParts(module), options.shared_module, record.family
    predecessor = opening.predecessor if opening else module if module.binded else None
    old = None if predecessor is None else group_of(predecessor)
    for notice in plan.notices:
        events.emit(notice, family.warned)
    if isinstance(lender, mx.mod.Module) and lender.binded:
        plan = _with_dtypes_of(lender, plan, record.analysis_of(module))
    keeps_weights = predecessor is not None and lender is None and predecessor.params_initialized
    if lender is None and not module.params_initialized:
        forget_host_copy(module)
    if plan.adopted_labels:
        module.binded = False  # the old executors stay as they are
        adopt_labels(module, plan.adopted_labels)
    module.for_training, module.inputs_need_grad = options.for_training, options.inputs_need_grad
    variant = record.variant_for(module, plan)
    with parts.temporarily(symbol=variant.symbol if variant else parts.symbol):
        original(plan.data, plan.labels, *options)
    group = parts.group
    for executor in group.execs:
        notes_of(executor).weights_version, notes_of(executor).variant = NEVER_RUN, variant
    parts.output_names = group.output_names
    record.note_bind(module)
    if old is not None and module is predecessor:
        move_monitors(record, old.execs, group.execs)
    if keeps_weights and record.borrows:
        leave_family(module, record)
    if predecessor is not None and lender is None:
        record.family.states.clear()  # as on stock, a forced re-bind starts them from zero
    take_over(module, record, old if keeps_weights else None)
    record.borrows, record.share.takes_labels = lender is not None, True
    if keeps_weights and module is predecessor:
        level_devices(module)


def _with_dtypes_of(lender: Module, plan: Plan, analysis: Analysis) -> Plan:
    plan = dtypes.with_inherited_dtypes(plan, analysis, lender)
    # An input with a dtype of its own needs an array of its own.
    for name in dtypes.clashes([*plan.data, *(plan.labels or ())], group_of(lender)):
        for buffers in group_of(lender).shared_data_arrays:
            buffers.pop(name, None)
    return plan


def as_stated(inputs: Inputs) -> Inputs:
    """In a forced re-bind, only a bare pair of name and shape inherits its layout."""
    return Inputs(*([each if is_bare(each) else as_on_stock(each) for each in side] for side in inputs))


def taken_inputs(target: Target, inputs: Inputs) -> Inputs:
    """Without the surplus inputs, on which stock fails."""

    def taken(side: list[DataDesc], names: list[str]) -> list[DataDesc]:
        has_all = settings.is_on("names") and set(names) <= {each.name for each in side}
        return [each for each in side if each.name in names] if has_all else side

    # Stock also binds a label that label_names leaves out, if the graph has it.
    in_graph = [each.name for each in inputs.labels if each.name in target.analysis.names]
    return Inputs(taken(inputs.data, target.data_names), taken(inputs.labels, [*target.label_names, *in_graph]))


def plan_bind(target: Target, inputs: Inputs, variants: Variants | None) -> Plan:
    try:
        _check_label_names(target, inputs)
        plan = plan_shapes(target, inputs.data, inputs.labels, variants)
    except ShapeMismatch as misfit:
        misfit.inputs = [*inputs.data, *inputs.labels]
        if misfit.kind != UNDECIDED:
            raise
        events.stood_aside("a bind", "not every shape could be inferred")
        return Plan(*inputs)  # MXNet may bind it all the same, and fails safely if not
    # Labels that the caller did not give are described only if MXNet cannot infer their shapes by itself.
    graph = target._replace(analysis=plan.unrolled or target.analysis, weights={})
    if plan.fitted and plan.fitted.placeholders and not fits(graph, [*plan.data, *(plan.labels or ())]):
        plan.add_placeholders()
    return plan


def _check_label_names(target: Target, inputs: Inputs) -> None:
    for each in inputs.labels:
        if each.name not in target.analysis.names:
            reason = f"The graph has no input {each.name!r}. Its labels are {target.label_names}."
            misfit = ShapeMismatch(BATCH, reason, "Give the label the graph's name, as with label_name of NDArrayIter.")
            misfit.also = (KeyError,)
            raise misfit


def _plan(module: Module, record: Record, inputs: Inputs, options: BindOptions) -> Plan | None:
    """None if the bind is left to stock."""
    parts, analysis, lender = ModuleParts(module), record.analysis_of(module), options.shared_module
    if lender is not None and not (isinstance(lender, mx.mod.Module) and lender.binded):
        return None
    weights = existing_weights(module) if lender is None else weight_shapes(lender, record_of(lender))
    # A loaded predictor has no value for a label that was left out of label_names.
    is_loaded = module.params_initialized and not module.binded
    if is_loaded and settings.is_on("rebind") and any(name not in weights for name in parts.param_names):
        adopt_labels(module, [name for name in unlisted_labels(module) if name not in weights])
    labels = [name for name in parts.label_names if name in analysis.names]
    target = Target(analysis, parts.data_names, labels, record.descriptions, weights, parts.workload)
    taken = taken_inputs(target, as_stated(inputs))
    if not settings.is_on("rebind"):
        has_surplus = len(taken.data + taken.labels) < len(inputs.data + inputs.labels)
        return Plan(*taken) if has_surplus and not module.binded else None
    try:
        target = target._replace(may_adopt_labels=not module.optimizer_initialized)
        plan = plan_bind(target, taken, variants_of(record))
        if lender is not None:
            plan.adopted_labels += _check_lender(module, lender, plan, options)
    except ShapeMismatch as misfit:
        misfit.inputs = [*taken.data, *taken.labels]
        if lender is None and not module.binded and _round_pooling_up(module, record, target, taken):
            return _plan(module, record, inputs, options)
        raise misfit.refusal(
            SUBJECT, record.descriptions or (record_of(lender).descriptions if lender else {})
        ) from None
    return plan


def _round_pooling_up(module: Module, record: Record, target: Target, inputs: Inputs) -> bool:
    """Give the module an early graph as it was meant, if that fits. Its checkpoints will then say how it rounds."""
    if not notes_on(target.analysis.symbol).may_round_up:
        return False
    analysis = Analysis(symbol_of(rounding_up(target.analysis.graph)))
    try:
        plan_bind(target._replace(analysis=analysis), inputs, None)
    except ShapeMismatch:
        return False
    events.emit(ROUNDED_UP, record.family.warned)
    ModuleParts(module).symbol, record.analysis = analysis.symbol, analysis
    return True


def existing_weights(module: Module) -> dict[str, Shape]:
    """The shapes in the host's copy, from which a bind fills the devices."""
    if not module.params_initialized:
        return {}
    parts = ModuleParts(module)
    weights = {**(parts.arg_params or {}), **(parts.aux_params or {})}
    return {name: weights[name].shape for name in parts.param_names + parts.aux_names if name in weights}


def _check_lender(module: Module, lender: Module, plan: Plan, options: BindOptions) -> list[str]:
    """Up to 1.4, asking the lender for an array that it lacks aborts the process. Returns labels to adopt."""
    parts, executor = ModuleParts(module), group_of(lender).execs[0]
    is_label = [name for name in parts.param_names if name in ModuleParts(lender).label_names]
    adopted = [name for name in unlisted_labels(module) if name in is_label] if is_label else []
    weights = [name for name in parts.param_names if name not in (*adopted, *plan.adopted_labels)]
    for name in weights + parts.aux_names:
        if name not in executor.arg_dict and name not in executor.aux_dict:
            raise ShapeMismatch(
                WEIGHTS, f"The shared module has no {name!r}.", "Share with a module that has every weight."
            )
    requests = options.grad_req
    if isinstance(requests, (list, tuple)):
        requests = dict(zip(parts.symbol.list_arguments(), requests))
    for name in weights if options.for_training else ():
        usual = "null" if name in parts.fixed_param_names else "write" if isinstance(requests, dict) else requests
        request = requests.get(name, usual) if isinstance(requests, dict) else usual
        if request != "null" and executor.grad_dict[name] is None and executor.arg_dict[name].stype == "default":
            reason = f"The shared module has no gradient for {name!r}."
            raise ShapeMismatch(WEIGHTS, reason, "Bind the module that trains first, and let the others share with it.")
    return adopted
