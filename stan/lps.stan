// Latent principal stratification: Sales and Pane (2019), equations 4.1 and 6.1 to 6.3.
//
//   response ~ the measurement model, at its trait's eta plus a location
//   eta ~ multi_normal(x * beta_m + groups' intercepts, covariance)
//   y ~ normal(block + x * beta_y + groups' intercepts + a * eta
//              + treated * (b0 + b1 * eta + b2 * eta^2 + x * gamma), sigma_y[arm])
//
// y is latent, and the family says what is recorded of it. Eta is integrated out wherever it is
// normal, and so are the outcome's intercepts, gamma, and the choice of moderators.
functions {
#include lps/functions.stan
#include lps/items.stan
#include lps/collapsed.stan
}
data {
#include lps/design_data.stan
#include lps/traits_data.stan
#include lps/outcome_data.stan
  int<lower=0, upper=1> quadratic;
  int<lower=1> M;  // the sets of moderators, each as its columns of `interactions`
  array[M] int<lower=0> set_size;
  array[M, P] int<lower=0> set_columns;
  vector[M] set_log_prior;
}
transformed data {
#include lps/traits_tables.stan
  int cells = A + A + 1;  // the controls, then each arm's students with etas, then its others
  array[cells] matrix[GY, 1 + P] cell_sums = leaf_sums(interactions, cell, cells, leaf_y, GY);
  array[cells] matrix[P, P] cell_grams = grams(interactions, cell, cells);
}
parameters {
#include lps/traits_parameters.stan
#include lps/outcome_parameters.stan
  vector<multiplier=coef_scale>[D] treated_slope_raw;  // a + b1, which the logs show directly
  vector<multiplier=3 * coef_scale>[A] b0;
  matrix<multiplier=coef_scale>[A, D] b1_raw;
  vector<multiplier=coef_scale>[quadratic] b2_raw;
}
transformed parameters {
#include lps/traits_transforms.stan
#include lps/outcome_transforms.stan
  matrix[A, D] b1 = diag_post_multiply(b1_raw, inv(unit));
  vector[D] a = treated_slope_raw ./ unit - b1[1]';
  vector[quadratic] b2 = b2_raw / square(unit[1]);
  vector[K] beta_y = times(whitening, beta_y_raw) - times(beta_m[1:K], a + b1[1]' / 2);
}
model {
#include lps/traits_model.stan
#include lps/outcome_priors.stan
  target += -(1 + A + 2 * quadratic) * sum(log(unit));
  a ~ prior(prior_a);
  b0 ~ prior(prior_b0);
  to_vector(b1) ~ prior(prior_b1);
  b2 ~ prior(prior_b2);

  matrix[1 + A, D] slopes = append_row(a', b1 + rep_matrix(a', A));
  vector[N] residual = y - times(fixed_y, append_row(beta_y, blocks)) - append_row(0, b0)[arm];
  for (d in 1:D) residual -= col(slopes, d)[arm] .* append_row(col(eta, d), expected[(E + 1):N, d]);
  if (quadratic) residual[1:E] -= b2[1] * square(col(eta, 1));
  vector[1 + A] marginal = square(sigma_y) + rows_dot_self(slopes * cholesky);
  vector[cells] precision = inv(append_row(append_row(marginal[1], square(sigma_y[2:])), marginal[2:]));
  matrix[P + 1, P + 1] gram
    = collapsed_gram_lp(residual, interactions, precision, cell, cell_sums, cell_grams, leaf_y,
                        append_row(sd_y, prior_block[2]), parent_y, level_y);
  target += over_moderators(gram, prior_gamma[2], set_size, set_columns, set_log_prior);
}
