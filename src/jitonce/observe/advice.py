"""The repair for each cause, and the scenario that teaches it."""

from jitonce.observe.history import Finding
from jitonce.observe.stack import Via

# Case -> (repair, scenario)
ADVICE = {
    "new_function": (
        "JAX caches on the function object. Jit it once, outside the loop, with what varies as "
        "arguments, or use jitonce.jit.",
        "lambda_in_loop",
    ),
    "new_body": (
        "Control flow compiles even outside jit, and caches on its body. Jit the function around "
        "it once, or use jitonce.scan, while_loop, fori_loop, cond or switch.",
        "scan_local_body",
    ),
    "static_value": (
        "Each static value has a program of its own. Pass it as a traced argument, or leave it "
        "out if the function does not read it. For a flag with few values this is expected.",
        "unread_label",
    ),
    "filtered_number": (
        "eqx.filter_jit traces only arrays. Pass an array: jitonce.dynamic converts a pytree.",
        "float_through_filter_jit",
    ),
    "captured_number": (
        "A number in a closure is compiled in. Build the closure inside the jitted function, from "
        "a traced argument.",
        "learning_rate_sweep",
    ),
    "static_identity": (
        "It compares by identity. Build it once and reuse it, give it value equality (a frozen "
        "dataclass, or jitonce.stable for a function), or use jitonce.jit.",
        "config_by_identity",
    ),
    "shape": (
        "Pad to a few sizes and mask the padding: jitonce.pad(x, jitonce.bucket(len(x))).",
        "video_lengths",
    ),
    "eager": (
        "Outside jit each operation compiles for each new shape. Do ragged work in NumPy, or pad.",
        "eager_new_shapes",
    ),
    "dtype": ("Give it the same dtype on every call, from the first one on.", "dtype_drift"),
    "weak_type": (
        "A Python number, or an array made from one, is weakly typed. Give it a dtype, as in "
        "jnp.asarray(0.0, jnp.float32).",
        "weak_type_flip",
    ),
    "structure": (
        "Keep one pytree structure: start from zeros rather than None, with every key present.",
        "state_starts_none",
    ),
    "call_style": (
        "Pass the same arguments in the same way on every call, by position or by keyword.",
        "keyword_or_positional",
    ),
    "placement": (
        "Put it where it will end up before the first call, with jax.device_put.",
        "committed_after_restore",
    ),
    "context": ("Make every call under the same JAX settings.", "default_device"),
    "unknown": (
        "No difference could be shown. Look for jax.clear_caches(), or start watching before the "
        "first call; JAX_EXPLAIN_CACHE_MISSES=1 may say more.",
        None,
    ),
}


def advise(finding: Finding) -> tuple[str, str | None]:
    return ADVICE[_case(finding)]


def _case(finding: Finding) -> str:
    cause, path, before, _ = finding.change
    if finding.is_eager and cause in ("shape", "static_value", "structure"):
        return "eager"
    if cause == "new_function" and finding.via is Via.CONTROL_FLOW:
        return "new_body"
    if cause == "structure" and str(before).startswith("("):
        return "call_style"
    if cause == "static_value" and str(before).lstrip("-")[:1].isdigit():
        if ".<" in str(path):
            return "captured_number"
        if finding.via is Via.FILTER_JIT:
            return "filtered_number"
    return cause
