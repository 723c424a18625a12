"""What a reward model is, and the parts that several of them share."""
