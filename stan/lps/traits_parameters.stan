// What is named *_raw serves only the sampler, and multipliers shorten its warm-up. Only the priors
// fix a set's `ease` and a trait's `unit`, so each is kept apart from everything that the data fix.
matrix[F, D] eta_raw;
matrix<multiplier=coef_scale>[J, D] beta_m_raw;
vector<multiplier=coef_scale>[D] sigma_m_raw;
cholesky_factor_corr[D] correlation_root;
matrix<multiplier=0.1>[levels, D] sd_m_raw;  // signed, since a log would stretch out small SDs
matrix[GM, D] group_raw;
vector[locations] ease_raw;
vector<multiplier=0.2>[sloped * D] unit_raw;
vector<multiplier=item_scale>[intercepts] intercept_raw;  // an item's first, then log gaps
vector<multiplier=item_scale>[sloped * (S - D)] slope_raw;
vector<multiplier=extra_scale>[(kind == 3 || kind == 5) * S] extra;  // logit guess or log noise
