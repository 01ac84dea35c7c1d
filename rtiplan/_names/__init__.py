"""The public names of each area, by the module that holds them."""
