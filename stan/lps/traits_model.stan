sigma_m ~ prior(prior_sigma_m);
correlation_root ~ lkj_corr_cholesky(2);
offsets ~ prior(prior_offset);
to_vector(beta_m) ~ prior(prior_beta_m);
to_vector(sd_m) ~ prior(prior_sd_m);
to_vector(group_raw) ~ std_normal();
intercept ~ prior(prior_intercept);
if (sloped) slope ~ prior(prior_slope);
extra ~ prior(kind == 3 ? prior_guess : prior_noise);

// Equation 6.1.
matrix[N, D] expected;
matrix[E, D] eta;
vector[E * D] ability;  // about that of a student at `level`, in the set's first arm
for (d in 1:D) {
  expected[:, d] = times(x_m[d], beta_m[:, d]) + group_m[leaf_m, d];
  eta[:, d] = deviation[:, d] + level[location[d]];
  ability[(d * E - E + 1):(d * E)] = deviation[:, d] + (ease - ease[set_location])[location[d]];
}
to_vector((eta - expected[1:E]) * inverse(cholesky)') ~ std_normal();
target += -E * sum(log(diagonal(cholesky)));

// Equation 4.1.
if (kind == 1) {
  // bernoulli_logit(ability + at_level), with no exp() for each response.
  target += dot_product(mastered, ability) - dot_product(failed, at_level)
            - sum(log(exp(ability)[respondent] + exp(-at_level)[item]));
} else {
  for (s in 1:S) {
    int first = first_response[s], last = first_response[s + 1] - 1;
    target += item_lupdf(value[first:last] | category[first:last], ability[respondent[first:last]],
                         kind, slope[s], at_level[first_intercept[s]:(first_intercept[s + 1] - 1)],
                         size(extra) ? extra[s] : 0);
  }
}
