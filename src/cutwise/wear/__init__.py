"""Wear studies, and the models that judge a tool from them."""
