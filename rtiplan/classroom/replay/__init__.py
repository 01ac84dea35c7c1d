"""How other rules would have done on a district's own records."""
