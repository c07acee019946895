"""The evaluation loop, devices and precision."""
