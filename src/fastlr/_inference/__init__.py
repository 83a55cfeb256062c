"""What a solution says about its own reliability. Nothing here runs until asked for."""
