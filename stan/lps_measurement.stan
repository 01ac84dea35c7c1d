// The measurement model with eta's regression: Sales and Pane (2019), equations 4.1 and 6.1.
functions {
#include lps/functions.stan
#include lps/items.stan
}
data {
#include lps/design_data.stan
#include lps/traits_data.stan
}
transformed data {
#include lps/traits_tables.stan
}
parameters {
#include lps/traits_parameters.stan
}
transformed parameters {
#include lps/traits_transforms.stan
}
model {
#include lps/traits_model.stan
}
