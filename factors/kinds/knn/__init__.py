"""The `user-knn` and `item-knn` factors, and the search for neighbours that they share."""
