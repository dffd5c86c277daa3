"""Authentication to the clouds with credentials that expire or that sign each request."""
