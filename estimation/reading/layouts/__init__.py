"""Layouts: declarations of where a file keeps each thing. `builtin/` has those of vendors."""
