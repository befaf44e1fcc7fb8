"""From raw scores to a metric: scaling, the blend, ranks of held-out items. All of it exact."""
