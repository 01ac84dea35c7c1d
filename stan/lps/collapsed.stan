// A normal outcome with its nested intercepts, and its moderators' coefficients, integrated out.

// For each cell, each finest group's number of students, and then its sums of the columns.
array[] matrix leaf_sums(matrix columns, array[] int cell, int cells, array[] int leaf, int groups) {
  array[cells] matrix[groups, 1 + cols(columns)] sums
    = rep_array(rep_matrix(0, groups, 1 + cols(columns)), cells);
  for (i in 1:size(cell)) sums[cell[i], leaf[i]] += append_col(1, columns[i]);
  return sums;
}

array[] matrix grams(matrix columns, array[] int cell, int cells) {
  array[cells] matrix[cols(columns), cols(columns)] sums
    = rep_array(rep_matrix(0, cols(columns), cols(columns)), cells);
  for (i in 1:size(cell)) sums[cell[i]] += columns[i]' * columns[i];
  return sums;
}

// The Gram matrix of the columns and, last, the residual, under the inverse of their covariance.
// It adds that covariance's log determinant to the target. Groups run from the finest level.
matrix collapsed_gram_lp(vector residual, data matrix columns, vector precision,
                         data array[] int cell, data array[] matrix cell_sums,
                         data array[] matrix cell_grams, data array[] int leaf, vector sds,
                         data array[] int parent, data array[] int level) {
  int P = cols(columns), G = size(parent);
  vector[size(cell)] weighted = residual .* precision[cell];
  matrix[G, P + 2] sums = rep_matrix(0, G, P + 2);
  matrix[P + 1, P + 1] gram = rep_matrix(0, P + 1, P + 1);
  for (c in 1:rows(precision)) {
    sums[:, 1:(P + 1)] += precision[c] * cell_sums[c];
    gram[1:P, 1:P] += precision[c] * cell_grams[c];
    target += sum(cell_sums[c, :, 1]) * log(precision[c]) / 2;
  }
  for (i in 1:size(leaf)) sums[leaf[i], P + 2] += weighted[i];
  gram[:, P + 1] = append_row(times(columns', weighted), dot_product(residual, weighted));
  gram[P + 1] = gram[:, P + 1]';

  vector[G] between = square(sds)[level], shrinkage;
  for (g in 1:G) {
    shrinkage[g] = inv(1 + between[g] * sums[g, 1]);
    if (parent[g] > 0) sums[parent[g]] += shrinkage[g] * sums[g];
  }
  target += sum(log(shrinkage)) / 2;
  return gram - sums[:, 2:]' * diag_pre_multiply(between .* shrinkage, sums[:, 2:]);
}

// The residual's log density, averaged over the sets of moderators and their normal coefficients.
real over_moderators(matrix gram, data real scale, data array[] int set_size,
                     data array[,] int set_columns, data vector set_log_prior) {
  vector[size(set_size)] evidence = set_log_prior;
  for (m in 1:size(set_size)) {
    int count = set_size[m];
    if (count > 0) {
      array[count] int used = set_columns[m, 1:count];
      matrix[count, count] own = gram[used, used];
      matrix[count, count] root = cholesky_decompose(add_diag((own + own') / 2, inv_square(scale)));
      evidence[m] += dot_self(mdivide_left_tri_low(root, gram[used, cols(gram)])) / 2
                     - sum(log(scale * diagonal(root)));
    }
  }
  return log_sum_exp(evidence) - gram[rows(gram), cols(gram)] / 2;
}
