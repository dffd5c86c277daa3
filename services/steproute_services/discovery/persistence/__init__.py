"""Learned state and credit in the database."""
