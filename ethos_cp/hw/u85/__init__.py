"""Facts about Ethos-U85. The compiler and the simulator both read them."""
