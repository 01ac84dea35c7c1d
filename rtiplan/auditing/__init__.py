"""The audit, which joins the rules found in the records to their graph."""
