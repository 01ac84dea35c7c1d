vector[D] unit = sloped ? exp(unit_raw) : ones_vector(D);
vector[D] sigma_m = unit .* exp(sigma_m_raw);
matrix[D, D] cholesky = diag_pre_multiply(sigma_m, correlation_root);
matrix[J, D] beta_m;
matrix[levels, D] sd_m;
matrix[GM, D] group_m;
vector[locations] level;  // the eta that is expected of a location's students
vector[locations] ease;  // that, plus the location
vector[locations] offsets;
matrix[E, D] deviation;  // each eta less its `level`
vector[S] slope = ones_vector(S);
for (d in 1:D) {
  int first = first_location[d], last = first_location[d + 1] - 1;
  beta_m[:, d] = unit[d] * times(whitening_m[d], beta_m_raw[:, d]);
  sd_m[:, d] = unit[d] * abs(sd_m_raw[:, d]);
  group_m[:, d] = down_the_tree(append_row(unit[d] * sd_m_raw[:, d], 0)[level_m] .* group_raw[:, d],
                                parent_m);
  level[first:last] = location_design[first:last] * append_row(beta_m[:, d], group_m[:, d]);
  for (c in first:last) {
    ease[c] = unit[d] * (c == set_location[c] && kind > 0 ? 1 : coef_scale) * ease_raw[c];
    if (c != set_location[c]) ease[c] += ease[set_location[c]];
    offsets[c] = ease[c] - level[c] - (c > first ? offsets[first] : 0);
  }

  // From a normal approximation to each eta's conditional posterior.
  vector[F] prior_mean = times(x_m[d, (known + 1):E], beta_m[:, d])
                         + group_m[leaf_m[(known + 1):E], d] - level[location[d, (known + 1):E]];
  vector[F] spread = inv_sqrt(information[:, d] / square(unit[d]) + inv_square(sigma_m[d]));
  vector[F] centre = square(spread) .* (prior_mean / square(sigma_m[d]) + weighted_eta[:, d] / unit[d]);
  deviation[:, d] = append_row(share - ease[location[d, 1:known]], centre + spread .* eta_raw[:, d]);
  jacobian += sum(log(spread)) + log(sigma_m[d]) + (last - first + 1 + J + levels) * log(unit[d]);

  if (sloped) {
    int from = first_item[d], to = first_item[d + 1] - 1;
    vector[to - from + 1] relative = 1 + sum_to_zero_constrain(slope_raw[(from - d + 1):(to - d)]);
    slope[from:to] = direction[from:to] .* relative / unit[d];
    jacobian += -rows(relative) * unit_raw[d];
  }
}
vector[intercepts] at_level = intercept_raw;  // each intercept for a student at `level`
for (j in later) at_level[j] = at_level[j - 1] - exp(intercept_raw[j]);
jacobian += sum(intercept_raw[later]);
vector[intercepts] intercept = at_level - (slope .* ease[item_location])[item_of];
