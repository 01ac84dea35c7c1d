// Latent principal stratification: Sales and Pane (2019), equations 4.1 and 6.1 to 6.3.
//
//   response ~ the measurement model, at eta + offset
//   eta ~ normal(x * beta_m + groups' intercepts, sigma_m)
//   y ~ normal(block + x * beta_y + groups' intercepts + a * eta
//              + treated * (b0 + b1 * eta + b2 * eta^2), sigma_y[arm])
//
// Eta is integrated out wherever it is normal, and so are the outcome's intercepts. With no
// outcomes this is the measurement model alone. `prior` holds the means and SDs of LpsPriors.
functions {
  // One item's responses. Models: 1 Rasch, 2 2PL, 3 3PL, 4 graded, 5 continuous.
  real item_lpdf(data vector value, data array[] int category, vector eta, int kind, real slope,
                 vector intercept, real extra) {
    if (kind <= 2) {
      return bernoulli_logit_glm_lupmf(category | to_matrix(eta), intercept[1], [slope]');
    }
    if (kind == 3) {
      vector[rows(eta)] lacks = inv_logit(fma(-slope, eta, -intercept[1]));
      return bernoulli_lupmf(category | fma(-inv_logit(-extra), lacks, 1));
    }
    if (kind == 4) {
      return ordered_logistic_glm_lupmf(category | to_matrix(eta), [slope]', -intercept);
    }
    return normal_id_glm_lupdf(value | to_matrix(eta), intercept[1], [slope]', exp(extra));
  }

  // What nested normal intercepts add to a normal log density once they are integrated out.
  // Groups run from the finest level. The finest come with their students' total precision
  // and precision-weighted residual; the others come with zeros.
  real nested_intercepts(vector leaf_weight, vector leaf_residual, vector sds,
                         data array[] int parent, data array[] int level) {
    vector[size(parent)] weight = leaf_weight;
    vector[size(parent)] residual = leaf_residual;
    real total = 0;
    for (g in 1:size(parent)) {
      real between = square(sds[level[g]]);
      real kept = inv(1 + between * weight[g]);
      total += between * kept * square(residual[g]) + log(kept);
      if (parent[g] > 0) {
        weight[parent[g]] += kept * weight[g];
        residual[parent[g]] += kept * residual[g];
      }
    }
    return total / 2;
  }

  // Each group's intercept plus those of the groups above it.
  vector down_the_tree(vector own, data array[] int parent) {
    vector[rows(own)] total = own;
    for (back in 1:rows(own)) {
      int g = rows(own) + 1 - back;
      if (parent[g] > 0) total[g] += total[parent[g]];
    }
    return total;
  }

  // Log priors, where a row of `prior` is a mean and an SD.
  real prior_lpdf(vector values, data row_vector prior) {
    return normal_lupdf(values | prior[1], prior[2]);
  }
}
data {
  // Students run from the L with a log, through the rest of the T treated, to the controls.
  // The first E have an eta of their own. NY is N, or 0 with no outcome.
  int<lower=0> N, L, E, T, NY, K, levels, crossed;
  int<lower=0, upper=1> quadratic;
  matrix[N, K] x;
  vector[NY] y;
  matrix[NY, crossed] crossed_blocks;  // blocks that cut across the groups; others top the tree

  // The two trees of groups. A root's parent is 0.
  int<lower=0> GM, GY;
  array[GM] int<lower=0> parent_m, level_m;
  array[GY] int<lower=0> parent_y, level_y;
  array[N] int<lower=1> leaf_m;
  array[NY] int<lower=1> leaf_y;
  array[NY] int<lower=1> by_leaf;  // which students each group holds, as a sparse matrix
  array[GY + 1] int<lower=1> leaf_start;

  // Responses in order of item. Kind 0 is the observed share, which stands for eta.
  int<lower=0, upper=5> kind;
  int<lower=0> R, S;
  array[R] int<lower=1, upper=L> student;
  vector[R] value;
  array[R] int category;
  array[S + 1] int<lower=1> first_response, first_intercept;
  vector[kind == 0 ? L : 0] share;

  row_vector[2] prior_a, prior_b0, prior_b1, prior_b2, prior_beta_m, prior_beta_y, prior_block,
                prior_sigma_m, prior_sigma_y, prior_sd_m, prior_sd_y, prior_offset,
                prior_intercept, prior_slope, prior_extra;
}
transformed data {
  int has_y = NY > 0, sloped = kind >= 2, known = rows(share), F = E - known;
  int intercepts = first_intercept[S + 1] - 1;
  array[intercepts] int item_of;
  for (s in 1:S) for (j in first_intercept[s]:(first_intercept[s + 1] - 1)) item_of[j] = s;
  // Turns uncorrelated coefficients into those of x.
  matrix[K, K] unmix = inverse(cholesky_decompose(crossprod(x) / N)');
  vector[NY] ones = rep_vector(1, NY);
  matrix[GY, 3] members = rep_matrix(0, GY, 3);  // with their own eta; other treated; controls
  for (i in 1:NY) members[leaf_y[i], 1 + (i > E) + (i > T)] += 1;
  real tight = inv_sqrt(L);  // scales parameters to about 1, which shortens the warm-up
}
// Whatever is named *_raw or *_step only eases the sampling. Eta is in units of sigma_m there, and
// apart from its mean, so that its location and scale can each move alone.
parameters {
  sum_to_zero_vector[max(F, 1)] eta_raw;
  real level_raw;
  vector<multiplier=tight>[K] beta_m_raw;
  real<multiplier=(sloped ? 0.1 : tight)> log_sigma_m;
  vector<lower=0>[levels] sd_m_raw;
  vector[GM] group_raw;

  real<multiplier=0.3> offset_raw;
  vector<multiplier=0.2>[intercepts] intercept_step;
  vector<multiplier=0.2>[sloped * S] slope_raw;
  vector<multiplier=(kind == 3 ? 0.5 : 0.05)>[(kind == 3 || kind == 5) * S] extra;  // logit guess, or log noise

  vector<multiplier=2 * tight>[has_y * (3 + quadratic)] effects_raw;
  vector<multiplier=tight>[has_y * K] beta_y_raw;
  vector<multiplier=0.2>[crossed] blocks;
  vector<multiplier=tight>[has_y * 2] log_sigma_y;
  vector<lower=0>[has_y * levels] sd_y;
}
transformed parameters {
  real sigma_m = exp(log_sigma_m);
  vector[K] beta_m = sigma_m * (unmix * beta_m_raw);
  vector[levels] sd_m = sigma_m * sd_m_raw;
  vector[GM] group_m = down_the_tree(sd_m[level_m] .* group_raw, parent_m);
  vector[S] slope = sloped ? slope_raw / sigma_m : rep_vector(1, S);
  vector[4] effects = zeros_vector(4);  // a, b0, b1, b2
  vector[has_y * K] beta_y;
  vector[has_y * 2] sigma_y = exp(log_sigma_y);
  if (has_y) {
    effects[1:3] = [(effects_raw[1] - effects_raw[3]) / sigma_m, 3 * effects_raw[2],
                    effects_raw[3] / sigma_m]';
    if (quadratic) effects[4] = effects_raw[4] / square(sigma_m);
    beta_y = unmix * beta_y_raw - effects[1] * beta_m;
  }
}
model {
}
