// N students, K standardised terms, and a tree of GM groups in which a root's parent is 0.
int<lower=0> N, K, levels, GM;
matrix[N, K] x;
array[GM] int<lower=0> parent_m, level_m;
array[N] int<lower=1> leaf_m;

// Each is a mean and an SD.
row_vector[2] prior_a, prior_b0, prior_b1, prior_b2, prior_beta_m, prior_beta_y, prior_block,
              prior_sigma_m, prior_sigma_y, prior_sd_m, prior_sd_y, prior_offset, prior_intercept,
              prior_slope, prior_guess, prior_noise, prior_gamma, prior_cutpoints;
