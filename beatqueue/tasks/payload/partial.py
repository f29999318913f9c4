"""The arguments of a signature, which a chain or a later call may put others in front of."""

from collections.abc import Mapping, Sequence
from typing import Any

from beatqueue.tasks.payload.call import Arguments, CallShape
from beatqueue.tasks.payload.codec import Codec
from beatqueue.tasks.payload.fidelity import difference
from beatqueue.tasks.payload.plain import detached, is_plain
from beatqueue.tasks.payload.problems import Misfit, Problem


def write_or_keep(codec: Codec, value: Any) -> Any:
    """Check `value`. Plain data stays as given, so that a wrong guess at its position cannot alter it."""
    wire = codec.write(value)
    return detached(value) if is_plain(value) else wire


def write_partial(
    shape: CallShape, args: Sequence[Any], kwargs: Mapping[str, Any], lazy: type[Any], immutable: bool
) -> Arguments:
    """Write arguments that fit at some position. Instances of `lazy` are checked when they are sent."""

    def write(codec: Codec, value: Any) -> Any:
        return value if isinstance(value, lazy) else write_or_keep(codec, value)

    def write_unconverted(codec: Codec, value: Any) -> Any:
        if not isinstance(value, lazy) and not is_plain(value) and difference(value, codec.read(value)):
            raise Misfit(Problem((), "needs converting"))
        return write(codec, value)

    offsets = [0] if immutable else _offsets(shape, len(args), kwargs)
    # Where there is a choice, prefer a parameter whose type the value already has.
    for convert in (write_unconverted, write) if len(offsets) > 1 else (write,):
        misfits = []
        for offset in offsets:
            try:
                return shape.convert(convert, args, kwargs, offset=offset, partial=True)
            except Misfit as misfit:
                misfits.append(misfit)
    raise Misfit(*dict.fromkeys(problem for misfit in misfits for problem in misfit.problems))


def _offsets(shape: CallShape, count: int, kwargs: Mapping[str, Any]) -> list[int]:
    """How many arguments may yet come in front: enough to fill the required ones, and not too many."""
    if not count:
        return [0]
    names = [parameter.name for parameter in shape.positional]
    room = next((index for index, name in enumerate(names) if name in kwargs), len(names))
    most = room if shape.extra_args and room == len(names) else room - count
    required = sum(parameter.required for parameter in shape.positional[:room])
    return list(range(max(required - count, 0), max(most, 0) + 1))
