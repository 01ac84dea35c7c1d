"""The paper's checks. Each takes a fit and returns an `LpsCheck`. Refits are native."""
