"""What every comparison of policies shares, of decisions in a log and of episodes alike."""
