"""Fits the step classifier's weights. Needs the `train` dependency group; the gateway never imports it."""
