real obs_slope = obs_std * sqrt(obs_rel);
real obs_mean = anchor_mean - obs_slope * slope_mu * anchor;
real var_innov = sum(free_var_innov);
vector[W] window_error = obs_std * sqrt(1 - obs_rel) * exp(error_basis * error_contrast);
