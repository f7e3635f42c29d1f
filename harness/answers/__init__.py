"""Puts the answer track's questions to local models and to chat servers."""
