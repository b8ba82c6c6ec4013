"""The words of each repair, and the scenario that teaches it.

`tests/observe/test_advice.py` applies each one to a program.
"""

import enum
from typing import NamedTuple


class Advice(NamedTuple):
    text: str
    scenario: str | None = None
    is_reusable: bool = False  # `jitonce reuse` would do as well


class Repair(enum.Enum):
    """In a text, `what` stands for the things that differ, and `jit` for the wrapper in use."""

    KEEP_FUNCTION = Advice(
        "The programs are equal, but JAX caches on the function object. Apply {jit} once, outside "
        "the loop, and keep the result.",
        "lambda_in_loop",
        True,
    )
    KEEP_CELL = Advice(
        "The programs are equal, but each run of the cell makes a new function. Define it in a "
        "cell of its own.",
        "lambda_in_loop",
        True,
    )
    PASS_ARGUMENT = Advice(
        "Each new function captures other values. Keep one function under {jit} outside the loop, "
        "with {all_that_varies} among its {arguments}. A closure that is "
        "merely kept would go on using the first values.",
        "lambda_in_loop",
        True,
    )
    KEEP_EACH = Advice(
        "The program's structure depends on {what}. Keep a function for each value: put "
        "functools.cache, with no maxsize, on a builder that takes that as an argument, or takes "
        "just the decision if it only decides a branch. A builder that reads it from outside would "
        "go stale. If these compiles are intended, call jitonce.end_warmup() after them.",
        "lambda_in_loop",
    )
    KEEP_IF_UNREAD = Advice(
        "The programs have been equal so far, although {what} differs. If tracing never reads "
        "that, share one {kept} among all the calls. If it does, pass it to one kept function as a "
        "traced argument.",
        "lambda_in_loop",
        True,
    )
    JIT_AROUND = Advice(
        "Control flow compiles even outside jit, and caches on its body. Put the code around it in "
        "one jitted function, with {all_that_varies} among the arguments.",
        "scan_local_body",
        True,
    )
    KEEP_STATIC = Advice(
        "The programs are equal, but JAX compares {what} by identity. Define or build it once, "
        "outside the loop, and pass that same object on every call. A class of your own may have "
        "value equality instead, as a frozen dataclass has.",
        "config_by_identity",
        True,
    )
    TRACE_INSIDE = Advice(
        "{what} holds a trace, as a pullback does, and so is new on each call. Make it inside the "
        "jitted function that uses it, with all that varies among the arguments.",
        "pullback_argument",
        True,
    )
    PASS_CAPTURE = Advice(
        "A static argument holds other values on each call. Pass {what} among the array "
        "arguments, and build the closure or object inside the jitted function. An object that is "
        "merely kept would go on using the first values.",
        "learning_rate_sweep",
        True,
    )
    MAKE_LEAF = Advice(
        "A static field holds other values on each call, so it can be neither shared nor frozen. "
        "Store {what} as {leaf}, and use it from there.",
        "reinit_model",
        True,
    )
    OWN_LAYER = Advice(
        "A library's class compiles in {what}, and may not take an array there. Keep to a few "
        "values, or write that step yourself with the number as a traced argument.",
        "learning_rate_sweep",
        True,
    )
    PASS_ARGS = Advice(
        "The function captures other values on each call. Define it at module level, and pass "
        "{what} as a JAX array through `args=`.",
        "diffrax_sweep",
        True,
    )
    INJECT = Advice(
        "Each optimiser compiles in its own numbers. Keep one optax.inject_hyperparams(...) "
        "optimiser, and set them in its state's `hyperparams`, as JAX arrays.",
        "learning_rate_sweep",
        True,
    )
    JIT_MODEL_ARGS = Advice(
        "NumPyro builds its loop anew for each run. Keep one MCMC(..., {mcmc_options}), and pass "
        "{what} to its `run`.",
        "blackjax_new_data",
        True,
    )
    SVI_UPDATE = Advice(
        "NumPyro builds its loop anew for each run. Keep one SVI, and loop over its `update` in "
        "one jitted function, with the state and {all_that_varies} among the arguments. Leave "
        "`init` outside jit, since it changes the guide.",
        "blackjax_new_data",
        True,
    )
    KEEP_OWNER = Advice(
        "The programs are equal, but each {owner} jits a function of its own. Build it once, "
        "outside the loop, and keep it.",
        "lambda_in_loop",
        True,
    )
    AROUND_LIBRARY = Advice(
        "{library} compiles again on each of these calls. Where it can be traced, and changes no "
        "object that you keep, call it inside one jitted function of yours, with "
        "{all_that_varies} among the arguments.",
        "blackjax_new_data",
        True,
    )
    TRACE_IT = Advice(
        "The programs differ only in {what}. Take it out of the static arguments, and pass it as "
        "a traced one.",
        "python_ints",
        True,
    )
    MAKE_ARRAY = Advice(
        "{compiler} compiles in Python's numbers. Pass {what} as a JAX array, with jnp.asarray, "
        "or with jitonce.dynamic for a whole pytree.",
        "float_through_filter_jit",
        True,
    )
    BUILD_FROM_ARRAY = Advice(
        "A Python number is compiled in: {what}. Wrap it in jnp.asarray where you give it to "
        "{holder}.",
        "learning_rate_sweep",
    )
    LEAVE_OUT = Advice(
        "So far {what} has not changed the program. If the function never reads it, leave it out "
        "of the call. If it decides a branch, pass that decision in its place.",
        "unread_label",
        True,
    )
    FEW_VALUES = Advice(
        "The program's structure depends on {what}. Keep to a few values. If it only decides a "
        "branch, pass that decision, and if it counts a loop's turns, trace it into lax.fori_loop. "
        "If these compiles are intended, call jitonce.end_warmup() after them."
    )
    FLAG = Advice(
        "Each value of {what} has a program of its own, so this ends once both are compiled. If "
        "that is intended, nothing needs mending: call jitonce.end_warmup() after them."
    )
    STACK = Advice(
        "Each length of {what} is another program. Stack its items in one array, padded to a few "
        "lengths and masked, or do this work in NumPy.",
        "video_lengths",
    )
    PAD = Advice(
        "Pad {what} before the call, as in `{padding}`, to the greatest length or to a few from "
        "jitonce.bucket, and mask the padding. If these sizes are intended, nothing needs mending: "
        "run each of them once, and call jitonce.end_warmup() after the last.",
        "video_lengths",
    )
    ALLOCATE = Advice(
        "Each call returns a longer {what}. Allocate the full length at once, write with "
        ".at[i].set, and mask what is not yet filled.",
        "growing_cache",
    )
    SETTLE_SHAPE = Advice(
        "The call returns {what} in another shape than it was given. Start at the shape that "
        "comes back, or mend the broadcasting that changes it."
    )
    SAME_AXES = Advice(
        "The number of axes changes in {what}. Pass the same shape on every call: x[None] makes "
        "one example a batch."
    )
    BATCH_FIRST = Advice(
        "Under vmap, {what} is shared at first and batched later. Write the loop with "
        "jax.lax.scan, which batches it from the start."
    )
    EAGER = Advice(
        "Outside jit each operation compiles for each new shape. Do ragged work in NumPy, or keep "
        "the shapes fixed: pad, and select with jnp.where in place of a boolean index.",
        "eager_new_shapes",
    )
    JIT_OPERATIONS = Advice(
        "Outside jit, JAX compiles this again on each call. Put it in one jitted function, with "
        "what varies among the arguments."
    )
    DTYPE = Advice(
        "Give {what} the same dtype on every call, from the first one on.", "dtype_drift"
    )
    KEY_STYLE = Advice(
        "Use one kind of random key for {what}: make all with jax.random.key, and pass those from "
        "PRNGKey or from a checkpoint through jax.random.wrap_key_data.",
        "dtype_drift",
    )
    WEAK_TYPE = Advice(
        "A Python number, or an array made from one, is weakly typed. Give {what} a dtype, as in "
        "jnp.asarray(0.0, jnp.float32).",
        "weak_type_flip",
    )
    STRUCTURE = Advice(
        "Keep one pytree structure for {what}, with every key present. If the structures are "
        "intended, as for two models, nothing needs mending: call jitonce.end_warmup() after them.",
        "state_starts_none",
    )
    FILL_NONE = Advice(
        "Keep one pytree structure for {what}. In place of None, pass an array that leaves the "
        "result as it is, such as 0 for a sum or inf for a minimum, or add a flag for jnp.where: "
        "an `is None` branch will no longer run.",
        "state_starts_none",
    )
    CALL_STYLE = Advice(
        "Pass the same arguments in the same way on every call, by position or by keyword.",
        "keyword_or_positional",
    )
    PLACEMENT = Advice(
        "Put {what} where it will end up before the first call, with jax.device_put.",
        "committed_after_restore",
    )
    CONTEXT = Advice("Make every call under the same JAX settings.", "default_device")
    CLEAR_LATER = Advice(
        "Clearing drops the compiled programs. Do it after the loop, not inside it."
    )
    PASS_UNCLEARED = Advice(
        "Only the clearing makes the function see what has changed, so without it the results "
        "would go stale. First put {all_that_varies} among the {arguments}, as static where it "
        "decides the program's structure. Then stop clearing.",
        "learning_rate_sweep",
    )
    UNKNOWN = Advice(
        "No difference could be shown. Look for a call of this function's clear_cache(). If its "
        "first call came before the watch, start that earlier. JAX_EXPLAIN_CACHE_MISSES=1 may say "
        "more."
    )
