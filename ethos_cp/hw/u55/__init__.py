"""Facts about Ethos-U55 and U65, which share one command set. The compiler and the simulator both read them."""
