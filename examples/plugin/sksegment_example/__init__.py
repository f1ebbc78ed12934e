"""An example of a plugin for sksegment. Each component's module is imported on first use."""
