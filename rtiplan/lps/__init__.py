"""The figures, report and output files of latent principal stratification."""
