"""The one growth model, and its one filter."""
