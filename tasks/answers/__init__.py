"""The answer track: questions asked in words, for models that give no log-probabilities."""
