// Almond's variable-slopes model (equations 1 to 3) where placements follow recorded scores alone.
functions {
  #include growth/functions.stan
}
data {
  #include growth/data.stan
}
parameters {
  #include growth/parameters.stan
}
transformed parameters {
  #include growth/derived.stan
}
model {
  #include growth/scores.stan
}
