"""How services are started, served and called, in separate processes or in one."""
