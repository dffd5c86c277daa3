"""The classifier service: adds the classifier model and its cache to the rules in `classification`."""
