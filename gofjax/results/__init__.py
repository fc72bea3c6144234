"""What every result shares: its printout, its tables and its status."""
