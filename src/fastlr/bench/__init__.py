"""Speed and accuracy of fastlr beside its peers: see ``python -m fastlr.bench --help``."""
