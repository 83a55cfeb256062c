"""The one door for input: a `Spec` and whatever the user holds become a checked `Design`."""
