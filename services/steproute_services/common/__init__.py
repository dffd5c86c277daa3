"""Small functions over the types of `steproute.common.v1`, which every service shares."""
