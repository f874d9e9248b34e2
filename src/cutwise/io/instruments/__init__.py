"""Binary instrument files, each through its own library."""
