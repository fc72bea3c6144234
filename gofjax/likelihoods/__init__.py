"""The built-in likelihoods by subject, and the terms that can be added to any of them."""
