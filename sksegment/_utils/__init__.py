"""Private helpers that several sub-packages use. Import each from its module."""
