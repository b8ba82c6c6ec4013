"""Compiled programs, shared by their jaxprs.

`constants` turns the arrays that a jaxpr captured into its leading inputs. `key` says when two
such jaxprs compute the same. `program` compiles each once, and keeps them in a bounded `table`.

For `reuse`, `outline` parts a jaxpr into a key and its data, each a `datum`, and `lifting` turns
chosen ones into inputs.
"""

# A watch starts as JAX is imported, and needs these modules whole, so JAX must come first.
import jax  # noqa: F401
