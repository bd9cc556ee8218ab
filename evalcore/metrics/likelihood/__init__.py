"""What lies behind Predictions: reducing scores to losses and ranks, and working out what was scored."""
