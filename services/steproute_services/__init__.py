"""The Steproute services and what they share."""
