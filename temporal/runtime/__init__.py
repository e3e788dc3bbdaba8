"""Running plans: data goes from ingress through the operators to a barrier, and on to a query's reader."""
