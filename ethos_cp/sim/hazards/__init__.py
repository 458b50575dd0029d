"""Why hardware might not do what a compiled model says. Each family adds the rules on the settings of one command."""
