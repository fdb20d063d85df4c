"""A Module's `bind`, first or forced: it succeeds with everything carried over, or changes nothing."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from mxfix import events
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.rebind import states
from mxfix.rebind.executors import bind_like, nesting
from mxfix.rebind.planning import Plan, analysis_of, plan_shapes, weight_shapes
from mxfix.rebind.record import NEVER_RUN, Member, member_of, notes_of
from mxfix.rebind.reshape import SUBJECT, monitor_contents, move_monitors, replace_executors
from mxfix.settings import settings
from mxfix.shapes.batch import described
from mxfix.shapes.fitting import UNDECIDED, WEIGHTS, Misfit, Target
from mxfix.shapes.inference import Analysis
from mxfix.undo import Rollback, Temporarily, contents


class Options(NamedTuple):
    """The arguments of `bind` after the shapes, in MXNet's order."""

    for_training: bool
    inputs_need_grad: bool
    force_rebind: bool
    shared_module: Any
    grad_req: Any


class Opening(NamedTuple):
    """A BucketingModule has already decided how its inner Module is to be bound."""

    analysis: Analysis
    plan: Plan
    buckets: Any
    grad_req: Any


def bind(original: Callable[..., Any], module: Any, data_shapes: Any, label_shapes: Any, options: Options) -> None:
    member = member_of(module)
    lender = member_of(options.shared_module) if isinstance(options.shared_module, mx.mod.Module) else None
    opening = nesting.opening
    if opening is not None and opening.analysis.symbol is module._symbol:
        member.analysis, member.buckets, member.share.family = opening.analysis, opening.buckets, opening.buckets.family
        plan, options = opening.plan, options._replace(grad_req=opening.grad_req)
    elif settings.is_on("rebind"):
        plan = _plan(module, member, lender, data_shapes, label_shapes, options)
    else:
        original(data_shapes, label_shapes, *options)
        member.share.family = lender.family if lender else member.family
        member.adopt_stock_bind(module)
        return
    old = module._exec_group if module.binded else None
    member.family.changes += old is not None
    for notice in plan.notices:
        events.emit(notice, member.family.warned)
    if old is not None:
        warn_of_lost_states(member, old, plan)
    with Rollback(vars(module), *contents(member), vars(member.share), member.family.states, *monitor_contents(member)):
        if lender is not None:
            member.share.family = lender.family
        elif not module.params_initialized:
            module._arg_params = module._aux_params = None
        with Temporarily(module, _symbol=plan.unrolled.symbol if plan.unrolled else module._symbol):
            original(plan.data, plan.labels, *options)
        for executor in module._exec_group.execs:
            notes = notes_of(executor)
            notes.weights_version, notes.unrolled = NEVER_RUN, plan.unrolled
        module._output_names = module._exec_group.output_names
        member.note_bind(module)
        if old is not None:
            move_monitors(member, old.execs, module._exec_group.execs)
        inherits = old is not None and lender is None and module.params_initialized
        take_over(module, member, old if inherits else None, states.replacements(member.family, module._exec_group))


def warn_of_lost_states(member: Member, old: Any, plan: Plan) -> None:
    if old.state_names and plan.fitted is not None:
        shapes = states.planned_shapes(old.state_names, plan, old)
        states.guard(member.family, old.state_names, old.state_arrays, shapes, events.WARN)


def bind_descriptions(shapes: Any, names: list[str], earlier: dict[str, Any]) -> list[Any]:
    """Bare pairs of name and shape keep the earlier dtype and layout. Surplus inputs are left out."""
    shapes = list(shapes or ())
    bare = {shape[0] for shape in shapes if not isinstance(shape, mx.io.DataDesc) and len(shape) == 2}
    inputs = described(shapes, {name: each for name, each in earlier.items() if name in bare})
    if settings.is_on("names") and set(names) <= {each.name for each in inputs}:
        return [each for each in inputs if each.name in names]
    return inputs


def bind_inputs(target: Target, data_shapes: Any, label_shapes: Any) -> tuple[list[Any], list[Any]]:
    # Stock also binds a label that label_names leaves out, if the graph has it.
    in_graph = [shape[0] for shape in label_shapes or () if shape[0] in target.analysis.names]
    data = bind_descriptions(data_shapes, target.data_names, target.descriptions)
    labels = bind_descriptions(label_shapes, [*target.label_names, *in_graph], target.descriptions)
    return data, labels


def plan_bind(target: Target, data: list[Any], labels: list[Any], plain: Member | None) -> Plan:
    try:
        return plan_shapes(target, data, labels, plain)
    except Misfit as misfit:
        if misfit.kind != UNDECIDED:
            raise
        return Plan(data, labels)  # MXNet may bind it all the same, and fails safely if not


def _plan(
    module: Any, member: Member, lender: Member | None, data_shapes: Any, label_shapes: Any, options: Options
) -> Plan:
    analysis = analysis_of(module, member)
    shared = options.shared_module if lender is not None and options.shared_module.binded else None
    target = Target(
        analysis,
        module._data_names,
        [name for name in module._label_names if name in analysis.names],
        member.descriptions or (lender.descriptions if lender else {}),
        existing_weights(shared or module),
        module._work_load_list,
    )
    data, labels = bind_inputs(target, data_shapes, label_shapes)
    try:
        if shared is not None:
            _check_lender(module, shared._exec_group, options)
        # A lender's shapes say nothing about how this graph reads its input.
        plan = plan_bind(target._replace(descriptions=member.descriptions), data, labels, member)
    except Misfit as misfit:
        misfit.inputs = [*data, *labels]
        raise misfit.refusal(SUBJECT, target.descriptions) from None
    return plan


def existing_weights(module: Any) -> dict[str, Shape]:
    if not module.params_initialized:
        return {}
    if module.binded:
        return weight_shapes(module)
    weights = {**module._arg_params, **module._aux_params}
    return {name: weights[name].shape for name in module._param_names + module._aux_names if name in weights}


def _check_lender(module: Any, lender: Any, options: Options) -> None:
    """Up to 1.4, asking the lender for an array that it lacks aborts the process."""
    executor = lender.execs[0]
    for name in module._param_names + module._aux_names:
        if name not in executor.arg_dict and name not in executor.aux_dict:
            raise Misfit(WEIGHTS, f"The shared module has no {name!r}.", "Share with a module that has every weight.")
    requests = options.grad_req
    if isinstance(requests, (list, tuple)):
        requests = dict(zip(module._symbol.list_arguments(), requests))
    for name in module._param_names if options.for_training else ():
        usual = "null" if name in module._fixed_param_names else "write" if isinstance(requests, dict) else requests
        request = requests.get(name, usual) if isinstance(requests, dict) else usual
        if request != "null" and executor.grad_dict[name] is None and executor.arg_dict[name].stype == "default":
            reason = f"The shared module has no gradient for {name!r}."
            raise Misfit(WEIGHTS, reason, "Bind the module that trains first, and let the others share with it.")


def take_over(module: Any, member: Member, old: Any, replaced: list[dict[str, Any]]) -> None:
    """Put the new executors on the very arrays of the old group, so that whoever shares them still does."""
    group = module._exec_group
    gradients: list[dict[str, Any]] = [{} for _ in group.execs]
    if old is not None:
        member.accumulated = _accumulated(old) or member.accumulated
        for device, (before, after) in enumerate(zip(old.execs, group.execs)):
            sums = member.accumulated[device] if member.accumulated else {}
            old_weights, new_weights = {**before.arg_dict, **before.aux_dict}, {**after.arg_dict, **after.aux_dict}
            for name in group.param_names + group.aux_names:
                _carry(old_weights.get(name), new_weights[name], name, replaced[device])
                # A gradient that was merely written must not become the start of a sum.
                gradient = sums.get(name) if group.grad_req.get(name) == "add" else before.grad_dict.get(name)
                _carry(gradient, after.grad_dict.get(name), name, gradients[device])
        if group.for_training:
            member.accumulated = []
    if any(replaced):
        devices = zip(group.execs, replaced, gradients)
        replace_executors(
            module, member, [bind_like(new, arrays=arrays, gradients=sums) for new, arrays, sums in devices]
        )


def _accumulated(group: Any) -> list[dict[str, Any]]:
    names = [name for name in group.param_names if group.grad_req[name] == "add"]
    return [{name: executor.grad_dict[name] for name in names} for executor in group.execs] if names else []


def _carry(old: Any, new: Any, name: str, shared: dict[str, Any]) -> None:
    if old is None or new is None or old.shape != new.shape:
        return
    if old.dtype == new.dtype:
        shared[name] = old
    else:
        old.astype(new.dtype).copyto(new)
