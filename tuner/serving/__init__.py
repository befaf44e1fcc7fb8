"""Fitted blends, and the lists that they give."""
