"""Small neural networks, trained by any search or by back-propagation."""
