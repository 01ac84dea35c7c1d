// One item's responses. The kinds are 2 for 2PL, 3 for 3PL, 4 for graded and 5 for continuous.
real item_lpdf(data vector value, data array[] int category, vector eta, int kind, real slope,
               vector intercept, real extra) {
  if (kind == 2) {
    return bernoulli_logit_glm_lupmf(category | to_matrix(eta), intercept[1], [slope]');
  }
  if (kind == 3) {
    vector[rows(eta)] unmastered = inv_logit(fma(-slope, eta, -intercept[1]));
    return bernoulli_lupmf(category | fma(-inv_logit(-extra), unmastered, 1));
  }
  if (kind == 4) {
    return ordered_logistic_glm_lupmf(category | to_matrix(eta), [slope]', -intercept);
  }
  return normal_id_glm_lupdf(value | to_matrix(eta), intercept[1], [slope]', exp(extra));
}
