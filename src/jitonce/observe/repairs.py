"""The text of each repair, and the scenario that teaches it.

`tests/observe/test_advice.py` applies each one to a program.
"""

import enum
from typing import NamedTuple


class Advice(NamedTuple):
    text: str
    scenario: str | None = None


PAD_UNDER_JITONCE = "Give jitonce.jit `pad=True`, with any grad or vmap inside it"
_IF_INTENDED = "If a few are intended, call jitonce.end_warmup() after them."


class Repair(enum.Enum):
    """Each edit that can be advised, as a template that `advice` fills in.

    In a template, `what` stands for the things that differ, and `jit` for the wrapper in use.
    """

    # A new function, or a new static object
    KEEP_FUNCTION = Advice("Apply {jit} once, {outside}, and keep the result.", "lambda_in_loop")
    PASS_ARGUMENT = Advice(
        "Keep one function under {jit} {outside}, with {all_that_varies} among its {arguments}.",
        "lambda_in_loop",
    )
    KEEP_EACH = Advice(
        "The program's structure depends on {what}. Put functools.cache on a builder that takes "
        f"that as an argument, or just the decision if it decides a branch. {_IF_INTENDED}",
        "lambda_in_loop",
    )
    JIT_AROUND = Advice(
        "Put the code around it in one kept jitted function, with {all_that_varies} among the "
        "arguments.",
        "scan_local_body",
    )
    KEEP_STATIC = Advice(
        "JAX compares {what} by identity. Build it once, {outside}, and pass that same object.",
        "config_by_identity",
    )
    KEEP_CALLABLE = Advice(
        "Define {function} once, {outside}, and pass that same function on each call.",
        "config_by_identity",
    )
    TRACE_INSIDE = Advice(
        "{what} holds a trace, like a pullback. Make it inside the jitted function that uses it.",
        "pullback_argument",
    )
    PASS_CAPTURE = Advice(
        "Pass {what} among the array arguments, and build the closure or object inside the jitted "
        "function.",
        "learning_rate_sweep",
    )
    # In a library
    PASS_ARGS = Advice(
        "Define the function at module level, and pass {what} as a JAX array through `args=`.",
        "diffrax_sweep",
    )
    INJECT = Advice(
        "Keep one optax.inject_hyperparams(...) optimiser, and set its numbers in its state's "
        "`hyperparams`, as JAX arrays.",
        "learning_rate_sweep",
    )
    JIT_MODEL_ARGS = Advice(
        "Keep one MCMC(..., {library.mcmc_options}), and pass {what} to its `run`.",
        "blackjax_new_data",
    )
    SVI_UPDATE = Advice(
        "Keep one SVI, and loop over its `update` in one jitted function, with the state and "
        "{all_that_varies} among the arguments. Leave `init` outside jit.",
        "blackjax_new_data",
    )
    KEEP_OWNER = Advice(
        "In {library.package}, each {library.owner_class} jits a function of its own. Keep one, "
        "unless it holds the state of a fit.",
        "lambda_in_loop",
    )
    AROUND_LIBRARY = Advice(
        "{library.package} compiles on each call of {library.entry}. If that only returns arrays, "
        "call it inside one kept jitted function, with {all_that_varies} among the arguments.",
        "blackjax_new_data",
    )
    LIBRARY_REBUILDS = Advice(
        "{library.package} builds a new function for each call of {library.entry}. Only {helpers} "
        "can end that."
    )
    OWN_LAYER = Advice(
        "A library's class compiles in {what}. Keep to a few values, or write that step yourself "
        "with the number as a traced argument.",
        "learning_rate_sweep",
    )
    # A static value
    TRACE_IT = Advice("Take {what} out of {statics}.", "python_ints")
    MAKE_LEAF = Advice("Store {what} as {leaf}, and use it from there.", "reinit_model")
    MAKE_ARRAY = Advice(
        "Pass {what} as a JAX array, with jnp.asarray or jitonce.dynamic.",
        "float_through_filter_jit",
    )
    BUILD_FROM_ARRAY = Advice(
        "Wrap {what} in jnp.asarray where you give it to {holder}.", "learning_rate_sweep"
    )
    LEAVE_OUT = Advice(
        "So far {what} has not changed the program. If the function never reads it, leave it out. "
        "If it decides a branch, pass that decision.",
        "unread_label",
    )
    FEW_VALUES = Advice(
        "The program's structure depends on {what}. If it decides a branch, pass that decision, "
        f"and if it counts turns, use lax.fori_loop. {_IF_INTENDED}"
    )
    FLAG = Advice(f"Each value of {{what}} has its own program. {_IF_INTENDED}")
    # Shapes
    PAD = Advice(f"{{pad}}: further sizes then share a program. {_IF_INTENDED}", "video_lengths")
    FEW_SIZES = Advice(f"{{unpadded}}Keep {{what}} to a few shapes. {_IF_INTENDED}")
    STACK = Advice("Each length of {what} is another program. Do this join with NumPy.")
    SETTLE_SHAPE = Advice(
        "The call returns {what} in another shape than it was given. Start at the shape that "
        "comes back, or mend the broadcasting that changes it."
    )
    BATCH_FIRST = Advice(
        "Under vmap, {what} is shared at first and batched later. Write the loop with jax.lax.scan."
    )
    EAGER = Advice(
        "Outside jit each operation compiles for each shape. {ragged}",
        "eager_new_shapes",
    )
    # Types and settings
    DTYPE = Advice("Keep the dtype of {what} the same from the first call on.", "dtype_drift")
    KEY_STYLE = Advice(
        "Make {what} with jax.random.key every time, and pass raw keys through "
        "jax.random.wrap_key_data.",
        "dtype_drift",
    )
    WEAK_TYPE = Advice(
        "Give {what} its later dtype from the start, with jnp.asarray(value, dtype).",
        "weak_type_flip",
    )
    STRUCTURE = Advice(
        f"Keep one pytree structure for {{what}}, with the same keys each time. {_IF_INTENDED}",
        "state_starts_none",
    )
    KEEP_CLASS = Advice("The class of {what} is defined anew each time. Define it at module level.")
    FILL_NONE = Advice(
        "In place of None, make {what} an array that leaves the result as it is, such as 0 for a "
        "sum, ones for a mask or inf for a minimum: an `is None` branch will no longer run.",
        "state_starts_none",
    )
    CALL_STYLE = Advice(
        "Pass the same arguments in the same way on every call, by position or by keyword.",
        "keyword_or_positional",
    )
    PLACEMENT = Advice(
        "Put {what} where and how it will end up before the first call, with jax.device_put.",
        "committed_after_restore",
    )
    CONTEXT = Advice("Make every call under the same JAX settings.", "default_device")
    OPTIONS = Advice(f"Jit it with one value of {{what}}. {_IF_INTENDED}")
    CLEAR_LATER = Advice("Clear the caches after the loop, not inside it.")
    PASS_UNCLEARED = Advice(
        "Without the clearing its results would go stale. First put {all_that_varies} among the "
        "{arguments}, as static where it decides the structure. Then stop clearing.",
        "learning_rate_sweep",
    )
    UNKNOWN = Advice(
        "No difference could be shown. If its first call came before the watch, watch earlier. "
        "JAX_EXPLAIN_CACHE_MISSES=1 may say more."
    )
