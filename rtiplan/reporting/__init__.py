"""Words, tables, pages and files for people to read."""
