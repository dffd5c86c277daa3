"""Offline replay of the state machine on recorded results."""
