// Principal stratification on latent classes, or on the strata of take-up.
//
//   class ~ a sequential probit on x * beta_m + groups' intercepts
//   y ~ normal(block + x * beta_y + groups' intercepts + a[class]
//              + treated * (effect[class] + x * gamma), sigma_y[cell])
//
// The class is summed out. For the `scored` students, whose class nothing shows, y follows the
// classes' means weighted by the principal scores.
functions {
#include lps/functions.stan
#include lps/classes.stan
}
data {
#include lps/design_data.stan
#include lps/outcome_data.stan
  int<lower=2> C;
  int<lower=1> n_affected;
  array[n_affected] int<lower=1, upper=C> affected;
  matrix<lower=0, upper=1>[N, C] allowed;  // by the student's take-up
  int<lower=0> n_scored;
  array[n_scored] int<lower=1> scored;
  array[N - n_scored] int<lower=1> mixed;

  // Each student's sufficient statistics, W for each of S items, as a sparse matrix.
  int<lower=0> S, W, entries;
  int<lower=0, upper=1> continuous;
  vector[entries] feature;
  array[entries] int<lower=1> feature_column;
  array[N + 1] int<lower=1> first_feature;
}
transformed data {
  real coef_scale = 1.5 / sqrt(N);
  matrix[N, 1 + K] design = append_col(ones_vector(N), x);
}
parameters {
#include lps/outcome_parameters.stan
  matrix<multiplier=2 * coef_scale>[1 + K, C - 1] beta_m;
  matrix<multiplier=0.1>[levels, C - 1] sd_m_raw;  // signed, since a log would stretch out small SDs
  matrix[GM, C - 1] group_m_raw;
  vector[GY] group_y_raw;
  vector<multiplier=4 * coef_scale>[C - 1] a;
  matrix<multiplier=4 * coef_scale>[A, n_affected] effect;
  vector<multiplier=coef_scale>[P] gamma;
  array[C, continuous ? 0 : S] simplex[W] category_chances;
  matrix<multiplier=0.2>[continuous * S, C] item_mean;
  vector<multiplier=0.1>[continuous * S] noise;
}
transformed parameters {
#include lps/outcome_transforms.stan
  vector[K] beta_y = times(whitening, beta_y_raw);
  vector[GY] group_y = down_the_tree(append_row(sd_y_raw, prior_block[2])[level_y] .* group_y_raw,
                                     parent_y);
  matrix[GM, C - 1] group_m;
  for (j in 1:(C - 1)) {
    group_m[:, j] = down_the_tree(append_row(sd_m_raw[:, j], 0)[level_m] .* group_m_raw[:, j],
                                  parent_m);
  }
}
model {
#include lps/outcome_priors.stan
  to_vector(beta_m) ~ prior(prior_beta_m);
  to_vector(sd_m_raw) ~ prior(prior_sd_m);
  append_row(to_vector(group_m_raw), group_y_raw) ~ std_normal();
  a ~ prior(prior_a);
  to_vector(effect) ~ prior(prior_b0);
  gamma ~ prior(prior_gamma);
  to_vector(item_mean) ~ prior(prior_intercept);
  noise ~ prior(prior_noise);

  matrix[1 + A, C] means = rep_matrix(append_row(0, a)', 1 + A);
  means[2:, affected] += effect;
  vector[N] residual = y - times(fixed_y, append_row(beta_y, blocks)) - times(interactions, gamma)
                       - group_y[leaf_y];
  vector[N] std = sigma_y[cell];
  matrix[N, C - 1] probits = design * beta_m;
  matrix[N, C] prior_chances = chances(probits + group_m[leaf_m]) .* allowed;
  matrix[N, C] log_likelihood = rep_matrix(0, N, C);
  for (c in 1:C) {
    if (S > 0) {
      vector[S * W] natural = continuous ? normal_natural(item_mean[:, c], noise)
                                         : categorical_natural(category_chances[c]);
      log_likelihood[:, c] = csr_matrix_times_vector(N, S * W, feature, feature_column,
                                                     first_feature, natural);
    }
    log_likelihood[mixed, c] -= square((residual - means[arm, c]) ./ std)[mixed] / 2;
  }
  target += log_mixture(prior_chances, log_likelihood) - sum(log(std[mixed]));
  if (n_scored > 0) {
    vector[C - 1] shrinkage = inv_sqrt(1 + times(square(sd_m_raw'), ones_vector(levels)));
    matrix[n_scored, C] scores = chances(diag_post_multiply(probits[scored], shrinkage))
                                 .* allowed[scored];
    residual[scored] ~ normal(rows_dot_product(scores, means[arm[scored]])
                              ./ (scores * ones_vector(C)), std[scored]);
  }
}
