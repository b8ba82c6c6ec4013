"""Puts a cache of executables beneath unchanged JAX code, and a store on disk beneath the cache.

Opening a `handle` makes `switch` install the hooks, and `self_test` checks them on each device.
`sharing` looks programs up by their jaxprs, in families of those that differ in their data alone.
`modules` looks them up by their lowered code, and `padding` whatever their sizes. `store_client`
keeps executables for other processes, and `shortcuts` finds them there without lowering. All that
happens goes as `records` to a `summary`, which `command` carries to the process of `jitonce reuse`.
Those three import no JAX.
"""
