"""Many inputs as one."""
