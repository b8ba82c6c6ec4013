import os

# Read when JAX starts its backend: a second device, for the tests of placement.
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
os.environ["JAX_PLATFORMS"] = "cpu"
