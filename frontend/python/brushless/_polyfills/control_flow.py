"""torch.cond, while_loop, scan, associative_scan and flex_attention, whose own code would call torch.compile.

A body is recorded once, between `begin` and an `end`, and becomes part of a loop or a branch in the graph. That is
*speculation*: it runs on real tensors, though the program might not have run it. So the recorder lets it leave no
trace, and raises Abandoned in it at whatever would end the segment. The construct then runs as plain Python.

recorder/builtins/control_flow.c records the functions from `begin` to `give_up`. Their code here is for when
nothing is being recorded.

Each construct leaves a call to torch if it has `later` keywords, which some release has added.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from brushless._native import Compiled, unrecorded
from brushless._torch.speculation import Speculation

# Earlier releases leave them stacked along the first axis.
_SCAN_MOVES_OUTPUTS = torch.__version__ >= "2.13.0.dev"

Tensors = tuple[Any, ...]
# Its tensors, and how to put them back together.
Flat = tuple[Tensors, Any]


class Abandoned(BaseException):
    """The program's own `except Exception` must not catch it."""


def begin(roots: tuple[Any, ...], elements: Tensors) -> int:
    """The count of open bodies, which an `end` takes. Zero if this one cannot be recorded."""
    return 0


def is_speculating() -> bool:
    return False


def parameters(examples: Tensors) -> Tensors:
    """Tensors like these, which stand for those of any trip."""
    raise Abandoned


def cut_arm(outputs: Tensors) -> None:
    raise Abandoned


def end_branch(level: int, plain: tuple[Any, ...], predicate: Tensor) -> Tensors:
    """`plain` is a function and its arguments. It gives the results of the call that is being recorded."""
    raise Abandoned


def end_loop(
    level: int, plain: tuple[Any, ...], carried: Tensors, sequences: Tensors, outputs: Tensors, reverse: bool
) -> Tensors:
    raise Abandoned


def end_in_line(level: int) -> None:
    """The body's work stays in the enclosing graph."""
    raise Abandoned


def give_up() -> None:
    pass


def make_watcher(elements: Tensors) -> Speculation:
    return Speculation(elements)


def copy_all(tensors: Tensors) -> Tensors:
    return tuple([tensor.clone() for tensor in tensors])


def run_plainly(plain: tuple[Any, ...], must_be_interpreted: bool) -> Tensors:
    function, *arguments = plain
    if must_be_interpreted:
        function = Compiled(function, False, False, False, False, compiles_nothing=True)
    return copy_all(function(*arguments)[0])


def _pretend(outputs: Tensors, carried_count: int, sequences: Tensors) -> Flat:
    """Inside another body any values will do, and on its made-up ones a loop might not end."""
    stacked = [each.expand(len(sequences[0]), *each.shape).contiguous() for each in outputs[carried_count:]]
    return (*outputs[:carried_count], *stacked), None


def _speculate(trace: Any, *arguments: Any) -> Any:
    """None if it could not be recorded. Only the outermost body may go on after that."""
    if is_speculating():
        return trace(*arguments)
    try:
        try:
            return trace(*arguments)
        except Exception:
            give_up()
            raise
    except Abandoned:
        return None


def _flatten(tree: Any) -> Flat:
    leaves, spec = pytree.tree_flatten(tree)
    return tuple([leaf for leaf in leaves if leaf is not None]), (spec, [leaf is None for leaf in leaves])


def _unflatten(tensors: Tensors, form: Any) -> Any:
    spec, gaps = form
    remaining = iter(tensors)
    return pytree.tree_unflatten([None if is_gap else next(remaining) for is_gap in gaps], spec)


def _are_tensors(values: Any) -> bool:
    return all([isinstance(value, Tensor) for value in values])


def _need_gradients(values: Any) -> bool:
    """A body has no derivative. To find that out inside it would end the segment."""
    return torch.is_grad_enabled() and any([isinstance(value, Tensor) and value.requires_grad for value in values])


def _branch_plainly(predicate: Tensor, if_true: Any, if_false: Any, operands: Any) -> Flat:
    return _flatten((if_true if predicate.item() else if_false)(*operands))


def _trace_branch(predicate: Tensor, if_true: Any, if_false: Any, operands: Any) -> Flat | None:
    arguments = (predicate, if_true, if_false, operands)
    predicate = predicate.to(torch.bool)
    level = begin(arguments, ())
    if not level:
        return None
    outputs, form = _flatten(if_true(*operands))
    cut_arm(outputs)
    outputs, other_form = _flatten(if_false(*operands))
    cut_arm(outputs)
    if form != other_form:
        give_up()
    plain = (_branch_plainly, *arguments) if level == 1 else (_pretend, outputs, len(outputs), ())
    return end_branch(level, plain, predicate), form


def _branch(*arguments: Any) -> Any:
    traced = None if _need_gradients(pytree.tree_leaves(arguments[3])) else _speculate(_trace_branch, *arguments)
    return _unflatten(*(traced or _branch_plainly(*arguments)))


def cond(real: Any, /, pred: Any, true_fn: Any, false_fn: Any, operands: Any = (), **later: Any) -> Any:
    if later:
        return unrecorded(real, pred, true_fn, false_fn, operands, **later)
    if isinstance(pred, (bool, int, float)):
        return (true_fn if pred else false_fn)(*operands)
    is_usual = isinstance(pred, Tensor) and pred.numel() == 1 and callable(true_fn) and callable(false_fn)
    if not is_usual or not isinstance(operands, (tuple, list)) or not _are_tensors(pytree.tree_leaves(operands)):
        return unrecorded(real, pred, true_fn, false_fn, operands)
    return _branch(pred, true_fn, false_fn, operands)


def cond_operator(real: Any, operator: Any, /, pred: Any, true_fn: Any, false_fn: Any, operands: Any) -> Any:
    """What a program from torch.export calls."""
    if not (isinstance(pred, Tensor) and pred.numel() == 1):
        return unrecorded(real, operator, pred, true_fn, false_fn, operands)
    return _branch(pred, true_fn, false_fn, operands)


# A loop's `step` takes its context, the carried values and the slices. It gives the next carried values and then what
# is stacked, with their form. With no sequences, the first carried value says whether to go on.


def _loop_plainly(step: Any, context: Any, carried: Tensors, sequences: Tensors, reverse: bool) -> Flat:
    form = None
    if not sequences:
        while carried[0].item() if isinstance(carried[0], Tensor) else carried[0]:
            carried, form = step(context, carried, ())
        return carried, form
    trips = list(zip(*[sequence.unbind() for sequence in sequences], strict=True))
    stacked = []
    for slices in trips[::-1] if reverse else trips:
        outputs, form = step(context, carried, slices)
        carried = outputs[: len(carried)]
        stacked.append(outputs[len(carried) :])
    return (*carried, *[torch.stack(each) for each in zip(*(stacked[::-1] if reverse else stacked), strict=True)]), form


def _trace_loop(step: Any, context: Any, carried: Tensors, sequences: Tensors, reverse: bool) -> Flat | None:
    arguments = (step, context, carried, sequences, reverse)
    level = begin(arguments, ())
    if not level:
        return None
    values = parameters((*carried, *[sequence[-1 if reverse else 0] for sequence in sequences]))
    outputs, form = step(context, values[: len(carried)], values[len(carried) :])
    plain = (_loop_plainly, *arguments) if level == 1 else (_pretend, outputs, len(carried), sequences)
    return end_loop(level, plain, carried, sequences, outputs, reverse), form


def _loop(step: Any, context: Any, carried: Tensors, sequences: Tensors, reverse: bool) -> Flat:
    arguments = (step, context, carried, sequences, reverse)
    traced = None if _need_gradients((*carried, *sequences)) else _speculate(_trace_loop, *arguments)
    return traced or _loop_plainly(*arguments)


def _test(cond_fn: Any, values: Any) -> Any:
    answer = cond_fn(*values)
    if not (answer.dim() == 0 and answer.dtype == torch.bool if isinstance(answer, Tensor) else type(answer) is bool):
        raise RuntimeError(f"cond_fn must return a boolean scalar tensor or a boolean but got {answer}")
    return answer


def _while_step(context: Any, carried: Tensors, slices: Tensors) -> Flat:
    cond_fn, body_fn, form = context
    values, new_form = _flatten(body_fn(*_unflatten(carried[1:], form)))
    if len(values) != len(carried) - 1:
        raise RuntimeError(f"body_fn is given {len(carried) - 1} values, and returns {len(values)}")
    return (_test(cond_fn, _unflatten(values, form)), *values), new_form


def while_loop(real: Any, /, cond_fn: Any, body_fn: Any, carried_inputs: Any, **later: Any) -> Any:
    values, form = _flatten(carried_inputs)
    is_usual = callable(cond_fn) and callable(body_fn) and isinstance(carried_inputs, (tuple, list))
    if later or not is_usual or any(form[1]) or not all([isinstance(value, (Tensor, int)) for value in values]):
        return unrecorded(real, cond_fn, body_fn, carried_inputs, **later)
    results, new_form = _loop(
        _while_step, (cond_fn, body_fn, form), (_test(cond_fn, carried_inputs), *values), (), False
    )
    if new_form is not None:
        return _unflatten(results[1:], new_form)
    # No trip has run.
    return _unflatten(tuple([value.clone() if isinstance(value, Tensor) else value for value in values]), form)


def _have_one_length(sequences: Tensors, dim: Any) -> bool:
    if not sequences or not _are_tensors(sequences) or type(dim) is not int:
        return False
    if not -sequences[0].dim() <= dim < sequences[0].dim():
        return False
    dim %= sequences[0].dim()
    length = sequences[0].shape[dim]
    return length != 0 and all([each.dim() > dim and each.shape[dim] == length for each in sequences])


def _scan_step(context: Any, carried: Tensors, slices: Tensors) -> Flat:
    combine_fn, carried_form, sliced_form = context
    carry, output = combine_fn(_unflatten(carried, carried_form), _unflatten(slices, sliced_form))
    (values, form), (outputs, output_form) = _flatten(carry), _flatten(output)
    if form != carried_form:
        raise RuntimeError("combine_fn must return a carry with the structure of init")
    return (*values, *outputs), output_form


def scan(real: Any, /, combine_fn: Any, init: Any, xs: Any, *, dim: Any = 0, reverse: Any = False, **later: Any) -> Any:
    (carried, carried_form), (sequences, sliced_form) = _flatten(init), _flatten(xs)
    is_usual = callable(combine_fn) and type(reverse) is bool and not any(carried_form[1] + sliced_form[1])
    if later or not (is_usual and carried and _are_tensors(carried) and _have_one_length(sequences, dim)):
        return unrecorded(real, combine_fn, init, xs, dim=dim, reverse=reverse, **later)
    dim %= sequences[0].dim()
    sequences = tuple([each.movedim(dim, 0) for each in sequences])
    results, form = _loop(_scan_step, (combine_fn, carried_form, sliced_form), carried, sequences, reverse)
    axis = dim if _SCAN_MOVES_OUTPUTS else 0
    outputs = [each.movedim(0, axis) if 0 < axis < each.dim() else each for each in results[len(carried) :]]
    return _unflatten(results[: len(carried)], carried_form), _unflatten(tuple(outputs), form)


def _associative_step(context: Any, carried: Tensors, slices: Tensors) -> Flat:
    combine_fn, form = context
    is_first, slices = slices[0], slices[1:]
    combined, _ = _flatten(combine_fn(_unflatten(carried, form), _unflatten(slices, form)))
    values = [torch.where(is_first, first, later) for first, later in zip(slices, combined, strict=True)]
    return (*values, *values), None


def associative_scan(
    real: Any,
    /,
    combine_fn: Any,
    xs: Any,
    dim: Any,
    reverse: Any = False,
    combine_mode: Any = "pointwise",
    **later: Any,
) -> Any:
    """In order. That does half the work of eager's tree, and threads share each step."""
    sequences, form = _flatten(xs)
    is_usual = callable(combine_fn) and type(reverse) is bool and combine_mode == "generic" and not any(form[1])
    if later or not is_usual or not _have_one_length(sequences, dim):
        return unrecorded(real, combine_fn, xs, dim, reverse, combine_mode, **later)
    dim %= sequences[0].dim()
    sequences = tuple([each.movedim(dim, 0) for each in sequences])
    length = sequences[0].shape[0]
    is_first = torch.arange(length, device=sequences[0].device) == (length - 1 if reverse else 0)
    firsts = tuple([each[-1 if reverse else 0] for each in sequences])
    results, _ = _loop(_associative_step, (combine_fn, form), firsts, (is_first, *sequences), reverse)
    return _unflatten(tuple([each.movedim(0, dim) for each in results[len(sequences) :]]), form)


def _trace_scores(score_mod: Any, mask_mod: Any, scores: Tensor) -> Tensor | None:
    """Each function gets all the indices at once, along axes of their own, where eager would use vmap."""
    indices = [
        torch.arange(scores.shape[axis], device="cpu").view([-1 if other == axis else 1 for other in range(4)])
        for axis in range(4)
    ]
    level = begin((score_mod, mask_mod), (scores, *indices))
    if not level:
        return None
    changed = scores if score_mod is None else score_mod(scores, *indices)
    is_kept: Any = True if mask_mod is None else mask_mod(*indices)
    if not all([value.dim() in (0, 4) for value in (changed, is_kept) if value is not True]):
        give_up()
    end_in_line(level)
    changed = changed.to(scores.dtype).expand(scores.shape)
    return changed if is_kept is True else torch.where(is_kept, changed, -math.inf)


def _suit_attention(query: Any, key: Any, value: Any, block_mask: Any, enable_gqa: Any) -> bool:
    for each in (query, key, value):
        if type(each) is not Tensor or each.dim() != 4 or each.requires_grad or not each.is_cpu or each.numel() == 0:
            return False
    lengths = (query.shape[2], key.shape[2])
    return (
        query.is_floating_point()
        and query.dtype == key.dtype == value.dtype
        and key.shape[:3] == value.shape[:3]
        and (query.shape[0], query.shape[3]) == (key.shape[0], key.shape[3])
        and (query.shape[1] % key.shape[1] == 0 if enable_gqa else query.shape[1] == key.shape[1])
        and (block_mask is None or tuple(block_mask.seq_lengths) == lengths)
        and not torch.is_autocast_enabled("cpu")
    )


def flex_attention(
    real: Any,
    /,
    query: Any,
    key: Any,
    value: Any,
    score_mod: Any = None,
    block_mask: Any = None,
    scale: Any = None,
    enable_gqa: Any = False,
    *rest: Any,
    **options: Any,
) -> Any:
    """As in eager, the mask's function decides, and its blocks are not read."""
    arguments = (query, key, value, score_mod, block_mask, scale, enable_gqa, *rest)
    asks_for_more = any(rest) or any([option is not None and option is not False for option in options.values()])
    if asks_for_more or not _suit_attention(query, key, value, block_mask, enable_gqa):
        return unrecorded(real, *arguments, **options)
    group = query.shape[1] // key.shape[1]
    if group != 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    dtype = torch.promote_types(query.dtype, torch.float32)
    scores = (query.to(dtype) @ key.to(dtype).mT) * (1 / math.sqrt(query.shape[3]) if scale is None else scale)
    scores = _speculate(_trace_scores, score_mod, None if block_mask is None else block_mask.mask_mod, scores)
    if scores is None:
        return unrecorded(real, *arguments, **options)
    result = (torch._safe_softmax(scores, -1) @ value.to(dtype)).to(query.dtype)
    # Eager's result has its axes in the order of the query's.
    order = [*sorted(range(3), key=query.stride, reverse=True), 3]
    return result.permute(order).contiguous().permute([order.index(axis) for axis in range(4)])
