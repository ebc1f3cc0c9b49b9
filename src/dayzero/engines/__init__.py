"""What is known of a server from outside: its address and its engine's dialect."""
