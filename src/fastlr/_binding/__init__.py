"""The parts of the one binding, _fastlr.pyx, which alone knows the basis of a design."""
