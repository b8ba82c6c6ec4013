"""Compiled programs, shared by their jaxprs.

`outline` splits a jaxpr into its structure and its constants, and `lifting` turns chosen constants
into inputs. These modules build on the two:

- `key`, for `jit`: lifts every captured array, and says when two jaxprs compute the same. `program`
  compiles each once, and keeps them in a `bounded_cache`.
- `data`, for `reuse` and `jit`'s numbers: reads the constants' values. A `family` knows which have
  varied, and `exact` which may become arguments. On a device or a release where that is untested,
  `self_test` first tries the program in `sample`.
- `padded`, for `pad=True`: splits the sizes from the structure too, and makes arguments of them.
- `digest`, for `why`: remembers enough of a jaxpr to say later how another differs.
"""

# A watch starts as JAX is imported, and needs these modules whole, so JAX must come first.
import jax  # noqa: F401
