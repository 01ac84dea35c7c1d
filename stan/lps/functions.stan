// What every program of latent principal stratification uses.

// A product that may have no terms.
vector times(matrix x, vector beta) {
  return num_elements(x) ? x * beta : zeros_vector(rows(x));
}

// `prior` is a mean and an SD.
real prior_lpdf(vector values, data row_vector prior) {
  return normal_lupdf(values | prior[1], prior[2]);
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

// The latent outcomes, with each that is `inexact` put between its two edges. The first and the
// last of the edges stand for no limit.
vector latent_outcomes_jacobian(data vector known, vector raw, vector edges,
                                data array[] int inexact, data array[] int above,
                                data array[] int below) {
  vector[rows(known)] y = known;
  for (h in 1:rows(raw)) {
    int floored = above[h] > 1, capped = below[h] < rows(edges);
    if (floored && capped) {
      y[inexact[h]] = lower_upper_bound_jacobian(raw[h], edges[above[h]], edges[below[h]]);
    } else if (floored || capped) {
      real distance = log1p_exp(raw[h]);
      jacobian += raw[h] - distance;
      y[inexact[h]] = floored ? edges[above[h]] + distance : edges[below[h]] - distance;
    } else {
      y[inexact[h]] = raw[h];
    }
  }
  return y;
}
