"""Operations outside `jit`, whose compiles add up."""

from jitonce.observe.diagnosis.compiled import Compiled
from jitonce.observe.records import Clue, Repeat

MIN_COMPILES, MIN_SECONDS = 30, 0.5
MIN_PIECES = 100  # that one operation splits into or joins

_DETAIL = "Outside jit, $count were compiled one by one. This line's took longest."
_ADVICE = (
    "JAX's disk cache keeps them, with jax_persistent_cache_min_compile_time_secs=0. Or put them "
    "in one jitted function that returns all that is needed later, as jax.jit(model.init) does, "
    "but not a call that keeps its results in an object, as MCMC.run does. Where shapes depend on "
    "values, use NumPy."
)


def clues(now: Compiled, seconds: float, at: float, recompiles: list[Repeat]) -> list[Clue]:
    """`recompiles` have just come to light, maybe late, and are taken back out."""
    if not now.is_eager:
        return []
    clue = Clue("many_small", None, now.place, 0, _DETAIL, _ADVICE, at, 0, now.name, "operation")
    if now.digest is not None and now.digest.width >= MIN_PIECES:
        detail = f"Outside jit, $names is compiled as one program of {now.digest.width:,} pieces."
        advice = "Split, join or iterate with NumPy, after np.asarray, or reshape one array."
        wide = clue._replace(key=now.place.key, detail=detail, advice=advice)
        return [wide._replace(seconds=seconds, evidence=1)]
    changes = [(1, seconds), *((-1, repeat.entry.seconds) for repeat in recompiles)]
    return [
        clue._replace(count=sign, seconds=sign * spent, evidence=sign * _evidence(spent))
        for sign, spent in changes
    ]


def _evidence(seconds: float) -> float:
    return min(1 / MIN_COMPILES, seconds / MIN_SECONDS)
