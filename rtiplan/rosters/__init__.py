"""From a district's records and settings to a roster, by way of the solver in `planning`."""
