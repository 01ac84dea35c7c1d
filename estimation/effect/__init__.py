"""The default estimate of the effect, and the others that stand beside it."""
