"""What the cards, the host and the engine did while a server lived."""
