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
    from jax._src.interpreters.pxla import MeshExecutable as MeshExecutable
    from jax.typing import ArrayLike as ArrayLike
    from jax.typing import DTypeLike as DTypeLike
    from jaxlib.xla_client import Device as Device
    from jaxlib.xla_client import LoadedExecutable as LoadedExecutable
else:
    AbstractValue = Atom = ClosedJaxpr = Jaxpr = JaxprEqn = Primitive = ShapedArray = Var = Any
    ArrayLike = DTypeLike = Device = LoadedExecutable = MeshExecutable = Any

PyTree = Any  # a type checker cannot know what has been registered as a container
