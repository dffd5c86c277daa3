"""The step classifier: which kind of agent step a request is, decided locally."""
