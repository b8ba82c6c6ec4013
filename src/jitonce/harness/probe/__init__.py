"""The code that runs in the measuring processes.

It runs under any side's interpreter, beside any revision of jitonce. So it needs nothing but the
standard library, JAX and NumPy, and it imports the rest of jitonce only at the top of a module.
"""
