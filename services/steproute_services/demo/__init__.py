"""`steproute up --demo`: a sample agent on a simulated provider."""
