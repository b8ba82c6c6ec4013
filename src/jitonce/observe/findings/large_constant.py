"""A large captured array that was compiled into a program."""

from jitonce._programs.content import Content, array_type
from jitonce.observe.diagnosis.changes import ValueLocation
from jitonce.observe.diagnosis.frame_variables import FrameVariables
from jitonce.observe.diagnosis.naming import locate_constant
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.signature import StaticArg
from jitonce.observe.reading.stack import Stack
from jitonce.observe.records import Evidence

MIN_BYTES = 2**20
_NAMED = 4


def evidence(now: ObservedCompile, stack: Stack, seconds: float, at: float) -> list[Evidence]:
    arrays = [a for a in now.digest.arrays if a.nbytes >= MIN_BYTES] if now.digest else []
    arrays.sort(key=lambda array: -array.nbytes)
    detail = f"{now.name} has compiled in $names."
    advice = "Pass it as an argument."
    found = []
    for array, name in named(arrays[:_NAMED], now, stack):
        words = f"{name} ({array_type(array.dtype, array.shape)}, {array.nbytes / 1e6:,.1f} MB)"
        key, share = (now.place.key, now.name), seconds / len(arrays[:_NAMED])
        found.append(
            Evidence("large_constant", key, now.place, share, detail, advice, at, name=words)
        )
    return found


def named(arrays: list[Content], now: ObservedCompile, stack: Stack) -> list[tuple[Content, str]]:
    """Pairs each of a program's constants with the user's name for it."""
    scope, roots = (
        FrameVariables(stack.user),
        [(found, ValueLocation(None)) for found in now.descriptions],
    )
    given = now.signature.arguments.items() if now.signature else ()
    roots += [
        (tree.compared, ValueLocation(name)) for name, tree in given if isinstance(tree, StaticArg)
    ]
    locations = [locate_constant(array, roots, scope) for array in arrays]
    return [
        (array, f"`{location.name}`" if location else "an array whose name was not found")
        for array, location in zip(arrays, locations)
    ]
