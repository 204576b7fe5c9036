"""Learning from moderators' labels: the online learner, drift detection, retraining and the gate."""
