"""JAX's types, for annotations only: its releases have them under different names or not at all."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jax._src.core import AbstractValue as AbstractValue
    from jax._src.core import Atom as Atom
    from jax._src.core import ClosedJaxpr as ClosedJaxpr
    from jax._src.core import Jaxpr as Jaxpr
    from jax._src.core import JaxprEqn as JaxprEqn
    from jax._src.core import Primitive as Primitive
    from jax._src.core import ShapedArray as ShapedArray
    from jax._src.core import Var as Var
else:
    AbstractValue = Atom = ClosedJaxpr = Jaxpr = JaxprEqn = Primitive = ShapedArray = Var = Any

PyTree = Any  # a type checker cannot know what has been registered as a container
