// Each student's chance of each class, from the probits of passing from one to the next.
matrix chances(matrix probits) {
  matrix[rows(probits), cols(probits) + 1] result;
  vector[rows(probits)] remaining = ones_vector(rows(probits));
  for (j in 1:cols(probits)) {
    result[:, j] = remaining .* Phi(-probits[:, j]);
    remaining = remaining .* Phi(probits[:, j]);
  }
  result[:, cols(probits) + 1] = remaining;
  return result;
}

// The sum over the students of the log of their classes' weighted likelihoods.
real log_mixture(matrix weights, matrix log_likelihood) {
  vector[rows(weights)] top = log_likelihood[:, 1];
  for (c in 2:cols(weights)) top = fmax(top, log_likelihood[:, c]);
  return sum(top + log(rows_dot_product(weights,
                                        exp(log_likelihood - rep_matrix(top, cols(weights))))));
}

// What one of each category adds to a class's log-likelihood, item by item.
vector categorical_natural(array[] vector category_chances) {
  matrix[rows(category_chances[1]), size(category_chances)] logs;
  for (s in 1:cols(logs)) logs[:, s] = log(category_chances[s]);
  return to_vector(logs);
}

// What 1, the response and its square add to it.
vector normal_natural(vector centre, vector noise) {
  vector[rows(noise)] precision = exp(-2 * noise);
  vector[rows(noise)] constant = -square(centre) .* precision / 2 - noise;
  return to_vector(append_col(constant, append_col(centre .* precision, -precision / 2))');
}
