"""Results that clones and machines share."""
