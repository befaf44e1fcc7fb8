"""An index of each user's rivals, and the loop that counts ranks in it."""
