"""The classes that a plugin's author subclasses, and the adapters between them and ART."""
