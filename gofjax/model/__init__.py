"""What a model is: the likelihood interface, its capabilities, and sums of terms."""
