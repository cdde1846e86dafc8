"""What the dashboard and the magics both show: small tables, and the memory in use."""
