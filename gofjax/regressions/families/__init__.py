"""What a family of distributions needs in order to be that of a regression."""
