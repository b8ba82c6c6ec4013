"""Puts a table of programs beneath unchanged JAX code, and a store beneath the table.

A `handle` turns the `switch`. `proof` sees the hooks work on each device. `sharing` looks programs
up by their jaxprs: `keying` finds the family of those that differ in their data alone. `modules`
looks them up by their lowered code, and `padding` whatever their sizes. `storing` keeps executables
for other processes, and `shortcuts` finds them there without lowering. All that happens goes as
`records` to a `tally`, in the process of `jitonce reuse` by way of `command`. Those three import
no JAX.
"""
