"""What each provider kind and model family supports, as data and pure functions."""
