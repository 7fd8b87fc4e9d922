"""Planning an experiment, and running it as stages over the engine."""
