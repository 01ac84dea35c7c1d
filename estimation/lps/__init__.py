"""Latent principal stratification, after Sales and Pane (2019)."""
