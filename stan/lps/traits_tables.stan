int sloped = kind >= 2, known = rows(share), F = E - known;
int intercepts = first_intercept[S + 1] - 1;
array[intercepts] int item_of;
array[intercepts - S] int later;  // the thresholds after an item's first
array[R] int item;
vector[E * D] mastered = zeros_vector(E * D);
vector[S] failed = zeros_vector(S);
for (s in 1:S) {
  for (j in first_intercept[s]:(first_intercept[s + 1] - 1)) {
    item_of[j] = s;
    if (j > first_intercept[s]) later[j - s] = j;
  }
  for (r in first_response[s]:(first_response[s + 1] - 1)) {
    item[r] = s;
    mastered[respondent[r]] += value[r];
    failed[s] += 1 - value[r];
  }
}
real coef_scale = 1.5 / sqrt(L);
real item_scale = (kind == 5 ? 1.0 : 5.0) * sqrt((S + 1.0) / (R + 1));
real extra_scale = kind == 3 ? 0.5 : item_scale;
