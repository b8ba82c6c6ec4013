"""The stable-callable library. `jitonce` re-exports its public names."""
