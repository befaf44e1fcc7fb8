"""The stage before the search of weights, which turns each factor's ranges into a short list of values.

1. A *pilot* blend is tuned with every range at its middle.
2. Optuna proposes values in batches. A worker fits each, and tunes its weight among the pilot's factors.
3. The best few values become the factor's lists, and only their scores are stored.
"""
