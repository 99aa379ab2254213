"""What several hosts need in order to train one learner."""
