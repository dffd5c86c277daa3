"""One module for each agent framework, which imports that framework. `spans` and `outcomes` are their shared parts."""
