"""Operations outside `jit`, whose compiles add up."""

from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.records import Evidence, Repeat, RepeatStatus

MIN_COMPILES, MIN_SECONDS = 30, 0.5
MIN_PIECES = 100  # that one operation splits into or joins

_DETAIL = "Outside jit, $count were compiled one by one. This line's took longest."
_ADVICE = (
    "Put those that only return arrays in one jitted function, as jax.jit(model.init) does. Where "
    "shapes depend on values, use NumPy."
)


def evidence(
    now: ObservedCompile, seconds: float, at: float, repeats: list[Repeat]
) -> list[Evidence]:
    """Counts an eager compile, and takes back the `repeats` that have proved to be recompiles."""
    if not now.is_eager or _is_of_many_pieces(now):
        return []
    evidence = Evidence(
        "many_small", None, now.place, 0, _DETAIL, _ADVICE, at, 0, now.name, "operation"
    )
    counted = [repeat for repeat in repeats if repeat.status is not RepeatStatus.SET_UP]
    changes = [(1, seconds), *((-1, repeat.entry.seconds) for repeat in counted)]
    return [
        evidence._replace(count=sign, seconds=sign * spent, weight=sign * _weight(spent))
        for sign, spent in changes
    ]


def of_many_pieces(now: ObservedCompile, seconds: float, at: float) -> list[Evidence]:
    """Reports one eager operation that splits into, or joins, very many arrays."""
    if not (now.digest and _is_of_many_pieces(now)):
        return []
    detail = f"Outside jit, {now.name} is compiled as one program of {now.digest.width:,} pieces."
    advice = "Split, join or iterate with NumPy, after np.asarray, or reshape one array."
    return [Evidence("many_small", now.place.key, now.place, seconds, detail, advice, at)]


def _is_of_many_pieces(now: ObservedCompile) -> bool:
    return now.is_eager and now.digest is not None and now.digest.width >= MIN_PIECES


def _weight(seconds: float) -> float:
    return min(1 / MIN_COMPILES, seconds / MIN_SECONDS)
