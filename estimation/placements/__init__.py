"""The rules by which seats were given out, as the records show them."""
