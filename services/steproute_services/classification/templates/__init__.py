"""Finds what is constant at a call site, from one of its prompts."""
