"""Compiled programs, shared by their jaxprs.

`outline` is the one reading of a jaxpr: it parts the structure from the constants. `lifting` is the
one rewriting: it turns chosen constants into inputs. Each user of the two has a module of its own:

- `key`, for `jit`: lifts every captured array, and says when two jaxprs compute the same. `program`
  compiles each once, and keeps them in a bounded `table`.
- `data`, for `reuse` and `jit`'s numbers: reads the constants' values. A `family` knows which have
  varied, and `exact` which may become arguments. Where that is untested, `proof` tries a `sample`.
- `padded`, for `pad=True`: parts the sizes from the structure too, and makes arguments of them.
- `digest`, for `why`: remembers enough of a jaxpr to say later how another differs.
"""

# A watch starts as JAX is imported, and needs these modules whole, so JAX must come first.
import jax  # noqa: F401
