"""What follows from a fit by any route: propagation, predictions and impacts."""
